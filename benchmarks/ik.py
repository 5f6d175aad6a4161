"""Full-pose IK on six arms, beside Robotics Toolbox's ik_LM, TRAC-IK, ssik and EAIK.

    python benchmarks/ik.py [ARM ...]

Goals are the poses of uniform random joint values, and no start is given. Success is 0.1 mm and 1 mrad inside the
limits, judged by Pinocchio in float64. jaxik solves 100,000 goals in one call, and the first three peers solve 1,000,
one by one. EAIK takes six joints only. It gives every branch of 10,000 goals in one call on all cores, and is not
charged for choosing one within the limits. Contenders take turns, and each keeps its best time.
"""

import functools
import os
import sys
import tempfile
import time
from collections.abc import Callable
from xml.etree import ElementTree

import jax
import numpy as np
import pytracik
import roboticstoolbox as rtb
import ssik
from common import ARMS, ROOT, Judge, arm, arrived, finite_limits, in_new_process, lineage, robot_file, timed, typical
from trac_ik import TracIK

import jaxik as jk

sys.path.append(str(ROOT))
from judges.arms import Eaik

GOALS = 100_000
EAIK_GOALS = 10_000
PEER_GOALS = 1000
TURNS = 3
Peer = Callable[[np.ndarray, np.ndarray], np.ndarray]  # a goal as a matrix, and as x y z qx qy qz qw


def toolbox(name: str, model: jk.Model) -> Peer:
    steps, limits = [], iter(np.transpose(finite_limits(model)))
    for link in lineage(model, ARMS[name]):
        steps.append(rtb.ET.SE3(jk.Pose(link.pos, link.quat).matrix()))
        if link.joint and link.joint.kind != "fixed":
            axis = int(np.abs(link.joint.axis).argmax())
            steps.append((rtb.ET.Rx, rtb.ET.Ry, rtb.ET.Rz)[axis](flip=link.joint.axis[axis] < 0, qlim=next(limits)))
    chain = rtb.ETS(steps).compile()
    # Its tolerance bounds half the squared error.
    return lambda matrix, _: next(iter(chain.ik_LM(matrix, slimit=100, tol=5e-9, k=0.1, method="chan")))


def trac_ik(name: str, model: jk.Model) -> Peer:
    solver = TracIK(model.frames[0], ARMS[name], str(robot_file(name)), epsilon=5e-5)  # for each component
    solver.joint_limits = lower, upper = finite_limits(model)
    return lambda _, pose: pytracik.ik(solver._ik_solver, (lower + upper) / 2, *pose)[1:]


def analytic(name: str, model: jk.Model) -> Peer:
    with tempfile.NamedTemporaryFile(suffix=".urdf") as plain:  # without the unused namespace that it takes for xacro
        ElementTree.parse(robot_file(name)).write(plain.name)
        solver = ssik.Manipulator.from_urdf(plain.name, base=model.frames[0], ee=ARMS[name])
    return lambda matrix, _: next((found.q for found in solver.solve(matrix, max_solutions=1)), ())


def one_by_one(peer: Peer, model: jk.Model, matrices: np.ndarray) -> tuple[list[float], np.ndarray]:
    """The seconds for each goal, and the answers."""
    goals = jk.Pose.from_matrix(matrices)
    times = []
    answers = []
    for matrix, pose in zip(matrices, np.c_[goals.pos, goals.quat[:, [1, 2, 3, 0]]].tolist(), strict=True):
        start = time.perf_counter()
        answer = peer(matrix, pose)
        times.append(time.perf_counter() - start)
        answers.append(answer if len(answer) == model.nq else model.home)
    return times, np.array(answers)


def all_at_once(eaik: Eaik, model: jk.Model, matrices: np.ndarray) -> tuple[list[float], np.ndarray]:
    """The mean seconds for a goal, and for each the exact branch that is furthest inside the limits."""
    goals = eaik.goals(matrices)
    seconds, found = timed(lambda: eaik.robot.IK_batched(goals, len(os.sched_getaffinity(0))))
    lower, upper = finite_limits(model)
    answers = []
    for branches in found:
        q = (branches.Q - (lower + upper) / 2 + np.pi) % (2 * np.pi) - np.pi
        excess = (abs(q) - (upper - lower) / 2).max(-1) + 10 * np.asarray(branches.is_LS)
        answers.append(q[excess.argmin()] + (lower + upper) / 2 if len(q) else model.home)
    return [seconds / len(goals)], np.array(answers)


