"""A simple humanoid of an adult's proportions."""

import functools
import math
from collections.abc import Sequence

from jaxik.model import Joint, Link, Model, Shape
from jaxik.robots.capsules import capsule, weighed

# Lengths [m], and the knee's angle at home [rad], which keeps the leg away from its singular pose.
THIGH = 0.42
SHIN = 0.42
ANKLE_HEIGHT = 0.08
HIP_DROP = 0.08
KNEE_BEND = 0.3
AXES = {"roll": (1, 0, 0), "pitch": (0, 1, 0), "yaw": (0, 0, 1)}
SPEED = 20.0  # [rad/s], about what a sprinter's knee reaches
# Effort limits [N m], by the last word of a joint's name: round figures near a fit adult's strength.
EFFORTS = {"waist": 200, "neck": 30, "hip": 200, "knee": 250, "ankle": 150, "toe": 30}
EFFORTS |= {"shoulder": 80, "elbow": 60, "wrist": 15}


@functools.cache
def humanoid() -> Model:
    """A humanoid of 1.75 m and 70 kg, with 33 hinges on the free joint `floating_base`.

    At home it stands on z = 0 and faces +x, with its knees and elbows a little bent. Its main frames are `pelvis`,
    `torso` and `head`, and after `left_` or `right_`: `thigh`, `shin`, `foot`, `toe`, `upper_arm`, `forearm` and
    `hand`, each at the joint that carries it, and `heel`, `sole` and `toe_tip` on the underside of the foot.
    Its inertias are those of its capsules.

    >>> humanoid().nq, humanoid().nv
    (40, 39)
    """
    height = HIP_DROP + (THIGH + SHIN) * math.cos(KNEE_BEND / 2) + ANKLE_HEIGHT
    base = Joint("floating_base", "free", home=(0, 0, height, 1, 0, 0, 0))
    chest = capsule((0, -0.05, 0.27), (0, 0.05, 0.27), 0.1), capsule((0, -0.03, 0.1), (0, 0.03, 0.1), 0.09)
    hips = [capsule((0, -0.05, 0), (0, 0.05, 0), 0.09)]
    links = [
        Link("pelvis", joint=base, mass=10.0, shapes=hips, inertia=weighed(hips, 10.0, (0, 0, 0))),
        *_part("torso", "pelvis", (0, 0, 0.1), "waist", 24.6, chest, yaw=(-1, 1), pitch=(-0.5, 1.2), roll=(-0.6, 0.6)),
        *_part(
            "head", "torso", (0, 0, 0.42), "neck", 5.6, [Shape("sphere", (0.1,), (0, 0, 0.14))],
            yaw=(-1.3, 1.3), pitch=(-0.8, 0.9),
        ),
    ]  # fmt: skip
    for side, sign in ("left", 1), ("right", -1):
        links += _leg(side, sign)
    for side, sign in ("left", 1), ("right", -1):
        links += _arm(side, sign)
    return Model.from_links(links, name="humanoid")


def _leg(side: str, sign: int) -> list[Link]:
    thigh, shin, foot, toe = (f"{side}_{name}" for name in ("thigh", "shin", "foot", "toe"))
    ball = (0.14, 0, 0.03 - ANKLE_HEIGHT)
    calf = _limb(0.05, SHIN - 0.07, 0.045)
    toes = capsule((0.04, -0.02, -0.01), (0.04, 0.02, -0.01), 0.02)
    return [
        *_part(
            thigh, "pelvis", (0, 0.09 * sign, -HIP_DROP), f"{side}_hip", 7.0, [_limb(0.1, THIGH - 0.06, 0.06)],
            yaw=(-0.9, 0.9), roll=sorted((-0.5 * sign, 0.9 * sign)), pitch=(-2.2, 0.7, -KNEE_BEND / 2),
        ),
        *_part(shin, thigh, (0, 0, -THIGH), f"{side}_knee", 3.3, [calf], pitch=(0, 2.6, KNEE_BEND)),
        *_part(
            foot, shin, (0, 0, -SHIN), f"{side}_ankle", 0.9, [capsule((-0.03, 0, ball[2]), (0.11, 0, ball[2]), 0.03)],
            pitch=(-0.9, 0.9, -KNEE_BEND / 2), roll=(-0.5, 0.5),
        ),
        Link(f"{side}_heel", foot, pos=(-0.06, 0, -ANKLE_HEIGHT)),
        Link(f"{side}_sole", foot, pos=(0.04, 0, -ANKLE_HEIGHT)),
        *_part(toe, foot, ball, toe, 0.1, [toes], pitch=(-1.1, 0.5)),
        Link(f"{side}_toe_tip", toe, pos=(0.06, 0, -0.03)),
    ]  # fmt: skip


def _arm(side: str, sign: int) -> list[Link]:
    upper, forearm, hand = (f"{side}_{name}" for name in ("upper_arm", "forearm", "hand"))
    return [
        *_part(
            upper, "torso", (0, 0.21 * sign, 0.35), f"{side}_shoulder", 2.0, [_limb(0.02, 0.25, 0.04)],
            pitch=(-3, 1), roll=(*sorted((-0.4 * sign, 2.6 * sign)), 0.1 * sign), yaw=(-1.5, 1.5),
        ),
        *_part(forearm, upper, (0, 0, -0.3), f"{side}_elbow", 1.2, [_limb(0.04, 0.22, 0.035)], pitch=(-2.6, 0, -0.4)),
        *_part(
            hand, forearm, (0, 0, -0.26), f"{side}_wrist", 0.4, [_limb(0.04, 0.12, 0.03)],
            yaw=(-1.6, 1.6), pitch=(-0.7, 0.7), roll=(-1.2, 1.2),
        ),
    ]  # fmt: skip


def _limb(top: float, bottom: float, radius: float) -> Shape:
    return capsule((0, 0, -top), (0, 0, -bottom), radius)


def _part(
    name: str,
    parent: str,
    pos: Sequence[float],
    joint: str,
    mass: float,
    shapes: Sequence[Shape],
    **hinges: Sequence[float],
) -> list[Link]:
    """A body part on hinges that meet at `pos`, each given as (lower, upper) or (lower, upper, home)."""
    links: list[Link] = []
    effort = EFFORTS[joint.rpartition("_")[2]]
    com = shapes[0].pos
    for axis, (lower, upper, *home) in hinges.items():
        label = joint if len(hinges) == 1 else f"{joint}_{axis}"
        hinge = Joint(label, "revolute", AXES[axis], lower, upper, SPEED, home=home or None, max_effort=effort)
        if len(links) < len(hinges) - 1:
            links.append(Link(f"{label}_link", parent, hinge, pos))
        else:
            links.append(
                Link(name, parent, hinge, pos, mass=mass, com=com, shapes=shapes, inertia=weighed(shapes, mass, com))
            )
        parent = links[-1].name
        pos = (0, 0, 0)
    return links
