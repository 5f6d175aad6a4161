"""Boxes, cylinders and meshes on a robot, large scenes and many pairs, against coal and finite differences."""

import importlib.metadata
import itertools
from pathlib import Path

import coal
import jax
import numpy as np
import pytest
from test_collision_distances import coal_distance, obstacle, placed, unit

import jaxik as jk
from jaxik import collision, lanes
from jaxik.collision import Body, Scene
from jaxik.lanes import inspection
from jaxik.solver.problem import Problem
from judges import tightness

SHAPES = {
    "box": (jk.Shape("box", [0.1, 0.3, 0.2], [0.05, 0, 0], [1, 2, 3, 4]), coal.Box(0.1, 0.3, 0.2)),
    "can": (jk.Shape("cylinder", [0.08, 0.3], [0, 0.05, 0], [4, 1, 2, 3]), coal.Cylinder(0.08, 0.3)),
    "disc": (jk.Shape("cylinder", [0.2, 0.02]), coal.Cylinder(0.2, 0.02)),
    "rod": (jk.Shape("capsule", [0.03, 0.4]), coal.Capsule(0.03, 0.4)),
}
FLOATERS = jk.Model.from_links([jk.Link(x, None, jk.Joint(x, "free"), shapes=[SHAPES[x][0]]) for x in SHAPES])
BODY = Body.from_model(FLOATERS, ignore=[], spheres=2)


def floating(rng, count):
    return np.concatenate([rng.uniform(-0.4, 0.4, (count, 4, 3)), unit(rng, count, 4, 4)], -1).reshape(count, 28)


@pytest.mark.parametrize("kind", ["sphere", "capsule", "box", "cylinder", "plane"])
def test_distances_agree_with_coal_and_never_exceed_its(kind):
    rng = np.random.default_rng(0)
    (ours, theirs), q = obstacle(kind, rng), floating(rng, 150)

    def by_coal(q):
        poses = [jk.Pose(x[:3], x[3:]) for x in q.reshape(4, 7)]
        parts = {x: placed(b, T @ jk.Pose(a.pos, a.quat)) for T, (x, (a, b)) in zip(poses, SHAPES.items(), strict=True)}
        return [coal_distance([parts[one]], [parts.get(other, theirs)]) for one, other in BODY.checks]

    hulls = np.array([check != ("rod", None) for check in BODY.checks])
    found, expected = np.asarray(collision.distances(FLOATERS, q, BODY, ours)), np.array(list(map(by_coal, q)))
    found, expected = found[:, hulls], expected[:, hulls]
    apart, shallow = expected > 0, (expected < 0) & (expected > -0.01)
    np.testing.assert_allclose(found[apart], expected[apart], atol=2e-5, rtol=0)
    # Deep in a cylinder, coal's iterations stop early, and its depth can be far too large.
    assert (found <= np.maximum(expected + 2e-5, -0.005)).all() and shallow.sum() > 5
    assert np.mean(found[shallow] > expected[shallow] - 1e-4) > 0.9


@pytest.mark.slow
def test_gradients_match_finite_differences(x64):
    rng = np.random.default_rng(1)
    q, shift = floating(rng, 40), rng.normal(size=3)
    dq = rng.normal(size=q.shape)

    @jax.jit
    def along(t):
        scene = [collision.box(0.2 + t * shift, t * shift), collision.cylinder(0.1 + t, 0.3 - t, [0.3, 0.3, 0])]
        return collision.distances(FLOATERS, q + t * dq, BODY, scene)

    found, slope = jax.jvp(along, (0.0,), (1.0,))
    expected = (along(1e-6) - along(-1e-6)) / 2e-6
    np.testing.assert_allclose(slope[found > 0], expected[found > 0], atol=1e-3)
    assert (found < 0).sum() > 20 and np.median(abs(slope - expected)[found < 0]) < 1e-3


