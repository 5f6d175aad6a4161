"""Write a set-up file to start from, with a model's chains and limits and a task for each chain."""

import argparse
import os
import sys

from jaxik._core.errors import JaxikError
from jaxik.cli import options
from jaxik.io import Setup


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--scale", type=float, metavar="M", help="a BVH's or glTF's metres per unit")
    parser.add_argument("--up", metavar="AXIS", help="its axis that points up")
    parser.add_argument("-o", "--output", metavar="FILE", help="a new TOML file, in place of standard output")


def run(arguments: argparse.Namespace) -> None:
    if arguments.output and os.path.isfile(arguments.output):
        raise JaxikError(f"{arguments.output} exists, and may hold your edits; remove it, or name another file")
    space = {key: value for key in ("scale", "up") if (value := getattr(arguments, key))}
    setup = Setup.generate(arguments.file, **options.loading(arguments), **space)
    if arguments.output:
        setup.save(arguments.output)
    else:
        sys.stdout.buffer.write(setup.text.encode(errors="replace"))  # TOML is UTF-8, whatever the terminal is
