"""What each table of a set-up file builds. The keys of tasks and settings are the fields of their classes."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxik import robots, solver, tasks
from jaxik._core.errors import JaxikError
from jaxik.io import clips, files, robot_files
from jaxik.io.setups.limbs import Limb
from jaxik.io.setups.toml import Table
from jaxik.io.source import Options
from jaxik.model import Link, Model
from jaxik.model.model import rebuilt
from jaxik.spatial import Pose, rotations
from jaxik.tracking import Tracker

TASKS = {
    cls.__name__: cls
    for cls in (
        *(tasks.Reach, tasks.Align, tasks.LookAt, tasks.Pole, tasks.Distance),
        *(tasks.JointTarget, tasks.Posture, tasks.CenterOfMass),
    )
}
LIMITS = ("lower", "upper", "max_velocity", "mobility", "home", "max_effort")
DAMPINGS = {"adaptive": None, "DLS": solver.DLS, "SDLS": solver.SDLS}
BACKENDS = ("auto", "native", "lanes", "vmap")
FRAME_FIELDS = ("frame", "tip", "relative_to")


def model_file(table: Table, folder: Path) -> Path | None:
    """The model's file; None for a built-in robot."""
    name = table.get("file", str)
    if name in robots.__all__ and not (folder / name).is_file():
        return None
    return folder / os.path.expanduser(name.replace("\\", "/"))


def model(table: Table, folder: Path) -> Model:
    """[model]"""
    path = model_file(table, folder)
    floating = table.get("floating_base", bool, False)
    with table.at("file"):
        if path and path.suffix.lower() == ".toml":
            raise JaxikError("it must name a robot or a rig, not another set-up")
        if path and not os.path.isfile(path):
            raise JaxikError(f"there is no file {os.fspath(path)!r}; the path starts at the set-up's own folder")
        if path is None:
            table.allow(["file", "floating_base"])
            result = getattr(robots, table.values["file"])()
        elif path.suffix.lower() in clips.SUFFIXES:
            table.allow(["file", "floating_base", "scale", "up"])
            scale = table.shaped("scale", ()) if "scale" in table.values else 1.0
            result = clips.load_clip(path, scale=scale, up=table.get("up", str, None)).model
        else:
            table.allow(["file", "floating_base", *Options._fields, "args", "packages"])
            packages = {
                name: folder / table.table("packages").get(name, str) for name in table.table("packages").values
            }
            options = Options(*(table.get(key, bool, default) for key, default in Options()._asdict().items()))
            args = table.get("args", dict, {})
            with files.blame(path):
                result = robot_files.read(path, options, args, packages)
        return robot_files.floating(result) if floating else result


def offset(model: Model, table: Table) -> Model:
    """[offsets]: moved and added frames. The geometry becomes data, so that changing it compiles nothing."""
    entries = {name: entry.allow(["parent", "pos", "quat", "rpy"]) for name, entry in table.tables().items()}
    if not entries:
        return model
    for name, entry in entries.items():
        if "parent" in entry.values:
            with entry.at("parent"):
                model = rebuilt(model, [*model.links, Link(name, entry.name("parent", "frame", model.frames))])
    table.allow(model.frames, "frame")
    pos = np.zeros((len(model.frames), 3))
    quat = np.tile(rotations.IDENTITY, (len(model.frames), 1))
    for name, entry in entries.items():
        row = model.frames.index(name)
        turn = _rotation(entry)
        pos[row] = entry.shaped("pos", (3,)) if "pos" in entry.values else 0
        quat[row] = rotations.IDENTITY if turn is None else rotations.normalize(turn)
    return model.with_geometry(model.geometry @ Pose(pos, quat))


def limited(model: Model, table: Table) -> Model:
    """[limits]"""
    changes: dict[str, dict[str, Any]] = {limit: {} for limit in LIMITS}
    for name, entry in table.tables().items():
        with entry.at():
            joint = model.topology.slot(name).joint
        for limit in entry.allow(LIMITS).values:
            count = joint.nv if limit in ("max_velocity", "mobility", "max_effort") else joint.nq
            value = entry.get(limit, float)
            with entry.at(limit):
                if np.shape(value) not in ((), (count,)) or (limit in ("home", "mobility") and np.isinf(value).any()):
                    raise JaxikError(f"this {joint.kind} joint takes one number, or {count}, not {value}")
                if limit in ("lower", "upper") and joint.kind == "ball":
                    raise JaxikError("a ball joint has no bounds; a swing or hinges do")
                if limit == "home" and joint.nq > joint.nv and not np.any(np.ravel(value)[-4:]):
                    raise JaxikError("its quaternion is zero, which is no rotation")
            changes[limit][name] = np.ravel(value)[0] if count == 1 else value
    try:
        return model.with_limits(**changes)
    except JaxikError as error:
        with table.at(*[name for name in table.values if f'"{name}"' in str(error)][:1]):
            raise


def task(model: Model, chains: dict[str, Limb], table: Table) -> tasks.Task:
    """[tasks.NAME]"""
    cls = TASKS[table.name("type", "task type", TASKS)]
    fields = {field.name for field in dataclasses.fields(cls)}
    given: dict[str, Any] = {}
    extra = ["type", *["chain"] * bool(fields & {"frame", "joints"}), *["rpy"] * ("quat" in fields)]
    table.allow([*sorted(fields - {"pose"}), *extra])
    if "chain" in table.values:
        chain = chains[table.name("chain", "chain", chains)]
        ends = {"frame": chain.root, "tip": chain.tip} if "tip" in fields else {"frame": chain.tip}
        given |= {"joints": chain.joints} if "joints" in fields else ends
    given |= {key: table.name(key, "frame", model.frames) for key in FRAME_FIELDS if key in table.values}
    if "joints" in table.values:
        given["joints"] = table.names("joints", "joint", model.joints)
    if (quat := _rotation(table)) is not None:
        given["quat"] = quat
    if cls is tasks.JointTarget:
        table.get("values", dict)
        given["values"] = {
            name: tuple(x.tolist()) if np.ndim(x) else x for name, x in _by_joint(model, table, "values").items()
        }
    elif cls is tasks.Posture:
        given["q"] = model.configuration(_by_joint(model, table, "q"))
    result = construct(cls, table, given, extra)
    with table.at():
        jax.eval_shape(solver.cost, model, model.home, [result])  # find now what a solve would trip over
    return result


