"""A robot from a URDF, xacro or MJCF file."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from jaxik._core.errors import JaxikError
from jaxik.io import clips, files, mjcf, urdf, xacro, xml
from jaxik.io.source import Options, XmlSource
from jaxik.model import Model

XML_SUFFIXES = (".urdf", ".xacro", ".xml", ".mjcf")


def floating(model: Model) -> Model:
    """The model on a free joint, unless its first joint is one already."""
    first = next(iter(model.topology.slots.values()), None)
    return model if first and first.joint.kind == "free" else model.with_floating_base()


def read(
    path: files.PathLike, options: Options, args: Mapping[str, object], packages: Mapping[str, files.PathLike] | None
) -> Model:
    """The robot in a file; see `load`."""
    suffix = check_arguments(path, args)
    source = XmlSource.of("urdf", files.read_text(path), path, packages)
    if suffix not in XML_SUFFIXES and not source.text.lstrip().startswith("<"):
        raise JaxikError(
            f"jaxik reads models from {', '.join(XML_SUFFIXES + clips.SUFFIXES)}; convert it to one of them"
        )
    source, root = parsed(path, source, args)
    if root.tag == "mujoco":
        return mjcf.read(root, root.path, options)
    return urdf.read(root, source, root.path, options)


def parsed(path: files.PathLike, source: XmlSource, args: Mapping[str, object]) -> tuple[XmlSource, xml.Placed]:
    """A file's record and root element, both expanded if its name ends in .xacro. The root has the path to blame."""
    if check_arguments(path, args) != ".xacro":
        return source, xml.parse(source.text, path)
    source = dataclasses.replace(source, text=xacro.expand(path, source, args))
    return source, xml.parse(source.text, f"{path} (expanded)")


def check_arguments(path: files.PathLike, args: Mapping[str, object] | None) -> str:
    """The file's suffix, which must be xacro's if there are `args`."""
    suffix = Path(path).suffix.lower()
    if args and suffix != ".xacro":
        raise JaxikError("only a file whose name ends in .xacro takes arguments")
    return suffix
