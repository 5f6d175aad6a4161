"""A robot's collision model: convex pieces on its links, and which links are checked against which."""

from __future__ import annotations

import dataclasses
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxik._core import progress
from jaxik._core.arguments import as_names, library
from jaxik._core.derivatives import outside_jit
from jaxik._core.errors import JaxikError, JaxikWarning, unknown
from jaxik._core.pytrees import data, pytree, replace, static
from jaxik._core.typing import ArrayField
from jaxik.collision import boxes, pieces
from jaxik.collision.collada import righted_shapes
from jaxik.collision.pieces import END, RADIUS, START
from jaxik.collision.shapes import Fit, Fitting, fit
from jaxik.kinematics import fk, sample
from jaxik.model import Model, Shape, contacts
from jaxik.model.topology import Topology, read_only

# Two links overlap by design if they do in this share of sampled poses, or at home and in the smaller share.
_ALWAYS = 0.95
_MOSTLY = 0.5
_SAMPLES = 200  # poses, which measure those shares to a few percent
_ALONG_CAPSULE = 9  # spheres that stand for a capsule in that test
_SINGLE_PAIRS = 64  # as an arm with a gripper has at most. Up to so many, a row for each costs a step little
_BUILD_FIRST = "build the body first, and use it with a model whose geometry is traced"
_KINDS = ("spheres", "capsules", "cylinders", "polytopes")
AROUND = slice(4, 4 + boxes.WIDTH)  # the box in a row of bounds
PRESENT = AROUND.stop  # and after that 1, or 0 for a part that is left out

Pairs = Iterable[tuple[str, str]]


class Part(NamedTuple):
    """The capsules, or the other pieces, of a link or held object, with their `rows` and `balls` in the tables."""

    name: str
    frame: str
    kinds: tuple[int, ...]  # of its pieces
    rows: range
    balls: range


