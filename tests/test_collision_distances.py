"""Distances, against coal and closed forms."""

import coal
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxik as jk
from jaxik import collision
from jaxik.collision import Body, Scene, solids
from jaxik.spatial import rotations

# Two free links: a few spheres and a capsule on one, a capsule on the other.
SHAPES = {
    "a": [
        jk.Shape("sphere", [0.07], [0.1, 0, 0.05]),
        jk.Shape("sphere", [0.04], [-0.1, 0.1, 0]),
        jk.Shape("capsule", [0.05, 0.4], [0, -0.1, 0], [1, 2, 3, 4]),
    ],
    "b": [jk.Shape("capsule", [0.03, 0.5])],
}
FLOATERS = jk.Model.from_links([jk.Link(name, None, jk.Joint(name, "free"), shapes=s) for name, s in SHAPES.items()])
BODY = Body.from_model(FLOATERS, ignore=[])
COUNT = 60


def floating(rng):
    return np.concatenate([rng.uniform(-0.6, 0.6, (COUNT, 2, 3)), unit(rng, COUNT, 2, 4)], -1).reshape(COUNT, 14)


def unit(rng, *shape):
    return rotations.normalize(rng.normal(size=shape))


def obstacle(kind, rng):
    """One random obstacle, for jaxik and for coal."""
    (a, b, c), pos, quat = rng.uniform(0.05, 0.5, 3), rng.uniform(-0.5, 0.5, 3), unit(rng, 4)
    ours, theirs = {
        "sphere": (collision.sphere(a, pos), coal.Sphere(a)),
        "capsule": (collision.capsule(a / 2, b, pos, quat), coal.Capsule(a / 2, b)),
        "box": (collision.box([a, b, c], pos, quat), coal.Box(a, b, c)),
        "cylinder": (collision.cylinder(a, b, pos, quat), coal.Cylinder(a, b)),
        "plane": (collision.plane(rotations.rotate(quat, [0, 0, 2]), pos), coal.Halfspace(np.eye(3)[2], 0)),
    }[kind]
    return ours, placed(theirs, jk.Pose(pos, quat))


def placed(geometry, pose):
    return geometry, coal.Transform3s(rotations.to_matrix(pose.quat), pose.pos)


def coal_parts(q):
    """The shapes of each of BODY's parts at `q`."""
    a, b = jk.Pose(q[:3], q[3:7]), jk.Pose(q[7:10], q[10:])
    parts = [(a, SHAPES["a"][:2]), (a, SHAPES["a"][2:]), (b, SHAPES["b"])]
    geometry = {"sphere": coal.Sphere, "capsule": coal.Capsule}
    return [[placed(geometry[s.kind](*s.size), T @ jk.Pose(s.pos, s.quat)) for s in shapes] for T, shapes in parts]


def coal_distance(ones, others):
    request = coal.DistanceRequest()
    request.gjk_tolerance = request.epa_tolerance = 1e-9
    return min(coal.distance(*a, *b, request, coal.DistanceResult()) for a in ones for b in others)


@pytest.mark.parametrize("kinds", ["sphere", "capsule", "box", "cylinder", "plane", "box cylinder sphere box capsule"])
def test_distances_agree_with_coal(kinds):
    rng = np.random.default_rng(0)
    ours, theirs = zip(*(obstacle(kind, rng) for kind in kinds.split()), strict=True)
    q = floating(rng)
    found = np.asarray(collision.distances(FLOATERS, q, BODY, ours))
    expected = np.array(
        [
            [coal_distance(part, theirs) for part in parts]
            + [coal_distance(parts[i], parts[j]) for i, j in BODY._pairs]
            for parts in map(coal_parts, q)
        ]
    )
    # Once a capsule's axis is inside, jaxik gives the depth of its deepest point and coal the shortest way out.
    # And coal's iterations stop early for a sphere that is deep in a cylinder, which the next test covers.
    exact = expected > np.array([-0.04 if "cylinder" in kinds else -np.inf, -0.05, -0.03, -np.inf, -np.inf])
    np.testing.assert_allclose(found[exact], expected[exact], atol=1e-5, rtol=0)
    assert exact.mean() > 0.6
    assert (found[~exact] < -0.029).all()
    np.testing.assert_allclose(
        collision.distances(FLOATERS, q, BODY, ours, cutoff=0.1), np.minimum(found, 0.1), atol=1e-6
    )


@pytest.mark.slow
def test_xla_finds_the_same_as_the_kernel():
    rng = np.random.default_rng(5)
    scene, q = Scene.of([obstacle(kind, rng)[0] for kind in ("box", "cylinder", "plane")]), floating(rng)
    fused, plain = (collision.distances(FLOATERS, q, BODY, scene, cutoff=0.3, backend=x) for x in ("native", "vmap"))
    np.testing.assert_allclose(fused, plain, atol=1e-5)
    np.testing.assert_allclose(collision.clearance(FLOATERS, q, BODY, scene), plain.min(-1), atol=1e-5)


def test_depth_inside_a_cylinder():
    found = collision.cylinder(0.3, 1.0).distance([[0.12, 0.16, 0], [0.1, 0, -0.45], [0, 0, 0]])
    np.testing.assert_allclose(found, [-0.1, -0.05, -0.3], atol=1e-6)


def test_gradients_by_joints_and_obstacles_match_finite_differences(x64):
    rng = np.random.default_rng(1)
    scene, q = Scene.of([obstacle(kind, rng)[0] for kind in ("box", "cylinder", "capsule")]), floating(rng)
    dq, shift = rng.normal(size=q.shape), rng.normal(size=3)

    @jax.jit
    def along(t):
        return collision.distances(FLOATERS, q + t * dq, BODY, scene.with_pose(1, jk.Pose(t * shift)))

    found, slope = jax.jvp(along, (0.0,), (1.0,))
    assert (found < -0.06).sum() > 10
    np.testing.assert_allclose(slope, (along(1e-6) - along(-1e-6)) / 2e-6, atol=1e-4)


