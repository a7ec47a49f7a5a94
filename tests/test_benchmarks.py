"""The benchmark scripts still run. Nothing here looks at a time."""

import importlib
import pkgutil
import sys

import pytest

import benchmarks
import libfs
from tests.making import write_classes

SCRIPTS = [
    module.name
    for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")
    if not module.ispkg and ".common." not in module.name and not module.name.endswith(".learners")
]


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        importlib.import_module(script).main()
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_loads_and_explains_itself(script, run, capsys):
    with pytest.raises(SystemExit) as stop:
        run(script, "--help")
    assert stop.value.code == 0
    assert f"python -m {script}" in " ".join(capsys.readouterr().out.split())


def test_the_episode_timings_run(run, tiny, tmp_path):
    write_classes(tmp_path / "set", dict.fromkeys("abcde", 20))
    libfs.extract(tmp_path / "set", tmp_path / "f.h5", library=tiny[0])
    assert "| baseline | plain SGD |" in run("benchmarks.speed.episodes", tmp_path / "f.h5", "--head", "baseline")
