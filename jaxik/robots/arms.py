"""Two industrial arms, with the names and frames of their usual URDFs."""

import functools
from math import pi

from jaxik.model import Joint, Link, Model, Shape
from jaxik.robots.capsules import capsule
from jaxik.spatial import rotations

X = (1, 0, 0)
Y = (0, 1, 0)
Z = (0, 0, 1)


@functools.cache
def panda() -> Model:
    """The Franka Emika Panda, with a rigid hand, at home in its ready pose.

    Its joints are `panda_joint1` to `panda_joint7`. Its frames are `panda_link0` to `panda_link8` (the flange),
    `panda_hand`, and `panda_hand_tcp` between the fingertips.

    >>> panda()
    Model('panda', 11 frames, 7 joints, nq=7, nv=7)
    """
    # Origin, twist about x, lower, upper, velocity, effort, home; from Franka's tables of geometry and limits.
    joints = [
        ((0, 0, 0.333), 0, -2.8973, 2.8973, 2.175, 87, 0),
        ((0, 0, 0), -pi / 2, -1.7628, 1.7628, 2.175, 87, -pi / 4),
        ((0, -0.316, 0), pi / 2, -2.8973, 2.8973, 2.175, 87, 0),
        ((0.0825, 0, 0), pi / 2, -3.0718, -0.0698, 2.175, 87, -3 * pi / 4),
        ((-0.0825, 0.384, 0), -pi / 2, -2.8973, 2.8973, 2.61, 12, 0),
        ((0, 0, 0), pi / 2, -0.0175, 3.7525, 2.61, 12, pi / 2),
        ((0.088, 0, 0), pi / 2, -2.8973, 2.8973, 2.61, 12, pi / 4),
    ]
    # For links 0 to 7, as in franka_description: mass and centre of mass, then the moments xx, xy, xz, yy, yz and zz.
    masses = [
        (0.629769, (-0.041018, -0.00014, 0.049974)),
        (4.970684, (0.003875, 0.002081, -0.04762)),
        (0.646926, (-0.003141, -0.02872, 0.003495)),
        (3.228604, (0.027518, 0.039252, -0.066502)),
        (3.587895, (-0.05317, 0.104419, 0.027454)),
        (1.225946, (-0.011953, 0.041065, -0.038437)),
        (1.666555, (0.060149, -0.014117, -0.010517)),
        (0.735522, (0.010517, -0.004252, 0.061597)),
    ]
    inertias = [
        _symmetric(0.00315, 8.2904e-07, 0.00015, 0.00388, 8.2299e-06, 0.004285),
        _symmetric(0.70337, -0.000139, 0.006772, 0.70661, 0.019169, 0.009117),
        _symmetric(0.007962, -0.003925, 0.010254, 0.02811, 0.000704, 0.025995),
        _symmetric(0.037242, -0.004761, -0.011396, 0.036155, -0.012805, 0.01083),
        _symmetric(0.025853, 0.007796, -0.001332, 0.019552, 0.008641, 0.028323),
        _symmetric(0.035549, -0.002117, -0.004037, 0.029474, 0.000229, 0.008627),
        _symmetric(0.001964, 0.000109, -0.001158, 0.004354, 0.000341, 0.005433),
        _symmetric(0.012516, -0.000428, -0.001196, 0.010027, -0.000741, 0.004815),
    ]
    shapes = [
        [capsule((-0.07, 0, 0.08), (0, 0, 0.08), 0.08)],
        [capsule((0, 0, -0.17), (0, 0, 0), 0.065)],
        [capsule((0, 0, -0.06), (0, 0, 0.06), 0.065)],
        [capsule((0, 0, -0.2), (0, 0, -0.07), 0.06)],
        [capsule((0, 0, -0.06), (0, 0, 0.06), 0.06)],
        [capsule((0, 0, -0.29), (0, 0, -0.21), 0.06), capsule((0, 0.06, -0.18), (0, 0.075, -0.01), 0.035)],
        [capsule((0, 0, -0.06), (0, 0, 0.01), 0.05)],
        [capsule((0, 0, -0.05), (0, 0, 0.07), 0.045)],
    ]
    links = [Link("panda_link0", None, None, (0, 0, 0), rotations.IDENTITY, *masses[0], shapes[0], inertias[0])]
    for i, (pos, twist, lower, upper, velocity, effort, home) in enumerate(joints, 1):
        joint = Joint(f"panda_joint{i}", "revolute", Z, lower, upper, velocity, home=home, max_effort=effort)
        quat = rotations.about(X, twist)
        links.append(Link(f"panda_link{i}", links[-1].name, joint, pos, quat, *masses[i], shapes[i], inertias[i]))
    # The hand of 0.73 kg and its two closed fingers of 15 g, as one body.
    hand = Link(
        "panda_hand",
        "panda_link8",
        quat=rotations.about(Z, -pi / 4),
        mass=0.76,
        com=(-0.009605263, 0, 0.031121053),
        shapes=[capsule((0, -0.07, 0.03), (0, 0.07, 0.03), 0.035), capsule((0, -0.02, 0.085), (0, 0.02, 0.085), 0.015)],
        inertia=_symmetric(0.001027992, 0, -8.184e-06, 0.002530873, 0, 0.001704382),
    )
    links += [
        Link("panda_link8", "panda_link7", pos=(0, 0, 0.107)),
        hand,
        Link("panda_hand_tcp", "panda_hand", pos=(0, 0, 0.1034)),
    ]
    return Model.from_links(links, name="panda")


