"""Calls of the public functions, for `test_derivatives.py`.

A probe takes `d`, passes every float input through it, and returns all that it gets back. `d(x)` is `x`, as a function
of a parameter of its own.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxik as jk
from jaxik import Joint, Link, Pose, Shape, character, collision, rigs, rotations, trajectory
from jaxik.collision import Body, Scene, Terrain
from jaxik.trajectory import Trajectory, costs

PROBES = []


class Probe(NamedTuple):
    function: Callable
    names: str
    slow: bool
    step: float
    rtol: float


def probe(names="", *, slow=False, step=1e-6, rtol=1e-4):
    """Register a probe of the callables of these `names`."""

    def register(function):
        PROBES.append(Probe(function, names, slow, step, rtol))
        return function

    return register


def quat(d, *rotvec):
    return rotations.exp(d(rotvec))


def pose(d):
    return Pose(d([0.1, -0.05, 0.02]), quat(d, 0.1, 0.2, -0.1))


def shaped(d, model):
    return model.with_geometry(Pose(d(model.geometry.pos), d(model.geometry.quat)))


ARM = jk.Model.from_links(
    [
        Link("upper", None, Joint("shoulder", lower=-2, upper=2), mass=1, com=[0.2, 0, 0]),
        Link("lower", "upper", Joint("elbow", axis=[0, 0.6, 0.8], lower=-2, upper=2), [0.4, 0, 0], mass=2),
        Link("tool", "lower", pos=[0.3, 0, 0.1], mass=0.5),
    ]
)
Q = np.array([0.3, 0.9])
TIP = np.array([0.5297, 0.3835, -0.0487])
BODY = Body.from_shapes(ARM, {"tool": [Shape("capsule", [0.03, 0.1])]})
BONES = [
    rigs.Bone("arm", tail=(0, 0.3, 0)),
    rigs.Bone("forearm", "arm", head=(0, 0.3, 0), length=0.3, lock="y", limits={"x": (-1, 1), "z": (-1, 2)}),
]
RIG = rigs.Rig(BONES)
LIMB = jk.Model.from_links(
    [
        Link("hip", None, Joint("hip", "free")),
        Link("knee", "hip", Joint("knee", "ball"), [0.4, 0, 0.02]),
        Link("foot", "knee", Joint("foot", "ball"), [0.4, 0, -0.1]),
    ]
)
VERTICES = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1.0]])
FACES = [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]
POINTS = np.array([[-1.0, 0.2], [-0.2, 0.9], [0.5, 0.6], [1.1, 2.3]])


def posed(d, model, seed=0):
    """A configuration, which changes along the joints' own coordinates."""
    return jk.integrate(model, model.home, d(np.random.default_rng(seed).uniform(-0.4, 0.4, model.nv)))


@probe(
    "rotations.about rotations.between rotations.exp rotations.from_matrix rotations.from_rpy rotations.inverse "
    "rotations.log rotations.multiply rotations.normalize rotations.rotate rotations.slerp rotations.to_matrix "
    "Pose Pose.__getitem__ Pose.__iter__ Pose.__matmul__ Pose.apply Pose.from_matrix Pose.inverse Pose.matrix "
    "broadcast",
    slow=True,
)
def spatial(d):
    a, b, v, T = quat(d, 0.3, 0.2, -1), quat(d, 2, 0.1, 0.5), d([0.2, -0.5, 0.7]), pose(d)
    unit = rotations.normalize(v)
    return [
        rotations.about(unit, d(0.4)),
        rotations.between(unit, rotations.rotate(a, unit)),
        rotations.from_matrix(rotations.to_matrix(b)),
        rotations.log(rotations.multiply(rotations.inverse(a), rotations.from_rpy(v))),
        rotations.slerp(a, b, d(0.3)),
        Pose.from_matrix((T @ Pose(v, a).inverse()).matrix()).apply(v),
        [*T[None]],
        jk.broadcast(Pose(d(np.ones((2, 3))), a)),
    ]


