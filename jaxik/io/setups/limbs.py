"""The [chains] of a set-up: named runs of joints, and the bone chains that solve them."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxik._core.errors import JaxikError
from jaxik.io.setups.toml import Table
from jaxik.model import Model

if TYPE_CHECKING:
    from jaxik.character import Ball, BoneChain, Hinge

# The keys that go to `BoneChain.of` with a method.
SETTINGS = ("limits", "point", "iterations", "restarts", "damping", "radius", "tolerance", "relaxed")
# The shapes that each field of a `Hinge` or a `Ball` may have.
_LIMIT_SHAPES: dict[str, list[tuple[int, ...]]] = {
    "axis": [(3,)],
    "lower": [()],
    "upper": [()],
    "mobility": [()],
    "cone": [(), (2, 2)],
    "twist": [(2,)],
}


class Limb(NamedTuple):
    """A named chain: the frames at its ends, and the joints that move `root` and all after it."""

    root: str
    tip: str
    joints: tuple[str, ...]


def limb(model: Model, table: Table) -> Limb:
    """[chains.NAME]"""
    tree = model.topology
    tip = table.allow(["root", "tip", "method", *SETTINGS]).name("tip", "frame", model.frames)
    if "method" not in table.values and (idle := [key for key in table.values if key in SETTINGS]):
        with table.at(idle[0]):
            raise JaxikError('it has an effect only with a method, such as  method = "dls"')
    lineage = tree.lineage([tree.index(tip)])
    root = table.name("root", "frame", model.frames) if "root" in table.values else model.frames[lineage[0]]
    if tree.index(root) not in lineage:
        with table.at("root"):
            raise JaxikError(f'"{root}" does not carry the tip "{tip}"; name a frame between the tip and the base')
    drives = [tree.drives[frame][0] for frame in lineage if frame >= tree.index(root) and frame in tree.drives]
    return Limb(root, tip, tuple(dict.fromkeys(slot.joint.name for slot in drives)))


def bone_chain(model: Model, chain: Limb, table: Table) -> BoneChain:
    """[chains.NAME] with a method."""
    from jaxik.character import BoneChain
    from jaxik.character.reach.iterations import METHODS

    given: dict[str, Any] = {"method": table.name("method", "method", METHODS)}
    for key in filter(table.values.__contains__, SETTINGS):
        if key == "limits":
            bones = table.table(key).allow(model.frames, "frame").tables()
            given[key] = {bone: _limit(entry) for bone, entry in bones.items()}
        elif key in ("tolerance", "relaxed"):
            given[key] = table.tolerance(key)
        elif key == "point":
            given[key] = table.shaped(key, (3,))
        else:
            given[key] = table.get(key, int) if key in ("iterations", "restarts") else table.shaped(key, ())
            with table.at(key):
                if given[key] < 0:
                    raise JaxikError("it must not be negative")
    with table.at():
        return BoneChain.of(model, chain.root, chain.tip, **given)


def _limit(table: Table) -> Hinge | Ball:
    """An entry of a chain's limits: its `type`, and that class's own arguments."""
    from jaxik.character import Ball, Hinge

    cls = Hinge if table.name("type", "limit type", ("Hinge", "Ball")) == "Hinge" else Ball
    fields = dataclasses.fields(cls)
    table.allow(["type", *(field.name for field in fields)])
    keys = [field.name for field in fields if field.name in table.values or field.default is dataclasses.MISSING]
    return cls(**{key: np.asarray(table.shaped(key, *_LIMIT_SHAPES[key])).tolist() for key in keys})


def found(model: Model) -> dict[str, dict[str, str]]:
    """A chain for each run of joints that ends in a leaf, out to the furthest frame that is fixed to its last joint."""
    tree = model.topology
    parents = tree.parents.tolist()
    children = tree.children
    moves = np.zeros(len(parents) + 1, bool)
    depth = np.zeros(len(parents) + 1, int)
    for frame in reversed(range(len(parents))):
        moves[frame] = frame in tree.drives or moves[children[frame]].any()
        depth[frame] = 1 + depth[children[frame]].max(initial=0)
    limbs = {}
    for last in (frame for frame in tree.drives if not moves[children[frame]].any()):
        root = tip = last
        while parents[root] >= 0 and moves[children[parents[root]]].sum() == 1:
            root = parents[root]
        while children[tip]:
            tip = max(reversed(children[tip]), key=depth.__getitem__)
        limbs[model.frames[tip]] = {"root": model.frames[root], "tip": model.frames[tip]}
    return limbs
