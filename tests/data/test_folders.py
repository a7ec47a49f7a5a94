"""What a folder holds beside plain images in plain class folders."""

import os

import pytest

import libfs
from libfs.data.twins import find_twins
from tests.making import encoded, picture


def test_files_that_are_not_read_are_counted_by_kind(cli, photos, tiny):
    (photos / "raw").mkdir()
    for name in ("raw/1.DNG", "raw/2.dng"):
        (photos / name).write_bytes(encoded(picture(), "TIFF"))
    (photos / "red/.4.png.icloud").touch()
    (photos / "red/no-extension").write_bytes(encoded(picture(1), "JPEG"))
    (photos / "red/wavelets.jp2").write_bytes(encoded(picture(2), "JPEG2000"))
    done = cli("fit", "photos", "-o", "m", "--backbone", tiny[0])
    assert "on 14 images of 3 classes" in done.out
    summary = done.err.splitlines()[-1]
    assert all(part in summary for part in (".dng files (2)", ".icloud files", "the folder photos/raw"))


@pytest.mark.parametrize("name", ["#recycle", "@Recycle", "@Recently-Snapshot", "$RECYCLE.BIN"])
def test_a_system_folder_is_no_class(photos, name):
    (photos / "red").rename(photos / name)
    with pytest.warns(libfs.LibfsWarning, match="system folders"):
        assert set(libfs.read_source(photos).labels) == {"blue", "green"}


def test_an_unreadable_subfolder_is_named_and_skipped(photos, monkeypatch):
    scandir = os.scandir

    def refusing(path):
        if str(path).endswith("green"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.warns(libfs.LibfsWarning, match="photos/green, which cannot be read: Permission denied"):
        assert set(libfs.read_source(photos).labels) == {"blue", "red"}


def test_a_sorted_folder_gives_back_its_classes(photos, tmp_path):
    labels = ["Bellis sp.", "a/b: c", "50%", "#recycle", "aux", "_unknown", None]
    paths = libfs.read_source(photos).images
    libfs.sort_into_folders([{"path": path, "label": label} for path, label in zip(paths, labels)], tmp_path / "sorted")
    assert len(libfs.read_source(tmp_path / "sorted")) == 7
    with pytest.warns(libfs.LibfsWarning, match="left out 1 images"):
        assert sorted(libfs.read_source(tmp_path / "sorted").labelled().labels) == sorted(labels[:-1])


def test_invisible_characters_make_no_class(photos):
    (photos / "green").rename(photos / "red\u200b")
    assert set(libfs.read_source(photos).labels) == {"blue", "red"}


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("00014", "14", "leading zeros"),
        ("glas", "glass", "typing slip"),
        ("red deer", "Red_Deer", "case, spaces"),
        ("cafe", "café", "accents"),
        ("platsic", "plastic", "typing slip"),
    ],
)
def test_near_twins_are_named_with_the_cause(first, second, cause):
    others = ["cat", "car", "mouse", "house", "Greek/character01", "Greek/character02", "141"]
    (twins,) = find_twins([first, second, *others])
    assert twins[:2] == (first, second)
    assert cause in twins.cause
