"""Having MuJoCo compile a file, whether or not its meshes and textures are there."""

import os
import re
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from jaxik._core.errors import FileError, quoted, require
from jaxik.io import files
from jaxik.io.mjcf.including import Texts
from jaxik.spatial import Pose, rotations

# `mujoco.MjModel` and the parts of a `mujoco.MjSpec`. MuJoCo is optional, so its classes cannot be named here.
MjModel = Any
MjSpec = Any

_POINT = 1e-4  # [m], the radius of the sphere that stands in for a mesh: above zero, with next to no inertia


class MeshFile(NamedTuple):
    """A mesh's file, from the model's folder. A vertex v in it lies at `pose.apply(scale * v)` in its geom's frame."""

    name: str
    scale: np.ndarray
    pose: Pose


class Compiled(NamedTuple):
    """A file's compiled `model`, in which a point stands in for each geom whose file was not read.

    Attributes:
        text: The XML with its includes written out.
        meshes: By geom index, the file that holds its shape.
        shapeless: The points for which no file does, with what they stand for.
        disabled: The flags of <option> that the file switches off.
        remarks: What is wrong for want of a file.
    """

    text: str
    model: MjModel
    meshes: dict[int, MeshFile]
    shapeless: dict[int, str]
    disabled: set[str]
    remarks: list[str]


def compiled(robot: Element, path: files.PathLike) -> Compiled:
    """Compile the root element of the file at `path`."""
    mujoco = require("mujoco", "mjcf")
    texts = Texts(robot, path)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # they are about dynamics
            return _compiled(mujoco, texts, Path(os.path.abspath(path)).parent)
    except (ValueError, mujoco.FatalError, mujoco.UnexpectedError) as error:
        cause = " ".join(str(error).split())
        line = re.search(r"\bline (\d+)", cause)
        place = texts.places[int(line[1]) - 1] if line and 0 < int(line[1]) <= len(texts.places) else (path, None)
        cause = re.sub(r",? \(?line \d+\)?", "", cause)
        raise FileError(f"MuJoCo refuses it: {cause}", *place) from None


def _compiled(mujoco: ModuleType, texts: Texts, folder: Path) -> Compiled:
    """MuJoCo reads only the meshes that give a body its mass, or a geom a shape that no `MeshFile` can."""
    spec = _specification(mujoco, texts, folder)
    meshes = {mesh.name: mesh for mesh in spec.meshes}
    present = {name for name, mesh in meshes.items() if not mesh.file or os.path.isfile(mesh.file)}
    surfaces = mujoco.mjtGeom.mjGEOM_MESH, mujoco.mjtGeom.mjGEOM_SDF
    geoms = [geom for geom in spec.geoms if geom.meshname in meshes or geom.hfieldname]
    named = [_mesh_file(meshes[g.meshname], folder) if g.meshname and g.type in surfaces else None for g in geoms]
    weighty = [bool(geom.meshname) and _adds_mass(mujoco, spec, geom) for geom in geoms]
    read = {g.meshname for g, file, heavy in zip(geoms, named, weighty, strict=True) if heavy or not file} & present

    remarks = []
    if unweighed := [geom for geom, heavy in zip(geoms, weighty, strict=True) if heavy and geom.meshname not in read]:
        bodies = quoted(sorted({geom.parent.name for geom in unweighed}))
        aligned = any(joint.type == mujoco.mjtJoint.mjJNT_FREE and _aligns(spec, joint) for joint in spec.joints)
        wrong = f"the masses of {bodies}, {'the frames that are aligned with them, ' * aligned}and the centre of mass"
        example = _from(folder, meshes[unweighed[0].meshname].file)
        remarks.append(f"meshes such as {example} are missing, so {wrong}, are wrong")
    points = [geom.meshname not in read for geom in geoms]
    kinds = ["the height fields" if geom.hfieldname else "the geoms that need a missing mesh" for geom in geoms]
    for geom in (geom for geom, point in zip(geoms, points, strict=True) if point):
        _make_point(mujoco, geom)
    for asset in [*(mesh for name, mesh in meshes.items() if name not in read), *spec.hfields]:
        spec.delete(asset)
    model = spec.compile()

    found = {}
    for geom, file, point in zip(geoms, named, points, strict=True):
        if file:
            # MuJoCo moves a mesh that it reads to its principal axes, and the geom with it.
            mesh = model.geom_dataid[geom.id]
            centred = Pose() if point else Pose(model.mesh_pos[mesh], model.mesh_quat[mesh])
            found[geom.id] = file._replace(pose=centred.inverse() @ file.pose)
    shapeless = {g.id: kind for g, kind, point in zip(geoms, kinds, points, strict=True) if point and g.id not in found}
    flags = mujoco.mjtDisableBit.__members__.items()
    disabled = {name.removeprefix("mjDSBL_").lower() for name, bit in flags if model.opt.disableflags & int(bit)}
    return Compiled(texts.main.lstrip(), model, found, shapeless, disabled, remarks)


