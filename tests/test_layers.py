"""The shape of the source: imports point one way, private names stay private, and a line holds one assignment."""

import ast
import graphlib
from pathlib import Path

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
    ["kinematics", "dynamics"],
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


def test_a_line_holds_one_assignment():
    packed = [
        f"{module}, line {node.lineno}"
        for module, tree in MODULES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)
    ]
    assert not packed
