"""Folding the scales of a rig's bones into rigid poses. A bone's transform is T(t) R S, with S diagonal."""

from collections.abc import Sequence

import numpy as np

from jaxik._core.typing import AnyArray
from jaxik.spatial import rotations


def mirror_signs(parents: Sequence[int], scale: np.ndarray) -> dict[str, np.ndarray]:
    """The signs that take the mirrors out of `scale` (bones, 3), for the "translation", "rotation" and "scale".

    A mirror M moves down past a bone as M T(t) R S = T(M t) (M R M) S M, and M R M has the quaternion (w, det(M) M v).
    That holds between keys too, where a stretch would not. Multiplying by the signs again brings the mirrors back.
    """
    own = np.where(scale < 0, -1.0, 1.0)
    total = np.ones((len(parents) + 1, 3))
    for i, parent in enumerate(parents):
        total[i] = total[parent] * own[i]
    above = total[list(parents)]
    rotation = np.column_stack([np.ones(len(above)), above.prod(1, keepdims=True) * above])
    return {"translation": above, "rotation": rotation, "scale": own}


def stretches(parents: Sequence[int], quat: AnyArray, scale: np.ndarray) -> np.ndarray:
    """The matrices (..., bones, 3, 3) by which its ancestors' scales stretch each bone's translation.

    A bone's world matrix is a rigid pose times a stretch A, and A T(t) R S = T(A t) R (R^T A R S). So its child's is
    too, and joints land exactly under any scales.
    """
    turns = rotations.to_matrix(rotations.normalize(np.asarray(quat)))
    own = np.broadcast_to(np.eye(3), (*turns.shape[:-3], len(parents) + 1, 3, 3)).copy()
    for i, parent in enumerate(parents):
        turn = turns[..., i, :, :]
        own[..., i, :, :] = (turn.mT @ own[..., parent, :, :] @ turn) * scale[..., i, None, :]
    return own[..., list(parents), :, :]


def uneven(names: Sequence[str], scale: np.ndarray) -> tuple[str, ...]:
    """The bones whose `scale` (bones, 3) differs between axes by more than exporters' rounding, a thousandth."""
    return tuple(name for name, own in zip(names, scale, strict=True) if own.min() < 0.999 * own.max())
