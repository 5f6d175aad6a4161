"""The arguments that `feet` and `retarget` share: a clip, and what has to be assumed about it."""

import argparse
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxik import character, io
from jaxik._core.errors import JaxikError
from jaxik.character import Feet, FootSettings, Leg
from jaxik.character.skeleton.anatomy import two_legs
from jaxik.character.skeleton.legs import LEG_LENGTH
from jaxik.cli import options
from jaxik.model import Clip
from jaxik.spatial.directions import AXES

UNITS = {"metres": 1.0, "centimetres": 0.01, "millimetres": 0.001, "inches": 0.0254, "CMU units": 0.0254 / 0.45}


class Motion(NamedTuple):
    """A calibrated clip, in its file's own axes and units, and the metres in each of those."""

    feet: Feet
    scale: float


def add_clip(parser: argparse.ArgumentParser) -> None:
    """Add the clip as an optional first argument, and the options for reading it."""
    parser.add_argument("clip", nargs="?", help="a BVH, glTF or GLB file; by default a walk of the built-in humanoid")
    group = parser.add_argument_group("reading the clip; each is found by itself unless given")
    group.add_argument("--scale", type=positive, metavar="M", help="the file's metres per unit")
    group.add_argument("--up", choices=list(AXES), help="the file's up axis; write a negative one as --up=-y")
    bones = "HIP,KNEE,ANKLE[,BALL]"
    group.add_argument("--leg", type=_leg, action="append", metavar=bones, help="a leg's bones; once for each leg")
    group.add_argument("--animation", metavar="NAME", help="which of a glTF's animations")
    group.add_argument("--first", type=int, metavar="KEY", help="the first key to use; a leading T-pose is skipped")
    group.add_argument("--rate", type=positive, metavar="HZ", help="resample to so many keys a second")
    group.add_argument("--seconds", type=positive, metavar="S", help="repeat a cycle on the spot for so long")


def read(arguments: argparse.Namespace, path: str | None, say: Callable[[str], None] = options.say) -> Clip:
    """The clip in a file, cut and resampled as the arguments ask."""
    clip = io.load_clip(path, animation=arguments.animation) if path else character.walk()
    first = int(starts_with_a_pose(clip)) if arguments.first is None else arguments.first
    if not 0 <= first < len(clip.times) - 1:
        raise JaxikError(f"the clip has {len(clip.times)} keys, and at least two must follow --first {first}")
    if first and arguments.first is None:
        say("skipped key 0, which is a separate pose (--first 0 keeps it)")
    clip = clip[first:] if first else clip
    if arguments.seconds:
        times = np.arange(0, arguments.seconds + 1e-9, 1 / (arguments.rate or 60)) + clip.times[0]  # with the end
        clip = clip.with_motion(clip.sample(times, loop=True), times)
    elif arguments.rate:
        clip = clip.resample(arguments.rate)
    return clip


def load(arguments: argparse.Namespace, settings: FootSettings | None = None, *, biped: bool = False) -> Motion:
    """Read and calibrate the clip, and say on standard error what was assumed."""
    clip = read(arguments, arguments.clip)
    legs = arguments.leg or (two_legs(clip, arguments.up) if biped else None)
    feet = Feet.of(clip, legs, settings, up=arguments.up)
    length = float(feet.size) * LEG_LENGTH
    unit = _unit(length, len(feet.legs))
    scale = arguments.scale or UNITS[unit]
    up = max(AXES, key=lambda name: AXES[name] @ feet.up)
    options.say(f'"{clip.name}": {len(clip.times)} keys, {clip.duration:.3g} s')
    options.say(f"up is {up}" + " (assumed; --up overrides)" * (not arguments.up))
    assumed = f" (assumed {unit}; --scale overrides)" * (not arguments.scale)
    options.say(f"a unit is {scale:.4g} m, so a leg is {length * scale:.2f} m long{assumed}")
    for leg, contact in zip(feet.legs, feet.contacts.T, strict=True):
        bones = ", ".join(filter(None, vars(leg).values()))
        options.say(
            f"leg {bones}: in contact for {contact.mean():.0%} of the time" + " (--leg overrides)" * (not arguments.leg)
        )
    if feet.velocity.any():
        options.say(f"it moves on the spot, so it is carried along at {np.linalg.norm(feet.velocity) * scale:.2f} m/s")
    return Motion(feet, scale)


def positive(text: str) -> float:
    """A finite number above zero."""
    if not 0 < (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number above zero")
    return value


def _leg(text: str) -> Leg:
    names = [name.strip() for name in text.split(",")]
    if len(names) not in (3, 4):
        raise argparse.ArgumentTypeError(f'"{text}" is not of the form HIP,KNEE,ANKLE or HIP,KNEE,ANKLE,BALL')
    return Leg(*names)


def starts_with_a_pose(clip: Clip) -> bool:
    """Whether the rotations jump after the first key by far more than they ever do again.

    A step's size is the sum over the bones of acos |q[k] . q[k + 1]|. Motion seldom changes its speed eightfold within
    a key, and the 0.1 rad keeps the noise of a still clip from counting. Ten steps are the least for a ninth decile.
    """
    quats = np.asarray(clip.q)[:, clip.model.topology.quaternions[0]]
    changes = np.arccos(abs((quats[1:] * quats[:-1]).sum(-1)).clip(0, 1)).sum(-1)
    return len(changes) > 10 and changes[0] > 8 * np.percentile(changes[1:], 90) + 0.1


def _unit(length: float, legs: int) -> str:
    """The unit in which a leg of this length is most like a person's or an animal's, by |log(length / usual)|."""
    usual = LEG_LENGTH if legs <= 2 else 0.4  # [m], a large dog's
    # From a cat's leg to a giraffe's, a file in metres is the likeliest.
    return "metres" if 0.15 < length < 2 else min(UNITS, key=lambda name: abs(math.log(length * UNITS[name] / usual)))
