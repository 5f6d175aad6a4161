"""What collision costs and how tight it is, beside the first release and mink.

    python benchmarks/avoidance.py [ik] [meshes] [queries] [crowd] [tracking] [tightness]

Each figure is from a new process. Times are of the processor, summed over its threads, so a first call is often over
sooner. Only the bodies' fits are kept between processes. The release cannot track with all pairs, and so is left out.
"""

import sys
import time
import xml.etree.ElementTree as ElementTree
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from common import ROOT, arm, in_new_process, load, released, robot_file

import jaxik as jk
from jaxik import collision
from judges import tightness

G1 = "g1_29dof_rev_1_0"
TOOL = "panda_hand_tcp"
GOALS = 10_000
MARGIN = 0.002  # [m], which the G1's arms keep from its torso at home
STEPS, DT = 200, 0.01


def spent(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = jax.block_until_ready(function())
    return time.process_time() - start, result


def body_of(model: jk.Model) -> collision.Body:
    jk.keep_compiled()
    body = collision.Body.from_model(model)
    jax.config.update("jax_compilation_cache_dir", None)
    from jax.experimental.compilation_cache import compilation_cache

    compilation_cache.reset_cache()
    return body


def ik(model: jk.Model | None = None, count: int = GOALS) -> list[float]:
    """A Panda's goals from uniform joint values, with a floor, a box and a post."""
    model = model or jk.robots.panda()
    post = collision.cylinder(0.04, 1.0, [-0.1, 0.5, 0.5])
    avoid = collision.Avoid(body_of(model), [collision.plane(), collision.box([0.3, 0.3, 0.3], [0.5, 0, 0.15]), post])
    goals = jk.fk(model, np.random.default_rng(0).uniform(model.lower, model.upper, (count, model.nq)), TOOL)
    (first, _), (warm, result) = (spent(lambda: jk.solve(model, [jk.Reach(TOOL, pose=goals), avoid])) for _ in range(2))
    missed = np.asarray(result.errors)[~np.asarray(result.success), 0]
    return [first - warm, 1e6 * warm / count, 100 * result.success.mean(), 1e3 * np.median(missed[:, 0])]


def meshes() -> list[float]:
    """The same, with the Panda's real meshes."""
    return ik(arm("panda"), GOALS // 5)


def queries() -> list[float]:
    """`distances` on the G1."""
    model = load(G1)
    body, q = body_of(model), tightness.poses(model, 1000, 0)
    (first, _), (warm, _) = (spent(lambda: collision.distances(model, q, body, cutoff=0.02)) for _ in range(2))
    return [first - warm, 1e6 * warm / len(q)]


def crowd() -> list[float]:
    """A Panda's clearance up to 5 cm, among 10 and 1,000 solids of the same volume in all, within its reach."""
    model, rng = jk.robots.panda(), np.random.default_rng(0)
    body, q = body_of(model), rng.uniform(model.lower, model.upper, (GOALS, model.nq))

    def cost(count: int) -> float:
        places = rng.uniform([-0.9, -0.9, 0], [0.9, 0.9, 1.2], (count, 3))
        size = 0.3 / count ** (1 / 3)
        scene = collision.Scene.of([collision.box([size] * 3, pos, rng.normal(size=4)) for pos in places])
        times = [spent(lambda: collision.clearance(model, q, body, scene, cutoff=0.05))[0] for _ in range(3)]
        return 1e6 * min(times) / len(q)

    return [cost(10), cost(1000)]


def tracking() -> list[float]:
    """A G1's feet, centre of mass, and hands that are sent through each other and the torso, with all its pairs."""
    from tracking import CASES

    model = load(G1, floating_base=True)
    body, frames = body_of(model), list(CASES["g1"].widths)
    start = {**CASES["g1"].start, "left_shoulder_roll_joint": 0.2, "right_shoulder_roll_joint": -0.2}
    q0 = np.concatenate([model.home[:7], [start.get(name, 0) for name in model.joints[1:]]])
    poses, centre = jax.device_get((jk.fk(model, q0, frames), jk.center_of_mass(model, q0)))
    inward = np.array([[-0.12, -0.22, 0.05], [-0.12, 0.22, 0.1], [0, 0, 0], [0, 0, 0]])
    goals = (poses.pos + np.sin(np.linspace(0, np.pi, STEPS))[:, None, None] ** 2 * inward).astype(np.float32)
    tracker = jk.Tracker(model, reiterate="never")

    def tasks(pos: Any, body: collision.Body) -> list[Any]:
        limbs = [jk.Reach(frame, pos[i], poses.quat[i]) for i, frame in enumerate(frames)]
        return [*limbs, jk.CenterOfMass(centre), collision.Avoid(body, margin=MARGIN)]

    advance, body = jax.jit(lambda state, pos, body: tracker.step(state, tasks(pos, body), DT)), jax.device_put(body)
    began = time.process_time()
    state = tracker.init(q0, tasks(goals[0], body))
    jax.block_until_ready(advance(state, goals[0], body))
    first, times, path, unsafe = time.process_time() - began, [], [], 0
    for pos in goals:
        seconds, (state, info) = spent(lambda: advance(state, pos, body))  # noqa: B023
        times.append(seconds)
        path.append(state.q)
        unsafe += int(info.unsafe)
    peer, peer_path = with_mink(model, body, q0, frames, jk.Pose(goals, poses.quat), centre)
    pairs = sum(other is not None for _, other in body.checks)
    touching = np.asarray(collision.clearance(model, np.array(path), body)) < 2 * MARGIN
    figures = [pairs, first, unsafe]
    for seconds, q in (np.array(times), np.array(path)), (np.array(peer), np.array(peer_path)):
        missed = np.linalg.norm(jk.fk(model, q, frames).pos - goals, axis=-1).max(-1).mean()
        medians = map(np.median, (seconds, seconds[~touching], seconds[touching]))
        figures += [1e3 * x for x in (*medians, seconds.mean(), missed, collision.clearance(model, q, body).min())]
    return figures


def with_mink(
    model: jk.Model, body: collision.Body, q0: np.ndarray, frames: list[str], goals: jk.Pose, centre: np.ndarray
) -> tuple[list[float], list[np.ndarray]]:
    """The times and the path of mink, with the same pairs. MuJoCo takes each mesh's convex hull."""
    import mink
    import mujoco

    urdf = ElementTree.parse(robot_file(G1)).getroot()
    for parent in urdf, *urdf.iter("link"):
        for child in [child for child in parent if child.tag in ("visual", "mujoco")]:
            parent.remove(child)
    for mesh in urdf.iter("mesh"):
        mesh.set("filename", str(model.topology.source.locate(mesh.get("filename", ""))))
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(urdf, "unicode"))
    spec.compiler.fusestatic, spec.compiler.balanceinertia = False, True
    spec.worldbody.first_body().add_freejoint()
    robot = spec.compile()
    places = [*range(7), *(robot.joint(name).qposadr[0] for name in model.joints[1:])]
    qpos = robot.qpos0.copy()
    qpos[places] = q0
    state = mink.Configuration(robot, qpos)
    pairs = [[mink.get_body_geom_ids(robot, robot.body(x).id) for x in pair] for pair in body.checks if pair[1]]
    speeds = dict(zip(model.joints[1:], model.max_velocity[6:], strict=True))
    limits = [mink.ConfigurationLimit(robot), mink.VelocityLimit(robot, speeds)]
    limits.append(mink.CollisionAvoidanceLimit(robot, pairs, minimum_distance_from_collisions=MARGIN))
    tasks, balance = [mink.FrameTask(frame, "body", 1.0, 1.0) for frame in frames], mink.ComTask(1.0)
    balance.set_target(centre)

    def step(targets: list[mink.SE3]) -> None:
        for task, target in zip(tasks, targets, strict=True):
            task.set_target(target)
        state.integrate_inplace(mink.solve_ik(state, [*tasks, balance], DT, "daqp", 1e-3, limits=limits), DT)

    times, path = [], []
    for k in range(STEPS):
        targets = [mink.SE3(np.concatenate([x.quat, x.pos], dtype=float)) for x in (goals[k, i] for i in range(4))]
        times.append(spent(lambda: step(targets))[0])  # noqa: B023
        path.append(state.q[places])
    return times, path


def tight() -> list[float]:
    """By coal on the real meshes: the Panda around a can on a shelf, and the G1 by itself."""
    figures: list[float] = []
    for name, (scene, solids) in ("panda", tightness.shelf()), (G1, (None, [])):
        model = load(name)
        body = body_of(model)
        q = tightness.grasps(model, 2000, 0) if solids else tightness.poses(model, 2000, 0)
        accepted = np.asarray(collision.clearance(model, q, body, scene, cutoff=0.01)) > 0
        figures += tightness.Meshes(robot_file(name), model, body).tally(q, solids, accepted)
    return figures


IK = ["first call [s]", "a goal [us]", "met [%]", "median miss of the rest [mm]"]
JUDGED = ["clear by 5 mm", "of those accepted", "touching", "of those accepted"]
STEP = ["median step [ms]", "  while apart", "  in contact", "mean step [ms]", "mean miss [mm]", "least clearance [mm]"]
CASES = {
    "ik": (ik, IK),
    "meshes": (meshes, IK),
    "queries": (queries, ["first call [s]", "a configuration [us]"]),
    "crowd": (crowd, ["10 obstacles [us]", "1,000 obstacles [us]"]),
    "tracking": (tracking, ["pairs", "first calls [s]", "unsafe steps", *STEP, *(f"mink: {x}" for x in STEP)]),
    "tightness": (tight, [f"{what}: {label}" for what in ("grasps", "poses") for label in JUDGED]),
}

if __name__ == "__main__":
    with released() as old:
        for chosen in sys.argv[1:] or CASES:
            case, labels = CASES[chosen]
            code = f"import avoidance; print(*map(float, avoidance.{case.__name__}()))"
            columns = [in_new_process(code, tree=tree) for tree in ([ROOT] if case is tracking else [ROOT, old])]
            print(f"\n{case.__doc__}\n{'':36}{'now':>10}{'released' * (len(columns) > 1):>10}")
            for label, *figures in zip(labels, *columns, strict=True):
                print(f"  {label:34}" + "".join(f"{figure:10.4g}" for figure in figures), flush=True)
