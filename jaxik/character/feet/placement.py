"""Foot placement on terrain, over a whole clip or frame by frame."""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxik._core.arguments import as_array
from jaxik._core.batches import Record
from jaxik._core.derivatives import outside_jit
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, replace, static
from jaxik._core.typing import Array, ArrayField, ArrayLike
from jaxik.character.feet import gait, pelvis, records
from jaxik.character.feet.clip_analysis import calibrate, checked_times, gait_table
from jaxik.character.feet.lower_body import LegRig
from jaxik.character.feet.pipeline import Pipeline
from jaxik.character.feet.records import FeetInfo, Frame
from jaxik.character.feet.settings import FootSettings
from jaxik.character.skeleton.legs import Leg, find_up, legs_at
from jaxik.collision.terrain import Terrain
from jaxik.kinematics.batching import over_batch
from jaxik.kinematics.keys import poses_of
from jaxik.model.clip import Clip
from jaxik.spatial import Pose, rotations
from jaxik.spatial.directions import as_axis


@pytree
class FeetState(Record):
    """What `Feet.step` remembers of a character, as one array."""

    _packed: ArrayField = data(None)


@pytree
class Feet:
    """Foot placement for the character and gait of one clip. Make it with `Feet.of`.

    Terrain, placements and results are in the clip's own units and axes; the terrain's up is the clip's.

    >>> from jaxik.character import walk
    >>> Feet.of(walk(seconds=2)).legs[0]
    Leg(hip='left_thigh', knee='left_shin', ankle='left_foot', ball='left_toe')

    Attributes:
        velocity: The velocity (3,) at which a clip that walks on the spot travels by default; otherwise zero.
    """

    clip: Clip
    settings: FootSettings
    legs: tuple[Leg, ...] = static()
    velocity: ArrayField = data(3)
    _rig: LegRig
    _gait: ArrayField = data(None, None, None)
    _loop: bool = static()
    _radius: int = static()

    @staticmethod
    @outside_jit("calibrate first; with_settings, plant and step may be traced")
    def of(
        clip: Clip,
        legs: Sequence[Leg] | None = None,
        settings: FootSettings | None = None,
        *,
        up: str | ArrayLike | None = None,
        contacts: ArrayLike | None = None,
        velocity: ArrayLike | None = None,
        loop: bool = False,
    ) -> Feet:
        """Calibrate on a clip, outside `jit`: find its contacts, its floor and the soles of its feet.

        Args:
            legs: Any number; by default they are found from the skeleton's shape.
            up: "y", "-z" and so on, or a vector; by default it is found.
            contacts: Your own labels (keys, legs).
            velocity: The root velocity (3,) of a clip that walks on the spot; by default that of its planted feet.
            loop: The clip is a cycle on the spot, whose last key repeats its first; `step` then takes any time.
        """
        settings = settings or FootSettings()
        times = checked_times(clip)
        model = clip.model
        poses = poses_of(model, clip.q)
        up = find_up(model, poses.pos) if up is None else as_axis(up, "up axis")
        legs = tuple(legs or legs_at(model, poses.pos, up))
        found = calibrate(model, times, poses, legs, up, settings, contacts, velocity, loop)
        rig = found.rig
        samples = gait_table(found, settings)
        velocity = rig.from_ground(found.velocity)
        radius = pelvis.radius(times)
        return Feet(Clip(model, times, clip.q, clip.name), settings, legs, velocity, rig, samples, loop, radius)

    @property
    def up(self) -> Array:
        """The up direction (3,)."""
        return rotations.rotate(rotations.inverse(self._rig.upright), [0, 0, 1])

    @property
    def size(self) -> Array:
        """The mean length of a leg over 0.85 m: the factor from the settings' lengths to the clip's."""
        return self._rig.size

    @property
    def contacts(self) -> Array:
        """The clip's contacts (keys, legs)."""
        return self._gait[..., 0] > 0

    @property
    def soles(self) -> Array:
        """Sole points (legs, 3, 3) from each ball joint: heel and ball in the ankle's axes, the tip in the toe's."""
        return self._rig.soles * self.size

    @property
    def floor(self) -> Pose:
        """The clip's own floor: the xy plane of this pose."""
        return self._rig.floor

    def with_settings(self, settings: FootSettings) -> Feet:
        """The same calibration with other settings. Those of contacts and soles, and `lock`, need `Feet.of` again."""
        if settings.lock != self.settings.lock:
            raise JaxikError("locking is part of the calibration; pass these settings to Feet.of")
        return replace(self, settings=settings)

    def travel(self, time: ArrayLike) -> Pose:
        """The default placement (...) at `time` (...): at the origin, or moving at `velocity`."""
        return Pose(rotations.scale(self.velocity, as_array(time, (), "time") - self.clip.times[0]))

    def plant(
        self, terrain: Terrain, placement: Pose | None = None, *, scale: ArrayLike = 1.0, alpha: ArrayLike = 1.0
    ) -> tuple[Array, FeetInfo]:
        """The whole clip on a still terrain: its configurations (..., keys, nq), and what was done at each key.

        Args:
            placement: The character's pose in the world: one, or (..., keys) of them. A single one is the start of
                the default `travel`. The results leave it out, as the clip does.
            scale: The character's uniform scale (...).
            alpha: The weight (...) of the whole layer.
        """
        placement = Pose() if placement is None else placement
        if placement.shape[-1:] != self.clip.times.shape:
            if placement.shape[-1:] not in ((), (1,)):
                raise JaxikError(f"a placement needs the shape (), (..., 1) or (..., keys), not {placement.shape}")
            factor = rotations.scale(np.ones(1), as_array(scale, (), "scale"))  # with an axis for the keys
            placement = placement @ Pose(rotations.scale(self.travel(self.clip.times).pos, factor))
        placement = placement[...]
        path = _Path(placement.pos, placement.quat, scale, alpha)
        return over_batch(_plant, self, path, _checked(terrain), backend="vmap")

    def init(self, shape: int | Sequence[int] = ()) -> FeetState:
        """The state of characters (shape) that have seen no frame. Use it again after a teleport."""
        packed = records.pack(records.blank(len(self.legs), np.dtype(float)), np)
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        return FeetState(jnp.broadcast_to(jnp.asarray(packed, float), (*shape, len(packed))))

    def step(
        self,
        state: FeetState,
        q: ArrayLike,
        terrain: Terrain,
        dt: ArrayLike,
        *,
        time: ArrayLike | None = None,
        contact: ArrayLike | None = None,
        placement: Pose | None = None,
        playback: ArrayLike = 1.0,
        scale: ArrayLike = 1.0,
        alpha: ArrayLike = 1.0,
        grounded: ArrayLike = True,
    ) -> tuple[FeetState, Array, FeetInfo]:
        """One frame: the next state, the animated `q` (..., nq) with its feet placed, and what was done.

        Input that is not finite, or a `dt` that is not positive, returns `q` and the state as they were.

        Args:
            time: Where in the clip `q` is from. Contacts and the next footprint then come from the clip, carried along
                the path on which the placement has been moving. Without it, as for live capture, nothing is predicted.
            contact: Without `time`, your own flags (..., legs); by default a foot that is slow and low is in contact.
            placement: The character's pose in the world at this same frame; by default `travel(time)`.
            playback: Seconds of the clip per second, such as the wanted speed over the clip's.
            scale: The character's uniform scale, which must not change between frames.
            grounded: False fades the layer out, for a fall.
        """
        if time is not None and contact is not None:
            raise JaxikError("with a time, contacts come from the clip; give your own to Feet.of, or leave out time")
        if contact is not None:
            contact = as_array(contact, (len(self.legs),), "contact")
        q = as_array(q, (self.clip.model.nq,), "q")
        frame = Frame(q, dt, time, contact, placement, playback, scale, alpha, grounded)
        return over_batch(_step, self, frame, state, _checked(terrain), backend="vmap")


