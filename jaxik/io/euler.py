"""Euler angles, as BVH and URDF store rotations."""

import numpy as np

from jaxik._core.typing import AnyArray


def euler_angles(quat: AnyArray, axes: list[int]) -> np.ndarray:
    """Angles (3, keys) [rad] about three different moving axes, without jumps, and exact at gimbal lock too.

    With w the scalar part and x, y, z those along the axes, (w + y, x + z) and (w - y, x - z) are plane vectors at half
    the sum and half the difference of the outer angles. Their lengths give the middle one.
    """
    handedness = 1 if (axes[1] - axes[0]) % 3 == 1 else -1
    w = quat[:, 0]
    x, y, z = quat[:, 1:].T[axes]
    plus = (w + y) + 1j * (x + handedness * z)
    minus = (w - y) + 1j * (x - handedness * z)
    # At gimbal lock one of the two is only rounding, and any angle will do for it.
    plus, minus = (np.where(abs(a) < 1e-15, 1e-20 * b, a) for a, b in ((plus, minus), (minus, plus)))
    first = np.angle(plus) + np.angle(minus)
    last = handedness * (np.angle(plus) - np.angle(minus))
    angles = np.array([first, 2 * np.arctan2(abs(plus), abs(minus)) - np.pi / 2, last])
    return np.unwrap((angles + np.pi) % (2 * np.pi) - np.pi)
