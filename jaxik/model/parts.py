"""The parts that a model is built from: immutable descriptions in plain numbers."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxik._core.errors import JaxikError, unknown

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

Numbers = float | Sequence[float] | np.ndarray


def _numbers(value: Any, count: int, what: str, *, finite: bool = True, spread: bool = False) -> tuple[float, ...]:
    """`count` floats; with `spread`, one number stands for them all."""
    try:
        numbers = tuple(float(x) + 0.0 for x in (value if np.ndim(value) else [value] * (count if spread else 1)))
    except (TypeError, ValueError) as error:
        raise JaxikError(f"{what} must be plain numbers, not {value!r:.80}") from error
    if len(numbers) != count:
        raise JaxikError(f"{what} needs {count} numbers, not {len(numbers)}")
    if any(math.isnan(x) or (finite and math.isinf(x)) for x in numbers):
        raise JaxikError(f"{what} must be finite, not {numbers}")
    return numbers


def _unit(value: Any, count: int, what: str) -> tuple[float, ...]:
    numbers = _numbers(value, count, what)
    length = math.hypot(*numbers)
    if length == 0:
        raise JaxikError(f"{what} is zero; give it a direction")
    return numbers if abs(length - 1) < 1e-15 else tuple(x / length for x in numbers)


def _settle(part: object, **values: Any) -> None:
    vars(part).update(values)


@dataclasses.dataclass(frozen=True)
class Mimic:
    """Makes a joint's value `offset + multiplier * x + higher[0] * x**2 + ...`, with `x` the value of `source`."""

    source: str
    multiplier: float = 1.0
    offset: float = 0.0
    higher: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        terms = (self.offset, self.multiplier, *self.higher)
        offset, multiplier, *higher = _numbers(terms, len(terms), f'the mimic of "{self.source}"')
        _settle(self, offset=offset, multiplier=multiplier, higher=tuple(higher) if any(higher) else ())


@dataclasses.dataclass(frozen=True)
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
    """

    name: str
    kind: str = "revolute"
    axis: Any = (0.0, 0.0, 1.0)
    lower: Any = -math.inf
    upper: Any = math.inf
    max_velocity: Any = math.inf
    mobility: Any = 1.0
    home: Any = None
    mimic: Mimic | None = None
    reserve: bool = False

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise JaxikError(f'joint "{self.name}": {unknown("joint kind", self.kind, KINDS)}')
        of = f'of joint "{self.name}"'
        plain = KINDS[self.kind][0]
        bounds = (-math.inf, math.inf) if self.kind in ("continuous", "fixed", "ball") else (self.lower, self.upper)
        lower, upper = (_numbers(bound, plain, f"a limit {of}", finite=False, spread=True) for bound in bounds)
        velocity = _numbers(self.max_velocity, self.nv, f"the velocity limit {of}", finite=False, spread=True)
        mobility = _numbers(self.mobility, self.nv, f"the mobility {of}", spread=True)
        if any(low > high or low == math.inf or high == -math.inf for low, high in zip(lower, upper, strict=True)):
            raise JaxikError(f"the lower limit {of}, {self.lower}, is above its upper limit, {self.upper}; swap them")
        if self.kind == "swing" and (max(lower) > 0 or min(upper) < 0):
            raise JaxikError(f"the limits {of} must contain zero; turn the link's origin to the middle of the cone")
        if min(velocity + mobility, default=0) < 0:
            raise JaxikError(f"the velocity limit and mobility {of} must not be negative")
        if self.mimic and self.kind not in SCALAR_KINDS:
            raise JaxikError(f'{self.kind} joint "{self.name}" cannot mimic; only a joint of one coordinate can')
        axis = (0.0, 0.0, 1.0) if self.kind in ("fixed", "ball", "free") else _unit(self.axis, 3, f"the axis {of}")
        home = None if self.home is None else _numbers(self.home, self.nq, f"the home {of}")
        if home is not None and KINDS[self.kind][1]:
            home = home[:plain] + _unit(home[plain:], 4, f"the home quaternion {of}")
        _settle(self, axis=axis, lower=lower, upper=upper, max_velocity=velocity, mobility=mobility, home=home)

    @property
    def nq(self) -> int:
        """The number of coordinates."""
        return KINDS[self.kind][0] + 4 * KINDS[self.kind][1]

    @property
    def nv(self) -> int:
        """The number of velocity coordinates."""
        return KINDS[self.kind][0] + 3 * KINDS[self.kind][1]


@dataclasses.dataclass(frozen=True)
class Shape:
    """A solid on a link, centred at `pos` [m] and turned by `quat` in the link's frame.

    `size` [m] is (radius,) for a `sphere`; (radius, length) for a `cylinder` or `capsule` along z, less the caps; the
    full extents of a `box`; and the scale of a `mesh`, whose file `mesh` names as the model's file did.
    `role` is "collision" or "visual".
    """

    kind: str
    size: Any
    pos: Any = (0.0, 0.0, 0.0)
    quat: Any = (1.0, 0.0, 0.0, 0.0)
    role: str = "collision"
    mesh: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in SHAPE_SIZES:
            raise unknown("shape", self.kind, SHAPE_SIZES)
        if self.role not in ("collision", "visual"):
            raise unknown("role", self.role, ("collision", "visual"))
        size = _numbers(self.size, SHAPE_SIZES[self.kind], f"the size of a {self.kind}")
        pos = _numbers(self.pos, 3, "a shape's position")
        quat = _unit(self.quat, 4, "a shape's quaternion")
        _settle(self, size=size, pos=pos, quat=quat)


@dataclasses.dataclass(frozen=True)
class Link:
    """A frame of the tree.

    Attributes:
        parent: The name of the link that carries it, or None for the world.
        joint: How it moves; None is fixed.
        pos, quat: Its origin: its pose in the parent's frame [m] while the joint is at zero.
        mass, com: Its mass [kg], and the centre of that mass in its own frame [m].
    """

    name: str
    parent: str | None = None
    joint: Joint | None = None
    pos: Any = (0.0, 0.0, 0.0)
    quat: Any = (1.0, 0.0, 0.0, 0.0)
    mass: float = 0.0
    com: Any = (0.0, 0.0, 0.0)
    shapes: tuple[Shape, ...] = ()

    def __post_init__(self) -> None:
        of = f'of link "{self.name}"'
        (mass,) = _numbers(self.mass, 1, f"the mass {of}")
        if mass < 0:
            raise JaxikError(f"the mass {of} is negative; use 0 for a link without mass")
        pos = _numbers(self.pos, 3, f"the position {of}")
        quat = _unit(self.quat, 4, f"the quaternion {of}")
        com = _numbers(self.com, 3, f"the centre of mass {of}")
        _settle(self, pos=pos, quat=quat, mass=mass, com=com, shapes=tuple(self.shapes))


@dataclasses.dataclass(frozen=True)
class Loop:
    """A closed loop: the solver keeps the origins of two frames together, and with `weld` their axes too."""

    frame: str
    other: str
    weld: bool = False