@pytree
class _Path:
    pos: ArrayField = data(None, 3)
    quat: ArrayField = data(None, 4)
    scale: ArrayField = data()
    alpha: ArrayField = data()


def _checked(terrain: Terrain) -> Terrain:
    if not isinstance(terrain, Terrain):
        raise JaxikError(f"the terrain must be a Terrain, such as Terrain.plane(), not {terrain!r:.60}")
    return terrain


def _plant(feet: Feet, path: _Path, terrain: Terrain) -> tuple[Array, FeetInfo]:
    pipeline = Pipeline(feet.clip.model, feet._rig, feet.settings, terrain, path.scale)
    return pipeline.whole(
        feet.clip.times, feet.clip.q, feet.contacts, Pose(path.pos, path.quat), path.alpha, feet._radius
    )


def _step(feet: Feet, frame: Frame, state: FeetState, terrain: Terrain) -> tuple[FeetState, Array, FeetInfo]:
    times = feet.clip.times
    time = frame.time
    sample = None
    if frame.placement is None:
        travel = jnp.zeros(3, frame.q.dtype) if time is None else feet.travel(time).pos
        frame = replace(frame, placement=Pose(travel * frame.scale, rotations.IDENTITY.astype(travel.dtype)))
    if time is not None:
        time = times[0] + (time - times[0]) % feet.clip.duration if feet._loop else time
        sample = gait.sample_at(times, feet._gait, jnp.nan_to_num(time))
    pipeline = Pipeline(feet.clip.model, feet._rig, feet.settings, terrain, frame.scale)
    packed, q, info = pipeline.step(state._packed, frame, sample, feet.velocity)
    return FeetState(packed), q, info
