"""The shape of the source: imports point one way, private names stay private, and a line holds one assignment."""

import ast
import graphlib
from pathlib import Path

import pytest

import jaxik

ROOT = Path(jaxik.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in ROOT.rglob("*.py")
    if path.parent != ROOT
}
LAYERS = [
    ["_core"],
    ["lanes", "spatial"],
    ["qp"],
    ["model"],
    ["kinematics"],
    ["dynamics"],
    ["tasks", "robots"],
    ["solver"],
    ["collision"],
    ["trajectory", "tracking", "calibration", "rigs"],
    ["character"],
    ["io"],
    ["viz"],
    ["cli"],
]


def package(module):
    return f"{module}.".split(".")[1]


def imports(module):
    """The modules of jaxik that it imports anywhere, in functions and for type checking too."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.split(".")[0] == "jaxik")
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "jaxik":
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def test_imports_point_down():
    height = {name: i for i, layer in enumerate(LAYERS) for name in layer}
    wrong = [
        f"{module} imports {other}"
        for module in MODULES
        for other in imports(module)
        if package(module) not in ("cli", package(other))
        and height.get(package(other), len(LAYERS)) >= height[package(module)]
    ]
    assert not wrong


def test_no_imports_form_a_cycle():
    graph = {module: set(imports(module)) - {module} for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(MODULES)


def top_level_imports(folder):
    """The first part of every name that the files of this folder of the repository import."""
    for path in (Path(__file__).parents[1] / folder).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                yield from (name.split(".")[0] for name in names)


def test_tests_and_benchmarks_share_only_the_judges():
    root = Path(__file__).parents[1]
    folders = {"tests", "benchmarks", "judges"}
    homes = {path.stem: folder for folder in ("tests", "benchmarks") for path in (root / folder).glob("*.py")}
    homes |= {folder: folder for folder in folders}
    used = {(folder, homes.get(name, folder)) for folder in folders for name in top_level_imports(folder)}
    assert {(a, b) for a, b in used if a != b} == {("tests", "judges"), ("benchmarks", "judges")}


def defined(body):
    """The names that the statements of a module or a class define."""
    for node in body:
        targets = getattr(node, "targets", [getattr(node, "target", node)])
        yield from (getattr(target, "id", getattr(target, "name", "")) for target in targets)


def members(tree):
    """The names that a module's classes define, in their bodies or on `self`."""
    for cls in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        yield from defined(cls.body)
        yield from (x.attr for x in ast.walk(cls) if isinstance(x, ast.Attribute) and isinstance(x.ctx, ast.Store))


def foreign_private_names(modules):
    """The private names of other packages that each module imports or uses.

    An object's class is not known here, so a member passes if any class of the module's own package has one of that
    name. A subclass may use what it inherits, through `self` or `super()`.
    """
    everywhere = {name for tree in modules.values() for name in (*defined(tree.body), *members(tree))}
    foreign = {package(module): set(everywhere) for module in modules}
    for module, tree in modules.items():
        foreign[package(module)] -= set(members(tree))
    for module, tree in modules.items():
        for node in ast.walk(tree):
            names = set()
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxik."):
                names = {alias.name for alias in node.names if package(node.module) != package(module)}
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "super()"):
                names = {node.attr} & foreign[package(module)]
            elif isinstance(node, ast.Call):
                names = {keyword.arg for keyword in node.keywords}
                if ast.unparse(node.func) == "getattr" and isinstance(node.args[1], ast.Constant):
                    names.add(node.args[1].value)
                names &= foreign[package(module)]
            yield from ((module, name) for name in names if name.startswith("_") and not name.endswith("__"))


def test_no_package_reads_the_private_names_of_another():
    assert not set(foreign_private_names(MODULES))


@pytest.mark.parametrize(
    "line", ["from jaxik.a.b import _x", "thing._x", "b._x()", "replace(thing, _x=1)", "getattr(thing, '_x')"]
)
def test_a_read_of_a_private_name_is_found(line):
    owner = {"jaxik.a.b": ast.parse("class Thing:\n    _x: int")}
    assert list(foreign_private_names(owner | {"jaxik.c.d": ast.parse(line)})) == [("jaxik.c.d", "_x")]
    assert not list(foreign_private_names(owner | {"jaxik.a.e": ast.parse(line)}))


def test_a_line_holds_one_assignment():
    packed = [
        f"{module}, line {node.lineno}"
        for module, tree in MODULES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)
    ]
    assert not packed
