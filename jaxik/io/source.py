"""What a model remembers of its file, for writing it back and for finding its meshes."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxik.errors import JaxikError
from jaxik.io.files import PathLike


@dataclasses.dataclass(frozen=True)
class Source:
    """A robot's file: its `format` ("urdf" or "mjcf"), `text` and `folder`, and the folders given for ROS packages."""

    format: str
    text: str
    folder: str
    packages: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def of(format: str, text: str, path: PathLike, packages: Mapping[str, PathLike] | None = None) -> "Source":
        """The record of the file at `path`, which stays true when the working folder changes."""
        folders = tuple(sorted((name, os.path.abspath(folder)) for name, folder in (packages or {}).items()))
        return Source(format, text, os.path.dirname(os.path.abspath(path)), folders)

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
