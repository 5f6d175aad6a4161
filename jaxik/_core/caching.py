"""Keeping compiled programs between runs."""

import os
from pathlib import Path

import jax

from jaxik._core.errors import FileError


def keep_compiled(folder: str | os.PathLike[str] | None = None) -> Path | str:
    """From now on, keep compiled programs and native kernels in `folder`, so that later runs start sooner.

    It turns on JAX's compilation cache, for the whole process. The default folder is the one that JAX was given, else
    `jaxik` in the user's cache. What is in it gets run, so let nobody else write there. It may be deleted at any time.

    Returns:
        The folder. A URL such as `gs://bucket/cache` is left as it is: JAX keeps its programs there, and the kernels'
        machine code is made anew in each run.
    """
    from jax.experimental.compilation_cache import compilation_cache

    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jaxik")
    given = os.fspath(folder or jax.config.values["jax_compilation_cache_dir"] or default)
    place = given if "://" in given else _made(Path(given).expanduser().absolute())
    jax.config.update("jax_compilation_cache_dir", str(place))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    compilation_cache.reset_cache()  # JAX decides at its first compile whether it has a cache
    return place


def _made(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot keep compiled programs here ({error.strerror}); name another folder", path) from error
    return path
