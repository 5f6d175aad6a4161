"""Several tasks at once, beside pink: a humanoid's feet and hands, five fingertips, and two arms holding one object.

    python benchmarks/whole_body.py [CASE ...]

Goals are the poses of joint values from the middle half of each range. Success is 0.1 mm and 1 mrad inside the limits,
judged by Pinocchio in float64. Both solvers start from `home`. jaxik solves 10,000 goals in one call; pink iterates its
QP step on the first 100, until the same tolerances hold or for 100 steps. Each time is the best of
seven rounds, in which the two take turns.
"""

import dataclasses
import sys

import jax
import numpy as np
import pink
import pinocchio as pin
from common import ROUNDS, TOLERANCE, Judge, arrived, load, timed, typical

import jaxik as jk

GOALS, PEER_GOALS = 10_000, 100


@dataclasses.dataclass
class Case:
    robot: str
    frames: list[str]
    floating: bool = False
    orientation: bool = True
    balance: bool = False  # also place the centre of mass
    held: bool = False  # the second frame's goal is given relative to the first


LIMBS = ["left_ankle_roll_link", "right_ankle_roll_link", "left_rubber_hand", "right_rubber_hand"]
CASES = {
    "g1": Case("g1_29dof_rev_1_0", LIMBS, floating=True),
    "g1_com": Case("g1_29dof_rev_1_0", LIMBS, floating=True, balance=True),
    "hand": Case(
        "alex_psyonic_hands",
        [f"Left_{finger}_L2" for finger in ("index", "middle", "ring", "pinky", "thumb")],
        orientation=False,
    ),
    "two_arms": Case("baxter", ["left_gripper", "right_gripper"], held=True),
}


def tasks_for(case: Case, goals: jk.Pose, centres: np.ndarray) -> list:
    tasks = [
        jk.Reach(frame, goals.pos[..., i, :], goals.quat[..., i, :] if case.orientation else None)
        for i, frame in enumerate(case.frames)
    ]
    if case.held:
        tasks[1] = jk.Reach(case.frames[1], pose=goals[..., 1], relative_to=case.frames[0])
    return tasks + [jk.CenterOfMass(centres)] * case.balance


def seen(case: Case, poses: np.ndarray) -> np.ndarray:
    """World poses as the case's tasks see them."""
    return np.stack([poses[:, 0], np.linalg.inv(poses[:, 0]) @ poses[:, 1]], 1) if case.held else poses


def with_pink(case: Case, judge: Judge, goals: np.ndarray, centre: np.ndarray, start: np.ndarray) -> np.ndarray:
    robot, turn = judge.robot, 0.3 * case.orientation
    tasks = [pink.FrameTask(frame, 1.0, turn, lm_damping=0.04) for frame in case.frames]
    if case.held:
        tasks[1] = pink.tasks.RelativeFrameTask(case.frames[1], case.frames[0], 1.0, turn, lm_damping=0.04)
    for task, goal in zip(tasks, goals, strict=True):
        task.set_target(pin.SE3(goal))
    if case.balance:
        tasks.append(pink.tasks.ComTask(1.0, lm_damping=0.04))
        tasks[-1].set_target(centre)
    state = pink.Configuration(robot, judge.data, start, copy_data=False)
    limits = [pink.limits.ConfigurationLimit(robot)]
    for _ in range(100):
        errors = (task.compute_error(state) for task in tasks)
        if all(
            np.linalg.norm(e[:3]) < TOLERANCE[0] and turn * np.linalg.norm(e[3:]) < 0.3 * TOLERANCE[1] for e in errors
        ):
            break
        state.integrate_inplace(
            pink.solve_ik(state, tasks, 1.0, "quadprog", damping=1e-5, limits=limits, safety_break=False), 1.0
        )
    return state.q


def compare(name: str, case: Case) -> None:
    model = load(case.robot, floating_base=case.floating, mimics=False)
    judge = Judge(case.robot, model, case.floating)
    lower, upper = np.where(np.isfinite(model.lower), [model.lower, model.upper], model.home)
    truth = judge.configurations(
        lower + (upper - lower) * np.random.default_rng(0).uniform(0.25, 0.75, (GOALS, model.nq))
    )
    matrices, centres = seen(case, judge.poses(truth, case.frames)), judge.centres(truth)

    def right(q: np.ndarray) -> np.ndarray:
        balanced = np.linalg.norm(judge.centres(q) - centres[: len(q)], axis=-1) <= TOLERANCE[0]
        there = arrived(seen(case, judge.poses(q, case.frames)), matrices[: len(q)], case.orientation)
        return there & judge.within_limits(q) & (balanced | (not case.balance))

    goals, start = jk.Pose.from_matrix(matrices), judge.configurations(model.home)[0]
    tasks = jax.device_put(tasks_for(case, goals, centres))
    first, result = timed(jk.solve, model, tasks)
    verdicts, claimed = right(judge.configurations(result.q)), np.asarray(result.success)
    single = jax.jit(lambda goals, centre: jk.solve(model, tasks_for(case, goals, centre)).q)

    rounds = []
    for _ in range(ROUNDS):
        runs = [timed(with_pink, case, judge, matrices[i], centres[i], start) for i in range(PEER_GOALS)]
        times, answers = map(np.array, zip(*runs, strict=True))
        solved = right(answers)
        each = typical(jk.solve, model, tasks, repeats=3) / GOALS
        alone = np.median([timed(single, *jax.device_put((goals[i], centres[i])))[0] for i in range(PEER_GOALS)])
        rounds.append((times[solved].mean(), np.median(times[solved]), each, alone))
    mean, median, each, alone = np.min(rounds, 0)

    print(f"\n{name}: {model.nv} coordinates")
    print(
        f"  pink   success {solved.mean():8.2%}  "
        f"over its successes: mean {1e3 * mean:.2f} ms, median {1e3 * median:.2f} ms"
    )
    print(
        f"  jaxik  success {(verdicts & claimed).mean():8.2%}  "
        f"false successes {(claimed & ~verdicts).sum()}  {result.iterations.mean():.1f} steps a goal"
    )
    print(
        f"         in a batch {1e6 * each:.1f} us, {mean / each:.0f} times pink; "
        f"alone {1e6 * alone:.0f} us, {median / alone:.0f} times; first solve {first:.1f} s"
    )


if __name__ == "__main__":
    for chosen in sys.argv[1:] or CASES:
        compare(chosen, CASES[chosen])
