"""Full-pose IK on five arms, beside Robotics Toolbox's ik_LM and TRAC-IK, both in C++.

    python benchmarks/ik.py [ARM ...]

Goals are the poses of uniform random joint values, and no start is given. Success is 0.1 mm and 1 mrad inside the
limits, judged by Pinocchio in float64. jaxik solves 100,000 goals in one call; the peers solve the first 1,000.
"""

import sys
import tempfile
import time
from collections.abc import Callable

import jax
import numpy as np
import pytracik
import roboticstoolbox as rtb
from common import Judge, arrived, in_new_process, load, robot_file, timed, typical
from trac_ik import TracIK

import jaxik as jk

ARMS = {
    "panda": "panda_hand_tcp",
    "ur5_robot": "tool0",
    "xarm7": "link_eef",
    "kinova": "j2s6s200_end_effector",
    "z1": "link06",
}
GOALS, PEER_GOALS = 100_000, 1000
Peer = Callable[[np.ndarray, np.ndarray], np.ndarray]  # a goal as a matrix, and as x y z qx qy qz qw


def lineage(model: jk.Model, frame: str | None) -> list[jk.Link]:
    link = next((link for link in model.links if link.name == frame), None)
    return [*lineage(model, link.parent), link] if link else []


def arm(name: str) -> jk.Model:
    """The arm without its fingers."""
    model = load(name)
    moving = {link.joint.name for link in lineage(model, ARMS[name]) if link.joint}
    return model.lock([joint for joint in model.joints if joint not in moving])


def finite_limits(model: jk.Model) -> tuple[np.ndarray, np.ndarray]:
    return np.nan_to_num(model.lower, neginf=-np.pi), np.nan_to_num(model.upper, posinf=np.pi)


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


def compare(name: str) -> None:
    model, frame = arm(name), ARMS[name]
    judge = Judge(name, model)
    matrices = judge.poses(
        judge.configurations(np.random.default_rng(0).uniform(*finite_limits(model), (GOALS, model.nq))), [frame]
    )
    goals = jk.Pose.from_matrix(matrices[:, 0])

    def right(q: np.ndarray) -> np.ndarray:
        configurations = judge.configurations(q)
        return arrived(judge.poses(configurations, [frame]), matrices[: len(q)]) & judge.within_limits(configurations)

    print(f"\n{name}: {model.nq} joints")
    means, medians = {}, {}
    for label, make in ("ik_LM", toolbox), ("TRAC-IK", trac_ik):
        peer, times, answers = make(name, model), [], []
        for matrix, pose in zip(
            matrices[:PEER_GOALS, 0], np.c_[goals.pos, goals.quat[:, [1, 2, 3, 0]]].tolist(), strict=False
        ):
            start = time.perf_counter()
            answer = peer(matrix, pose)
            times.append(time.perf_counter() - start)
            answers.append(answer if len(answer) == model.nq else model.home)
        means[label], medians[label] = np.mean(times), np.median(times)
        print(
            f"  {label:8} success {right(np.array(answers)).mean():8.3%}  "
            f"mean {1e6 * means[label]:7.1f} us  median {1e6 * medians[label]:6.1f} us"
        )
    faster = min(means, key=means.get)

    on_device = jax.device_put(goals)
    result = jk.solve(model, jk.Reach(frame, pose=on_device))
    each = typical(lambda: jk.solve(model, jk.Reach(frame, pose=on_device))) / GOALS
    verdicts, claimed = right(result.q), np.asarray(result.success)
    print(
        f"  jaxik    success {(verdicts & claimed).mean():8.3%}  "
        f"mean {1e6 * each:7.3f} us  false successes {(claimed & ~verdicts).sum()}"
    )
    print(
        f"           {result.iterations.mean():.1f} steps a goal; {means[faster] / each:.0f} times as fast as {faster}"
    )
    if name != "panda":
        return
    single = jax.jit(lambda pose: jk.solve(model, jk.Reach(frame, pose=pose)).q)
    for label, function, poses in [
        ("one jitted solve", single, [jax.device_put(pose) for pose in goals[:PEER_GOALS]]),
        (
            "one plain call with NumPy inputs",
            lambda pose: jk.solve(model, jk.Reach(frame, pose=pose)).q,
            list(goals[:PEER_GOALS]),
        ),
    ]:
        median = np.median([timed(function, pose)[0] for pose in poses])
        print(
            f"           {label}: median {1e6 * median:.0f} us, "
            f"{medians[faster] / median:.1f} times as fast as {faster}'s"
        )


START = """
import time, jax, numpy as np, jaxik as jk
from common import load
arm, start = load("panda"), time.perf_counter()
"""
FIRST = """
jk.solve(arm, jk.Reach("panda_hand_tcp", pos=[0.4, 0.1, 0.3], quat=[0, 1, 0, 0])).q.block_until_ready()
print(time.perf_counter() - start)
"""
MILLION = """
goals = jk.fk(arm, jk.sample(arm, 0, 1_000_000), "panda_hand_tcp")
print(jk.solve(arm, jk.Reach("panda_hand_tcp", pose=goals)).success.mean())
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def start_up() -> None:
    print(f"\nFirst Panda solve in a new process: {in_new_process(START + FIRST)[0]:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        cached = START + f"jk.keep_compiled({folder!r})" + FIRST
        print(f"  with a warm disk cache: {[in_new_process(cached) for _ in range(2)][1][0]:.2f} s")
    success, kilobytes = in_new_process(START + MILLION)
    print(f"A million goals: success {success:.4%}, peak memory of the whole process {kilobytes / 1e3:.0f} MB")


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ARMS:
        compare(chosen)
    if not sys.argv[1:]:
        start_up()
