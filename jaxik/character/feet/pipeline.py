"""The order of foot placement for one character: contacts, traces, pelvis, legs, feet, toes."""

from __future__ import annotations

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxik._core.pytrees import choose
from jaxik._core.typing import Array
from jaxik.character.feet import foot_motion, gait, lower_body, pelvis
from jaxik.character.feet.foot_motion import FootState, Timing
from jaxik.character.feet.gait import GaitSample
from jaxik.character.feet.ground import Ground
from jaxik.character.feet.lower_body import ANKLE, HIP, TOE, LegRig, LowerBody
from jaxik.character.feet.records import AGE_CYCLE, FeetInfo, Frame, Key, State, blank, pack, unpack, unpack_key
from jaxik.character.feet.settings import FootSettings
from jaxik.character.skeleton.smoothing import decay, lag, lerp
from jaxik.collision.terrain import Terrain
from jaxik.lanes import kernel
from jaxik.model import Model
from jaxik.solver import Status
from jaxik.spatial import Pose, rotations

_TOLERANCE = 0.005  # [m] at an ankle; softening alone takes up to 3 mm
_SPEED_HALF_LIFE = 0.2  # [s] of the body's speed, which evens out its surge in each step
_LEAST_RADIUS = 0.2  # [m] of the probes around the body, so that they span more than a stair's tread
# Contacts that are read from the motion alone.
_CONTACT_RATIO = 4  # a planted foot is slower than the body by this factor, as in a clip's own labels
_HYSTERESIS = 1.25  # on that speed for a foot in contact, so that one near the threshold does not flicker
_GUARD = 1e-6  # [m/s], for two of the settings' `speeds` that are equal


class Goals(NamedTuple):
    """What a frame asks for: how high the pelvis may and should be, its turn, and the feet's places and turns."""

    ceiling: Array
    preferred: Array
    lean: Array
    ankles: Array
    tilt: Array


class Context(NamedTuple):
    """A frame once the body's ground is known: the state but for feet and pelvis, and what the feet need."""

    state: State
    level: Array
    timing: Timing
    feet: Pose
    soles: Array
    sample: GaitSample


