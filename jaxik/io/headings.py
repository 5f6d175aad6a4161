"""What the headings of a table of targets mean."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxik._core.errors import JaxikError, quoted, unknown

POSITION = ("x", "y", "z")
QUATERNION = ("qw", "qx", "qy", "qz")
ANGLES = ("roll", "pitch", "yaw")
LENGTH_UNITS = {"m": 1.0, "metres": 1.0, "meters": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "inch": 0.0254}
ANGLE_UNITS = {"rad": 1.0, "radians": 1.0} | dict.fromkeys(("deg", "degrees", "\N{DEGREE SIGN}"), math.pi / 180)

_OWNER = r"(?:pose|target|goal|tcp|tool|ee)?"
_TURN = r"(?:angle|euler|rot|rotation|ori|orient|orientation)?"
# The parts "rx" to "rw" are a quaternion's only if all four are there: three could be any angles.
_HEADINGS = [
    ("{}", re.compile(rf"{_OWNER}(?:p|t|pos|position|translation)?([xyz])(?:pos|position)?")),
    ("{}", re.compile(rf"{_OWNER}(?:p|t|pos|position)?{_TURN}(roll|pitch|yaw){_TURN}(?:pos|position)?")),
    ("q{}", re.compile(rf"{_OWNER}(?:q|quat|quaternion|orientation)([wxyz0-4])|(w)")),
    ("r{}", re.compile(rf"{_OWNER}(?:r|o|rot|rotation|ori|orient)([wxyz])|([wxyz])(?:q|quat|rot)")),
]
# The words of a heading that stand for part of an orientation: in general, and as robot makers and CAM name them.
_TURNING = re.compile(
    r"[ro][wxyz]|[wxyz]r|q[ijkrs]|[ne][xyz]|[rm][0-3][0-3]|[abc]|rpy\w*|rv\w?|wpr|oat"
    r"|(rot|rotation|rotvec|ori|orient|orientation|quat|quaternion|euler|angle|ang|roll|pitch|yaw|axis|normal|dir"
    r"|direction|attitude|heading|bank|tilt|azimuth|elevation|phi|theta|psi|alpha|beta|gamma)([wxyz]|\d*|deg|rad)"
    "|[\N{GREEK SMALL LETTER ALPHA}-\N{GREEK SMALL LETTER OMEGA}\N{GREEK PHI SYMBOL}]"
)
_JOINT = re.compile(r".*joint.*|(j|q|a|ax|axis) ?\d+( .*)?")


class Column(NamedTuple):
    """Where a part of a goal stands, its factor to metres or radians, and whether its heading states a unit."""

    at: int
    factor: float = 1.0
    has_unit: bool = False


def meaning(cell: str) -> tuple[str | None, str | None]:
    """What a column holds, if it is one of ours, and its unit, if it has one."""
    name = cell.lower().strip()
    unit = None
    units = "|".join(LENGTH_UNITS | ANGLE_UNITS)
    if match := re.fullmatch(rf"(.+?)(?:[(\[]([^()\[\]]*)[)\]]|[ _/]({units})|(\N{{DEGREE SIGN}}))", name[:100]):
        name = match[1]
        unit = (match[2] or match[3] or match[4] or "").strip() or None
    name = re.sub(r"[\W_]", "", name)
    for form, pattern in _HEADINGS:
        if match := pattern.fullmatch(name):
            return form.format(match[match.lastindex or 0]), unit
    return None, unit


def columns(header: Sequence[str], quat_order: str | None) -> dict[str, Column]:
    """The columns of the position, and then those of the orientation."""
    found: dict[str, Column] = {}
    for index, (name, unit) in enumerate(map(meaning, header)):
        units = LENGTH_UNITS if name in POSITION else ANGLE_UNITS if name in ANGLES else None
        if name in found and name not in ("rw", "rx", "ry", "rz"):
            raise JaxikError(f'the columns "{header[found[name].at]}" and "{header[index]}" both give {name}; keep one')
        if units and unit and unit not in units:
            raise JaxikError(f'column "{header[index]}": {unknown("unit", unit, units)}')
        if name:
            found.setdefault(name, Column(index, units[unit] if units and unit else 1.0, unit is not None))
    numbered = [found.pop(name) for name in sorted(found) if name[-1].isdigit()]
    vague = {f"q{axis}": found.pop(f"r{axis}") for axis in "wxyz" if f"r{axis}" in found}
    if not set(QUATERNION) & set(found):
        # More than four numbered columns are joint values.
        if len(numbered) == 4 and not {"q5", "q6"} & set(map(str.lower, header)):
            found |= {f"q{axis}": column for axis, column in zip(order(quat_order), numbered, strict=True)}
        elif len(vague) == 4 and not any(column.has_unit for column in vague.values()) and "roll" not in found:
            found |= vague
    for group in POSITION, QUATERNION, ANGLES:
        missing = [name for name in group if name not in found]
        if missing and (len(missing) < len(group) or not found):
            raise JaxikError(f"the header has {quoted(header)}, but lacks {quoted(missing)}")
    for group in POSITION, ANGLES:
        given = {found[name].has_unit: found[name] for name in group if name in found}
        if len(given) == 2 and given[True].factor != 1:
            raise JaxikError(
                f'"{header[given[True].at]}" has a unit, but "{header[given[False].at]}" none; give each one'
            )
    return {name: found[name] for name in POSITION + (QUATERNION if "qw" in found else ANGLES) if name in found}


def order(quat_order: str | None) -> str:
    """The order of a quaternion's parts, where only the caller can know it."""
    if quat_order is None:
        raise JaxikError(
            "nothing says whether the quaternion's w comes first or last; head the columns qw, qx, qy and qz, "
            "or give the order, wxyz or xyzw, with --quat-order or quat_order="
        )
    return quat_order


def refuse_turning(cells: Sequence[str]) -> None:
    """Refuse the headings of unused numbers if any looks like an orientation's, so that it is not lost."""
    spelt = [" ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", x[:100]).lower())) for x in cells]
    firsts = {words.partition(" ")[0] for words in spelt}
    triples = {letter for triple in ("ijk", "uvw", "rpy") if set(triple) <= firsts for letter in triple}
    for cell, words in zip(cells, spelt, strict=True):
        name, unit = meaning(cell)
        turning = name or unit in ANGLE_UNITS or words in triples or any(map(_TURNING.fullmatch, words.split()))
        if turning and not _JOINT.fullmatch(words):
            raise JaxikError(
                f'"{cell}" does not say how it turns; use qw, qx, qy, qz or roll, pitch, yaw, '
                "or if it is no orientation, remove the column"
            )
