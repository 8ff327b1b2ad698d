"""Imports go down the layers only."""

import ast
from pathlib import Path

import gpuclust

ROOT = Path(gpuclust.__file__).parent
LAYERS = [
    {"__main__", "__init__"},
    {"cli", "loading"},
    {"report"},
    {"hierarchy"},
    {"validity"},
    {"partitional", "density", "pairwise", "diagnostics"},
    {"fitting"},
    {"scans"},
    {"data"},
    {"io"},
    {"sharding"},
    {"backends"},
    {"progress", "exceptions"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imports():
    for path in ROOT.rglob("*.py"):
        importer = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((importer, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield importer, node.module.split(".")


def test_imports_go_down():
    ours = [(importer, name[1] if name[1:] else "__init__") for importer, name in imports() if name[0] == "gpuclust"]
    upward = [(importer, layer) for importer, layer in ours if DEPTH[layer] < DEPTH[importer[0]]]
    assert [
        pair for pair in upward if not (pair[0][0] in LAYERS[1] and pair[1] == "__init__")
    ] == []  # these use the public names


def test_only_the_backends_know_how_they_compute():
    users = {importer[0] for importer, name in imports() if name[0] in ("cupy", "numba", "llvmlite")}
    assert users == {"backends"}
