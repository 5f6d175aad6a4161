"""Show a model in the browser with targets to drag, or play a clip on terrain.

A set-up file is reloaded whenever it is saved. The name "walk" is a built-in clip.
"""

import argparse
import contextlib
import os
from pathlib import Path

from jaxik import io
from jaxik.character import walk
from jaxik.character.feet import sample_terrains
from jaxik.cli import options
from jaxik.io import clips
from jaxik.model import Clip, Model


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--frame", action="append", metavar="NAME", help="a frame to drag; by default the end of each limb"
    )
    parser.add_argument(
        "--terrain", metavar="KIND", help=f"a mesh's file; or for a clip, {', '.join(sample_terrains.KINDS)}"
    )
    parser.add_argument("--animation", metavar="NAME", help="which of a glTF's animations; by default the first")
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, so only this computer can connect")
    parser.add_argument("--port", type=int, default=8080, help="default: 8080, or the next that is free")


def run(arguments: argparse.Namespace) -> None:
    from jaxik.viz import Viewer

    subject = _subject(arguments)
    place = {"host": arguments.host, "port": arguments.port}
    print("Compiling...", flush=True)
    with Viewer(subject, frames=arguments.frame, terrain=arguments.terrain, **place) as viewer:
        print(f"Open {viewer.url} in a browser. Ctrl-C stops the viewer.", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            viewer.run()


def _subject(arguments: argparse.Namespace) -> io.Reloader | Model | Clip:
    suffix = Path(arguments.file).suffix.lower()
    if suffix == ".toml":
        return io.Reloader(arguments.file)
    if arguments.file == "walk" and not os.path.isfile("walk"):
        clip = walk()
    elif suffix in clips.SUFFIXES:
        clip = io.load_clip(arguments.file, animation=arguments.animation)
    else:
        return options.model(arguments)
    return clip.model if arguments.frame or len(clip.times) < 2 else clip
