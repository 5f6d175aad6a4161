"""Which pairs of links a file wants checked for collision, as plain data."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from functools import cached_property

Pair = tuple[str, str]


@dataclasses.dataclass(frozen=True)
class ContactFilter:
    """What one file says about its own links. The first of these fields that applies to a pair decides it.

    Attributes:
        disabled: Pairs that are not checked: MJCF's `exclude`, and SRDF's `disable_collisions`.
        enabled: Pairs that are checked, even between neighbours: MJCF's `pair`, and SRDF's `enable_collisions`.
        isolated: Links that are checked against no other: SRDF's `disable_default_collisions`.
        masks: Links, each with the union of its geoms' `contype` and that of their `conaffinity`. Two of these links
            are not checked unless the type of one shares a bit with the affinity of the other.
    """

    disabled: tuple[Pair, ...] = ()
    enabled: tuple[Pair, ...] = ()
    isolated: tuple[str, ...] = ()
    masks: tuple[tuple[str, int, int], ...] = ()

    def decides(self, a: str, b: str) -> bool | None:
        """Whether the links `a` and `b` must be checked, or must not; None where the file leaves that open."""
        if (listed := self._listed.get(frozenset((a, b)))) is not None:
            return listed
        if a in self.isolated or b in self.isolated:
            return False
        if a in self._masks and b in self._masks:
            type_a, affinity_a = self._masks[a]
            type_b, affinity_b = self._masks[b]
            return None if type_a & affinity_b or type_b & affinity_a else False
        return None

    def prefixed(self, prefix: str) -> ContactFilter:
        """The same for links that were renamed with `prefix`."""
        return ContactFilter(
            tuple((prefix + a, prefix + b) for a, b in self.disabled),
            tuple((prefix + a, prefix + b) for a, b in self.enabled),
            tuple(prefix + link for link in self.isolated),
            tuple((prefix + link, contype, affinity) for link, contype, affinity in self.masks),
        )

    @cached_property
    def _listed(self) -> dict[frozenset[str], bool]:
        return {frozenset(pair): True for pair in self.enabled} | {frozenset(pair): False for pair in self.disabled}

    @cached_property
    def _masks(self) -> dict[str, tuple[int, int]]:
        return {link: (contype, affinity) for link, contype, affinity in self.masks}


class IgnoredPairs(list[Pair]):
    """Pairs of links that need no check, with the rules of their file that a list of pairs cannot hold."""

    def __init__(self, pairs: Iterable[Pair] = (), rules: ContactFilter | None = None) -> None:
        super().__init__(pairs)
        self._rules = rules or ContactFilter()

    def __add__(self, other: list[Pair]) -> IgnoredPairs:  # type: ignore[override]
        """With more pairs, and the same rules."""
        return IgnoredPairs([*self, *other], self._rules)

    def __radd__(self, other: list[Pair]) -> IgnoredPairs:
        return IgnoredPairs([*other, *self], self._rules)


def filters_of(ignore: object) -> tuple[ContactFilter, ...]:
    """The rules that came with some pairs to ignore."""
    return (ignore._rules,) if isinstance(ignore, IgnoredPairs) else ()


def decided(filters: Iterable[ContactFilter], a: str, b: str) -> bool | None:
    """What the first filter that decides on the links `a` and `b` says."""
    return next((verdict for each in filters if (verdict := each.decides(a, b)) is not None), None)
