"""Loading and saving animations, with the format chosen by a file's suffix."""

from pathlib import Path

import jax
import numpy as np

from jaxik._core.derivatives import FOR_OUTPUT, outside_jit
from jaxik._core.errors import JaxikError
from jaxik.io import bvh, files, gltf
from jaxik.io.space import Space
from jaxik.model.clip import Clip

SUFFIXES = (".bvh", ".gltf", ".glb")


@outside_jit("load the clip first; character.scaled takes a traced scale")
def load_clip(
    path: files.PathLike, *, animation: str | int | None = None, scale: float = 1.0, up: str | None = None
) -> Clip:
    """The animation in a BVH, glTF or GLB file, in the file's own axes and units unless told otherwise.

    Each joint of the rig is a frame and a joint of `clip.model`, under one name: a free joint for the root and where a
    bone's offset moves, else a ball joint. `clip.model.home` is the rest pose. Scales are folded into the offsets.

    Args:
        animation: Which of a glTF's animations, by name or index; by default the first. All share one model.
        scale: The file's metres per unit, such as 0.01 for centimetres. Lengths are multiplied by it.
        up: The axis that points up in the file: "x", "y", "z" or one of them after "-". The clip is turned so that z
            points up, as in the rest of jaxik; for "y", the file's (x, y, z) becomes (x, -z, y).
    """
    space = Space(scale, up)
    with files.blame(path), np.errstate(all="ignore"):  # readers check that their results are finite
        if _suffix(path) != ".bvh":
            return gltf.read(path, space, animation)
        if animation not in (None, 0, Path(path).stem):
            raise JaxikError("a BVH file holds one animation; leave out animation=")
        return bvh.read(path, space)


@outside_jit(FOR_OUTPUT)
def save_clip(clip: Clip, path: files.PathLike, *, scale: float | None = None, up: str | None = None) -> None:
    """Write a clip of any model as BVH, glTF or GLB. A clip from a glTF keeps that file's meshes, skins and materials.

    `scale` and `up` describe the file, so `load_clip` reads it back with the same two. By default a clip goes back to
    its own format in the units and axes that it came in, and to another in its own units. A glTF has y up by
    definition, so a robot's clip, and one loaded with `up`, are turned to suit.
    """
    if not isinstance(clip, Clip):
        raise JaxikError("save_clip takes the clip first, then the path; jk.Clip(model, times, q) makes one")
    clip = jax.device_get(clip)  # all that follows is NumPy's, in float64, which not every device has
    source = clip.model.topology.source
    loaded = source.space if isinstance(source, bvh.BvhSource | gltf.GltfSource) else None
    with files.blame(path):
        as_bvh = _suffix(path) == ".bvh"
        if loaded and as_bvh == isinstance(source, bvh.BvhSource):
            usual = loaded
        elif as_bvh:
            usual = Space(1.0, loaded.up if loaded else None)
        else:
            usual = Space(1.0, None if loaded and not loaded.up else "y")
        (bvh if as_bvh else gltf).write(clip, path, Space(usual.scale if scale is None else scale, up or usual.up))


def _suffix(path: files.PathLike) -> str:
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise JaxikError(f"a clip's file must end in {', '.join(SUFFIXES)}; export it in one of those formats")
    return suffix
