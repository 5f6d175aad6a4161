"""A robot or skeleton in three dimensions, with its frames, targets, obstacles and terrain."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jaxik._core.arguments import as_names
from jaxik._core.derivatives import FOR_OUTPUT, outside_jit
from jaxik._core.errors import JaxikError, require
from jaxik._core.typing import AnyArray, ArrayLike
from jaxik.character import FeetInfo
from jaxik.collision import Scene, Terrain
from jaxik.collision.meshes import subdivided
from jaxik.kinematics import fk
from jaxik.model import Model
from jaxik.model.model import as_configuration, topology_of
from jaxik.solver.problem import checked
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import as_axis
from jaxik.tasks import Task
from jaxik.viz import surfaces

ROBOT = "#5b9bd5"
OBSTACLE = "#e8a060"
GROUND = "#d5d2c8"
TARGET = "#c2185b"
CONTACT = "#2e9e4f"
_LIGHT = np.array([0.45, -0.4, 0.8])  # from above the default camera, and about unit length
# A face's brightness is `ambient + diffuse (normal . light)`, so that none is black.
_AMBIENT = 0.72
_DIFFUSE = 0.33
_FAINTEST = 0.35  # the strength of colour from which the poses of a path build up to the last
_FEW_GOALS = 20  # from this many on, goals are small marks without axes
_EVERYWHERE = 1e3  # [m], bounds that hold any scene
# Shares of the picture's size.
_INSET = 1e-4  # keeps the faces of a box that is shrunk to the bounds from being cut away
_COINCIDENT = 1 / 200  # about two pixels
_OBSTACLE_FACE = 1 / 20  # matplotlib sorts whole faces by depth, so large ones would hide what is in front of them
_GROUND_FACE = 1 / 60
_AXIS_LENGTH = 1 / 14


@outside_jit(FOR_OUTPUT)
def draw(
    model: Model,
    q: ArrayLike | None = None,
    *,
    frames: str | Sequence[str] = (),
    trace: str | Sequence[str] = (),
    tasks: Task | Iterable[Task] = (),
    scene: Scene | Iterable[Scene] | None = None,
    terrain: Terrain | None = None,
    feet: FeetInfo | None = None,
    placement: Pose | None = None,
    poses: int = 6,
    shapes: bool = True,
    up: str | ArrayLike = "z",
    ax: Any = None,
) -> Any:
    """Draw `model` at `q` (nq,), by default at home; or at some of a path's or batch's configurations (n, nq).

    Args:
        frames: The frames whose axes are shown: x red, y green, z blue.
        trace: The frames whose way through all of `q` is drawn as a line.
        tasks: Their goals are marked, if they are in the world.
        feet: What foot placement did, at each `q`: its rays, their hits, and the feet in contact.
        placement: The model's pose in the world: one, or one for each `q`.
        poses: The most configurations to show, evenly spaced.
        shapes: Whether to use the model's shapes and the meshes that are found. Without them it is a skeleton.
        up: The axis that points up, such as "y".
        ax: Three-dimensional axes to draw in; by default those of a new figure.

    Returns:
        The axes.
    """
    picture = Picture(model, q, frames, trace, tasks, scene, terrain, feet, placement, shapes, up)
    if ax is None:
        figure = require("matplotlib.pyplot", "viz").figure(figsize=(6, 5), layout="constrained")
        ax = figure.add_subplot(projection="3d")
    elif ax.name != "3d":
        raise JaxikError('ax must be three-dimensional: make it with add_subplot(projection="3d")')
    picture.set_stage(ax)
    picture.show(ax, np.unique(np.linspace(picture.count - 1, 0, max(poses, 1)).round().astype(int)), goals=None)
    return ax


class Picture:
    """All that `draw` shows, turned so that z is up. The stage stays, and what `show` adds may be taken away."""

    def __init__(
        self,
        model: Model,
        q: ArrayLike | None,
        frames: str | Sequence[str] = (),
        trace: str | Sequence[str] = (),
        tasks: Task | Iterable[Task] = (),
        scene: Scene | Iterable[Scene] | None = None,
        terrain: Terrain | None = None,
        feet: FeetInfo | None = None,
        placement: Pose | None = None,
        shapes: bool = True,
        up: str | ArrayLike = "z",
    ) -> None:
        self.art = require("mpl_toolkits.mplot3d.art3d", "viz")
        listed = checked(model, tasks)
        q = configurations(model, model.home if q is None else q)
        self.model = model
        self.count = len(q)
        self.up = Pose(quat=rotations.between(as_axis(up, "up axis"), [0, 0, 1]))
        placed = self.up @ jax.device_get(placement or Pose())
        self.poses = (placed[..., None] @ jax.device_get(fk(model, q, backend="vmap")))[...]
        self.frames, self.trace = ([model.topology.index(name) for name in as_names(x)] for x in (frames, trace))
        self.skin = surfaces.skin(model, "collision") if shapes else surfaces.Skin({}, [])
        self.goals = [(self.up @ goal, oriented) for goal, oriented in _goals(listed)]
        self.feet = feet and jax.device_get(feet if feet.shape else feet[None])
        if self.feet and len(self.feet.contact) != self.count:
            raise JaxikError(f"feet has {len(self.feet.contact)} frames but q has {self.count}; index both alike")

        scene = Scene.of(scene)
        everywhere = np.array([[-_EVERYWHERE] * 3, [_EVERYWHERE] * 3])
        self.bounds = self._bounds(self.up.apply(surfaces.of_scene(scene, everywhere)[1]))
        self.size = float(np.ptp(self.bounds, axis=0).max())
        around = self.up.inverse().apply(self.bounds.mean(0)) + np.array([[-1], [1]]) * self.size
        inner = self.bounds + np.array([[1], [-1]]) * _INSET * self.size
        hull = self.up.inverse().apply(np.array(list(itertools.product(*inner.T))))
        grounds = surfaces.of_terrain(terrain, around, hull) if terrain else (surfaces.NOTHING,) * 2
        walls, self.obstacles, floors, self.ground = (
            surfaces.cut(self.up.apply(x), self.bounds) for x in (*surfaces.of_scene(scene, around), *grounds)
        )
        self.planes = np.concatenate([walls, floors])
        self.obstacles = subdivided(self.obstacles, self.size * _OBSTACLE_FACE)

    def _bounds(self, obstacles: AnyArray) -> np.ndarray:
        """The box (2, 3) around the frames, the goals and the obstacles within half the reach, with a border."""
        points = np.concatenate([x.reshape(-1, 3) for x in (self.poses.pos, *(goal.pos for goal, _ in self.goals))])
        radii = [np.linalg.norm(part, axis=-1).max() for part in self.skin.parts.values()]
        reach = max([np.ptp(self.poses.pos[0], axis=0).max(), *radii]) or 1.0
        points = points[np.isfinite(points).all(-1)]
        lower = points.min(0)
        upper = points.max(0)
        near = surfaces.cut(obstacles, np.stack([lower - reach / 2, upper + reach / 2])).reshape(-1, 3)
        points = np.concatenate([points, near])
        middle = (points.min(0) + points.max(0)) / 2
        half = np.maximum(np.ptp(points, axis=0) / 2, reach / 4)
        return middle + np.array([[-1], [1]]) * (half + reach / 8)

    def set_stage(self, ax: Any) -> None:
        """The axes and the ground."""
        ax.computed_zorder = False
        names = ["xyz"[abs(axis).argmax()] if axis.max() > 0.999 else "" for axis in self.up.inverse().apply(np.eye(3))]
        for axis, limits, name in zip("xyz", self.bounds.T, names, strict=True):
            ax.set(**{f"{axis}lim": limits, f"{axis}label": name})
            sides = np.ptp(limits) / self.size
            ax.locator_params(axis=axis, nbins=max(2, round(5 * sides)))
        ax.set_box_aspect(np.ptp(self.bounds, axis=0))
        ax.view_init(elev=20)
        self._fill(ax, [(self.planes, GROUND)], 1)
        self._fill(ax, [(subdivided(self.ground, self.size * _GROUND_FACE), GROUND)], 2)

    def show(self, ax: Any, keys: Sequence[int] | np.ndarray, goals: int | None) -> None:
        """The robot at these keys. Goals that have one entry for each key show that of the key `goals`, or all."""
        solid = [(self.obstacles, OBSTACLE)]
        for rank, key in enumerate(keys, 1):
            poses = self.poses[key]
            colour = 1 - (1 - _rgb(ROBOT)) * (_FAINTEST + (1 - _FAINTEST) * rank / len(keys))
            for frame, part in self.skin.parts.items():
                placed = poses[frame].apply(part)
                last = self.poses[keys[-1], frame].apply(part)
                # Surfaces that coincide would be speckled, so only the last of them is drawn.
                if key == keys[-1] or abs(_extent(placed) - _extent(last)).max() > self.size * _COINCIDENT:
                    solid.append((placed, colour))
            if not self.skin.whole:
                self._lines(ax, surfaces.bones(self.model, poses.pos), 0.8 * colour, 2.5)
                ax.scatter(*poses.pos.T, color=0.5 * colour, s=8, depthshade=False, zorder=4)
            self._axes(ax, poses[np.array(self.frames, int)])
            if self.feet:
                self._feet(ax, self.feet[key])
        self._fill(ax, solid, 3)
        for frame in self.trace:
            ax.plot(*self.poses.pos[:, frame].T, color=TARGET, linewidth=1.2, zorder=5)
        for goal, oriented in self.goals:
            shown = goal[goals, None] if goals is not None and goal.shape == (self.count,) else goal
            size = 40 if len(shown) < _FEW_GOALS else 4
            ax.scatter(*shown.pos.T, color=TARGET, marker="X", linewidth=0, s=size, depthshade=False, zorder=6)
            if oriented and len(shown) < _FEW_GOALS:
                self._axes(ax, shown)

    def _feet(self, ax: Any, feet: FeetInfo) -> None:
        self._lines(ax, self.up.apply(sole_rays(feet).reshape(-1, 2, 3)), "#777777", 0.5)
        for hits, found, contact in zip(self.up.apply(feet.hits[:, :3]), feet.found[:, :3], feet.contact, strict=True):
            ax.scatter(*hits[found].T, color=CONTACT if contact else TARGET, s=9, depthshade=False, zorder=6)

    def _axes(self, ax: Any, poses: Pose) -> None:
        for axis, colour in zip(np.eye(3) * self.size * _AXIS_LENGTH, ("#d62728", "#2ca02c", "#1f3fd0"), strict=True):
            self._lines(ax, np.stack([poses.pos, poses.apply(axis)], 1), colour, 1.5)

    def _lines(self, ax: Any, segments: AnyArray, colour: Any, width: float) -> None:
        if len(segments):
            lines = self.art.Line3DCollection(segments, colors=colour, linewidths=width, zorder=4)
            ax.add_collection(lines, autolim=False)

    def _fill(self, ax: Any, parts: Sequence[tuple[np.ndarray, Any]], layer: int) -> None:
        """One collection for all `parts`, since matplotlib sorts by depth only within one."""
        triangles = np.concatenate([part for part, _ in parts])
        if len(triangles):
            normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
            lit = normals @ _LIGHT / np.maximum(np.linalg.norm(normals, axis=-1), np.finfo(float).tiny)
            colours = np.concatenate([np.tile(_rgb(colour), (len(part), 1)) for part, colour in parts])
            colours = np.clip(colours * (_AMBIENT + _DIFFUSE * lit[:, None]), 0, 1)
            faces = self.art.Poly3DCollection(triangles, facecolors=colours, edgecolors=colours, linewidths=0.3)
            faces.set(zorder=layer, rasterized=True)
            ax.add_collection(faces, autolim=False)


def sole_rays(feet: FeetInfo) -> np.ndarray:
    """The rays (legs, 3, 2, 3) under heel, ball and tip in one frame, each as far as its hit."""
    starts = feet.rays[:, :3, 0]
    ends = np.where(feet.found[:, :3, None], feet.hits[:, :3], feet.rays[:, :3, 1])
    return np.stack([starts, ends], -2)


def configurations(model: Model, q: ArrayLike) -> np.ndarray:
    """`q` (..., nq) as a checked table (n, nq)."""
    topology_of(model)
    q = np.asarray(as_configuration(model, getattr(q, "q", q)), float)
    if not np.prod(q.shape[:-1]) or not np.isfinite(q).all():
        raise JaxikError("q must hold at least one configuration, and only finite ones")
    return q.reshape(int(np.prod(q.shape[:-1])), model.nq)


def _goals(tasks: Iterable[Task]) -> Iterable[tuple[Pose, bool]]:
    """The goals (n,) of each task that has a place in the world, and whether they have an orientation."""
    for task in tasks:
        pos = getattr(task, "pos", None)
        quat = getattr(task, "quat", None)
        if pos is not None and getattr(task, "relative_to", None) is None:
            goal = jax.device_get(Pose(pos) if quat is None else Pose(pos, rotations.normalize(quat)))[...]
            yield Pose(goal.pos.reshape(-1, 3), goal.quat.reshape(-1, 4)), quat is not None


def _extent(triangles: np.ndarray) -> np.ndarray:
    return np.stack([triangles.min((0, 1)), triangles.max((0, 1))])


def _rgb(colour: Any) -> np.ndarray:
    return np.array(require("matplotlib.colors", "viz").to_rgb(colour))
