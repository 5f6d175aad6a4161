"""Equalities and tendons: as loops, as mimics, and as limits that joints share."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np
from numpy.polynomial import Polynomial

from jaxik.io.mjcf.compiling import MjModel
from jaxik.io.mjcf.names import Names
from jaxik.model import Joint, Link, Loop, Mimic, Tendon

# MuJoCo's `mjtEq`, `mjtObj` and `mjtWrap`, by value.
CONNECT, WELD, COUPLING, TENDON = range(4)
SITE = 6
WRAPS_JOINT = 1


def fixed_tendons(m: MjModel) -> dict[int, dict[int, float]]:
    """By index, each tendon whose length is sum(coefficient * qpos), with the coefficient of each joint."""
    tendons = {}
    for tendon in range(m.ntendon):
        wraps = range(m.tendon_adr[tendon], m.tendon_adr[tendon] + m.tendon_num[tendon])
        if all(m.wrap_type[wrap] == WRAPS_JOINT for wrap in wraps):
            tendons[tendon] = _summed([(m.wrap_objid[wrap], m.wrap_prm[wrap]) for wrap in wraps])
    return tendons


def ranges(m: MjModel, names: Names) -> list[Tendon]:
    """The fixed tendons that have a range."""
    return [
        Tendon(names.tendons[tendon], {names.joints[j]: x for j, x in terms.items()}, *m.tendon_range[tendon])
        for tendon, terms in fixed_tendons(m).items()
        if m.tendon_limited[tendon] and terms
    ]


def tie(m: MjModel, e: int, names: Names) -> Tendon | None:
    """A linear equality between fixed tendons, L - L0 = a + b (M - M0), as the range of no width of L - b M."""
    fixed = fixed_tendons(m)
    first = m.eq_obj1id[e]
    second = m.eq_obj2id[e]
    offset, slope, *higher = m.eq_data[e, :5]
    if first not in fixed or (second >= 0 and (second not in fixed or any(higher))):
        return None
    terms = _summed([*fixed[first].items(), *((j, -slope * x) for j, x in fixed.get(second, {}).items())])
    length = offset + sum(x * m.qpos0[m.jnt_qposadr[j]] for j, x in terms.items())
    joints = {names.joints[j]: x for j, x in terms.items()}
    return Tendon(m.equality(e).name or f"equality_{e}", joints, length, length) if joints else None


def on_mocap(m: MjModel, e: int) -> bool:
    """Whether an equality ties a body to a mocap body, which is a simulator's way of giving a goal, not a loop."""
    ends = [m.eq_obj1id[e], m.eq_obj2id[e]]
    return bool((m.body_mocapid[m.site_bodyid[ends] if m.eq_objtype[e] == SITE else ends] >= 0).any())


def loop(m: MjModel, e: int, names: Names) -> tuple[Loop, list[Link]]:
    """A connect or a weld, and the frames to add for it. A weld whose `torquescale` is 0 holds no rotation."""
    first = m.eq_obj1id[e]
    second = m.eq_obj2id[e]
    data = m.eq_data[e]
    weld = bool(m.eq_type[e] == WELD)
    rigid = weld and bool(data[10])
    if m.eq_objtype[e] == SITE:
        return Loop(names.sites[first], names.sites[second], rigid), []
    name = m.equality(e).name or f"loop_{e}"
    a = Link(names.frame(f"{name}_a"), names.bodies[first], None, *((data[3:6], data[6:10]) if weld else (data[:3],)))
    b = Link(names.frame(f"{name}_b"), names.bodies[second], None, data[:3] if weld else data[3:6])
    return Loop(a.name, b.name, rigid), [a, b]


def couple(m: MjModel, e: int, joints: list[Joint]) -> bool:
    """Apply the joint equality y - y0 = polynomial(x - x0) to `joints`, and say whether that could be done."""
    follower = m.eq_obj1id[e]
    leader = m.eq_obj2id[e]
    law = Polynomial(m.eq_data[e, :5]) + m.qpos0[m.jnt_qposadr[follower]]
    if leader < 0:
        if joints[follower].mimic:
            return False
        kind = "prismatic" if joints[follower].kind == "prismatic" else "revolute"
        value = (float(law(0)),)
        joints[follower] = dataclasses.replace(joints[follower], kind=kind, lower=value, upper=value)
        return True
    composed = cast(Polynomial, law(Polynomial([-m.qpos0[m.jnt_qposadr[leader]], 1])))
    terms = composed.coef.astype(float).tolist()
    offset, multiplier, *higher = terms if len(terms) > 1 else [terms[0], 0.0]
    if joints[follower].mimic and multiplier and not any(higher):
        follower, leader = reversed((follower, leader))
        offset = -offset / multiplier
        multiplier = 1 / multiplier
    if joints[follower].mimic or next(leaders(joints, [leader]))[0] == follower:
        return False
    mimic = Mimic(joints[leader].name, multiplier, offset, tuple(higher))
    joints[follower] = dataclasses.replace(joints[follower], mimic=mimic)
    return True


def leaders(joints: list[Joint], of: Iterable[int]) -> Iterator[tuple[int, float]]:
    """For some joints, the independent one that each follows, or itself, and the product of the multipliers between."""
    index = {joint.name: j for j, joint in enumerate(joints)}
    for j in of:
        ratio = 1.0
        while mimic := joints[j].mimic:
            ratio *= mimic.multiplier
            j = index[mimic.source]
        yield j, ratio


def underactuated(transmissions: list[dict[int, float]], joints: list[Joint]) -> list[dict[int, float]]:
    """The transmissions that move several independent joints, of which no other moves any, over those joints.

    So the Shadow hand's two distal joints count, and two wheels on a "forward" and a "turn" tendon do not.
    """
    follows = list(leaders(joints, range(len(joints))))
    reduced = [_summed([(follows[j][0], follows[j][1] * x) for j, x in terms.items()]) for terms in transmissions]
    users = Counter(j for terms in reduced for j in terms)
    return [terms for terms in reduced if len(terms) > 1 and all(users[j] == 1 for j in terms)]


def share(m: MjModel, terms: dict[int, float], joints: list[Joint]) -> None:
    """Make the joints of a tendon follow its first: y - y0 = (c_y / c_x) (x - x0), for their coefficients c.

    A pull puts a torque in proportion to c on each, so that is how they move against equal springs.
    """
    first, *others = terms
    for j in others:
        ratio = terms[j] / terms[first]
        offset = m.qpos0[m.jnt_qposadr[j]] - ratio * m.qpos0[m.jnt_qposadr[first]]
        joints[j] = dataclasses.replace(joints[j], mimic=Mimic(joints[first].name, ratio, offset))


def _summed(terms: list[tuple[int, float]]) -> dict[int, float]:
    """The sum of each joint's coefficients, where it is not zero."""
    sums: dict[int, float] = {}
    for joint, coefficient in terms:
        sums[int(joint)] = sums.get(joint, 0.0) + float(coefficient)
    return {joint: total for joint, total in sums.items() if not np.isclose(total, 0, atol=1e-12)}
