"""The parts that a model is built from: immutable descriptions in plain numbers.

Each takes numbers in any container, checks them, and keeps them as tuples of floats, so that it can be hashed.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping

import numpy as np

from jaxik._core.derivatives import refuse_traced
from jaxik._core.errors import JaxikError, unknown
from jaxik._core.typing import ArrayLike

# For each kind of joint: how many plain coordinates it has, and whether a quaternion follows them.
KINDS = {
    "fixed": (0, False),
    "revolute": (1, False),
    "continuous": (1, False),
    "prismatic": (1, False),
    "planar": (3, False),
    "swing": (2, False),
    "ball": (0, True),
    "free": (3, True),
}
SCALAR_KINDS = ("revolute", "continuous", "prismatic")
SHAPE_SIZES = {"sphere": 1, "capsule": 2, "cylinder": 2, "box": 3, "mesh": 3}

AS_DATA = "build the model first, then trace model.with_geometry, with_limits or with_inertias"

Floats = tuple[float, ...]


def _array(value: ArrayLike, what: str) -> np.ndarray:
    try:
        return np.asarray(value, float) + 0.0  # -0 becomes 0, so that equal parts have equal text
    except (TypeError, ValueError) as error:
        refuse_traced(value, what, AS_DATA)
        raise JaxikError(f"{what} must be plain numbers, not {value!r:.80}") from error


def _numbers(value: ArrayLike, count: int, what: str, *, finite: bool = True, spread: bool = False) -> Floats:
    """`count` floats; with `spread`, one number stands for them all."""
    array = _array(value, what)
    if array.ndim > 1:
        raise JaxikError(f"{what} must be plain numbers, not {value!r:.80}")
    numbers = tuple(array.tolist()) if array.ndim else (float(array),) * (count if spread else 1)
    if len(numbers) != count:
        raise JaxikError(f"{what} needs {count} numbers, not {len(numbers)}")
    if any(math.isnan(x) or (finite and math.isinf(x)) for x in numbers):
        raise JaxikError(f"{what} must be finite, not {numbers}")
    return numbers


def _each(value: ArrayLike, count: int, what: str, default: float) -> Floats:
    """A number for each of `count` coordinates. Defaults fit any count, so `dataclasses.replace` may change a kind."""
    if (_array(value, what) == default).all():
        return (default,) * count
    return _numbers(value, count, what, finite=math.isfinite(default), spread=True)


def _unit(value: ArrayLike, count: int, what: str) -> Floats:
    """v / |v|. One that has unit length to rounding keeps its bits, so that rebuilding a part gives an equal one."""
    numbers = _numbers(value, count, what)
    length = math.hypot(*numbers)
    if length == 0:
        raise JaxikError(f"{what} is zero; give it a direction")
    return numbers if abs(length - 1) < 1e-15 else tuple(x / length for x in numbers)


def _tensor(value: ArrayLike, what: str) -> tuple[Floats, ...]:
    """The rows of a symmetric 3 x 3 matrix, which is given whole or as its diagonal."""
    matrix = _array(value, what)
    matrix = np.diag(matrix) if matrix.shape == (3,) else matrix
    if matrix.shape != (3, 3) or not np.isfinite(matrix).all():
        raise JaxikError(f"{what} must be a finite 3 x 3 matrix, or its diagonal, not {value!r:.80}")
    if abs(matrix - matrix.T).max() > 1e-5 * abs(matrix).max():  # more than rounding in float32 explains
        raise JaxikError(f"{what} must be symmetric")
    return tuple(map(tuple, (matrix / 2 + matrix.T / 2).tolist()))


@dataclasses.dataclass(frozen=True)
class Mimic:
    """Makes a joint's value `offset + multiplier * x + higher[0] * x**2 + ...`, with `x` the value of `source`."""

    source: str
    multiplier: float = 1.0
    offset: float = 0.0
    higher: Floats = ()

    def __post_init__(self) -> None:
        terms = (self.offset, self.multiplier, *self.higher)
        offset, multiplier, *higher = _numbers(terms, len(terms), f'the mimic of "{self.source}"')
        vars(self).update(offset=offset, multiplier=multiplier, higher=tuple(higher) if any(higher) else ())


