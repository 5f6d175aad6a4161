"""Following moving targets, beside mink and pink: a Panda draws a figure of eight, and a G1 follows both hands.

    python benchmarks/tracking.py [CASE ...]

All three read the same URDF and take 400 steps of 10 ms within its limits of position and velocity, towards the targets
of each step's end. The G1 floats, and holds its feet too. Errors are judged by Pinocchio in float64. A step's time is
the median over the path, from targets in the library's own type to the new configuration. The peers run with a
gain of 1, next to no damping, and the faster of two QP solvers. Each time is the best of seven rounds, taken in turn.
"""

import dataclasses
import sys
import time
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

import jax
import mink
import mujoco
import numpy as np
import pink
import pinocchio as pin
from common import ROUNDS, Judge, load, robot_file, typical

import jaxik as jk

STEPS, DT, BATCH, DAMPING = 400, 0.01, 4096, 1e-6
SOLVERS = ("daqp", "quadprog")

Path = tuple[float, np.ndarray]  # the median seconds of a step, and the configurations (STEPS, nq) in jaxik's order


@dataclasses.dataclass
class Case:
    robot: str
    start: dict[str, float]
    widths: dict[str, float]  # of each frame's figure of eight [m]
    floating: bool = False
    laps: int = 1


BENT = {"hip_pitch": -0.4, "knee": 0.8, "ankle_pitch": -0.4, "shoulder_pitch": -0.3, "elbow": 0.3}
CASES = {
    "panda": Case("panda", {"panda_joint2": -0.3, "panda_joint4": -2.0, "panda_joint6": 1.8}, {"panda_hand_tcp": 0.2}),
    "g1": Case(
        "g1_29dof_rev_1_0",
        {f"{side}_{joint}_joint": angle for side in ("left", "right") for joint, angle in BENT.items()},
        {"left_rubber_hand": 0.08, "right_rubber_hand": -0.08, "left_ankle_roll_link": 0, "right_ankle_roll_link": 0},
        floating=True,
        laps=2,
    ),
}
CASES["panda_too_fast"] = dataclasses.replace(CASES["panda"], laps=2)  # for its joints' speed limits


def goals_of(case: Case, model: jk.Model, q0: np.ndarray) -> jk.Pose:
    """The poses (1 + STEPS, frames): figures of eight that start from rest, with a sway of the wrist."""
    t = np.arange(STEPS + 1) / STEPS
    phase = case.laps * (2 * np.pi * t - np.sin(2 * np.pi * t))[:, None, None]
    widths = np.array(list(case.widths.values()))[:, None]
    start = jax.tree.map(lambda x: np.asarray(x, float), jk.fk(model, q0, list(case.widths)))
    pos = start.pos + widths * np.concatenate([0 * phase, np.sin(phase), np.sin(2 * phase) / 2], -1)
    sway = jk.rotations.exp(1.5 * widths * np.sin(phase) * np.eye(3)[0])
    return jk.Pose(pos, jk.rotations.multiply(sway, start.quat))


def followed(step: Callable[[int], np.ndarray]) -> Path:
    times, path = [], []
    for k in range(1, STEPS + 1):
        began = time.perf_counter()
        path.append(step(k))
        times.append(time.perf_counter() - began)
    return float(np.median(times)), np.array(path)


def with_pink(case: Case, judge: Judge, q0: np.ndarray, goals: jk.Pose, solver: str) -> Path:
    state = pink.Configuration(judge.robot, judge.robot.createData(), judge.configurations(q0)[0])
    tasks = [pink.FrameTask(frame, 1.0, 1.0) for frame in case.widths]
    targets = [[pin.SE3(matrix) for matrix in row] for row in goals.matrix()]

    def step(k: int) -> np.ndarray:
        for task, target in zip(tasks, targets[k], strict=True):
            task.set_target(target)
        state.integrate_inplace(pink.solve_ik(state, tasks, DT, solver, damping=DAMPING, safety_break=False), DT)
        return state.q

    seconds, path = followed(step)
    places = [judge.robot.joints[judge.robot.getJointId(name)].idx_q for name in judge.model.joints[case.floating :]]
    return seconds, path[:, [0, 1, 2, 6, 3, 4, 5] * case.floating + places]


def mujoco_model(case: Case) -> mujoco.MjModel:
    """The URDF without its meshes, and with every link kept as a body."""
    robot = ElementTree.parse(robot_file(case.robot)).getroot()
    for parent in robot, *robot.iter("link"), *robot.iter("joint"):
        for child in [child for child in parent if child.tag in ("visual", "collision", "mujoco", "mimic")]:
            parent.remove(child)
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(robot, "unicode"))
    spec.compiler.fusestatic, spec.compiler.balanceinertia = False, True
    if case.floating:
        spec.worldbody.first_body().add_freejoint()
    return spec.compile()