def test_a_held_can_stands_on_a_shelf():
    lift = jk.Model.from_links([jk.Link("hand", None, jk.Joint("z", "prismatic", (0, 0, 1)))])
    body = Body.from_shapes(lift, {"hand": [jk.Shape("sphere", [0.01], [0, 0, 0.2])]})
    body = body.holding(lift, "hand", jk.Shape("cylinder", [0.025, 0.12]))
    found = collision.clearance(lift, [[0.075], [0.07], [0.068]], body, collision.box([0.4, 0.4, 0.02]))
    np.testing.assert_allclose(found, [0.005, 0, -0.002], atol=1e-6)


@pytest.mark.parametrize("backend", ["auto", pytest.param("vmap", marks=pytest.mark.slow)])
def test_a_large_scene_gives_the_least_of_its_obstacles(backend):
    rng, arm = np.random.default_rng(2), jk.robots.panda()
    body, q = Body.from_shapes(arm, {"panda_hand": [jk.Shape("sphere", [0.05])]}), jk.sample(arm, 0, 40)
    places = zip(rng.uniform(0.01, 0.1, (150, 2, 3)), rng.uniform(-1, 1, (150, 2, 3)), unit(rng, 150, 4), strict=True)
    solids = [(collision.box(a, x, quat), collision.cylinder(*b[:2], y, quat)) for (a, b), (x, y), quat in places]
    scene = Scene.of([collision.plane(), *(solid for pair in solids for solid in pair)], capacity=310)
    expected = scene.distance(jk.fk(arm, q, "panda_hand").pos) - 0.05
    np.testing.assert_allclose(collision.clearance(arm, q, body, scene, backend=backend), expected, atol=1e-6)
    if backend == "auto":
        pos = np.asarray(jk.fk(arm, q[0], "panda_hand").pos)
        assert collision.contact(arm, q[0], body, scene.with_pose(77, jk.Pose(pos))).obstacle == 77
        assert np.isnan(collision.clearance(arm, q, body, Scene(scene._solids * ([[1]] * 309 + [[np.nan]])))).all()


def test_bounds_rule_out_nothing_that_is_within_the_cutoff():
    """Links of several pieces among a tree of solids, against each piece and solid alone, where nothing is skipped."""
    rng, sizes = np.random.default_rng(4), {"box": 3, "cylinder": 2, "capsule": 2, "sphere": 1}
    shapes = [
        (link, jk.Shape(kind, rng.uniform(0.01, 0.1, count), rng.uniform(-0.1, 0.1, 3), unit(rng, 4)))
        for link, (kind, count) in itertools.product(SHAPES, sizes.items())
    ]
    body = Body.from_shapes(FLOATERS, {link: [x for own, x in shapes if own == link] for link in SHAPES}, ignore=[])
    singles = Body.from_shapes(FLOATERS, {shapes[0][0]: [shapes[0][1]]})
    for k, (link, shape) in enumerate(shapes[1:]):
        singles = singles.holding(FLOATERS, link, shape, name=f"{link} {k}", touching=[])
    q = np.concatenate([rng.uniform(-0.2, 0.2, (50, 4, 3)), unit(rng, 50, 4, 4)], -1).reshape(50, -1)
    solids = collision.box(rng.uniform(0.01, 0.1, (40, 1, 3)), rng.uniform(-0.5, 0.5, (40, 1, 3)), unit(rng, 40, 1, 4))
    alone = np.asarray(collision.distances(FLOATERS, q, singles, solids)).min(0)

    scene = Scene(solids._solids[:, 0, 0])
    found = np.asarray(collision.distances(FLOATERS, q, body, scene, cutoff=0.05))
    links = [{name and name.split()[0] for name in check} for check in singles.checks]
    ours, theirs = (
        np.transpose([x[:, [own == set(check) for own in sides]].min(1) for check in body.checks])
        for x, sides in ((found, list(map(set, body.checks))), (np.minimum(alone, 0.05), links))
    )
    assert ((theirs > 0) & (theirs < 0.05)).mean() > 0.15 and (ours[theirs < 0] < 1e-5).all()
    np.testing.assert_allclose(ours[theirs > 0], theirs[theirs > 0], atol=2e-5)


