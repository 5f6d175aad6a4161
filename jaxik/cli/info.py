"""Print a model's tree, joints and limits."""

import argparse
from pathlib import Path

from jaxik import io
from jaxik._core import display
from jaxik.cli import options
from jaxik.io import clips, gltf
from jaxik.io.gltf.document import Document
from jaxik.io.source import XmlSource
from jaxik.model import outline


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)


def run(arguments: argparse.Namespace) -> None:
    model = options.model(arguments)
    print(outline.headline(model.topology), end="\n\n")
    rows = [outline.HEADER, *outline.rows(model.topology, model.links)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())

    notes = [f"loop: {loop.frame} is {'welded' if loop.weld else 'connected'} to {loop.other}" for loop in model.loops]
    for tendon in model.tendons:
        terms = " + ".join(f"{coefficient:g} * {joint}" for joint, coefficient in tendon.joints)
        notes.append(f"tendon: {tendon.name} keeps {terms} from {tendon.lower:g} to {tendon.upper:g}")
    if isinstance(source := model.topology.source, XmlSource):
        notes += source.notes
    notes += [f"keyframe: {name}" for name in model.keyframes]
    if (suffix := Path(arguments.file).suffix.lower()) in clips.SUFFIXES:
        for name in [None] if suffix == ".bvh" else gltf.animations(Document(arguments.file)):
            clip = io.load_clip(arguments.file, animation=name)
            notes.append(f"animation: {clip.name}, {len(clip.times)} keys, {clip.duration:.3g} s")
    if notes:
        print("", *map(display.plain, notes), sep="\n")
