"""Surfaces as triangles (n, 3, 3): reading them from a file, dividing them, and measuring to them."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxik._core.errors import FileError, require
from jaxik.model import Shape

_AT_ONCE = 50_000  # pairs of a point and a triangle, whose arrays then stay small


def mesh_of(shape: Shape, locate: Callable[[str], Path]) -> np.ndarray:
    """The scaled triangles of a mesh: its own, or those in the file that `locate` finds for it."""
    if shape.faces:
        return np.array(shape.vertices)[np.array(shape.faces)] * shape.size
    return read_mesh(locate(shape.mesh or "")) * shape.size


def read_mesh(path: Path) -> np.ndarray:
    """The triangles in a mesh's file. They are remembered until it changes, so do not write to them."""
    if not path.is_file():
        raise FileError("this mesh is not there; put it there, or give its package's folder with packages=", path)
    return _read(path, path.stat().st_mtime_ns)


@functools.lru_cache(256)
def _read(path: Path, stamp: int) -> np.ndarray:
    trimesh = require("trimesh", "mesh")
    try:
        mesh = trimesh.load(path, force="mesh", process=False, skip_materials=True)
        if path.suffix.lower() in (".dae", ".zae"):  # as in ROS, COLLADA's unit counts, and its up axis does not
            mesh.convert_units("meters")
        triangles = np.array(mesh.triangles, float)
    except Exception as error:  # each of trimesh's readers fails in its own way
        raise FileError(f"cannot read this mesh ({error}); convert it to STL or OBJ", path) from error
    if not triangles.size or not np.isfinite(triangles).all():
        raise FileError("this mesh has no triangles, or vertices that are not finite; export it again", path)
    return triangles


def subdivided(triangles: np.ndarray, longest: float) -> np.ndarray:
    """The same surface, with longest edges halved until none is above `longest`."""
    done = [triangles[:0]]
    while len(triangles):
        edges = np.linalg.norm(triangles - np.roll(triangles, -1, 1), axis=-1)
        large = edges.max(1) > longest
        done.append(triangles[~large])
        order = (edges[large].argmax(1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(triangles[large], order[..., None], 1).swapaxes(0, 1)
        triangles = np.concatenate([np.stack([a, (a + b) / 2, c], 1), np.stack([(a + b) / 2, b, c], 1)])
    return np.concatenate(done)


def to_surface(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """The distance (k,) from each point to the nearest triangle."""
    edges = np.roll(triangles, -1, 1) - triangles
    lengths = np.maximum((edges * edges).sum(-1), np.finfo(float).tiny)
    normals = np.cross(edges[:, 0], edges[:, 1])
    inward = np.cross(normals[:, None], edges)
    normals /= np.maximum(np.linalg.norm(normals, axis=-1, keepdims=True), np.finfo(float).tiny)
    distances = []
    for some in np.array_split(points, 1 + min(len(points) * len(triangles) // _AT_ONCE, len(points))):
        offsets = some[:, None, None] - triangles
        along = np.clip(np.einsum("ptek,tek->pte", offsets, edges) / lengths, 0, 1)
        aside = offsets - along[..., None] * edges
        to_edges = np.sqrt(np.einsum("ptek,ptek->pte", aside, aside).min(-1))
        over = (np.einsum("ptek,tek->pte", offsets, inward) > 0).all(-1)
        distances.append(np.where(over, abs(np.einsum("ptk,tk->pt", offsets[:, :, 0], normals)), to_edges).min(-1))
    return np.concatenate(distances)
