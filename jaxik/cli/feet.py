"""Place a clip's feet on a terrain.

The terrain is laid along the clip's path, and lengths are given in metres. The result keeps the file's own units and
axes. The exit status is 1 if a leg could not reach the ground.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

from jaxik import character, io
from jaxik._core.errors import FileError, JaxikError
from jaxik.character import FootSettings
from jaxik.character.feet import sample_terrains
from jaxik.cli import motion, options
from jaxik.io import clips
from jaxik.solver import Status


def configure(parser: argparse.ArgumentParser) -> None:
    motion.add_clip(parser)
    group = parser.add_argument_group("the terrain")
    named = f"{', '.join(sample_terrains.KINDS)}; or a mesh file in the clip's units and axes (default: flat)"
    group.add_argument("--terrain", default="flat", metavar="KIND", help=named)
    group.add_argument("--down", action="store_true", help="lead down a slope or a flight, not up")
    group.add_argument("--angle", type=float, default=20.0, metavar="DEGREES", help="of a slope (default: 20)")
    group.add_argument("--rise", type=motion.positive, metavar="M", help="the height of a step, or of uneven ground")
    group.add_argument("--run", type=motion.positive, metavar="M", help="the depth of a step", dest="tread")
    group.add_argument("--approach", type=float, default=1.0, metavar="M", help="to the first step (default: 1)")
    parser.add_argument("--setup", metavar="FILE", help="a set-up file whose [feet] table has the settings")
    parser.add_argument("--no-lock", action="store_true", help="let planted feet slide as they do in the clip")
    parser.add_argument("-o", "--output", metavar="FILE", help="a BVH, glTF or GLB file for the result")


def run(arguments: argparse.Namespace) -> int:
    if arguments.output and Path(arguments.output).suffix.lower() not in clips.SUFFIXES:
        raise FileError(f"a clip's file must end in {', '.join(clips.SUFFIXES)}", arguments.output)
    sample_terrains.check_kind(arguments.terrain)
    if not abs(arguments.angle) < 60:
        raise JaxikError("a slope of 60 degrees or more supports no foot; give a smaller --angle")
    settings = io.load_setup(arguments.setup).feet if arguments.setup else FootSettings()
    feet, scale = motion.load(arguments, dataclasses.replace(settings, lock=settings.lock and not arguments.no_lock))
    shape = {"down": arguments.down, "rise": arguments.rise, "run": arguments.tread, "approach": arguments.approach}
    q, info = feet.plant(
        sample_terrains.course(arguments.terrain, feet, 1 / scale, angle=np.radians(arguments.angle), **shape)
    )
    missed = (np.asarray(info.status) != Status.SUCCESS).any(-1)
    lost = np.asarray(info.contact & ~info.found[..., :2].any(-1)).any(-1)
    options.say(f"placed {len(feet.legs)} feet; the pelvis dropped by at most {info.drop.max() * scale:.2f} m")
    if missed.any():
        options.say(f"a leg fell short at {missed.sum()} keys, the first at {feet.clip.times[missed][0]:.2f} s")
    if lost.any():
        options.say(f"a planted foot found no ground at {lost.sum()} keys, and kept its animation there")
    if arguments.output:
        clip = feet.clip.with_motion(character.placed(feet.clip.model, np.asarray(q), feet.travel(feet.clip.times)))
        io.save_clip(clip, arguments.output)
        options.say(f"wrote {arguments.output}")
    return int(missed.any() or lost.any())
