"""Several labels per image, in each of the ways that people write them."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array

import libfs
from libfs import LibfsError, LibfsWarning
from libfs.data.tags import read_tags, tag_matrix, warn_of_joined_tags
from libfs.features.planning import with_latest_labels
from tests.making import picture

pytestmark = pytest.mark.filterwarnings("ignore::libfs.LibfsWarning")
IMAGES = ["a.png", "b.png", "c.png"]
TAGS = [("sea", "sunset"), ("sea",), ()]
FILES = {
    "semicolons": "path,label\na.png,sunset; sea\nb.png,sea\nc.png,",
    "commas": 'path,tags,blurred\na.png,"sea, sunset",0\nb.png,sea,1\nc.png,-,0',
    "bars": "path;label\na.png;sea|sunset|sea\nb.png;sea\nc.png;",
    "a row per tag": "path,tag\na.png,sea\nb.png,sea\nc.png,\na.png,sunset",
    "a column per tag": "path,sunset,camera,sea\na.png,1,0,1\nb.png,0,1,1\nc.png,0,1,0",
    "crosses": "path,sea,sunset\na.png,x,X\nb.png,x,\nc.png,,",
    "json": "\n".join(json.dumps({"path": path, "labels": tags}) for path, tags in zip(IMAGES, TAGS)),
    "the page's": "path,label,status,chosen\na.png,sea;sunset,label,user\nb.png,sea,label,libfs\nc.png,,none,random",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(IMAGES):
        picture(seed).save(name)


def tags_in(text):
    Path("l.csv").write_text(text)
    return read_tags("l.csv").labels


@pytest.mark.parametrize("form", FILES)
def test_each_form_gives_the_same_tags_and_so_does_its_feature_file(form, tiny):
    assert tags_in(FILES[form]) == TAGS
    libfs.extract("l.csv", "f.h5", library=tiny[0], views=False)
    assert read_tags("l.csv").labelled().labels == read_tags("f.h5").labelled().labels == TAGS


@pytest.mark.parametrize("form", ["a row per tag", "a column per tag", "json"])
def test_tags_are_refused_as_classes_by_naming_the_option(form, tiny):
    Path("l.csv").write_text(FILES[form])
    libfs.extract("l.csv", "f.h5", library=tiny[0], views=False)
    for source in ("l.csv", "f.h5"):
        with pytest.raises(LibfsError, match="--multi-label"):
            libfs.read_source(source).labelled()


def test_a_comma_may_belong_to_a_tag_but_mixed_separators_are_refused():
    expected = [("pond", "tench, Tinca tinca"), ("pond",)]
    assert tags_in('path,label\na.png,"tench, Tinca tinca;pond"\nb.png,pond') == expected
    assert tags_in('path,label\na.png,"tench, Tinca tinca"\na.png,pond\nb.png,pond') == expected
    for second in ("sea|trees", '"sea, trees"'):
        with pytest.raises(LibfsError, match="joins tags with ';'.*one separator"):
            tags_in(f"path,label\na.png,sea;sunset\nb.png,{second}")


def test_rows_that_nobody_has_filled_in_are_not_taken_to_have_no_tag():
    assert tags_in("path,label,guess\na.png,sea,sea\nb.png,,sea\nc.png,-,sea") == [("sea",), "", ()]
    assert tags_in("path,sea,sunset\na.png,1,0\nb.png,,\nc.png,0,0") == [("sea",), "", ()]
    with pytest.warns(LibfsWarning, match="1 images have an empty label"):
        tags_in(FILES["semicolons"])


def test_python_lists_and_matrices():
    matrix = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0]])
    assert read_tags(IMAGES, [["sunset", "sea"], {"sea"}, []]).labels == TAGS
    assert read_tags(IMAGES, ["sunset;sea", "sea", ""]).labels == TAGS
    assert read_tags(IMAGES, pd.DataFrame(matrix, columns=["sea", "sunset", "trees"])).labels == TAGS
    assert read_tags(pd.DataFrame({"path": IMAGES, "tags": list(map(list, TAGS))})).labels == TAGS
    assert read_tags(IMAGES, [["a,b"], ["a"], ["b"]]).labels[0] == ("a,b",)
    for form in (matrix, matrix.tolist(), matrix > 0, torch.tensor(matrix).float(), csr_array(matrix)):
        names, found = tag_matrix(read_tags(IMAGES, form).labelled())
        assert (names, found.tolist()) == ([0, 1, 2], matrix.tolist())
    with pytest.raises(LibfsError, match="only 0 and 1"):
        read_tags(IMAGES, matrix * 0.7)


def test_an_image_in_several_class_folders_has_all_their_tags():
    for folder, name in [("sea", "a.png"), ("sea", "b.png"), ("sunset", "a.png")]:
        Path("set", folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(name, f"set/{folder}")
    table, _ = with_latest_labels(read_tags("set").labelled(), libfs.Settings())
    assert table.labels == TAGS[:2]


def test_tags_are_written_so_that_they_read_back():
    tags = [("sea", "sunset"), ("tench, Tinca tinca",), ()]
    for chosen in (slice(None), slice(1, None)):
        libfs.save_records(
            [{"path": path, "label": list(names)} for path, names in zip(IMAGES, tags)][chosen], "out.csv"
        )
        assert read_tags("out.csv").labels == tags[chosen]


def test_only_parts_that_recur_bring_the_warning():
    with pytest.warns(LibfsWarning, match="'sea' recurs.*--multi-label"):
        warn_of_joined_tags(["sea, sunset", "sunset, sea", "trees"])
    with warnings.catch_warnings(action="error"):
        warn_of_joined_tags(["tench, Tinca tinca", "goldfish, Carassius auratus", "eel", 7])


def test_answers_without_a_class_are_left_out_in_silence():
    Path("l.csv").write_text("path,label,status,chosen\na.png,sea,label,user\nb.png,,skip,libfs\nc.png,,none,random")
    with warnings.catch_warnings(action="error"):
        assert libfs.read_source("l.csv").labelled().labels == ["sea"]
    assert read_tags("l.csv").labels == [("sea",), "", ()]


def test_a_doubtful_prediction_is_not_trusted_to_have_no_tag():
    answers = [(["sea"], None), ([], None), (None, "doubtful")]
    rows = zip(IMAGES, answers)
    records = [{"path": path, "label": tags, "confidence": 0.6, "reason": reason} for path, (tags, reason) in rows]
    libfs.save_records(records, "out.csv")
    assert read_tags(libfs.read_source("out.csv").trusted()).labels == [("sea",), (), ""]
