"""Imports run one way."""

import ast
from pathlib import Path

import pytest

import libfs

ROOT = Path(__file__).parents[1]
SHARED = ["__version__", "errors", "_support", "blocks"]
# Each part may import only those before it.
ORDER = [
    *SHARED,
    "cache",
    "extractors",
    "heads",
    "data",
    "features",
    "episodes",
    "training",
    "model",
    "labelling",
    "experiments",
    "cli",
]
INDEPENDENT = ["cache", "extractors", "heads"]


def imported_by(place):
    for path in (ROOT / place).rglob("*.py") if (ROOT / place).is_dir() else [ROOT / place]:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, path
                yield from ((path.name, f"{node.module}.{alias.name}") for alias in node.names)


PARTS = [path for path in sorted((ROOT / "libfs").iterdir()) if path.name[0] not in "_." and path.name != "py.typed"]


@pytest.mark.parametrize("path", PARTS, ids=lambda path: path.stem)
def test_a_part_imports_only_the_parts_before_it(path):
    allowed = {path.stem, *(SHARED if path.stem in INDEPENDENT else ORDER[: ORDER.index(path.stem)])}
    if path.stem == "cli":
        allowed |= {"libfs", *libfs.__all__}
    inside = [(file, name.split(".")[:2]) for file, name in imported_by(path) if name.split(".")[0] == "libfs"]
    assert inside or path.is_file()  # a package always imports some of libfs, so finding nothing means a broken search
    assert [(file, name) for file, name in inside if name[-1] not in allowed] == []


@pytest.mark.parametrize(
    ("folder", "foreign"),
    [
        ("cache", ("torch", "PIL", "sklearn")),
        ("extractors", ("h5py", "sklearn")),
        ("libfs", ("h5py", "benchmarks", "tests")),
    ],
)
def test_a_layer_knows_nothing_of_the_others_tools(folder, foreign):
    assert [(file, name) for file, name in imported_by(folder) if name.split(".")[0] in foreign] == []
