"""Play a biped's clip on a humanoid robot, within its joint and velocity limits, with planted feet that stay planted.

A table has a row for each key: the time, the base's position and wxyz quaternion, and the joints, in metres and
radians with z up. The exit status is 1 if the limits moved a planted foot by more than 5 mm.
"""

import argparse
import io as streams
from pathlib import Path

import numpy as np

from jaxik import character, io
from jaxik._core.errors import FileError
from jaxik.cli import motion, options
from jaxik.io import clips, files, results
from jaxik.model import Clip

SUFFIXES = (".csv", ".npy", *clips.SUFFIXES)
_SLIP = 0.005  # [m] that a planted foot may be off its footprint: about what a sole gives, and what shows on screen


def configure(parser: argparse.ArgumentParser) -> None:
    motion.add_clip(parser)
    options.add_model(parser, "robot")
    options.add_pairs(parser, "--map", "BONE=FRAME", "the robot's frame for a bone, in place of the one found")
    parser.add_argument("--ankle-height", type=float, metavar="M", help="of the robot's ankle frames over its soles")
    parser.add_argument("--max-velocity", type=motion.positive, default=15.0, metavar="RAD/S", help="default: 15")
    parser.add_argument("-o", "--output", metavar="FILE", help="a CSV or NPY table, or a BVH, glTF or GLB file")


def run(arguments: argparse.Namespace) -> int:
    if arguments.output and Path(arguments.output).suffix.lower() not in SUFFIXES:
        raise FileError(f"the result's file must end in {', '.join(SUFFIXES)}", arguments.output)
    robot = options.model(arguments, "robot")
    feet, scale = motion.load(arguments)
    given = {"ankle_height": arguments.ankle_height, "max_velocity": arguments.max_velocity}
    result = character.retarget(feet.clip, robot, dict(arguments.map), legs=feet.legs, up=feet.up, **given)
    options.say(f"the robot, with z up and facing +x, has legs {result.scale / scale:.2f} times as long")
    options.say(", ".join(f"{bone}={frame}" for bone, frame in result.names.items()) + " (--map overrides)")
    worst = result.errors[result.contacts].max(initial=0)
    options.say(f"planted feet are within {1000 * worst:.1f} mm of their footprints")
    if arguments.output:
        _save(result.clip, arguments.output)
        options.say(f"wrote {arguments.output}")
    return int(worst > _SLIP)


def _save(clip: Clip, path: str) -> None:
    suffix = Path(path).suffix.lower()
    table = np.column_stack([clip.times, clip.q])
    content = streams.BytesIO()
    if suffix in clips.SUFFIXES:
        return io.save_clip(clip, path)
    if suffix == ".npy":
        np.save(content, table)
    else:
        form = results.Csv(clip.model, None)
        form.columns = ["time", *form.columns[: clip.model.nq]]
        content.write(form.header(len(table)))
        np.savetxt(content, table, "%.9g", ",")
    return files.write(path, content.getvalue())
