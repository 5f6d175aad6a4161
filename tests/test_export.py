"""`jax.export` with a symbolic batch size: one stored program serves batches of every size."""

import jax
import numpy as np
import pytest

import jaxik as jk

pytestmark = pytest.mark.filterwarnings("ignore:.*an exported program must run without jaxik")

A, B = 0.4, 0.3
ARM = jk.Model.from_dh(a=[A, B], alpha=0, d=0, lower=-2.8, upper=2.8)


def exported(function, *shapes, **options):
    """`function` for float32 arguments of these symbolic shapes."""
    scope = jax.export.SymbolicScope()
    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), np.float32) for shape in shapes]
    return jax.export.export(jax.jit(function), **options)(*specs)


def angles(*shape):
    return np.random.default_rng(0).uniform(-2.5, 2.5, (*shape, 2)).astype(np.float32)


def tip(q):
    """As a complex number."""
    return A * np.exp(1j * q[..., 0]) + B * np.exp(1j * q.sum(-1))


def places(z):
    return np.stack([z.real, z.imag, 0 * z.real], -1).astype(np.float32)


def test_poses_and_jacobians():
    def kinematics(q):
        pose = jk.fk(ARM, q, "tool")
        assert pose.shape == q.shape[:-1]
        return pose.matrix(), jk.fk(ARM, q)[..., -1].pos, jk.jacobian(ARM, q, "tool")

    program = exported(kinematics, "a, b, 2")
    for shape in (1, 1), (3, 5):
        q = angles(*shape)
        matrix, pos, J = program.call(q)
        np.testing.assert_allclose([matrix[..., :3, 3], pos], [places(tip(q))] * 2, atol=1e-6)
        columns = places(1j * tip(q)), places(1j * B * np.exp(1j * q.sum(-1)))
        np.testing.assert_allclose(J[..., :3, :], np.stack(columns, -1), atol=1e-6)


@pytest.mark.slow
def test_a_batch_of_models():
    def nearest(upper, pos):
        model = ARM.with_limits(upper=upper)
        return jk.solve(model, jk.Reach("tool", pos=pos), model.configuration({"joint1": upper[:, 0] / 2})).q

    upper = np.float32([[0.2, 0], [0.5, 0], [2, 0]])
    q = exported(nearest, "b, 2", "3").call(upper, places(tip(np.array([1.0, 0]))))
    np.testing.assert_allclose(q[:, 0], [0.2, 0.5, 1], atol=0.03)


@pytest.mark.slow
def test_solves_and_their_gradients():
    def elbow(pos):
        solution = jk.solve(ARM, jk.Reach("tool", pos=pos, tolerance=1e-5))
        return abs(solution.q[:, 1]).sum(), (solution.q, solution.status)

    program = exported(jax.grad(elbow, has_aux=True), "b, 3")
    for count in 1, 37:
        goals = places(tip(angles(count)))
        gradient, (q, status) = jax.device_get(program.call(goals))
        assert (status == jk.Status.SUCCESS).all()
        np.testing.assert_allclose(places(tip(q)), goals, atol=1e-5)
        # By the law of cosines, |goal|^2 = A^2 + B^2 + 2 A B cos(elbow).
        sine = abs(np.sin(q[:, 1:]))
        bent = sine[:, 0] > 0.3
        np.testing.assert_allclose(gradient[bent], (-goals / (A * B * sine))[bent], rtol=1e-2, atol=1e-3)


@pytest.mark.slow
def test_symbolic_batches_broadcast_or_are_refused():
    def solve(pos, q0):
        return jk.solve(ARM, jk.Reach("tool", pos=pos), q0, restarts=4).q

    goals = places(tip(angles(3, 1)))
    q = np.asarray(exported(solve, "a, 1, 3", "b, 2").call(goals, angles(2)))
    np.testing.assert_allclose(places(tip(q)), np.repeat(goals, 2, 1), atol=1e-4)
    with pytest.raises(jk.JaxikError, match=r"batch shapes \(a,\) and \(b,\) do not broadcast"):
        exported(solve, "a, 3", "b, 2")


def test_what_needs_the_size_says_so():
    with pytest.raises(jk.JaxikError, match="symbolic size cannot be cut"):
        exported(lambda q: jk.sharded(jk.fk)(ARM, q, "tool").pos, "b, 2")
    with pytest.raises(jk.JaxikError, match='backend="auto"'):
        exported(lambda q: jk.fk(ARM, q, "tool", backend="native").pos, "b, 2")
