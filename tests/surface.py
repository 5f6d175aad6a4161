"""What jaxik offers: its names, signatures, status numbers and command flags.

    python tests/surface.py

adds what is new to `data/surface.txt`. It refuses if anything pinned there would stop working.
"""

import argparse
import dataclasses
import enum
import importlib
import inspect
import sys
from pathlib import Path

import jaxik as jk
from jaxik import cli

PINNED = Path(__file__).parent / "data" / "surface.txt"
OPERATORS = {"__getitem__", "__len__", "__iter__", "__matmul__", "__or__", "__enter__"}
# Only jaxik makes these, so they may gain fields.
RESULTS = {"Calibration", "Contact", "FeetInfo", "FeetState", "Hit", "Kin", "Movie", "Plan", "Retargeted", "RigChain"}
RESULTS |= {"Setup", "Solution", "Srdf", "Task", "TrackerInfo", "TrackerState", "Verdict"}


def parameters(function):
    """Those that may be positional, in order; then "*" and the others."""
    listed = []
    for p in inspect.signature(function).parameters.values():
        if p.kind == p.KEYWORD_ONLY and not any(x.startswith("*") for x in listed):
            listed.append("*")
        if p.name != "self" and not p.name.startswith("_"):
            stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
            listed.append(stars + p.name + ("" if p.default is p.empty else f"={p.default!r}".replace(" ", "")))
    return listed


def of_class(name, cls):
    if issubclass(cls, enum.Enum):
        return {f"{name}.{member.name}": [str(member.value)] for member in cls}
    if issubclass(cls, Exception):
        return {name: [f"<{cls.__base__.__name__}>"]}
    hidden = any(p.name[0] == "_" and p.default is p.empty for p in inspect.signature(cls).parameters.values())
    found = {name: [] if hidden or cls.__name__ in RESULTS else parameters(cls)}
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    inherited = {member for base in (tuple, list) if issubclass(cls, base) for member in dir(base)}
    for member in sorted({*fields, *dir(cls)} - inherited):
        if member[0] != "_" or member in OPERATORS:
            value = getattr(cls, member, None)
            found[f"{name}.{member}"] = parameters(value) if inspect.isfunction(value) and member[0] != "_" else []
    return found


def of_module(name, module):
    found = {}
    for member in module.__all__:
        value, label = getattr(module, member), f"{name}.{member}"
        if inspect.ismodule(value):
            found |= of_module(label, importlib.import_module(value.__name__))
        elif name != "jaxik" and value is getattr(jk, member, None):
            found[label] = []
        else:
            found |= of_class(label, value) if inspect.isclass(value) else {label: parameters(value)}
    return found


def of_command():
    found = {}
    (commands,) = (x for x in cli.parser()._actions if isinstance(x, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        found[f"jaxik {name}"] = [x.dest + "=" * (x.nargs == "?") for x in parser._actions if not x.option_strings]
        for action in parser._actions:
            for flag in action.option_strings:
                found[f"jaxik {name} {flag}"] = [f"nargs={action.nargs}", f"default={action.default}"]
                found |= {f"jaxik {name} {flag} {choice}": [] for choice in action.choices or ()}
    return found


def current():
    return of_module("jaxik", jk) | of_command()


def pinned():
    lines = (line.partition(":") for line in PINNED.read_text().splitlines())
    return {name: rest.split() for name, _, rest in lines}


def keeps(old, new):
    """Whether every call of the `old` signature means the same to the `new`."""
    positional = next((i for i, x in enumerate(old) if x.startswith("*")), len(old))
    optional = all("=" in x or x.startswith("*") for x in new if x not in old)
    return new[:positional] == old[:positional] and set(old) - {"*"} <= set(new) and optional


def broken(old, new):
    return [name for name in old if name not in new or not keeps(old[name], new[name])]


if __name__ == "__main__":
    surface = current()
    if lost := broken(pinned(), surface):
        sys.exit(f"programs rely on these, so keep them working: {', '.join(lost)}")
    PINNED.write_text("".join(" ".join([f"{name}:", *own]) + "\n" for name, own in sorted(surface.items())))