@dataclasses.dataclass(frozen=True, init=False)
class Joint:
    """How a link moves in its own frame.

    | `kind` | Coordinates in `q` | Velocity coordinates |
    |---|---|---|
    | `revolute`, `continuous`, `prismatic` | angle about, or travel along, `axis` | its rate |
    | `planar` | travel along the two axes normal to `axis`, angle about it | their rates |
    | `swing` | rotation vector along the two axes normal to `axis` | their rates |
    | `ball` | quaternion | angular velocity in the link's own axes |
    | `free` | position, quaternion | rate of the position, then as `ball` |

    The two axes normal to x, y and z are (y, z), (x, z) and (x, y).

    Attributes:
        lower, upper: Bounds [rad or m] of the coordinates that are no quaternion: one number, or one each. A swing's
            are the half-axes of four quarter ellipses, and so must contain zero.
        max_velocity: Speed limit [rad/s or m/s]: one number, or one for each velocity coordinate.
        mobility: Share of motion, likewise. Each step has the least sum of `(change / mobility)**2`.
        home: Default coordinates. None is zero, or the middle of a range that does not contain zero.
        reserve: The solver moves this joint only when it cannot succeed otherwise, as for a stretching bone.
        max_effort: Torque or force limit [N m or N]: one number, or one for each velocity coordinate.
        armature: The inertia of its motor as the joint feels it [kg m^2 or kg], likewise.
        max_angle: The largest turn [rad] of a ball joint from its rest, about any axis.
    """

    name: str
    kind: str
    axis: Floats
    lower: Floats
    upper: Floats
    max_velocity: Floats
    mobility: Floats
    home: Floats | None
    mimic: Mimic | None
    reserve: bool
    max_effort: Floats
    armature: Floats
    max_angle: float

    def __init__(
        self,
        name: str,
        kind: str = "revolute",
        axis: ArrayLike = (0.0, 0.0, 1.0),
        lower: ArrayLike = -math.inf,
        upper: ArrayLike = math.inf,
        max_velocity: ArrayLike = math.inf,
        mobility: ArrayLike = 1.0,
        home: ArrayLike | None = None,
        mimic: Mimic | None = None,
        reserve: bool = False,
        max_effort: ArrayLike = math.inf,
        armature: ArrayLike = 0.0,
        max_angle: float = math.inf,
    ) -> None:
        if kind not in KINDS:
            raise JaxikError(f'joint "{name}": {unknown("joint kind", kind, KINDS)}')
        vars(self).update(name=name, kind=kind, mimic=mimic, reserve=reserve)
        of = f'of joint "{name}"'
        plain, turns = KINDS[kind]
        bounds = (-math.inf, math.inf) if kind in ("continuous", "fixed", "ball") else (lower, upper)
        lows, highs = (_numbers(bound, plain, f"a limit {of}", finite=False, spread=True) for bound in bounds)
        if home is not None:
            home = _numbers(home, self.nq, f"the home {of}")
            home = home[:plain] + _unit(home[plain:], 4, f"the home quaternion {of}") if turns else home
        vars(self).update(
            axis=(0.0, 0.0, 1.0) if kind in ("fixed", "ball", "free") else _unit(axis, 3, f"the axis {of}"),
            lower=lows,
            upper=highs,
            max_velocity=_numbers(max_velocity, self.nv, f"the velocity limit {of}", finite=False, spread=True),
            mobility=_numbers(mobility, self.nv, f"the mobility {of}", spread=True),
            home=home,
            max_effort=_each(max_effort, self.nv, f"the effort limit {of}", math.inf),
            armature=_each(armature, self.nv, f"the armature {of}", 0.0),
            max_angle=_numbers(max_angle, 1, f"the largest angle {of}", finite=False)[0],
        )
        if any(low > high or low == math.inf or high == -math.inf for low, high in zip(lows, highs, strict=True)):
            raise JaxikError(f"the lower limit {of}, {lower}, is above its upper limit, {upper}; swap them")
        if kind == "swing" and (max(lows) > 0 or min(highs) < 0):
            raise JaxikError(f"the limits {of} must contain zero; turn the link's origin to the middle of the cone")
        if min(self.max_velocity + self.mobility, default=0) < 0:
            raise JaxikError(f"the velocity limit and mobility {of} must not be negative")
        if min(self.max_effort + self.armature + (self.max_angle,)) < 0:
            raise JaxikError(f"the effort limit, armature and largest angle {of} must not be negative")
        if self.max_angle < math.inf and kind != "ball":
            raise JaxikError(f'only a ball joint has a max_angle; give {kind} joint "{name}" a lower and upper limit')
        if mimic and kind not in SCALAR_KINDS:
            raise JaxikError(f'{kind} joint "{name}" cannot mimic; only a joint of one coordinate can')

    @property
    def nq(self) -> int:
        """The number of coordinates."""
        return KINDS[self.kind][0] + 4 * KINDS[self.kind][1]

    @property
    def nv(self) -> int:
        """The number of velocity coordinates."""
        return KINDS[self.kind][0] + 3 * KINDS[self.kind][1]