def solver_options(model: Model, chains: dict[str, Limb], table: Table) -> dict[str, Any]:
    """[solver], as the keyword arguments of `solve`."""
    table.allow(
        ["chains", "joints", "restarts", "seed", "iterations", "precision", "relaxed", "backend", *_damping_keys()]
    )
    options = _shared_options(model, chains, table)
    for key in "restarts", "seed", "iterations", "precision":
        if key in table.values and (key, table.values[key]) != ("restarts", "auto"):
            options[key] = table.shaped(key, ()) if key == "precision" else table.get(key, int)
            if options[key] < 0:
                with table.at(key):
                    raise JaxikError("it must not be negative")
    if "relaxed" in table.values:
        options["relaxed"] = table.tolerance("relaxed")
    if "backend" in table.values:
        options["backend"] = table.name("backend", "backend", BACKENDS)
    return options


def tracker(model: Model, chains: dict[str, Limb], table: Table) -> Tracker:
    """[tracker]"""
    given = _shared_options(model, chains, table)
    for key in filter(table.values.__contains__, ("max_velocity", "max_acceleration")):
        if isinstance(table.values[key], dict):
            rates = table.table(key).allow(model.joints, "joint")
            given[key] = {joint: rates.get(joint, float) for joint in rates.values}
        else:
            given[key] = table.get(key, float)
        with table.at(key):
            if isinstance(given[key], np.ndarray) and given[key].shape != (model.nv,):
                raise JaxikError(f"it must be one number, a list of {model.nv}, or a table by joint name")
    if "backend" in table.values:
        given["backend"] = table.name("backend", "backend", BACKENDS)
    if type(table.values.get("substeps")) is int:
        given["substeps"] = table.get("substeps", int)
    return construct(
        Tracker, table, given | {"model": model, "damping": given.get("damping")}, ["chains", *_damping_keys()]
    )


def construct(cls: Any, table: Table, given: dict[str, Any], extra: Iterable[str] = ()) -> Any:
    """A `pytree` from the fields `given`, and the rest from a table that may also have the keys `extra`."""
    fields = {field.name: field for field in dataclasses.fields(cls) if not field.name.startswith("_")}
    table.allow([*(name for name in fields if name != "model"), *extra])
    for name, field in fields.items():
        if name not in given and (name in table.values or field.default is dataclasses.MISSING):
            given = given | {name: _field(table, field)}
    with table.at():
        return cls(**given)


def _field(table: Table, field: dataclasses.Field[Any]) -> Any:
    name = field.name
    default = field.default
    if name == "priority" or type(default) is float:
        return table.shaped(name, ())
    if field.metadata.get("tuples"):
        return table.tolerance(name)
    if isinstance(default, tuple) and field.metadata.get("static"):
        flags = table.get(name, list)
        with table.at(name):
            if any(flag not in (True, False) for flag in flags):
                raise JaxikError(f"it must be a list of true and false, not {flags!r:.40}")
        return tuple(flags)
    if field.metadata.get("static") or type(default) is int:
        return table.get(name, type(default) if isinstance(default, bool | int) else str)
    shapes = [(), (3,)] if name in ("pos_weight", "rot_weight") else [field.metadata.get("core", ())]
    return table.shaped(name, *shapes)


def _rotation(table: Table) -> np.ndarray | None:
    if "rpy" in table.values:
        with table.at("rpy"):
            if "quat" in table.values:
                raise JaxikError("give rpy or quat, not both")
        return rotations.from_rpy(table.shaped("rpy", (3,)))
    quat = table.shaped("quat", (4,)) if "quat" in table.values else None
    with table.at("quat"):
        if quat is not None and not 1e-9 < abs(quat).max() < 1e9:  # so that its square fits float32
            raise JaxikError("this is no rotation; no turn at all is [1, 0, 0, 0]")
    return quat


def _by_joint(model: Model, table: Table, key: str) -> dict[str, Any]:
    values = table.table(key).allow(model.joints, "joint")
    slots = model.topology.slots
    return {name: values.shaped(name, (n,) if (n := len(slots[name].q)) > 1 else ()) for name in values.values}


def _damping_keys() -> list[str]:
    return ["damping", *(field.name for field in dataclasses.fields(solver.DLS))]


def _shared_options(model: Model, chains: dict[str, Limb], table: Table) -> dict[str, Any]:
    """The joints and the damping, which the solver and the tracker take alike."""
    options: dict[str, Any] = {}
    if table.values.keys() & {"chains", "joints"}:
        chosen = {joint for name in table.names("chains", "chain", chains) for joint in chains[name].joints}
        chosen |= set(table.names("joints", "joint", model.joints))
        options["joints"] = tuple(joint for joint in model.joints if joint in chosen)
    method = DAMPINGS[table.name("damping", "damping", DAMPINGS)] if "damping" in table.values else None
    numbers = {key: table.shaped(key, ()) for key in _damping_keys()[1:] if key in table.values}
    if numbers and method is not solver.DLS:
        with table.at(next(iter(numbers))):
            raise JaxikError('it has an effect only with damping = "DLS"')
    return options | ({"damping": method(**numbers)} if method else {})
