"""`calibrate`: measurements in, a better model out."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core import progress
from jaxik._core.arguments import as_array, as_names
from jaxik._core.compiled import jit
from jaxik._core.derivatives import refuse_traced
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.typing import Array, ArrayLike
from jaxik.calibration.fitting import LOSSES, Regression
from jaxik.calibration.parameters import GROUPS, Parameter, changed, parameters
from jaxik.calibration.result import Calibration
from jaxik.kinematics import fk
from jaxik.model import Model
from jaxik.model.model import as_configuration, rebuilt
from jaxik.spatial import Pose, rotations

_LOOSE = 100.0  # the prior of the base and the tool, which may be anywhere, over that of a joint
_OUTLIER = 5.0  # in units of the noise; Gaussian noise on three axes goes beyond it once in 65,000


def calibrate(
    model: Model,
    q: ArrayLike,
    frame: str | Sequence[str],
    measured: Pose | ArrayLike,
    *,
    fit: str | Sequence[str] | None = None,
    noise: ArrayLike | None = None,
    prior: ArrayLike = (0.01, 0.02),
    loss: str = "cauchy",
) -> Calibration:
    """Fit the model's geometry so that `fk(model, q, frame)` matches what was `measured`.

    It works in float64 on the CPU, whatever JAX's settings, and cannot be traced.

    Args:
        q: The joint readings (..., nq).
        frame: The frame that was measured, or several.
        measured: Shaped like `fk(model, q, frame)`: a `Pose`, or positions (..., 3) [m]. NaN marks a missing one.
        fit: Some of "origins" (all six parameters of each joint's), "offsets" (each joint's zero alone), "base" (the
            robot's pose for the instrument) and "tool" (the measured frame's pose on its link). By default all.
        noise: The standard deviation on each axis of a measurement, in metres and radians alike or as a tuple of the
            two. By default it is estimated.
        prior: Likewise, that of a joint's origin about its given value. The base and the tool get 100 times as much.
        loss: "cauchy" disregards outliers, "huber" bounds their pull, and "squared" trusts every measurement.

    >>> import jaxik as jk
    >>> drawn, built = (jk.Model.from_dh(a=[0.4, 0.3], alpha=0, d=0, theta=[0, zero]) for zero in (0, 0.01))
    >>> q = np.random.default_rng(0).uniform(-2, 2, (20, 2))
    >>> result = calibrate(drawn, q, "tool", jk.fk(built, q, "tool").pos, fit="offsets")
    >>> round(result.changes["joint2.offset"], 5)
    0.01
    """
    refuse_traced((model, q, measured, noise, prior), "calibrate", "fit model.with_geometry(...) with your own loop")
    names = as_names(frame)
    groups = None if fit is None else as_names(fit)
    for kind, given, known in ("thing to fit", groups or (), GROUPS), ("loss", [loss], LOSSES):
        for name in (name for name in given if name not in known):
            raise unknown(kind, name, known)
    chosen = tuple(parameters(model, [model.topology.index(name) for name in names], groups))
    if not chosen:
        raise JaxikError(f"there is nothing to fit on the way to {frame!r}; give fit= some of {GROUPS}")
    shape, q, pos, quat = _checked(model, q, () if isinstance(frame, str) else (len(names),), measured)
    kinds = 1 if quat is None else 2
    spreads = _pair(prior, "prior")[[int(parameter.angular) for parameter in chosen]]
    placing = np.array([parameter.group in ("base", "tool") for parameter in chosen])
    known_noise = None if noise is None else _pair(noise, "noise")[:kinds]

    with jax.enable_x64(), jax.default_device(_cpu()), progress.bar(label="calibrating") as bar:
        problem = (rebuilt(model, model.links), names, chosen, q, pos, quat)
        zero = np.zeros(len(chosen))
        present = np.isfinite(_errors(*problem, zero)).all((-2, -1)) & np.isfinite(q).all(-1, keepdims=True)
        if not present.any():
            raise JaxikError("no measurement is usable: each has a NaN or a zero quaternion, in itself or in its q")

        def regression(kinds: int) -> Regression:
            def jacobian(values: np.ndarray) -> np.ndarray:
                bar.update()
                return np.asarray(_jacobian(*problem, values))[present, :kinds]

            return Regression(
                lambda values: np.asarray(_errors(*problem, values))[present, :kinds],
                jacobian,
                spreads * np.where(placing, _LOOSE, 1),
                loss,
            )

        # The base and the tool may be far off, so they go first, and by positions, which cannot wrap round.
        whole = regression(kinds)
        everything = np.ones(len(chosen), bool)
        placed = whole.fit(regression(1).fit(zero, placing).values, placing).values
        best = whole.fit(placed, everything, known_noise)
        free = whole.determined(best)
        best = whole.fit(np.where(free, best.values, 0), free, known_noise)

        before, after = (np.linalg.norm(whole.errors(values), axis=-1) for values in (zero, best.values))
        fitted = rebuilt(model, changed(problem[0], chosen, best.values).links)

    errors = np.full((*present.shape, 2), np.nan)
    outliers = np.zeros_like(present)
    errors[present, :kinds] = after
    outliers[present] = (after > _OUTLIER * best.noise).any(-1)
    trusted = ~outliers[present] | outliers[present].all()
    labels = np.array([parameter.name for parameter in chosen])
    return Calibration(
        model=fitted,
        changes=dict(zip(labels[free].tolist(), best.values[free].tolist(), strict=True)),
        deviations=dict(zip(labels[free].tolist(), whole.deviations(best, free).tolist(), strict=True)),
        undetermined=tuple(labels[~free].tolist()),
        errors=errors.reshape(*shape, 2),
        outliers=outliers.reshape(shape),
        noise=_padded(best.noise),
        rms=_padded(np.sqrt((after[trusted] ** 2).mean(0))),
        rms_before=_padded(np.sqrt((before[trusted] ** 2).mean(0))),
        converged=best.converged,
    )


def _cpu() -> Any:
    """The device that has float64 on every machine. A TPU has none."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError as error:
        raise JaxikError(
            'calibrate needs float64, and so the CPU; add "cpu" to JAX_PLATFORMS, as in "tpu,cpu"'
        ) from error


