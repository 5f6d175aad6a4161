"""An MJCF with all that it includes and attaches, as texts for MuJoCo that name no other model's file."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from jaxik._core.errors import FileError
from jaxik.io import files, xml

# MuJoCo refuses a moving body without mass, so each gets at least this much [kg, kg m^2], which stands for none.
LEAST_MASS = 1e-12


class Texts:
    """The texts of a model, read as every other file is and within the same limits.

    Attributes:
        main: The model's XML, with its includes written out and the whole path of each mesh.
        attached: The same for the models that it can attach, by the names that stand for their files.
        places: For each line of those texts, the file and the line that it came from. No two texts share a line.
    """

    def __init__(self, root: Element, path: files.PathLike) -> None:
        self.attached: dict[str, bytes] = {}
        self.places: list[tuple[files.PathLike, int | None]] = []
        self._sizes: list[int] = []
        self._parts = 0
        self.main = self._text(root, [Path(path)], 0)

    def _text(self, root: Element, chain: list[Path], depth: int) -> str:
        """One model as text. `chain` is the files that are open, with its own last."""
        folder = Path(os.path.abspath(chain[-1])).parent
        root[:] = list(self._expanded(root, chain, folder, depth))
        _strip(root)
        self._parts += _count(root)
        files.check_count(self._parts, 10 * files.MAX_LINKS, "elements, with their replicas")
        settings = _compiler_settings(root)
        for mesh in root.iterfind("asset/mesh[@file]"):
            _locate(mesh, settings, folder)
        ElementTree.SubElement(root, "compiler", _lenient(settings))

        margin = "\n" * len(self.places)
        for element in root.iter():  # one element a line, so that MuJoCo's line numbers index `places`
            self.places.append((xml.path(element) or chain[-1], xml.line(element)))
            element.text = "\n" if len(element) else None
            element.tail = "\n"
        for element in root.iter():
            for last in element[-1:]:
                last.tail = None
        return margin + ElementTree.tostring(root, "unicode")

    def _expanded(self, parent: Element, chain: list[Path], folder: Path, depth: int) -> Iterator[Element]:
        """The children of `parent`, with the content of each <include> in its place."""
        files.check_count(depth, files.MAX_NESTING, "levels of elements and includes")
        for element in xml.tags(parent):
            if element.tag == "include":
                target, content = self._open(element, chain, [folder, chain[-1].parent])
                yield from self._expanded(content, [*chain, target], folder, depth + 1)
                continue
            if element.tag == "model" and "file" in element.attrib:
                target, content = self._open(element, chain, [chain[-1].parent, folder])
                name = os.path.abspath(target)
                if content.tag == "mujoco":
                    text = self._text(content, [*chain, target], depth + 1)
                    name = f"jaxik_attached_{len(self.attached)}.xml"
                    self.attached[name] = text.encode(errors="replace")
                element.set("file", name)
            element[:] = list(self._expanded(element, chain, folder, depth + 1))
            yield element

    def _open(self, element: Element, chain: list[Path], folders: list[Path]) -> tuple[Path, Element]:
        """The file that an element names, in the first of `folders` that has it, and its root."""
        name = element.get("file", "").replace("\\", "/")
        target = next((folder / name for folder in folders if os.path.isfile(folder / name)), None)
        if target is None:
            raise FileError(f'the included file "{name}" was not found', chain[-1], xml.line(element))
        if any(target.samefile(above) for above in chain):
            raise FileError(f'"{name}" includes itself; break the cycle', chain[-1], xml.line(element))
        self._sizes.append(os.path.getsize(target))
        files.check_count(len(self._sizes), files.MAX_INCLUDES, "includes")
        files.check_count(sum(self._sizes), files.MAX_DESCRIPTION_BYTES, "included bytes")
        return target, xml.parse(files.read_text(target), target)


def _strip(root: Element) -> None:
    """Remove the textures, skins and sensors, which need files or plugins and say nothing of the robot."""
    for element in list(root.iter()):
        element[:] = [child for child in element if child.tag not in ("texture", "layer", "skin", "sensor")]
        element.attrib.pop("texture", None)


def _count(element: Element) -> int:
    """How many elements this one stands for, since replicates and composites multiply theirs."""
    counts = [int(word) for word in element.get("count", "").split()[:3] if word.isdecimal() and len(word) < 20]
    return math.prod(counts) * (1 + sum(map(_count, element)))


def _compiler_settings(root: Element) -> dict[str, str]:
    """The attributes of all <compiler> elements, of which the last counts."""
    settings: dict[str, str] = {}
    for compiler in root.iterfind("compiler"):
        settings |= {"meshdir": compiler.attrib["assetdir"]} if "assetdir" in compiler.attrib else {}
        settings |= compiler.attrib
    return settings


def _locate(mesh: Element, settings: dict[str, str], folder: Path) -> None:
    """Give a <mesh> a name and its whole path: in the model's mesh folder, or else from the file that it stands in."""
    name = mesh.attrib["file"].replace("\\", "/")
    name = Path(name).name if settings.get("strippath") == "true" else name
    meshdir = settings.get("meshdir", "").replace("\\", "/")
    own = Path(os.path.abspath(xml.path(mesh))).parent
    paths = [folder / meshdir / name, *([own / name, own / meshdir / name] if own != folder else [])]
    if name:
        mesh.set("file", next(filter(os.path.isfile, paths), paths[0]).as_posix())
        mesh.set("name", mesh.get("name") or Path(name).stem)


def _lenient(settings: dict[str, str]) -> dict[str, str]:
    """Compiler settings that keep every body and geom, and accept what only a simulation would suffer from."""
    lenient = {"balanceinertia": "true", "fusestatic": "false", "discardvisual": "false", "strippath": "false"}
    for bound in "boundmass", "boundinertia":
        with contextlib.suppress(ValueError):  # MuJoCo will say what is wrong with it
            lenient[bound] = repr(max(float(settings.get(bound, 0)), LEAST_MASS))
    return lenient
