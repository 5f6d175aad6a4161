"""From a link's shapes to the spheres and capsules that stand for them."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxik._core.caching import kept
from jaxik._core.errors import JaxikError
from jaxik.collision.covering import covering_spheres, prism
from jaxik.collision.meshes import mesh_of
from jaxik.model import Shape
from jaxik.spatial import Pose

_SIDES = 32  # of the prism around a cylinder, which stands out of it by 0.5% of the radius
_CAP_FIT = 0.01  # of the radius, by which a sphere may miss a cylinder's end and still be its cap: a file's rounding
_FORMAT = 1  # of kept fits. Raise it when `covering_spheres` gives other spheres, or they are stored otherwise


class Fitting(NamedTuple):
    """How shapes are fitted, and where meshes are looked for; see `Body.from_model`."""

    spheres: int
    tolerance: float
    locate: Callable[[str], Path] = Path


def fit(shapes: Sequence[Shape], fitting: Fitting) -> tuple[np.ndarray, float]:
    """Rows (n, 7) of start, end and radius that contain `shapes`, and a bound [m] on how far they stand out."""
    if fitting.spheres < 1 or not fitting.tolerance >= 0:
        raise JaxikError("spheres must be at least 1, and tolerance must not be negative")
    if not all(isinstance(shape, Shape) for shape in shapes):
        raise JaxikError('a link takes shapes such as jaxik.Shape("sphere", [0.05]), not obstacles')
    balls = np.array([(*s.pos, *s.pos, *s.size) for s in shapes if s.kind == "sphere"]).reshape(-1, 7)
    rows = []
    errors = [0.0]
    for shape in (shape for shape in shapes if shape.kind != "sphere"):
        pose = Pose(shape.pos, shape.quat)
        if shape.kind in ("capsule", "cylinder"):
            radius, length = shape.size
            ends = pose.apply([[0, 0, -length / 2], [0, 0, length / 2]])
            # URDF has no capsule, so people write a cylinder with a sphere at each end.
            off = np.array([np.linalg.norm(balls[:, :3] - end, axis=1) + abs(balls[:, 6] - radius) for end in ends])
            caps = off < _CAP_FIT * radius
            capped = shape.kind == "capsule" or caps.any(1).all()
            if capped or length >= 2 * radius:
                slack = off[caps].max(initial=0)
                rows.append(np.array([[*ends.ravel(), radius + slack]]))
                errors.append(2 * slack + (0 if capped else radius))
                balls = balls[~caps.any(0)]
                continue
        spheres, error = _covered(_triangles(shape, fitting), fitting)
        centres = pose.apply(spheres[:, :3])
        rows.append(np.column_stack([centres, centres, spheres[:, 3]]))
        errors.append(error + (shape.size[0] * (1 / np.cos(np.pi / _SIDES) - 1) if shape.kind == "cylinder" else 0))
    return np.concatenate([balls, *rows]), float(max(errors))


def _covered(triangles: np.ndarray, fitting: Fitting) -> tuple[np.ndarray, float]:
    """`covering_spheres`, kept with the compiled programs under the triangles themselves, whatever file had them."""

    def key() -> str:
        content = hashlib.sha256(np.asarray(triangles, "<f8").tobytes()).hexdigest()
        return f"spheres {_FORMAT} {fitting.spheres} {float(fitting.tolerance)} {content}"

    def make() -> tuple[bytes, float]:
        spheres, error = covering_spheres(triangles, fitting.spheres, fitting.tolerance)
        return spheres.astype("<f8").tobytes(), error

    spheres, error = kept(key, make)
    return np.frombuffer(spheres, "<f8").reshape(-1, 4), error


def _triangles(shape: Shape, fitting: Fitting) -> np.ndarray:
    """A surface around the shape. A cylinder gets the circumscribed prism, of the radius `r / cos(pi / sides)`."""
    if shape.kind == "box":
        return prism(np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) * shape.size[:2] / 2, shape.size[2])
    if shape.kind == "cylinder":
        angles = np.arange(_SIDES) * 2 * np.pi / _SIDES
        radius = shape.size[0] / np.cos(np.pi / _SIDES)
        return prism(radius * np.column_stack([np.cos(angles), np.sin(angles)]), shape.size[1])
    return mesh_of(shape, fitting.locate)
