"""Loading and saving models, with the format chosen by a file's suffix."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxik._core.errors import JaxikError
from jaxik.io import clips, files, robot_files, urdf_writing
from jaxik.io.setups import load_setup
from jaxik.model import Model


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
        suffix = robot_files.check_arguments(path, args)
        if suffix == ".toml":
            model = load_setup(path).model
        elif suffix in clips.SUFFIXES:
            model = clips.load_clip(path).model
        else:
            model = robot_files.read(path, mimics, args or {}, packages)
        return robot_files.floating(model) if floating_base else model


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
