"""Set-up files: a model with its chains, limits, offsets, tasks and settings, in TOML."""

from jaxik.io.setups.reloader import Reloader
from jaxik.io.setups.setup import Setup, load_setup

__all__ = ["Reloader", "Setup", "load_setup"]
