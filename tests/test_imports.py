"""Imports run one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHARED = ("libfs.errors", "libfs.atomic", "libfs.blocks", "libfs.streams", "libfs.array_file")
ALLOWED = {
    "cache": ("libfs.cache", *SHARED),
    "extractors": ("libfs.extractors", *SHARED),
    "libfs/heads": ("libfs.heads", "libfs.training.head", *SHARED),
}


def imported_by(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path.name, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("folder", ALLOWED)
def test_a_layer_imports_only_itself_and_the_shared_modules(folder):
    own = [(file, name) for file, name in imported_by(folder) if name.startswith("libfs")]
    assert own
    assert [(file, name) for file, name in own if not name.startswith(ALLOWED[folder])] == []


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
