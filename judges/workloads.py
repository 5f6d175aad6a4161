"""One workload of each kind that a fused kernel serves. They need only JAX and llvmlite."""

import importlib.metadata
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxik as jk
from jaxik import collision

ARM = jk.robots.panda()
TOOL = "panda_hand_tcp"


class Workload(NamedTuple):
    """`run(backend, inputs(count))` gives arrays with one row for each problem.

    If it solves for the poses of `frames` of a `model`, which are its inputs, it gives `q` and `success`.
    """

    name: str
    run: Callable[[str, Any], Any]
    inputs: Callable[[int], Any]
    model: jk.Model | None = None
    frames: tuple[str, ...] = ()


def poses(model: jk.Model, q: np.ndarray, frames: tuple[str, ...]) -> jk.Pose:
    """The poses (count, frames) in float64, on the CPU and by no fused kernel."""
    with jax.enable_x64(), jax.default_device(jax.local_devices(backend="cpu")[0]):
        return jax.device_get(jk.fk(model, np.asarray(q, float), frames, backend="vmap"))


def configurations(model: jk.Model, count: int, share: float = 1.0) -> np.ndarray:
    """Uniform joint values from the middle `share` of each range. Joints without one stay at home."""
    lower, upper = np.where(np.isfinite(model.lower), [model.lower, model.upper], model.home)
    fractions = 0.5 + share * np.random.default_rng(0).uniform(-0.5, 0.5, (count, model.nq))
    return (lower + (upper - lower) * fractions).astype(np.float32)


def _solving(name: str, model: jk.Model, frames: tuple[str, ...], share: float) -> Workload:
    def run(backend: str, goals: jk.Pose) -> Any:
        tasks = [jk.Reach(frame, pose=goals[..., i]) for i, frame in enumerate(frames)]
        result = jk.solve(model, tasks, backend=backend)
        return result.q, result.success

    def goals(count: int) -> jk.Pose:
        return jax.tree.map(np.float32, poses(model, configurations(model, count, share), frames))

    return Workload(name, run, goals, model, frames)


def panda() -> Workload:
    return _solving("Panda, a pose", ARM, (TOOL,), 1.0)


def humanoid() -> Workload:
    """The G1 of example-robot-data where that is installed, and otherwise the built-in humanoid."""
    try:
        files = importlib.metadata.files("example-robot-data") or []
    except importlib.metadata.PackageNotFoundError:
        limbs = ("left_foot", "right_foot", "left_hand", "right_hand")
        return _solving("Built-in humanoid, four poses", jk.robots.humanoid(), limbs, 0.5)
    path = next(file.locate() for file in files if file.name == "g1_29dof_rev_1_0.urdf")
    with warnings.catch_warnings(action="ignore", category=jk.JaxikWarning):
        model = jk.load(str(path), floating_base=True)
    limbs = ("left_ankle_roll_link", "right_ankle_roll_link", "left_rubber_hand", "right_rubber_hand")
    return _solving("G1, four poses", model, limbs, 0.5)


def _starts_and_goals(count: int) -> tuple[np.ndarray, jk.Pose]:
    q = configurations(ARM, count, 0.5)
    return q, jax.tree.map(np.float32, poses(ARM, q + 0.02, (TOOL,))[..., 0])


def gradient() -> Workload:
    def run(backend: str, inputs: tuple[np.ndarray, jk.Pose]) -> Any:
        start, goals = inputs

        def total(pos: jax.Array) -> jax.Array:
            return jnp.sin(jk.solve(ARM, jk.Reach(TOOL, pos, goals.quat), start, backend=backend).q).sum()

        return jax.grad(total)(goals.pos)

    return Workload("Panda, a solve's gradient", run, _starts_and_goals)


def tracker() -> Workload:
    def run(backend: str, inputs: tuple[np.ndarray, jk.Pose]) -> Any:
        start, goals = inputs
        follower = jk.Tracker(ARM, backend=backend)
        task = jk.Reach(TOOL, pose=goals)
        return follower.step(follower.init(start, task), task, 0.02)[0].q

    return Workload("Panda, a tracker's step", run, _starts_and_goals)


def kinematics() -> Workload:
    def run(backend: str, q: np.ndarray) -> Any:
        return jk.fk(ARM, q, TOOL, backend=backend).pos, jk.jacobian(ARM, q, TOOL, backend=backend)

    return Workload("Panda, a pose and a Jacobian", run, lambda count: configurations(ARM, count))


def clearance() -> Workload:
    body = collision.Body.from_model(ARM)
    scene = [collision.box([0.2, 0.2, 0.4], pos=[0.5, 0, 0.2]), collision.sphere(0.1, pos=[0, 0.4, 0.6])]

    def run(backend: str, q: np.ndarray) -> Any:
        return collision.clearance(ARM, q, body, scene, backend=backend)

    return Workload("Panda, clearance", run, lambda count: configurations(ARM, count))


WORKLOADS = {make.__name__: make for make in (panda, humanoid, gradient, tracker, kinematics, clearance)}
