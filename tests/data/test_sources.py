import csv
import io
import os
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from libfs import LibfsError, read_source, save_records
from libfs._support.spreadsheets import path_from, protect, to_csv, unprotect


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def listed(source, root):
    return [(os.path.relpath(path, root), label) for path, label in zip(source.images, source.labels)]


def test_a_label_is_the_folders_path_and_clutter_is_ignored(tmp_path):
    touch(tmp_path, "b/x/a.1.jpg", "b/x/a.2.jpg", "a/x/B.JPG", "a/x/._B.JPG", "a/x/Thumbs.db", "a/x/f.h5")
    touch(
        tmp_path, ".ipynb_checkpoints/a.jpg", "__MACOSX/a/a.jpg", ".DS_Store", unicodedata.normalize("NFD", "é/a.png")
    )
    source = read_source(tmp_path).labelled()
    assert source.labels == ["a/x", "b/x", "b/x", "é"]
    assert [os.path.basename(path) for path in source.images] == ["B.JPG", "a.1.jpg", "a.2.jpg", "a.png"]


def test_linked_folders_are_followed_without_looping(tmp_path):
    touch(tmp_path, "set/a/1.jpg", "elsewhere/2.jpg")
    (tmp_path / "set/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/a/loop").symlink_to(tmp_path / "set")
    (tmp_path / "set/a/up").symlink_to(tmp_path)
    assert read_source(tmp_path / "set").labels == ["a", "b"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["notes.txt"], "no images in .* .txt files \\(1\\)"),
        (["1.jpg", "2.jpg"], "2 images but no labels"),
        (["a/1.jpg", "b/1.jpg", "loose.jpg"], "beside its class folders, such as .*loose.jpg"),
        (["train/a/1.jpg", "Test/a/1.jpg"], "Test/ and train/, which look like splits"),
        (["set/train/a/1.jpg", "set/val/a/1.jpg"], "set/train/ and set/val/, which look like splits"),
    ],
)
def test_an_unclear_folder_is_refused_with_the_cause(tmp_path, names, message):
    with pytest.raises(LibfsError, match=message):
        read_source(touch(tmp_path, *names)).labelled()


CLEAN = "path,label\nx/a.jpg,007\nx/b.jpg,NA\nx/c.jpg,café\n"


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(
            CLEAN.replace(*change).encode()
            for change in [(",", ";"), (",", "\t"), (",", " , "), ("\n", "\r\n"), ("\n", "\r")]
        ),
        CLEAN.replace("\n", "\n,\n\n").encode(),
        CLEAN.replace("\n", ",more\n").encode(),
        CLEAN.replace("/", "\\").encode(),
        CLEAN.replace("path,label", " File Name ,CLASS").encode(),
        f"My labels; spring, 2027\n\n{CLEAN}".encode(),
        f"sep=,\n{CLEAN}x/a.jpg,007\n".encode(),
        unicodedata.normalize("NFD", CLEAN).encode(),
        "class;image\n007;x/a.jpg\nNA;x/b.jpg\ncafé;x/c.jpg".encode("cp1252"),
    ],
)
def test_a_label_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (touch(tmp_path, "x/a.jpg", "x/b.jpg", "x/c.jpg") / "labels.csv").write_bytes(data)
    assert listed(read_source(tmp_path / "labels.csv"), tmp_path) == [
        ("x/a.jpg", "007"),
        ("x/b.jpg", "NA"),
        ("x/c.jpg", "café"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,fox\n", "no header"),
        ("path,label\n", "lists no images"),
        ("path,label\na.jpg,fox\n./a.jpg,deer\n", "two labels: 'fox' on line 2 and 'deer' on line 3"),
        ("path,label\na.jpg,fox, red\n", "line 2 has more cells"),
        ('path,label\na.jpg,"fox\nb.jpg,deer\n', "line 2.*unclosed quote"),
        ("path,label,label\na.jpg,fox,deer\n", "2 columns named 'label'"),
    ],
)
def test_an_unclear_label_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(LibfsError, match=message):
        read_source(tmp_path / "labels.csv").labelled()


@settings(derandomize=True, database=None)
@given(st.text("=+-@'\"a1.,; é\t", min_size=1))
def test_written_text_is_no_formula_and_reads_back(text):
    ((cell, _),) = csv.reader(io.StringIO(to_csv([[text, 1.5]]).decode()))
    assert unprotect(cell) == text
    if cell[0] in "=+-@\t":
        float(cell)


@pytest.mark.parametrize("labels", [("½", "№5"), ("ñ", "a×b"), ("🦊", "ß"), ("cafÃ©", "charset=cp1252")])
def test_utf8_is_never_taken_for_another_encoding(tmp_path, labels):
    for rows in (2, 3, 40):
        expected = [labels[i % 2] for i in range(rows)]
        lines = ["path,label", *(f"{i}.png,{label}" for i, label in enumerate(expected))]
        (tmp_path / "labels.csv").write_text("\n".join(lines), "utf-8")
        assert read_source(tmp_path / "labels.csv").labels == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
@pytest.mark.parametrize("column", ["confidence", "guess"])
def test_output_with_a_name_that_is_not_utf8_reads_back(tmp_path, column):
    image, output = str(touch(tmp_path, name := os.fsdecode(b"\xe9.png")) / name), tmp_path / "out.csv"
    save_records([{"path": image, "label": None, column: 1, "other": "fox"}], output)
    assert read_source(output).images == [image]
    for label in ("café", "Á", "狐"):  # each also replaces the one before
        save_records([{"path": image, "label": None, column: 1, "other": label}], output)
        table = read_source(output)
        assert (table.images, table.column("other")) == ([image], [label])


def test_numbers_are_left_alone():
    assert [protect(text) for text in ("-1", "-1+2", "=1")] == ["-1", "'-1+2", "'=1"]


def test_written_paths_open_from_a_linked_folder(tmp_path):
    touch(tmp_path, "photos/a.jpg", "deep/er/out/=b.jpg")
    (tmp_path / "link").symlink_to(tmp_path / "deep/er/out")
    assert path_from(str(tmp_path / "link"), str(tmp_path / "photos/a.jpg")) == "../../../photos/a.jpg"
    assert path_from(str(tmp_path / "link"), str(tmp_path / "link/=b.jpg")) == "./=b.jpg"
