import csv
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import libfs
from libfs.extractors.catalog import BACKBONES, LIBRARIES
from tests.making import COLOURS, encoded, picture, write_classes


@pytest.fixture
def both(tiny):
    return ["--backbone", tiny[0], "--backbone", tiny[1]]


@pytest.fixture
def model(cli, photos, both):
    cli("fit", "photos", "-o", "m.model", *both)
    return "m.model"


def test_from_folders_to_a_csv(cli, photos, both, tiny, tmp_path):
    assert re.search(r"blue +4 +100%", cli("fit", "photos", "-o", "m.model", *both).out)
    unsorted = libfs.read_source(write_classes(tmp_path / "new", dict.fromkeys(COLOURS, 2), seed=1))
    (tmp_path / "out").mkdir()
    cli("predict", "m.model", "new", "-o", "out/p.csv")
    with open("out/p.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:3] == ["path", "label", "confidence"]
    assert [row["label"] for row in rows] == unsorted.labels
    assert all(os.path.samefile(f"out/{row['path']}", path) for row, path in zip(rows, unsorted.images))
    source = libfs.read_source(photos)
    expected = np.sort(libfs.FewShotClassifier(tiny).fit(source.images, source.labels).predict_proba(unsorted.images))
    np.testing.assert_allclose(
        [[float(r["runner_up_confidence"]), float(r["confidence"])] for r in rows], expected[:, -2:], atol=1e-6
    )


def test_a_feature_file_is_all_that_fit_needs(cli, model, photos, both, tmp_path, private_cache):
    expected = cli("predict", model, "photos").out
    assert "0 extracted, 12 already stored" in cli("extract", "photos", "-o", "f.h5", *both).err
    shutil.rmtree(photos)
    shutil.rmtree(private_cache)
    cli("fit", "f.h5", "-o", "again.model")
    assert (tmp_path / "again.model").read_bytes() == (tmp_path / model).read_bytes()
    assert cli("predict", "again.model", "f.h5").out == expected


def test_backbones_are_picked_from_a_feature_file_or_refused_by_name(cli, photos, both, tiny):
    cli("extract", "photos", "-o", "f.h5", *both)
    cli("extract", "f.h5", "-o", "one.h5", "--backbone", tiny[1])
    features, labels, (block,) = libfs.read_features("one.h5")
    assert np.array_equal(features, libfs.read_features("f.h5")[0][:, -block.width :])
    assert labels.tolist() == libfs.read_source(photos).labels
    error = cli("fit", "one.h5", "-o", "m", "--backbone", tiny[0], status=1).err
    assert "test_convnext" in error
    assert "test_resnet" in error


def test_features_of_different_precision_combine(cli, photos, both, tmp_path):
    cli("extract", "photos", "-o", "f.h5", "--precision", "bfloat16", *both)
    write_classes(tmp_path / "more", {"pink": 2})
    assert "14 images of 4 classes" in cli("fit", "f.h5", "more", "-o", "m", "--precision", "float32").out


def test_a_later_source_overrides_a_label(cli, photos, both, tmp_path):
    (tmp_path / "fix.csv").write_text("path,label\nphotos/red/0.png,pink\nphotos/red/1.png,\nphotos/gone.png,red\n")
    done = cli("fit", photos, "fix.csv", "-o", "m", *both)
    assert re.search(r"pink +1 .*\nred +3 ", done.out)
    assert "photos/red/0.png: red -> pink" in done.out
    assert "left out 1 images that have no label" in done.err
    assert "photos/gone.png (fix.csv, line 4): No such file" in done.err


def test_unreadable_images_are_named_and_counted(cli, model, photos):
    clean = cli("predict", model, "photos").out
    (photos / "blue/1a.jpg").write_bytes(encoded(picture(), "JPEG")[:-200])
    (photos / "green/empty.png").touch()
    done = cli("predict", model, "photos")
    assert done.out == clean
    assert all(text in done.err for text in ("blue/1a.jpg", "green/empty.png", "2 skipped"))
    assert (
        "no image in photos/green/empty.png is readable"
        in cli("predict", model, "photos/green/empty.png", "-o", "p.csv", status=1).err
    )
    assert not os.path.exists("p.csv")


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_odd_names_stay_usable_and_stay_text(cli, both, tmp_path):
    write_classes(tmp_path / "odd", {"=cmd()": 2, "[bold]": 2})
    assert "[bold]" in cli("fit", "odd", "-o", "m", *both).out
    shutil.copy("odd/=cmd()/0.png", os.fsdecode(b"\xe9.png"))
    cli("predict", "m", os.fsdecode(b"\xe9.png"), "-o", "p.csv")
    assert (tmp_path / "p.csv").read_bytes().splitlines()[1].startswith(b"\xe9.png,'=cmd(),")


def test_transduction_must_be_asked_for(cli, photos, both):
    cli("fit", "photos", "-o", "t", "--head", "transductive-mahalanobis", "--param", "beta=0.5", *both)
    assert "Add --transductive" in cli("predict", "t", "photos", status=1).err
    model, paths = libfs.load("t"), libfs.read_source(photos).images
    assert model.head_.beta == 0.5
    rows = cli("predict", "t", "photos", "--transductive").rows
    np.testing.assert_allclose([float(row["confidence"]) for row in rows], model.predict_proba(paths).max(1), atol=1e-6)
    cli("fit", "photos", "-o", "r", "--head", "ridge", *both)
    assert "ridge head is not transductive" in cli("predict", "r", "photos", "--transductive", status=1).err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit nowhere -o m", "nowhere does not exist"),
        ("fit photos/red -o m", "no labels"),
        ("fit photos -o no/m", "the folder no does not exist"),
        ("fit photos -o photos", "it is a folder"),
        ("fit photos -o m --head best", "unknown head 'best'"),
        ("fit photos -o m --head ridge --param alpha", "KEY=VALUE"),
        ("fit photos -o m --head ridge --param alpha=big", "alpha must be a positive number"),
        ("fit photos -o m --head ridge --param blocks=3", "blocks"),
        ("fit photos -o m --library huge", "unknown backbone or library"),
        ("extract photos --device tpu", "unknown device"),
        ("extract photos/red/0.png -o photos/red/0.png", "already reads"),
    ],
)
def test_a_mistake_gives_one_line_before_any_work(cli, photos, tiny, private_cache, command, message):
    done = cli(*command.split(), "--backbone", tiny[0], status=1)
    assert message in done.err
    assert (done.out, done.err.count("\n"), private_cache.exists()) == ("", 1, False)


def test_listings_name_everything(cli, model):
    assert all(name in cli("backbones").out for name in [*BACKBONES, *LIBRARIES])
    assert all(name in cli("heads").out for name in libfs.heads.HEADS)
    assert "test_resnet" in cli("cache").out


def test_the_demo_beats_chance_even_on_random_weights(cli, tiny):
    out = cli("demo", "--backbone", tiny[0]).out
    assert float(out.partition("Accuracy: ")[2].partition("%")[0]) > 20


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "libfs", "fit", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Example: libfs fit" in done.stdout
    assert "typer" in imported
    assert not imported & {"torch", "timm", "sklearn", "numpy"}
