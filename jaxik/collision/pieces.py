"""The convex pieces that a body is made of.

One row of numbers describes any piece: the hull of a segment and some vertices, swept by a disc and then by a ball. A
sphere and a capsule have only the segment and the ball, a cylinder the segment and the disc, and a box its vertices.
"""

import jax.numpy as jnp
import numpy as np

from jaxik import lanes
from jaxik._core.pytrees import choose
from jaxik._core.typing import AnyArray, Array
from jaxik.collision import boxes
from jaxik.spatial import rotations
from jaxik.spatial.vectors import dot, unit

# The columns of a piece's row, in metres and in its link's frame.
START = slice(0, 3)
END = slice(3, 6)
RADIUS = 6
DISC = slice(7, 10)  # its axis, as long as its radius
CENTRE = slice(10, 13)  # of a sphere around it all
REACH = 13  # that sphere's radius
BLOCKS = slice(14, 16)  # the first of its blocks of vertices, and the one after its last
KIND = 16
BOX = slice(17, 17 + boxes.WIDTH)  # around it all but its ball
WIDTH = BOX.stop

SPHERE, CAPSULE, CYLINDER, POLYTOPE = range(4)
HULLS = frozenset({CYLINDER, POLYTOPE})  # whose distances have no formula
BLOCK = 8  # vertices to a turn of the loop over them, as a box has

_BOUNDING_STEPS = 100  # after k steps, a bounding sphere is at most 1 / sqrt(k) larger than the least


def row(kind: int, points: np.ndarray, radius: float = 0, disc: AnyArray | None = None) -> np.ndarray:
    """The row of the hull of `points` (n, 3). A polytope's `BLOCKS` are left to be filled in."""
    disc = np.zeros(3) if disc is None else np.asarray(disc)
    bound = around(points, np.full(len(points), radius)) if kind == POLYTOPE else None
    if bound is None:
        half = np.linalg.norm(points[-1] - points[0]) / 2
        bound = np.array([*points.mean(0), np.hypot(half, np.linalg.norm(disc)) + radius])
    return np.array([*points[0], *points[-1], radius, *disc, *bound, 0, 0, kind, *boxes.around(outline(points, disc))])


def outline(points: np.ndarray, disc: np.ndarray) -> np.ndarray:
    """Points (m, 3) whose hull contains that of `points` (n, 3) swept by a `disc` (3,), which is taken as a square."""
    if not disc.any():
        return points
    across = np.linalg.norm(disc) * np.linalg.svd(disc[None])[2][1:]
    return (points[:, None] + np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) @ across).reshape(-1, 3)


def around(centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """A small sphere (4,) around some spheres, by Badoiu and Clarkson's steps towards the farthest."""
    centre = centres.mean(0)
    for step in range(2, _BOUNDING_STEPS):
        centre = centre + (centres[(np.linalg.norm(centres - centre, axis=1) + radii).argmax()] - centre) / step
    return np.array([*centre, (np.linalg.norm(centres - centre, axis=1) + radii).max()])


def farthest(piece: Array, vertices: Array, direction: Array, kinds: frozenset[int]) -> Array:
    """The point (3,) of a piece, without its ball, that is farthest along a unit `direction`.

    `vertices` (blocks, BLOCK, 3) are the body's, and the piece is of one of these `kinds`.
    """

    def farther(one: tuple[Array, Array], other: tuple[Array, Array]) -> tuple[Array, Array]:
        return choose(other[0] > one[0], other, one)

    def visit(block: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        points = lanes.at(vertices, block)
        heights = dot(points, direction[None])
        while half := len(points) // 2:  # in rounds, so that no comparison waits for the last
            wins = heights[half:] > heights[:half]
            heights = jnp.where(wins, heights[half:], heights[:half])
            points = jnp.where(wins[:, None], points[half:], points[:half])
        return farther(best, (heights[0], points[0]))

    best = farther(*((dot(piece[end], direction), piece[end]) for end in (START, END)))
    if POLYTOPE in kinds:
        best = lanes.count(piece[BLOCKS][0], piece[BLOCKS][1], visit, best)
    if CYLINDER not in kinds:
        return best[1]
    disc = piece[DISC]
    outward = rotations.cross(rotations.cross(disc, direction), disc)
    return best[1] + rotations.norm(disc) * unit(outward, jnp.zeros_like(outward), 1e-18)
