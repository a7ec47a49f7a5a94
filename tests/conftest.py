import csv
import io
import os
from typing import NamedTuple

import pytest

from libfs.cli import main
from tests.making import random_weights, write_classes

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBFS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Two very small backbones with seeded random weights, as users name local files."""
    folder = tmp_path_factory.mktemp("weights")
    names = ["test_resnet.r160_in1k", "test_convnext.r160_in1k"]
    return [f"{name}={random_weights(name, folder / f'{i}.safetensors')}" for i, name in enumerate(names)]


@pytest.fixture
def photos(tmp_path):
    """A folder of three colour classes with four images each."""
    return write_classes(tmp_path / "photos", {"blue": 4, "green": 4, "red": 4})


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, from `tmp_path`. It must end with `status`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        outcome = Outcome(stop.value.code, *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run
