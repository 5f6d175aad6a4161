"""Where a robot's skin is: its soles, what else it bears on, and the body that must not collide."""

import contextlib
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from jaxik._core.errors import JaxikError, JaxikWarning
from jaxik._core.typing import AnyArray
from jaxik.collision import Body, distances
from jaxik.collision.collada import righted_shapes
from jaxik.collision.meshes import mesh_of
from jaxik.kinematics import sample
from jaxik.kinematics.keys import poses_of
from jaxik.model import Model, Shape
from jaxik.model.model import rebuilt
from jaxik.model.topology import Topology
from jaxik.spatial import Pose, rotations

_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))
_DIRECTIONS = rotations.normalize([x for x in itertools.product((-1.0, 0.0, 1.0), repeat=3) if any(x)])
_BELOW = 1e-3  # [m]: points no further under the foot's frame than this do not show its sole
_UNDERSIDE = 0.9  # of the sole's depth: lower points are part of it
_GUESSED_SOLE = np.array([[-0.07, -0.05, -0.08], [0.2, 0.05, 0]])  # from the ankle, in leg lengths, as a person's is
_NARROWEST = 0.02  # leg lengths: a sole that is no wider or longer was shown by a frame or two, and has no outline
_UNDER_TOE = 0.035  # leg lengths from the joints of a rig's toes to its sole
# Two links overlap by design if they do at home, and in this share of so many random poses.
_MOSTLY = 0.9
_SAMPLES = 63
_ONE_HULL = 4  # `spheres`, at which a mesh is its convex hull, as it is to the simulators that train on the result


def righted(model: Model) -> Model:
    """The model with its shapes as `Body.from_model` takes them."""
    shapes = righted_shapes(model)
    return model if shapes == [link.shapes for link in model.links] else _with_shapes(model, shapes)


def _with_shapes(model: Model, shapes: Sequence[Sequence[Shape]]) -> Model:
    links = zip(model.links, shapes, strict=True)
    return rebuilt(model, [dataclasses.replace(link, shapes=tuple(own)) for link, own in links])


def below(model: Model, frame: int) -> list[int]:
    """A frame and those that it carries."""
    return [i for i in range(len(model.frames)) if frame in model.topology.lineage([i])]


def skin(model: Model, rest: Pose, frames: Iterable[int]) -> np.ndarray:
    """Points (n, 3) on the shapes of these frames at `rest`. Meshes that cannot be read give none."""
    parts = [rest[frame].apply(_own_skin(model.topology, frame)) for frame in frames]
    return np.concatenate([np.zeros((0, 3)), *parts])


@functools.lru_cache(64)
def _own_skin(tree: Topology, frame: int) -> np.ndarray:
    points: list[AnyArray] = [np.zeros((0, 3))]
    for shape in _solids(tree.links[frame].shapes):
        with contextlib.suppress(JaxikError, ImportError):
            points.append(Pose(shape.pos, shape.quat).apply(_vertices(tree, shape)))
    return np.unique(np.concatenate(points), axis=0)


def _solids(shapes: tuple[Shape, ...]) -> tuple[Shape, ...]:
    """A link's collision shapes, or without any its visual ones."""
    return tuple(shape for shape in shapes if shape.role == "collision") or shapes


def _vertices(tree: Topology, shape: Shape) -> np.ndarray:
    if shape.kind == "mesh":
        return mesh_of(shape, tree.source.locate).reshape(-1, 3)
    if shape.kind == "box":
        return _CORNERS * np.array(shape.size) / 2
    rim = _DIRECTIONS[_DIRECTIONS[:, 2] == 0] if shape.kind == "cylinder" else _DIRECTIONS
    ends = np.outer([-0.5, 0.5], [0, 0, (shape.kind != "sphere") * shape.size[-1]])
    return (ends[:, None] + shape.size[0] * rim).reshape(-1, 3)


def extremes(points: AnyArray) -> AnyArray:
    """Those (26, 3) of the points that lie furthest towards the faces, edges and corners of a cube."""
    along = np.einsum("ik,kj", _DIRECTIONS, np.array(points.T, order="C"))  # `@` would wake BLAS's threads
    return points[along.argmax(1)]