@probe(
    "Model.clip Model.configuration Model.with_geometry Model.with_inertias Model.with_limits sample integrate "
    "difference Clip Clip.__getitem__ Clip.sample Clip.with_motion",
    slow=True,
)
def models(d):
    limited = ARM.with_limits(d([-1, -np.inf]), {"shoulder": d(0.2)}, home=d(Q), max_velocity=d(2), mobility=d(1))
    clip = jk.Clip(LIMB, d([0, 1, 2.5]), jnp.stack([posed(d, LIMB, seed) for seed in range(3)]))
    return [
        limited.with_limits(max_effort=d(5)).with_inertias(d([1, 2, 3]), d(np.ones((3, 3))), d(np.ones((3, 3, 3)))),
        shaped(d, ARM).geometry,
        limited.clip(d([-1.5, 0.3])),
        LIMB.configuration({"hip": pose(d), "knee": quat(d, 0, 0, 1)}),
        jk.sample(limited, 0),
        jk.difference(LIMB, clip.q[0], clip.q[1]),
        clip.sample(d([0.4, 3.2]), loop=True),
        clip[1:].with_motion(clip.q[:2]),
        clip.duration,
    ]


@probe("io.to_qpos io.from_qpos")
def qpos(d):
    pytest.importorskip("mujoco", reason="needs the extra `mjcf`")
    model = jk.load(Path(__file__).parent / "data" / "faults" / "ball_range.xml")
    return jk.io.from_qpos(model, jk.io.to_qpos(model, d(model.home + 0.1)) ** 2)


@probe("fk jacobian manipulability center_of_mass")
def kinematics(d):
    model, q, point = shaped(d, ARM).with_inertias(d([1, 2, 3]), d(np.ones((3, 3)))), d(Q), d([0.1, 0, 0.05])
    return [
        jk.fk(model, q),
        jk.jacobian(model, q, "tool", point, axes="local"),
        jk.manipulability(model, q, "tool", point),
        jk.center_of_mass(model, q),
    ]


def own(kin, scale):
    return scale * kin.pose("tool", relative_to="upper").pos + kin.center_of_mass()


@probe(
    "cost residuals Align CenterOfMass Distance JointTarget LookAt Pole Posture Reach Residual SupportPolygon "
    "Kin.pose Kin.center_of_mass"
)
def tasks(d):
    goal, point, axis = d([0.2, 0.5, 0.1]), d([0.1, 0, 0.05]), d([0.1, 1, 0.3])
    every = [
        jk.Reach("tool", goal, d([1, 0.2, 0, 0]), point=point, pos_weight=d([1, 2, 3]), rot_weight=d(0.5), weight=d(2)),
        jk.Align("tool", d([1, 0, 1]), axis=axis),
        jk.LookAt("tool", goal, axis=axis, point=point),
        jk.Distance("tool", goal, radius=d(0.1), point=point, mode="inside"),
        jk.Pole("upper", "tool", goal, angle=d(0.3), point=point),
        jk.CenterOfMass(goal, pos_weight=d([1, 2, 3])),
        jk.SupportPolygon(d([[1, 1, 0], [2, 1, 0], [1, 2, 0]]), margin=d(0.05)),
        jk.JointTarget({"elbow": d(0.2)}),
        jk.Posture(d(-Q), joint_weight=d([1, 2])),
        jk.Residual(own, d(2)),
    ]
    model, q = shaped(d, ARM), d(Q)
    return jk.residuals(model, q, every), jk.cost(model, q, every)


@probe(
    "rigs.BonePoses rigs.Rig.configuration rigs.Rig.hold rigs.Rig.local_quats rigs.Rig.poses rigs.RigChain.aimed "
    "rigs.RigChain.distance rigs.RigChain.pole rigs.RigChain.reach",
    slow=True,
)
def bones(d):
    quats, pos = {"arm": quat(d, 0.1, 0.2, 0.3), "forearm": quat(d, 0.3, 0.1, 0.5)}, d([0.2, 0.4, 0.1])
    q, chain = RIG.configuration(quats), RIG.chain("forearm")
    return [
        RIG.poses(q),
        RIG.local_quats(q),
        RIG.hold(quats),
        RIG.chain("forearm", 1).reach(pos, quats["arm"], influence=d(0.4), q=q),
        chain.distance(pos, d(0.1)),
        chain.pole(pos, d(0.1)),
        chain.aimed(q, pos, d([1, 0, 0.3]), d(0.2)),
    ]