def _checked(
    model: Model, q: ArrayLike, frames: tuple[int, ...], measured: Pose | ArrayLike
) -> tuple[tuple[int, ...], np.ndarray, np.ndarray, np.ndarray | None]:
    """The measurements' shape; then q (n, nq), positions (n, frames, 3) and quaternions, or None, in float64."""
    q = np.asarray(as_configuration(model, q), float)
    parts = jax.tree.leaves(measured[...]) if isinstance(measured, Pose) else [as_array(measured, (3,), "measured")]
    shape = q.shape[:-1] + frames
    if np.shape(parts[0])[:-1] != shape:
        raise JaxikError(f"q {q.shape} needs measurements of shape {shape}, one each, not {np.shape(parts[0])[:-1]}")
    if not q.size:
        raise JaxikError("there is nothing to calibrate from: q is empty")
    q = q.reshape(-1, model.nq)
    pos, *quat = (np.asarray(part, float).reshape(len(q), -1, part.shape[-1]) for part in parts)
    return shape, q, pos, quat[0] if quat else None


def _pair(value: ArrayLike, what: str) -> np.ndarray:
    pair = np.asarray(as_array(value, (), what), float)
    if pair.shape not in ((), (2,)) or not (np.isfinite(pair) & (pair > 0)).all():
        raise JaxikError(f"{what} must be a positive number, or a tuple (metres, radians) of them, not {value!r}")
    return np.broadcast_to(pair, 2)


def _padded(values: np.ndarray) -> tuple[float, float]:
    return float(values[0]), float(values[1]) if len(values) > 1 else np.nan


@jit(static_argnums=(1, 2))
def _errors(
    model: Model,
    names: Sequence[str],
    chosen: Sequence[Parameter],
    q: Array,
    pos: Array,
    quat: Array | None,
    values: Array,
) -> Array:
    """From each measurement to the model (n, frames, kinds, 3): the displacement, then any rotation vector.

    They are `p - pos` and `log(R quat^-1)`, for the pose `(p, R)` that the changed model gives.
    """
    poses = fk(changed(model, chosen, values), q, names)
    turns = [] if quat is None else [rotations.log(rotations.multiply(poses.quat, rotations.inverse(quat)))]
    return jnp.stack([poses.pos - pos, *turns], -2)


_jacobian = jit(jax.jacfwd(_errors, 6), static_argnums=(1, 2))
