"""Find joint values for one goal, a table of goals, or a set-up file's tasks.

It writes a row for each goal: the joint values, a status, and the errors left. The exit status is 0 if all succeed, and
1 if some do not. After an interruption, the same command goes on where it stopped, if it was writing to a file.
"""

import argparse
import contextlib
import dataclasses
import hashlib
import importlib.metadata
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

from jaxik import io
from jaxik._core.errors import JaxikError, quoted, unknown
from jaxik.cli import options
from jaxik.io import files, results
from jaxik.io.tables import Targets
from jaxik.model import Model
from jaxik.solver import Solution, Status, solve
from jaxik.solver.status import counts_in_words
from jaxik.solver.streaming import solve_in_chunks
from jaxik.tasks import Reach, Task, protocol

_CHUNK = 65_536  # goals: enough to hide the cost of a call and of a write to disk, in a few megabytes
_HEEDING = 0.2  # [s] between looks for Ctrl-C, which then seems to act at once


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    goals = parser.add_argument_group("goals")
    goals.add_argument(
        "--frame", metavar="NAME", help="the frame to move, or a set-up's Reach task to give the goals to"
    )
    goals.add_argument("--pos", nargs="+", metavar="N", help="a position: x y z [m]")
    goals.add_argument(
        "--quat", nargs="+", metavar="N", help="an orientation: w x y z, unless --quat-order says otherwise"
    )
    goals.add_argument("--targets", metavar="FILE", help="a CSV or NPY table, with a goal in each row")
    goals.add_argument("--quat-order", choices=["wxyz", "xyzw"], help="for a table whose headings do not say")
    goals.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the table's decimal mark, if in doubt")
    solving = parser.add_argument_group("solving")
    solving.add_argument("--start", nargs="+", metavar="N", help="joint values to start from, and to stay near")
    solving.add_argument("--restarts", type=int, metavar="N", help="how many other starts may be tried")
    solving.add_argument("--seed", type=int, metavar="N", help="chooses those starts")
    solving.add_argument("--tolerance", nargs=2, type=float, metavar=("M", "RAD"), help="default: 0.0001 0.001")
    solving.add_argument("--float64", action="store_true", help="work in double precision")
    solving.add_argument("--chunk", type=options.count, default=_CHUNK, metavar="N", help="goals to solve at a time")
    parser.add_argument("-o", "--output", metavar="FILE", help="a CSV, TSV or NPY file, in place of standard output")


def run(arguments: argparse.Namespace) -> int:
    with jax.enable_x64() if arguments.float64 else contextlib.nullcontext():
        model, named, settings = _setup(arguments)
        targets = _targets(arguments)
        tasks = _with_goals(model, named, targets, arguments)
        settings |= {key: value for key in ("restarts", "seed") if (value := getattr(arguments, key)) is not None}
        settings["q0"] = _vector(arguments.start, model.nq, "--start")
        output = arguments.output if arguments.output != "-" else None
        layout = _layout(model, targets, output, [arguments.file, arguments.targets])

        def chunks(start: int) -> Iterator[Solution]:
            if arguments.targets:
                yield from solve_in_chunks(model, tasks, chunk=arguments.chunk, skip=start, **settings)
            elif start == 0:
                result = jax.device_get(solve(model, tasks, **settings))
                if not result.success:
                    options.say(result.report(model, tasks))
                yield result[None]

        if output and not files.is_stream(output):
            fingerprint = _fingerprint(model, tasks, settings, "\0".join(targets.names or ()))
            with results.drafting(output, layout, fingerprint) as draft:
                counts = _to_draft(draft, chunks)
        else:
            with open(output, "wb") if output else contextlib.nullcontext(sys.stdout.buffer) as stream:
                counts = _to_stream(stream, layout, _interruptible(chunks(0)))
    if arguments.targets:
        options.say(f"{counts.sum():,} goals: {counts_in_words(counts)}")
    return int(counts[Status.SUCCESS] < counts.sum())


def _setup(arguments: argparse.Namespace) -> tuple[Model, dict[str, Task], dict[str, Any]]:
    if Path(arguments.file).suffix.lower() != ".toml":
        return options.model(arguments), {}, {}
    if options.loading(arguments):
        raise JaxikError("a set-up file says how to load its model; put the options in its [model] table")
    setup = io.load_setup(arguments.file)
    return setup.model, setup.tasks, dict(setup.solver)


def _targets(arguments: argparse.Namespace) -> Targets:
    if arguments.targets:
        if arguments.pos or arguments.quat:
            raise JaxikError("give either --targets, or --pos and --quat")
        return io.load_targets(arguments.targets, quat_order=arguments.quat_order, decimal=arguments.decimal)
    quat = _vector(arguments.quat, 4, "--quat")
    quat = np.roll(quat, 1) if quat is not None and arguments.quat_order == "xyzw" else quat
    return Targets(_vector(arguments.pos, 3, "--pos"), quat)