@probe(
    "collision.box collision.capsule collision.cylinder collision.plane collision.sphere collision.Scene.of "
    "collision.Scene.named collision.Scene.with_pose collision.Scene.distance trajectory.Moving trajectory.Moving.at"
)
def solids(d):
    turn = d([1, 0.1, 0.2, 0])
    parts = [
        collision.sphere(d(0.1), d([2, 0, 1])),
        collision.box(d([0.2, 0.3, 0.4]), d([4, 0, 1]), turn),
        collision.capsule(d(0.1), d(0.3), d([6, 0, 1]), turn),
        collision.cylinder(d(0.1), d(0.3), d([8, 0, 1]), turn),
        collision.plane(d([0, 0.1, 1]), d([0, 0, 0])),
    ]
    scene = Scene.of(parts, 5).named("all").with_pose(0, pose(d) @ Pose([2, 0, 1]))
    carried = trajectory.Moving(scene, d([0, 2]), d([[0, 0, 0], [0.1, 0, 0]]), d([[1, 0, 0, 0], [1, 0.1, 0, 0]]))
    near = [[x + 0.2 * k, 0.02 + 0.1 * k, 1.03 + 0.3 * k] for x in range(0, 10, 2) for k in (0, 1)]
    return carried.at(d(0.5)).distance(d(near))


def ground(d):
    heights = d([[0, 0.1, 0.3], [0.2, 0, 0.1]])
    facing = {"forward": d([1, 0.1, 0]), "up": d([0, 0.05, 1])}
    return [
        Terrain.plane(d([0, 0.1, 1]), d([0, 0, -1])),
        Terrain.boxes(d([1, 1, 0.5]), d([2, 0, 0]), d([1, 0.1, 0, 0])),
        Terrain.stairs(d(0.2), d(0.3), 2, pos=d([4, 0, 0]), width=d(1), landing=d(0.5), **facing),
        Terrain.height_field(heights, d([1, 0.5]), pos=d([5.8, -0.3, 0]), **facing),
        Terrain.mesh(VERTICES, FACES, d([8, -0.2, 0]), d([1, 0.1, 0, 0])),
    ]


@probe(
    "collision.Terrain.plane collision.Terrain.boxes collision.Terrain.stairs collision.Terrain.height_field "
    "collision.Terrain.mesh collision.Terrain.__or__ collision.Terrain.moved collision.Terrain.pose "
    "collision.Terrain.raycast character.Goal.on_surface",
    slow=True,
)
def terrains(d):
    terrain = functools.reduce(Terrain.__or__, ground(d)).moved(Pose(d([0, 0, 0]), quat(d, 0, 0, 0)))
    origins = d([[x + 0.13, 0.04, 1.5] for x in range(0, 10, 2)] + [[0, 0, 9]])
    return character.Goal.on_surface(terrain, origins, d([0.02, 0, -1]), length=d(4), gap=d(0.02)), terrain.pose(1)


@probe("collision.grid collision.mesh collision.points", slow=True)
def fields(d):
    values = np.linalg.norm(np.moveaxis(np.indices((3, 3, 3)), 0, -1) - 1, axis=-1) / 2 - 0.2
    parts = [
        collision.grid(d(values), d(0.5), d([0, -0.4, 0]), d([1, 0.1, 0, 0])),
        collision.mesh((VERTICES, FACES), d([4, 0, 0]), d([1, 0.1, 0, 0])),
        collision.points(VERTICES, d(0.05)),
    ]
    scene = Scene.of(parts, 1).with_pose(3, pose(d) @ Pose([8, 0, 0]))
    return scene.distance(d([[x + 0.2 - k, 0.1, 0.15] for x in (0, 4, 8) for k in (0, 0.5)]))


@probe("collision.clearance collision.distances collision.contact collision.Avoid")
def proximity(d):
    model, q, scene = shaped(d, ARM), d(Q), collision.box(d([0.2, 0.2, 0.2]), d([0.7, 0.6, 0]), d([1, 0.1, 0, 0.2]))
    return [
        collision.distances(model, q, BODY, scene, cutoff=d([0.01, 1])),
        collision.clearance(model, q, BODY, scene, cutoff=d([0.01, 1])),
        collision.contact(model, q, BODY, scene),
        jk.cost(model, q, collision.Avoid(BODY, scene, d(0.5), weight=d(2))),
    ]


@probe(
    "trajectory.Trajectory trajectory.Trajectory.line trajectory.Trajectory.through trajectory.Trajectory.path "
    "trajectory.Trajectory.sample trajectory.Trajectory.stretched trajectory.Trajectory.time_at trajectory.Samples "
    "trajectory.costs.bending trajectory.costs.jerk trajectory.costs.limits trajectory.costs.stretching",
    slow=True,
)
def paths(d):
    path = Trajectory(Trajectory.through(d(POINTS)).points, d([0.2, 1, 0.7, 0.1]), bend=d([0.1, 0.2]))
    return [
        path.stretched(d(2)).sample(d([-1, 0.3, 1.1, 3])),
        path.time_at(d(0.4)),
        path.path(d(0.4)),
        path.length,
        path.duration,
        Trajectory.line(d(Q), d(-Q), 3),
        [cost(path) for cost in (costs.bending, costs.jerk, costs.stretching)],
        costs.limits(ARM.with_limits(d(-0.5), d(2)), path),
    ]


