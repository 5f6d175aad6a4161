"""What is wrong with a timed trajectory, by differences of dense samples in float64, and by Pinocchio and coal."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
import pinocchio as pin

import jaxik as jk
from jaxik.trajectory import Trajectory
from judges.twin import Checks, Twin

SAMPLES = 600
_OVER = 1.002  # of a limit: jaxik allows itself a thousandth for rounding
_ROUNDING = 1e-5  # [rad or m] of a configuration in float32
_REST = 3  # samples before the start and after the end, as a third difference needs


class Demands(NamedTuple):
    """Of one motion. Limits are one number or (nv,); `carried` gives the first obstacles' poses at some times."""

    start: np.ndarray | None
    end: np.ndarray | None
    velocity: np.ndarray | float = np.inf
    acceleration: np.ndarray | float = np.inf
    jerk: np.ndarray | float = np.inf
    effort: np.ndarray | float = np.inf
    checks: Checks = ()
    obstacles: Sequence[jk.Shape] = ()
    margin: float = 0.0
    start_velocity: np.ndarray | None = None
    start_acceleration: np.ndarray | None = None
    carried: Callable[[np.ndarray], Sequence[Sequence[pin.SE3]]] = lambda times: ()


def sampled(motion: Trajectory, shares: np.ndarray) -> list[np.ndarray]:
    """The times, configurations, velocities and accelerations in float64, at shares of the duration."""
    with jax.enable_x64():
        motion = jax.tree.map(lambda x: np.asarray(x, float), motion)
        return [np.asarray(x) for x in motion.sample(shares * float(motion.duration))]


def faults(model: jk.Model, twin: Twin, motion: Trajectory, demands: Demands) -> list[str]:
    """The demands that it breaks."""
    shares = np.arange(-_REST, SAMPLES + _REST + 1) / SAMPLES
    t, q, v, a = (x[0 if demands.start_velocity is None else _REST :] for x in sampled(motion, shares))
    if not all(np.isfinite(x).all() for x in (t, q, v, a, *motion.sample(t))):
        return ["not finite"]
    dt = t[1] - t[0] or 1.0
    steps = twin.differences(q[:-1], q[1:])
    broken = {"position limit": ((q < model.lower - _ROUNDING) | (q > model.upper + _ROUNDING)).any()}
    limits = {"velocity": np.minimum(demands.velocity, model.max_velocity), "acceleration": demands.acceleration}
    for order, (name, limit) in enumerate({**limits, "jerk": demands.jerk}.items()):
        broken[f"{name} limit"] = (abs(np.diff(steps, order, 0)) > _OVER * limit * dt ** (order + 1) + 1e-13).any()
    # The samples' own rates must be those of their configurations, since a controller and the torques take them.
    broken["wrong velocities"] = (abs(steps / dt - (v[1:] + v[:-1]) / 2) > dt * abs(a).max() + 1e-5).any()
    broken["effort limit"] = (
        np.isfinite(demands.effort).any() and (abs(twin.torques(q, v, a)) > _OVER * demands.effort).any()
    )
    for name, wanted, found in ("start", demands.start, q[:1]), ("end", demands.end, q[-1:]):
        broken[f"wrong {name}"] = wanted is not None and abs(twin.differences(found, [wanted])).max() > _ROUNDING
    for name, wanted, found in ("velocity", demands.start_velocity, v), ("acceleration", demands.start_acceleration, a):
        if wanted is not None:
            broken[f"jump in {name}"] = (abs(found[0] - wanted) > 1e-3 * limits[name]).any()
    if demands.checks:
        during = (t >= 0) & (t <= t[-1 - _REST])
        least = twin.clearances(q[during], demands.checks, demands.obstacles, demands.carried(t[during])).min()
        broken["margin"] = least < demands.margin
    return [name for name, found in broken.items() if found]
