"""What a model remembers of its file: where its meshes are, and how its skeleton was exported."""

import contextlib
import dataclasses
import itertools
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from jaxik._core.errors import JaxikError

_MOST_FOLDERS = 5_000  # to look into for a package: more than a large workspace has, and quick if the root is a home


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """Plain data. A reader may add fields for its own writer in a subclass, whose `repr` must show all its content.

    Attributes:
        folder: Where the file is; empty for the working folder.
        packages: The folders that were given for ROS packages, by name.
        skeleton_up: For a rig from an animation file, the axis that is up by that format's custom; else None.
        uneven: The bones whose scale at rest differs in size between axes.
    """

    folder: str = ""
    packages: tuple[tuple[str, str], ...] = ()
    skeleton_up: str | None = None
    uneven: tuple[str, ...] = ()

    def with_locked(self, values: Mapping[str, tuple[float, ...]]) -> Self:
        """The record after joints were locked at `values`, for a format that needs them later."""
        return self

    def locate(self, mesh: str) -> Path:
        """The local path that a `Shape.mesh` stands for, whether or not a file is there.

        Escapes such as `%20` are decoded, unless a file is named with them.
        """
        name = re.sub(r"^file://(localhost(?=/))?", "", mesh.replace("\\", "/"))
        folder = Path(self.folder)
        if match := re.fullmatch(r"(?:package://|model://|\$\(find +)([^/)]+)\)?/*(.*)", name):
            folder = self.package(match[1])
            name = match[2]
        return folder / (name if os.path.exists(folder / name) else urllib.parse.unquote(name))

    def package(self, name: str) -> Path:
        """The folder of a ROS package: as given, else around the file, else on ROS's search paths."""
        if name in (given := dict(self.packages)):
            return Path(given[name])
        if found := next(filter(os.path.isdir, self._candidates(name)), None):
            return found
        raise JaxikError(
            f'the package "{name}" was not found; give its folder with packages={{"{name}": FOLDER}}, '
            f"or --package {name}=FOLDER"
        )

    def _candidates(self, name: str) -> Iterator[Path]:
        above = [Path(self.folder), *Path(self.folder).parents]
        yield from (folder for folder in above if _declared(folder) == name)
        yield from (folder for folder in above if folder.name == name)
        # A repository often has the name of one of the packages in it.
        yield from (folder / name / name for folder in above if _declared(folder / name / name) == name)
        yield from (folder / name for folder in above)
        for variable, inside in ("ROS_PACKAGE_PATH", ""), ("AMENT_PREFIX_PATH", "share"):
            for root in map(Path, filter(None, os.environ.get(variable, "").split(os.pathsep))):
                yield from _crawled(root / inside, name)
                yield root if root.name == name else root / inside / name
        # The workspace is the nearest `src` above the file, or else the folder that holds the file's own package.
        workspaces = [folder for folder in above if folder.name == "src"]
        workspaces += [folder.parent for folder in above if _declared(folder)]
        for workspace in workspaces[:1]:
            yield from _crawled(workspace, name)


def _declared(folder: Path) -> str | None:
    """The name in a folder's `package.xml`."""
    if not os.path.isfile(manifest := folder / "package.xml"):
        return None
    match = re.search(r"<name>\s*([^<\s]+)", re.sub(r"(?s)<!--.*?-->", "", manifest.read_text(errors="replace")))
    return match[1] if match else None


def _crawled(root: Path, name: str) -> Iterator[Path]:
    """The packages of this name in or below `root`, nearest first, whatever their folders are called.

    As in ROS, the search enters no package, no hidden folder, and none that is marked to be ignored.
    """
    folders = [root]
    for folder in itertools.islice(folders, _MOST_FOLDERS):
        if any(os.path.exists(folder / f"{tool}_IGNORE") for tool in ("CATKIN", "COLCON", "AMENT")):
            continue
        if (declared := _declared(folder)) == name:
            yield folder
        elif not declared:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                folders += sorted(Path(entry) for entry in entries if entry.is_dir() and entry.name[0] != ".")
