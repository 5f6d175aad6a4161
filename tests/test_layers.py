"""Imports point one way."""

import ast
from pathlib import Path

import jaxik

LAYERS = [
    ["errors", "progress", "display", "compiled"],
    ["arguments"],
    ["pytrees", "batches", "chance"],
    ["lanes", "spatial"],
    ["model"],
    ["kinematics"],
    ["tasks", "robots"],
    ["solver"],
    ["collision"],
    ["character", "trajectory", "tracking", "calibration", "rigs", "streaming", "sharding", "caching"],
    ["io"],
    ["viz"],
    ["cli"],
]


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (f"{name}.".split(".")[1] for name in names if name.split(".")[0] == "jaxik")


def test_imports_point_down():
    root, height = Path(jaxik.__file__).parent, {name: i for i, layer in enumerate(LAYERS) for name in layer}
    wrong = [
        f"{path.relative_to(root)} imports {package or 'jaxik'}"
        for path in root.rglob("*.py")
        if (own := path.relative_to(root).parts[0].removesuffix(".py")) not in ("__init__", "__main__", "cli")
        for package in imported_packages(path)
        if package != own and height.get(package, len(LAYERS)) >= height[own]
    ]
    assert not wrong
