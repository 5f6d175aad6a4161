"""The order of foot placement for one character: contacts, traces, pelvis, legs, feet, toes."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.batches import Record
from jaxik._core.pytrees import choose, data, pytree, replace
from jaxik._core.typing import Array
from jaxik.character.feet import gait, pelvis, stance, stride
from jaxik.character.feet.gait import Cue
from jaxik.character.feet.ground import Ground
from jaxik.character.feet.settings import FootSettings
from jaxik.character.feet.stance import ANKLE, HIP, TOE, Build, Stance
from jaxik.character.feet.stride import Moment, Stride
from jaxik.character.skeleton.smoothing import decay, lag, mix
from jaxik.collision.terrain import Terrain
from jaxik.lanes import kernel
from jaxik.model import Model
from jaxik.solver import Status
from jaxik.spatial import Pose, rotations

_TOLERANCE = 0.005  # [m] at an ankle; softening alone takes up to 3 mm


@pytree
class Frame:
    """The inputs of `Feet.step`."""

    q: Array = data(None)
    dt: Array = data()
    time: Array = data()
    contact: Array = data(None)
    placement: Any
    playback: Array = data()
    scale: Array = data()
    alpha: Array = data()
    grounded: Array = data()


@pytree
class FeetInfo(Record):
    """What foot placement did at full weight, in the world, for any viewer.

    Attributes:
        contact, locked, phase: For each leg (legs,). The phase runs from 0 to 1 between touchdowns.
        status: `SUCCESS` where the ankle is within 5 mm of its goal, else `OUT_OF_REACH`; or `INVALID`.
        goal: The ankles' goals (legs, 3).
        joints: Hip, knee, ankle and ball as solved (legs, 4, 3).
        rays: The start and end (legs, 5, 2, 3) of the rays under heel, ball and tip, then under the foothold's heel
            and ball.
        hits, found: Their ground points (legs, 5, 3), and whether there was any.
        pelvis, drop: How far the pelvis was raised over its placement, and how far below the ground's level that is.
        alpha: The weight that was applied.
    """

    contact: Array = data(None)
    locked: Array = data(None)
    phase: Array = data(None)
    status: Array = data(None)
    goal: Array = data(None, 3)
    joints: Array = data(None, 4, 3)
    rays: Array = data(None, 5, 2, 3)
    hits: Array = data(None, 5, 3)
    found: Array = data(None, 5)
    pelvis: Array = data()
    drop: Array = data()
    alpha: Array = data()

    def _unless(self, valid: Array) -> FeetInfo:
        """Itself if `valid`, else zeros with the status `INVALID`."""
        blank = jax.tree.map(jnp.zeros_like, self)
        return choose(valid, self, replace(blank, status=blank.status + int(Status.INVALID)))


class Memory(NamedTuple):
    """A character's state, in the ground frame. `age` counts frames, in a cycle that every trace interval divides."""

    age: Array
    placement: Pose
    centre: Array
    pace: Array
    slope: Array
    height: Array
    rate: Array
    weight: Array
    raw: Array
    strides: Stride


class Goals(NamedTuple):
    """What a frame asks for: how high the pelvis may and should be, its turn, and the feet's places and turns."""

    ceiling: Array
    comfort: Array
    lean: Array
    ankles: Array
    tilt: Array


class Situation(NamedTuple):
    """A frame once the body's ground is known: the memory but for feet and pelvis, and what the feet need."""

    memory: Memory
    level: Array
    moment: Moment
    feet: Pose
    soles: Array
    cue: Cue


def blank(legs: int, dtype: np.dtype) -> Memory:
    """The memory before the first frame."""
    zero = np.zeros((), dtype)
    zeros = functools.partial(np.zeros, dtype=dtype)
    placement = Pose(zeros(3), rotations.IDENTITY.astype(dtype))
    body = np.int32(0), placement, zeros(3), zero, zeros(2), zero, zero, zero
    return Memory(*body, zeros((legs, 3)), stride.blank(legs, dtype))


def pack(memory: Memory, xp: Any) -> Array:
    """The memory as one array."""
    return xp.concatenate([xp.ravel(x).astype(memory.height.dtype) for x in jax.tree.leaves(memory)])


def unpack(array: Array, legs: int) -> Memory:
    """The inverse of `pack`."""
    leaves, structure = jax.tree.flatten(blank(legs, array.dtype))
    parts = jnp.split(array, np.cumsum([x.size for x in leaves])[:-1])
    return jax.tree.unflatten(
        structure, [p.reshape(x.shape).astype(x.dtype) for p, x in zip(parts, leaves, strict=True)]
    )


