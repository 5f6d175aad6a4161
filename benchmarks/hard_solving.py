"""Hard use of closed forms, `solve_many`, `Avoid` among meshes and clouds, balance and dynamics, in float32.

Pinocchio and coal judge in float64. A fault is a false success, a false proof that no solution exists, a broken limit,
a number that is not finite, or a bad item of a batch that passes or that harms the others.
"""

import dataclasses

import jax
import nasty
import numpy as np
from nasty import SPOILT, Findings, found, nasty_configurations, outcome, spoilt
from scipy.spatial import ConvexHull, QhullError

import jaxik as jk
from jaxik import collision
from judges.arms import FAMILIES, random_arm
from judges.dynamics import with_random_inertias
from judges.trees import random_tree
from judges.twin import Twin, as_pose, errors

TOOL = "panda_hand_tcp"


def missed(twin: Twin, q: np.ndarray, frame: str, goals: np.ndarray) -> np.ndarray:
    """Whether (n, ...) each of `q` (n, ..., nq) is out of tolerance of its goal (n, 4, 4)."""
    poses = twin.poses(q.reshape(-1, q.shape[-1]), frame).reshape(len(q), -1, 4, 4)
    distance, angle = errors(poses, goals[:, None])
    return ~((distance <= 1e-4) & (angle <= 1e-3)).reshape(q.shape[:-1])


def judged(model: jk.Model, result: jk.Solution, wrong: np.ndarray, **more: np.ndarray) -> Findings:
    """The findings on a batch whose first items were spoilt, given which solutions are `wrong`, and further faults."""
    inside = (result.q >= model.lower) & (result.q <= model.upper) & np.isfinite(result.q)
    for i, status in enumerate(result.status.reshape(len(wrong), -1)[:, 0]):
        faults = found(
            false_success=(wrong[i] & result.success[i]).any(),
            outside_limits=not inside[i].all(),
            wrong_about_validity=(status == jk.Status.INVALID) != (i < SPOILT),
            **{name: i >= SPOILT and values[i] for name, values in more.items()},
        )
        yield outcome(status), faults


def scaled_arm(rng: np.random.Generator) -> jk.Model:
    """An arm with a closed form, of 3 cm to 10 m, with limits that may span more than a turn."""
    scale = 10 ** rng.uniform(-1.5, 1)
    links = []
    for link in random_arm(int(rng.integers(2**31)), rng.choice(list(FAMILIES))).links:
        joint = link.joint and jk.Joint(link.joint.name, "revolute", link.joint.axis, *rng.uniform(1, 4, 2) * [-1, 1])
        links.append(dataclasses.replace(link, joint=joint, pos=scale * np.array(link.pos)))
    return jk.Model.from_links(links)


def closed_forms(rng: np.random.Generator, count: int) -> Findings:
    """Every goal is the pose of a known configuration, so that no proof that it is out of reach can be right."""
    for model, tool in (jk.robots.ur5(), "tool0"), (jk.robots.panda(), TOOL), (scaled_arm(rng), "tool"):
        twin = Twin(model)
        truth = nasty_configurations(model, rng, count)
        goals = twin.poses(truth, tool)
        task = jk.Reach(tool, spoilt(goals[:, :3, 3]), as_pose(goals).quat)
        one, many, nearest = jax.device_get(
            (jk.solve(model, task), jk.solve_many(model, task, 8, attempts=16), jk.solve_nearest(model, task, truth))
        )
        apart = abs((many.q[:, :, None] - many.q[:, None] + np.pi) % (2 * np.pi) - np.pi).max(-1)
        doubled = np.triu((apart < 0.049) & many.success[:, None] & many.success[..., None], 1).any((1, 2))
        extras = {}, {"doubled": doubled}, {"not_the_nearest": abs(nearest.q - truth).max(-1) > 0.1}
        for result, extra in zip((one, many, nearest), extras, strict=True):
            denied = (result.status == jk.Status.OUT_OF_REACH).reshape(count, -1)[:, 0] & (model.nq == 6)
            yield from judged(model, result, missed(twin, result.q, tool, goals), false_proof=denied, **extra)


def meshes_and_clouds(rng: np.random.Generator, count: int) -> Findings:
    """A Panda that holds a box, among plates and blocks in one mesh, and a cloud with holes and doubled points."""
    model = jk.robots.panda()
    held = jk.Shape("box", [0.03, 0.05, 0.15], [0, 0, 0.05])
    twin = Twin(model, [jk.Link("held", TOOL, shapes=[held])])
    body = collision.Body.from_model(model).holding(model, TOOL, held)
    for _ in range(6):
        places = rng.uniform([-0.7, -0.7, 0.4], [0.7, 0.7, 1], (5, 3))
        boxes = [jk.Shape("box", 10 ** rng.uniform([-3, -1, -1], -0.3), at, rng.normal(size=4)) for at in places[:4]]
        points = places[4] + rng.normal(size=(60, 3)) * 10 ** rng.uniform(-3, -0.5, 3)
        radius = 10 ** rng.uniform(-4, -1.5)
        margin = rng.choice([0, 0.001, 0.03])
        scene = [nasty.mesh_of(boxes), collision.points(spoilt(np.tile(points, (2, 1))), radius)]
        goals = twin.poses(nasty_configurations(model, rng, count), TOOL)
        reach = jk.Reach(TOOL, spoilt(goals[:, :3, 3]), as_pose(goals).quat)
        result = jax.device_get(jk.solve(model, [reach, collision.Avoid(body, scene, margin)]))
        obstacles = [*boxes, *(jk.Shape("sphere", [radius], point) for point in points)]
        near = twin.clearances(result.q, body.checks, obstacles) < margin - 1e-5  # the accuracy of a hull's distance
        yield from judged(model, result, missed(twin, result.q, TOOL, goals), inside_the_margin=near & result.success)


