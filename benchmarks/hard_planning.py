"""Hard use of `plan`, `optimize` and `follow` in float32. Each success is judged at dense samples in float64.

A fault is a success that breaks a limit, its margin, its ends or its tasks, or holds a number that is not finite; or a
bad item of a batch that passes, or that harms the others. Many problems have no solution, so failing is no fault.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import nasty
import numpy as np
from nasty import SPOILT, Findings, clutter, found, nasty_configurations, outcome, scene_of, spoilt
from scipy.spatial.transform import Rotation, Slerp

import jaxik as jk
from jaxik import collision, trajectory
from jaxik.trajectory import Plan
from judges import motions
from judges.motions import Demands
from judges.twin import Twin, as_pose, errors, placement

ARM = jk.robots.panda()
TOOL = "panda_hand_tcp"
EFFORT = {"rounds": 2}  # so that the hopeless problems end soon
SHARES = np.linspace(0, 1, motions.SAMPLES + 7)  # as many as the judge takes, which spares a compile


class Problems:
    """Starts, goals and clutter between them, from which most ends are clear. A third of the moves are tiny or none."""

    def __init__(self, model: jk.Model, tool: str, rng: np.random.Generator, count: int) -> None:
        self.model = model
        self.twin = Twin(model)
        self.body = collision.Body.from_model(model)
        ends = nasty_configurations(model, rng, 8 * count)
        ends = ends[self.twin.clearances(ends, self.body.checks, ()) > 0.02]
        self.start, far = ends[:count], ends[count : 2 * count]
        step = rng.normal(size=(count, model.nv)) * rng.choice([0, 1e-7, 1e-4, 1e-2], (count, 1))
        close = np.clip(jk.integrate(model, self.start, step), model.lower, model.upper)
        self.goal = np.where(rng.random((count, 1)) < 1 / 3, np.where(step.any(1)[:, None], close, self.start), far)
        self.margin = rng.choice([0, 0.001, 0.015], count)
        self.obstacles = []
        for pair in np.stack([self.start, self.goal], 1):
            tries = [clutter(rng, self.twin.poses(pair, tool)[:, :3, 3].mean(0)) for _ in range(4)]
            self.obstacles.append(
                max(tries, key=lambda own: self.twin.clearances(pair, self.body.checks, own).min() > 0)
            )
        self.scene = stacked([scene_of(own) for own in self.obstacles])
        self.limits = {
            "max_velocity": limits(rng, count, model, -1.5, 1),
            "max_acceleration": limits(rng, count, model, -1, 3),
        }

    def demands(self, i: int, **changes: Any) -> Demands:
        own = {name.removeprefix("max_"): limit[i] for name, limit in self.limits.items()}
        world = {"checks": self.body.checks, "obstacles": self.obstacles[i], "margin": self.margin[i]}
        return Demands(self.start[i], self.goal[i], **own, **world)._replace(**changes)

    def plan(self, goal: Any, **options: Any) -> Plan:
        options = {"scene": self.scene, "margin": self.margin, **self.limits, **EFFORT, **options}
        return jax.device_get(trajectory.plan(self.model, spoilt(self.start), goal, self.body, **options))

    def judged(
        self, plans: Sequence[Plan] | Plan, more: Callable[[int], Sequence[str]] = lambda i: (), **changes: Any
    ) -> Findings:
        """With these `changes` to the demands, each None or a sequence, and `more` faults of each success."""
        for i in range(len(self.start)):
            faults = found(wrong_about_validity=(plans[i].status == jk.Status.INVALID) != (i < SPOILT))
            if plans[i].success:
                demands = self.demands(i, **{name: x if x is None else x[i] for name, x in changes.items()})
                faults += [*motions.faults(self.model, self.twin, plans[i].trajectory, demands), *more(i)]
            yield outcome(plans[i].status), faults


def stacked(items: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *own: np.stack(own), *items)


def limits(rng: np.random.Generator, count: int, model: jk.Model, least: float, most: float) -> np.ndarray:
    """(count, nv), between these powers of ten, and up to tenfold apart in one problem."""
    return 10 ** (rng.uniform(least, most, (count, 1)) + rng.uniform(-0.5, 0.5, (count, model.nv)))


def jerk_and_torque(rng: np.random.Generator, count: int) -> Findings:
    problems = Problems(ARM, TOOL, rng, count)
    payload = jk.Payload(TOOL, 2.0, [0.02, 0, 0.05])
    problems.twin = Twin(ARM, [jk.Link("payload", TOOL, mass=payload.mass, com=payload.com)])
    problems.limits["max_jerk"] = limits(rng, count, ARM, -1, 5)
    problems.limits["max_effort"] = ARM.max_effort * rng.uniform(0.5, 1, (count, 1))
    yield from problems.judged(problems.plan(problems.goal, payload=payload))


def in_motion(rng: np.random.Generator, count: int) -> Findings:
    """Joints start at up to their limits of speed and acceleration, while a plate tumbles past at up to 30 m/s."""
    problems = Problems(ARM, TOOL, rng, count)
    problems.limits = {
        "max_velocity": limits(rng, count, ARM, 0, 1),
        "max_acceleration": limits(rng, count, ARM, 0.5, 2),
    }
    problems.limits["max_jerk"] = limits(rng, count, ARM, 2, 4)
    shares = rng.uniform(-1.1, 1.1, (2, count, ARM.nv)).clip(-1, 1) * rng.choice([0, 1e-4, 0.3, 1], (2, count, 1))
    velocity = shares[0] * np.minimum(problems.limits["max_velocity"], ARM.max_velocity)
    acceleration = shares[1] * problems.limits["max_acceleration"]
    plate = jk.Shape("box", [0.002, 0.2, 0.3], [0.1, 0, 0])
    times = np.cumsum(10 ** rng.uniform(-1.3, 0.3, (count, 3)), 1)
    middle = problems.twin.poses((problems.start + problems.goal) / 2, TOOL)[:, None, :3, 3]
    pos = middle + np.array([[1.5], [0], [-1.5]]) * jk.rotations.normalize(rng.normal(size=(count, 1, 3)))
    quat = jk.rotations.normalize(rng.normal(size=(count, 3, 4)))

    def carried(i: int, t: np.ndarray) -> list[list[Any]]:
        turns = Slerp(times[i], Rotation.from_quat(quat[i], scalar_first=True))(t.clip(times[i, 0], times[i, -1]))
        places = np.transpose([np.interp(t, times[i], x) for x in pos[i].T])
        return [list(map(placement, places, turns.as_quat(scalar_first=True)))]

    world = {"obstacles": [[plate, *own] for own in problems.obstacles]}
    world["carried"] = [functools.partial(carried, i) for i in range(count)]
    earlier = trajectory.Trajectory.line(problems.goal[::-1], problems.goal)  # which began elsewhere
    for _ in range(2):
        scene = [problems.scene, trajectory.Moving(scene_of([plate]), times, pos, quat)]
        launch = {"start_velocity": velocity, "start_acceleration": acceleration}
        plans = problems.plan(problems.goal, scene=scene, initial=earlier, **launch)
        yield from problems.judged(plans, **launch, **world)
        # Each success is planned again: at once, on its way, in its last moment, or after its end.
        earlier = plans.trajectory
        for i in np.flatnonzero(plans.success):
            now = rng.choice([0, rng.random(), rng.random(), 0.999, 1.1]) * float(earlier[i].duration)
            _, problems.start[i], velocity[i], acceleration[i] = earlier[i].sample(now)
            times[i] -= now


def grasping(rng: np.random.Generator, count: int) -> Findings:
    """Among the grasps are doubles, and one out of reach. Straight moves are of 0 to 15 cm."""
    problems = Problems(ARM, TOOL, rng, count)
    twin = problems.twin
    grasps = twin.poses(nasty_configurations(ARM, rng, 5) / 2 + ARM.home / 2, TOOL)[[0, 1, 2, 3, 4, 4]]
    grasps[1, 0, 3] += 5
    moves = rng.normal(size=(2, count, 3))
    lift, reach = jk.rotations.normalize(moves) * rng.choice([0, 1e-4, 0.03, 0.15], (2, count, 1))
    straight = {"retreat": trajectory.Straight(TOOL, lift, axes="world"), "approach": trajectory.Straight(TOOL, reach)}
    goal = trajectory.AnyOf(jk.Reach(TOOL, pose=as_pose(grasps)), cost=rng.uniform(0, 3, 6))
    plans = problems.plan(goal, **straight)

    def strays(poses: np.ndarray, move: np.ndarray) -> bool:
        """Whether `poses` turn, or stray from a `move` from the first or go back on it, before they are at its end."""
        length = np.linalg.norm(move)
        offsets = poses[:, :3, 3] - poses[0, :3, 3]
        along = offsets @ move / (length or 1)
        during = slice(max(np.append(along >= length - 1.1e-3, True).argmax(), 1))
        across = np.linalg.norm(offsets - np.maximum(along, 0)[:, None] * move / (length or 1), axis=1)
        return across[during].max() > 1.1e-3 or errors(poses[during], poses[0])[1].max() > 5e-3

    def more(i: int) -> list[str]:
        poses = twin.poses(motions.sampled(plans[i].trajectory, SHARES)[1], TOOL)
        distance, angle = errors(poses[-1], grasps[plans.choice[i]])
        return found(
            missed_grasp=distance > 1e-4 or angle > 1e-3,
            crooked_retreat=strays(poses, lift[i]),
            crooked_approach=strays(poses[::-1], -poses[-1, :3, :3] @ reach[i]),
        )

    yield from problems.judged(plans, more, end=None)


def ball_and_free(rng: np.random.Generator, count: int) -> Findings:
    """A flying body with a limb on a ball joint. Some goals are half a turn away, or have the other sign."""
    limb = jk.Shape("capsule", [0.03, 0.3], [0, 0, 0.25])
    links = [
        jk.Link("body", None, jk.Joint("flight", "free", lower=-1, upper=1), shapes=[jk.Shape("sphere", [0.1])]),
        jk.Link("limb", "body", jk.Joint("socket", "ball"), [0.1, 0, 0], shapes=[limb]),
    ]
    problems = Problems(jk.Model.from_links(links), "limb", rng, count)
    problems.goal[::5, 7:] = jk.rotations.multiply(problems.start[::5, 7:], [0, 1, 0, 0])
    problems.goal[::2, 3:] *= -1
    problems.limits["max_jerk"] = limits(rng, count, problems.model, 0, 4)
    yield from problems.judged(problems.plan(problems.goal))


def differential_drive(rng: np.random.Generator, count: int) -> Findings:
    wheels = jk.Joint("wheels", "planar", lower=[-2, -2, -7], upper=[2, 2, 7])
    problems = Problems(
        jk.Model.from_links([jk.Link("base", None, wheels, shapes=[jk.Shape("box", [0.5, 0.3, 0.4])])]),
        "base",
        rng,
        count,
    )
    plans = problems.plan(problems.goal, differential_drive="wheels")

    def more(i: int) -> list[str]:
        """It may slide by a hundredth of its way, and a millimetre."""
        q = motions.sampled(plans[i].trajectory, SHARES)[1]
        steps = np.diff(q[:, 0] + 1j * q[:, 1]) * np.exp(-1j * (q[1:, 2] + q[:-1, 2]) / 2)
        return found(slides=abs(steps.imag).sum() > 0.01 * abs(steps).sum() + 1e-3)

    yield from problems.judged(plans, more)


def given_duration(rng: np.random.Generator, count: int) -> Findings:
    """`optimize` through a point at half time, in 10 ms to 1,000 s."""
    problems = Problems(ARM, TOOL, rng, count)
    problems.limits["max_effort"] = ARM.max_effort * rng.uniform(0.5, 1, (count, 1))
    duration = 10 ** rng.choice([-2, 0, 0.5, 1, 1.5, 3], count)
    stops = problems.twin.poses((problems.start + problems.goal) / 2, TOOL)[:, :3, 3] + rng.normal(0, 0.02, (count, 3))
    line = trajectory.Trajectory.line(problems.start, problems.goal)
    options = {"at": {0.5: jk.Reach(TOOL, spoilt(stops))}, "duration": duration, "margin": problems.margin}
    plans = jax.device_get(trajectory.optimize(ARM, line, problems.body, problems.scene, **options, **problems.limits))

    def more(i: int) -> list[str]:
        t, q, *_ = motions.sampled(plans[i].trajectory, SHARES)
        miss = np.linalg.norm(problems.twin.poses(q[[len(q) // 2]], TOOL)[0, :3, 3] - stops[i])
        return found(missed_point=miss > 1e-4, wrong_duration=abs(t[-1] / duration[i] - 1) > 1e-4)

    yield from problems.judged(plans, more)


def following(rng: np.random.Generator, count: int) -> Findings:
    """Five poses from the start towards the goal, through whatever singular poses lie between. Some are doubled."""
    problems = Problems(ARM, TOOL, rng, count)
    problems.limits["max_jerk"] = limits(rng, count, ARM, 0, 4)
    shares = np.cumsum(rng.choice([0, 0.02, 0.05, 0.1], (count, 5, 1)) * (np.arange(5) > 0)[:, None], 1)
    q = problems.start[:, None] + shares * (problems.goal - problems.start)[:, None]
    ways = problems.twin.poses(q.reshape(-1, ARM.nq), TOOL).reshape(count, 5, 4, 4)
    plans = []
    for i, (pos, quat) in enumerate(zip(spoilt(ways[..., :3, 3]), as_pose(ways).quat, strict=True)):
        options = {name: limit[i] for name, limit in problems.limits.items()} | {"margin": problems.margin[i]}
        world = problems.body, scene_of(problems.obstacles[i])
        plans.append(trajectory.follow(ARM, problems.start[i], jk.Reach(TOOL, pos, quat), *world, spans=48, **options))

    def more(i: int) -> list[str]:
        poses = problems.twin.poses(motions.sampled(plans[i].trajectory, SHARES)[1], TOOL)
        distance, angle = errors(poses[-1], ways[i, -1])
        spans = np.diff(ways[i, :, :3, 3], axis=0)
        offsets = poses[:, None, :3, 3] - ways[i, :-1, :3, 3]
        along = (np.vecdot(offsets, spans) / np.maximum(np.vecdot(spans, spans), 1e-300)).clip(0, 1)
        astray = np.linalg.norm(offsets - along[..., None] * spans, axis=-1).min(1).max()
        return found(missed_end=distance > 1e-4 or angle > 1e-3, leaves_the_path=astray > 2.1e-3)

    yield from problems.judged(plans, more, end=None)


if __name__ == "__main__":
    cases = jerk_and_torque, in_motion, grasping, ball_and_free, differential_drive, given_duration, following
    nasty.main(__doc__, dict.fromkeys(cases, 60))