@probe("trajectory.costs.proximity trajectory.costs.tasks trajectory.costs.torque", slow=True)
def path_costs(d):
    path, model = Trajectory(d(POINTS), d([0.2, 1, 0.7, 0.1])), shaped(d, ARM)
    return [
        costs.proximity(model, path, BODY, collision.sphere(d(0.1), d([0.6, 0.4, 0])), within=d(0.3)),
        costs.tasks(model, path, jk.Reach("tool", d(TIP))),
        costs.torque(model, path, jk.Payload("tool", d(1))),
    ]


@probe("trajectory.Trajectory.timed", slow=True, step=1e-7)
def timing(d):
    path = Trajectory(d(POINTS)).timed(d([1, 1.5]), d([3, 4]))
    return path.duration, path.sample(d([0.2, 1.3])), path.time_at(d(0.4))


@probe(
    "character.blend character.bone_poses character.configuration character.placed character.scaled character.fade "
    "character.to_component character.to_world character.Goal character.Goal.from_world character.Goal.moved "
    "character.Goal.on character.Goal.towards",
    slow=True,
)
def layers(d):
    model, q, T, scale = character.scaled(LIMB, d(1.2), "knee"), posed(d, LIMB), pose(d), d(0.8)
    poses = character.bone_poses(model, q, "world", placement=T, scale=scale)
    goal = character.Goal(d(TIP), quat(d, 0, 1, 0))
    met = jk.Solution(q, np.int32(0), np.zeros((1, 2)), 1, 1)
    return [
        poses,
        character.configuration(model, poses),
        character.placed(model, q, T),
        character.blend(LIMB, q, posed(d, LIMB, 1), d(0.4), d([0.9, 0.5, 0.2])),
        character.to_component(character.to_world(T, T, scale), T, d(2)),
        goal.towards(goal.on(T).from_world(pose(d), scale).moved(d(TIP), quat(d, 1, 0, 0)), d(0.02), d(0.1)),
        character.fade(d(0.3), met, d(0.02), d(0.1)),
    ]


@probe("character.blocked_reach", slow=True, rtol=2e-3)
def blocking(d):
    wall = collision.box(d([0.1, 1, 1]), d([0.5, 0, 0]), d([1, 0, 0.1, 0]))
    hand = d([0.7, 0.1, 0])
    return character.blocked_reach(d([0.1, 0.6]), d([0, 0, 0]), hand, wall, d(0.02), radius=d(0.05), half_life=d(0.1))


TWO_BONE = character.TwoBone.of(LIMB, "hip", "knee", "foot")


@probe("character.TwoBone.solve character.TwoBone.stretched", slow=True)
def two_bones(d):
    q, goal = posed(d, LIMB), character.Goal(d([[0.5, 0.2, 0.1], [1.2, 0.3, 0], [2, 0, 0]]), quat(d, 0.1, 0.2, 0))
    options = {"pole": d([0, 0, 1]), "twist": d(0.1), "soften": d(0.6), "point": d([0.02, 0, 0]), "alpha": d(0.7)}
    return dataclasses.replace(TWO_BONE, model=shaped(d, LIMB)).stretched(q, goal, d(1.3)).solve(q, goal, **options)


@probe("character.Gaze.of character.Gaze.solve", slow=True)
def gaze(d):
    eyes = character.Gaze.of(shaped(d, LIMB), {"foot": 0.5, "knee": 1}, eye=d([0.05, 0, 0.02]), cone=d(0.8))
    eyes = dataclasses.replace(eyes, shares=d([0.5, 0.9]))
    return eyes.solve(posed(d, LIMB), d([[2, 0.3, 0], [1, 2, 0]]), up=d([0, 0.1, 1]), twist=d(0.1), alpha=d(0.7))


@probe("character.BoneChain.of character.BoneChain.solve", slow=True)
def bone_chain(d):
    bones = character.BoneChain.of(ARM, "upper", "tool", point=d([0.02, 0, 0]), damping=d(0.05), iterations=3)
    return bones.solve(d(Q), d([0.3, 0.5, 0.1]), alpha=d(0.7))


@probe("character.Chains.of character.Chains.solve", slow=True, step=1e-4, rtol=1e-3)
def chains(d):
    each = [character.BoneChain.of(ARM, "upper", tip, point=d([0.1, 0, 0])) for tip in ("lower", "tool")]
    both = character.Chains.of(each)
    return both.solve(d(Q), [d([0.3, 0.3, 0]), d([0.3, 0.5, 0.1])], d([1, 0.7]), alpha=d(0.7))


