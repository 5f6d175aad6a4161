"""Distances for the voxels of a grid that were never seen."""

import numpy as np

from jaxik._core.arguments import is_traced
from jaxik._core.derivatives import refuse_traced
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.typing import AnyArray

_CHOICES = ("occupied", "free")
_HALF_DIAGONAL = 3**0.5 / 2  # voxels, within which every point has a sample


def filled(values: AnyArray, spacing: AnyArray, choice: str | None) -> AnyArray:
    """`values` (..., nx, ny, nz) [m] with no NaN left, where those count as `choice`."""
    if choice is None:
        if not is_traced(values) and np.isnan(values).any():
            raise JaxikError('a grid\'s values must be finite; if NaN is unseen, pass unknown="occupied" or "free"')
        return values
    if choice not in _CHOICES:
        raise unknown("kind of unknown voxel", choice, _CHOICES)
    refuse_traced((values, spacing), "filling a grid's unknown voxels", "build it first, or give values with no NaN")
    each = np.vectorize(_occupied if choice == "occupied" else _free, [values.dtype], signature="(i,j,k),()->(i,j,k)")
    return each(np.asarray(values), np.asarray(spacing))


def _occupied(values: np.ndarray, spacing: float) -> np.ndarray:
    """The lesser of each value and a lower bound on the signed distance to the unknown voxels, which are cubes."""
    unseen = np.isnan(values)
    if not unseen.any():
        return values
    outside = np.maximum(_to_nearest(unseen) - _HALF_DIAGONAL, 0.5)
    return np.fmin(values, spacing * np.where(unseen, 0.5 - _to_nearest(~unseen), outside))


def _free(values: np.ndarray, spacing: float) -> np.ndarray:
    """An unknown voxel's distance is at least that to the nearest sample beside a surface, less half a diagonal."""
    beside = values <= _HALF_DIAGONAL * spacing
    return np.where(np.isnan(values), spacing * (_to_nearest(beside) - _HALF_DIAGONAL), values)


def _to_nearest(marked: np.ndarray) -> np.ndarray:
    """The distance, in voxels, from each sample to a `marked` one; across the whole lattice if there is none."""
    from scipy.ndimage import distance_transform_edt

    if not marked.any():
        return np.full(marked.shape, np.linalg.norm(marked.shape))
    return distance_transform_edt(~marked)
