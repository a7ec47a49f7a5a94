import csv
import io
import json
import re
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
import pytest

from libfs import LibfsError, save_records

NAMES = ["out.csv", "out.jsonl"]
EDITS = {
    "a changed cell": lambda lines: [*lines[:300], lines[300].replace("fox", "cat"), *lines[301:]],
    "a changed last row": lambda lines: [*lines[:-1], lines[-1].replace("fox", "cat")],
    "a renamed column": lambda lines: [lines[0].replace("runner_up", "second"), *lines[1:]],
    "a column in front": lambda lines: [f"note,{line}" for line in lines],
    "a column behind": lambda lines: [f"{line},note" for line in lines],
    "no check column": lambda lines: [line.rpartition(",")[0] for line in lines],
    "an added row": lambda lines: [*lines, lines[1]],
    "a repeated last row": lambda lines: [*lines, lines[-1]],
    "a deleted row": lambda lines: lines[:5] + lines[6:],
    "a deleted last row": lambda lines: lines[:-1],
    "all but a line deleted": lambda lines: lines[:1],
    "swapped rows": lambda lines: [lines[0], lines[2], lines[1], *lines[3:]],
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predictions(count=3):
    return [{"path": f"{i}.jpg", "label": "fox", "confidence": 0.5, "runner_up": "deer"} for i in range(count)]


def suggestions():
    return [{"path": f"{i}.jpg", "label": None, "guess": "fox"} for i in range(3)]


def read(name):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return [json.loads(line) for line in file] if name.endswith(".jsonl") else list(csv.DictReader(file))


def assert_refused(records, name, message="would overwrite"):
    before = Path(name).read_bytes()
    with pytest.raises(LibfsError, match=message):
        save_records(records, name)
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("count", [1, 256, 257, 20_000])
def test_an_unedited_file_is_replaced(name, count):
    assert save_records(iter(predictions(count)), name, bom=True) == count
    assert [row["path"] for row in read(name)] == [f"{i}.jpg" for i in range(count)]
    save_records(predictions(2), name)
    assert len(read(name)) == 2


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_file_is_refused(name, edit):
    save_records(predictions(600), name)
    Path(name).write_text("\n".join(EDITS[edit](Path(name).read_text().splitlines())) + "\n")
    assert_refused(predictions(), name)


def test_a_refusal_says_why_and_leaves_the_iterator_unused():
    Path("old.csv").write_text("path,label,confidence\na.jpg,fox,0.5\n")
    records = iter(predictions())
    assert_refused(records, "old.csv", "old.csv, which may hold corrections.*delete it first")
    assert save_records(records, "out.csv") == 3
    assert_refused(suggestions(), "out.csv", "holds predictions, not suggestions")
    Path("out.csv").write_text(Path("out.csv").read_text().replace("fox", "cat"))
    assert_refused(predictions(), "out.csv", "has been edited")


@pytest.mark.parametrize("make", [predictions, suggestions])
def test_labels_given_in_python_are_kept_from_the_models_next_answers(make):
    save_records(make(), "out.csv")
    corrected = make()
    corrected[1]["label"] = "deer"
    for _ in range(2):
        save_records(corrected, "out.csv")
    assert_refused(make(), "out.csv", "holds corrections")


def test_a_correction_late_in_an_iterator_counts_too():
    records = predictions(600)
    records[-1]["label"] = "deer"
    save_records(iter(records), "out.csv")
    assert_refused(predictions(), "out.csv", "holds corrections")


def test_a_label_file_written_by_save_records_is_no_predictions_file():
    for _ in range(2):
        save_records([{"path": "a.jpg", "label": "fox"}], "labels.csv")
    assert_refused(predictions(), "labels.csv")


@pytest.mark.parametrize("name", NAMES)
def test_records_that_were_read_back_can_be_saved_again(name):
    save_records(predictions(), name)
    for _ in range(2):
        save_records([row | {"check": "by Ann"} for row in read(name)], name)
    assert [list(row)[-3:] for row in read(name)] == [["runner_up", "check", "libfs_check"]] * 3
    assert {row["check"] for row in read(name)} == {"by Ann"}


def test_the_csv_stays_plain():
    save_records(predictions(), "out.csv")
    table = pd.read_csv("out.csv").dropna()
    assert table.drop(columns="libfs_check").to_dict("records") == predictions()
    assert all(re.fullmatch(r"[a-z]{5}[-\w]*", cell) for cell in table["libfs_check"])


def test_cells_go_by_name_and_none_is_lost():
    records = [{"a": 1, "b": 2}] * 300 + [{"b": 3, "a": 4}, {"c": "x\ry", "b": 'below,"\n'}]
    save_records(records, "out.csv")
    cells = [(row["a"], row["b"], row["c"]) for row in read("out.csv")]
    assert cells[-3:] == [("1", "2", ""), ("4", "3", ""), ("", 'below,"\n', "x\ry")]
    assert_refused(iter(records), "out.csv", "the key 'c'.* as a list")


@pytest.mark.parametrize("name", NAMES)
def test_a_used_iterator_leaves_the_earlier_file(name):
    records = iter(predictions())
    save_records(records, name)
    assert_refused(records, name, "no records")
    assert_refused([], name, "no records")


def test_paths_open_from_the_files_folder_and_the_records_stay_as_they_were():
    Path("out").mkdir()
    records = [{"path": Path("card/a.jpg"), "nearest": "fox/b.jpg", "label": "=fox"}]
    save_records(records, "out/p.csv")
    (row,) = read("out/p.csv")
    assert (row["path"], row["nearest"], row["label"]) == ("../card/a.jpg", "../fox/b.jpg", "'=fox")
    assert records == [{"path": Path("card/a.jpg"), "nearest": "fox/b.jpg", "label": "=fox"}]


@pytest.mark.parametrize("name", NAMES)
def test_a_notebooks_output_gets_what_a_file_would(name):
    records = [record | {"label": "狐"} for record in predictions(300)]
    save_records(records, name)
    with redirect_stdout(io.StringIO()) as output:
        save_records(records, None, jsonl=name.endswith("jsonl"))
    assert output.getvalue() == Path(name).read_text("utf-8")


def test_suggestions_that_were_given_tags_are_not_replaced(tmp_path):
    suggestion = {"path": "a.jpg", "label": None, "guess": ["sea"]}
    save_records([suggestion | {"label": ["sea", "sunset"]}], tmp_path / "todo.csv")
    with pytest.raises(LibfsError, match="todo.csv"):
        save_records([suggestion], tmp_path / "todo.csv")
    assert "sea;sunset" in (tmp_path / "todo.csv").read_text()
