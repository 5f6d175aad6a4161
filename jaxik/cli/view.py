"""Show a model in the browser with targets and obstacles to drag, or play a clip on terrain or on a robot.

A set-up file is reloaded whenever it is saved. The name "walk" is a built-in clip.
"""

import argparse
import contextlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxik import character, collision, io
from jaxik._core.errors import FileError, JaxikError, unknown
from jaxik.character.feet import sample_terrains
from jaxik.cli import motion, options
from jaxik.io import clips
from jaxik.kinematics import fk
from jaxik.model import Clip, Model

_SOLIDS = ("box", "sphere", "floor")


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--frame", action="append", metavar="NAME", help="a frame to drag; by default the end of each limb"
    )
    parser.add_argument(
        "--terrain", metavar="KIND", help=f"a mesh's file; or for a clip, {', '.join(sample_terrains.KINDS)}"
    )
    kinds = f"{', '.join(_SOLIDS)}, a mesh's file, or an NPY of points (n, 3); it implies --collisions"
    parser.add_argument("--obstacle", action="append", metavar="KIND", help=kinds)
    parser.add_argument("--collisions", action="store_true", help="avoid collisions, and show the nearest contact")
    parser.add_argument("--plan", action="store_true", help="go to the targets by planned moves")
    parser.add_argument("--robot", metavar="FILE", help="for a clip: a humanoid that plays it, beside it")
    parser.add_argument("--animation", metavar="NAME", help="which of a glTF's animations; by default the first")
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, so only this computer can connect")
    parser.add_argument("--port", type=int, default=8080, help="default: 8080, or the next that is free")


def run(arguments: argparse.Namespace) -> None:
    from jaxik.viz import Viewer

    subject = _subject(arguments)
    settings = {name: getattr(arguments, name) for name in ("terrain", "plan", "host", "port")}
    print("Compiling...", flush=True)
    settings |= {"subject": subject} | _collisions(arguments, subject) | _retargeting(arguments, subject)
    with Viewer(frames=arguments.frame, **settings) as viewer:
        print(f"Open {viewer.url} in a browser. Ctrl-C stops the viewer.", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            viewer.run()


def _subject(arguments: argparse.Namespace) -> io.Reloader | Model | Clip:
    suffix = Path(arguments.file).suffix.lower()
    if suffix == ".toml":
        return io.Reloader(arguments.file)
    if arguments.file == "walk" and not os.path.isfile("walk"):
        clip = character.walk()
    elif suffix in clips.SUFFIXES:
        clip = io.load_clip(arguments.file, animation=arguments.animation)
    else:
        return options.model(arguments)
    return clip.model if arguments.frame or len(clip.times) < 2 else clip


def _retargeting(arguments: argparse.Namespace, subject: io.Reloader | Model | Clip) -> dict[str, Any]:
    if not arguments.robot:
        return {}
    if not isinstance(subject, Clip):
        raise JaxikError("--robot plays a clip, so name one first, and no --frame: jaxik view walk.bvh --robot g1.urdf")
    clip = subject[1:] if motion.starts_with_a_pose(subject) else subject
    result = character.retarget(clip, options.model(arguments, "robot"), collisions=arguments.collisions)
    return {"subject": result, "source": clip}


def _collisions(arguments: argparse.Namespace, subject: io.Reloader | Model | Clip) -> dict[str, Any]:
    if not arguments.obstacle and (arguments.robot or not arguments.collisions):
        return {}
    holder = subject.setup if isinstance(subject, io.Reloader) else subject
    model = holder if isinstance(holder, Model) else holder.model
    size = float(np.linalg.norm(np.ptp(fk(model, model.home).pos, axis=0))) or 1.0
    scene = [_obstacle(kind, size) for kind in arguments.obstacle or ()]
    shown_only = isinstance(subject, Clip) and not arguments.collisions
    return {"scene": scene} | ({} if shown_only or arguments.robot else {"body": collision.Body.from_model(model)})


def _obstacle(kind: str, size: float) -> collision.Scene:
    """A file's obstacle where it is, or a solid within the reach of a robot of this `size`."""
    if kind == "box":
        return collision.box(size * np.array([0.4, 0.08, 0.6]), size * np.array([0.65, 0.3, 0.3]))
    if kind == "sphere":
        return collision.sphere(0.1 * size, size * np.array([0.6, -0.35, 0.5]))
    if kind == "floor":
        return collision.plane()
    if not Path(kind).suffix:
        raise unknown("obstacle", kind, _SOLIDS)
    if Path(kind).suffix.lower() != ".npy":
        return collision.mesh(kind)
    try:
        return collision.points(np.load(kind))
    except (OSError, ValueError, EOFError) as error:
        raise FileError(f"cannot read points from this ({error}); save an array (n, 3) with NumPy", kind) from error
