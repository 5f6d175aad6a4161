"""Loading and saving models, with the format chosen by a file's suffix."""

from collections.abc import Mapping
from pathlib import Path

from jaxik._core.derivatives import FOR_OUTPUT, outside_jit
from jaxik._core.errors import JaxikError
from jaxik.io import clips, files, robot_files, urdf_writing
from jaxik.io.setups import load_setup
from jaxik.io.source import Options
from jaxik.model import Model


def load(
    path: files.PathLike,
    *,
    floating_base: bool = False,
    mimics: bool = True,
    args: Mapping[str, object] | None = None,
    packages: Mapping[str, files.PathLike] | None = None,
    soft_limits: bool = False,
    couple_tendons: bool = False,
) -> Model:
    """The robot in a URDF, xacro or MJCF file, the rig in a BVH, glTF or GLB file, or a set-up file's model.

    No mesh is needed.

    Args:
        floating_base: Put the model on the free joint "floating_base", unless its base floats already.
        mimics: With False, joints that follow others (URDF's mimics, MJCF's joint equalities) become independent.
        args: The arguments of a xacro file, which is to be trusted like code.
        packages: The folders of ROS packages by name, for `$(find ...)` and `package://`, where they are not found
            around the file.
        soft_limits: Narrow a URDF's joints to the soft limits of their `<safety_controller>`.
        couple_tendons: Make the joints that an MJCF drives through one fixed tendon follow the first of them.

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
            model = robot_files.read(path, Options(mimics, soft_limits, couple_tendons), args or {}, packages)
        return robot_files.floating(model) if floating_base else model


@outside_jit(FOR_OUTPUT)
def save(model: Model, path: files.PathLike) -> None:
    """Write a model as URDF, with its current geometry and limits.

    A model that came from a URDF keeps all that jaxik does not interpret. One warning names what URDF cannot
    express, such as a ball joint, which becomes three hinges, or a loop, which is left open.
    """
    if not isinstance(model, Model):
        raise JaxikError("save takes the model first, then the path; for a clip there is save_clip")
    with files.blame(path):
        if Path(path).suffix.lower() not in (".urdf", ".xml"):
            raise JaxikError("models are saved as URDF; end the file's name in .urdf")
        urdf_writing.write(model, path)
