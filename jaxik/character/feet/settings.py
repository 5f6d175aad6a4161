"""The settings of foot placement."""

import math

import numpy as np

from jaxik._core.arguments import is_traced
from jaxik._core.errors import JaxikError
from jaxik._core.pytrees import data, pytree, static
from jaxik._core.typing import ArrayField, OptionalField

_SIGNED = ("sole_offset", "probe_offset", "mask")
_SHARES = ("freeze", "lean", "pitch", "max_extension", "soften", "weights")
_ANGLES = ("max_slope", "align_angle", "max_toe_bend")


@pytree
class FootSettings:
    """How feet are placed. Lengths and speeds are those of a leg 0.85 m long, and scale with the rig's own.

    Numbers are data: they can be batched or differentiated, and changing one compiles nothing.

    Attributes:
        contact_speed, contact_height: A ball joint is in contact while slower [m/s] than this, or than a quarter of the
            clip's speed, and less than this high [m] over its lowest heights.
        ball_height, heel_length: In a flat stance the floor lies this far [m] below the ball joint, and the heel this
            far behind the ankle.
        sole_offset: A gap [m] to keep under the sole, as for a thicker shoe.
        trace_up, trace_down: Rays run from this far [m] above the ground under the body to this far below.
        trace_slope: They grow by this much at both ends for each metre away from the body.
        probe_offset: Moves the rays under a foot ahead and to the left [m].
        max_slope: Steeper faces [rad] block a swing, and never support a foot.
        mask: The terrain's layers that feet stand on.
        max_shift: How far [m] a foothold may move to lie on one tread.
        clearance: The gap [m] between the terrain and a swing's base curve, at its middle.
        freeze: The last share of a swing, during which its landing no longer changes.
        release_distance, release_half_life: A locked foot lets go once its animation is this far away [m], and what is
            left of a switch decays with this half-life [s].
        align_angle: Slopes up to this [rad] are followed wholly; the foot never tilts by more than twice it.
        lean, pitch: The shares of the slope by which the body tilts: of what the feet leave, and of what they follow.
            None is 0 for up to two legs, and 1 for more.
        max_extension: The pelvis drops until legs need only this share of their length, or their animated one.
        max_drop, pelvis_half_life: It drops by at most this [m], on a critically damped spring [s].
        soften: The share of a leg's length from which it straightens softly; 1 is off.
        max_toe_bend: How far [rad] a toe bends to stay above ground.
        speeds: Those of standing, walking and running [m/s], between which the next two are interpolated.
        half_lives: Of the smoothing of offsets and tilts [s].
        weights: The layer's `alpha`. Less than 1 is a matter of style, and lets feet sink into steps.
        lock: Pin feet that are in contact.
        predict: Plan each swing to its landing. Without it a foot follows the ground beneath it.
        single_ray: Cast one ray under the middle of the sole and use its normal, for distant characters.
        trace_interval: Trace on every frame (1), or on every second or third.
    """

    contact_speed: ArrayField = data(default=0.3)
    contact_height: ArrayField = data(default=0.06)
    ball_height: ArrayField = data(default=0.03)
    heel_length: ArrayField = data(default=0.05)
    sole_offset: ArrayField = data(default=0.0)
    trace_up: ArrayField = data(default=0.5)
    trace_down: ArrayField = data(default=0.5)
    trace_slope: ArrayField = data(default=0.7)
    probe_offset: ArrayField = data(2, default=(0.0, 0.0))
    max_slope: ArrayField = data(default=math.radians(60))
    mask: ArrayField = data(default=-1)
    max_shift: ArrayField = data(default=0.15)
    clearance: ArrayField = data(default=0.02)
    freeze: ArrayField = data(default=0.2)
    release_distance: ArrayField = data(default=0.2)
    release_half_life: ArrayField = data(default=0.1)
    align_angle: ArrayField = data(default=math.radians(15))
    lean: OptionalField = data(default=None)
    pitch: OptionalField = data(default=None)
    max_extension: ArrayField = data(default=0.985)
    max_drop: ArrayField = data(default=0.4)
    pelvis_half_life: ArrayField = data(default=0.1)
    soften: ArrayField = data(default=0.97)
    max_toe_bend: ArrayField = data(default=math.radians(45))
    speeds: ArrayField = data(3, default=(0.0, 1.4, 4.0))
    half_lives: ArrayField = data(3, default=(0.077, 0.051, 0.035))
    weights: ArrayField = data(3, default=(1.0, 1.0, 1.0))
    lock: bool = static(default=True)
    predict: bool = static(default=True)
    single_ray: bool = static(default=False)
    trace_interval: int = static(default=1)

    def _check(self) -> None:
        if self.trace_interval not in (1, 2, 3):
            raise JaxikError(f"trace_interval must be 1, 2 or 3, not {self.trace_interval!r}")
        for name, value in vars(self).items():
            if value is None or is_traced(value):
                continue
            low = -math.inf if name in _SIGNED else 0
            high = 1 if name in _SHARES else math.pi / 2 if name in _ANGLES else math.inf
            if not np.all(np.isfinite(value) & (np.asarray(value) >= low) & (np.asarray(value) <= high)):
                raise JaxikError(f"the foot setting {name} must be finite, from {low:g} to {high:.3g}, not {value}")
