"""How well a clip was retargeted."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from jaxik._core.arguments import concrete, is_traced, library
from jaxik._core.typing import AnyArray
from jaxik.character.retargeting import footing
from jaxik.character.retargeting.sample import SEGMENTS, Sample, directions
from jaxik.character.retargeting.stepping import Outcome
from jaxik.character.retargeting.target import Target
from jaxik.character.skeleton.anatomy import SIDES
from jaxik.kinematics.keys import poses_of, velocities
from jaxik.spatial import rotations

_AT_LIMIT = 1e-3  # [rad or m] from a position limit
AT_SPEED = 0.99  # of a velocity limit
_TOUCHING = 0.003  # leg lengths over the floor, within which a corner of a sole bears on it
# What makes a result poor. Lengths are in leg lengths, so 0.008 is 5 mm on a small humanoid.
_DEEP = 0.008
_DEEP_KEYS = 0.01
_HURRIED_KEYS = 0.05
_SLIDE = 0.03  # a second
_ASKEW = np.radians(20)


@dataclasses.dataclass(frozen=True)
class Report:
    """How well a clip was retargeted. `print` it. Its directions, penetration and slide have derivatives.

    Attributes:
        unmatched: The limbs that the source or the robot lacks, and that thus stay at home.
        directions: The mean angle [rad] between each bone, such as "left_thigh", and the person's.
        penetration: A bound (keys,) [m] on how far a link is in the floor or in another; zero without `collisions`.
        slide: The mean speed [m/s] of the corners of the soles that bear on the floor.
        at_limit, at_speed: For each joint that ever is at a limit of position, or of velocity, the share of the keys.
        too_fast: Whether (keys,) any joint is at its velocity limit.
        problems: What is poor about the result, in words; empty if nothing is.
    """

    unmatched: tuple[str, ...]
    directions: dict[str, float]
    penetration: AnyArray
    slide: float
    at_limit: dict[str, float]
    at_speed: dict[str, float]
    too_fast: np.ndarray
    problems: tuple[str, ...]

    def __str__(self) -> str:
        angles, penetration, slide = concrete((self.directions, self.penetration, self.slide))
        worst = max(self.directions, key=angles.__getitem__)
        mean, most = np.degrees([np.mean(list(angles.values())), angles[worst]])
        lines = [
            f"unmatched: {', '.join(self.unmatched) or 'nothing'}",
            f"directions: {mean:.1f} degrees off on average, and most at {worst}, {most:.1f}",
            f"penetration: at most {1000 * penetration.max():.1f} mm",
            f"slide: {1000 * slide:.1f} mm/s",
            f"at position limits: {_most(self.at_limit)}",
            f"at velocity limits: {_most(self.at_speed)}",
        ]
        return "\n".join([*lines, *(f"poor: {problem}" for problem in self.problems)])


def _most(shares: dict[str, float]) -> str:
    names = sorted(shares, key=lambda name: -shares[name])
    more = f" and {len(names) - 3} more" * (len(names) > 3)
    return ", ".join(f"{name} {shares[name]:.0%}" for name in names[:3]) + more or "none"


def assess(target: Target, times: np.ndarray, samples: Sample, outcome: Outcome) -> Report:
    """The report on the `outcome` (keys,) of some samples."""
    model = target.model
    tree = model.topology
    layout = target.layout
    poses = poses_of(model, outcome.q)
    points = poses[:, np.array([[tree.index(frame) for frame in side] for side in layout.points])].apply(target.offsets)
    ours = directions(points)
    theirs = directions(samples.points)
    angles = 2 * library(ours).arctan2(rotations.norm(ours - theirs), rotations.norm(ours + theirs)).mean(0)
    matched = [i for i in layout.segments if i < 2 or samples.has_arms[0]]
    errors = {f"{side}_{list(SEGMENTS)[i]}": _number(angles[s, i]) for s, side in enumerate(SIDES) for i in matched}
    unmatched = tuple(f"{side}_{name}" for side in SIDES for name in SEGMENTS if f"{side}_{name}" not in errors)

    corners = poses[:, np.array([tree.index(foot) for foot in layout.feet]), None].apply(footing.own_corners(target))
    down = concrete(corners)[..., 2] < _TOUCHING * target.length
    speeds = rotations.norm(corners[1:, ..., :2] - corners[:-1, ..., :2]) / np.diff(times)[:, None, None]
    slides = speeds[down[1:] & down[:-1]]
    slide = _number(slides.mean()) if len(slides) else 0.0

    q, penetration = concrete((outcome.q, outcome.penetration))
    limited = np.minimum(q - model.lower, model.upper - q) < _AT_LIMIT
    hurried = np.pad(abs(velocities(model, times, q)) > AT_SPEED * target.speeds, ((1, 0), (0, 0)))
    at_limit = {name: float(limited[:, slot.q].any(-1).mean()) for name, slot in tree.slots.items()}
    at_speed = {name: float(hurried[:, slot.v].any(-1).mean()) for name, slot in tree.slots.items()}
    at_limit, at_speed = ({name: share for name, share in x.items() if share} for x in (at_limit, at_speed))
    too_fast = np.asarray(hurried.any(-1))

    deep = penetration > _DEEP * target.length
    askew = [name for name, angle in errors.items() if angle > _ASKEW and not name.endswith("hand")]
    held = ~np.isfinite(penetration)
    faults = {
        f"{held.sum()} keys have goals that are not finite, and hold the pose before": held.any(),
        "the arms are unmatched (give their names)": "left_forearm" in unmatched,
        f"it is too fast for the joints in {too_fast.mean():.0%} of the keys (slow= or --slow mends that)": (
            too_fast.mean() > _HURRIED_KEYS
        ),
        f"it penetrates in {deep.mean():.0%} of the keys": deep.mean() > _DEEP_KEYS,
        f"the feet slide at {1000 * concrete(slide):.0f} mm/s": slide > _SLIDE * target.length,
        f"{', '.join(askew)} point over {np.degrees(_ASKEW):.0f} degrees from the person's": bool(askew),
    }
    problems = tuple(text for text, found in faults.items() if found)
    return Report(unmatched, errors, outcome.penetration, slide, at_limit, at_speed, too_fast, problems)


def _number(x: Any) -> float:
    """A plain number, unless that would lose a derivative."""
    return x if is_traced(x) else float(x)
