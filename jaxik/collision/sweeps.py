"""Proofs that a body stays clear all along a motion, and not only where it was measured.

No point of a link moves faster than the joints' speeds times their longest levers. So a distance that has a `gap` above
its floor cannot reach that floor for a while (conservative advancement; Schwarzer, Saha and Latombe, 2005).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.collision import proximity
from jaxik.collision.body import Body
from jaxik.collision.obstacles import Scene
from jaxik.collision.pieces import RADIUS
from jaxik.collision.proximity import part_poses
from jaxik.kinematics import space
from jaxik.kinematics.chain import origins
from jaxik.model import Model
from jaxik.spatial import Pose, rotations

_TRIALS = 200  # measurements at most of one check, so that a line which grazes its floor ends as unproven
_SLOWEST = 1e-9  # [m], so that a part that does not move divides nothing by zero
_THINNEST = 5e-3  # [m] to which a breach is closed in on, however thin the body is
_STRIDE = 0.9  # of the last reach, from its end to the next measurement, which at about the same gap reaches back
_SHORTEST = 8  # times as short as a stride that failed, the next may be
_SPARE = 1e-5  # [m] more than the gap that a proof needs, against rounding
_BLUR = 8  # eps of a metre, by which a chord may be wrong
_NOTHING = -1e9  # [m], a cutoff within which nothing is found


class Rates(NamedTuple):
    """For each check, bounds on how fast its two sides move against each other [m], and how fast that changes [m]."""

    speed: Array
    acceleration: Array


class Motion(NamedTuple):
    """How each check's distance can change along a straight line in the joints, which runs from 0 to 1.

    Attributes:
        speed: A bound [m] on its slope.
        bend: A bound [m] on its second derivative near a minimum that is below the floor; infinite if there is none.
        depth: How far [m] it can fall below the floor while its gradient still points back the way it came.
    """

    speed: Array
    bend: Array
    depth: Array

    def reach(self, gap: Array) -> Array:
        """How far from a place with this `gap` no breach can have its lowest point: `gap / speed`, or more if smooth.

        At a minimum the slope is zero, so a way `s` from it the distance has risen by at most `bend s^2 / 2`.
        """
        gap = jnp.maximum(gap, 0)
        return jnp.maximum(gap / self.speed, jnp.sqrt(gap * (2 / self.bend)))

    def gap(self, reach: Array) -> Array:
        """A gap that has this `reach`."""
        slope = jnp.where(self.bend * reach < 2 * self.speed, self.bend * reach / 2, self.speed)
        return slope * reach + _SPARE


class Sweep(NamedTuple):
    """Whether a line is proven `clear`, or is `breached`, and the `place` on it that was measured last."""

    clear: Array
    breached: Array
    place: Array

    def worse(self, other: "Sweep") -> "Sweep":
        """The verdict on both: the first breach, or else whichever is not proven."""
        sooner = other.breached & (~self.breached | (other.place < self.place))
        return choose(self.clear | sooner, other, self)


def rate_bounds(model: Model, body: Body, scene: Scene, size: Array, rate: Array) -> Rates:
    """The `Rates` (checks,) while no coordinate exceeds `size` (nq,), and none moves faster than `rate` (nv,)."""
    return _between(model, body, scene, _part_rates(model, body, size, rate))


def _part_rates(model: Model, body: Body, size: Array, rate: Array) -> Array:
    """For each part, the speed and acceleration (parts, depth + 1, 2) that its nearest so many frames can give it.

    The speed is `sum(turning lever + sliding)` over the joints, where a lever is the sum of the links' lengths from
    that joint to the far side of the part's bounding sphere. At steady rates, each joint turns the speed `s` that it
    and those below it give, and so the acceleration is at most `2 sum(turning s)`.
    """
    tree = model.topology
    lineages = _lineages(model, body)
    driven = sorted({frame for lineage in lineages for frame in lineage} & set(tree.drives))
    # For each frame, and last for none: its joint's turning, sliding and slide, and its distance from its parent.
    motions = jnp.array([_joint_motion(model, frame, size, rate) for frame in driven], rate.dtype).reshape(-1, 3)
    frames = jnp.zeros((len(tree.frames) + 1, 4), rate.dtype).at[np.array(driven, int), :3].set(motions)
    frames = frames.at[:-1, 3].set(rotations.norm(origins(model, rate.dtype).pos))
    depth = max(map(len, lineages))
    above = np.array([[*lineage, *[-1] * (depth - len(lineage))] for lineage in lineages])
    turning, sliding, slid, offsets = jnp.unstack(frames[above], axis=-1)

    reach = rotations.norm(body._bounds[:, :3]) + body._bounds[:, 3]
    levers = jnp.cumsum(jnp.concatenate([reach[:, None], slid + offsets], 1), 1)[:, :-1]
    speeds = jnp.cumsum(turning * levers + sliding, 1)
    accelerations = 2 * jnp.cumsum(turning * speeds, 1)
    return jnp.pad(jnp.stack([speeds, accelerations], -1), ((0, 0), (1, 0), (0, 0)))


def _lineages(model: Model, body: Body) -> list[list[int]]:
    """For each part, the frames from its own up to the root."""
    tree = model.topology
    return [list(tree.lineage([tree.index(part.frame)])[::-1]) for part in body._parts]


def _between(model: Model, body: Body, scene: Scene, sums: Array) -> Rates:
    """The checks' rates, from `_part_rates`. A joint that carries both parts of a pair does not change their gap."""
    lineages = _lineages(model, body)
    pairs = np.array(body._pairs, int).reshape(-1, 2)
    own = np.array([[len({*lineages[i]} - {*lineages[j]}) for i, j in (pair, pair[::-1])] for pair in pairs], int)
    between = sums[pairs, own.reshape(-1, 2)].sum(1)
    return Rates(*jnp.concatenate([_slope(scene, sums) * sums[np.array(body._exposed, int), -1], between]).T)


