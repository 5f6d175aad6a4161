"""Flat charts: joint paths, errors, reach and contacts. Each draws in `ax` or a new figure, and returns its axes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxik._core.arguments import as_array, as_names
from jaxik._core.derivatives import FOR_OUTPUT, outside_jit
from jaxik._core.errors import JaxikError, require, unknown
from jaxik._core.typing import ArrayLike
from jaxik.character import FeetInfo, Leg
from jaxik.kinematics import fk, manipulability, sample
from jaxik.model import Model
from jaxik.solver import Solution, solve
from jaxik.tasks import Reach, Task, protocol
from jaxik.tracking import TrackerInfo
from jaxik.viz.drawing import CONTACT, TARGET, configurations

_PLANES = ("xy", "xz", "yz")
_UNITS = {"prismatic": "m", "ball": "wxyz", "free": "m, wxyz", "planar": "m, rad"}
_CLOUD = 4096  # random configurations that show how far a frame goes
_BORDER = 0.06  # of their extent, for the furthest reach, which they rarely hit
_RESTARTS = 32  # fewer than a solve's default, since every cell that cannot be reached spends them all


@outside_jit(FOR_OUTPUT)
def plot_joints(
    model: Model, q: ArrayLike, times: ArrayLike | None = None, *, joints: Sequence[str] | None = None, ax: Any = None
) -> np.ndarray:
    """The path `q` (n, nq) over `times` (n,) [s]: a panel for each of `joints`, shaded beyond that joint's limits."""
    q = configurations(model, q)
    names = model.joints if joints is None else as_names(joints)
    slots = [model.topology.slot(name) for name in names]
    if not slots:
        raise JaxikError("there is no joint to plot")
    columns = min(len(slots), 4)
    axes = _panels(ax, len(slots), columns, (2.6, 1.7))
    x, label = _abscissa(times, len(q))
    for panel, (joint, _, own, _) in zip(axes, slots, strict=True):
        panel.plot(x, q[:, own])
        limits = np.stack([model.lower, model.upper])[:, own]
        shown = np.concatenate([q[:, own].ravel(), limits[np.isfinite(limits)]])
        bottom, top = np.array([shown.min(), shown.max()]) + np.array([-0.12, 0.12]) * (np.ptp(shown) or 1)
        for lower, upper in limits.T:
            for span in (bottom, lower), (upper, top):
                if np.isfinite(span).all():
                    panel.axhspan(*span, color=TARGET, alpha=0.15, linewidth=0)
        panel.set(ylim=(bottom, top), xmargin=0)
        panel.set_title(joint.name, fontsize="medium", parse_math=False)
        panel.set_ylabel(_UNITS.get(joint.kind, "rad"))
    for panel in axes[-columns:]:
        panel.set_xlabel(label)
    return axes


@outside_jit(FOR_OUTPUT)
def plot_errors(
    errors: ArrayLike | Solution | TrackerInfo,
    times: ArrayLike | None = None,
    *,
    tasks: Task | Iterable[Task] | None = None,
    ax: Any = None,
) -> np.ndarray:
    """Position and rotation errors over `times` (n,) [s], in two panels; `tasks` name the lines.

    `errors` (n, tasks, 2) are those of a tracker's run or of a batch of solves, or the record that holds them.
    """
    errors = np.asarray(as_array(getattr(errors, "errors", errors), (None, None, 2), "errors"))
    if errors.ndim != 3:
        raise JaxikError(f"errors must have the shape (n, tasks, 2), not {errors.shape}; index one robot of the batch")
    labels = [f"task {i}" for i in range(errors.shape[1])]
    if tasks is not None:
        labels = [protocol.label(task) for task in (tasks if isinstance(tasks, Iterable) else [tasks])]
    if len(labels) != errors.shape[1]:
        raise JaxikError(f"these are the errors of {errors.shape[1]} tasks, not {len(labels)}")
    axes = _panels(ax, 2, 2, (4, 3))
    x, label = _abscissa(times, len(errors))
    for panel, values, name in zip(axes, 1e3 * errors.T, ("position [mm]", "rotation [mrad]"), strict=True):
        lines = panel.plot(x, values.T)
        panel.set_yscale("symlog", linthresh=0.01)
        panel.set(xlabel=label, ylabel=f"error in {name}", ylim=(0, 2 * np.nanmax(values, initial=0.5)), xmargin=0)
    for text in axes[0].legend(lines, labels, fontsize="small").get_texts():
        text.set_parse_math(False)
    return axes


