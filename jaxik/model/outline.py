"""A model's tree, joints and limits as rows of text."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jaxik import display
from jaxik.display import plain
from jaxik.errors import JaxikError
from jaxik.model.parts import Joint

if TYPE_CHECKING:
    from jaxik.model.model import Model

HEADER = ("frame", "joint", "kind", "limits [rad or m]", "speed")


def headline(model: Model) -> str:
    """Its name and size."""
    mass = sum(link.mass for link in model._tree.links)
    counts = f"{len(model.frames)} frames, {len(model.joints)} joints, nq={model.nq}, nv={model.nv}"
    return f"{plain(model.name)}: {counts}" + (f", {mass:.4g} kg" if mass else "")


def rows(model: Model) -> list[tuple[str, ...]]:
    """A row under `HEADER` for each frame."""
    links = model.links
    return [(branch + plain(links[i].name), *_describe(links[i].joint)) for i, branch in _branches(model)]


def as_html(model: Model) -> str:
    """What a notebook shows."""
    try:
        return display.table(headline(model), HEADER, rows(model))
    except JaxikError:  # batched or traced, and so without one set of limits
        frames = [(branch + plain(model.frames[i]), model._tree.kinds[i]) for i, branch in _branches(model)]
        return display.table(f"{headline(model)}; batched or traced", ("frame", "kind"), frames)


def _branches(model: Model) -> Iterator[tuple[int, str]]:
    """Each frame, depth first, and the drawing in front of its name. An only child stands right under its parent."""
    stack = [(-1, "", "")]
    while stack:
        frame, branch, below = stack.pop()
        if frame >= 0:
            yield frame, branch
        own = model._tree.children[frame]
        if len(own) == 1:
            stack.append((own[0], below, below))
        else:
            stack += [(child, below + "+- ", below + ("   " if child == own[-1] else "|  ")) for child in own[::-1]]


def _describe(joint: Joint | None) -> tuple[str, str, str, str]:
    if joint is None or joint.kind == "fixed":
        return "", "", "", ""
    if mimic := joint.mimic:
        law = "a polynomial of" if mimic.higher else f"{mimic.offset:g} + {mimic.multiplier:g} *".removeprefix("0 + ")
        return plain(joint.name), joint.kind, f"= {law} {plain(mimic.source)}", ""
    bounded = any(map(math.isfinite, joint.lower + joint.upper))
    limits = ", ".join(f"{low:g} to {high:g}" for low, high in zip(joint.lower, joint.upper, strict=True))
    speeds = ", ".join(f"{speed:g}" for speed in joint.max_velocity) if min(joint.max_velocity) < math.inf else ""
    return plain(joint.name), joint.kind, limits if bounded else "", speeds