def with_mink(case: Case, judge: Judge, q0: np.ndarray, goals: jk.Pose, solver: str) -> Path:
    robot, names = mujoco_model(case), judge.model.joints[case.floating :]
    places = [*range(7 * case.floating), *(robot.joint(name).qposadr[0] for name in names)]
    qpos = robot.qpos0.copy()
    qpos[places] = q0
    state = mink.Configuration(robot, qpos)
    speeds = dict(zip(names, judge.model.max_velocity[6 * case.floating :], strict=True))
    limits = [mink.ConfigurationLimit(robot), mink.VelocityLimit(robot, speeds)]
    tasks = [mink.FrameTask(frame, "body", 1.0, 1.0) for frame in case.widths]
    targets = [[mink.SE3(pose) for pose in row] for row in np.concatenate([goals.quat, goals.pos], -1)]

    def step(k: int) -> np.ndarray:
        for task, target in zip(tasks, targets[k], strict=True):
            task.set_target(target)
        state.integrate_inplace(mink.solve_ik(state, tasks, DT, solver, DAMPING, limits=limits), DT)
        return state.q

    seconds, path = followed(step)
    return seconds, path[:, places]


def with_jaxik(case: Case, model: jk.Model, q0: np.ndarray, goals: jk.Pose) -> Callable[[], tuple[Path, float]]:
    """A round to repeat. It also gives the seconds per robot in a batch, with robots at all the points of the path."""
    tracker = jk.Tracker(model, reiterate="never")

    def tasks(poses: Any) -> list[jk.Reach]:
        return [jk.Reach(frame, poses[..., i, :3], poses[..., i, 3:]) for i, frame in enumerate(case.widths)]

    advance = jax.jit(lambda state, poses: tracker.step(state, tasks(poses), DT)[0])
    targets = np.concatenate([goals.pos, goals.quat], -1).astype(np.float32)
    first = tracker.init(q0, tasks(targets[0]))
    ready = list(map(jax.device_put, targets))
    jax.block_until_ready(advance(first, ready[1]))
    frames = np.arange(BATCH) * (STEPS - 1) // BATCH
    batch = tracker.run(first, tasks(targets[1:]), DT)[0][frames], jax.device_put(targets[frames + 2])

    def one_round() -> tuple[Path, float]:
        state = first

        def step(k: int) -> np.ndarray:
            nonlocal state
            state = advance(state, ready[k])
            return state.q.block_until_ready()

        return followed(step), typical(advance, *batch, repeats=31) / BATCH

    return one_round


def compare(name: str, case: Case) -> None:
    model = load(case.robot, floating_base=case.floating, mimics=False)
    judge, q0 = Judge(case.robot, model, case.floating), model.configuration(case.start)
    goals = goals_of(case, model, q0)
    jaxik_round = with_jaxik(case, model, q0, goals)
    runs, batches = {"mink": [], "pink": [], "jaxik": []}, []
    for _ in range(ROUNDS):
        for peer, run in ("mink", with_mink), ("pink", with_pink):
            runs[peer] += [run(case, judge, q0, goals, solver) for solver in SOLVERS]
        path, batched = jaxik_round()
        runs["jaxik"].append(path)
        batches.append(batched)
    paths = {library: min(own, key=lambda path: path[0]) for library, own in runs.items()}
    faster, batched = min(paths["mink"][0], paths["pink"][0]), min(batches)

    print(f"\n{name}: {model.nv} coordinates{'RMS, peak [mm]':>22}{'RMS, peak [mrad]':>20}{'step [us]':>12}")
    for library, (seconds, path) in paths.items():
        apart = judge.poses(judge.configurations(path), list(case.widths)) - goals[1:].matrix()
        errors = np.linalg.norm(apart[..., :3, 3], axis=-1), np.linalg.norm(apart[..., :3, :3], axis=(-1, -2)) / 2**0.5
        figures = "".join(f"{1e3 * np.sqrt((e**2).mean()):11.4f}{1e3 * e.max():9.4f}" for e in errors)
        print(f"  {library:<20}{figures}{1e6 * seconds:12.1f}")
    print(f"  one step: {faster / paths['jaxik'][0]:.1f} times as fast as the faster peer")
    print(f"  a batch of {BATCH:,}: {1e6 * batched:.2f} us per robot, {faster / batched:.0f} times as fast")


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        compare(name, CASES[name])
