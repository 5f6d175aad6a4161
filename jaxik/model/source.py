"""What a model remembers of its file: where its meshes are, and how its skeleton was exported."""

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path

from jaxik._core.errors import JaxikError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """Plain data. A reader may add fields for its own writer in a subclass, whose `repr` must show all its content.

    Attributes:
        folder: Where the file is; empty for the working folder.
        packages: The folders that were given for ROS packages, by name.
        skeleton_up: For a rig from an animation file, the axis that is up by that format's custom; else None.
        uneven: The bones whose scale at rest is not uniform, or mirrors.
    """

    folder: str = ""
    packages: tuple[tuple[str, str], ...] = ()
    skeleton_up: str | None = None
    uneven: tuple[str, ...] = ()

    def locate(self, mesh: str) -> Path:
        """The local path that a `Shape.mesh` stands for, whether or not a file is there."""
        mesh = mesh.replace("\\", "/").removeprefix("file://")
        if match := re.fullmatch(r"(?:package://|model://|\$\(find +)([^/)]+)\)?/*(.*)", mesh):
            return self.package(match[1]) / match[2]
        return Path(self.folder, mesh)

    def package(self, name: str) -> Path:
        """The folder of a ROS package: as given, else above or beside the file, else on ROS's search paths."""
        if name in (given := dict(self.packages)):
            return Path(given[name])
        if found := next((folder for folder in self._candidates(name) if folder.is_dir()), None):
            return found
        raise JaxikError(
            f'the package "{name}" was not found; give its folder with packages={{"{name}": FOLDER}}, '
            f"or --package {name}=FOLDER"
        )

    def _candidates(self, name: str) -> Iterator[Path]:
        above = [Path(self.folder), *Path(self.folder).parents]
        for folder in above:
            manifest = folder / "package.xml"
            declared = manifest.read_text(errors="replace") if manifest.is_file() else ""
            if folder.name == name or re.search(rf"<name>\s*{re.escape(name)}\s*</name>", declared):
                yield folder
        yield from (folder / name for folder in above)
        for variable, inside in ("ROS_PACKAGE_PATH", ""), ("AMENT_PREFIX_PATH", "share"):
            for root in filter(None, os.environ.get(variable, "").split(os.pathsep)):
                yield Path(root) if Path(root).name == name else Path(root, inside, name)