@pytree
class Body:
    """Convex pieces that contain a robot's links. Make one with `from_model` or `from_shapes`."""

    _shapes: ArrayField = data(None, pieces.WIDTH)
    _vertices: ArrayField = data(None, pieces.BLOCK, 3)
    _balls: ArrayField = data(None, 4)  # spheres that contain the links too, for grids, and deep inside other fields
    _bounds: ArrayField = data(None, PRESENT + 1)  # for each part: the centre and radius of a sphere, and a box
    _errors: ArrayField = data(None)  # for each part, how far [m] its link's pieces may stand out of the true shapes
    _parts: tuple[Part, ...] = static()
    _exposed: tuple[int, ...] = static()  # the parts that are checked against a scene
    _pairs: tuple[tuple[int, int], ...] = static()  # and against each other
    _allowed: tuple[tuple[str, str], ...] = static(default=())  # links, and the names of obstacles that they may touch

    @staticmethod
    @outside_jit(_BUILD_FIRST)
    def from_model(
        model: Model,
        *,
        ignore: Pairs | None = None,
        mounted: Iterable[str] | None = None,
        role: str = "collision",
        spheres: int = 16,
        tolerance: float = 0.005,
        packages: Mapping[str, str | os.PathLike[str]] | None = None,
    ) -> Body:
        """The body of the model's own shapes.

        Spheres, capsules, boxes and cylinders are kept as they are. A mesh is covered with convex hulls, and
        `fit_errors` says how closely. A grid in a scene sees a cover of spheres instead.

        Args:
            ignore: The pairs of links that are never checked, as from `jaxik.io.load_srdf`. By default they are found:
                neighbours, and links that overlap in nearly all sampled poses, or at home and in most of them.
                Either way an MJCF's `pair`, `exclude`, `contype` and `conaffinity` count too.
            mounted: The links that are not checked against a scene; by default those that cannot move.
            role: Which of the shapes to use, "collision" or "visual".
            spheres, tolerance: A shape gets the fewest spheres, up to this many, that stand out by `tolerance` [m],
                and a mesh likewise up to a quarter as many hulls.
            packages: The folder of each `package://` name that is neither near the model's file nor on ROS's paths.
        """
        source = model.topology.source
        if packages:
            source = dataclasses.replace(
                source, packages=(*source.packages, *((name, str(at)) for name, at in packages.items()))
            )
        righted = zip(model.frames, righted_shapes(model, source), strict=True)
        shapes = {frame: [shape for shape in own if shape.role == role] for frame, own in righted}
        if not any(shapes.values()):
            raise JaxikError(f'model "{model.name}" has no {role} shapes; give its links some with Body.from_shapes')
        return _build(model, shapes, ignore, mounted, Fitting(spheres, tolerance, source.locate))

    @staticmethod
    @outside_jit(_BUILD_FIRST)
    def from_shapes(
        model: Model,
        shapes: Mapping[str, Sequence[Shape]],
        *,
        ignore: Pairs | None = None,
        mounted: Iterable[str] | None = None,
        spheres: int = 16,
        tolerance: float = 0.005,
    ) -> Body:
        """The body of these shapes, by frame, in place of the model's own. The rest is as in `from_model`."""
        return _build(model, shapes, ignore, mounted, Fitting(spheres, tolerance))

    @property
    def checks(self) -> tuple[tuple[str, str | None], ...]:
        """What each of `distances` lies between: two links, or a link and None for the scene."""
        names = [part.name for part in self._parts]
        return (*((names[i], None) for i in self._exposed), *((names[i], names[j]) for i, j in self._pairs))

    @property
    def fit_errors(self) -> dict[str, float]:
        """For each link, a bound [m] on how far the body stands out of its true shapes, which it always contains."""
        return {part.name: float(error) for part, error in zip(self._parts, self._errors, strict=True)}

    def ignoring(self, *pairs: tuple[str, str | None]) -> Body:
        """The body without these `checks`: pairs of links, or a link and None to let it touch the scene."""
        names = [part.name for part in self._parts]
        for name in itertools.chain(*pairs):
            if name is not None and name not in names:
                raise unknown("link with shapes", name, dict.fromkeys(names))
        dropped = set(map(frozenset, pairs))
        exposed = tuple(i for i in self._exposed if {names[i], None} not in dropped)
        kept = tuple((i, j) for i, j in self._pairs if {names[i], names[j]} not in dropped)
        return replace(self, _exposed=exposed, _pairs=kept)

    def allowing(self, *pairs: tuple[str, str]) -> Body:
        """The body whose links may touch these obstacles, as pairs of a link and a name given by `Scene.named`.

        Each link is still checked against all other obstacles, and each obstacle against all other links.
        """
        names = dict.fromkeys(part.name for part in self._parts)
        for pair in pairs:
            if isinstance(pair, str) or len(pair) != 2 or not isinstance(pair[1], str):
                raise JaxikError('allowing takes pairs of a link and an obstacle\'s name, such as ("finger", "can")')
            if pair[0] not in names:
                raise unknown("link with shapes", pair[0], names)
        return replace(self, _allowed=tuple(sorted({*self._allowed, *((link, name) for link, name in pairs)})))

    @outside_jit(_BUILD_FIRST)
    def holding(
        self,
        model: Model,
        frame: str | Sequence[str],
        shapes: Shape | Sequence[Shape],
        *,
        name: str = "held",
        touching: Iterable[str] | None = None,
        spheres: int = 16,
        tolerance: float = 0.005,
    ) -> Body:
        """The body with an object of these shapes fixed in `frame`.

        It is checked against the scene, and against all links but those in `touching`: by default the ones that are
        rigid with `frame` or hang from those, such as a hand and its fingers. With several frames, such as two hands,
        the object is fixed in the first, and the links of all may touch it. Another size or place of the same kinds of
        shape, other than meshes, compiles nothing new.
        """
        tree = model.topology
        names = [part.name for part in self._parts]
        if name in names:
            raise JaxikError(f'the body already has a "{name}"; pass another name=')
        hands = [tree.index(hand) for hand in as_names(frame)]
        if not hands:
            raise JaxikError("an object needs a frame to be held in")
        if touching is None:
            bases = {_mover(tree, hand) for hand in hands}
            touching = [part.name for part in self._parts if bases & {-1, *tree.lineage([tree.index(part.frame)])}]
        fits = fit([shapes] if isinstance(shapes, Shape) else shapes, Fitting(spheres, tolerance))
        fits = [own._replace(balls=np.resize(own.balls, (max(spheres, len(own.balls)), 4))) for own in fits]
        body = self._with(name, tree.frames[hands[0]], fits)
        new = range(len(names), len(body._parts))
        old = range(len(names))
        body = replace(body, _exposed=(*body._exposed, *new), _pairs=(*body._pairs, *itertools.product(old, new)))
        return body.ignoring(*((name, link) for link in as_names(touching)))

    def without(self, name: str) -> Body:
        """The body with this held object, or link, left out. It keeps its tables, and so compiles nothing new."""
        names = [part.name for part in self._parts]
        if name not in names:
            raise unknown("held object or link with shapes", name, dict.fromkeys(names))
        dropped = (np.array(names) == name)[:, None] & (np.arange(PRESENT + 1) == PRESENT)[None]
        xp = library(self._bounds)
        return replace(self, _bounds=xp.where(*xp.broadcast_arrays(dropped, 0, self._bounds)))

    def _with(self, name: str, frame: str, fits: Sequence[Fit]) -> Body:
        """The body with the parts of one more link, not yet checked against anything."""
        body = self
        error = max((fit.error for fit in fits), default=0)
        for capsules in False, True:
            if own := [fit for fit in fits if (fit.rows[0][pieces.KIND] == pieces.CAPSULE) == capsules]:
                body = body._with_part(name, frame, own, error)
        return body

    def _with_part(self, name: str, frame: str, fits: Sequence[Fit], error: float) -> Body:
        rows = np.array([row for fit in fits for row in fit.rows])
        vertices = [points for fit in fits for points in fit.vertices]
        balls = np.concatenate([fit.balls for fit in fits])
        blocks = [np.resize(x, (-(-len(x) // pieces.BLOCK), pieces.BLOCK, 3)) for x in vertices]
        ends = len(self._vertices) + np.cumsum([0, *map(len, blocks)])
        rows[:, pieces.BLOCKS] = np.column_stack([ends[:-1], ends[1:]])

        corners = [np.concatenate([x, [row[START], row[END]]]) for x, row in zip(vertices, rows, strict=True)]
        radii = rows[:, RADIUS] + np.linalg.norm(rows[:, pieces.DISC], axis=1)
        bound = pieces.around(np.concatenate(corners), np.repeat(radii, list(map(len, corners))))
        outlines = [pieces.outline(x, row[pieces.DISC]) for x, row in zip(corners, rows, strict=True)]
        box = boxes.around(np.concatenate(outlines), np.repeat(rows[:, RADIUS], list(map(len, outlines))))
        spans = (range(len(old), len(old) + len(new)) for old, new in ((self._shapes, rows), (self._balls, balls)))
        return replace(
            self,
            _shapes=read_only(np.concatenate([self._shapes, rows])),
            _vertices=read_only(np.concatenate([self._vertices, *blocks])),
            _balls=read_only(np.concatenate([self._balls, balls])),
            _bounds=read_only([*self._bounds, [*bound, *box, 1]]),
            _errors=read_only([*self._errors, error]),
            _parts=(*self._parts, Part(name, frame, tuple(map(int, rows[:, pieces.KIND])), *spans)),
        )

    def __repr__(self) -> str:
        counts = np.bincount([kind for part in self._parts for kind in part.kinds])
        listed = ", ".join(f"{count} {kind}" for count, kind in zip(counts, _KINDS, strict=False) if count)
        fitted = f", fit error {1000 * self._errors.max():.1f} mm" if isinstance(self._errors, np.ndarray) else ""
        return f"Body({listed}, {len(self._pairs)} pairs{fitted})"


def pieces_of(body: Body) -> Iterator[tuple[Part, np.ndarray, np.ndarray]]:
    """Each piece that is not left out: its part, its row, whose columns `pieces` names, and its vertices (n, 3)."""
    for part, bound in zip(body._parts, np.asarray(body._bounds), strict=True):
        for row in np.asarray(body._shapes, float)[part.rows] if bound[PRESENT] else ():
            yield part, row, np.asarray(body._vertices[slice(*map(int, row[pieces.BLOCKS]))]).reshape(-1, 3)


def allowed_to(body: Body, link: str) -> list[str]:
    """The names of the obstacles that a link may touch."""
    return [name for own, name in body._allowed if own == link]


def pairs_in_groups(body: Body, grouped: bool) -> list[np.ndarray]:
    """The numbers of the pairs that share each result of a search.

    Each is alone, unless they are to be `grouped` and are many. Then those with the same second part, which is the one
    farther out on the robot, have one result: that of the nearest.
    """
    seconds = np.array([second for _, second in body._pairs], int)
    if grouped and len(seconds) > _SINGLE_PAIRS:
        return [np.flatnonzero(seconds == second) for second in np.unique(seconds)]
    return list(np.arange(len(seconds))[:, None])


def kinds_of(body: Body) -> frozenset[int]:
    """The kinds of all its pieces."""
    return frozenset(kind for part in body._parts for kind in part.kinds)


def sides_of(body: Body, grouped: bool) -> list[tuple[int, list[int]]]:
    """For each result of a search: its own part, and the parts that it may be measured to; none for the scene."""
    groups = [[body._pairs[k] for k in group] for group in pairs_in_groups(body, grouped)]
    return [*((i, []) for i in body._exposed), *((pairs[0][1], [first for first, _ in pairs]) for pairs in groups)]


def _build(
    model: Model,
    shapes: Mapping[str, Sequence[Shape]],
    ignore: Pairs | None,
    mounted: Iterable[str] | None,
    fitting: Fitting,
) -> Body:
    tree = model.topology
    rows = (pieces.WIDTH,), (pieces.BLOCK, 3), (4,), (PRESENT + 1,), ()
    table, vertices, balls, bounds, errors = (np.zeros((0, *row)) for row in rows)
    body = Body(table, vertices, balls, bounds, errors, (), (), ())
    for frame in progress.bar(sorted(shapes, key=tree.index), label="fitting shapes", unit="link"):
        own = shapes[frame]
        body = body._with(frame, frame, fit([own] if isinstance(own, Shape) else own, fitting))
    if not body._parts:
        raise JaxikError("a body needs at least one shape")
    frames = [tree.index(part.frame) for part in body._parts]
    movers = [_mover(tree, frame) for frame in frames]
    resting = [f for f in frames if _mover(tree, f) < 0] if mounted is None else [*map(tree.index, as_names(mounted))]
    pairs = [(i, j) for i, j in itertools.combinations(range(len(frames)), 2) if movers[i] != movers[j]]
    body = replace(body, _exposed=tuple(i for i, f in enumerate(frames) if f not in resting), _pairs=tuple(pairs))
    filters = (*contacts.filters_of(ignore), *tree.filters)
    wanted = {(i, j): contacts.decided(filters, body._parts[i].name, body._parts[j].name) for i, j in pairs}
    body = replace(body, _pairs=tuple(pair for pair in pairs if wanted[pair] is not False))
    if ignore is None:
        return replace(body, _pairs=tuple(sorted({*_worth_checking(model, body), *filter(wanted.get, pairs)})))
    if isinstance(ignore, str | os.PathLike):
        raise JaxikError("ignore takes pairs of link names; to use an SRDF, pass ignore=jaxik.io.load_srdf(path)")
    ignore = list(ignore)
    if any(isinstance(pair, str) or len(pair) != 2 for pair in ignore):
        raise JaxikError('ignore takes pairs of link names, such as [("hand", "forearm")]')
    if strangers := sorted(set(itertools.chain(*ignore)) - set(tree.frames)):
        message = f"a pair to ignore has no effect, since there is {unknown('link', strangers[0], tree.frames)}"
        warnings.warn(message, JaxikWarning, stacklevel=4)
    return body.ignoring(*(pair for pair in ignore if set(pair) <= {part.name for part in body._parts}))


def _worth_checking(model: Model, body: Body) -> tuple[tuple[int, int], ...]:
    """The body's pairs, less neighbours and those that overlap by design. A pair never seen to meet is kept."""
    tree = model.topology
    movers = [_mover(tree, tree.index(part.frame)) for part in body._parts]

    def carrier(mover: int) -> int | None:
        """The nearest rigid group above this one that has shapes."""
        while mover >= 0:
            if (mover := _mover(tree, int(tree.parents[mover]))) in movers:
                return mover
        return None

    pairs = [(i, j) for i, j in body._pairs if carrier(movers[i]) != movers[j] and carrier(movers[j]) != movers[i]]
    if not pairs:
        return ()
    q = np.concatenate([np.asarray(model.home)[None], sample(model, 0, _SAMPLES)])
    poses = jax.tree.map(np.asarray, fk(model, q, [part.frame for part in body._parts]))
    balls = []
    for i, part in enumerate(body._parts):
        own = np.asarray(body._balls[part.balls])
        if pieces.CAPSULE in part.kinds:
            rows = body._shapes[part.rows]
            start, end = (np.column_stack([rows[:, side], rows[:, RADIUS]]) for side in (START, END))
            own = np.linspace(start, end, _ALONG_CAPSULE).reshape(-1, 4)
        balls.append((poses[:, i, None].apply(own[:, :3]), own[:, 3]))

    def by_design(i: int, j: int) -> bool:
        a, a_radii = balls[i]
        b, b_radii = balls[j]
        overlaps = (np.linalg.norm(a[:, :, None] - b[:, None], axis=-1) < a_radii[:, None] + b_radii).any((1, 2))
        return bool(overlaps.mean() > (_MOSTLY if overlaps[0] else _ALWAYS))

    return tuple(pair for pair in pairs if not by_design(*pair))


def _mover(tree: Topology, frame: int) -> int:
    """The frame whose joint is the last to move this one, or -1 if it is fixed to the world."""
    while frame >= 0 and frame not in tree.drives:
        frame = int(tree.parents[frame])
    return frame
