"""Print a model's tree, joints and limits."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

from jaxik import io
from jaxik.cli import options
from jaxik.io import clips, gltf, skeleton
from jaxik.io.gltf.document import Document
from jaxik.model import Joint, Model


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)


def run(arguments: argparse.Namespace) -> None:
    model = options.model(arguments)
    links = model.links
    mass = sum(link.mass for link in links)
    counts = f"{len(links)} frames, {len(model.joints)} joints, nq={model.nq}, nv={model.nv}"
    print(f"{_plain(model.name)}: {counts}" + (f", {mass:.4g} kg" if mass else ""), end="\n\n")
    rows = [("frame", "joint", "kind", "limits [rad or m]", "speed")]
    rows += [(branch + _plain(links[i].name), *_describe(links[i].joint)) for i, branch in _branches(model)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())

    notes = [f"loop: {loop.frame} is {'welded' if loop.weld else 'connected'} to {loop.other}" for loop in model.loops]
    notes += [f"keyframe: {name}" for name in model.keyframes]
    if (suffix := Path(arguments.file).suffix.lower()) in clips.SUFFIXES:
        for name in [None] if suffix == ".bvh" else gltf.animations(Document(arguments.file)):
            clip = io.load_clip(arguments.file, animation=name)
            notes.append(f"animation: {clip.name}, {len(clip.times)} keys, {clip.duration:.3g} s")
    if notes:
        print("", *map(_plain, notes), sep="\n")


def _branches(model: Model) -> Iterator[tuple[int, str]]:
    """Each frame, depth first, and the drawing in front of its name. An only child stands right under its parent."""
    children = skeleton.children(model._tree.parents.tolist())
    stack = [(-1, "", "")]
    while stack:
        frame, branch, below = stack.pop()
        if frame >= 0:
            yield frame, branch
        own = children[frame]
        if len(own) == 1:
            stack.append((own[0], below, below))
        else:
            stack += [(child, below + "+- ", below + ("   " if child == own[-1] else "|  ")) for child in own[::-1]]


def _describe(joint: Joint | None) -> tuple[str, str, str, str]:
    if joint is None or joint.kind == "fixed":
        return "", "", "", ""
    if mimic := joint.mimic:
        law = "a polynomial of" if mimic.higher else f"{mimic.offset:g} + {mimic.multiplier:g} *".removeprefix("0 + ")
        return _plain(joint.name), joint.kind, f"= {law} {_plain(mimic.source)}", ""
    bounded = any(map(math.isfinite, joint.lower + joint.upper))
    limits = ", ".join(f"{low:g} to {high:g}" for low, high in zip(joint.lower, joint.upper, strict=True))
    speeds = ", ".join(f"{speed:g}" for speed in joint.velocity) if min(joint.velocity) < math.inf else ""
    return _plain(joint.name), joint.kind, limits if bounded else "", speeds


def _plain(name: str) -> str:
    """A name from a file, without the control characters that a terminal would obey."""
    return name if name.isprintable() else ascii(name)
