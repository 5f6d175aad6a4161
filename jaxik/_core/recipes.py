"""A name for what tracing would give, found without tracing.

That is safe only for jaxik's own code on plain data, since any other function may read anything. So there is no name
once a user's function or class is involved, and what is traced then speaks for itself.
"""

import hashlib
import sys
import types
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxik._core.caching import local_folder

_PACKAGE = Path(__file__).parents[1]
_LATE = "jaxik.lanes.backends"  # imported as they are needed, and never traced
_SETTLED = {"jaxik", "jax", *sys.stdlib_module_names}


def source_digest(folder: Path) -> str:
    """A hash of the Python files in a folder. In an archive there are none to read, and it is never the same twice."""
    files = sorted(path for path in folder.rglob("*.py*") if "__pycache__" not in path.parts)
    return hashlib.sha256(b"".join(map(Path.read_bytes, files)) or np.random.default_rng().bytes(32)).hexdigest()


_SOURCE_AT_IMPORT = source_digest(_PACKAGE)


def recipe(*ingredients: Any) -> str | None:
    """A hash of `ingredients`, of jaxik as it is now, and of JAX's settings; None if unsafe, or if nothing is kept."""
    if not local_folder():
        return None
    try:
        spelling = _spelt(ingredients)
    except _Foreign:
        return None
    if source_digest(_PACKAGE) != _SOURCE_AT_IMPORT:  # there is no telling which of the two is loaded
        return None
    settings = sorted((name, value) for name, value in jax.config.values.items() if "cache" not in name)
    around = f"{_SOURCE_AT_IMPORT} {_definitions()} {settings} {jax.__version__} {np.__version__} {sys.version}"
    return hashlib.sha256(f"{spelling} {around}".encode()).hexdigest()


class _Foreign(Exception):
    """An ingredient that is neither plain data nor jaxik's."""


def _spelt(value: Any) -> Any:
    """Data by its content, and jaxik's functions and classes by where they are defined, as built-in types."""
    kind = type(value)
    if kind in (type(None), bool, int, float, str, bytes, range) or isinstance(value, np.dtype):
        return value
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, jax.tree_util.PyTreeDef):
        return "tree", _spelt(value.node_data()), value.num_leaves, _spelt(value.children())
    if isinstance(value, type) and (_is_ours(value) or value.__module__ == "builtins"):
        return _definition(value)
    if isinstance(value, types.FunctionType) and _is_ours(value) and not value.__closure__:
        return _definition(value), _spelt(value.__defaults__), _spelt(value.__kwdefaults__)
    if isinstance(value, tuple | list | dict):
        return _spelt(kind), list(map(_spelt, value.items() if isinstance(value, dict) else value))
    if _is_ours(kind) and hasattr(value, "__dict__"):
        # What has a hash of its content may also have attributes that come and go.
        return _spelt(kind), _spelt(value.digest if hasattr(kind, "digest") else vars(value))
    raise _Foreign


def _is_ours(definition: Any) -> bool:
    return _home(definition).partition(".")[0] == "jaxik"


def _home(definition: Any) -> str:
    """The module of a class or function. A wrapper takes the name of what it wraps, but keeps its own globals."""
    return str(definition.__module__ if isinstance(definition, type) else definition.__globals__.get("__name__"))


def _definitions() -> list[Any]:
    """What jaxik's loaded modules and their classes hold, which shows whether a program has replaced any of it."""
    found = []
    for name, module in sorted(sys.modules.copy().items()):
        if name.partition(".")[0] == "jaxik" and not name.startswith(_LATE):
            members = [x for x in vars(module).values() if not isinstance(x, types.ModuleType)]
            classes = [x for x in members if isinstance(x, type) and x.__module__ == name]
            methods = [x for kind in classes for x in vars(kind).values() if isinstance(x, types.FunctionType)]
            constants = [x for key, x in vars(module).items() if key.isupper()]
            found += [name, *map(_definition, filter(callable, members + methods)), *map(_constant, constants)]
    return found


def _definition(value: Any) -> str:
    if not isinstance(value, type | types.FunctionType):
        return type(value).__name__
    line = value.__code__.co_firstlineno if isinstance(value, types.FunctionType) else ""
    # A script's function may differ from run to run under one name, as its address does.
    home = _home(value)
    passing = home == "__main__" or ("<" in value.__qualname__ and home.partition(".")[0] not in _SETTLED)
    return f"{home} {value.__module__}.{value.__qualname__}{line} {id(value) if passing else ''}"


def _constant(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_constant, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value if isinstance(value, int | float | str) else None
