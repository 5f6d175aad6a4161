"""Goals that cannot all be met, every branch, the nearest solution and a posture, beside the first release.

    python benchmarks/real_work.py [--rounds 2] [CASE:ARM ...]

The release and this tree take turns in processes of their own, on the same goals, and each keeps its best time. Every
success is judged by Pinocchio. "Lost" counts the goals that only the release met, and "worse" the failures whose error
is over a tenth above the release's. For a box and for branches the fastest peer runs too: EAIK on six joints, and else
ik_LM, on the first 300 goals.
"""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from common import ARMS, ROOT, Judge, arm, arrived, finite_limits, in_new_process, released, timed

import jaxik as jk

PEER_GOALS = 300
USUAL = [
    *(f"reachable:{name}" for name in ARMS),
    *(f"box:{name}" for name in ("panda", "xarm7", "ur5_robot", "z1", "talos_left_arm")),
    *("branches:ur5_robot", "branches:z1", "nearest:panda", "posture:panda"),
]
COUNTS = {"reachable": 100_000, "box": 20_000, "branches": 2000, "nearest": 2000, "posture": 20_000}
Solver = Callable[[jk.Model, jk.Reach, jax.Array], jk.Solution]
SOLVERS: dict[str, Solver] = {
    "reachable": lambda model, task, _: jk.solve(model, task),
    "box": lambda model, task, _: jk.solve(model, task),
    "branches": lambda model, task, _: jk.solve_many(model, task, 8),
    "nearest": lambda model, task, near: jk.solve_nearest(model, task, near),
    "posture": lambda model, task, _: jk.solve(model, [task, jk.Posture(model.home)]),
}


def problems(case: str, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The goals (count, 4, 4), and configurations to be near.

    Goals are the poses of uniform joint values. For "box" they lie uniformly in the box that holds 98% of those along
    each axis, at any orientation.
    """
    model = arm(name)
    judge = Judge(name, model)
    random = np.random.default_rng(0)
    q, near = random.uniform(*finite_limits(model), (2, COUNTS[case], model.nq))
    matrices = judge.poses(judge.configurations(q), [ARMS[name]])[:, 0]
    if case == "box":
        pos = random.uniform(*np.quantile(matrices[:, :3, 3], [0.01, 0.99], axis=0), (len(q), 3))
        matrices = jk.Pose(pos, jk.rotations.normalize(random.normal(size=(len(q), 4)))).matrix()
    return matrices, near


def run(case: str, name: str, folder: str, label: str) -> None:
    """Print the best seconds for a goal, and save the solutions."""
    model = arm(name)
    with np.load(Path(folder, "problems.npz")) as saved:
        task, near = jax.device_put((jk.Reach(ARMS[name], pose=jk.Pose.from_matrix(saved["goals"])), saved["near"]))
    _, found = timed(SOLVERS[case], model, task, near)
    times = []
    while len(times) < 2 or sum(times) < 1:
        times.append(timed(SOLVERS[case], model, task, near)[0])
    np.savez(
        Path(folder, label), q=found.q, success=found.success, error=np.linalg.norm(found.errors[..., 0, :], axis=-1)
    )
    print(min(times) / len(near))


def peer(case: str, name: str, goals: np.ndarray) -> tuple[str, float] | None:
    """The fastest peer for this work, and its seconds for a goal."""
    from ik import Eaik, one_by_one, toolbox  # which the processes that are timed do without

    model = arm(name)
    if case in ("box", "branches") and model.nq == 6:
        eaik = Eaik(model, ARMS[name])
        poses = eaik.goals(goals)
        threads = len(os.sched_getaffinity(0))
        return "EAIK", min(timed(lambda: eaik.robot.IK_batched(poses, threads))[0] for _ in range(7)) / len(goals)
    if case == "box":
        return "ik_LM", np.mean(one_by_one(toolbox(name, model), model, goals[:PEER_GOALS])[0])
    return None


def false_successes(name: str, goals: np.ndarray, q: np.ndarray, success: np.ndarray) -> int:
    judge = Judge(name, arm(name))
    configurations = judge.configurations(q[success])
    right = arrived(judge.poses(configurations, [ARMS[name]]), goals[success.nonzero()[0], None])
    return int((~(right & judge.within_limits(configurations))).sum())


def compare(case: str, name: str, release: Path, rounds: int) -> None:
    goals, near = problems(case, name)
    np.savez(release / "problems", goals=goals, near=near)

    def measured(label: str, tree: Path) -> float:
        return in_new_process(f"from real_work import run; run{(case, name, str(release), label)}", tree=tree)[0]

    before, now = np.min([[measured("old", release), measured("new", ROOT)] for _ in range(rounds)], 0)
    old = dict(np.load(release / "old.npz"))
    new = dict(np.load(release / "new.npz"))
    line = f"{case}:{name}".ljust(26) + f"{1e6 * now:7.3f} us, {before / now:5.1f} times the release's speed"
    if fastest := peer(case, name, goals):
        line += f", {fastest[1] / now:.1f} times {fastest[0]}'s"
    line += f"; {false_successes(name, goals, new['q'], new['success'])} false"
    if case == "branches":
        line += f"; {new['success'].sum(1).mean():.3f} for a goal, against {old['success'].sum(1).mean():.3f}"
    else:
        line += f"; {new['success'].mean():.2%} met, {(old['success'] & ~new['success']).sum()} lost of {len(goals)}"
    if case == "box":
        line += f"; {(new['error'] > 1.1 * old['error'] + 1e-3)[~new['success']].mean():.1%} worse"
    if case == "nearest":
        further = np.linalg.norm(new["q"] - near, axis=-1) - np.linalg.norm(old["q"] - near, axis=-1)
        line += f"; {(further > 0.01).mean():.1%} further and {(further < -0.01).mean():.1%} nearer"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE:ARM", help=f"{', '.join(COUNTS)}; {', '.join(ARMS)}")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    with released() as release:
        for chosen in args.cases or USUAL:
            case, _, name = chosen.partition(":")
            if case not in COUNTS or name not in ARMS:
                sys.exit(f"no {chosen}: name one of {', '.join(COUNTS)}, a colon, and one of {', '.join(ARMS)}")
            compare(case, name, release, args.rounds)


if __name__ == "__main__":
    main()