def _specification(mujoco: ModuleType, texts: Texts, folder: Path) -> MjSpec:
    """The specification, less the search for muscles' length ranges, which is a simulation."""
    spec = mujoco.MjSpec.from_string(texts.main, include=texts.attached)
    spec.modelfiledir = f"{folder}{os.sep}"
    spec.compiler.LRopt.mode = mujoco.mjtLRMode.mjLRMODE_NONE
    return spec


def _mesh_file(mesh: MjSpec, folder: Path) -> MeshFile | None:
    """The file of a mesh, unless it has none, has one of MuJoCo's own format, or is sheared.

    MuJoCo puts a vertex v at S R^T (v - refpos), for the scale S and the rotation R of `refquat`. That is a scale D
    and then a rotation Q = S R^T D^-1 if D = R S R^T is diagonal, in which case Q = R^T.
    """
    turn = rotations.normalize(mesh.refquat)
    matrix = rotations.to_matrix(turn)
    stretch = matrix @ np.diag(mesh.scale) @ matrix.T
    scale = np.diag(stretch) if np.ptp(mesh.scale) else np.array(mesh.scale)
    sheared = abs(stretch - np.diag(scale)).max() > 1e-4 * abs(scale).max()  # beyond a quaternion of five digits
    if not mesh.file or mesh.file.lower().endswith(".msh") or sheared:
        return None
    return MeshFile(_from(folder, mesh.file), scale, Pose(mesh.refpos * scale, turn).inverse())


def _from(folder: Path, file: str) -> str:
    """A whole path as seen from the model's folder, if it leads through that."""
    return file.removeprefix(f"{folder.as_posix()}/")


def _adds_mass(mujoco: ModuleType, spec: MjSpec, geom: MjSpec) -> bool:
    compiler = getattr(geom, "compiler", spec.compiler)  # an attached model's own, where MuJoCo shows it
    rule = compiler.inertiafromgeom
    first, last = compiler.inertiagrouprange
    auto = rule == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO and not geom.parent.explicitinertial
    counted = (auto or rule == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE) and first <= geom.group <= last
    return counted and geom.parent.name != "world" and geom.mass != 0 and (geom.mass > 0 or geom.density > 0)


def _aligns(spec: MjSpec, joint: MjSpec) -> bool:
    """Whether a free joint moves its body's frame to the principal axes: its `align` is 0, 1, or 2 for "auto"."""
    return bool(spec.compiler.alignfree if int(joint.align) == 2 else int(joint.align))


def _make_point(mujoco: ModuleType, geom: MjSpec) -> None:
    """Make `geom` a point, with its mass if that is stated."""
    geom.type = mujoco.mjtGeom.mjGEOM_SPHERE
    geom.size = [_POINT, 0, 0]
    geom.meshname = ""
    geom.hfieldname = ""
    geom.group = geom.group if geom.mass > 0 else -1  # which is in no `inertiagrouprange`