class Pipeline(NamedTuple):
    """One character on one terrain."""

    model: Model
    rig: LegRig
    settings: FootSettings
    terrain: Terrain
    scale: Array

    def whole(
        self, times: Array, q: Array, contacts: Array, placement: Pose, alpha: Array, radius: int
    ) -> tuple[Array, FeetInfo]:
        """A whole clip. It is `step` with true landings for predicted ones, and a pelvis that sees both ways."""
        settings = self.settings
        placement, bodies = jax.vmap(self._read)(q, placement)
        hips = bodies.joints.pos[:, :, HIP]
        samples = gait.samples(jnp, times, contacts, bodies.feet, hips, self.rig.soles, settings.lock, radius // 2)

        @functools.partial(jax.checkpoint, prevent_cse=False)  # so that reverse mode keeps one array for each key
        def advance(old: Array, key: Array) -> tuple[Array, tuple[Array, Array]]:
            context = self._trace_key(old, key)
            new = _packed(self._move_feet(context, settings.predict))
            return new, (new, context.level)

        dt = jnp.diff(times)
        keys = jax.vmap(_packed)(Key(placement, bodies, samples, jnp.concatenate([dt[:1], dt])))
        states, level = jax.lax.scan(advance, pack(blank(len(self.rig.bones), q.dtype), np), keys)[1]
        level = pelvis.smoothed(level, radius)
        goals = jax.vmap(self._goals_at)(keys, states, level)
        heights = level + pelvis.lower_envelope(jnp.clip(goals.preferred - level, -settings.max_drop, 0), radius)
        return jax.vmap(functools.partial(self._finish_key, alpha))(q, keys, states, heights, level, goals)

    def step(
        self, packed: Array, frame: Frame, sample: GaitSample | None, velocity: Array
    ) -> tuple[Array, Array, FeetInfo]:
        """One frame, with the clip's `sample` if there is one. `velocity` is what to expect of the first placement."""
        predict = sample is not None and self.settings.predict
        now, context = self._begin(packed, frame, sample, velocity)
        context = context._replace(state=self._move_feet(context, predict))
        return self._end(packed, frame, now, context, predict=predict)

    @kernel
    def _read(self, q: Array, placement: Pose) -> tuple[Pose, LowerBody]:
        placement = self.rig.placement(placement, self.scale)
        return placement, lower_body.read(self.rig, lower_body.posed(self.model, self.rig, q), placement)

    @kernel
    def _trace_key(self, packed: Array, key: Array) -> Context:
        legs = len(self.rig.bones)
        return self._trace_body(unpack(packed, legs), *unpack_key(key, legs), 0.0, True)

    @kernel
    def _goals_at(self, key: Array, packed: Array, level: Array) -> Goals:
        legs = len(self.rig.bones)
        _, now, sample, _ = unpack_key(key, legs)
        return self._goals(now, unpack(packed, legs), level, sample)

    @kernel
    def _finish_key(
        self, alpha: Array, q: Array, key: Array, packed: Array, height: Array, level: Array, goals: Goals
    ) -> tuple[Array, FeetInfo]:
        legs = len(self.rig.bones)
        _, now, sample, _ = unpack_key(key, legs)
        return self._finish(alpha, q, now, unpack(packed, legs)._replace(height=height), level, goals, sample)

    @kernel
    def _begin(
        self, packed: Array, frame: Frame, sample: GaitSample | None, velocity: Array
    ) -> tuple[LowerBody, Context]:
        old = unpack(packed, len(self.rig.bones))
        placement, now = self._read(frame.q, frame.placement)
        if sample is None:
            sample = self._observed(old, now, frame)
        else:
            expected = rotations.rotate(placement.quat, self.rig.to_ground(Pose(velocity)).pos) * frame.playback
            sample = self._carried(
                old, placement, sample._replace(until=sample.until / frame.playback), expected, frame.dt
            )
        # Tracing as far ahead as the pelvis's spring trails keeps it level with a slope.
        look_ahead = lag(self.settings.pelvis_half_life)
        return now, self._trace_body(old, placement, now, sample, frame.dt, look_ahead, frame.grounded)

    @kernel
    def _end(
        self, packed: Array, frame: Frame, now: LowerBody, context: Context, *, predict: bool
    ) -> tuple[Array, Array, FeetInfo]:
        """Move the pelvis and solve the legs. A frame that is not finite leaves the state and the pose as they were."""
        old = unpack(packed, len(self.rig.bones))
        new, level, goals = self._move_pelvis(old, now, context, frame.dt, predict)
        q, info = self._finish(frame.alpha, frame.q, now, new, level, goals, context.sample)
        state = pack(new, jnp)
        valid = jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves((frame, state, q))]).all() & (frame.dt > 0)
        return jnp.where(valid, state, packed), jnp.where(valid, q, frame.q), info._unless(valid)

    def _move_pelvis(
        self, old: State, now: LowerBody, context: Context, dt: Array, predict: bool
    ) -> tuple[State, Array, Goals]:
        """The state with the pelvis's height, the ground's level under it, and the feet's goals.

        A spring follows the ground ahead, lowered for the legs and their coming landings. The height is then clipped to
        what the legs can reach now.
        """
        settings = self.settings
        new = context.state
        sample = context.sample
        climb = jnp.where(old.age > 0, (new.slope * (new.centre - old.centre)[:2]).sum() / dt, 0)
        level = context.level - climb * lag(settings.pelvis_half_life)
        goal = context.level
        goals = self._goals(now, new, level, sample)
        if predict:
            landings = jax.vmap(functools.partial(self._landing_ceiling, goal))(new.feet, sample, now.joints)
            landings = jnp.where(sample.contact, goal, jnp.maximum(landings, goal - settings.max_drop))
            goal = pelvis.anticipated(settings, goal, landings, sample.until)
        goal = jnp.minimum(goal, context.level + jnp.clip(goals.preferred - level, -settings.max_drop, 0))
        sprung = pelvis.follow(settings, old.height, old.rate, goal, dt)
        height, rate = choose(old.age < 2, (level, climb), sprung)
        lowered = jnp.minimum(height, jnp.maximum(goals.ceiling, level - settings.max_drop))
        rate = jnp.where(lowered < height, jnp.minimum(rate, climb), rate)
        return new._replace(height=lowered, rate=rate), level, goals

    def _landing_ceiling(self, level: Array, foot: FootState, sample: GaitSample, joints: Pose) -> Array:
        """How high the pelvis may be when this foot lands."""
        ground = self._ground(jnp.zeros(3), 0.0)
        turn = rotations.multiply(sample.landing_quat, rotations.inverse(joints.quat[ANKLE]))
        instep = rotations.rotate(turn, joints.pos[ANKLE] - joints.pos[TOE])
        rise = foot.foothold.rise + sample.landing[2] + sample.landing_correction[2]
        ball = ground.carried(foot.foothold.anchor, foot.foothold.part).at[2].add(rise)
        ankle = ball + rotations.rotate(foot_motion.tilt(ground, foot.foothold.slope), instep)
        easy = self.settings.max_extension * rotations.norm(jnp.diff(joints.pos[:TOE], axis=0)).sum()
        animated = rotations.norm(sample.landing + instep - sample.landing_hip)
        return pelvis.ceilings(level, ankle - sample.landing_hip, easy, animated)[1]

    def _ground(self, centre: Array, floor: Array | float) -> Ground:
        quat = rotations.inverse(self.rig.upright)
        return Ground(self.terrain, self.settings, quat, self.rig.size * self.scale, centre, floor)

    def _observed(self, old: State, now: LowerBody, frame: Frame) -> GaitSample:
        """The samples that can be had from this frame and the last."""
        feet = now.feet
        settings = self.settings
        contact = frame.contact
        if contact is None:
            speed = jnp.where(old.age > 0, rotations.norm(feet.pos - old.balls) / frame.dt, 0)
            threshold = jnp.maximum(settings.contact_speed, old.body_speed / _CONTACT_RATIO)
            slow = speed < threshold * jnp.where(old.feet.contact, _HYSTERESIS, 1)
            # The setting is for the ball joint, and about half of it is that joint's own height over the sole.
            contact = slow & (gait.lift(feet, self.rig.soles) < settings.contact_height / 2)
        zero = jnp.zeros_like(feet.pos[:, 0])
        zeros = jnp.zeros_like(feet.pos)
        return GaitSample(contact > 0, zero, zero, zeros, feet.pos, feet.quat, now.joints.pos[:, HIP], zeros)

    def _carried(self, old: State, placement: Pose, sample: GaitSample, expected: Array, dt: Array) -> GaitSample:
        """The clip's samples, with each landing where the placement will be if it keeps its speed and rate of turning.

        On an arc that turns by `angle` in the time `t`, the chord has the length `|velocity| t sinc(angle / 2)`, and
        leaves the velocity by half the angle. The velocity is that of half a frame ago.
        """
        velocity = jnp.where(old.age > 0, (placement.pos - old.placement.pos) / dt, expected)
        turned = rotations.log(rotations.multiply(placement.quat, rotations.inverse(old.placement.quat)))[2]
        angle = jnp.where(old.age > 0, turned, 0) / dt * sample.until
        up = np.array([0, 0, 1], angle.dtype)
        chord = rotations.rotate(rotations.about(up, (angle + turned * (old.age > 0)) / 2), velocity)
        pos = placement.pos[None] + chord * (sample.until * jnp.sinc(angle / (2 * np.pi)))[:, None]
        then = Pose(pos.at[:, 2].set(0), rotations.multiply(rotations.about(up, angle), placement.quat))
        return sample._replace(
            correction=rotations.rotate(placement.quat, sample.correction),
            landing=then.apply(sample.landing),
            landing_quat=rotations.multiply(then.quat, sample.landing_quat),
            landing_hip=then.apply(sample.landing_hip),
            landing_correction=rotations.rotate(then.quat, sample.landing_correction),
        )

    def _trace_body(
        self,
        old: State,
        placement: Pose,
        now: LowerBody,
        sample: GaitSample,
        dt: Array,
        look_ahead: Array | float,
        grounded: Array | bool,
    ) -> Context:
        """Trace under the body, `look_ahead` [s] along its way."""
        settings = self.settings
        fresh = old.age == 0
        floor = placement.pos[2]
        velocity = jnp.where(fresh, 0, (now.centre - old.centre)[:2] / dt)
        body_speed = lerp(rotations.norm(velocity), old.body_speed, decay(_SPEED_HALF_LIFE, dt) * (old.age > 1))
        radius = jnp.maximum(rotations.norm(now.joints.pos[:, HIP, :2] - now.centre[None, :2]).max(), _LEAST_RADIUS)
        ground = self._ground(jnp.where(fresh, placement.pos, old.centre), floor)
        # The ground that counts is that between the feet, which stairs may have shifted from under the body.
        between = now.centre[:2] + old.feet.offset[:, :2].mean(0)
        fit = pelvis.fit_ground(ground, between + velocity * look_ahead, radius)
        slope = lerp(fit.slope, old.slope, decay(settings.pelvis_half_life, dt) * ~fresh)
        centre = now.centre.at[2].set(fit.centre - (slope * velocity).sum() * look_ahead)

        trace = (old.age % settings.trace_interval == 0) | (old.age < 2) | (sample.contact != old.feet.contact).any()
        timing = Timing(dt, _by_speed(settings, body_speed, settings.half_lives), fresh, old.age == 1, trace)
        feet = Pose(now.feet.pos + sample.correction, now.feet.quat)
        soles = self.rig.soles.at[:, gait.TIP].set(rotations.rotate(now.toe_turns, self.rig.soles[:, gait.TIP]))
        wanted = _by_speed(settings, body_speed, settings.weights) * grounded * fit.found
        weight = lerp(wanted, old.weight, decay(settings.release_half_life, dt) * ~fresh)
        age = jnp.where(old.age <= AGE_CYCLE, old.age + 1, 2)
        state = old._replace(
            age=age,
            placement=placement,
            centre=centre,
            body_speed=body_speed,
            slope=slope,
            weight=weight,
            balls=now.feet.pos,
        )
        return Context(state, fit.height, timing, feet, soles, sample)

    def _move_feet(self, context: Context, predict: bool) -> State:
        """Move each foot on by a frame."""
        state, _, timing, feet, soles, sample = context
        ground = self._ground(state.centre, state.placement.pos[2])
        shifts = state.feet.foothold.shift
        others = (shifts.sum(0, keepdims=True) - shifts) / max(len(shifts) - 1, 1)
        advance = functools.partial(foot_motion.advance, ground, timing, predict=predict)
        return state._replace(feet=jax.vmap(advance)(state.feet, feet, soles, sample, others))

    def _goals(self, now: LowerBody, state: State, level: Array, sample: GaitSample) -> Goals:
        tilt = jax.vmap(functools.partial(foot_motion.tilt, self._ground(state.centre, 0.0)))(state.feet.slope)
        ankles = now.ankles(sample.correction + state.feet.offset, tilt)
        lean = pelvis.lean(self.settings, len(self.rig.bones), state.slope)
        spans = ankles - now.motion(lean, 0.0).apply(now.joints.pos[:, HIP])
        ceiling, preferred = pelvis.ceilings(level, spans, *now.extensions(self.settings))
        return Goals(ceiling.min(), preferred.min(), lean, ankles, tilt)

    def _finish(
        self, alpha: Array, q: Array, now: LowerBody, state: State, level: Array, goals: Goals, sample: GaitSample
    ) -> tuple[Array, FeetInfo]:
        """Solve the legs under a pelvis whose height is settled."""
        rig = self.rig
        feet = state.feet
        alpha = jnp.clip(alpha, 0, 1) * state.weight
        body = lower_body.posed(self.model, rig, q)
        motion = now.motion(goals.lean, state.height)
        q, joints = lower_body.solve(rig, self.settings, body, now, motion, goals.ankles, goals.tilt, feet.under, alpha)

        ground = self._ground(state.centre, 0.0)
        reached = rotations.norm(joints[:, ANKLE] - goals.ankles) < _TOLERANCE
        status = jnp.where(reached, int(Status.SUCCESS), int(Status.OUT_OF_REACH))
        patch = jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), feet.under, feet.ahead)
        rays = jnp.repeat(patch.point[:, :, None], 2, 2).at[..., 2].set(patch.ray)
        goal, joints, rays, hits = map(ground.to_world, (goals.ankles, joints, rays, patch.point))
        rise = (state.height - state.placement.pos[2]) * ground.size
        drop = (level - state.height) * ground.size
        return q, FeetInfo(
            feet.contact, feet.locked, sample.phase, status, goal, joints, rays, hits, patch.found, rise, drop, alpha
        )


@kernel
def _packed(record: State | Key) -> Array:
    return pack(record, jnp)


def _by_speed(settings: FootSettings, speed: Array, values: Array) -> Array:
    """The piecewise linear function through `values` at the settings' `speeds`, constant beyond them."""
    shares = jnp.clip((speed - settings.speeds[:-1]) / jnp.maximum(jnp.diff(settings.speeds), _GUARD), 0, 1)
    return values[0] + (shares * jnp.diff(values)).sum()