def _in_world(body: Body, scene: Scene, start: Pose, end: Pose, acceleration: Array) -> Rates:
    """The checks' rates, from the parts' poses at both ends of a line and their accelerations (parts,) in the world.

    A point's velocity is within half its acceleration of its chord. That differs from the chord of the part's centre
    by at most `2 sin(turn / 2) radius`. Unlike a sum over joints, this sees where they undo one another.
    """
    centres = body._bounds[:, :3]
    chords = end.apply(centres) - start.apply(centres)
    sines = rotations.norm(rotations.multiply(end.quat, rotations.inverse(start.quat))[:, 1:])
    spread = 2 * sines * body._bounds[:, 3] + acceleration / 2 + _BLUR * jnp.finfo(chords.dtype).eps
    exposed = np.array(body._exposed, int)
    one, other = np.array(body._pairs, int).reshape(-1, 2).T
    alone = _slope(scene, chords) * (rotations.norm(chords[exposed]) + spread[exposed])
    between = rotations.norm(chords[one] - chords[other]) + spread[one] + spread[other]
    accelerations = acceleration[exposed], acceleration[one] + acceleration[other]
    return Rates(jnp.concatenate([alone, between]), jnp.concatenate(accelerations))


def _slope(scene: Scene, like: Array) -> Array:
    """How much faster than a point moves its distance from the scene can change."""
    return jnp.stack([jnp.ones((), like.dtype), *(grid.slope for grid in scene._grids)]).max()


def straight_motion(model: Model, body: Body, scene: Scene, q: Array, way: Array, floor: Array) -> Motion:
    """The `Motion` (checks,) from `q` (nq,) along `way` (nv,), for distances that must stay above `floor` (checks,).

    The bend is the acceleration, plus `speed^2 / rho` for passing a point of an obstacle at the distance `rho`, which
    is the floor plus the shapes' radii. That holds for any obstacle but a grid, which only interpolates distances, and
    for any joint but a mimic that is not linear. Of the bounds by the joints and in the world, the lesser counts.
    """
    tree = model.topology
    size = abs(q).at[tree.plain[0]].add(abs(way)[tree.plain[1]])
    sums = _part_rates(model, body, size, abs(way))
    linear = all(len(polynomial) <= 2 for _, polynomial in tree.drives.values())
    bounds = [_between(model, body, scene, sums)]
    if linear:
        start, end = (part_poses(model, x, body) for x in (q, space.integrate(tree, q, way)))
        bounds.append(_in_world(body, scene, start, end, sums[:, -1, 1]))
    speeds, accelerations = map(jnp.stack, zip(*bounds, strict=True))
    speeds = jnp.maximum(speeds, _SLOWEST)
    radii = jnp.stack([body._shapes[part.rows.start : part.rows.stop, RADIUS].min() for part in body._parts])
    pairs = np.array(body._pairs, int).reshape(-1, 2)
    rho = floor + jnp.concatenate([radii[np.array(body._exposed, int)], radii[pairs].sum(1)])
    exact = all(field.exact for field in scene._grids)
    smooth = np.array([linear and (other is not None or exact) for _, other in body.checks])
    bend = jnp.where(smooth & (rho > 0), (accelerations + speeds**2 * (1 / rho[None])).min(0), jnp.inf)
    return Motion(speeds.min(0), bend, jnp.maximum(rho, _THINNEST))


