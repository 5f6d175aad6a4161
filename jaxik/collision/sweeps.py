"""Proofs that a body stays clear all along a motion, and not only where it was measured.

No point of a link moves faster than the joints' speeds times their longest levers. So a distance that has a `gap` above
its floor cannot reach that floor for a while (conservative advancement; Schwarzer, Saha and Latombe, 2005).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.collision.body import Body
from jaxik.collision.obstacles import Scene
from jaxik.collision.pieces import RADIUS
from jaxik.kinematics.chain import origins
from jaxik.model import Model
from jaxik.spatial import rotations

_TRIALS = 200  # measurements at most along one line, so that a line which grazes its floor ends as unproven
_SLOWEST = 1e-9  # [m], so that a part that does not move divides nothing by zero
_THINNEST = 5e-3  # [m] to which a breach is closed in on, however thin the body is
_STRIDE = 1.9  # reaches to the next measurement: two of about the same gap cover all that lies between them


class Rates(NamedTuple):
    """For each check, bounds on how fast its distance changes [m], and how fast its two sides turn [rad]."""

    speed: Array
    turning: Array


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
        return jnp.maximum(gap / self.speed, jnp.sqrt(2 * gap / self.bend))


class Sweep(NamedTuple):
    """Whether a line is proven `clear`, or is `breached`, and the `place` on it that was measured last."""

    clear: Array
    breached: Array
    place: Array


def rate_bounds(model: Model, body: Body, scene: Scene, size: Array, rate: Array) -> Rates:
    """The `Rates` (checks,) while no coordinate exceeds `size` (nq,), and none moves faster than `rate` (nv,).

    A part moves at most by `sum(turning lever + sliding)` over the joints above it, where a lever is the sum of the
    links' lengths from that joint to the far side of the part's bounding sphere.
    """
    tree = model.topology
    zero = jnp.zeros((), rate.dtype)
    lineages = [tree.lineage([tree.index(part.frame)])[::-1] for part in body._parts]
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
    # For each part, what its nearest so many frames can give it.
    sums = jnp.cumsum(jnp.pad(jnp.stack([turning * levers + sliding, turning], -1), ((0, 0), (1, 0), (0, 0))), 1)
    slope = jnp.stack([zero + 1, *(grid.slope for grid in scene._grids)]).max()
    # A joint that carries both parts of a pair does not change their distance.
    pairs = np.array(body._pairs, int).reshape(-1, 2)
    own = np.array([[len({*lineages[i]} - {*lineages[j]}) for i, j in (pair, pair[::-1])] for pair in pairs], int)
    between = sums[pairs, own.reshape(-1, 2)].sum(1)
    return Rates(*jnp.concatenate([slope * sums[np.array(body._exposed, int), -1], between]).T)


def straight_motion(model: Model, body: Body, scene: Scene, q: Array, way: Array, floor: Array) -> Motion:
    """The `Motion` (checks,) from `q` (nq,) along `way` (nv,), for distances that must stay above `floor` (checks,).

    A point's acceleration is at most `2 turning speed`. Passing a point of an obstacle at the distance `rho`, which is
    the floor plus the shapes' radii, adds `speed^2 / rho`. That holds for any obstacle but a grid, which only
    interpolates distances, and for any joint but a mimic that is not linear.
    """
    tree = model.topology
    size = abs(q).at[tree.plain[0]].add(abs(way)[tree.plain[1]])
    speed, turning = rate_bounds(model, body, scene, size, abs(way))
    speed = jnp.maximum(speed, _SLOWEST)
    radii = jnp.stack([body._shapes[part.rows.start : part.rows.stop, RADIUS].min() for part in body._parts])
    pairs = np.array(body._pairs, int).reshape(-1, 2)
    rho = floor + jnp.concatenate([radii[np.array(body._exposed, int)], radii[pairs].sum(1)])
    linear = all(len(polynomial) <= 2 for _, polynomial in tree.drives.values())
    exact = all(field.exact for field in scene._grids)
    smooth = np.array([linear and (other is not None or exact) for _, other in body.checks])
    bend = jnp.where(smooth & (rho > 0), speed * (2 * turning + speed / rho), jnp.inf)
    return Motion(speed, bend, jnp.maximum(rho, _THINNEST))


class _Progress(NamedTuple):
    proven: Array  # up to here
    gaps: Array  # there
    stride: Array
    trials: Array
    result: Sweep


def sweep(gaps_at: Callable[[Array], Array], gaps: Array, motion: Motion, wanted: Array) -> Sweep:
    """Whether `gaps_at(place)` (checks,) stays at zero or more from 0, where it is at least `gaps`, to 1.

    A stretch is proven once the reaches of its two ends meet. The whole line is tried first, and a stretch that fails
    is halved. So is one that may have passed deep into something, so that a breach is found on its near side. Nothing
    is measured unless it is `wanted`.
    """

    def trial(now: _Progress) -> _Progress:
        place = jnp.minimum(now.proven + now.stride, 1)
        stride = place - now.proven
        gaps = gaps_at(place)
        reach = motion.reach(gaps)
        covered = ((gaps >= 0) & (motion.reach(now.gaps) + reach >= stride)).all()
        shallow = (motion.speed * stride <= now.gaps + motion.depth) | (gaps >= 0)
        result = Sweep(covered & (place >= 1), (gaps < 0).any() & shallow.all(), place)
        onward = place, gaps, jnp.maximum(_STRIDE * reach.min(), stride)
        return _Progress(*choose(covered, onward, (now.proven, now.gaps, stride / 2)), now.trials + 1, result)

    def undecided(now: _Progress) -> Array:
        return wanted & ~now.result.clear & ~now.result.breached & (now.trials < _TRIALS)

    zero = jnp.zeros((), gaps.dtype)
    start = _Progress(zero, gaps, zero + 1, jnp.int32(0), Sweep(jnp.bool_(False), jnp.bool_(False), zero))
    return jax.lax.while_loop(undecided, trial, start).result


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
