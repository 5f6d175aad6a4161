"""A retargeted motion as trainers take it: NumPy's .npz, in MuJoCo's conventions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from jaxik._core.arguments import expect
from jaxik._core.errors import JaxikError
from jaxik._core.typing import AnyArray
from jaxik.io import files
from jaxik.kinematics.keys import poses_of, velocities
from jaxik.model import Model
from jaxik.model.ranges import polynomial
from jaxik.spatial import Pose, rotations

if TYPE_CHECKING:
    from jaxik.character import Retargeted

_VERSION = 1
_EVEN = 0.01  # of the time between keys, by which a file's rounding may make it vary


def save_motion(result: Retargeted, path: files.PathLike) -> None:
    """Write a retargeted clip, whose keys are evenly spaced, to an .npz file. It is replaced atomically.

    | Array | Holds |
    |---|---|
    | `jaxik_motion`, `fps` | The format's version, 1, and the keys a second |
    | `qpos`, `qvel` | MuJoCo's, for each key. Velocities are central differences |
    | `joint_names` | The joints of those columns: the base, then depth first, with those that follow others |
    | `body_names`, `body_pos`, `body_quat` | Each frame's pose in the world at each key; quaternions are wxyz |
    | `contact_names`, `contacts` | Whether each foot, hand, knee and the seat bears on the floor at each key |
    | `source_times` | The time of the source that each key shows |
    """
    from jaxik.character import Retargeted  # here, since `import jaxik` does not load the character tools

    expect(result, Retargeted, "the first argument", "the path comes second")
    model = result.clip.model
    times = np.asarray(result.clip.times, float)
    q = np.asarray(result.clip.q, float)
    steps = np.diff(times)
    if np.ptp(steps) > _EVEN * steps.mean():
        raise JaxikError(
            "a motion file has one rate, and these keys are uneven; retarget clip.resample(rate), or --rate"
        )
    v = np.pad(velocities(model, times, q), ((1, 0), (0, 0)), "edge")  # of which the two ends stay
    for first in 0, 1:
        v[first + 1 : -1 : 2] = velocities(model, times[first::2], q[first::2])
    poses = poses_of(model, q)
    names, qpos, qvel = _columns(model, q, v, poses)
    with files.replacing(path) as file:
        np.savez(
            file,
            jaxik_motion=_VERSION,
            fps=1 / steps.mean(),
            qpos=qpos,
            qvel=qvel,
            joint_names=names,
            body_names=model.frames,
            body_pos=poses.pos,
            body_quat=poses.quat,
            contact_names=list(result.supports),
            contacts=np.column_stack(list(result.supports.values())),
            source_times=result.source_times,
        )


def _columns(model: Model, q: np.ndarray, v: np.ndarray, poses: Pose) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The names, `qpos` and `qvel` of all joints. MuJoCo's free joint is in the world, whatever its link's origin."""
    tree = model.topology
    names = []
    qpos: list[AnyArray] = []
    qvel: list[AnyArray] = []
    for frame, (slot, law) in sorted(tree.drives.items(), key=lambda item: tree.lineage(item[:1])):
        joint = tree.links[frame].joint
        assert joint is not None  # it is driven
        names.append(joint.name)
        x = q[:, slot.q.start : slot.q.stop]
        rate = v[:, slot.v.start : slot.v.stop]
        if joint.kind == "free":
            origin = rotations.multiply(poses.quat[:, frame], rotations.inverse(rotations.normalize(x[:, 3:])))
            qpos += [poses.pos[:, frame], poses.quat[:, frame]]
            qvel += [rotations.rotate(origin, rate[:, :3]), rate[:, 3:]]
        else:
            slope = polynomial([power * a for power, a in enumerate(law)][1:], x[:, :1])
            qpos.append(polynomial(law, x))
            qvel.append(slope * rate)
    return names, np.concatenate(qpos, 1), np.concatenate(qvel, 1)