def sweep(model: Model, body: Body, scene: Scene, q: Array, way: Array, floor: Array, gaps: Array) -> Sweep:
    """Whether each distance (checks,) stays above its `floor` from `q` (nq,) along `way` (nv,). It has no derivative.

    At the start they are at least `gaps` above it; a check with a huge gap is never measured. The end is measured
    once for all, which settles most. Each of the others is then followed alone, since few come near their floors.
    """
    model, body, scene, q, way, floor, gaps = jax.lax.stop_gradient((model, body, scene, q, way, floor, gaps))
    motion = straight_motion(model, body, scene, q, way, floor)

    def poses(place: Array | float) -> Pose:
        return part_poses(model, space.integrate(model.topology, q, place * way), body)

    def follow_all() -> Sweep:
        enough = jnp.where(settled, _NOTHING, motion.speed - gaps + _SPARE)
        ends = proximity.search(body, scene, poses(1), floor + enough).distance - floor
        table = floor, gaps, jnp.where(settled, jnp.inf, ends), motion
        return proximity.over_checks(follow, clear, body, scene, table)

    def follow(distance: proximity.Distance, found: Sweep, row: Any) -> Sweep:
        floor, start, end, motion = row

        def gap_at(place: Array, enough: Array) -> Array:
            return distance(poses(place), floor + enough) - floor

        def followed() -> Sweep:
            return found.worse(_followed(gap_at, start, end, motion))

        return jax.lax.cond((end >= 0) & (start + end >= motion.speed), lambda: found, followed)

    clear = Sweep(jnp.bool_(True), jnp.bool_(False), jnp.ones((), q.dtype))
    settled = gaps >= motion.speed
    return jax.lax.cond(settled.all(), lambda: clear, follow_all)


class _Progress(NamedTuple):
    front: Array  # the line is proven from its start up to here
    stride: Array  # from there to the next measurement
    trials: Array
    result: Sweep


def _followed(gap_at: Callable[[Array, Array], Array], start: Array, end: Array, motion: Motion) -> Sweep:
    """Whether one check's `gap_at(place, enough)` stays at zero or more, given the gaps at the line's ends.

    It is proven once the reaches of its measurements meet. A gap need not be known beyond what is `enough` for that.
    A stride that leaves a hole is shortened. So is one that may have passed deep into something, so that a breach is
    found on its near side.
    """
    back = jnp.where(end >= 0, 1 - motion.reach(end), jnp.inf)

    def verdict(front: Array, stride: Array, place: Array, gap: Array) -> Sweep:
        return Sweep(front >= back, (gap < 0) & (motion.speed * stride <= motion.depth / 2), place)

    def trial(now: _Progress) -> _Progress:
        left = jnp.minimum(back, 1) - now.front
        stride = jnp.minimum(now.stride, jnp.where(end >= 0, left / 2, left))
        place = now.front + stride
        gap = gap_at(place, motion.gap(jnp.maximum(stride, left - stride)))
        reach = motion.reach(gap)
        covered = (gap >= 0) & (reach >= stride)
        front = jnp.where(covered, place + reach, now.front)
        shorter = jnp.where(gap >= 0, jnp.maximum(_STRIDE * reach, stride / _SHORTEST), stride / 2)
        following = jnp.where(covered, jnp.maximum(_STRIDE * reach, stride), shorter)
        return _Progress(front, following, now.trials + 1, verdict(front, stride, place, gap))

    def undecided(now: _Progress) -> Array:
        return ~now.result.clear & ~now.result.breached & (now.stride > 0) & (now.trials < _TRIALS)

    front = motion.reach(start)
    likely = jnp.maximum(_STRIDE * jnp.maximum(front, 1 - back), (back - front) / _SHORTEST)
    stride = jnp.where(end >= 0, likely, (1 - front) / 2)
    first = _Progress(front, stride, jnp.int32(0), verdict(front, 1 - front, jnp.ones_like(front), end))
    return jax.lax.while_loop(undecided, trial, first).result


def _joint_motion(model: Model, frame: int, size: Array, rate: Array) -> tuple[Array, Array, Array]:
    """Bounds on how fast the frame's joint turns, how fast it slides, and how far it has slid."""
    kind = model.topology.kinds[frame]
    slot, polynomial = model.topology.drives[frame]
    size = size[slot.q.start : slot.q.stop]
    rate = rate[slot.v.start : slot.v.stop]
    zero = jnp.zeros((), rate.dtype)
    if kind in ("swing", "ball"):
        return rotations.norm(rate), zero, zero
    if kind in ("planar", "free"):
        slides = 2 if kind == "planar" else 3
        return rotations.norm(rate[slides:]), rotations.norm(rate[:slides]), rotations.norm(size[:slides])
    value = zero
    gain = zero
    for term in polynomial[::-1]:
        gain = gain * size[0] + value
        value = value * size[0] + abs(float(term))
    return (zero, gain * rate[0], value) if kind == "prismatic" else (gain * rate[0], zero, zero)
