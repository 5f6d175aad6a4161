"""Hard use of retargeting onto the G1, judged in MuJoCo, and of fitting a skeleton to points.

A fault is a number that is not finite, a broken limit of position or speed, a poor result that gives no warning, or a
fit that is further from the truth than its points were. A refusal with a `JaxikError` is none.
"""

import warnings

import mujoco
import nasty
import numpy as np
from common import load
from nasty import Findings, found

import jaxik as jk
from jaxik import character
from judges import imitation
from judges.twin import Twin

WALK = character.walk(seconds=2, rate=30)
DEEP = 0.01  # [m] in the floor or in itself, over which more than one key in 50 must give a warning


def nasty_clip(rng: np.random.Generator, kind: int) -> jk.Clip:
    """The walk with one kind of fault in its capture."""
    times = np.array(WALK.times)
    q = np.array(WALK.q, float)
    middle = len(q) // 2
    match kind % 10:
        case 0:  # far too fast or slow, at uneven times
            times = np.cumsum(rng.uniform(0.1, 2, len(q))) * 10 ** rng.uniform(-4, 0)
        case 1:  # far from the origin
            q[:, :3] += rng.normal(size=3) * 10 ** rng.uniform(1, 4)
        case 2:  # a leap between two keys
            q[middle:, :3] += rng.normal(size=3) * 10 ** rng.uniform(-1, 2)
        case 3:  # jitter
            q[:, 7:] += rng.normal(size=q[:, 7:].shape) * 10 ** rng.uniform(-2, 0)
        case 4:  # a sweep through poses that nobody could take
            q[:, 7:] = np.linspace(*nasty.nasty_configurations(WALK.model, rng, 2)[:, 7:], len(q))
        case 5:  # tumbling
            q[:, 3:7] = jk.rotations.about(jk.rotations.normalize(rng.normal(size=3)), np.linspace(0, 7, len(q)))
        case 6:  # standing with every limb straight
            q[:] = WALK.model.home
        case 7:  # lost keys
            q[rng.integers(len(q), size=4), rng.integers(q.shape[1], size=4)] = rng.choice([np.nan, np.inf])
        case 8:  # next to no keys
            times, q = (x[middle : middle + 1 + kind // 10 % 3] for x in (times, q))
        case 9:  # another unit
            scale = 10 ** rng.uniform(-3, 3)
            q[:, :3] *= scale
            return jk.Clip(character.scaled(WALK.model, scale), times, q)
    return jk.Clip(WALK.model, times, q)


def depths(qpos: np.ndarray) -> np.ndarray:
    model = imitation.g1()
    data = mujoco.MjData(model)
    deepest = []
    for data.qpos in qpos:
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        deepest.append(-data.contact.dist.min(initial=0))
    return np.array(deepest)


def retargeting(rng: np.random.Generator, count: int) -> Findings:
    retargeter = character.Retargeter.of(WALK, load("g1_29dof_rev_1_0"))
    robot = retargeter.robot
    lower, upper = imitation.g1().jnt_range[1:].T
    for kind in range(count):
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                result = retargeter.run(nasty_clip(rng, kind))
        except jk.JaxikError:
            yield "refused", ()
            continue
        warned = any("poorly" in str(warning.message) for warning in caught)
        qpos = imitation.qpos_of(result.clip)
        steps = abs(np.diff(np.asarray(result.clip.q, float)[:, 7:], axis=0))
        allowed = 1.001 * np.diff(result.clip.times)[:, None] * robot.max_velocity[6:] + 1e-6
        finite = np.isfinite(qpos).all()
        faults = found(
            not_finite=not finite,
            position_limit=((qpos[:, 7:] < lower) | (qpos[:, 7:] > upper)).any(),
            velocity_limit=(steps > allowed).any(),
            penetrates_in_silence=finite and not warned and (depths(qpos) > DEEP).mean() > 0.02,
            stray_warning=any(not issubclass(warning.category, jk.JaxikWarning) for warning in caught),
        )
        yield "warned of" if warned else "played", faults


def fitting(rng: np.random.Generator, count: int) -> Findings:
    """Points in any unit and far from the origin, exact or noisy, still or moving, with gaps and doubled points."""
    parents = {"pelvis": None, "torso": "pelvis", "head": "torso"}
    for side in imitation.SIDES:
        parents |= {f"{side}_thigh": "pelvis", f"{side}_shin": f"{side}_thigh", f"{side}_foot": f"{side}_shin"}
    walking = np.stack([Twin(WALK.model).poses(WALK.q, name)[:, :3, 3] for name in parents], 1)
    for _ in range(count):
        scale = 10 ** rng.uniform(-3, 3)
        noise = scale * rng.choice([0, 1e-6, 0.003, 0.02])
        truth = walking[np.arange(rng.choice([12, 30, len(walking)])) * (rng.random() > 0.2)]
        truth[:, 2] = truth[:, rng.choice([1, 2, 2, 2])]
        truth = scale * (truth + rng.choice([0, 100]) * rng.normal(size=3))
        seen = truth + noise * rng.normal(size=truth.shape)
        seen[rng.random(seen.shape[:2]) < rng.choice([0, 0.1])] = rng.choice([np.nan, np.inf])
        gap = slice(rng.choice([0, len(seen) // 2, len(seen) - len(seen) // 4]), None)
        seen[gap][: len(seen) // 4, rng.choice([slice(0), slice(1), slice(5, 6), slice(None)])] = np.nan
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                clip = character.fit_skeleton(dict(zip(parents, seen.swapaxes(0, 1), strict=True)), parents, 30)
        except jk.JaxikError:
            yield "refused", ()
            continue
        except np.linalg.LinAlgError:
            yield "crashed", ["singular system"]
            continue
        twin = Twin(clip.model)
        misses = np.linalg.norm(np.stack([twin.poses(clip.q, name)[:, :3, 3] for name in parents], 1) - truth, axis=-1)
        faults = found(
            not_finite=not np.isfinite(misses).all(),
            worse_than_its_points=misses[np.isfinite(seen).all(-1)].mean() > 2 * noise + 0.005 * scale,
            flies_off_in_a_gap=misses.max() > scale,
            stray_warning=any(not issubclass(warning.category, jk.JaxikWarning) for warning in caught),
        )
        yield "fitted", faults


if __name__ == "__main__":
    nasty.main(__doc__, {fitting: 60, retargeting: 30})
