"""Smooth tracks through noisy points, some of whose distances do not change.

For tracks `x`, measurements `y` with a noise `s`, and one length `L` for each rigid pair `(a, b)`, it minimises

    sum log(1 + |x - y|^2 / (c s)^2) c^2 s^2  +  smoothness |D (x - x_parent)|^2  +  stiffness (|x_a - x_b| - L)^2

where `D` takes third differences in time. Each Gauss-Newton step is one banded solve, and the lengths are eliminated by
their Schur complement.
"""

import math
from typing import Any

import numpy as np

_ORDER = 3  # of the differences: least jerk, which carries a swing on through a gap
_THRESHOLD = 4.0  # `c`, in units of the noise, beyond which the loss gives way; Gaussian errors pass it once in 900
_MEDIAN = 1.538  # of the length of three standard normal numbers
_LEAST_NOISE = 1e-5  # of the body's size, so that exact data do not all become outliers
_STIFFNESSES = (
    0,
    0,
    0.3,
    1,
    3,
    10,
    30,
    100,
    100,
    100,
)  # at each step. Rising slowly, a bone does not fold the wrong way
_SMOOTHNESSES = 10.0 ** np.arange(-2, 8, 0.5)  # among which cross-validation chooses
_FOLDS = 4  # every fourth key is held out
_DAMPING = 1e-7  # keeps a track defined where nothing else does
_ROUNDING = 1e-12  # of the smoothness, which the damping must outweigh for the system to stay positive definite


def fitted(measured: np.ndarray, parents: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The tracks (keys, n, 3) for `measured` (keys, n, 3) that is NaN in its gaps."""
    from scipy import sparse

    keys, count, _ = measured.shape
    seen = np.isfinite(measured).all(-1)
    centre = np.median(measured[seen], axis=0)  # far from the origin, rounding would pass for roughness
    measured = measured - centre
    x = _despiked(measured, seen)
    y = np.where(seen[..., None], measured, x)
    least = _LEAST_NOISE * np.median(np.ptp(x, axis=1).max(-1))
    noise = max(_noise(y, seen), least)
    weights = seen * _robust(x - y, 2 * noise + np.linalg.norm(np.gradient(x, axis=0), axis=-1))
    smoothness = _smoothness(y, weights, noise)
    relative = np.eye(count) - (parents[:, None] == np.arange(count))
    bending = smoothness * sparse.kron(_roughness(keys), np.kron(relative.T @ relative, np.eye(3)), "csr")
    owners = sparse.kron(np.ones((keys, 1)), sparse.eye(len(pairs)), "csr")
    for stiffness in _STIFFNESSES:
        distances, jacobian = _distances(x, pairs)
        data = np.repeat(weights.ravel(), 3)
        hessian = bending + sparse.diags(data + _DAMPING + _ROUNDING * smoothness) + stiffness * jacobian.T @ jacobian
        lengths = np.median(distances, axis=0)
        excess = (distances - lengths).ravel()
        gradient = data * (x - y).ravel() + bending @ x.ravel() + stiffness * jacobian.T @ excess
        coupling = stiffness * (jacobian.T @ owners).toarray()
        solved = _solve(hessian, np.column_stack([-gradient, coupling]))
        schur = (stiffness * keys + _DAMPING) * np.eye(len(pairs)) - coupling.T @ solved[:, 1:]
        growth = np.linalg.solve(schur, stiffness * owners.T @ excess + coupling.T @ solved[:, 0])
        x = x + (solved[:, 0] + solved[:, 1:] @ growth).reshape(x.shape)
        noise = max(noise, float(np.median(np.linalg.norm(x - y, axis=-1)[seen])) / _MEDIAN)
        weights = seen * _robust(x - y, noise)
    return x + centre


def _despiked(measured: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """A first guess: the median of five measurements, with straight lines through the gaps."""
    from scipy.ndimage import median_filter

    keys = np.arange(len(measured))
    guess = np.empty_like(measured)
    for point, axis in np.ndindex(measured.shape[1:]):
        own = seen[:, point]
        guess[:, point, axis] = np.interp(keys, keys[own], median_filter(measured[own, point, axis], 5, mode="nearest"))
    return guess


def _noise(y: np.ndarray, seen: np.ndarray) -> float:
    """The deviation of each coordinate, from the median third difference, which motion hardly adds to."""
    whole = np.lib.stride_tricks.sliding_window_view(seen, _ORDER + 1, 0).all(-1)
    sizes = np.linalg.norm(np.diff(y, _ORDER, 0), axis=-1)[whole]
    return float(np.median(sizes)) / _MEDIAN / math.sqrt(math.comb(2 * _ORDER, _ORDER)) if len(sizes) else 0.0


def _robust(errors: np.ndarray, noise: float | np.ndarray) -> np.ndarray:
    """The slope of Cauchy's loss."""
    return 1 / (1 + (errors**2).sum(-1) / (_THRESHOLD * noise) ** 2)


def _roughness(keys: int) -> Any:
    """`D^T D`."""
    from scipy import sparse

    stencil = [float((-1) ** k * math.comb(_ORDER, k)) for k in range(_ORDER + 1)]
    differences = sparse.diags(stencil, range(_ORDER + 1), (keys - _ORDER, keys))
    return differences.T @ differences


def _smoothness(y: np.ndarray, weights: np.ndarray, noise: float) -> float:
    """The smoothness with which each point's own track best predicts the keys that are held out of it."""
    from scipy import sparse

    held = np.arange(len(y)) % _FOLDS == _FOLDS // 2
    tracks = y.transpose(1, 0, 2).reshape(-1, 3)
    used = (weights * ~held[:, None]).T.ravel()
    tested = (weights * held[:, None]).T.ravel()
    roughness = sparse.kron(sparse.eye(y.shape[1]), _roughness(len(y)), "csr")

    def miss(smoothness: float) -> float:
        found = _solve(smoothness * roughness + sparse.diags(used + _DAMPING), used[:, None] * tracks)
        return -(tested * np.log(_robust(found - tracks, noise))).sum()

    return min(_SMOOTHNESSES, key=miss)


def _distances(x: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, Any]:
    """The distances (keys, pairs), and their sparse Jacobian."""
    from scipy import sparse

    spans = x[:, pairs[:, 0]] - x[:, pairs[:, 1]]
    distances = np.linalg.norm(spans, axis=-1)
    along = spans / np.where(distances > 0, distances, 1)[..., None]
    columns = np.arange(x.size).reshape(x.shape)[:, pairs]
    rows = np.arange(distances.size).repeat(6)
    values = np.stack([along, -along], 2)
    return distances, sparse.csr_matrix((values.ravel(), (rows, columns.ravel())), (distances.size, x.size))


def _solve(matrix: Any, right: np.ndarray) -> np.ndarray:
    """By Cholesky's factors of a sparse matrix that is banded and positive definite."""
    from scipy import linalg, sparse

    lower = sparse.tril(matrix, format="coo")
    bands = np.zeros(((lower.row - lower.col).max() + 1, len(right)), order="F")
    bands[lower.row - lower.col, lower.col] = lower.data
    return linalg.solveh_banded(bands, right, lower=True, overwrite_ab=True, check_finite=False)
