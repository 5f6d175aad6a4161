"""Rotations and poses, against SciPy and the group laws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from jaxik import Pose
from jaxik.spatial import rotations

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
vectors = st.lists(st.floats(-1.8, 1.8) | st.floats(-1e-3, 1e-3), min_size=3, max_size=3).map(np.array)


@seeded
@given(vectors, vectors, vectors)
def test_rotations_agree_with_scipy(a, b, v):
    first, second = Rotation.from_rotvec(a), Rotation.from_rotvec(b)
    product = rotations.multiply(rotations.exp(a), rotations.exp(b))
    np.testing.assert_allclose(rotations.to_matrix(product), (first * second).as_matrix(), atol=1e-14)
    np.testing.assert_allclose(rotations.rotate(product, v), (first * second).apply(v), atol=1e-14)
    np.testing.assert_allclose(rotations.log(-3 * product), (first * second).as_rotvec(), atol=1e-13)
    np.testing.assert_allclose(abs(rotations.from_matrix((first * second).as_matrix()) @ product), 1, atol=1e-14)
    np.testing.assert_allclose(
        rotations.to_matrix(rotations.from_rpy(v)), Rotation.from_euler("xyz", v).as_matrix(), atol=1e-14
    )


@seeded
@given(vectors, vectors, vectors, vectors)
def test_poses_compose_as_matrices(p, a, r, b):
    first, second = Pose(p, rotations.exp(a)), Pose(r, rotations.exp(b))
    np.testing.assert_allclose((first @ second).matrix(), first.matrix() @ second.matrix(), atol=1e-14)
    np.testing.assert_allclose(first.inverse().matrix(), np.linalg.inv(first.matrix()), atol=1e-14)


@pytest.mark.parametrize("angle", [0, 1e-6, 0.02, 0.3, 3.14])
@pytest.mark.slow
def test_derivatives_of_exp_and_log_are_right(angle, x64):
    rotvec, h = angle * jnp.array([0.6, 0, 0.8]), 1e-5
    np.testing.assert_allclose(jax.jacrev(lambda v: rotations.log(rotations.exp(v)))(rotvec), np.eye(3), atol=1e-12)
    np.testing.assert_allclose(jax.hessian(lambda v: rotations.log(rotations.exp(v)))(rotvec), 0, atol=1e-9)
    quat = [
        [Rotation.from_rotvec(np.array(rotvec) + s * h * e).as_quat(scalar_first=True) for s in (1, -1)]
        for e in np.eye(3)
    ]
    np.testing.assert_allclose(jax.jacfwd(rotations.exp)(rotvec).T, -np.diff(quat, axis=1)[:, 0] / (2 * h), atol=1e-9)


@pytest.mark.parametrize("b", [[0, 0, 1], [0, 0, -1], [1e-9, 0, -1], [0.6, 0.8, 0]])
def test_between_also_turns_opposites(b):
    np.testing.assert_allclose(rotations.rotate(rotations.between([0, 0, 1], b), [0, 0, 1]), b, atol=1e-12)


def test_a_batch_of_poses_indexes_and_broadcasts():
    poses = Pose(jnp.arange(24.0).reshape(2, 4, 3), [0, 0, 0, 1])
    assert poses.shape == (2, 4) and poses[..., 1].shape == (2,) and len(list(poses[0])) == 4
    np.testing.assert_allclose((poses @ Pose([1, 0, 0]))[1, 2].pos, [17, 19, 20])