@outside_jit(FOR_OUTPUT)
def plot_reach(
    model: Model,
    frame: str,
    *,
    plane: str = "xz",
    offset: float | None = None,
    quat: ArrayLike | None = None,
    joints: Sequence[str] | None = None,
    cells: int = 100,
    ax: Any = None,
) -> Any:
    """Where `frame` can go in a plane, coloured by the manipulability of the solution found. Each cell is one solve.

    Args:
        plane, offset: "xy", "xz" or "yz", and its place [m] along the third axis; by default the frame's at home.
        quat: An orientation (4,) that the frame must have. Without it, only the linear rows count in the colour.
        joints: The joints that may move; by default all but a floating base.
        cells: Along each side.
    """
    if plane not in _PLANES:
        raise unknown("plane", plane, _PLANES)
    if cells < 2:
        raise JaxikError(f"a map needs at least 2 cells along each side, not {cells}")
    slots = model.topology.slots
    moving = [name for name in slots if slots[name].joint.kind != "free"] if joints is None else as_names(joints)
    model = model.lock(sorted(set(slots) - {model.topology.slot(name).joint.name for name in moving}))
    across = ["xyz".index(axis) for axis in plane]
    cloud = np.asarray(fk(model, np.concatenate([model.home[None], sample(model, 0, _CLOUD)]), frame).pos)
    margin = _BORDER * np.ptp(cloud, axis=0).max() or 1.0
    u, v = (np.linspace(cloud[:, i].min() - margin, cloud[:, i].max() + margin, cells) for i in across)
    goals = np.full((cells, cells, 3), offset := cloud[0, 3 - sum(across)] if offset is None else offset, float)
    goals[..., across] = np.stack(np.meshgrid(u, v), -1)
    result = solve(model, Reach(frame, goals, quat), restarts=_RESTARTS)
    measure = manipulability(model, result.q, frame, rows="linear" if quat is None else "all")

    (ax,) = _panels(ax, 1, 1, (5.5, 4.5))
    mesh = ax.pcolormesh(u, v, np.ma.masked_where(~np.asarray(result.success), measure), vmin=0, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="manipulability", shrink=0.8)
    ax.set(xlabel=f"{plane[0]} [m]", ylabel=f"{plane[1]} [m]", aspect="equal")
    ax.set_title(f"{frame} at {'xyz'[3 - sum(across)]} = {round(float(offset), 3) + 0:g} m", parse_math=False)
    return ax


@outside_jit(FOR_OUTPUT)
def plot_contacts(
    feet: FeetInfo, times: ArrayLike | None = None, *, legs: Sequence[Leg] | None = None, ax: Any = None
) -> Any:
    """When each foot is in contact, and where it missed its goal, over `times` (keys,) [s]; `legs` name the rows."""
    contact = np.asarray(feet.contact, bool)
    missed = np.asarray(feet.status) != 0
    if contact.ndim != 2:
        raise JaxikError(f"contacts must have the shape (keys, legs), not {contact.shape}; pass one character's clip")
    (ax,) = _panels(ax, 1, 1, (7, 1 + 0.45 * contact.shape[1]))
    x, label = _abscissa(times, len(contact))
    for leg in range(contact.shape[1]):
        for flags, half, colour, name in (contact, 0.35, CONTACT, "contact"), (missed, 0.12, TARGET, "goal missed"):
            style = {"color": colour, "linewidth": 0, "label": None if leg else name}
            ax.fill_between(x, leg - half * flags[:, leg], leg + half * flags[:, leg], step="mid", **style)
    names = [f"leg {i}" for i in range(contact.shape[1])] if legs is None else [leg.ankle for leg in legs]
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set(xlabel=label, xmargin=0)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


def _panels(ax: Any, count: int, columns: int, size: tuple[float, float]) -> np.ndarray:
    if ax is not None:
        if len(axes := np.ravel(ax)) < count:
            raise JaxikError(f"this chart has {count} panels; pass as many axes as ax=")
        return axes[:count]
    rows = math.ceil(count / columns)
    figure = require("matplotlib.pyplot", "viz").figure(
        figsize=(size[0] * columns, size[1] * rows), layout="constrained"
    )
    return np.array([figure.add_subplot(rows, columns, i + 1) for i in range(count)])


def _abscissa(times: ArrayLike | None, count: int) -> tuple[np.ndarray, str]:
    if times is None:
        return np.arange(count), "step"
    if np.shape(times) != (count,):
        raise JaxikError(f"times must have the shape {(count,)}, one for each row, not {np.shape(times)}")
    return np.asarray(times), "time [s]"