def test_gradients_are_finite_at_contact_and_deep_inside():
    shapes = [collision.box([2, 2, 2]), collision.cylinder(1, 2), collision.sphere(1), collision.capsule(1, 1)]
    points = jnp.array([[0, 0, 0], [1, 0, 0], [1, 1, 1], [0, 0, 1], [1, 0, 1], [0, 0, 0.5], [0.5, 0.5, 0.5]])
    table = jnp.asarray(Scene.of([*shapes, collision.plane()], capacity=5)._solids)

    def total(solid, start, end):
        return (solids.to_point(solid, start) + solids.to_segment(solid, start, end)).sum() + solids.between_segments(
            start, end, end[::-1], start
        ).sum()

    gradients = jax.jit(jax.vmap(jax.grad(total, (0, 1, 2)), (0, None, None)))
    for end in points, points + jnp.array([[0, 0, 1.0]]):
        assert all(np.isfinite(g).all() for g in gradients(table, points, end))
    at_contact = jax.vmap(jax.grad(solids.to_point, 1), (0, None))(table[:4], points[1])
    np.testing.assert_allclose(at_contact, np.tile([1, 0, 0], (4, 1)), atol=1e-6)


def test_parallel_and_degenerate_segments():
    x, y = np.eye(3, dtype=np.float32)[:2]
    cases = [
        (0 * x, x, y + x / 2, y + 3 * x),
        (0 * x, x, 3 * x, 2 * x),
        (y, y, -x, x),
        (-x, x, y, y),
        (x, x, 2 * x, 2 * x),
    ]
    np.testing.assert_allclose(solids.between_segments(*np.swapaxes(cases, 0, 1)), 1, atol=1e-6)


def test_a_grid_stands_for_the_solid_it_samples():
    pose, ball = jk.Pose([0.1, 0, 0.2], rotations.normalize([4.0, 1, 2, 3])), collision.sphere(0.3, [0.1, 0, 0.2])
    lattice = np.stack(np.meshgrid(*[np.arange(-1.5, 1.51, 0.03)] * 3, indexing="ij"), -1)
    field = collision.grid(np.linalg.norm(lattice, axis=-1) - 0.3, 0.03, pose.apply(lattice[0, 0, 0]), pose.quat)
    q = floating(np.random.default_rng(2))
    expected = collision.distances(FLOATERS, q, BODY, ball)
    np.testing.assert_allclose(collision.distances(FLOATERS, q, BODY, field), expected, atol=0.015)
    np.testing.assert_allclose(collision.distances(FLOATERS, q, BODY, field)[:, 0], expected[:, 0], atol=0.002)
    assert 5 < field.distance([10.0, 0, 0]) < 9.61


def test_moving_adding_and_removing_obstacles_compiles_nothing(caplog):
    rng = np.random.default_rng(3)
    q, boxes = floating(rng), [obstacle("box", rng)[0] for _ in range(8)]
    collision.distances(FLOATERS, q, BODY, boxes[:2])
    with jax.log_compiles():
        for scene in boxes, [], None, Scene.of(boxes[:3]).with_pose(1, jk.Pose([1, 2, 3])), [collision.plane()]:
            collision.distances(FLOATERS, q, BODY, scene)
    assert not caplog.records


def test_one_bad_item_is_nan_and_spares_its_neighbours():
    rng = np.random.default_rng(4)
    q, scene = floating(rng), Scene.of(obstacle("box", rng)[0])
    good = collision.distances(FLOATERS, q, BODY, scene)
    q[3, 0] = np.nan
    found = collision.distances(FLOATERS, q, BODY, scene)
    assert np.isnan(found[3]).all()
    np.testing.assert_array_equal(np.delete(found, 3, 0), np.delete(good, 3, 0))
    assert np.isnan(collision.distances(FLOATERS, q, BODY, Scene(scene._solids * np.nan))).all()


def test_a_contact_names_the_link_and_the_obstacle():
    q = [0, 0, 5, 1, 0, 0, 0, 0, 0, 0.26, 1, 0, 0, 0]
    found = collision.contact(FLOATERS, q, BODY, [collision.sphere(0.1, [3, 0, 0]), collision.plane()])
    assert str(found) == '"b" is 20.00 mm inside obstacle 1'


def test_scenes_broadcast():
    scenes = Scene.of([collision.sphere([0.1, 0.2], [0, 0, 1]), collision.plane(pos=[0, 0, -5])])
    np.testing.assert_allclose(scenes.distance([[[0, 0, 0]], [[0, 0, -4.5]]]), [[0.9, 0.8], [0.5, 0.5]], atol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: collision.box([1, -1, 1]), "must not be negative"),
        (lambda: collision.box([1, 1]), r"shape \(..., 3\)"),
        (lambda: collision.sphere(1, [0, np.nan, 0]), "must be finite"),
        (lambda: collision.cylinder(1, 1, quat=[0, 0, 0, 0]), "is zero"),
        (lambda: collision.grid(np.zeros((1, 4, 4)), 0.1), "at least 2 samples"),
        (lambda: Scene.of([collision.plane()] * 3, capacity=2), "raise it"),
        (lambda: Scene.of([{"type": "box"}]), "comes from collision.box"),
        (lambda: Scene.of().with_pose(8, jk.Pose()), "no obstacle 8"),
        (lambda: collision.clearance(FLOATERS, FLOATERS.home, collision.plane()), "must be a Body"),
    ],
)
def test_bad_input_is_explained(make, message):
    with pytest.raises(jk.JaxikError, match=message):
        make()
