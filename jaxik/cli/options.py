"""What several subcommands share: arguments, and remarks."""

import argparse
import os
import sys
from typing import Any

from jaxik import io, robots
from jaxik._core import display
from jaxik._core.errors import unknown
from jaxik.model import Model


def add_model(parser: argparse.ArgumentParser, name: str = "file") -> None:
    """Add a model's file as the positional argument `name`, and the options for loading it."""
    built_in = ", ".join(robots.__all__)
    parser.add_argument(name, help=f"a URDF, xacro, MJCF, BVH, glTF or set-up file, or one of {built_in}")
    group = parser.add_argument_group("loading the model")
    group.add_argument("--floating-base", action="store_true", help="put the model on a free joint")
    group.add_argument("--no-mimics", action="store_true", help="make mimic joints independent")
    group.add_argument("--soft-limits", action="store_true", help="take the soft limits of a URDF's joints")
    group.add_argument("--couple-tendons", action="store_true", help="couple an MJCF's joints that one tendon drives")
    add_pairs(group, "--arg", "NAME=VALUE", "an argument of a xacro file")
    add_pairs(group, "--package", "NAME=FOLDER", "where a ROS package is")


def add_pairs(parser: argparse._ActionsContainer, flag: str, metavar: str, about: str) -> None:
    """Add an option that gives a `pair`, and may be repeated."""
    parser.add_argument(flag, type=pair, action="append", default=[], metavar=metavar, help=about)


def loading(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of `load` that the options of `add_model` set."""
    given = {key: getattr(arguments, key) for key in ("floating_base", "soft_limits", "couple_tendons")}
    given |= {"args": dict(arguments.arg), "packages": dict(arguments.package)}
    return {key: value for key, value in given.items() if value} | ({"mimics": False} if arguments.no_mimics else {})


def model(arguments: argparse.Namespace, name: str = "file") -> Model:
    """The model that the arguments of `add_model` describe."""
    path = getattr(arguments, name)
    if path in robots.__all__ and not os.path.isfile(path):
        built = getattr(robots, path)()
        return io.robot_files.floating(built) if arguments.floating_base else built
    if path.isalnum() and not os.path.exists(path):
        raise unknown("file or built-in robot", path, robots.__all__)
    return io.load(path, **loading(arguments))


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
