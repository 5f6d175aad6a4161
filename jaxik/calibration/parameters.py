"""What a calibration may change: small shifts and turns of the origins on the way to the measured frames."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray
from jaxik.kinematics.joints import HINGES
from jaxik.model import Model
from jaxik.model.parts import SCALAR_KINDS
from jaxik.spatial import Pose, rotations

GROUPS = ("base", "tool", "offsets", "origins")
# The places among a joint's six parameters of the shift along its own axis, and of the turn about it.
_ALONG_AXIS = 2
_ABOUT_AXIS = 5
_ALIGNED = 1 - 1e-12  # axes that are x, y and z but for rounding take those names, and others u, v and w


class Parameter(NamedTuple):
    """A shift [m] along, or if `angular` a turn [rad] about, an `axis` of one frame's origin."""

    name: str
    frame: int
    axis: tuple[float, ...]
    angular: bool
    group: str


def parameters(model: Model, frames: Sequence[int], groups: Collection[str] | None) -> list[Parameter]:
    """The parameters of these groups, or of all that apply. Of two with the same effect, the likelier comes first."""
    tree = model.topology
    chosen = GROUPS if groups is None else groups
    lineage = tree.lineage(frames)
    found = []
    roots = [frame for frame in lineage if tree.parents[frame] < 0] if "base" in chosen else []
    for frame in roots:
        found += _six("base" if len(roots) == 1 else tree.frames[frame], frame, np.eye(3), "base")
    for frame in frames if "tool" in chosen else ():
        if frame not in tree.drives and frame not in roots:
            found += _six("tool" if len(frames) == 1 else tree.frames[frame], frame, np.eye(3), "tool")
        elif groups is not None:
            raise JaxikError(
                f'"{tree.frames[frame]}" is no tool, since it is not fixed to a parent; measure a frame added by '
                f'model.with_frame("marker", "{tree.frames[frame]}")'
            )

    offsets = []
    others = []
    axial = []
    for frame in lineage:
        if not (joint := tree.links[frame].joint) or joint.kind == "fixed":
            continue
        name = joint.name
        axes = tree.axes[frame]
        kind = joint.kind
        six = _six(name, frame, axes, "origins")
        if kind in SCALAR_KINDS:
            own = six.pop(_ALONG_AXIS if kind == "prismatic" else _ABOUT_AXIS)
            offsets.append(own._replace(name=f"{name}.offset", axis=tuple(axes[2]), group="offsets"))
        axial += [six.pop(_ALONG_AXIS)] if kind in HINGES else []
        others += six
    found += offsets if "offsets" in chosen or "origins" in chosen else []
    return found + (others + axial if "origins" in chosen else [])


def _six(owner: str, frame: int, axes: np.ndarray, group: str) -> list[Parameter]:
    aligned = bool((abs(axes).max(-1) > _ALIGNED).all())
    letters = ["xyz"[i] for i in abs(axes).argmax(-1)] if aligned else "uvw"
    return [
        Parameter(f"{owner}.{'r' * angular}{letter}", frame, tuple(abs(axis) if aligned else axis), angular, group)
        for angular in (False, True)
        for letter, axis in zip(letters, axes, strict=True)
    ]


def changed(model: Model, parameters: Sequence[Parameter], values: AnyArray) -> Model:
    """`model` with its origins moved by `values` (parameters,): each becomes `origin @ (shift, exp(turn))`."""
    places = np.array([(parameter.frame, parameter.angular) for parameter in parameters], int).T
    moves = values[:, None] * np.array([parameter.axis for parameter in parameters])
    twists = jnp.zeros((len(model.frames), 2, 3), moves.dtype).at[*places].add(moves)
    return model.with_geometry(model.geometry @ Pose(twists[:, 0], rotations.exp(twists[:, 1])))