def sole(model: Model, rest: Pose, foot: int, length: float, ankle_height: float | None) -> np.ndarray:
    """The least and greatest corner (2, 3) of a level foot's underside, from its frame but in world axes.

    It comes from the shapes on the foot and below it, or else from the frames below it, or else from a person's
    proportions. `length` is the leg's, and `ankle_height` overrides the depth.
    """
    frames = below(model, foot)
    rigged = model.topology.kinds[foot] == "ball"
    cloud = skin(model, rest, frames)
    cloud = cloud if len(cloud) else np.subtract(rest.pos[frames], [0, 0, rigged * _UNDER_TOE * length])
    cloud = cloud - np.asarray(rest.pos[foot])
    depth = -cloud[:, 2].min()
    guess = length * _GUESSED_SOLE
    corners = guess.copy()
    if depth > _BELOW:
        underside = cloud[cloud[:, 2] < -_UNDERSIDE * depth]
        shown = (np.ptp(underside, axis=0) > _NARROWEST * length) & (not rigged)
        corners = np.where(shown, [underside.min(0), underside.max(0)], guess)
    else:
        depth = -guess[0, 2]
        if ankle_height is None:
            message = (
                f'"{model.frames[foot]}" has no shapes that can be read, so its sole is put {depth:.3f} m below it'
            )
            warnings.warn(f"{message}; give the ankle height", JaxikWarning, stacklevel=5)
    corners[:, 2] = -(depth if ankle_height is None else ankle_height)
    return corners


@functools.lru_cache(4)
def body(model: Model, hands: tuple[int, ...], feet: tuple[int, ...]) -> Body | None:
    """The body of the collision shapes, or None if there are none. Hands that have none use their visual shapes.

    The feet are not checked against the floor, on which their own tasks put them. Pairs are chosen by exact
    distances, since an upper arm is always near enough to the trunk for a rough test to give them up.
    """
    if not any(shape.role == "collision" for link in model.links for shape in link.shapes):
        return None
    mounted = [model.frames[i] for foot in feet for i in below(model, foot)]
    solid = _merged(model, hands)
    whole = Body.from_model(solid, ignore=_neighbours(solid), mounted=mounted, spheres=_ONE_HULL)
    q = np.concatenate([model.home[None], sample(model, 0, _SAMPLES)])
    overlaps = np.asarray(distances(model, q, whole)) < 0
    by_design = overlaps[0] & (overlaps.mean(0) > _MOSTLY)
    return whole.ignoring(*itertools.compress(whole.checks, by_design))


def split(model: Model, body: Body, hands: tuple[int, ...], knees: tuple[int, ...]) -> tuple[Body, ...]:
    """The body's checks in one or two bodies, of which the second has the hands against pelvis, hips and thighs.

    A large body has one row for all that a link is near to. A hand on the hip lies in the crease between two links, and
    would be pushed from each into the other.
    """
    tree = model.topology
    hips = {tree.frames[i] for i in tree.lineage(knees) if i not in knees}
    names = {tree.frames[i] for i in hands}
    creased = {pair for pair in body.checks if set(pair) & hips and set(pair) & names}
    if not creased:
        return (body,)
    return body.ignoring(*creased), body.ignoring(*set(body.checks) - creased)


def _merged(model: Model, hands: tuple[int, ...]) -> Model:
    """The model with the shapes of each rigid group on one link, and those of the fingers on their hand.

    The program grows with the pairs of links, and retargeting leaves fingers at home.
    """
    tree = model.topology
    rest = poses_of(model, model.home)
    shapes: list[list[Shape]] = [[] for _ in tree.frames]
    for i, link in enumerate(tree.links):
        line = tree.lineage([i])
        hand = [frame for frame in line if frame in hands]
        owner = (hand or [frame for frame in line if frame in tree.drives] or [i])[-1]
        for shape in _solids(link.shapes) if hand else (x for x in link.shapes if x.role == "collision"):
            pose = rest[owner].inverse() @ rest[i] @ Pose(shape.pos, shape.quat)
            pos, quat = (tuple(x.tolist()) for x in (pose.pos, pose.quat))
            shapes[owner].append(dataclasses.replace(shape, pos=pos, quat=quat, role="collision"))
    return _with_shapes(model, shapes)


def _neighbours(model: Model) -> list[tuple[str, str]]:
    """The pairs of links whose rigid groups follow one another, but for groups that have no collision shapes."""
    tree = model.topology
    solids = [i for i, link in enumerate(tree.links) if any(shape.role == "collision" for shape in link.shapes)]
    joints = {i: [frame for frame in tree.lineage([i]) if frame in tree.drives] for i in solids}
    groups = {own[-1] for own in joints.values() if own}
    lines = {i: [frame for frame in own if frame in groups] for i, own in joints.items()}
    return [(tree.frames[a], tree.frames[b]) for a in solids for b in solids if lines[a] == lines[b][:-1]]
