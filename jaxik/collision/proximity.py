"""The search for what is nearest to a body at one configuration, in a scene and in the body itself.

The search is never differentiated: `measure` gives the derivatives of just what it found.
"""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.compiled import jit
from jaxik._core.errors import JaxikWarning, unknown
from jaxik._core.typing import Array, ArrayLike
from jaxik.collision import clusters
from jaxik.collision.body import Body, pairs_in_groups
from jaxik.collision.nearest import Nearby, Nearest
from jaxik.collision.obstacles import Scene
from jaxik.collision.traversal import Traversal, When
from jaxik.kinematics.chain import Chain
from jaxik.model import Model
from jaxik.spatial import Pose

_BRANCHES = lanes.when, lanes.when_any  # in a kernel, and for XLA

T = TypeVar("T")
Distance = Callable[[Pose, Array], Array]  # of one check, with the parts at these poses, up to a cutoff


def part_poses(model: Model, q: Array, body: Body) -> Pose:
    """The world poses (parts,) of the body's parts."""
    frames = [model.topology.index(part.frame) for part in body._parts]
    return Chain(model, q, frames).pose(frames)


def search(
    body: Body,
    scene: Scene,
    poses: Pose,
    cutoff: ArrayLike,
    *,
    grouped: bool = False,
    least: bool = False,
    wanted: Array | None = None,
) -> Nearest:
    """What is nearest, within `cutoff`, for each check. Input that is not finite gives distances of NaN.

    Args:
        cutoff: One for all, or one for each result.
        grouped: Give one result for each of the body's groups of checks.
        least: Only the first of the least results matters. No other exceeds its true distance.
        wanted: Which results to search for. The others find nothing.
    """
    _check_names(body, scene)
    count = len(body._exposed) + len(pairs_in_groups(body, grouped))
    cutoff = jnp.broadcast_to(jnp.asarray(cutoff, poses.pos.dtype), count)
    return _search(grouped, least, *jax.lax.stop_gradient((body, scene, poses, cutoff, wanted)))


@jit(static_argnums=(0, 1))
def _search(
    grouped: bool, least: bool, body: Body, scene: Scene, poses: Pose, cutoff: Array, wanted: Array | None
) -> Nearest:
    ways = (functools.partial(_all_checks, when, grouped, least) for when in _BRANCHES)
    return lanes.by_backend(*ways, body, scene, poses, cutoff, wanted)


def nearby(body: Body, scene: Scene, poses: Pose, cutoff: Array, count: int) -> Nearest:
    """The `count` nearest pairs of a piece and an obstacle, or of two pieces, among those within `cutoff`."""
    _check_names(body, scene)
    ways = (functools.partial(_all_pairs, when, count) for when in _BRANCHES)
    return lanes.by_backend(*ways, *jax.lax.stop_gradient((body, scene, poses, cutoff)))


def over_checks(visit: Callable[[Distance, T, Any], T], state: T, body: Body, scene: Scene, table: Any) -> T:
    """`visit(distance, state, row)` for each check in turn, with its row of the arrays (checks,) in `table`."""

    def turn(state: T, row: tuple[Array, Any]) -> tuple[T, None]:
        return visit(functools.partial(_one_check, body, scene, row[0]), state, row[1]), None

    exposed = len(body._exposed)
    for sides, span in (body._exposed, slice(exposed)), (body._pairs, slice(exposed, None)):
        if sides:
            rows = jax.tree.map(operator.itemgetter(span), table)
            state = jax.lax.scan(turn, state, (jnp.array(sides, np.int32), rows))[0]
    return state


def _one_check(body: Body, scene: Scene, sides: Array, poses: Pose, cutoff: Array) -> Array:
    """The distance of one part from the scene, or between a pair (2,)."""

    def measured(when: When, body: Body, scene: Scene, sides: Array, poses: Pose, cutoff: Array) -> Array:
        traversal = Traversal(when, body, scene, poses)
        return (traversal.at_pair if sides.ndim else traversal.in_scene)(sides, Nearest.none(cutoff)).distance

    ways = (functools.partial(measured, when) for when in _BRANCHES)
    return lanes.by_backend(*ways, body, scene, sides, poses, cutoff)


def _check_names(body: Body, scene: Scene) -> None:
    names = dict.fromkeys([*scene._names, *(grid.name for grid in scene._grids if grid.name)])
    for link, name in body._allowed:
        if name not in names:
            message = f'allowing "{link}" a contact has no effect, since there is {unknown("obstacle", name, names)}'
            warnings.warn(message, JaxikWarning, stacklevel=2)


def _all_checks(
    when: When, grouped: bool, least: bool, body: Body, scene: Scene, poses: Pose, cutoff: Array, wanted: Array | None
) -> Nearest:
    traversal = Traversal(when, body, scene, poses)
    groups = pairs_in_groups(body, grouped)
    pairs = np.array([body._pairs[k] for group in groups for k in group], np.int32)
    ends = np.cumsum([0, *map(len, groups)], dtype=np.int32)
    runs = np.column_stack([ends[:-1], ends[1:]])
    single = len(groups) == len(pairs)
    looks: tuple[Any, Any] = (
        traversal.in_scene,
        traversal.at_pair if single else functools.partial(traversal.among_pairs, pairs),
    )

    def check(look: Callable[[Array, Nearest], Nearest], lowest: Array, row: Any) -> tuple[Array, Nearest]:
        sides, (cutoff, wanted) = row
        found = Nearest.none(jnp.minimum(cutoff, lowest) if least else cutoff)
        found = look(sides, found) if wanted is None else when(wanted, functools.partial(look, sides), found)
        return jnp.minimum(lowest, found.distance), found

    lowest = jnp.asarray(jnp.inf, cutoff.dtype)
    results = [jax.tree.map(lambda x: x[None][:0], Nearest.none(lowest))]
    tables = np.array(body._exposed, np.int32), pairs if single else runs
    spans = slice(len(body._exposed)), slice(len(body._exposed), None)
    for look, table, span in zip(looks, tables, spans, strict=True):
        if len(table):
            own = jax.tree.map(operator.itemgetter(span), (cutoff, wanted))
            lowest, found = jax.lax.scan(functools.partial(check, look), lowest, (table, own))
            results.append(found)
    found = jax.tree.map(lambda *parts: jnp.concatenate(parts), *results)

    return _unless_invalid(found, traversal, cutoff)


def _all_pairs(when: When, count: int, body: Body, scene: Scene, poses: Pose, cutoff: Array) -> Nearest:
    traversal = Traversal(when, body, scene, poses)

    def visit(look: Callable[[Array, Nearby], Nearby], table: np.ndarray, row: Array, best: Nearby) -> Nearby:
        return look(lanes.at(table, row), best)

    best = Nearby(cutoff, Nearest.none(jnp.broadcast_to(cutoff, count)))
    for look, table in (traversal.in_scene, body._exposed), (traversal.at_pair, body._pairs):
        if table:
            best = lanes.count(0, len(table), functools.partial(visit, look, np.array(table, np.int32)), best)
    return _unless_invalid(best.found, traversal, cutoff)


def _unless_invalid(found: Nearest, traversal: Traversal, cutoff: Array) -> Nearest:
    """Comparisons hide a NaN, so the input is tested directly."""
    scene = traversal.scene
    checksum = clusters.checksum(scene) + traversal.poses.pos.sum() + traversal.poses.quat.sum() + cutoff.min(initial=0)
    checksum += sum(grid.slope + grid.pose.pos.sum() + grid.pose.quat.sum() for grid in scene._grids)
    return found._replace(distance=jnp.where(jnp.isfinite(checksum), found.distance, jnp.nan))
