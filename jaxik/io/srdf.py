"""SRDF, MoveIt's companion to a URDF: the pairs of links that need no collision check."""

from jaxik._core.errors import FileError
from jaxik.io import files, xml


def load_srdf(path: files.PathLike) -> list[tuple[str, str]]:
    """The pairs of links whose collisions an SRDF disables, for `Body.from_model(model, ignore=...)`."""
    robot = xml.parse(files.read_text(path), path)
    if robot.tag != "robot" or robot.find("link") is not None:
        raise FileError("this is no SRDF, which is a <robot> that lists <disable_collisions>", path, robot.line)
    listed: dict[str, list[tuple[str, str]]] = {"disable_collisions": [], "enable_collisions": []}
    for element in robot:
        if element.tag in listed:
            if not (element.get("link1") and element.get("link2")):
                raise FileError(f"<{element.tag}> needs both link1 and link2", path, element.line)
            listed[element.tag].append((element.get("link1"), element.get("link2")))
        elif element.tag == "disable_default_collisions":
            files.warn(path, f'"{element.get("link")}" is still checked; list its pairs as <disable_collisions>')
        elif str(element.tag).startswith("xacro:"):
            raise FileError(f"<{element.tag}> is an unexpanded macro; run xacro on the file first", path, element.line)
    enabled = set(map(frozenset, listed["enable_collisions"]))
    return [pair for pair in listed["disable_collisions"] if frozenset(pair) not in enabled]
