"""The terrain as feet see it: heights, edges and footholds, in the ground frame (z up, legs 0.85 long)."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.typing import AnyArray, Array
from jaxik.character.feet.settings import FootSettings
from jaxik.character.skeleton.smoothing import lerp
from jaxik.collision.terrain import Terrain
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot, unit

STEP = 0.02  # [m]: a smaller difference in height is no edge, since a swing's clearance passes over it
_WALL = 1e-3  # the least upward part of a supporting normal, by which the slope is divided
_OVERSHOOT = 1.01  # of a level ray's length, so that it finds a riser that lies right at a sample
_LEVEL = 1e-6  # a slope, or an angle, below which there is no direction to divide out

# The choice of a foothold; see `Ground.shift`. The weights were tuned, and what matters is their order: a foot across
# an edge costs 1, and a full margin's crowding 0.09, where the longest shift of 0.15 m costs 0.02.
_MARGIN = 0.12  # [m] between a foot and a riser, which leaves its swing some way in which to rise
_EDGE_MARGIN = 0.01  # [m] by which a foot must be clear of an edge: one step between candidates
_CANDIDATES = 31  # shifts, which the default range puts 0.01 m apart
_GAPS = 4  # between samples of the ground along a foot, each shorter than a tread so that it holds one riser at most
_CROWDING_WEIGHT = 6
_UNEVEN_WEIGHT = 40


class Patch(NamedTuple):
    """The ground under some places (...), as planes: a `point` (..., 3) and the height's `slope` (..., 2) there.

    `ray` (..., 2) has the heights between which it was sought. Where none was `found`, it is the animation's floor.
    """

    point: Array
    slope: Array
    found: Array
    part: Array
    ray: Array

    def height(self, place: Array) -> Array:
        """The planes' heights (...) at `place` (..., 2 or 3): `z + slope . (place - point)`."""
        return self.point[..., 2] + dot(self.slope, place[..., :2] - self.point[..., :2])


class Profile(NamedTuple):
    """The ground along a line, one entry for each gap between samples: an edge if it has one, else its middle.

    `rise` is 1 at an edge that leads up, -1 at one that leads down, and otherwise 0. `height` is an edge's top.
    """

    distance: Array
    height: Array
    rise: Array
    ends: Array


