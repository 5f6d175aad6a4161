"""The constrained step, against quadprog on random problems."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import quadprog

from jaxik import lanes, qp

N, M = 7, 9
PAIRS = np.array([[0, 1], [3, 4]])
INEQUALITY = np.isin(range(M), [2, 3, 7, 8])
HELD = np.arange(M) < 4
COUNT = 300


def random_problems(seed, rank):
    """Rows of the given rank. The held ones, which come first, allow a step of zero."""
    random = np.random.default_rng(seed)
    residual = random.normal(size=(COUNT, M))
    return {
        "jacobian": random.normal(size=(COUNT, M, rank)) @ random.normal(size=(COUNT, rank, N)) / rank**0.5,
        "residual": np.where(HELD, np.where(INEQUALITY, -0.2 * abs(residual), 0), residual),
        "weight": random.uniform(0.2, 2, (COUNT, M)),
        "damping": 10 ** random.uniform(-3, 0, COUNT),
        "lower": -random.choice([0, 0.1, 0.5, 9], (COUNT, N), p=[0.1, 0.3, 0.3, 0.3]),
        "upper": random.choice([0.05, 0.5, 9], (COUNT, N)),
        "mobility": random.uniform(0.3, 1, (COUNT, N)),
        "normals": random.choice([-1, 1], (COUNT, 2, 2)) * random.uniform(0.3, 1, (COUNT, 2, 2)),
    }


def program(p, holds):
    bounds = qp.Bounds(p["lower"], p["upper"], p["mobility"], pairs=PAIRS, normals=p["normals"])
    weight = jnp.where(HELD, jnp.sqrt(qp.penalty(jnp.ones_like(p["damping"]))) * holds, p["weight"])
    return qp.Program(p["jacobian"], p["residual"], weight, p["damping"], bounds, INEQUALITY, HELD)


def solved(p, holds, passes=60, **options):
    active = qp.ActiveSet(jnp.zeros_like(p["lower"]), jnp.zeros(2, bool), p["residual"] > 0)
    return qp.solve(program(p, holds), qp.Step.zero(active), passes, **options)


def batch(problems, *args, **options):
    return jax.device_get(jax.jit(jax.vmap(lambda p: solved(p, *args, **options)))(problems))


def by_quadprog(p, holds):
    """The same problem in dq and a slack for each row that is not held."""
    J, r, soft = p["jacobian"], p["residual"], np.flatnonzero(~HELD)
    rows = np.c_[J, -np.eye(M)[:, soft]]
    cones = np.zeros((2, N + len(soft)))
    np.put_along_axis(cones, PAIRS, p["normals"], 1)
    equal, unequal = ((kind == INEQUALITY) & (holds | ~HELD) for kind in (False, True))
    box = np.eye(N, N + len(soft))
    C = np.r_[rows[equal], -rows[unequal], -cones, box, -box]
    b = np.r_[-r[equal], r[unequal] - 1e-11, -1e-11, -1e-11, p["lower"] - 1e-11, -p["upper"]]
    G = np.diag(np.r_[p["damping"] / p["mobility"] ** 2, p["weight"][soft] ** 2])
    return quadprog.solve_qp(G, np.zeros(len(G)), C.T, b, equal.sum())[0][:N]


def each(problems):
    return ({name: x[i] for name, x in problems.items()} for i in range(COUNT))


@pytest.mark.parametrize("rank", [7, 3])
@pytest.mark.parametrize("holds", [False, True])
def test_the_step_is_quadprogs(holds, rank, x64):
    problems = random_problems(rank, rank)
    ours = batch(problems, holds)
    np.testing.assert_allclose(ours.dq, [by_quadprog(p, holds) for p in each(problems)], atol=1e-6)
    assert all(0.02 < np.mean(x != 0) < 0.9 for x in ours.active)


def test_the_multipliers_meet_the_optimality_conditions(x64):
    p = random_problems(0, 7)
    dq, multipliers, active = batch(p, True)
    gradient = np.einsum("km,kmn->kn", multipliers.rows, p["jacobian"])
    gradient += p["damping"][:, None] * dq / p["mobility"] ** 2
    gradient += active.sides * multipliers.sides
    gradient[:, PAIRS] += multipliers.cones[..., None] * p["normals"]
    np.testing.assert_allclose(gradient, 0, atol=1e-6)
    assert min(multipliers.sides.min(), multipliers.cones.min(), multipliers.rows[:, INEQUALITY].min()) > -1e-6


def test_held_rows_may_repeat_one_another(x64):
    """quadprog refuses such rows, so it gets only one of the two."""
    problems = random_problems(1, 7)
    problems["jacobian"][:, 1] = 0
    once = batch(problems, True).dq
    problems["jacobian"][:, 1] = -2 * problems["jacobian"][:, 0]
    np.testing.assert_allclose(batch(problems, True).dq, once, atol=1e-6)
    assert abs(np.einsum("kn,kn->k", problems["jacobian"][:, 0], once)).max() < 1e-8 < abs(once).mean()


def test_a_lower_priority_uses_only_what_a_higher_one_leaves(x64):
    """The rows that were minimised first are then held where that left them."""
    problems = random_problems(2, 7)
    wanted = np.random.default_rng(0).normal(size=(COUNT, M)) * (HELD & ~INEQUALITY)
    problems["normals"] *= 0
    order = [5, 6, 2, 3, 4, 0, 1, 7, 8]  # which puts the two held equalities among the rows that are minimised
    higher = problems | {"jacobian": problems["jacobian"][:, order], "residual": wanted[:, order]}
    higher["weight"] = (higher["residual"] != 0) * 1.0
    first = batch(higher, False).dq
    lower = problems | {"lower": np.minimum(problems["lower"] - first, 0), "upper": problems["upper"] - first}
    second = batch(lower, True).dq
    np.testing.assert_allclose(second, [by_quadprog(p, True) for p in each(lower)], atol=1e-6)
    np.testing.assert_allclose(np.einsum("kmn,kn->km", problems["jacobian"][:, :2], second), 0, atol=1e-8)


@pytest.mark.parametrize("clips", [False, True])
def test_a_single_pass_keeps_the_box_and_a_kernel_agrees(clips):
    problems = jax.tree.map(np.float32, random_problems(3, 7))
    dq = batch(problems, False, 1, clips=clips).dq
    assert ((dq >= problems["lower"]) & (dq <= problems["upper"])).all() and abs(dq).mean() > 0.005
    function = functools.partial(solved, holds=False, passes=1, clips=clips)
    ranks = [x.ndim - 1 for x in problems.values()]
    native = lanes.apply(
        lambda *x: function(dict(zip(problems, x, strict=True))).dq, *problems.values(), rank=ranks, backend="native"
    )
    np.testing.assert_allclose(native, dq, atol=2e-3)


@pytest.mark.parametrize("backend", ["native", "vmap"])
def test_a_hessian_counts_and_a_saddle_gives_nan(backend, x64):
    def step(hessian):
        ones = jnp.ones(2)
        bounds = qp.Bounds(-9 * ones, 9 * ones, ones)
        saddle = qp.Program(jnp.eye(2), ones, ones, jnp.zeros(()), bounds, hessian=hessian)
        return qp.minimise(saddle, qp.Step.zero(bounds.pressed(ones, ones < 0))).dq

    hessians = np.array([[[1, 0.3], [0.3, -0.5]], [[1, 2], [2, -0.5]]])
    found = lanes.apply(step, hessians, rank=2, backend=backend)
    np.testing.assert_allclose(found[0], np.linalg.solve(np.eye(2) + hessians[0], [-1, -1]))
    assert np.isnan(found[1]).all()


def test_the_null_space_method_gives_the_pseudoinverse(x64):
    random = np.random.default_rng(0)
    J, r = random.normal(size=(5, 3)) @ random.normal(size=(3, N)), random.normal(size=5)
    basis = qp.null_space.factor(J, np.ones(5), jnp.zeros_like, jnp.eye(N), 1e-12)
    step = qp.null_space.shortest(basis.newton(r @ basis.images), basis.null_space())
    np.testing.assert_allclose(step, -np.linalg.pinv(J) @ r, atol=1e-10)
