"""A model rebuilt in Pinocchio from its links, so that nothing of jaxik's computes what is judged."""

from collections.abc import Sequence

import coal
import numpy as np
import pinocchio as pin
from scipy.spatial.transform import Rotation

import jaxik as jk

Checks = Sequence[tuple[str, str | None]]


def placement(pos: np.ndarray, quat: np.ndarray) -> pin.SE3:
    return pin.SE3(Rotation.from_quat(np.array(quat, float), scalar_first=True).as_matrix(), np.array(pos, float))


def _joints(joint: jk.Joint | None) -> list[pin.JointModel]:
    """Pinocchio's joints in a row that have the coordinates and velocities of one of jaxik's."""
    if joint is None:
        return []
    assert joint.mimic is None and (joint.kind != "planar" or joint.axis == (0, 0, 1))
    hinge = pin.JointModelRevoluteUnaligned(np.array(joint.axis))
    return {
        "fixed": [],
        "revolute": [hinge],
        "continuous": [hinge],
        "prismatic": [pin.JointModelPrismaticUnaligned(np.array(joint.axis))],
        "planar": [pin.JointModelPX(), pin.JointModelPY(), hinge],
        "ball": [pin.JointModelSpherical()],
        "free": [pin.JointModelTranslation(), pin.JointModelSpherical()],
    }[joint.kind]


def _solid(shape: jk.Shape) -> coal.CollisionGeometry:
    kinds = {"sphere": coal.Sphere, "capsule": coal.Capsule, "cylinder": coal.Cylinder, "box": coal.Box}
    return kinds[shape.kind](*shape.size)


class Twin:
    """A model without swings or mimics, and with `extra` links, such as a payload. It takes jaxik's `q`, in float64."""

    def __init__(self, model: jk.Model, extra: Sequence[jk.Link] = ()) -> None:
        self.links = [*model.links, *extra]
        self.robot = pin.Model()
        self.mounts = {None: (0, pin.SE3.Identity())}
        for link in self.links:
            joint, T_joint_link = self.mounts[link.parent]
            T_joint_link = T_joint_link * placement(link.pos, link.quat)
            for i, part in enumerate(_joints(link.joint)):
                joint = self.robot.addJoint(joint, part, T_joint_link, f"{link.name} {i}")
                T_joint_link = pin.SE3.Identity()
            inertia = pin.Inertia(link.mass, np.array(link.com), np.array(link.inertia))
            self.robot.appendBodyToJoint(joint, inertia, T_joint_link)
            self.mounts[link.name] = joint, T_joint_link
        self.robot.armature = np.array([x for link in self.links if link.joint for x in link.joint.armature])
        self.data = self.robot.createData()
        self._quaternions = [joint.idx_q + np.arange(4) for joint in list(self.robot.joints)[1:] if joint.nq == 4]

    def _theirs(self, q: np.ndarray) -> np.ndarray:
        q = np.array(q, float)
        for at in self._quaternions:
            q[..., at] = np.roll(q[..., at], -1, -1) / np.linalg.norm(q[..., at], axis=-1, keepdims=True)
        return q

    def poses(self, q: np.ndarray, frame: str) -> np.ndarray:
        """The homogeneous matrices (n, 4, 4) of a frame."""
        joint, T_joint_link = self.mounts[frame]
        found = []
        for own in self._theirs(q):
            pin.forwardKinematics(self.robot, self.data, own)
            found.append((self.data.oMi[joint] * T_joint_link).homogeneous)
        return np.reshape(found, (-1, 4, 4))

    def centres(self, q: np.ndarray) -> np.ndarray:
        """The centres of mass (n, 3) of the links that move."""
        return np.array([pin.centerOfMass(self.robot, self.data, own).copy() for own in self._theirs(q)])

    def differences(self, q: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The steps (n, nv) from each of `q` to each of `others`."""
        return np.array(
            [pin.difference(self.robot, *pair) for pair in zip(*map(self._theirs, (q, others)), strict=True)]
        )

    def torques(self, q: np.ndarray, v: np.ndarray, a: np.ndarray) -> np.ndarray:
        """(n, nv), under gravity."""
        states = zip(self._theirs(q), np.array(v, float), np.array(a, float), strict=True)
        return np.array([pin.rnea(self.robot, self.data, *state).copy() for state in states])

    def mass_matrices(self, q: np.ndarray) -> np.ndarray:
        """(n, nv, nv), column by column from torques, since Pinocchio's own needs the joints in depth-first order."""
        rest = np.zeros((len(q), self.robot.nv))
        columns = np.stack([self.torques(q, rest, rest + unit) for unit in np.eye(self.robot.nv)], -1)
        return columns - self.torques(q, rest, rest)[..., None]

    def clearances(
        self, q: np.ndarray, checks: Checks, obstacles: Sequence[jk.Shape], carried: Sequence[Sequence[pin.SE3]] = ()
    ) -> np.ndarray:
        """Coal's least distance (n,) over the `checks`. The first obstacles are `carried`, by a pose for each `q`."""
        world = pin.GeometryModel()
        numbers: dict[str | None, list[int]] = {name: [] for name in self.mounts}
        for name, shapes in [(None, obstacles), *((link.name, link.shapes) for link in self.links)]:
            joint, T_joint_link = self.mounts[name]
            for shape in shapes:
                T_joint_shape = T_joint_link * placement(shape.pos, shape.quat)
                solid = pin.GeometryObject(str(world.ngeoms), joint, T_joint_shape, _solid(shape))
                numbers[name].append(world.addGeometryObject(solid))
        world.collisionPairs.extend(
            [pin.CollisionPair(i, j) for one, other in checks for i in numbers[one] for j in numbers[other]]
        )
        if not world.collisionPairs:
            return np.full(len(q), np.inf)
        data = world.createData()
        for request in data.distanceRequests:
            request.gjk_tolerance = 1e-8
        rests = [placement(shape.pos, shape.quat) for shape in obstacles]
        least = []
        for k, own in enumerate(self._theirs(q)):
            for i, poses in enumerate(carried):
                world.geometryObjects[i].placement = poses[k] * rests[i]
            least.append(
                data.distanceResults[pin.computeDistances(self.robot, self.data, world, data, own)].min_distance
            )
        return np.array(least)


def errors(poses: np.ndarray, goals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distances [m] and angles [rad] between homogeneous matrices."""
    chord = np.linalg.norm(poses[..., :3, :3] - goals[..., :3, :3], axis=(-1, -2))
    return np.linalg.norm(poses[..., :3, 3] - goals[..., :3, 3], axis=-1), 2 * np.arcsin(np.minimum(chord / 8**0.5, 1))


def as_pose(matrices: np.ndarray) -> jk.Pose:
    """Homogeneous matrices (..., 4, 4) as arrays that may be written to."""
    quat = Rotation.from_matrix(matrices[..., :3, :3].reshape(-1, 3, 3)).as_quat(scalar_first=True)
    return jk.Pose(np.array(matrices[..., :3, 3]), quat.reshape(*matrices.shape[:-2], 4))