def depth(points: np.ndarray, centre: np.ndarray) -> float:
    """How far a `centre` (2,) is inside the hull of `points` (n, 2); outside, minus its distance."""
    try:
        inside = -(ConvexHull(points).equations @ [*centre, 1]).max()
    except QhullError:  # it has no area
        inside = 0.0
    spans = points[None] - points[:, None]
    shares = np.vecdot(centre - points[:, None], spans) / np.maximum(np.vecdot(spans, spans), 1e-300)
    gaps = np.linalg.norm(points[:, None] + shares.clip(0, 1)[..., None] * spans - centre, axis=-1)
    return inside if inside > 0 else -gaps.min()


def balance(rng: np.random.Generator, count: int) -> Findings:
    """Polygons from a tenth of a millimetre to a metre: slivers, lines, points, and doubled corners."""
    model = random_tree(int(rng.integers(2**31)), ["revolute"] * 3 + ["prismatic", "ball"], chain=True)
    model = jk.Model.from_links([dataclasses.replace(link, mass=link.mass * bool(link.joint)) for link in model.links])
    twin = Twin(model)
    points = (
        rng.normal(size=(count, 6, 3)) * 10 ** rng.uniform(-4, 0, (count, 1, 3)) * (rng.random((count, 1, 3)) > 0.2)
    )
    points[:, 5] = points[:, 0]
    points = jk.rotations.rotate(jk.rotations.about([0, 0, 1], rng.uniform(0, np.pi, (count, 1))), points)
    points = np.array(points + twin.centres(nasty_configurations(model, rng, count))[:, None])
    contact = rng.random((count, 6)) < 0.8
    contact[:, 0] = True
    margin = rng.choice([0, 0, 0.01], count)
    result = jax.device_get(jk.solve(model, jk.SupportPolygon(spoilt(points), contact=contact, margin=margin)))
    cases = zip(points[..., :2], contact, twin.centres(result.q)[:, :2], strict=True)
    depths = np.array([depth(own[bearing], centre) for own, bearing, centre in cases])
    yield from judged(model, result, depths < margin - 2e-4)  # a corner is within the tolerance of two edges


def dynamics(rng: np.random.Generator, count: int) -> Findings:
    """Trees of 3 mm to 30 m with a payload, every second a kilometre from the origin, at up to 100 rad/s."""
    for number in range(4):
        scale = 10 ** rng.uniform(-2.5, 1.5)
        kinds = rng.choice(["revolute", "continuous", "prismatic", "ball", "free", "fixed"], 7)
        model = with_random_inertias(random_tree(int(rng.integers(2**31)), kinds, scale), number)
        model = jk.Model.from_links([jk.Link("site", pos=(1000 * (number % 2), 0, 0))]).attach(model, "site")
        payload = jk.Payload("tip", 10 ** rng.uniform(-3, 3), scale * rng.normal(size=3))
        twin = Twin(model, [jk.Link("payload", "tip", mass=payload.mass, com=payload.com)])
        q = nasty_configurations(model, rng, count)
        v, a = rng.normal(size=(2, count, model.nv)) * rng.choice([0, 1e-6, 1, 100], (2, count, 1))
        ours = jk.inverse_dynamics(model, q, v, spoilt(a), payload=payload), jk.mass_matrix(model, q, payload=payload)
        for i, (tau, M, true_tau, true_M) in enumerate(
            zip(*jax.device_get(ours), twin.torques(q, v, a), twin.mass_matrices(q), strict=True)
        ):
            cancelled = (
                1e-7 * true_M.max() * (v[i] ** 2).sum()
            )  # the rounding of centrifugal terms that add up to little
            faults = found(
                wrong_torque=i >= SPOILT and not abs(tau - true_tau).max() <= 1e-4 * abs(true_tau).max() + cancelled,
                wrong_mass_matrix=not abs(M - true_M).max() <= 1e-4 * true_M.max(),
                hidden_nan=i < SPOILT and np.isfinite(tau).all(),
            )
            yield "states", faults


if __name__ == "__main__":
    nasty.main(__doc__, {closed_forms: 3000, meshes_and_clouds: 500, balance: 5000, dynamics: 2000})
