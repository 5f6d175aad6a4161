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
    # Origin, twist about x, lower, upper, velocity, home; from Franka's modified Denavit-Hartenberg table.
    joints = [
        ((0, 0, 0.333), 0, -2.8973, 2.8973, 2.175, 0),
        ((0, 0, 0), -pi / 2, -1.7628, 1.7628, 2.175, -pi / 4),
        ((0, -0.316, 0), pi / 2, -2.8973, 2.8973, 2.175, 0),
        ((0.0825, 0, 0), pi / 2, -3.0718, -0.0698, 2.175, -3 * pi / 4),
        ((-0.0825, 0.384, 0), -pi / 2, -2.8973, 2.8973, 2.61, 0),
        ((0, 0, 0), pi / 2, -0.0175, 3.7525, 2.61, pi / 2),
        ((0.088, 0, 0), pi / 2, -2.8973, 2.8973, 2.61, pi / 4),
    ]
    # Mass, centre of mass, shapes.
    bodies = [
        (4.971, (0.0039, 0.0021, -0.0476), [capsule((0, 0, -0.17), (0, 0, 0), 0.065)]),
        (0.647, (-0.0031, -0.0287, 0.0035), [capsule((0, 0, -0.06), (0, 0, 0.06), 0.065)]),
        (3.229, (0.0275, 0.0393, -0.0665), [capsule((0, 0, -0.2), (0, 0, -0.07), 0.06)]),
        (3.588, (-0.0532, 0.1044, 0.0275), [capsule((0, 0, -0.06), (0, 0, 0.06), 0.06)]),
        (
            1.226,
            (-0.012, 0.0411, -0.0384),
            [capsule((0, 0, -0.29), (0, 0, -0.21), 0.06), capsule((0, 0.06, -0.18), (0, 0.075, -0.01), 0.035)],
        ),
        (1.667, (0.0601, -0.0141, -0.0105), [capsule((0, 0, -0.06), (0, 0, 0.01), 0.05)]),
        (0.736, (0.0105, -0.0043, 0.0616), [capsule((0, 0, -0.05), (0, 0, 0.07), 0.045)]),
    ]
    base = capsule((-0.07, 0, 0.08), (0, 0, 0.08), 0.08)
    links = [Link("panda_link0", mass=0.63, com=(-0.041, 0, 0.05), shapes=(base,))]
    for i, ((pos, twist, lower, upper, velocity, home), (mass, com, shapes)) in enumerate(
        zip(joints, bodies, strict=True), 1
    ):
        joint = Joint(f"panda_joint{i}", "revolute", Z, lower, upper, velocity, home=home)
        quat = rotations.about(X, twist)
        links.append(Link(f"panda_link{i}", links[-1].name, joint, pos, quat, mass, com, tuple(shapes)))
    hand = capsule((0, -0.07, 0.03), (0, 0.07, 0.03), 0.035), capsule((0, -0.02, 0.085), (0, 0.02, 0.085), 0.015)
    links += [
        Link("panda_link8", "panda_link7", pos=(0, 0, 0.107)),
        Link(
            "panda_hand", "panda_link8", quat=rotations.about(Z, -pi / 4), mass=0.76, com=(-0.01, 0, 0.03), shapes=hand
        ),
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
    # Joint, origin, pitch, axis, range either way, velocity, home.
    joints = [
        ("shoulder_pan", (0, 0, 0.089159), 0, Z, 2 * pi, 3.15, 0),
        ("shoulder_lift", (0, 0.13585, 0), pi / 2, Y, 2 * pi, 3.15, -pi / 2),
        ("elbow", (0, -0.1197, 0.425), 0, Y, pi, 3.15, pi / 2),
        ("wrist_1", (0, 0, 0.39225), pi / 2, Y, 2 * pi, 3.2, -pi / 2),
        ("wrist_2", (0, 0.093, 0), 0, Z, 2 * pi, 3.2, -pi / 2),
        ("wrist_3", (0, 0, 0.09465), 0, Y, 2 * pi, 3.2, 0),
    ]
    # Link, mass, height of the centre of mass, shape.
    bodies = [
        ("shoulder", 3.7, 0, capsule((0, 0, 0), (0, 0.05, 0), 0.06)),
        ("upper_arm", 8.393, 0.28, upper_arm),
        ("forearm", 2.275, 0.25, forearm),
        ("wrist_1", 1.219, 0, capsule((0, 0.093, -0.02), (0, 0.093, 0.01), 0.04)),
        ("wrist_2", 1.219, 0, capsule((0, -0.02, 0.09465), (0, 0.01, 0.09465), 0.04)),
        ("wrist_3", 0.1879, 0, capsule((0, 0.04, 0), (0, 0.05, 0), 0.035)),
    ]
    links = [Link("base_link", mass=4.0, shapes=(Shape("sphere", (0.06,), (0, 0, 0.06)),))]
    for (name, pos, pitch, axis, bound, velocity, home), (body, mass, z, shape) in zip(joints, bodies, strict=True):
        joint = Joint(f"{name}_joint", "revolute", axis, -bound, bound, velocity, home=home)
        quat = rotations.about(Y, pitch)
        links.append(Link(f"{body}_link", links[-1].name, joint, pos, quat, mass, (0, 0, z), (shape,)))
    links += [
        Link("ee_link", "wrist_3_link", pos=(0, 0.0823, 0), quat=rotations.about(Z, pi / 2)),
        Link("tool0", "wrist_3_link", pos=(0, 0.0823, 0), quat=rotations.about(X, -pi / 2)),
    ]
    return Model.from_links(links, name="ur5")
