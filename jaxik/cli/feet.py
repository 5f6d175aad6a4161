"""Place a clip's feet on a terrain.

The terrain is laid along the clip's path, and lengths are given in metres. The result keeps the file's own units and
axes. The exit status is 1 if a leg could not reach the ground.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

from jaxik import character, io
from jaxik.character import Feet, FootSettings
from jaxik.cli import motion, options
from jaxik.collision import Terrain
from jaxik.errors import FileError, JaxikError, require, unknown
from jaxik.io import clips
from jaxik.kinematics import fk
from jaxik.solver import Status
from jaxik.spatial import rotations

FLIGHTS = {"stairs": (0.17, 0.29), "steps": (0.15, 0.6)}
TERRAINS = ("flat", "slope", *FLIGHTS, "uneven")


def configure(parser: argparse.ArgumentParser) -> None:
    motion.add_clip(parser)
    group = parser.add_argument_group("the terrain")
    named = f"{', '.join(TERRAINS)}; or a mesh file in the clip's units and axes (default: flat)"
    group.add_argument("--terrain", default="flat", metavar="KIND", help=named)
    group.add_argument("--down", action="store_true", help="lead down a slope or a flight, not up")
    group.add_argument("--angle", type=float, default=20.0, metavar="DEGREES", help="of a slope (default: 20)")
    group.add_argument("--rise", type=motion.positive, metavar="M", help="the height of a step, or of uneven ground")
    group.add_argument("--run", type=motion.positive, metavar="M", help="the depth of a step", dest="tread")
    group.add_argument("--start", type=float, default=1.0, metavar="M", help="the way to the first step (default: 1)")
    parser.add_argument("--setup", metavar="FILE", help="a set-up file whose [feet] table has the settings")
    parser.add_argument("--no-lock", action="store_true", help="let planted feet slide as they do in the clip")
    parser.add_argument("-o", "--output", metavar="FILE", help="a BVH, glTF or GLB file for the result")


def run(arguments: argparse.Namespace) -> int:
    if arguments.output and Path(arguments.output).suffix.lower() not in clips.SUFFIXES:
        raise FileError(f"a clip's file must end in {', '.join(clips.SUFFIXES)}", arguments.output)
    if arguments.terrain not in TERRAINS and not Path(arguments.terrain).suffix:
        raise unknown("terrain", arguments.terrain, TERRAINS)
    if not abs(arguments.angle) < 60:
        raise JaxikError("a slope of 60 degrees or more supports no foot; give a smaller --angle")
    settings = io.load_setup(arguments.setup).feet if arguments.setup else FootSettings()
    feet, scale = motion.load(arguments, dataclasses.replace(settings, lock=settings.lock and not arguments.no_lock))
    q, info = feet.plant(_terrain(arguments, feet, scale))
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


def _terrain(arguments: argparse.Namespace, feet: Feet, scale: float) -> Terrain:
    """The terrain in the clip's units, from where its first hip starts towards where that gets furthest."""
    kind, up, way = arguments.terrain, feet.up, -1 if arguments.down else 1
    if kind not in TERRAINS:
        return _mesh(kind)
    path = feet.travel(feet.clip.times).pos + np.asarray(fk(feet.clip.model, feet.clip.q, feet.legs[0].hip).pos)
    path = path - np.outer(path @ up, up)
    start, reach = path[0], np.linalg.norm(path - path[0], axis=-1)
    forward = rotations.normalize(path[reach.argmax()] - start) if reach.max() else rotations.perpendicular(up)
    extent = reach.max() + 3 * float(feet.size)
    if kind in FLIGHTS:
        rise, tread = (arguments.rise or FLIGHTS[kind][0]) / scale, (arguments.tread or FLIGHTS[kind][1]) / scale
        steps, pos = int(extent / tread) + 1, start + forward * arguments.start / scale
        if steps > 10_000:
            raise JaxikError(f"that makes {steps} steps; check --run and --scale")
        landing = 2 * extent + abs(arguments.start) / scale
        flight = Terrain.stairs(
            way * rise, tread, steps, pos=pos, forward=forward, up=up, width=2 * extent, landing=landing
        )
        return flight | Terrain.plane(up, up * min(way * rise * steps, 0))
    if kind == "uneven":
        size = float(feet.size)
        x, y = np.meshgrid(
            *[np.linspace(-extent, extent, min(int(20 * extent / size), 2000)) / size] * 2, indexing="ij"
        )
        waves = np.sin(1.7 * x) * np.cos(1.1 * y) + np.sin(3.1 * x + 2.3 * y) / 2
        heights = waves * (arguments.rise / scale / 3 if arguments.rise else 0.09 * size)
        corner = start - extent * (forward + np.cross(up, forward))
        return Terrain.height_field(heights, 2 * extent / (len(x) - 1), pos=corner, forward=forward, up=up)
    return Terrain.plane(up - forward * (kind == "slope") * way * np.tan(np.radians(arguments.angle)), start)


def _mesh(path: str) -> Terrain:
    trimesh = require("trimesh", "mesh")
    try:
        mesh = trimesh.load(path, force="mesh")
        return Terrain.mesh(mesh.vertices, mesh.faces)
    except Exception as error:  # each format's reader has errors of its own
        raise FileError(f"cannot be read as a mesh ({error}); export it as OBJ, STL, PLY or GLB", path) from error
