"""What `import jaxik` may and may not do, and keeping compiled programs. Both need a fresh process."""

import json
import os
import subprocess
import sys

import jax
import pytest

import jaxik as jk

IMPORT = """
import json, os, sys
import jax
from jax._src import xla_bridge

settings, environment, modules = dict(jax.config.values), dict(os.environ), set(sys.modules)
import jaxik

print(json.dumps({
    "settings": [name for name, value in settings.items() if jax.config.values[name] != value],
    "environment": dict(os.environ) != environment,
    "device": xla_bridge.backends_are_initialized(),
    "packages": sorted({name.partition(".")[0] for name in sys.modules} - modules - sys.stdlib_module_names),
}))
"""


def fresh(code, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    command = [sys.executable, "-W", "error", "-c", code, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_importing_touches_no_device_changes_no_setting_and_loads_no_other_package():
    assert fresh(IMPORT) == {"settings": [], "environment": False, "device": False, "packages": ["jaxik"]}


def test_importing_leaves_the_larger_tools_until_they_are_used():
    loaded = set(fresh("import json, sys, jaxik; print(json.dumps(list(sys.modules)))"))
    assert "jaxik.solver" in loaded
    assert not loaded & {"jaxik.character", "jaxik.trajectory", "jaxik.viz"}


def test_a_folder_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(jk.FileError, match="name another folder"):
        jk.keep_compiled(tmp_path / "file" / "cache")


def test_a_cache_in_a_bucket_is_left_as_it_is(monkeypatch, tmp_path):
    """Nothing is compiled meanwhile, so the address is never opened."""
    monkeypatch.chdir(tmp_path)
    settings = {}
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    assert jk.keep_compiled("gs://bucket/cache") == settings["jax_compilation_cache_dir"] == "gs://bucket/cache"
    assert not list(tmp_path.iterdir())