class Walker(NamedTuple):
    """One character on one terrain."""

    model: Model
    build: Build
    settings: FootSettings
    terrain: Terrain
    scale: Array

    def whole(
        self, times: Array, q: Array, contacts: Array, placement: Pose, alpha: Array, radius: int
    ) -> tuple[Array, FeetInfo]:
        """A whole clip. It is `step` with true landings for predicted ones, and a pelvis that sees both ways."""
        settings = self.settings
        placement, stances = jax.vmap(self._read)(q, placement)
        hips = stances.joints.pos[:, :, HIP]
        cues = gait.cues(jnp, times, contacts, stances.feet, hips, self.build.soles, settings.lock, radius // 2)

        def advance(old: Memory, frame: tuple[Pose, Stance, Cue, Array]) -> tuple[Memory, Any]:
            situation = self._survey(old, *frame, 0.0, True)
            new = self._stride(situation, settings.predict)
            return new, (new, situation.level)

        dt = jnp.diff(times)
        frames = placement, stances, cues, jnp.concatenate([dt[:1], dt])
        memories, level = jax.lax.scan(advance, blank(len(self.build.bones), q.dtype), frames)[1]
        level = pelvis.smoothed(level, radius)
        goals = jax.vmap(self._goals)(stances, memories, level, cues)
        heights = level + pelvis.beneath(jnp.clip(goals.comfort - level, -settings.max_drop, 0), radius)
        finish = jax.vmap(functools.partial(self._finish, alpha))
        return finish(q, stances, memories._replace(height=heights), level, goals, cues)

    def step(self, packed: Array, frame: Frame, cue: Cue | None, velocity: Array) -> tuple[Array, Array, FeetInfo]:
        """One frame, with the clip's `cue` if there is one. `velocity` is what to expect of the first placement."""
        predict = cue is not None and self.settings.predict
        now, situation = self._begin(packed, frame, cue, velocity)
        situation = situation._replace(memory=self._stride(situation, predict))
        return self._end(packed, frame, now, situation, predict=predict)

    @kernel
    def _read(self, q: Array, placement: Pose) -> tuple[Pose, Stance]:
        placement = self.build.placement(placement, self.scale)
        return placement, stance.read(self.build, stance.posed(self.model, self.build, q), placement)

    @kernel
    def _begin(self, packed: Array, frame: Frame, cue: Cue | None, velocity: Array) -> tuple[Stance, Situation]:
        old = unpack(packed, len(self.build.bones))
        placement, now = self._read(frame.q, frame.placement)
        if cue is None:
            cue = self._observed(old, now, frame)
        else:
            expected = rotations.rotate(placement.quat, self.build.entered(Pose(velocity)).pos) * frame.playback
            cue = self._carried(old, placement, cue._replace(until=cue.until / frame.playback), expected, frame.dt)
        # Tracing as far ahead as the pelvis's spring trails keeps it level with a slope.
        return now, self._survey(
            old, placement, now, cue, frame.dt, lag(self.settings.pelvis_half_life), frame.grounded
        )

    @kernel
    def _end(
        self, packed: Array, frame: Frame, now: Stance, situation: Situation, *, predict: bool
    ) -> tuple[Array, Array, FeetInfo]:
        settings = self.settings
        old = unpack(packed, len(self.build.bones))
        new = situation.memory
        cue = situation.cue
        climb = jnp.where(old.age > 0, (new.slope * (new.centre - old.centre)[:2]).sum() / frame.dt, 0)
        level = situation.level - climb * lag(settings.pelvis_half_life)
        goal = situation.level
        goals = self._goals(now, new, level, cue)
        if predict:
            landings = jax.vmap(functools.partial(self._landing_ceiling, goal))(new.strides, cue, now.joints)
            landings = jnp.where(cue.contact, goal, jnp.maximum(landings, goal - settings.max_drop))
            goal = pelvis.anticipated(settings, goal, landings, cue.until)
        goal = jnp.minimum(goal, situation.level + jnp.clip(goals.comfort - level, -settings.max_drop, 0))
        sprung = pelvis.follow(settings, old.height, old.rate, goal, frame.dt)
        height, rate = choose(old.age < 2, (level, climb), sprung)
        lowered = jnp.minimum(height, jnp.maximum(goals.ceiling, level - settings.max_drop))
        new = new._replace(height=lowered, rate=jnp.where(lowered < height, jnp.minimum(rate, climb), rate))
        q, info = self._finish(frame.alpha, frame.q, now, new, level, goals, cue)
        memory = pack(new, jnp)
        valid = jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves((frame, memory, q))]).all() & (frame.dt > 0)
        return jnp.where(valid, memory, packed), jnp.where(valid, q, frame.q), info._unless(valid)

    def _landing_ceiling(self, level: Array, foot: Stride, cue: Cue, joints: Pose) -> Array:
        """How high the pelvis may be when this foot lands."""
        ground = self._ground(jnp.zeros(3), 0.0)
        turn = rotations.multiply(cue.landing_quat, rotations.inverse(joints.quat[ANKLE]))
        instep = rotations.rotate(turn, joints.pos[ANKLE] - joints.pos[TOE])
        rise = foot.hold.rise + cue.landing[2] + cue.landing_correction[2]
        ball = ground.carried(foot.hold.anchor, foot.hold.part).at[2].add(rise)
        ankle = ball + rotations.rotate(stride.tilt(ground, foot.hold.slope), instep)
        easy = self.settings.max_extension * rotations.norm(jnp.diff(joints.pos[:TOE], axis=0)).sum()
        animated = rotations.norm(cue.landing + instep - cue.landing_hip)
        return pelvis.ceilings(level, ankle - cue.landing_hip, easy, animated)[1]

    def _ground(self, centre: Array, floor: Array) -> Ground:
        quat = rotations.inverse(self.build.upright)
        return Ground(self.terrain, self.settings, quat, self.build.size * self.scale, centre, floor)

    def _observed(self, old: Memory, now: Stance, frame: Frame) -> Cue:
        """The cues that can be had from this frame and the last."""
        feet = now.feet
        settings = self.settings
        contact = frame.contact
        if contact is None:
            speed = jnp.where(old.age > 0, rotations.norm(feet.pos - old.raw) / frame.dt, 0)
            slow = speed < jnp.maximum(settings.contact_speed, old.pace / 4) * jnp.where(old.strides.contact, 1.25, 1)
            contact = slow & (gait.lift(feet, self.build.soles) < settings.contact_height / 2)
        zero = jnp.zeros_like(feet.pos[:, 0])
        zeros = jnp.zeros_like(feet.pos)
        return Cue(contact > 0, zero, zero, zeros, feet.pos, feet.quat, now.joints.pos[:, HIP], zeros)

    def _carried(self, old: Memory, placement: Pose, cue: Cue, expected: Array, dt: Array) -> Cue:
        """The clip's cues, with each landing where the placement will be if it keeps its speed and rate of turning."""
        velocity = jnp.where(old.age > 0, (placement.pos - old.placement.pos) / dt, expected)
        turned = rotations.log(rotations.multiply(placement.quat, rotations.inverse(old.placement.quat)))[2]
        angle = jnp.where(old.age > 0, turned, 0) / dt * cue.until
        up = np.array([0, 0, 1], angle.dtype)
        chord = rotations.rotate(rotations.about(up, (angle + turned * (old.age > 0)) / 2), velocity)
        pos = placement.pos[None] + chord * (cue.until * jnp.sinc(angle / (2 * np.pi)))[:, None]
        then = Pose(pos.at[:, 2].set(0), rotations.multiply(rotations.about(up, angle), placement.quat))
        return cue._replace(
            correction=rotations.rotate(placement.quat, cue.correction),
            landing=then.apply(cue.landing),
            landing_quat=rotations.multiply(then.quat, cue.landing_quat),
            landing_hip=then.apply(cue.landing_hip),
            landing_correction=rotations.rotate(then.quat, cue.landing_correction),
        )

    @kernel
    def _survey(
        self, old: Memory, placement: Pose, now: Stance, cue: Cue, dt: Array, look_ahead: Array, grounded: Array
    ) -> Situation:
        """Trace under the body, `look_ahead` [s] along its way."""
        settings = self.settings
        fresh = old.age == 0
        floor = placement.pos[2]
        velocity = jnp.where(fresh, 0, (now.centre - old.centre)[:2] / dt)
        pace = mix(rotations.norm(velocity), old.pace, decay(0.2, dt) * (old.age > 1))
        radius = jnp.maximum(rotations.norm(now.joints.pos[:, HIP, :2] - now.centre[None, :2]).max(), 0.2)
        ground = self._ground(jnp.where(fresh, placement.pos, old.centre), floor)
        # The ground that counts is that between the feet, which stairs may have shifted from under the body.
        between = now.centre[:2] + old.strides.offset[:, :2].mean(0)
        lie = pelvis.survey(ground, between + velocity * look_ahead, radius)
        slope = mix(lie.slope, old.slope, decay(settings.pelvis_half_life, dt) * ~fresh)
        centre = now.centre.at[2].set(lie.centre - (slope * velocity).sum() * look_ahead)

        trace = (old.age % settings.trace_interval == 0) | (old.age < 2) | (cue.contact != old.strides.contact).any()
        moment = Moment(dt, _by_speed(settings, pace, settings.half_lives), fresh, old.age == 1, trace)
        feet = Pose(now.feet.pos + cue.correction, now.feet.quat)
        soles = self.build.soles.at[:, gait.TIP].set(rotations.rotate(now.soles_turn, self.build.soles[:, gait.TIP]))
        wanted = _by_speed(settings, pace, settings.weights) * grounded * lie.found
        weight = mix(wanted, old.weight, decay(settings.release_half_life, dt) * ~fresh)
        age = jnp.where(old.age < 7, old.age + 1, 2)
        memory = Memory(age, placement, centre, pace, slope, old.height, old.rate, weight, now.feet.pos, old.strides)
        return Situation(memory, lie.height, moment, feet, soles, cue)

    def _stride(self, situation: Situation, predict: bool) -> Memory:
        """Move each foot on by a frame."""
        memory, _, moment, feet, soles, cue = situation
        ground = self._ground(memory.centre, memory.placement.pos[2])
        shifts = memory.strides.hold.shift
        others = (shifts.sum(0, keepdims=True) - shifts) / max(len(shifts) - 1, 1)
        advance = functools.partial(stride.advance, ground, moment, predict=predict)
        return memory._replace(strides=jax.vmap(advance)(memory.strides, feet, soles, cue, others))

    @kernel
    def _goals(self, now: Stance, memory: Memory, level: Array, cue: Cue) -> Goals:
        tilt = jax.vmap(functools.partial(stride.tilt, self._ground(memory.centre, 0.0)))(memory.strides.slope)
        ankles = now.ankles(cue.correction + memory.strides.offset, tilt)
        lean = pelvis.lean(self.settings, len(self.build.bones), memory.slope)
        spans = ankles - now.motion(lean, 0.0).apply(now.joints.pos[:, HIP])
        ceiling, comfort = pelvis.ceilings(level, spans, *now.extensions(self.settings))
        return Goals(ceiling.min(), comfort.min(), lean, ankles, tilt)

    @kernel
    def _finish(
        self, alpha: Array, q: Array, now: Stance, memory: Memory, level: Array, goals: Goals, cue: Cue
    ) -> tuple[Array, FeetInfo]:
        """Solve the legs under a pelvis whose height is settled."""
        build = self.build
        feet = memory.strides
        alpha = jnp.clip(alpha, 0, 1) * memory.weight
        body = stance.posed(self.model, build, q)
        motion = now.motion(goals.lean, memory.height)
        q, joints = stance.solve(build, self.settings, body, now, motion, goals.ankles, goals.tilt, feet.under, alpha)

        ground = self._ground(memory.centre, 0.0)
        reached = rotations.norm(joints[:, ANKLE] - goals.ankles) < _TOLERANCE
        status = jnp.where(reached, int(Status.SUCCESS), int(Status.OUT_OF_REACH))
        patch = jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), feet.under, feet.ahead)
        rays = jnp.repeat(patch.point[:, :, None], 2, 2).at[..., 2].set(patch.ray)
        goal, joints, rays, hits = map(ground.to_world, (goals.ankles, joints, rays, patch.point))
        rise = (memory.height - memory.placement.pos[2]) * ground.size
        drop = (level - memory.height) * ground.size
        return q, FeetInfo(
            feet.contact, feet.locked, cue.phase, status, goal, joints, rays, hits, patch.found, rise, drop, alpha
        )


def _by_speed(settings: FootSettings, speed: Array, values: Array) -> Array:
    shares = jnp.clip((speed - settings.speeds[:-1]) / jnp.maximum(jnp.diff(settings.speeds), 1e-6), 0, 1)
    return values[0] + (shares * jnp.diff(values)).sum()
