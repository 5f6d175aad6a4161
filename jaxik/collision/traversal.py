"""The walk over a body's parts and pieces, and the obstacles or other pieces near each, at one configuration.

Parts, pieces, vertices, pairs and obstacles are all tables that loops read, so each formula is compiled once. A loop
skips whatever a bounding sphere or box shows to be too far away to be kept.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.typing import Array
from jaxik.collision import boxes, clusters, convex, pieces, solids
from jaxik.collision.body import AROUND, PRESENT, Body, kinds_of
from jaxik.collision.boxes import Box
from jaxik.collision.fields import Exact, Field
from jaxik.collision.nearest import Best, Nearest
from jaxik.collision.obstacles import Scene
from jaxik.collision.pieces import BOX, CENTRE, END, RADIUS, REACH, START
from jaxik.spatial import Pose, rotations
from jaxik.spatial.vectors import dot, unit

_BEYOND_ROUNDING = 1e-3  # [m], so that a cutoff is never taken for a distance

When = Callable[[Array, Callable[[Any], Any], Any], Any]


class Traversal:
    """Each method gives `best`, updated with what it finds. `when(wanted, change, state)` is how it branches."""

    def __init__(self, when: When, body: Body, scene: Scene, poses: Pose) -> None:
        body, scene = jax.tree.map(lambda x: jnp.asarray(x, poses.pos.dtype), (body, scene))
        self.when = when
        self.body = body
        self.scene = scene
        self.poses = poses
        self.centres = poses.apply(body._bounds[:, :3])
        self.kinds = kinds_of(body)

    def in_scene(self, part: Array, best: Best) -> Best:
        """From one part to all obstacles."""
        scene = self.scene
        centre, radius = self._bound(part)

        def at_solid(number: Array, best: Best) -> Best:
            def look(best: Best) -> Best:
                bound = solids.to_point(solid, solids.pose(solid).inverse().apply(centre)) - radius
                return self._if_near(bound, functools.partial(self._to_solid, part, solid, number), best)

            solid = lanes.at(scene._solids, number)
            counts = solid[solids.KIND] != solids.EMPTY
            for place, name in enumerate(scene._names, 1):
                counts &= (solid[solids.NAME] != place) | self._avoids(part, name)
            return self.when(counts, look, best)

        best = clusters.visit(scene, functools.partial(self._extent, part), self._if_near, at_solid, best)
        for number, field in enumerate(scene._grids, scene.capacity):
            look: Callable[..., Best] = self._to_items if isinstance(field, Exact) else self._to_field
            counts = self._avoids(part, field.name) & self._present(part)
            best = self.when(counts, functools.partial(look, part, field, number), best)
        return best

    def among_pairs(self, pairs: np.ndarray, run: Array, best: Best) -> Best:
        """Between the two parts of each of a `run` (2,) of the `pairs`."""
        return lanes.count(run[0], run[1], lambda pair, best: self.at_pair(lanes.at(pairs, pair), best), best)

    def at_pair(self, pair: Array, best: Best) -> Best:
        """Between the two parts of a `pair` (2,)."""
        partner, part = pair
        centre, radius = self._bound(part)
        other_centre, other_radius = self._bound(partner)
        bound = rotations.norm(centre - other_centre) - radius - other_radius
        return self._if_near(bound, functools.partial(self._to_part, part, partner), best)

    def _to_solid(self, part: Array, solid: Array, number: Array, best: Best) -> Best:
        T_world_solid = solids.pose(solid)
        T_solid_part = T_world_solid.inverse() @ self._pose(part)

        def at_piece(row: Array, piece: Array, best: Best) -> Best:
            def found(distance: Array, point: Array, normal: Array) -> Nearest:
                placed = T_world_solid.apply(point), rotations.rotate(T_world_solid.quat, normal)
                return Nearest(distance - piece[RADIUS], row, number, jnp.int32(-1), *placed)

            def sphere(best: Best) -> Best:
                return best.updated(found(to_centre, centre, jax.grad(solids.to_point, 1)(solid, centre)))

            def capsule(best: Best) -> Best:
                # The distance is convex, and so above its tangent at the centre.
                bound = to_centre - abs(dot(away, ends[1] - centre)) - piece[RADIUS]
                return self._if_near(bound, lambda x: x.updated(found(*solids.nearest_on_segment(solid, *ends))), best)

            def hull(best: Best) -> Best:
                def support(normal: Array) -> tuple[Array, Array]:
                    return self._lowest(piece, T_solid_part, normal), solids.farthest(solid, normal)

                enough = best.distance + piece[RADIUS] + solid[solids.RADIUS]
                gap, normal, point = convex.separation(support, away, enough, solid[solids.KIND] == solids.PLANE)
                return best.updated(found(gap - solid[solids.RADIUS], point, normal))

            centre = T_solid_part.apply(piece[CENTRE])
            ends = T_solid_part.apply(piece[START]), T_solid_part.apply(piece[END])
            to_centre, away = jax.value_and_grad(solids.to_point, 1)(solid, centre)
            if pieces.SPHERE in self.kinds:
                nearer = self._is(piece, pieces.SPHERE) & (to_centre - piece[RADIUS] < best.distance)
                best = lanes.when(nearer, sphere, best)
            if pieces.CAPSULE in self.kinds:
                best = self.when(self._is(piece, pieces.CAPSULE), capsule, best)
            if self.kinds & pieces.HULLS:
                bound = to_centre + Box.of(piece[BOX]).at(T_solid_part).lowest(away, centre) - piece[RADIUS]
                near = (bound < best.distance) & (to_centre - piece[REACH] < best.distance)
                best = self.when(self._is(piece, *pieces.HULLS) & near, hull, best)
            return best

        return self._over_pieces(part, at_piece, best)

    def _to_items(self, part: Array, field: Exact, number: int, best: Best) -> Best:
        """From the part's pieces to a mesh or a cloud. Where a hull is deep inside, the part's spheres count too."""
        T_field_part = field.pose.inverse() @ self._pose(part)

        def at_piece(row: Array, piece: Array, best: Best) -> Best:
            def closer(found: convex.Separation, best: Best) -> Best:
                placed = field.pose.apply(found.point), rotations.rotate(field.pose.quat, found.normal)
                distance = found.gap - piece[RADIUS]
                return best.updated(Nearest(distance, row, jnp.int32(number), jnp.int32(-1), *placed))

            def rounded(best: Best) -> Best:
                end = T_field_part.apply(piece[END]) if pieces.CAPSULE in self.kinds else None
                enough = best.distance + piece[RADIUS]
                return closer(field.from_segment(T_field_part.apply(piece[START]), end, enough), best)

            def hull(best: Best) -> Best:
                def look(best: Best) -> Best:
                    lowest = functools.partial(self._lowest, piece, T_field_part)
                    found, deep = field.from_hull(lowest, centre, best.distance + piece[RADIUS])
                    return self.when(deep, functools.partial(self._to_field, part, field, number), closer(found, best))

                centre = field.from_segment(T_field_part.apply(piece[CENTRE]), None, best.distance + piece[REACH])
                return self._if_near(centre.gap - piece[REACH], look, best)

            if self.kinds - pieces.HULLS:
                best = self.when(self._is(piece, pieces.SPHERE, pieces.CAPSULE), rounded, best)
            return self.when(self._is(piece, *pieces.HULLS), hull, best) if self.kinds & pieces.HULLS else best

        return self._over_pieces(part, at_piece, best)

    def _to_field(self, part: Array, field: Field | Exact, number: int, best: Best) -> Best:
        """From the part's spheres, but for those that the last measurement and the field's slope rule out."""
        T_world_part = self._pose(part)

        def at_ball(row: Array, state: tuple[Best, Array, Array]) -> tuple[Best, Array, Array]:
            def look(state: tuple[Best, Array, Array]) -> tuple[Best, Array, Array]:
                point = T_world_part.apply(ball[:3])
                # Looking a radius further than could matter rules out the neighbours too.
                reach = state[0].distance + 2 * ball[3] + _BEYOND_ROUNDING
                value, normal = jax.value_and_grad(field.to_point)(point, reach)
                found = Nearest(value - ball[3], first_row, jnp.int32(number), jnp.int32(-1), point, normal)
                return state[0].updated(found), ball[:3], value

            best, last, value = state
            ball = lanes.at(self.body._balls, row)
            return self.when(
                value - field.slope * rotations.norm(ball[:3] - last) - ball[3] < best.distance, look, state
            )

        first_row, _ = self._span(part, "rows")
        start, stop = self._span(part, "balls")
        unknown = jnp.full_like(best.distance, -jnp.inf)
        return lanes.count(start, stop, at_ball, (best, jnp.zeros(3, unknown.dtype), unknown))[0]

    def _to_part(self, part: Array, partner: Array, best: Best) -> Best:
        T_world_partner = self._pose(partner)
        T_partner_part = T_world_partner.inverse() @ self._pose(part)
        around = lanes.at(self.body._bounds, partner)
        hulls = bool(self.kinds & pieces.HULLS)  # without them, measuring costs no more than a test of boxes

        def at_piece(row: Array, piece: Array, best: Best) -> Best:
            def at_other(other_row: Array, other: Array, best: Best) -> Best:
                def found(gap: Array, normal: Array, point: Array) -> Nearest:
                    placed = T_world_partner.apply(point), rotations.rotate(T_world_partner.quat, normal)
                    return Nearest(gap - radii, row, other_row, partner, *placed)

                def rounded(best: Best) -> Best:
                    point = centre
                    offset = apart
                    if pieces.CAPSULE in self.kinds:
                        point, offset = solids.nearest_between_segments(*ends, other[START], other[END])
                    gap = rotations.norm(offset)

                    def nearer(best: Best) -> Best:
                        return best.updated(found(gap, unit(offset, 0 * offset, 0), point))

                    return lanes.when(gap - radii < best.distance, nearer, best)

                def hull(best: Best) -> Best:
                    def support(normal: Array) -> tuple[Array, Array]:
                        highest = pieces.farthest(other, self.body._vertices, normal, self.kinds)
                        return self._lowest(piece, T_partner_part, normal), highest

                    return best.updated(found(*convex.separation(support, guess, best.distance + radii)))

                radii = piece[RADIUS] + other[RADIUS]
                apart = centre - other[CENTRE]
                if not hulls:
                    return rounded(best)
                bound, guess = boxes.apart(box, Box.of(other[BOX]))
                near = bound - radii < best.distance
                either = self._is(piece, *pieces.HULLS) | self._is(other, *pieces.HULLS)
                best = self.when(near & ~either, rounded, best) if self.kinds - pieces.HULLS else best
                return self.when(near & either, hull, best)

            centre = T_partner_part.apply(piece[CENTRE])
            ends = T_partner_part.apply(piece[START]), T_partner_part.apply(piece[END])
            bound = rotations.norm(centre - around[:3]) - piece[REACH] - around[3]
            if hulls:
                box = Box.of(piece[BOX]).at(T_partner_part)
                bound = jnp.maximum(bound, boxes.apart(box, Box.of(around[AROUND]))[0] - piece[RADIUS])
            return self._if_near(bound, functools.partial(self._over_pieces, partner, at_other), best)

        look = functools.partial(self._over_pieces, part, at_piece)
        if not hulls:
            return look(best)
        whole = Box.of(lanes.at(self.body._bounds, part)[AROUND]).at(T_partner_part)
        return self._if_near(boxes.apart(whole, Box.of(around[AROUND]))[0], look, best)

    def _over_pieces(self, part: Array, look: Callable[[Array, Array, Best], Best], best: Best) -> Best:
        start, stop = self._span(part, "rows")
        return lanes.count(start, stop, lambda row, best: look(row, lanes.at(self.body._shapes, row), best), best)

    def _extent(self, part: Array) -> clusters.Extent:
        """An upright box that holds the part, once it is rounded by the least of its pieces' radii."""
        pose = self._pose(part)

        def grown(row: Array, old: clusters.Extent) -> clusters.Extent:
            piece = lanes.at(self.body._shapes, row)
            low, high = Box.of(piece[BOX]).at(pose).corners()
            radius = piece[RADIUS]
            sides = jnp.minimum(old.low, low - radius), jnp.maximum(old.high, high + radius)
            return clusters.Extent(*sides, jnp.minimum(old.radius, radius))

        far = jnp.full(3, jnp.inf, pose.pos.dtype)
        start, stop = self._span(part, "rows")
        low, high, radius = lanes.count(start, stop, grown, clusters.Extent(far, -far, far[0]))
        return clusters.Extent(low + radius, high - radius, radius)

    def _lowest(self, piece: Array, pose: Pose, normal: Array) -> Array:
        """The point of a piece at `pose` that is lowest along `normal`."""
        direction = -rotations.rotate(rotations.inverse(pose.quat), normal)
        return pose.apply(pieces.farthest(piece, self.body._vertices, direction, self.kinds))

    def _if_near(self, bound: Array, look: Callable[[Best], Best], best: Best) -> Best:
        """`look(best)`, unless nothing at `bound` or beyond could improve on `best`."""
        return self.when(bound < best.distance, look, best)

    def _is(self, piece: Array, *kinds: int) -> Array:
        if self.kinds <= set(kinds):
            return jnp.bool_(True)
        return jnp.stack([piece[pieces.KIND] == kind for kind in sorted(self.kinds & set(kinds))]).any()

    def _avoids(self, part: Array, name: str | None) -> Array:
        return lanes.at(np.array([(own.name, name) not in self.body._allowed for own in self.body._parts]), part)

    def _span(self, part: Array, table: str) -> Array:
        spans = [getattr(own, table) for own in self.body._parts]
        return lanes.at(np.array([(span.start, span.stop) for span in spans], np.int32), part)

    def _pose(self, part: Array) -> Pose:
        return Pose(lanes.at(self.poses.pos, part), lanes.at(self.poses.quat, part))

    def _bound(self, part: Array) -> tuple[Array, Array]:
        """The centre and radius of a sphere around it. Nothing is near that of a part which is left out."""
        radius = jnp.where(self._present(part), lanes.at(self.body._bounds, part)[3], -jnp.inf)
        return lanes.at(self.centres, part), radius

    def _present(self, part: Array) -> Array:
        return lanes.at(self.body._bounds, part)[PRESENT] > 0