class Ground(NamedTuple):
    """A terrain near a body.

    Attributes:
        quat, size: The ground frame's rotation in the world, and the world's length of its unit.
        centre: The point (3,) of the ground under the body, from whose height rays are cast.
        floor: The height of the animation's own floor.
    """

    terrain: Terrain
    settings: FootSettings
    quat: Array
    size: Array
    centre: Array
    floor: Array | float

    def to_world(self, point: Array) -> Array:
        """Points (..., 3) of the ground frame in the world."""
        return rotations.rotate(self.quat, point) * self.size

    def from_world(self, point: Array) -> Array:
        """Points (..., 3) of the world in the ground frame."""
        return rotations.rotate(rotations.inverse(self.quat), point) / self.size

    def anchor(self, point: Array, part: Array) -> Array:
        """A point (3,) in the frame of the terrain's part that carries it, or of the world for -1."""
        return self._pose(part).inverse().apply(self.to_world(point))

    def carried(self, anchor: Array, part: Array) -> Array:
        """Where that point is now."""
        return self.from_world(self._pose(part).apply(anchor))

    def under(self, places: Array) -> Patch:
        """The ground under places (n, 2) that can support a foot.

        A face with the normal `n` has the slope `-n_xy / n_z`. The sole's offset is along `n`, and so adds
        `offset sqrt(1 + |slope|^2)` to the height.
        """
        settings = self.settings
        wider = settings.trace_slope * rotations.norm(places - self.centre[None, :2])
        top = self.centre[2] + settings.trace_up + wider
        bottom = self.centre[2] - settings.trace_down - wider
        down = np.array([0, 0, -1], places.dtype)
        hit, distance, normal, part = self._cast(jnp.column_stack([places, top]), down, top - bottom)
        found = hit & (normal[:, 2] > jnp.maximum(jnp.cos(settings.max_slope), _WALL))
        slope = jnp.where(found[:, None], -normal[:, :2] / jnp.where(found, normal[:, 2], 1)[:, None], 0)
        height = jnp.where(found, top - distance + settings.sole_offset * jnp.sqrt(1 + dot(slope, slope)), self.floor)
        point = jnp.column_stack([places, height])
        return Patch(point, slope, found, jnp.where(found, part, -1), jnp.column_stack([top, bottom]))

    def profile(self, start: Array, heading: Array, length: Array, gaps: int) -> Profile:
        """Sample the ground along a line, and find each riser between two samples with a level ray."""
        distance = np.linspace(0, 1, gaps + 1, dtype=start.dtype) * length
        points = self.under(start[None] + distance[:, None] * heading[None]).point
        change = jnp.diff(points[:, 2])
        gap = length / gaps
        rise = jnp.where(change < 0, -1, 1).astype(start.dtype)
        middle = (points[1:, 2] + points[:-1, 2]) / 2
        low = jnp.where(change[:, None] < 0, points[1:, :2], points[:-1, :2])
        direction = jnp.column_stack([rise[:, None] * heading[None], jnp.zeros_like(rise)])
        hit, travel, normal, _ = self._cast(jnp.column_stack([low, middle]), direction, _OVERSHOOT * gap)
        # A ray that meets nothing has passed under an open tread, whose edge could be anywhere.
        edge = (abs(change) > STEP) & (~hit | (normal[:, 2] < jnp.cos(self.settings.max_slope)))
        travel = jnp.where(edge & hit, travel, gap / 2)
        place = jnp.where(change < 0, distance[1:] - travel, distance[:-1] + travel)
        return Profile(place, middle + edge * abs(change) / 2, edge * rise, points[np.array([0, gaps]), 2])

    def shift(self, ball: Array, heading: Array, back: Array, front: Array, other: Array) -> Array:
        """How far along `heading` a foot should move to stand on one tread, clear of the risers around it.

        Given a choice of treads it moves as the `other` feet have (2,), so that the step keeps its length.

        It takes the least `straddled edges + w1 crowding^2 + shift^2 + w2 uneven^2`. Crowding is what a riser takes of
        the margin, and uneven is how far the shift is from the others, beyond the limit.
        """
        limit = self.settings.max_shift
        before = back + limit + _MARGIN
        after = front + limit + _MARGIN
        edges = self.profile(ball - before * heading, heading, before + after, _GAPS)
        shifts = np.linspace(-1, 1, _CANDIDATES, dtype=ball.dtype) * limit
        ahead = (edges.distance - before)[None] - shifts[:, None]
        rise = edges.rise[None]
        straddles = (ahead > -back - _EDGE_MARGIN) & (ahead < jnp.where(rise > 0, front, 0) + _EDGE_MARGIN)
        gap = jnp.where(rise > 0, ahead - front, -back - ahead)
        crowding = jnp.where(gap > 0, jnp.maximum(_MARGIN - gap, 0), 0)
        cost = (abs(rise) * (straddles + _CROWDING_WEIGHT * crowding**2)).sum(1) + shifts**2
        uneven = jnp.maximum(abs(shifts - dot(other, heading)) - limit, 0)
        return shifts[(cost + _UNEVEN_WEIGHT * uneven**2).argmin()]

    def sole(self, points: Array, heading: Array, margin: Array | None = None) -> Patch:
        """The ground under a foot's sole points (n, 3), heel and ball first, or a step `margin` beyond those."""
        ahead, aside = self.settings.probe_offset
        places = points[:, :2] + (ahead * heading + aside * jnp.stack([-heading[1], heading[0]]))[None]
        if self.settings.single_ray:
            return Patch(*(jnp.repeat(x, len(points), 0) for x in self.under(places[:2].mean(0, keepdims=True))))
        if margin is None:
            return self.under(places)
        both = self.under(jnp.concatenate([places, places[:2] + margin * jnp.stack([-heading, heading])]))
        point = both.point[:-2]
        beyond = both.point[-2:]
        point = point.at[:2].set(jnp.where(beyond[:, 2:] > point[:2, 2:] + STEP, beyond, point[:2]))
        return Patch(point, *(x[:-2] for x in both[1:]))

    def _cast(self, origin: Array, direction: AnyArray, length: Array) -> tuple[Array, Array, Array, Array]:
        """Whether (n,) rays hit, how far away, the normals and the parts. A loop keeps the compiled code short."""
        count = len(origin)
        mask = jnp.asarray(self.settings.mask).astype(jnp.int32)
        direction = jnp.broadcast_to(rotations.rotate(self.quat, direction), origin.shape)
        rays = self.to_world(origin), direction, jnp.broadcast_to(length * self.size, (count,))

        def visit(table: Array, ray: tuple[Array, Array, Array, Array]) -> tuple[Array, None]:
            hit = self.terrain.raycast(*ray[1:], mask)
            row = jnp.append(hit.normal, jnp.stack([hit.distance, jnp.where(hit.inside, -1, hit.part)]))
            return jnp.where((np.arange(count) == ray[0])[:, None], row[None], table), None

        table, _ = jax.lax.scan(visit, jnp.zeros((count, 5), origin.dtype), (jnp.asarray(np.arange(count)), *rays))
        normal = rotations.rotate(rotations.inverse(self.quat), table[:, :3])
        part = table[:, 4].astype(jnp.int32)
        return part >= 0, table[:, 3] / self.size, normal, part

    def _pose(self, part: Array) -> Pose:
        pose = self.terrain.pose(jnp.maximum(part, 0))
        identity = rotations.IDENTITY.astype(pose.pos.dtype)
        return Pose(jnp.where(part < 0, 0, pose.pos), jnp.where(part < 0, identity, pose.quat))


