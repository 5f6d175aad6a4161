"""Pinocchio's dynamics in jaxik's coordinates, and seeded inertias."""

import dataclasses
from pathlib import Path

import numpy as np
import pinocchio as pin
from scipy.spatial.transform import Rotation

import jaxik as jk


def with_random_inertias(model: jk.Model, seed: int) -> jk.Model:
    """The model with a full inertia tensor on every link, and an armature on every joint."""
    rng, links = np.random.default_rng(seed), []
    for link in model.links:
        points = rng.normal(0, 0.1, (4, 3))
        joint = link.joint and dataclasses.replace(link.joint, armature=rng.uniform(0, 0.1, link.joint.nv))
        links.append(dataclasses.replace(link, joint=joint, inertia=(points**2).sum() * np.eye(3) - points.T @ points))
    return jk.Model.from_links(links)


class Pinocchio:
    """The URDF that `model` was loaded from, perhaps on a floating base, with its mimic joints left free."""

    def __init__(self, path: Path, model: jk.Model) -> None:
        self.floating = model.nq > model.nv
        self.robot = pin.buildModelFromUrdf(str(path), *[pin.JointModelFreeFlyer()] * self.floating)
        self.data = self.robot.createData()
        joints = {link.joint.name: link.joint for link in model.links if link.joint}
        self.G, self.offsets = np.zeros((self.robot.nv, model.nv)), np.zeros(self.robot.nv)
        for name, theirs in list(zip(self.robot.names, self.robot.joints, strict=True))[1 + self.floating :]:
            mimic = joints[name].mimic or jk.Mimic(name)
            self.G[theirs.idx_v, model.joints.index(mimic.source) + 5 * self.floating] = mimic.multiplier
            self.offsets[theirs.idx_v] = mimic.offset

    def state(self, q: np.ndarray, v: np.ndarray, a: np.ndarray) -> tuple[np.ndarray, ...]:
        """Pinocchio's `q`, `v` and `a`, and the matrix that takes jaxik's velocity to its."""
        q, v, a = (np.asarray(x, float) for x in (q, v, a))
        G, bias = self.G.copy(), np.zeros(self.robot.nv)
        theirs = pin.integrate(self.robot, pin.neutral(self.robot), G @ q[self.floating :] + self.offsets)
        if self.floating:  # Pinocchio's base moves along its own axes, and its quaternion is xyzw
            turn = Rotation.from_quat(q[3:7], scalar_first=True)
            theirs[:3], theirs[3:7] = q[:3], turn.as_quat()
            G[:3, :3], G[3:6, 3:6] = turn.as_matrix().T, np.eye(3)
            bias[:3] = -np.cross(v[3:6], G[:3, :3] @ v[:3])
        return theirs, G @ v, G @ a + bias, G

    def dynamics(self, q: np.ndarray, v: np.ndarray, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The torques and the mass matrix of one state."""
        *state, G = self.state(q, v, a)
        tau = G.T @ pin.rnea(self.robot, self.data, *state)
        M = pin.crba(self.robot, self.data, state[0])
        return tau, G.T @ (np.triu(M) + np.triu(M, 1).T) @ G
