"""A whole set-up: loading, generating and saving it."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxik._core.errors import JaxikError
from jaxik._core.typing import ArrayLike
from jaxik.io import files
from jaxik.io.setups import limbs, sections, toml
from jaxik.io.setups.toml import Table
from jaxik.kinematics import fk
from jaxik.model import Model
from jaxik.tasks import Task
from jaxik.tracking import Tracker

if TYPE_CHECKING:
    from jaxik.character import BoneChain, FootSettings

VERSION = 1
SECTIONS = ("version", "model", "chains", "limits", "offsets", "tasks", "solver", "tracker", "feet")


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """What a set-up file describes. Solve it with `jk.solve(setup.model, setup.tasks.values(), **setup.solver)`.

    Attributes:
        model: With its limits and offsets applied.
        chains: By name, each with a `root`, a `tip` and its `joints`.
        tasks: By name, in the file's order.
        solver: The keyword arguments of `solve`.
        tracker, feet: A `Tracker` of the model, and `FootSettings`; the defaults where the file has no such table.
        settings: The file's content, as plain values.
        path, text: The file that its paths start from, and its TOML.
        bone_chains: By name, a `character.BoneChain` for each chain that states a `method`.

    >>> setup = Setup.generate("panda")
    >>> setup.chains["panda_hand_tcp"].joints[-1]
    'panda_joint7'
    >>> setup.updated({"limits": {"panda_joint1": {"upper": 1}}}).model.upper[0].item()
    1.0
    """

    model: Model
    chains: dict[str, limbs.Limb]
    tasks: dict[str, Task]
    solver: dict[str, Any]
    tracker: Tracker
    feet: FootSettings
    settings: dict[str, Any] = dataclasses.field(repr=False)
    path: Path
    text: str = dataclasses.field(repr=False)
    bone_chains: dict[str, BoneChain] = dataclasses.field(default_factory=dict)

    @staticmethod
    def generate(file: files.PathLike, **options: Any) -> Setup:
        """A set-up to start from, for a model's file or a built-in robot's name; `options` are other keys of [model].

        It has a chain for each limb, the model's limits, and a `Reach` that holds each chain's tip where it is at home.
        """
        path = Path.cwd() / "new set-up"
        settings = {"version": VERSION, "model": {"file": os.fspath(file), **options}}
        model = parsed(toml.edited("", settings), path).model
        chains = limbs.found(model)
        poses = fk(model, model.home, [chain["tip"] for chain in chains.values()], backend="vmap") if chains else ()
        goals = [{key: _tidy(getattr(pose, key)) for key in ("pos", "quat")} for pose in poses]
        tasks = {name: {"type": "Reach", "chain": name, **goal} for name, goal in zip(chains, goals, strict=True)}
        settings |= {
            "chains": chains,
            "limits": _limits(model),
            "tasks": tasks,
            "solver": {"restarts": "auto", "seed": 0},
        }
        return parsed(toml.edited("", settings), path)

    def updated(self, changes: Mapping[str, Any]) -> Setup:
        """The set-up with `changes`, nested as in the file, merged into its text. None removes a key."""
        return parsed(toml.edited(self.text, changes), self.path)

    def save(self, path: files.PathLike) -> None:
        """Write the file, with its comments, and with paths that hold from its new folder."""
        old = self.path.parent
        new = Path(os.path.abspath(path)).parent

        def moved(paths: Mapping[str, str]) -> dict[str, str]:
            relative = {key: old / x for key, x in paths.items() if old != new and not os.path.isabs(x)}
            return {key: Path(os.path.relpath(x, new)).as_posix() for key, x in relative.items() if x.exists()}

        model = self.settings["model"]
        packages = moved(model.get("packages", {}))
        changes = moved({"file": model["file"].replace("\\", "/")}) | ({"packages": packages} if packages else {})
        files.write(path, toml.edited(self.text, {"model": changes}))


def load_setup(path: files.PathLike) -> Setup:
    """The set-up in a TOML file. An error names the line, the key and the nearest valid one."""
    return parsed(files.read_text(path), path)


def parsed(text: str, path: files.PathLike) -> Setup:
    """The set-up in the text of the file at `path`."""
    from jaxik.character import FootSettings

    top = Table(toml.parse(text, path), path, text)
    whole = Path(os.path.abspath(path))
    with top.at("version"):
        if top.values.get("version") != VERSION:
            raise JaxikError(f"a set-up starts with  version = {VERSION}; a later version needs a later jaxik")
    top.allow(SECTIONS)
    model = sections.model(top.table("model"), whole.parent)
    model = sections.limited(sections.offset(model, top.table("offsets")), top.table("limits"))
    listed = top.table("chains").tables()
    chains = {name: limbs.limb(model, table) for name, table in listed.items()}
    solved = {name: limbs.bone_chain(model, chains[name], x) for name, x in listed.items() if "method" in x.values}
    tasks = {name: sections.task(model, chains, table) for name, table in top.table("tasks").tables().items()}
    solver = sections.solver_options(model, chains, top.table("solver"))
    tracker = sections.tracker(model, chains, top.table("tracker"))
    feet = sections.construct(FootSettings, top.table("feet"), {})
    return Setup(model, chains, tasks, solver, tracker, feet, dict(top.values), whole, text, solved)


def _limits(model: Model) -> dict[str, dict[str, float]]:
    result = {}
    for name, (_, _, q, v) in model.topology.slots.items():
        limits = {"lower": model.lower[q[0]], "upper": model.upper[q[0]], "max_velocity": model.max_velocity[v[0]]}
        if len(q) == 1 and (finite := {key: float(x) for key, x in limits.items() if math.isfinite(x)}):
            result[name] = finite
    return result


def _tidy(values: ArrayLike) -> list[float]:
    """Rounded to a micrometre or a microradian, which is a hundredth of the default tolerance."""
    return (np.round(np.asarray(values, float), 6) + 0.0).tolist()