def _vector(words: list[str] | None, count: int, flag: str) -> np.ndarray | None:
    if words is None:
        return None
    values = [files.number(word) for word in " ".join(words).strip("[]()").replace(",", " ").split()]
    if len(values) != count:
        raise JaxikError(f"{flag} takes {count} numbers, with decimal points, not {len(values)}")
    return np.array(values)


def _with_goals(model: Model, tasks: dict[str, Task], targets: Targets, arguments: argparse.Namespace) -> list[Task]:
    """The tasks, with the goals given to the `Reach` that `--frame` means, which is added if there is none.

    A set-up's task keeps its own position or orientation where the goals have none.
    """
    frame = arguments.frame
    tasks = dict(tasks)
    reaches = {name: task for name, task in tasks.items() if isinstance(task, Reach)}
    if targets.pos is not None or targets.quat is not None:
        meant = [name for name, task in reaches.items() if frame in (None, name, task.frame)]
        if frame not in reaches and (len(meant) > 1 or not (meant or frame)):
            tips = [name for i, name in enumerate(model.frames) if i not in model.topology.parents]
            raise JaxikError(f"say with --frame what should reach the goal, such as {quoted(meant or tips)}")
        if meant:
            name = frame if frame in reaches else meant[0]
            reach = reaches[name]
            pos = reach.pos if targets.pos is None else targets.pos
            quat = reach.quat if targets.quat is None else targets.quat
            tasks[name] = dataclasses.replace(reach, pos=pos, quat=quat)
        elif frame in model.frames:
            tasks[f"--frame {frame}"] = Reach(frame, targets.pos, targets.quat)
        else:
            raise unknown("frame", frame, [*model.frames, *reaches])
    elif frame or not tasks:
        raise JaxikError("there is no goal; give --pos, --quat or --targets, or a set-up file with tasks")
    if arguments.tolerance is None:
        return list(tasks.values())
    if not all(bound > 0 for bound in arguments.tolerance):
        raise JaxikError("--tolerance takes two positive numbers: metres and radians")
    tolerance = tuple(arguments.tolerance)
    return [
        task if protocol.is_preference(task) else dataclasses.replace(task, tolerance=tolerance)
        for task in tasks.values()
    ]


def _layout(model: Model, targets: Targets, output: str | None, inputs: list[str | None]) -> results.Csv | results.Npy:
    if (
        output
        and os.path.isfile(output)
        and any(p and os.path.exists(p) and os.path.samefile(p, output) for p in inputs)
    ):
        raise JaxikError(f"writing to {output} would replace an input; name another file")
    suffix = Path(output or "").suffix.lower()
    if suffix == ".npy":
        return results.Npy(model)
    return results.Csv(model, targets.names, "\t" if suffix == ".tsv" else ",", not output and sys.stdout.isatty())


def _fingerprint(model: Model, *problem: object) -> str:
    """A digest of all that the rows depend on."""
    leaves, structure = jax.tree.flatten((model, problem))
    setting = importlib.metadata.version("jaxik"), jax.numpy.result_type(float), structure
    digest = hashlib.sha256(model.topology.digest + repr(setting).encode())
    for leaf in leaves:
        for first in range(0, len(leaf), _CHUNK) if np.ndim(leaf) else ():
            digest.update(leaf[first : first + _CHUNK].tobytes())
        digest.update(repr(np.shape(leaf) or leaf).encode())
    return digest.hexdigest()[:12]


def _to_stream(stream: BinaryIO, layout: results.Csv | results.Npy, chunks: Iterator[Solution]) -> np.ndarray:
    counts = np.zeros(len(Status), int)
    for result in chunks:
        stream.write(layout.header(0) * (not counts.any()) + layout.rows(result, int(counts.sum())))
        stream.flush()
        counts += np.bincount(result.status, minlength=len(Status))
    return counts


def _to_draft(draft: results.Draft, chunks: Callable[[int], Iterator[Solution]]) -> np.ndarray:
    if done := int(draft.counts.sum()):
        options.say(f"going on after the {done:,} rows in {draft.file.name}")
    try:
        for result in _interruptible(chunks(done)):
            draft.append(result)
    except KeyboardInterrupt:
        if not draft.counts.any():
            raise
        kept = f"{draft.counts.sum():,} rows are kept in {draft.file.name}"
        raise KeyboardInterrupt(f"interrupted; {kept}, and the same command goes on from there") from None
    return draft.counts


def _interruptible(chunks: Iterator[Solution]) -> Iterator[Solution]:
    """The same chunks, made on another thread. No compiler or kernel heeds Ctrl-C, but waiting for one does."""
    double = jax.numpy.result_type(float) == np.float64  # a setting of each thread

    def advance() -> Solution | None:
        with jax.enable_x64(double):
            return next(chunks, None)

    pool = ThreadPoolExecutor(1)
    try:
        while True:
            coming = pool.submit(advance)
            while not wait([coming], _HEEDING).done:  # the signal may reach another thread, which wakes no wait
                pass
            if (result := coming.result()) is None:
                return
            yield result
    finally:
        pool.shutdown(wait=False)
