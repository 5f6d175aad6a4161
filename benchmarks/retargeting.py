"""Captures retargeted onto the G1 at 50 Hz, beside the usual method: weighted frame tasks, solved by mink.

    python benchmarks/retargeting.py [FOLDER]

MuJoCo judges both on the robot's meshes. Both keep the same velocity limits, and avoid the floor and the robot itself.
mink is handed jaxik's reading of each clip for nothing: its floor, its scale, and the rotations of trunk and soles.
"""

import sys
import time
import warnings
from pathlib import Path

import mink
import mujoco
import numpy as np

import jaxik as jk
from jaxik.character import Retargeter
from jaxik.character.retargeting.sample import Sample
from jaxik.character.retargeting.source import read
from judges.imitation import LIMBS, RATE, SIDES, Verdict, g1, judge, person, qpos_of
from judges.retargeting import g1_path

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "motion"
CLIPS = {"walk": 1, "run": 0, "cartwheel": 0, "hop": 0, "jump_turn": 1}  # and their first keys, after any T-pose
COPIES = 8  # of each clip, in the folder that is timed
ITERATIONS = 4  # of mink for each frame, which end early once it has settled
MAX_VELOCITY = 15.0


def with_mink(samples: Sample, speeds: np.ndarray) -> np.ndarray:
    """The configurations that put the robot's joints on the person's, once those have the robot's proportions."""
    model = g1()
    configuration = mink.Configuration(model)
    names = np.array([[f"{side}_{name}_link" for limb in LIMBS for name in limb] for side in SIDES])
    rest = np.array([[configuration.data.body(name).xpos for name in side] for side in names])
    lengths = np.linalg.norm(np.diff(rest, axis=1), axis=-1)
    trunk = [mink.FrameTask(name, "body", cost, 10, lm_damping=1) for name, cost in (("pelvis", 30), ("torso_link", 0))]
    costs = {1: (10, 0), 2: (100, 10), 4: (10, 0), 5: (10, 0)}  # of knee, ankle, elbow and wrist
    limbs = {(s, i): mink.FrameTask(names[s, i], "body", *costs[i], lm_damping=1) for s in range(2) for i in costs}
    posture = mink.PostureTask(model, 0.3)
    posture.set_target(model.qpos0)
    geoms = list(range(model.ngeom))
    # mink's collision limit divides by dt what it then applies to a step, so it holds only with a dt of 1.
    steps = {model.joint(i + 1).name: speed / RATE / ITERATIONS for i, speed in enumerate(speeds)}
    limits = [
        mink.ConfigurationLimit(model),
        mink.CollisionAvoidanceLimit(model, [(geoms, geoms)], 0.85, 0.0005, collision_detection_distance=0.05),
        mink.VelocityLimit(model, steps),
    ]
    tasks = [*trunk, *limbs.values(), posture]
    keys = []
    for points, feet, turns in zip(samples.points * lengths[0, :2].sum(), samples.feet, samples.turns, strict=True):
        pelvis, chest = (mink.SO3(turn) for turn in turns[:2])
        base = points[:, 0].mean(0) - pelvis.apply(rest[:, 0].mean(0))
        waist = base + pelvis.apply(model.body("waist_roll_link").pos)
        for task, turn in zip(trunk, (pelvis, chest), strict=True):
            task.set_target(mink.SE3.from_rotation_and_translation(turn, base))
        for side in range(2):
            goals = {0: base + pelvis.apply(rest[side, 0])}
            goals[3] = waist + chest.apply(rest[side, 3] - model.body("waist_roll_link").pos)
            for i in costs:
                span = points[side, i] - points[side, i - 1]
                goals[i] = goals[i - 1] + span * lengths[side, i - 1] / np.linalg.norm(span)
                limbs[side, i].set_target(mink.SE3.from_rotation_and_translation(mink.SO3(feet[side]), goals[i]))
        if not keys:
            above = base + np.array([0, 0, 0.2])  # since the limit stops a collision, and cannot undo one
            configuration.update(np.concatenate([above, turns[0], model.qpos0[7:]]))
        for _ in range(ITERATIONS if keys else 100):
            velocity = mink.solve_ik(configuration, tasks, 1.0, "daqp", 0.1, limits=limits)
            configuration.integrate_inplace(velocity, 1.0)
            if abs(velocity).max() < 1e-3:
                break
        keys.append(configuration.q)
    return np.array(keys)


def main(folder: Path) -> None:
    warnings.simplefilter("ignore", jk.JaxikWarning)
    robot = jk.load(g1_path())
    joints = [robot.joints.index(g1().joint(i).name) for i in range(1, g1().njnt)]
    speeds = np.minimum(robot.max_velocity, MAX_VELOCITY)[joints]
    clips = {name: jk.load_clip(folder / f"{name}.bvh")[first:].resample(RATE) for name, first in CLIPS.items()}
    start = time.process_time()
    retargeter = Retargeter.of(clips["walk"], robot, max_velocity=MAX_VELOCITY)
    results = retargeter.run(list(clips.values()))
    print(
        f"The first call, with compiling: {time.process_time() - start:.0f} s of CPU time. MuJoCo {mujoco.__version__}"
    )

    def row(label: str, qpos: np.ndarray, clip: jk.Clip, times: np.ndarray) -> None:
        print(f"{label:18}" + "".join(f"{x:13.2f}" for x in judge(qpos, person(clip, times), speeds)), flush=True)

    print(f"{'':18}" + "".join(f"{name:>13}" for name in Verdict._fields))
    theirs = 0.0
    for (name, clip), result in zip(clips.items(), results, strict=True):
        row(name, qpos_of(result.clip), clip, clip.times)
        if result.report.too_fast.mean() > 0.05:
            slowed = retargeter.run(clip, slow=True)
            row(
                f"  slowed {slowed.clip.duration / clip.duration:.2f} x",
                qpos_of(slowed.clip),
                clip,
                slowed.source_times,
            )
        samples = read(clip, ("pelvis", "chest")).samples
        start = time.process_time()
        qpos = with_mink(samples, speeds)
        theirs += time.process_time() - start
        row("  mink", qpos, clip, clip.times)
    start = time.process_time()
    retargeter.run(list(clips.values()) * COPIES)
    ours = (time.process_time() - start) / COPIES
    keys = sum(len(clip.times) for clip in clips.values())
    print(f"CPU time for a key, in a folder of {COPIES * len(clips)} clips: {1000 * ours / keys:.2f} ms")
    print(f"mink: {1000 * theirs / keys:.2f} ms, which is {theirs / ours:.1f} times as long")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else FOLDER)