@functools.cache
def ur5() -> Model:
    """The Universal Robots UR5, at home with its elbow bent and its tool pointing down.

    Its frames are `base_link`, one `*_link` for each joint, and the flange as `tool0` (z outward) and as `ee_link`
    (x outward).

    >>> ur5().joints[:3]
    ('shoulder_pan_joint', 'shoulder_lift_joint', 'elbow_joint')
    """
    upper_arm = capsule((0, 0, 0), (0, 0, 0.425), 0.06)
    forearm = capsule((0, 0, 0), (0, 0, 0.39225), 0.045)
    # Joint, origin, pitch, axis, range either way, velocity, effort, home.
    joints = [
        ("shoulder_pan", (0, 0, 0.089159), 0, Z, 2 * pi, 3.15, 150, 0),
        ("shoulder_lift", (0, 0.13585, 0), pi / 2, Y, 2 * pi, 3.15, 150, -pi / 2),
        ("elbow", (0, -0.1197, 0.425), 0, Y, pi, 3.15, 150, pi / 2),
        ("wrist_1", (0, 0, 0.39225), pi / 2, Y, 2 * pi, 3.2, 28, -pi / 2),
        ("wrist_2", (0, 0.093, 0), 0, Z, 2 * pi, 3.2, 28, -pi / 2),
        ("wrist_3", (0, 0, 0.09465), 0, Y, 2 * pi, 3.2, 28, 0),
    ]
    # As in ur_description: link, mass, height of the centre of mass, moments across and along z. Then its shape.
    bodies = [
        ("shoulder", 3.7, 0, 0.010267495893, 0.00666, capsule((0, 0, 0), (0, 0.05, 0), 0.06)),
        ("upper_arm", 8.393, 0.28, 0.22689067591, 0.0151074, upper_arm),
        ("forearm", 2.275, 0.25, 0.049443313556, 0.004095, forearm),
        ("wrist_1", 1.219, 0, 0.111172755531, 0.21942, capsule((0, 0.093, -0.02), (0, 0.093, 0.01), 0.04)),
        ("wrist_2", 1.219, 0, 0.111172755531, 0.21942, capsule((0, -0.02, 0.09465), (0, 0.01, 0.09465), 0.04)),
        ("wrist_3", 0.1879, 0, 0.0171364731454, 0.033822, capsule((0, 0.04, 0), (0, 0.05, 0), 0.035)),
    ]
    base = Shape("sphere", (0.06,), (0, 0, 0.06))
    links = [Link("base_link", mass=4.0, shapes=[base], inertia=(0.00443333156, 0.00443333156, 0.0072))]
    for row, (body, mass, z, across, along, shape) in zip(joints, bodies, strict=True):
        name, pos, pitch, axis, bound, velocity, effort, home = row
        joint = Joint(f"{name}_joint", "revolute", axis, -bound, bound, velocity, home=home, max_effort=effort)
        quat = rotations.about(Y, pitch)
        inertia = (across, across, along)
        links.append(Link(f"{body}_link", links[-1].name, joint, pos, quat, mass, (0, 0, z), [shape], inertia))
    links += [
        Link("ee_link", "wrist_3_link", pos=(0, 0.0823, 0), quat=rotations.about(Z, pi / 2)),
        Link("tool0", "wrist_3_link", pos=(0, 0.0823, 0), quat=rotations.about(X, -pi / 2)),
    ]
    return Model.from_links(links, name="ur5")


def _symmetric(xx: float, xy: float, xz: float, yy: float, yz: float, zz: float) -> list[list[float]]:
    return [[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]
