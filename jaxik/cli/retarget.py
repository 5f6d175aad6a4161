"""Play a biped's clip, or a folder of them, on a humanoid: within its limits, out of itself, and without slipping.

A table has a row for each key: the time, the base's position and wxyz quaternion, and the joints, in metres and
radians with z up. An NPZ has MuJoCo's qpos and qvel, the bodies' poses and the contacts. The exit status is 1 if the
limits moved a planted foot by more than 5 mm, or if a file of a folder could not be played.
"""

import argparse
import io as streams
from pathlib import Path
from typing import Any

import numpy as np

from jaxik import io
from jaxik._core import progress
from jaxik._core.errors import FileError, JaxikError
from jaxik.character import Retargeted, Retargeter
from jaxik.character.retargeting.retargeter import played, reading_of
from jaxik.cli import motion, options
from jaxik.io import clips, files, results
from jaxik.model import Clip, Model

SUFFIXES = (".csv", ".npy", ".npz", *clips.SUFFIXES)
_SLIP = 0.005  # [m] that a planted foot may be off its footprint: about what a sole gives, and what shows on screen
_AT_ONCE = 64  # files of a folder: enough to keep every lane busy, and few enough to hold in memory


def configure(parser: argparse.ArgumentParser) -> None:
    motion.add_clip(parser)
    options.add_model(parser, "robot")
    options.add_pairs(parser, "--map", "BONE=FRAME", "the robot's frame for a bone, in place of the one found")
    parser.add_argument("--ankle-height", type=float, metavar="M", help="of the robot's ankle frames over its soles")
    parser.add_argument("--max-velocity", type=motion.positive, default=15.0, metavar="RAD/S", help="default: 15")
    parser.add_argument("--slow", action="store_true", help="slow the parts that are too fast for the joints")
    parser.add_argument("--no-collisions", action="store_true", help="let the robot pass through itself")
    written = "an NPZ, a CSV or NPY table, or a BVH, glTF or GLB file; for a folder of clips, a folder for NPZs"
    parser.add_argument("-o", "--output", metavar="FILE", help=written)


def run(arguments: argparse.Namespace) -> int:
    if arguments.clip and Path(arguments.clip).is_dir():
        return _run_folder(arguments)
    if arguments.output and Path(arguments.output).suffix.lower() not in SUFFIXES:
        raise FileError(f"the result's file must end in {', '.join(SUFFIXES)}", arguments.output)
    robot = options.model(arguments, "robot")
    feet, scale = motion.load(arguments, biped=True)
    retargeter = _retargeter(arguments, feet.clip, robot)
    (result,) = played(retargeter, [reading_of(retargeter, feet.clip)], slow=arguments.slow)
    options.say(f"the robot has legs {result.scale / scale:.2f} times as long")
    options.say(", ".join(f"{bone}={frame}" for bone, frame in result.names.items()) + " (--map overrides)")
    options.say(f"planted feet are within {1000 * _slip(result):.1f} mm of their footprints")
    for line in str(result.report).splitlines():
        options.say(line)
    if arguments.output:
        _save(result, arguments.output)
        options.say(f"wrote {arguments.output}")
    return int(_slip(result) > _SLIP)


def _run_folder(arguments: argparse.Namespace) -> int:
    """Play every clip in a folder and below it, and write each under the same name in the output's folder."""
    folder = Path(arguments.clip)
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in clips.SUFFIXES and path.is_file())
    if not paths:
        raise FileError(f"this folder has no clips, whose names end in {', '.join(clips.SUFFIXES)}", folder)
    if arguments.output and (Path(arguments.output).suffix.lower() in SUFFIXES or Path(arguments.output).is_file()):
        raise FileError("a folder of clips needs a folder as its output", arguments.output)
    robot = options.model(arguments, "robot")
    retargeter = None
    taken: set[Path] = set()
    done = slipped = 0
    with progress.bar(total=len(paths), label="clips", unit="clip") as bar:
        for first in range(0, len(paths), _AT_ONCE):
            readings = {}
            for path in paths[first : first + _AT_ONCE]:
                try:
                    if (name := path.relative_to(folder).with_suffix(".npz")) in taken:
                        raise JaxikError(f"another clip is written to {name}; rename one of them")
                    clip = motion.read(arguments, str(path), lambda _: None)
                    retargeter = retargeter or _retargeter(arguments, clip, robot)
                    readings[name] = reading_of(retargeter, clip)
                    taken.add(name)
                except JaxikError as error:
                    options.say(f"skipped {path}: {error}")
            outcomes = played(retargeter, list(readings.values()), slow=arguments.slow) if retargeter else []
            for name, result in zip(readings, outcomes, strict=True):
                problems = "; ".join(result.report.problems) or "good"
                options.say(f"{name.with_suffix('')}: {len(result.clip.times)} keys, {problems}")
                slipped += _slip(result) > _SLIP
                done += 1
                if arguments.output:
                    _save_in(result, Path(arguments.output) / name)
            bar.update(min(_AT_ONCE, len(paths) - first))
    options.say(
        f"played {done} of {len(paths)} clips" + f", and wrote them to {arguments.output}" * bool(arguments.output)
    )
    return int(slipped > 0 or done < len(paths))


def _retargeter(arguments: argparse.Namespace, clip: Clip, robot: Model) -> Retargeter:
    given: dict[str, Any] = {name: getattr(arguments, name) for name in ("up", "ankle_height", "max_velocity")}
    collisions = not arguments.no_collisions
    return Retargeter.of(clip, robot, dict(arguments.map), legs=arguments.leg, collisions=collisions, **given)


def _slip(result: Retargeted) -> float:
    return float(result.errors[result.contacts].max(initial=0))


def _save_in(result: Retargeted, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make this folder ({error.strerror}); choose another output", path.parent) from error
    io.save_motion(result, path)


def _save(result: Retargeted, path: str) -> None:
    clip = result.clip
    suffix = Path(path).suffix.lower()
    if suffix == ".npz":
        return io.save_motion(result, path)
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
