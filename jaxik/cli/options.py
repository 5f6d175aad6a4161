"""What several subcommands share: arguments, and remarks."""

import argparse
import os
import sys

from jaxik import io, robots
from jaxik._core import display
from jaxik.model import Model


def add_model(parser: argparse.ArgumentParser, name: str = "file") -> None:
    """Add a model's file as the positional argument `name`, and the options for loading it."""
    built_in = ", ".join(robots.__all__)
    parser.add_argument(name, help=f"a URDF, xacro, MJCF, BVH, glTF or set-up file, or one of {built_in}")
    group = parser.add_argument_group("loading the model")
    group.add_argument("--floating-base", action="store_true", help="put the model on a free joint")
    group.add_argument("--no-mimics", action="store_true", help="make mimic joints independent")
    pairs = {"type": pair, "action": "append", "default": []}
    group.add_argument("--arg", metavar="NAME=VALUE", help="an argument of a xacro file", **pairs)  # type: ignore[arg-type]
    group.add_argument("--package", metavar="NAME=FOLDER", help="where a ROS package is", **pairs)  # type: ignore[arg-type]


def model(arguments: argparse.Namespace, name: str = "file") -> Model:
    """The model that the arguments of `add_model` describe."""
    path = getattr(arguments, name)
    if path in robots.__all__ and not os.path.isfile(path):
        built = getattr(robots, path)()
        return io.robot_files.floating(built) if arguments.floating_base else built
    options = {"args": dict(arguments.arg), "packages": dict(arguments.package)}
    return io.load(path, floating_base=arguments.floating_base, mimics=not arguments.no_mimics, **options)


def pair(text: str) -> tuple[str, str]:
    """`NAME=VALUE`, or ROS's `NAME:=VALUE`."""
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f'"{text}" is not of the form NAME=VALUE')
    return name.removesuffix(":"), value


def count(text: str) -> int:
    """A whole number, at least 1; `100_000`, `100,000` and `1e5` are the same."""
    value = float(text.replace(",", ""))
    if not 1 <= value < 2**53 or value % 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least 1")
    return int(value)


def say(text: str) -> None:
    """Print a remark on standard error, without the control characters that a file's names may hold."""
    print(*map(display.plain, text.split("\n")), sep="\n", file=sys.stderr)
