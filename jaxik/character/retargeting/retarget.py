"""Retargeting one clip in one call."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxik._core.typing import ArrayLike
from jaxik.character.retargeting.retargeter import Retargeted, Retargeter
from jaxik.character.skeleton.legs import Leg
from jaxik.model import Model
from jaxik.model.clip import Clip


def retarget(
    clip: Clip,
    robot: Model,
    names: Mapping[str, str] | None = None,
    *,
    legs: Sequence[Leg] | None = None,
    up: str | ArrayLike | None = None,
    contacts: ArrayLike | None = None,
    ankle_height: float | None = None,
    max_velocity: float = 15.0,
    collisions: bool = True,
    slow: bool = False,
) -> Retargeted:
    """Play the clip of a biped, in any units and axes, on a humanoid: `Retargeter.of` and its `run`, in one call."""
    settings: dict[str, Any] = {"ankle_height": ankle_height, "max_velocity": max_velocity, "collisions": collisions}
    return Retargeter.of(clip, robot, names, legs=legs, up=up, **settings).run(clip, contacts=contacts, slow=slow)