@probe("solve_in_chunks sharded", slow=True, step=1e-4)
def solves(d):
    goals = jk.Reach("tool", d([[0.5, 0.3, 0], [1, 1, 0]]), pos_mask=(True, True, False), tolerance=1e-12)
    return [*jk.solve_in_chunks(ARM, goals, d(Q))], jk.sharded(jk.fk)(ARM, d([Q, -Q]))


@probe("solve_many Solution.__getitem__", slow=True, step=1e-4)
def many(d):
    goal = jk.Reach("tool", d([0.5, 0.3, 0]), pos_mask=(True, True, False), tolerance=1e-12)
    found = jk.solve_many(shaped(d, ARM), goal, 2, attempts=8, separation=d(0.05))
    return found[jnp.argsort(found.q[:, 1])]


@probe("solve_nearest", slow=True, step=1e-4)
def nearest(d):
    goal = jk.Reach("tool", d([0.5, 0.3, 0]), pos_mask=(True, False, False), tolerance=1e-12)
    return jk.solve_nearest(ARM, goal, d(Q), attempts=4)


@probe("rigs.Rig.drag", slow=True, step=1e-4)
def drag(d):
    return RIG.drag(posed(d, RIG.model), "forearm", d([0.3, 0.9, 0.1]), 1)


@probe(slow=True, step=1e-4)
def solve_against_a_capsule(d):
    """The derivative of a compromise needs the second ones of its contacts."""
    avoid = collision.Avoid(BODY, collision.sphere(d(0.1), d([0.52, 0.5, 0])), d(0.02), tolerance=1e-11)
    return jk.solve(ARM, [jk.Reach("tool", d([0.5, 0.45, 0])), avoid], d(Q - 0.3))


@probe(slow=True)
def slopes_between_capsules(d):
    rod = Shape("capsule", [0.02, 1.0], quat=[1, 0.3, 0.4, 0])
    body = Body.from_shapes(ARM, {"upper": rod, "tool": rod}, ignore=[], mounted=["upper", "tool"])
    return jax.grad(lambda q: collision.distances(ARM, q, body).sum())(d(Q))


@probe("Tracker Tracker.init Tracker.step DLS Velocity JointVelocity", slow=True, step=1e-7)
def tracking(d):
    tasks = [
        jk.Reach("tool", d(TIP)),
        jk.Velocity("tool", d([0.1, 0, 0]), d([0, 0, 0.2]), point=d([0.1, 0, 0]), weight=d(0.2)),
        jk.JointVelocity(d([0.1, 0.3]), weight=d(0.1)),
    ]
    model = shaped(d, ARM).with_limits(mobility=d([1, 0.5]))
    tracker = jk.Tracker(model, feedback=d(10), reiterate="never", damping=jk.DLS(d(0.5), d(0.4)), substeps=2)
    state = tracker.init(d(Q), tasks, base=pose(d))
    state, info = tracker.step(state, tasks, d(0.02), base=pose(d), velocities=[d([0.1, 0, 0]), None, None])
    return state.q, state.velocity, info.errors, info.clearance


def hand():
    """A thumb and two fingers."""
    links = [Link("palm")]
    knuckles = [0.02, 0.03, 0], [0.09, 0.02, 0], [0.09, 0, 0]
    for finger, (knuckle, bone) in enumerate(zip(knuckles, [[0.02, 0.03, 0], *[[0.04, 0, 0]] * 2], strict=True)):
        for k in range(2):
            joint = Joint(f"{finger}.{k}", axis=np.cross([0, 0, 1], bone), lower=-0.2, upper=1.6)
            links.append(Link(joint.name, links[-k].name, joint, bone if k else knuckle))
    return jk.Model.from_links(links)


@probe("character.Hand.solve character.Hand.tasks", slow=True, step=1e-5)
def fingers(d):
    knuckles = np.array([[0.02, 0.03, 0], *([0.09, y, 0] for y in (0.02, 0, -0.02, -0.04))])
    curl = np.array([[0, 0, 0], [0.035, 0.002, -0.01], [0.055, 0.004, -0.025], [0.065, 0.005, -0.04]])
    with jax.ensure_compile_time_eval():
        robot = character.Hand.of(hand())
    return robot.solve(d([np.zeros(3), *(knuckles[:, None] + curl).reshape(20, 3)]))