def foot_slope(patch: Patch) -> Array:
    """The slope (2,) for a foot: on one surface with the pitch from heel to ball, across an edge the upper tread's.

    The mean slope `s` misses the rise along the span `d` by `m = d_z - s . d_xy`. The least change that mends it is
    `d_xy m / |d_xy|^2`, which is damped here for a foot of no length.
    """
    span = patch.point[1] - patch.point[0]
    slope = (patch.slope[0] + patch.slope[1]) / 2
    misfit = span[2] - dot(slope, span[:2])
    pitched = slope + span[:2] * misfit / (dot(span[:2], span[:2]) + STEP**2)
    return lerp(pitched, jnp.where(misfit > 0, patch.slope[1], patch.slope[0]), abs(misfit) > STEP)


def tilts(slope: Array, align_angle: Array) -> tuple[Array, Array]:
    """The rotation vectors (3,) that a foot follows of this slope (2,), and that it leaves.

    An angle `t` beyond the limit `a` is followed as far as `a + a tanh(t / a - 1)`, which never passes `2 a`.
    """
    steepness = rotations.norm(slope)
    limit = jnp.maximum(align_angle, _LEVEL)
    angle = jnp.arctan(steepness)
    followed = jnp.where(angle > limit, limit + limit * jnp.tanh(angle / limit - 1), angle)
    axis = jnp.stack([slope[1], -slope[0], jnp.zeros_like(angle)])
    gentle = steepness < _LEVEL
    steepness = jnp.where(gentle, 1, steepness)
    return axis * jnp.where(gentle, 1, followed / steepness), axis * (angle - followed) / steepness


def heading_of(quat: Array, sole: Array) -> Array:
    """The level direction (2,) in which a foot at `quat` points."""
    return unit(rotations.rotate(quat, sole[1] - sole[0])[:2], np.array([1, 0], sole.dtype))