def test_code_does_not_grow_with_the_shapes_or_the_obstacles():
    def lines(shapes, obstacles):
        balls = [jk.Shape("sphere", [0.01], [k, 0, 0]) for k in range(shapes)]
        body = Body.from_shapes(FLOATERS, dict.fromkeys(SHAPES, balls), ignore=[])
        scene = Scene.of(capacity=obstacles)
        kernels = inspection.kernels(lambda q: collision.distances(FLOATERS, q, body, scene), np.ones((2, 28)))
        return sum(kernel.ir.count("\n") for kernel in kernels)

    assert lines(200, 2000) < 1.05 * lines(2, 300)


@pytest.mark.slow
def test_many_pairs_share_rows_that_have_the_true_jacobian(x64):
    """A snake of 14 links on a floating base has 78 pairs."""
    rng, names = np.random.default_rng(3), [f"link{i}" for i in range(14)]
    shapes = [jk.Shape("capsule", [0.03, 0.06], [0, 0, 0.05])]
    links = [
        jk.Link(name, parent, jk.Joint(name, axis=np.eye(3)[i % 2]), pos=[0, 0, 0.1], shapes=shapes)
        for i, (name, parent) in enumerate(zip(names, [None, *names], strict=False))
    ]
    snake = jk.Model.from_links(links).with_floating_base()
    body = Body.from_model(snake, ignore=list(itertools.pairwise(names)))
    avoid = collision.Avoid(body, collision.sphere(0.1, [0.1, 0.1, 0.2]), 5.0, tolerance=np.inf)
    q, way = jk.integrate(snake, snake.home, rng.uniform(-1.5, 1.5, snake.nv)), rng.normal(size=snake.nv)

    rows, jacobian = lanes.apply(lambda q: Problem(snake, [avoid], q).linearise(q)[:2], q, rank=1)
    found = collision.distances(snake, jk.integrate(snake, q, np.outer([0, 1e-6, -1e-6], way)), body, avoid.scene)
    owners = [(name, None) for name in names] + [(name, "self") for name in names[2:]]
    keys = [(one, None) if other is None else (other, "self") for one, other in body.checks]
    least = np.array([found[:, np.array([key == owner for key in keys])].min(1) for owner in owners])
    np.testing.assert_allclose(rows.residual, 5 - least[:, 0], atol=1e-9)
    np.testing.assert_allclose(jacobian @ way, (least[:, 2] - least[:, 1]) / 2e-6, atol=1e-5)

    np.testing.assert_allclose(jk.residuals(snake, q, avoid), 5 - found[0], atol=1e-9)  # which has every check
    slope = jax.jvp(lambda t: jk.cost(snake, jk.integrate(snake, q, t * way), avoid), (0.0,), (1.0,))[1]
    np.testing.assert_allclose(slope, ((5 - found[1]) ** 2 - (5 - found[2]) ** 2).sum() / 2e-6, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxik.JaxikWarning")
@pytest.mark.parametrize("name", ["panda", "g1_29dof_rev_1_0"])
def test_real_meshes_are_accepted_when_they_clear_and_never_when_they_touch(name):
    files = importlib.metadata.files("example-robot-data")
    urdf = next(Path(file.locate()).resolve() for file in files if file.name == f"{name}.urdf")
    model = jk.load(urdf)
    body = Body.from_model(model)
    scene, solids = tightness.shelf() if name == "panda" else (None, [])
    q = tightness.grasps(model, 300, 1) if solids else tightness.poses(model, 300, 1)
    tally = tightness.Meshes(urdf, model, body).tally(
        q, solids, np.asarray(collision.clearance(model, q, body, scene)) > 0
    )
    assert tally.accepted >= 0.95 * tally.clear > 70 and tally.touching > 70 and tally.missed == 0
