import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxik as jk
from jaxik.rigs import Bone, Rig

LOCKS = ["", "x", "y", "z", "xy", "xz", "yz", "xyz"]
ARM = Rig(
    [
        Bone("spine", tail=(0, 0, 0.5), lock="xy"),
        Bone("arm", "spine", head=(0.2, 0, 0.5), tail=(0.5, 0, 0.5), lock="xy", stretch=0.5),
        Bone("forearm", "arm", head=(0.5, 0, 0.5), tail=(0.8, 0, 0.5), lock="xy"),
    ]
)


def turn(quat):
    return Rotation.from_quat(np.asarray(quat, float), scalar_first=True)


def test_every_kind_of_bone_moves_as_specified():
    rng = np.random.default_rng(0)
    kinds = [{"lock": lock} for lock in LOCKS] + [{"limits": {"y": (-2, 2)}}]
    bones = [
        Bone(f"b{i}", f"b{i - 1}" if i else None, head=rng.normal(size=3), quat=rng.normal(size=4), length=0.4, **kind)
        for i, kind in enumerate(kinds)
    ]
    angles = [rng.uniform(-1, 1, 3) * [axis not in bone.lock for axis in "xyz"] for bone in bones]
    local = [Rotation.from_rotvec(a * [1, 0, 1]) * Rotation.from_rotvec(a * [0, 1, 0]) for a in angles]
    rig = Rig(bones)
    q = rig.configuration({b.name: -r.as_quat(scalar_first=True) for b, r in zip(bones, local, strict=True)})
    poses, quats = rig.poses(q), rig.local_quats(q)
    moved, head, rest_head = Rotation.identity(), np.zeros(3), np.zeros(3)
    for i, bone in enumerate(bones):
        head, rest_head = head + moved.apply(bone.head - rest_head), np.array(bone.head)
        orientation = moved * turn(bone.quat) * local[i]
        moved = orientation * turn(bone.quat).inv()
        np.testing.assert_allclose(poses.head[i], head, atol=1e-5)
        np.testing.assert_allclose(poses.tail[i], head + orientation.apply([0, 0.4, 0]), atol=1e-5)
        assert (turn(poses.quat[i]).inv() * orientation).magnitude() < 1e-5
        assert (turn(quats[i]).inv() * local[i]).magnitude() < 1e-5


@pytest.mark.parametrize("count", [2, 3])
def test_a_batch_of_rotations_of_a_swinging_bone(count):
    swings = np.random.default_rng(0).uniform(-1, 1, (count, 2))
    quats = Rotation.from_rotvec(np.insert(swings, 1, 0, axis=1)).as_quat(scalar_first=True)
    rig = Rig([Bone("arm", length=1, lock="y")])
    np.testing.assert_allclose(rig.configuration({"arm": quats}), swings, atol=1e-9)


def test_rotation_about_a_locked_axis_is_dropped():
    quat = (Rotation.from_rotvec([0, 0, 0.4]) * Rotation.from_rotvec([0, 0.7, 0])).as_quat(scalar_first=True)
    np.testing.assert_allclose(ARM.configuration({"spine": quat}), [0.4, 0, 0, 0], atol=1e-12)


def test_tail_roll_and_limits_of_no_width():
    bone = Bone("b", head=(1, 0, 0), tail=(1, 2, 0), roll=0.3, limits={"x": (0, 0), "Y": (0, 0)})
    assert bone.length == 2 and [(joint.kind, joint.axis) for joint in bone.joints] == [("revolute", (0, 0, 1))]
    np.testing.assert_allclose(turn(bone.quat).as_rotvec(), [0, 0.3, 0], atol=1e-12)
    np.testing.assert_allclose(Bone("down", tail=(0, -1, 0))._rest_tail.pos, [0, -1, 0], atol=1e-12)


def test_chains():
    assert ARM.chain("forearm").joints == ("spine", "arm", "arm.stretch", "forearm")
    assert ARM.chain("forearm", 2).bones == ("arm", "forearm")
    assert ARM.chain("forearm", 1, use_tail=False).tip == "arm.tail"


def test_influence_moves_the_target_towards_rest():
    chain, quat = ARM.chain("forearm", 2), Rotation.from_rotvec([0, 0, 0.5]).as_quat(scalar_first=True)
    task = chain.reach([0.4, 0.4, 0.5], quat, influence=[0, 0.25, 1])
    np.testing.assert_allclose(task.pos, [[0.8, 0, 0.5], [0.7, 0.1, 0.5], [0.4, 0.4, 0.5]], atol=1e-7)
    np.testing.assert_allclose(turn(task.quat).as_rotvec()[:, 2], np.interp([0, 0.25, 1], [0, 1], [-np.pi / 2, 0.5]))
    carried = chain.reach([0, 0, 0], influence=0, q=[0.6, 0.3, 0.1, 0.2])
    np.testing.assert_allclose(carried.pos, ARM.poses([0.6, 0, 0, 0]).tail[-1], atol=1e-6)
    slope = jax.grad(lambda share: chain.reach([0.4, 0.4, 0.5], influence=share).pos[1])(0.5)
    assert slope == pytest.approx(0.4)


def test_dragging_moves_the_connected_bones_and_stretches_only_at_need():
    goals = np.array([[0.5, 0.3, 0.5], [0.6, 0, 0.5], [0.2, 0.7, 0.5], [0.2, 2, 0.5]])
    result = ARM.drag(ARM.model.home, "forearm", goals)
    assert result.success.tolist() == [True, True, True, False]
    np.testing.assert_allclose(ARM.poses(result.q).tail[:3, -1], goals[:3], atol=1e-4)
    assert not result.q[:, 0].any()
    np.testing.assert_allclose(result.q[:, 2], [0, 0, 0.1, 0.3], atol=1e-3)


def test_a_forearm_with_twist_turns_the_hand_alone():
    rig = Rig(Bone("forearm", tail=(0.4, 0, 0), lock="x").with_twist("wrist", at=0.75))
    assert rig.model.joints == ("forearm", "wrist") and rig.model.upper[1] == np.pi / 2
    rest, twisted = rig.poses(np.zeros(2)), rig.poses(np.array([0, 1.0]))
    np.testing.assert_allclose(twisted.tail, [[0.3, 0, 0], [0.4, 0, 0]], atol=1e-6)
    np.testing.assert_allclose(
        (turn(twisted.quat) * turn(rest.quat).inv()).as_rotvec(), [[0] * 3, [1, 0, 0]], atol=1e-6
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Bone("b"), "needs either tail="),
        (lambda: Bone("b", tail=(0, 0, 0)), "above zero"),
        (lambda: Bone("b", length=1, lock="w"), 'no axis "w"'),
        (lambda: Bone("b", length=1, limits={"x": (-30, 30)}), "radians"),
        (lambda: Bone("b", length=1, limits=(0, 1)), "by axis"),
        (lambda: Bone("b", length=1, stiffness=1), "lock it"),
        (lambda: Bone("b", length=1, stretch=2), "from 0 to 1"),
        (lambda: Rig([Bone("arm", length=1), Bone("hand", "amr", length=1)]), 'did you mean "arm"'),
        (lambda: Rig([Bone("b", length=1)] * 2), "duplicate"),
        (lambda: Rig([Bone("a", "b", length=1), Bone("b", "a", length=1)]), "cycle"),
        (lambda: ARM.chain("spine", use_tail=False), "no parent"),
        (lambda: ARM.chain("forarm"), 'did you mean "forearm"'),
    ],
)
def test_bad_input_is_explained(make, message):
    with pytest.raises(jk.JaxikError, match=message):
        make()
