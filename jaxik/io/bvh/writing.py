"""Any clip as BVH."""

import re

import numpy as np

from jaxik.io import files, skeleton
from jaxik.io.bvh.reading import CHANNELS, POSITIONS, BvhSource
from jaxik.io.euler import euler_angles
from jaxik.io.naming import distinct
from jaxik.io.space import Space
from jaxik.model.clip import Clip
from jaxik.model.topology import children_of
from jaxik.spatial import rotations

_USUAL_ROTATIONS = (5, 3, 4)  # Z, X, Y, as Biovision's own files have them


def write(clip: Clip, path: files.PathLike, space: Space) -> None:
    """Write any clip. BVH has one frame time, so uneven keys are resampled at their usual spacing."""
    tree = clip.model.topology
    clip = skeleton.finely_keyed(_even(clip), evenly=True)
    skeleton.check_size(len(clip.times), len(tree.frames) + sum(not own for own in tree.children))  # with end sites
    parents = tree.parents.tolist()
    rest, local = (space.left(poses, parents) for poses in skeleton.local_poses(clip.model, clip.q))
    # BVH has no rotations at rest, so each bone's axes become those that the world has while the rig rests.
    own = np.array([pose.quat for pose in skeleton.world_poses(rest, parents)] + [rotations.IDENTITY])
    offsets = rotations.rotate(own[parents], rest.pos)
    pos = rotations.rotate(own[parents], local.pos)
    quat = rotations.multiply(own[parents], rotations.multiply(local.quat, rotations.inverse(own[:-1])))
    known = dict(tree.source.channels) if isinstance(tree.source, BvhSource) else {}
    names = distinct([name if name in known else re.sub(r"[\s{}]", "_", name) for name in tree.frames])
    children = children_of(parents)

    lines = ["HIERARCHY"]
    columns = []
    stack: list[tuple[int | None, int]] = [(root, 0) for root in children[-1][::-1]]
    while stack:
        i, depth = stack.pop()
        indent = "\t" * min(depth, 40)  # or a long chain's file would grow with the square of its length
        if i is None:
            lines.append(indent + "}")
            continue
        offset = f"{indent}\tOFFSET " + " ".join(map(_decimal, offsets[i]))
        if depth and not children[i] and tree.kinds[i] == "fixed" and names[i] == f"{names[parents[i]]}_end":
            lines += [indent + "End Site", indent + "{", offset, indent + "}"]
            continue
        slides = not depth or tree.kinds[i] in ("free", "planar", "prismatic")
        channels = _channels_for(known.get(names[i], ()), slides)
        lines += [f"{indent}{'JOINT' if depth else 'ROOT'} {names[i]}", indent + "{", offset]
        lines.append(f"{indent}\tCHANNELS {len(channels)} " + " ".join(CHANNELS[channel] for channel in channels))
        if not children[i]:
            lines += [f"{indent}\t{line}" for line in ("End Site", "{", "\tOFFSET 0 0 0", "}")]
        axes = [channel % 3 for channel in channels if channel not in POSITIONS]
        angles = iter(np.degrees(euler_angles(quat[:, i], axes)))
        columns += [pos[:, i, channel] if channel in POSITIONS else next(angles) for channel in channels]
        stack += [(None, depth), *((child, depth + 1) for child in children[i][::-1])]

    interval = float(clip.duration) / (len(clip.times) - 1) if len(clip.times) > 1 else 1 / 30
    lines += ["MOTION", f"Frames: {len(clip.times)}", f"Frame Time: {_decimal(interval)}", ""]
    with files.replacing(path) as file:
        file.write("\n".join(lines).encode(errors="replace"))
        np.savetxt(file, np.round(np.transpose(columns), 7) + 0.0, "%.7f")
        files.check_count(file.tell() if file.seekable() else 0, files.MAX_MOTION_BYTES, "bytes")


def _even(clip: Clip) -> Clip:
    """The clip with steps equal to within 1%, which covers rounded times. Resampling is at film's 24 Hz or more."""
    steps = np.diff(np.asarray(clip.times, float))
    if len(steps) == 0 or np.ptp(steps) < 0.01 * steps.mean():
        return clip
    count = round(steps.sum() / min(np.median(steps), 1 / 24))
    skeleton.check_size(count, len(clip.model.frames))
    return clip.resample(count / steps.sum())


def _decimal(value: float) -> str:
    return np.format_float_positional(round(value, 10) + 0.0, trim="0")


def _channels_for(old: tuple[int, ...], slides: bool) -> tuple[int, ...]:
    """The channels that a joint was read with, completed to carry any motion of it."""
    turns = tuple(channel for channel in old if channel not in POSITIONS)
    turns = turns if sorted(turns) == [3, 4, 5] else _USUAL_ROTATIONS
    wanted = (POSITIONS if slides or set(old) & set(POSITIONS) else ()) + turns
    return old if sorted(old) == sorted(wanted) else wanted
