"""Having MuJoCo compile a file, whether or not its meshes and textures are there."""

import math
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from jaxik._core.errors import FileError, quoted, require
from jaxik.io import files, xml

# MuJoCo refuses a moving body without mass, so each gets at least this much [kg], which stands for none.
LEAST_MASS = 1e-12


class Compiled(NamedTuple):
    """A file's compiled `model`, in which a point stands in for each geom that is made from a file.

    Attributes:
        text: The XML with its includes written out.
        meshes: By geom index, the specification of the mesh that a point stands in for, and its path; None for a geom
            that no `Shape` can hold.
        whole: The model with its meshes if it needs and has them, else `model`: the source of masses.
    """

    text: str
    model: Any
    meshes: dict[int, tuple[Any, str] | None]
    whole: Any


def compiled(robot: Any, path: files.PathLike) -> Compiled:
    """Compile the root element of the file at `path`."""
    mujoco = require("mujoco", "mjcf")
    folder = Path(os.path.abspath(path)).parent
    robot[:] = list(_included(robot, [Path(path)], folder, []))
    files.check_count(_parts(robot), 10 * files.MAX_LINKS, "elements, with their replicas")
    places = [(getattr(element, "path", path), element.line) for element in robot.iter()]
    for element in robot.iter():  # one element a line, so that MuJoCo's line numbers index `places`
        element.text = "\n" if len(element) else None
        element.tail = "\n"
    for element in robot.iter():
        for last in element[-1:]:
            last.tail = None
    text = ElementTree.tostring(robot, "unicode")
    try:
        spec = _lenient(mujoco, text, folder)
        geoms = {i: geom for i, geom in enumerate(spec.geoms) if geom.meshname or geom.hfieldname}
        assets = _lenient(mujoco, text, folder)
        paths = {mesh.name: _mesh_path(assets, mesh) for mesh in assets.meshes}
        weighty = [geom for geom in geoms.values() if geom.meshname and _adds_mass(mujoco, spec, geom)]
        unweighed = sorted({geom.parent.name for geom in weighty})
        absent = [name for name in paths.values() if name and not (folder / name).is_file()]
        fitted = any(geom.meshname and geom.type != mujoco.mjtGeom.mjGEOM_MESH for geom in geoms.values())
        whole = _compile(assets) if (weighty or fitted) and not absent else None
        stand_ins = [(geom, _stand_in(mujoco, geom)) for geom in geoms.values()]
        for asset in [*spec.meshes, *spec.hfields]:
            spec.delete(asset)
        model = _compile(spec)
    except (ValueError, mujoco.FatalError, mujoco.UnexpectedError) as error:
        cause = " ".join(str(error).split())
        line = re.search(r",? \(?line (\d+)\)?", str(error))
        place = places[int(line[1]) - 1] if line and 0 < int(line[1]) <= len(places) else (path, None)
        raise FileError(f"MuJoCo refuses it: {cause.replace(line[0], '') if line else cause}", *place) from None
    if absent and unweighed:
        wrong = f"so the masses of {quoted(unweighed)}, and the centre of mass, are wrong"
        files.warn(path, f"meshes such as {absent[0]} are missing, {wrong}")
    meshes = {g.id: (assets.mesh(name), paths[name]) if paths.get(name) else None for g, name in stand_ins}
    return Compiled(text, model, meshes, whole or model)


def _included(parent: Any, chain: list[Path], folder: Path, seen: list[Path], depth: int = 0) -> Iterator[Any]:
    """The children of `parent`, with the content of each <include> in its place; `chain` is the files that are open."""
    files.check_count(depth, files.MAX_NESTING, "levels of elements and includes")
    for element in parent:
        if not isinstance(element.tag, str):
            continue
        element.path = chain[-1]
        if element.tag == "include" or (element.tag == "model" and "file" in element.attrib):
            name = element.get("file", "").replace("\\", "/")
            target = (
                folder / name if element.tag == "include" and (folder / name).is_file() else chain[-1].parent / name
            )
            if not target.is_file():
                raise FileError(f'the included file "{name}" was not found', chain[-1], element.line)
            if any(target.samefile(above) for above in chain):
                raise FileError(f'"{name}" includes itself; break the cycle', chain[-1], element.line)
            seen.append(target)
            files.check_count(len(seen), files.MAX_INCLUDES, "includes")
            files.check_count(sum(map(os.path.getsize, seen)), files.MAX_DESCRIPTION_BYTES, "included bytes")
            content = xml.parse(files.read_text(target), target)
            children = list(_included(content, [*chain, target], folder, seen, depth + 1))
            if element.tag == "include":
                yield from children
                continue
            element.set("file", os.path.abspath(target))
        element[:] = list(_included(element, chain, folder, seen, depth + 1))
        yield element


def _parts(element: Any) -> int:
    """How many elements this one stands for, since replicates and composites multiply theirs."""
    counts = [int(word) for word in element.get("count", "").split()[:3] if word.isdecimal() and len(word) < 20]
    return math.prod(counts) * (1 + sum(map(_parts, element)))


def _lenient(mujoco: Any, text: str, folder: Path) -> Any:
    """The specification, less what only rendering and simulation need."""
    spec = mujoco.MjSpec.from_string(text)
    spec.modelfiledir = f"{folder}{os.sep}"
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    for asset in [*spec.textures, *spec.skins]:
        spec.delete(asset)
    for mesh in spec.meshes:
        mesh.name = mesh.name or Path(mesh.file).stem
    compiler = spec.compiler
    compiler.boundmass = max(compiler.boundmass, LEAST_MASS)
    compiler.boundinertia = max(compiler.boundinertia, 1e-12)
    compiler.balanceinertia = True
    compiler.fusestatic = False
    compiler.discardvisual = False
    compiler.LRopt.mode = mujoco.mjtLRMode.mjLRMODE_NONE
    return spec


def _compile(spec: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # they are about dynamics
        return spec.compile()


def _mesh_path(spec: Any, mesh: Any) -> str:
    name = mesh.file.replace("\\", "/")
    return name and Path(spec.meshdir, Path(name).name if spec.strippath else name).as_posix()


def _adds_mass(mujoco: Any, spec: Any, geom: Any) -> bool:
    rule = spec.compiler.inertiafromgeom
    first, last = spec.compiler.inertiagrouprange
    auto = rule == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO and not geom.parent.explicitinertial
    counted = (auto or rule == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE) and first <= geom.group <= last
    return counted and geom.parent.name != "world" and geom.mass != 0 and (geom.mass > 0 or geom.density > 0)


def _stand_in(mujoco: Any, geom: Any) -> str:
    """Make `geom` a point, with its mass if that is stated, and give the name of the mesh that it was."""
    name = geom.meshname if geom.type == mujoco.mjtGeom.mjGEOM_MESH else ""
    geom.type = mujoco.mjtGeom.mjGEOM_SPHERE
    geom.size = [1e-4, 0, 0]
    geom.meshname = ""
    geom.hfieldname = ""
    geom.density = 0
    return name
