"""What the benchmarks share: real robots, a judge in float64, and timing."""

import contextlib
import importlib.metadata
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pinocchio as pin

import jaxik as jk

TOLERANCE = (1e-4, 1e-3)  # [m], [rad]
ROUNDS = 7  # a shared machine has slow spells, so contenders take turns and each keeps its best time
RELEASE = "7dfdf65"
ROOT = Path(__file__).resolve().parents[1]
ARMS = {
    "panda": "panda_hand_tcp",
    "ur5_robot": "tool0",
    "xarm7": "link_eef",
    "kinova": "j2s6s200_end_effector",
    "z1": "link06",
    "talos_left_arm": "arm_left_7_link",
}


def robot_file(name: str) -> Path:
    """A URDF of the package example-robot-data."""
    files = importlib.metadata.files("example-robot-data") or []
    return next(Path(file.locate()).resolve() for file in files if file.name == f"{name}.urdf")


def load(name: str, **options: Any) -> jk.Model:
    with warnings.catch_warnings(action="ignore", category=jk.JaxikWarning):
        return jk.load(robot_file(name), **options)


def lineage(model: jk.Model, frame: str | None) -> list[jk.Link]:
    link = next((link for link in model.links if link.name == frame), None)
    return [*lineage(model, link.parent), link] if link else []


def arm(name: str) -> jk.Model:
    """The arm without its fingers."""
    model = load(name)
    moving = {link.joint.name for link in lineage(model, ARMS[name]) if link.joint}
    return model.lock([joint for joint in model.joints if joint not in moving])


def finite_limits(model: jk.Model) -> tuple[np.ndarray, np.ndarray]:
    return np.nan_to_num(model.lower, neginf=-np.pi), np.nan_to_num(model.upper, posinf=np.pi)


class Judge:
    """Pinocchio's view of a model loaded from the same file."""

    def __init__(self, name: str, model: jk.Model, floating: bool = False) -> None:
        root = [pin.JointModelFreeFlyer()] if floating else []
        self.robot = pin.buildModelFromUrdf(str(robot_file(name)), *root)
        self.data, self.model, self.floating = self.robot.createData(), model, floating

    def configurations(self, q: np.ndarray) -> np.ndarray:
        """Pinocchio's configurations for jaxik's. Joints that the model lacks are at their value nearest zero."""
        robot, q = self.robot, np.atleast_2d(np.asarray(q, float))
        result = np.tile(np.clip(pin.neutral(robot), robot.lowerPositionLimit, robot.upperPositionLimit), (len(q), 1))
        if self.floating:
            result[:, :3], result[:, 3:7] = q[:, :3], q[:, [4, 5, 6, 3]] / np.linalg.norm(q[:, 3:7], axis=-1)[:, None]
        for name, values in zip(self.model.joints[self.floating :], q.T[7 * self.floating :], strict=True):
            joint = robot.joints[robot.getJointId(name)]
            coordinates = [values] if joint.nq == 1 else [np.cos(values), np.sin(values)]
            result[:, joint.idx_q : joint.idx_q + joint.nq] = np.transpose(coordinates)
        return result

    def poses(self, configurations: np.ndarray, frames: Sequence[str]) -> np.ndarray:
        """Homogeneous matrices (count, frames, 4, 4)."""
        ids, poses = [self.robot.getFrameId(frame, pin.BODY) for frame in frames], []
        for q in configurations:
            pin.forwardKinematics(self.robot, self.data, q)
            poses.append([pin.updateFramePlacement(self.robot, self.data, i).homogeneous for i in ids])
        return np.array(poses)

    def centres(self, configurations: np.ndarray) -> np.ndarray:
        return np.array([pin.centerOfMass(self.robot, self.data, q).copy() for q in configurations])

    def within_limits(self, configurations: np.ndarray) -> np.ndarray:
        return (
            (configurations >= self.robot.lowerPositionLimit) & (configurations <= self.robot.upperPositionLimit)
        ).all(-1)


def arrived(poses: np.ndarray, goals: np.ndarray, orientation: bool = True) -> np.ndarray:
    """Whether all of each row's frames are within tolerance."""
    distance = np.linalg.norm(poses[..., :3, 3] - goals[..., :3, 3], axis=-1)
    angle = 2 * np.arcsin(
        np.minimum(1, np.linalg.norm(poses[..., :3, :3] - goals[..., :3, :3], axis=(-1, -2)) / 8**0.5)
    )
    return ((distance <= TOLERANCE[0]) & ((angle <= TOLERANCE[1]) | (not orientation))).all(-1)


def timed(function: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args))
    return time.perf_counter() - start, result


def typical(function: Callable[..., Any], *args: Any, repeats: int = 7) -> float:
    """The median seconds of a warm call."""
    timed(function, *args)
    return float(np.median([timed(function, *args)[0] for _ in range(repeats)]))


def in_new_process(code: str, prefix: Sequence[str] = (), tree: Path = ROOT) -> list[float]:
    """The numbers that `code` prints, with the jaxik of `tree`."""
    environment = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, (tree, ROOT)))
    printed = subprocess.check_output([*prefix, sys.executable, "-c", code], cwd=ROOT / "benchmarks", env=environment)
    return [float(word) for word in printed.split()]


@contextlib.contextmanager
def released() -> Iterator[Path]:
    """A temporary folder with the jaxik of the first release."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "jaxik"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        yield Path(folder)
