"""Keeping compiled programs between runs."""

import os
from pathlib import Path

import jax

from jaxik._core.errors import FileError


def keep_compiled(folder: str | os.PathLike[str] | None = None) -> Path:
    """From now on, keep compiled programs and native kernels in `folder`, so that later runs start sooner.

    It turns on JAX's compilation cache, for the whole process. The default folder is the one that JAX was given, else
    `jaxik` in the user's cache. What is in it gets run, so let nobody else write there. It may be deleted at any time.

    Returns:
        The folder.
    """
    from jax.experimental.compilation_cache import compilation_cache

    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jaxik")
    path = Path(folder or jax.config.values["jax_compilation_cache_dir"] or default).expanduser().absolute()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot keep compiled programs here ({error.strerror}); name another folder", path) from error
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    compilation_cache.reset_cache()  # JAX decides at its first compile whether it has a cache
    return path
