"""Whether a motion of the G1 is fit to train on, as MuJoCo sees it on the robot's own meshes."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

import jaxik as jk
from judges.retargeting import g1_path

RATE = 50  # [Hz]
SIDES = ("left", "right")
_DEEP = 0.005  # [m] of penetration that counts
_DOWN = 0.002  # [m]: a corner of a sole that is no higher touches the floor
_STANCE = 0.01  # [m]: a foot whose lowest corner is no higher is in stance
# The robot's bodies at its hip, knee and ankle, and at its shoulder, elbow and wrist; then the captures' names.
LIMBS = (("hip_roll", "knee", "ankle_roll"), ("shoulder_roll", "elbow", "wrist_pitch"))
_BONES = (
    (("UpLeg", "Leg", "Foot"), ("Arm", "ForeArm", "Hand")),
    (("Hip", "Knee", "Ankle"), ("Shoulder", "Elbow", "Wrist")),
)


class Verdict(NamedTuple):
    """Of one clip."""

    deep: float  # [%] of the frames that are over 5 mm into the robot or the floor
    depth: float  # [mm], the most
    knee: float  # [degrees], the mean in stance
    their_knee: float  # [degrees], the person's at the same times
    down: float  # [%] of the steps between frames through which a corner of a sole touches the floor
    slide: float  # [mm/s], the mean speed of those corners, which are spheres, and move when they roll too
    pelvis: float  # [m], its least height
    hands: float  # [mm], their least height
    speed: float  # the greatest share of a joint's velocity limit
    direction: float  # [degrees], the mean error of the eight bones of the limbs
    acceleration: float  # [rad/s^2], the joints' root mean square


@functools.cache
def g1() -> mujoco.MjModel:
    """The G1 over a floor. Its hands have no collision shapes, so they get their visual meshes."""
    path = Path(g1_path())
    text = re.sub(r"<mujoco>.*?</mujoco>", "", path.read_text(), flags=re.S)
    text = text.replace("package://example-robot-data", str(path.parents[3]))
    hand = r'(<link name="\w+_rubber_hand">.*?)<visual>(.*?</geometry>).*?</visual>'
    text = re.sub(hand, r"\1<collision>\2</collision>", text, flags=re.S)
    spec = mujoco.MjSpec.from_string(text)
    spec.compiler.fusestatic = False
    spec.strippath = False
    spec.body("pelvis").add_freejoint()
    spec.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    return spec.compile()


def qpos_of(clip: jk.Clip) -> np.ndarray:
    """A clip of the G1 in MuJoCo's order."""
    names = [g1().joint(i).name for i in range(1, g1().njnt)]
    return np.asarray(clip.q, float)[:, [*range(7), *(6 + clip.model.joints.index(name) for name in names)]]


def person(clip: jk.Clip, times: np.ndarray) -> np.ndarray:
    """The joints (times, side, limb, 3, 3) of a capture that has y up, with z up."""
    frames = {name.removeprefix("Character1_"): name for name in clip.model.frames}
    bones = next(bones for bones in _BONES if "Left" + bones[0][0] in frames)
    names = [frames[side.title() + bone] for side in SIDES for limb in bones for bone in limb]
    points = np.asarray(jk.fk(clip.model, clip.sample(times), names, backend="vmap").pos, float)
    return (points[..., [0, 2, 1]] * [1, -1, 1]).reshape(-1, 2, 2, 3, 3)


def judge(qpos: np.ndarray, theirs: np.ndarray, speeds: np.ndarray) -> Verdict:
    """Of configurations at `RATE`, given the person's joints at each, and the limits (29,) on the joints' speeds."""
    model = g1()
    data = mujoco.MjData(model)
    bodies = [model.body(f"{side}_{name}_link").id for side in SIDES for limb in LIMBS for name in limb]
    soles = np.array([np.flatnonzero(model.geom_bodyid == model.body(f"{s}_ankle_roll_link").id) for s in SIDES])
    hands = [model.body(f"{side}_rubber_hand").geomadr[0] for side in SIDES]
    depths, corners, joints, heights = [], [], [], []
    for key in qpos:
        data.qpos = key
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        depths.append(-data.contact.dist.min(initial=0))
        corners.append(data.geom_xpos[soles] - [0, 0, model.geom_size[soles[0, 0], 0]])
        joints.append(data.xpos[bodies].reshape(2, 2, 3, 3))
        heights += [mujoco.mj_geomDistance(model, data, model.geom("floor").id, hand, 10, None) for hand in hands]
    corners = np.array(corners)
    down = corners[..., 2] < _DOWN
    slides = np.linalg.norm(np.diff(corners[..., :2], axis=0), axis=-1)[down[1:] & down[:-1]] * RATE
    stance = corners[..., 2].min(-1) < _STANCE
    ours, theirs = np.diff(joints, axis=-2), np.diff(theirs, axis=-2)
    knee, their_knee = (
        _angle(x[:, :, 0, 0], x[:, :, 0, 1])[stance].sum() / max(stance.sum(), 1) for x in (ours, theirs)
    )
    return Verdict(
        100 * np.mean(np.array(depths) > _DEEP),
        1000 * max(depths),
        knee,
        their_knee,
        100 * (down[1:] & down[:-1]).any((1, 2)).mean(),
        1000 * slides.mean() if len(slides) else np.nan,
        qpos[:, 2].min(),
        1000 * min(heights),
        (abs(np.diff(qpos[:, 7:], axis=0)) * RATE / speeds).max(),
        _angle(ours, theirs).mean(),
        np.sqrt((np.diff(qpos[:, 7:], 2, axis=0) ** 2).mean()) * RATE**2,
    )


def _angle(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), (a * b).sum(-1)))