@dataclasses.dataclass(frozen=True, init=False)
class Shape:
    """A solid on a link, centred at `pos` [m] and turned by `quat` in the link's frame.

    `size` [m] is (radius,) for a `sphere`; (radius, length) for a `cylinder` or `capsule` along z, less the caps; the
    full extents of a `box`; and the scale of a `mesh`. `role` is "collision" or "visual".

    A mesh is in the file that `mesh` names, as the model's file did. One without a file has `vertices` (n, 3) [m], and
    `faces` (m, 3) of their indices.
    """

    kind: str
    size: Floats
    pos: Floats
    quat: Floats
    role: str
    mesh: str | None
    vertices: tuple[Floats, ...]
    faces: tuple[tuple[int, ...], ...]

    def __init__(
        self,
        kind: str,
        size: ArrayLike,
        pos: ArrayLike = (0.0, 0.0, 0.0),
        quat: ArrayLike = (1.0, 0.0, 0.0, 0.0),
        role: str = "collision",
        mesh: str | None = None,
        vertices: ArrayLike = (),
        faces: ArrayLike = (),
    ) -> None:
        if kind not in SHAPE_SIZES:
            raise unknown("shape", kind, SHAPE_SIZES)
        if role not in ("collision", "visual"):
            raise unknown("role", role, ("collision", "visual"))
        points = _array(vertices, "a mesh's vertices")
        corners = _array(faces, "a mesh's faces")
        if points.size or corners.size:
            if kind != "mesh" or mesh is not None:
                raise JaxikError('only a shape of the kind "mesh" without a file has vertices and faces')
            if not (points.shape[1:] == corners.shape[1:] == (3,) and np.isfinite(points).all()):
                raise JaxikError("a mesh needs finite vertices of shape (n, 3), and faces of shape (m, 3)")
            if not np.isin(corners, range(len(points))).all():
                raise JaxikError(f"a mesh's faces must hold indices of its {len(points)} vertices, counted from 0")
        vars(self).update(
            kind=kind,
            size=_numbers(size, SHAPE_SIZES[kind], f"the size of a {kind}"),
            pos=_numbers(pos, 3, "a shape's position"),
            quat=_unit(quat, 4, "a shape's quaternion"),
            role=role,
            mesh=mesh,
            vertices=tuple(map(tuple, points.tolist())),
            faces=tuple(map(tuple, corners.astype(int).tolist())),
        )


@dataclasses.dataclass(frozen=True, init=False)
class Link:
    """A frame of the tree.

    Attributes:
        parent: The name of the link that carries it, or None for the world.
        joint: How it moves; None is fixed.
        pos, quat: Its origin: its pose in the parent's frame [m] while the joint is at zero.
        mass, com: Its mass [kg], and the centre of that mass in its own frame [m].
        inertia: Its inertia tensor (3, 3) [kg m^2] about the centre of mass, in its own axes. Three numbers are the
            diagonal.
    """

    name: str
    parent: str | None
    joint: Joint | None
    pos: Floats
    quat: Floats
    mass: float
    com: Floats
    shapes: tuple[Shape, ...]
    inertia: tuple[Floats, ...]

    def __init__(
        self,
        name: str,
        parent: str | None = None,
        joint: Joint | None = None,
        pos: ArrayLike = (0.0, 0.0, 0.0),
        quat: ArrayLike = (1.0, 0.0, 0.0, 0.0),
        mass: float = 0.0,
        com: ArrayLike = (0.0, 0.0, 0.0),
        shapes: Iterable[Shape] = (),
        inertia: ArrayLike = (0.0, 0.0, 0.0),
    ) -> None:
        of = f'of link "{name}"'
        vars(self).update(
            name=name,
            parent=parent,
            joint=joint,
            pos=_numbers(pos, 3, f"the position {of}"),
            quat=_unit(quat, 4, f"the quaternion {of}"),
            mass=_numbers(mass, 1, f"the mass {of}")[0],
            com=_numbers(com, 3, f"the centre of mass {of}"),
            shapes=tuple(shapes),
            inertia=_tensor(inertia, f"the inertia {of}"),
        )
        if self.mass < 0:
            raise JaxikError(f"the mass {of} is negative; use 0 for a link without mass")


@dataclasses.dataclass(frozen=True)
class Loop:
    """A closed loop: the solver keeps the origins of two frames together, and with `weld` their axes too."""

    frame: str
    other: str
    weld: bool = False


@dataclasses.dataclass(frozen=True, init=False)
class Tendon:
    """A limit that joints share, as a fixed tendon sets it: `lower <= sum(coefficient * value) <= upper`.

    Attributes:
        joints: Pairs of a joint's name and its coefficient, which may be given as a mapping. Each joint has one
            coordinate, and may be a mimic.
    """

    name: str
    joints: tuple[tuple[str, float], ...]
    lower: float
    upper: float

    def __init__(
        self,
        name: str,
        joints: Mapping[str, float] | Iterable[tuple[str, float]],
        lower: float = -math.inf,
        upper: float = math.inf,
    ) -> None:
        of = f'of tendon "{name}"'
        pairs = joints.items() if isinstance(joints, Mapping) else joints
        terms = tuple((joint, _numbers(x, 1, f"a coefficient {of}")[0]) for joint, x in pairs)
        low, high = _numbers((lower, upper), 2, f"the range {of}", finite=False)
        if not any(coefficient for _, coefficient in terms):
            raise JaxikError(f'tendon "{name}" needs a joint whose coefficient is not zero')
        if low > high or low == math.inf or high == -math.inf:
            raise JaxikError(f"the lower limit {of}, {lower}, is above its upper limit, {upper}; swap them")
        vars(self).update(name=name, joints=terms, lower=low, upper=high)
