"""A skeleton and its motion, from named points."""

import itertools
from collections.abc import Mapping

import numpy as np

from jaxik._core.derivatives import outside_jit
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.typing import ArrayLike
from jaxik.character.skeleton import tracks
from jaxik.model import Joint, Link, Model
from jaxik.model.clip import Clip
from jaxik.spatial import rotations
from jaxik.spatial.directions import as_axis

_FEWEST_KEYS = 8  # at which a point must be seen, for its track to have a shape
_MOST_ENTRIES = 2.5e8  # of the banded matrix, which is 2 GB: 30,000 keys of 17 points, or 3,400 of 52
_INHERITED = 1e-4  # of the children's pull, by which a joint keeps its parent's rotation where they leave it free


@outside_jit("fit it first; jaxik.solve follows traced points")
def fit_skeleton(
    points: Mapping[str, ArrayLike], parents: Mapping[str, str | None], rate: float, *, up: str | ArrayLike = "z"
) -> Clip:
    """The skeleton of ball joints, and its motion, that best explain a clip of points, such as a pose estimator's.

    Bone lengths, the offsets of a joint's children and all poses are fitted together. The noise and the smoothness are
    estimated from the clip, and outliers count for little. A twist that no point shows is the least possible. The
    skeleton rests as it stands at its tallest key, and has a frame for each point.

    Args:
        points: Each point's positions (keys, 3), in any unit; NaN where it was not seen.
        parents: The point from which each hangs; the root has None, or no entry.
        rate: The keys a second.
        up: The points' up axis.

    >>> time = np.arange(30)[:, None] / 30
    >>> hand = np.hstack([np.cos(time), np.sin(time), 0 * time])
    >>> clip = fit_skeleton({"elbow": 0 * hand, "hand": 0.3 * hand}, {"hand": "elbow"}, rate=30)
    >>> round(float(np.linalg.norm(clip.model.links[1].pos)), 3)
    0.3
    """
    if not 0 < rate < np.inf:
        raise JaxikError(f"the rate must be a positive number of keys a second, not {rate}")
    axis = as_axis(up, "up axis")
    names, above = _tree(list(points), parents)
    measured = _stacked(points, names)
    children = [np.flatnonzero(above == i) for i in range(len(names))]
    pairs = np.array([pair for i, own in enumerate(children) for pair in itertools.combinations([i, *own], 2)])
    x = tracks.fitted(measured, above, pairs)
    # Deep in a gap the points may drift into any shape, so the skeleton is measured where most of it was seen.
    counts = np.isfinite(measured).all(-1).sum(1)
    seen = counts > counts.max() / 2
    rest = x[seen][np.ptp(x[seen] @ axis, axis=1).argmax()]

    turns = np.empty((len(x), len(names), 4))
    offsets = np.zeros_like(rest)
    for i, own in enumerate(children):
        inherited = turns[:, above[i]] if i else np.tile(rotations.IDENTITY, (len(x), 1))
        spans = x[:, own] - x[:, i, None]
        turns[:, i] = _turn(rest[own] - rest[i], spans, inherited) if len(own) else inherited
        offsets[own] = rotations.rotate(rotations.inverse(turns[:, i, None]), spans)[seen].mean(0)
    local = rotations.multiply(rotations.inverse(turns[:, above[1:]]), turns[:, 1:])
    links = [Link(names[0], None, Joint(names[0], "free", home=[*rest[0], 1, 0, 0, 0]))]
    links += [Link(name, names[above[i]], Joint(name, "ball"), offsets[i]) for i, name in enumerate(names) if i]
    q = np.column_stack([x[:, 0], turns[:, 0], local.reshape(len(x), -1)])
    return Clip(Model.from_links(links, name="skeleton"), np.arange(len(x)) / rate, q, "points")


def _tree(names: list[str], parents: Mapping[str, str | None]) -> tuple[list[str], np.ndarray]:
    """The names, depth first, and the index of each one's parent."""
    for name in itertools.chain(parents, filter(None, parents.values())):
        if name not in names:
            raise unknown("point", name, names)
    stack = [name for name in names if parents.get(name) is None]
    if len(stack) != 1 or len(names) < 2:
        raise JaxikError(f"a skeleton needs two or more points, of which just one has no parent; here that is {stack}")
    ordered = []
    while stack:
        ordered.append(stack.pop())
        stack += [name for name in names[::-1] if parents.get(name) == ordered[-1]]
    if adrift := sorted(set(names) - set(ordered)):
        raise JaxikError(f"the points {adrift} hang on a cycle; give one of them a parent outside it")
    return ordered, np.array([-1, *(ordered.index(str(parents[name])) for name in ordered[1:])])


def _stacked(points: Mapping[str, ArrayLike], names: list[str]) -> np.ndarray:
    arrays = [np.asarray(points[name], float) for name in names]
    for name, array in zip(names, arrays, strict=True):
        if array.ndim != 2 or array.shape != (len(arrays[0]), 3):
            raise JaxikError(f'every point needs the same shape (keys, 3), but "{name}" has {array.shape}')
        if np.isfinite(array).all(-1).sum() < _FEWEST_KEYS:
            raise JaxikError(f'"{name}" is seen at fewer than {_FEWEST_KEYS} keys; leave it out')
    if len(arrays[0]) * 3 * (3 * len(names)) ** 2 > _MOST_ENTRIES:
        raise JaxikError(f"{len(arrays[0])} keys of {len(names)} points are too many at once; fit the clip in parts")
    return np.stack(arrays, 1)


def _turn(rest: np.ndarray, spans: np.ndarray, inherited: np.ndarray) -> np.ndarray:
    """The rotations (keys, 4) that best take `rest` (m, 3) to `spans` (keys, m, 3), by Kabsch's method."""
    covariance = np.einsum("kmi,mj->kij", spans, rest)
    covariance += _INHERITED * ((rest**2).sum() or 1) * rotations.to_matrix(inherited)
    u, _, vt = np.linalg.svd(covariance)
    u[..., 2] *= np.linalg.det(u @ vt)[:, None]
    return rotations.from_matrix(u @ vt)
