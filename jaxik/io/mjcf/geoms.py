"""Geoms as shapes, and which of their bodies collide."""

import itertools

import numpy as np

from jaxik.io.mjcf.compiling import Compiled, MjModel
from jaxik.io.mjcf.names import Names
from jaxik.model import Shape
from jaxik.model.contacts import ContactFilter
from jaxik.spatial import Pose, rotations

# MuJoCo's `mjtGeom`, by value. The first two are a plane and a height field.
SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH, SDF = range(2, 9)


def colliding(m: MjModel) -> np.ndarray:
    """Whether each geom (geoms,) can touch anything: by its masks, or as one of a <pair>."""
    return (m.geom_contype != 0) | (m.geom_conaffinity != 0) | np.isin(range(m.ngeom), [m.pair_geom1, m.pair_geom2])


def shape(whole: Compiled, geom: int, role: str) -> Shape | None:
    """The shape of a geom, if one can hold it. An ellipsoid becomes the capsule around it."""
    m = whole.model
    kind = m.geom_type[geom]
    size = m.geom_size[geom]
    pos = m.geom_pos[geom]
    quat = m.geom_quat[geom]
    if file := whole.meshes.get(geom):
        pose = Pose(pos, quat) @ file.pose
        return Shape("mesh", file.scale, pose.pos, pose.quat, role, file.name)
    if geom in whole.shapeless:
        return None
    if kind in (MESH, SDF):
        mesh = m.geom_dataid[geom]
        vertices = m.mesh_vert[m.mesh_vertadr[mesh] :][: m.mesh_vertnum[mesh]]
        faces = m.mesh_face[m.mesh_faceadr[mesh] :][: m.mesh_facenum[mesh]]
        return Shape("mesh", (1, 1, 1), pos, quat, role, vertices=vertices, faces=faces)
    if kind == ELLIPSOID:
        _, radius, reach = np.sort(size)
        quat = rotations.multiply(quat, rotations.between([0, 0, 1], np.eye(3)[size.argmax()]))
        return Shape("capsule", (radius, 2 * (reach - radius)), pos, quat, role)
    rod = (size[0], 2 * size[1])
    solids = {
        SPHERE: ("sphere", size[:1]),
        CAPSULE: ("capsule", rod),
        CYLINDER: ("cylinder", rod),
        BOX: ("box", 2 * size),
    }
    return Shape(*solids[kind], pos, quat, role) if kind in solids else None


def filters(m: MjModel, names: Names) -> tuple[ContactFilter, ...]:
    """What <pair>, <exclude> and the geoms' masks say of the bodies, if anything. As in MuJoCo, a pair wins.

    Two bodies are checked, with all their shapes, if any geom of one may touch any geom of the other.
    """
    paired = {frozenset(ends) for ends in m.geom_bodyid[np.column_stack([m.pair_geom1, m.pair_geom2])].tolist()}
    excluded = {frozenset(divmod(signature, 2**16)) for signature in m.exclude_signature.tolist()} - paired
    masks: dict[int, tuple[int, int]] = {}
    for geom in np.flatnonzero(colliding(m)):
        body = int(m.geom_bodyid[geom])
        contype, affinity = masks.get(body, (0, 0))
        masks[body] = contype | int(m.geom_contype[geom]), affinity | int(m.geom_conaffinity[geom])
    kinds = itertools.combinations_with_replacement(set(masks.values()), 2)
    selective = any(not (a[0] & b[1] or b[0] & a[1]) for a, b in kinds)

    def named(pairs: set[frozenset[int]]) -> tuple[tuple[str, str], ...]:
        return tuple(sorted((names.bodies[min(pair)], names.bodies[max(pair)]) for pair in pairs))

    listed = tuple((names.bodies[body], *mask) for body, mask in masks.items() if selective)
    return (ContactFilter(named(excluded), named(paired), (), listed),) if excluded or paired or listed else ()