def compare(name: str) -> None:
    model = arm(name)
    frame = ARMS[name]
    judge = Judge(name, model)
    uniform = np.random.default_rng(0).uniform(*finite_limits(model), (GOALS, model.nq))
    matrices = judge.poses(judge.configurations(uniform), [frame])
    goals = jk.Pose.from_matrix(matrices[:, 0])
    on_device = jax.device_put(goals)

    def right(q: np.ndarray) -> np.ndarray:
        configurations = judge.configurations(q)
        return arrived(judge.poses(configurations, [frame]), matrices[: len(q)]) & judge.within_limits(configurations)

    def ours() -> jk.Solution:
        return jk.solve(model, jk.Reach(frame, pose=on_device))

    peers = {
        label: functools.partial(one_by_one, make(name, model), model, matrices[:PEER_GOALS, 0])
        for label, make in (("ik_LM", toolbox), ("TRAC-IK", trac_ik), ("ssik", analytic))
    }
    if model.nq == 6 and (eaik := Eaik(model, frame)).robot.hasKnownDecomposition():
        peers["EAIK"] = functools.partial(all_at_once, eaik, model, matrices[:EAIK_GOALS, 0])
    runs = {label: [] for label in peers}
    each = np.inf
    for _ in range(TURNS):
        each = min(each, typical(ours) / GOALS)
        for label, peer in peers.items():
            if sum(sum(times) for times, _ in runs[label]) < 2:  # seconds: a slow peer has had its turn
                runs[label].append(peer())

    print(f"\n{name}: {model.nq} joints")
    result = ours()
    verdicts = right(result.q)
    claimed = np.asarray(result.success)
    print(
        f"  jaxik    success {(verdicts & claimed).mean():8.3%}  mean {1e6 * each:7.3f} us  "
        f"{result.iterations.mean():.2f} steps  false successes {(claimed & ~verdicts).sum()}"
    )
    for label in peers:
        times, answers = min(runs[label], key=lambda run: sum(run[0]))
        print(
            f"  {label:8} success {right(answers).mean():8.3%}  mean {1e6 * np.mean(times):7.1f} us  "
            f"{np.mean(times) / each:.0f} times jaxik's",
            flush=True,
        )
    if name == "panda":
        medians = {label: min(np.median(times) for times, _ in runs[label]) for label in peers}
        single_calls(model, frame, goals[:PEER_GOALS], min(medians.values()))


def single_calls(model: jk.Model, frame: str, goals: jk.Pose, peer: float) -> None:
    def plain(pose: jk.Pose) -> jax.Array:
        return jk.solve(model, jk.Reach(frame, pose=pose)).q

    for label, function, poses in [
        ("one jitted solve", jax.jit(plain), [jax.device_put(pose) for pose in goals]),
        ("one plain call with NumPy inputs", plain, list(goals)),
    ]:
        median = np.median([timed(function, pose)[0] for pose in poses])
        print(f"  {label}: median {1e6 * median:.0f} us, against the fastest peer's {1e6 * peer:.0f} us")


MILLION = """
import jaxik as jk
from common import load
arm = load("panda")
goals = jk.fk(arm, jk.sample(arm, 0, 1_000_000), "panda_hand_tcp")
print(jk.solve(arm, jk.Reach("panda_hand_tcp", pose=goals)).success.mean())
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""

if __name__ == "__main__":
    for chosen in sys.argv[1:] or ARMS:
        compare(chosen)
    if not sys.argv[1:]:
        success, kilobytes = in_new_process(MILLION)
        print(f"\nA million goals: success {success:.4%}, peak memory of the whole process {kilobytes / 1e3:.0f} MB")
