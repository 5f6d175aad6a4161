"""What the tests of files share."""

from pathlib import Path

import jax
import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.spatial.transform import Rotation

import jaxik as jk

DATA = Path(__file__).parent / "data"


def hastily(function, *arguments):
    """Call a function once, compiled with as little effort as XLA will take."""
    options = {"xla_backend_optimization_level": 0}
    options |= {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return jax.jit(function).lower(*arguments).compile(options)(*arguments)


def world(model, q):
    """The poses (keys,) of each frame at `q` (keys, nq), in NumPy: these tests are of files, and need no compiler."""
    poses = {None: jk.Pose(np.zeros((len(q), 3)))}
    for frame, link in enumerate(model.links):
        poses[link.name] = poses[link.parent] @ jk.Pose(link.pos, link.quat)
        if frame in model.topology.drives:
            slot, law = model.topology.drives[frame]
            poses[link.name] @= _motion(link.joint.kind, model.topology.axes[frame], polyval(q[:, slot.q], law))
    del poses[None]
    return poses


def _motion(kind, axes, x):
    if kind in ("free", "ball"):
        return jk.Pose(x[:, :3] * (kind == "free"), x[:, -4:])
    if kind == "prismatic":
        return jk.Pose(x * axes[2])
    turn = Rotation.from_rotvec(x[:, -1:] * axes[2]).as_quat(scalar_first=True)
    return jk.Pose(x[:, :2] @ axes[:2] if kind == "planar" else np.zeros(3), turn)
