"""The `jaxik` command: arguments in, library calls, text out.

Each subcommand is a module of this package, listed in `COMMANDS`. Its docstring is its help, `configure(parser)` adds
its arguments, and `run(arguments)` does the work and may return an exit status.
"""

import argparse
import contextlib
import importlib
import importlib.metadata
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence

from jaxik._core.errors import JaxikError, JaxikWarning
from jaxik.cli.options import say

COMMANDS = (
    "demo",
    "info",
    "solve",
    "setup",
    "feet",
    "retarget",
    "view",
)

BAD_INPUT = 2
FAULT = 70
INTERRUPTED = 130
PIPE_CLOSED = 141


def parser() -> argparse.ArgumentParser:
    """The parser of the whole command."""
    top = argparse.ArgumentParser(prog="jaxik", description="Fast, differentiable kinematics in JAX.")
    top.add_argument("--version", action="version", version=f"jaxik {importlib.metadata.version('jaxik')}")
    commands = top.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        about = module.__doc__ or ""
        own = commands.add_parser(name, help=about.partition("\n")[0], description=about, allow_abbrev=False)
        own._negative_number_matcher = re.compile(r"-\.?\d")  # or -1e-3 would pass for an option
        module.configure(own)
        own.set_defaults(run=module.run)
    top.set_defaults(run=lambda _: top.print_help())
    return top


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and give its exit status. It shows a traceback only if `JAXIK_TRACEBACK` is set."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may have letters that the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = parser().parse_args(argv)
        with warnings.catch_warnings():
            warnings.simplefilter("default", JaxikWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"jaxik: warning: {message}")
            status = arguments.run(arguments) or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt as interruption:
        say(f"jaxik: {str(interruption) or 'interrupted'}")
        if argv is None:  # this is the program itself, and Python would wait for a running kernel before it exits
            with contextlib.suppress(OSError):
                sys.stdout.flush()
            os._exit(INTERRUPTED)
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return PIPE_CLOSED
    except Exception as error:
        if os.environ.get("JAXIK_TRACEBACK"):
            raise
        if isinstance(error, JaxikError | ImportError | OSError | MemoryError):
            say(f"jaxik: {str(error) or 'out of memory'}")
            return BAD_INPUT
        say(f"jaxik: a fault of its own ({type(error).__name__}: {error}); set JAXIK_TRACEBACK=1 to see where")
        return FAULT
