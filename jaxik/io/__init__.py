"""Files: one format to a module or a folder."""

from jaxik.io.clips import load_clip, save_clip
from jaxik.io.formats import load, save
from jaxik.io.mjcf import from_qpos, to_qpos
from jaxik.io.motions import save_motion
from jaxik.io.setups import Reloader, Setup, load_setup
from jaxik.io.srdf import Srdf, load_srdf
from jaxik.io.states import load_state, save_state
from jaxik.io.tables import load_targets

__all__ = [
    "Reloader",
    "Setup",
    "Srdf",
    "from_qpos",
    "load",
    "load_clip",
    "load_setup",
    "load_srdf",
    "load_state",
    "load_targets",
    "save",
    "save_clip",
    "save_motion",
    "save_state",
    "to_qpos",
]
