"""A person's right hand as 21 landmarks, with the usual lengths of an adult's bones."""

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

# With the fingers along x, the thumb towards y, and the palm facing -z [m].
_BASES = np.array([[20, 22, -8], [92, 24, 0], [93, 2, 0], [86, -17, 0], [77, -34, 0]]) / 1000
_BONES = np.array([[42, 32, 26], [42, 25, 21], [46, 29, 22], [43, 27, 22], [34, 20, 19]]) / 1000
_THUMB = Rotation.from_euler("ZX", [45, -60], degrees=True)
RELAXED = np.tile([0, 0.2, 0.2, 0.1], (5, 1))


def landmarks(angles: np.ndarray) -> np.ndarray:
    """The landmarks (21, 3), for each finger's spread and three bends (5, 4) [rad]."""
    points = [np.zeros(3)]
    for finger, (spread, *bends) in enumerate(angles):
        turn = (Rotation.identity() if finger else _THUMB) * Rotation.from_euler("z", spread)
        points.append(_BASES[finger])
        for bend, length in zip(bends, _BONES[finger], strict=True):
            turn = turn * Rotation.from_euler("y", bend)
            points.append(points[-1] + turn.apply([length, 0, 0]))
    return np.array(points)


def pinch(finger: int) -> np.ndarray:
    """The angles at which the middles of the thumb's tip and a finger's are 15 mm apart, so that they touch."""
    start = RELAXED.copy()
    start[finger] = 0, 0.7, 0.7, 0.4

    def errors(x: np.ndarray) -> np.ndarray:
        points = landmarks(x.reshape(5, 4))
        return np.append(x - start.ravel(), 1000 * (np.linalg.norm(points[4] - points[4 + 4 * finger]) - 0.015))

    return least_squares(errors, start.ravel()).x.reshape(5, 4)
