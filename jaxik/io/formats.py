"""Loading and saving models, with the format chosen by a file's suffix."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxik.errors import JaxikError
from jaxik.io import clips, files, macros, markup, mjcf, urdf, urdf_writing
from jaxik.io.source import Source
from jaxik.model import Model

XML_SUFFIXES = (".urdf", ".xacro", ".xml", ".mjcf")


def load(
    path: files.PathLike,
    *,
    floating_base: bool = False,
    mimics: bool = True,
    args: Mapping[str, Any] | None = None,
    packages: Mapping[str, files.PathLike] | None = None,
) -> Model:
    """The robot in a URDF, xacro or MJCF file, the rig in a BVH, glTF or GLB file, or a set-up file's model.

    No mesh is needed.

    Args:
        floating_base: Put the model on the free joint "floating_base", unless its base floats already.
        mimics: With False, joints that follow others (URDF's mimics, MJCF's joint equalities) become independent.
        args: The arguments of a xacro file, which is to be trusted like code.
        packages: The folders of ROS packages by name, for `$(find ...)` and `package://`, where they are not found
            around the file.

    Raises:
        FileError: With the file, the cause and, where there is one, the line.
    """
    with files.blame(path):
        suffix = Path(path).suffix.lower()
        if args and suffix != ".xacro":
            raise JaxikError("only a file whose name ends in .xacro takes arguments")
        if suffix == ".toml":
            from jaxik.io.setups import load_setup  # which loads its own model through this function

            model = load_setup(path).model
        elif suffix in clips.SUFFIXES:
            model = clips.load_clip(path).model
        else:
            model = _from_xml(path, suffix, mimics, args or {}, packages)
        return floating(model) if floating_base else model


def floating(model: Model) -> Model:
    """The model on a free joint, unless its first joint is one already."""
    first = next(iter(model._tree.slots.values()), None)
    return model if first and first.joint.kind == "free" else model.with_floating_base()


def _from_xml(path: files.PathLike, suffix: str, mimics: bool, args: Mapping[str, Any], packages: Any) -> Model:
    source = Source.of("urdf", files.read_text(path), path, packages)
    if suffix not in XML_SUFFIXES and not source.text.lstrip().startswith("<"):
        raise JaxikError(
            f"jaxik reads models from {', '.join(XML_SUFFIXES + clips.SUFFIXES)}; convert it to one of them"
        )
    if suffix == ".xacro":
        source, path = dataclasses.replace(source, text=macros.expand(path, source, args)), f"{path} (expanded)"
    root = markup.parse(source.text, path)
    if root.tag == "mujoco":
        return mjcf.read(root, path, mimics=mimics)
    return urdf.read(root, source, path, mimics=mimics)


def save(model: Model, path: files.PathLike) -> None:
    """Write a model as URDF, with its current geometry and limits.

    A model that came from a URDF keeps all that jaxik does not interpret. A ball joint becomes three hinges and loops
    are left open, each with a warning.
    """
    if not isinstance(model, Model):
        raise JaxikError("save takes the model first, then the path; for a clip there is save_clip")
    with files.blame(path):
        if Path(path).suffix.lower() not in (".urdf", ".xml"):
            raise JaxikError("models are saved as URDF; end the file's name in .urdf")
        urdf_writing.write(model, path)
