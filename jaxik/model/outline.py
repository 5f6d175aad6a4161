"""A model's tree, joints and limits as rows of text."""

import math
from collections.abc import Iterator, Sequence

from jaxik._core import display
from jaxik._core.display import plain
from jaxik.model.parts import Joint, Link
from jaxik.model.topology import Topology

HEADER = ("frame", "joint", "kind", "limits [rad or m]", "speed", "effort")


def headline(tree: Topology) -> str:
    """Its name and size."""
    mass = sum(link.mass for link in tree.links)
    counts = f"{len(tree.frames)} frames, {len(tree.slots)} joints, nq={tree.nq}, nv={tree.nv}"
    return f"{plain(tree.name)}: {counts}" + (f", {mass:.4g} kg" if mass else "")


def rows(tree: Topology, links: Sequence[Link]) -> list[tuple[str, ...]]:
    """A row under `HEADER` for each frame."""
    return [(branch + plain(links[i].name), *_describe(links[i].joint)) for i, branch in _branches(tree)]


def as_html(tree: Topology, links: Sequence[Link] | None) -> str:
    """What a notebook shows. `links` is None for a model that is batched or traced, and so has no one set of limits."""
    if links is not None:
        return display.table(headline(tree), HEADER, rows(tree, links))
    frames = [(branch + plain(tree.frames[i]), tree.kinds[i]) for i, branch in _branches(tree)]
    return display.table(f"{headline(tree)}; batched or traced", ("frame", "kind"), frames)


def _branches(tree: Topology) -> Iterator[tuple[int, str]]:
    """Each frame, depth first, and the drawing in front of its name. An only child stands right under its parent."""
    stack = [(-1, "", "")]
    while stack:
        frame, branch, below = stack.pop()
        if frame >= 0:
            yield frame, branch
        own = tree.children[frame]
        if len(own) == 1:
            stack.append((own[0], below, below))
        else:
            stack += [(child, below + "+- ", below + ("   " if child == own[-1] else "|  ")) for child in own[::-1]]


def _describe(joint: Joint | None) -> tuple[str, str, str, str, str]:
    if joint is None or joint.kind == "fixed":
        return "", "", "", "", ""
    if mimic := joint.mimic:
        law = "a polynomial of" if mimic.higher else f"{mimic.offset:g} + {mimic.multiplier:g} *".removeprefix("0 + ")
        return plain(joint.name), joint.kind, f"= {law} {plain(mimic.source)}", "", ""
    bounded = any(map(math.isfinite, joint.lower + joint.upper))
    limits = ", ".join(f"{low:g} to {high:g}" for low, high in zip(joint.lower, joint.upper, strict=True))
    limits = limits if bounded else f"a turn of {joint.max_angle:g}" * (joint.max_angle < math.inf)
    return plain(joint.name), joint.kind, limits, _rates(joint.max_velocity), _rates(joint.max_effort)


def _rates(limits: Sequence[float]) -> str:
    return ", ".join(f"{limit:g}" for limit in limits) if min(limits) < math.inf else ""
