"""Every public name has a docstring, and every example in one runs."""

import doctest
import importlib
import inspect
import pkgutil

import numpy as np
import pytest
from PIL import Image

import libfs
from libfs.extractors import catalog, naming
from tests.making import COLOURS, picture, write_classes

MODULES = [module.name for module in pkgutil.walk_packages(libfs.__path__, "libfs.") if "__main__" not in module.name]
EXAMPLES = [
    example
    for name in MODULES
    for example in doctest.DocTestFinder().find(importlib.import_module(name))
    if example.examples
]
PUBLIC = {name: getattr(libfs, name) for name in libfs.__all__ if name != "heads"}
PUBLIC |= {"make": libfs.heads.make, "Head": libfs.heads.Head, **libfs.heads.HEADS}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_the_example_runs(example, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in catalog.LIBRARIES:
        monkeypatch.setitem(catalog.LIBRARIES, name, naming.describe(tiny[0]))
    write_classes(tmp_path / "labelled", dict.fromkeys(COLOURS, 4))
    (tmp_path / "unsorted").mkdir()
    for number, label in enumerate(sorted(COLOURS)):
        picture(50 + number, colour=COLOURS[label]).save(f"unsorted/{number}.png")
    example.globs |= {"libfs": libfs, "np": np, "Image": Image}
    report = []
    assert doctest.DocTestRunner().run(example, out=report.append).failed == 0, "".join(report)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example_and_documented_methods(name):
    public = PUBLIC[name]
    if isinstance(public, type) and issubclass(public, Exception):
        assert public.__doc__
        return
    assert ">>>" in public.__doc__
    if inspect.isfunction(public):
        assert [name for name in inspect.signature(public).parameters if name not in public.__doc__] == []
    else:
        methods = [member for name, member in vars(public).items() if inspect.isfunction(member) and name[0] != "_"]
        assert [method.__name__ for method in methods if not inspect.getdoc(method)] == []
