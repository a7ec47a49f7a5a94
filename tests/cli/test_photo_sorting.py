import csv
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import KNeighborsClassifier

import libfs
from libfs.data import images
from libfs.extractors.naming import describe
from libfs.heads.calibration import assign_folds, inseparable_units
from libfs.model.examples import LabelledImages
from libfs.model.fitting import MAX_LABELLED
from tests.making import COLOURS, picture, write_classes


@pytest.fixture
def model(cli, photos, tiny):
    cli("fit", "photos", "-o", "m.model", "--backbone", tiny[0])
    return "m.model"


@pytest.fixture
def card(tmp_path):
    return write_classes(tmp_path / "card", dict.fromkeys(COLOURS, 3), seed=1)


def read(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def test_the_working_day(cli, model, card, tiny, tmp_path):
    (card / "new").mkdir()
    for i in range(4):
        picture(70 + i, colour=(250, 240, 30)).save(card / f"new/{i}.png")
    cli("predict", model, "card", "-o", "out.csv")
    assert "13 of 13 predictions" in cli("review", "out.csv", "-o", "review.html").out
    cli("suggest", model, "card", "photos", "-n", "3", "-o", "todo.csv")
    todo = read("todo.csv")
    assert [row["label"] for row in todo] == [""] * 3
    assert all(row["path"].startswith("card/") for row in todo)
    assert "left out 3 images" in cli("fit", "photos", "todo.csv", "-o", model, "--backbone", tiny[0]).err
    assert any("/new/" in row["path"] for row in todo)
    (tmp_path / "todo.csv").write_text(
        "path;label\n" + "".join(f"{r['path']};{r['path'].split('/')[1]}\n" for r in todo)
    )
    assert "would overwrite todo.csv" in cli("suggest", model, "card", "-o", "todo.csv", status=1).err
    assert "Images: 0 extracted" in cli("fit", "photos", "todo.csv", "-o", model, "--backbone", tiny[0]).err
    assert [row["label"] for row in cli("predict", model, "card/new").rows] == ["new"] * 4


def test_correcting_a_label_equals_a_fresh_fit(cli, photos, card, tiny, tmp_path):
    (tmp_path / "fix.csv").write_text("path,label\nphotos/red/0.png,blue\n")
    corrected = libfs.FewShotClassifier(tiny).fit_sources([photos, "fix.csv"])
    assert corrected.summary_.changes == [("photos/red/0.png", "red", "blue")]
    (photos / "red/0.png").rename(photos / "blue/00.png")
    new = libfs.read_source(card).images
    np.testing.assert_allclose(
        corrected.predict_proba(new), libfs.FewShotClassifier(tiny).fit_sources(photos).predict_proba(new), atol=1e-4
    )


def test_fit_names_wrong_labels_duplicates_and_weak_classes(cli, tiny, tmp_path):
    folder = write_classes(tmp_path / "set", {"blue": 10, "green": 10, "red": 10})
    (folder / "red/0.png").rename(folder / "blue/stray.png")
    shutil.copy(folder / "green/1.png", folder / "green/copy.png")
    out = cli("fit", "set", "-o", "m", "--backbone", tiny[0]).out
    assert "Labels that look wrong:\n  set/blue/stray.png: labelled blue, looks like red" in out
    assert "set/green/1.png (green) = set/green/copy.png (green)" in out
    assert "Weakest classes: blue (91%)" in out
    shutil.copy(folder / "green/2.png", folder / "red/twin.png")
    assert (
        "two labels:\n  set/green/2.png (green) = set/red/twin.png (red)"
        in cli("fit", "set", "-o", "m", "--backbone", tiny[0]).out
    )


def test_a_label_typed_in_another_spelling_is_pointed_out(cli, photos, tiny, tmp_path):
    (tmp_path / "fix.csv").write_text("path,label\nphotos/red/0.png,Red\n")
    assert (
        "may be one:\n  Red / red: they differ only in case"
        in cli("fit", "photos", "fix.csv", "-o", "m", "--backbone", tiny[0]).out
    )


def test_one_image_per_class_says_that_it_cannot_calibrate(cli, tiny, tmp_path):
    write_classes(tmp_path / "set", dict.fromkeys(COLOURS, 1))
    assert "Too few labels to cross-validate" in cli("fit", "set", "-o", "m", "--backbone", tiny[0]).out


def test_no_output_replaces_a_photo_a_model_or_labels(cli, model, card, tmp_path):
    shutil.copy(model, "other.model")
    (tmp_path / "torn.csv").write_text("path,label\na.jpg,fox\na.jpg,deer\n")
    (tmp_path / "own.txt").write_text("path,species\na.jpg,fox\n")
    for name in ("card/red/0.png", "other.model", "torn.csv", "own.txt"):
        before = Path(name).read_bytes()
        assert "would overwrite" in cli("predict", model, "card", "-o", name, status=1).err
        with pytest.raises(libfs.LibfsError, match="would overwrite"):
            libfs.save_records([{"path": "a"}], name)
        assert Path(name).read_bytes() == before
    for command in ("predict", "suggest") * 2:
        cli(command, model, "card", "-o", f"{command}.csv")


@pytest.mark.parametrize("blank", ["", None, np.nan])
def test_a_missing_label_is_no_class(tiny, blank):
    with pytest.raises(libfs.LibfsError, match="c.jpg has no label"):
        libfs.FewShotClassifier(tiny).fit(["a.jpg", "b.jpg", "c.jpg"], ["fox", "deer", blank])


def test_a_correction_survives_a_feature_file(cli, photos, tiny, tmp_path):
    (tmp_path / "link").symlink_to(photos)
    (tmp_path / "fix.csv").write_text("path,label\nlink/red/0.png,blue\n")
    cli("extract", "photos", "fix.csv", "-o", "f.h5", "--backbone", tiny[0])
    assert sorted(libfs.read_features("f.h5")[1]) == ["blue"] * 5 + ["green"] * 4 + ["red"] * 3


def test_guesses_do_not_slip_in_as_truth(cli, model, card, tiny):
    cli("predict", model, "card", "-o", "out.csv")
    fit = ["fit", "photos", "out.csv", "-o", "m2", "--backbone", tiny[0]]
    assert "--trust-predictions" in cli(*fit, status=1).err
    assert "--trust-predictions" in cli("evaluate", model, "out.csv", status=1).err
    cli("extract", "out.csv", "-o", "f.h5", "--backbone", tiny[0])
    assert set(libfs.read_features("f.h5")[1]) == {""}
    assert "on 21 images" in cli(*fit, "--trust-predictions").out


def test_an_unfamiliar_image_is_unknown_and_keeps_its_best_guess(cli, model, card, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 2, (160, 160), np.uint8) * 255).save(card / "static.png")
    plain, rows = cli("predict", model, "card").rows, cli("predict", model, "card", "--unknown").rows
    assert [row["best_guess"] for row in rows] == [row["label"] for row in plain]
    assert (rows[-1]["path"], rows[-1]["label"]) == ("card/static.png", "")
    assert sum(row["label"] == row["best_guess"] for row in rows) >= 7
    assert [row["label"] or "" for row in libfs.load(model).classify(card, unknown=True)] == [
        row["label"] for row in rows
    ]


def test_the_nearest_example_opens_from_the_csv_after_the_project_moves(cli, model, tmp_path, monkeypatch):
    (tmp_path / "moved/out").mkdir(parents=True)
    for name in ("photos", model):
        shutil.move(name, "moved")
    shutil.copy("moved/photos/red/2.png", "query.png")
    cli("predict", f"moved/{model}", "query.png", "-o", "moved/out/p.csv")
    (row,) = read("moved/out/p.csv")
    assert (row["nearest"], row["nearest_label"]) == ("../photos/red/2.png", "red")
    assert float(row["similarity"]) == pytest.approx(1, abs=1e-3)


def test_top_k_all_probabilities_and_json_lines(cli, model, card):
    cli("predict", model, "card", "--top-k", "9", "--all-probabilities", "-o", "p.jsonl")
    rows = [json.loads(line) for line in Path("p.jsonl").read_text().splitlines()]
    expected = libfs.load(model).predict_proba([row["path"] for row in rows])
    np.testing.assert_allclose([[row[f"p:{name}"] for name in sorted(COLOURS)] for row in rows], expected, atol=1e-6)
    assert [row["label_3"] for row in rows] == [sorted(COLOURS)[i] for i in expected.argmin(1)]
    assert "label_4" not in rows[0]
    assert libfs.review("p.jsonl", "page.html").shown == 9


@pytest.mark.parametrize("option", ["--copy-to", "--link-to"])
def test_sorting_never_moves_or_overwrites(cli, model, card, tmp_path, option):
    (tmp_path / "sorted/red").mkdir(parents=True)
    (tmp_path / "sorted/red/0.png").write_text("mine")
    for _ in range(2):
        cli("predict", model, "card", option, "sorted")
    assert sorted(os.listdir("sorted/red")) == ["0-2.png", "0.png", "1.png", "2.png"]
    assert Path("sorted/red/0.png").read_text() == "mine"
    assert Path("sorted/red/0-2.png").read_bytes() == (card / "red/0.png").read_bytes()
    assert Path("sorted/red/1.png").is_symlink() == (option == "--link-to")
    assert "lies in the source" in cli("predict", model, "card", option, "card/sorted", status=1).err


def test_no_label_leads_outside_the_folder(photos, tmp_path):
    labels = ["../out", "/abs", "a/../../b", "..", "C:\\x", "_unknown", None, "a/b"]
    target = tmp_path / "deep/er/sorted"
    libfs.sort_into_folders([{"path": photos / "red/0.png", "label": label} for label in labels], target)
    placed = list((tmp_path / "deep").rglob("*.png"))
    assert len(placed) == len(labels)
    assert all(path.resolve().is_relative_to(target) for path in placed)
    (target / "link").symlink_to(photos)
    with pytest.raises(libfs.LibfsError, match="leads out of"):
        libfs.sort_into_folders([{"path": photos / "red/0.png", "label": "link"}], target)


def test_an_image_left_in_another_class_by_an_earlier_sort_is_pointed_out(photos, tmp_path):
    libfs.sort_into_folders([{"path": photos / "red/0.png", "label": "fox"}], tmp_path / "sorted")
    with pytest.warns(libfs.LibfsWarning, match="1 images are also in another"):
        libfs.sort_into_folders([{"path": photos / "red/0.png", "label": "marten"}], tmp_path / "sorted")


def test_evaluate_on_a_test_source(cli, model, card, photos):
    (card / "red/0.png").rename(card / "blue/wrong.png")
    shutil.copy(photos / "green/0.png", card / "green/seen.png")
    out = cli("evaluate", model, "card", "--json", "e.json", "--plot", "e.png", "--confusion", "c.csv").out
    assert "Accuracy: 90.0%" in out
    assert "1 of these 10 images were also training images" in out
    assert json.loads(Path("e.json").read_text())["confusion"] == [[3, 0, 1], [0, 4, 0], [0, 0, 2]]
    assert Path("c.csv").read_text().splitlines()[1] == "blue,3,0,1"
    assert np.asarray(Image.open("e.png").convert("L")).std() > 5


def test_grouped_cross_validation_is_not_fooled_by_bursts(cli, model, tmp_path):
    lines = ["path,label,Camera ID"]
    for burst in range(18):
        for frame in range(4):
            picture(burst, (64 + frame, 48)).save(tmp_path / f"{burst}-{frame}.png")
            lines.append(f"{burst}-{frame}.png,{'abc'[burst % 3]},{burst}")
    (tmp_path / "bursts.csv").write_text("\n".join(lines))
    loose, grouped = (
        libfs.evaluate(libfs.load(model), "bursts.csv", cv=4, group_by=column).accuracy
        for column in (None, "camera id")
    )
    assert loose.value > 90 and grouped.value < 60
    assert grouped.high - grouped.low > 30
    assert "Cross-validated on 5 folds" in cli("evaluate", model, "bursts.csv", "--cv", "--group-by", "Camera ID").out
    assert "other columns are: cameraid" in cli("evaluate", model, "bursts.csv", "--group-by", "site", status=1).err
    assert "knows none of the labels" in cli("evaluate", model, "bursts.csv", status=1).err


def test_training_sets_past_the_limits_are_refused_before_any_image_is_read(tiny):
    model = libfs.FewShotClassifier(tiny)
    with pytest.raises(libfs.LibfsError, match="5,001 classes is over the limit"):
        model.fit(["gone.jpg"] * 5001, range(5001))
    count = MAX_LABELLED + 1
    with pytest.raises(libfs.LibfsError, match="labelled images is over the limit"):
        model.fit(["gone.jpg"] * count, np.arange(count) % 2)


@pytest.mark.parametrize("first", ["photos", "photos.h5"])
def test_a_feature_file_overrides_by_content_as_fit_does(cli, photos, tiny, tmp_path, first):
    cli("extract", "photos", "-o", "photos.h5", "--backbone", tiny[0])
    shutil.copy(photos / "red/0.png", "copy.png")
    shutil.copy(photos / "green/0.png", "same.png")
    Path("fix.csv").write_text("path,label\ncopy.png,blue\nsame.png,green\nphotos/red/1.png,blue\n")
    (photos / "red/1.png").unlink()
    cli("extract", first, "fix.csv", "-o", "f.h5", "--backbone", tiny[0])
    reds = 3 if first == "photos.h5" else 2  # a correction of a file that is gone overrides nothing
    assert sorted(libfs.read_features("f.h5")[1]) == ["blue"] * 5 + ["green"] * 4 + ["red"] * reds
    cli("fit", first, "fix.csv", "-o", "direct", "--backbone", tiny[0])
    cli("fit", "f.h5", "-o", "stored")
    assert Path("direct").read_bytes() == Path("stored").read_bytes()


def test_stored_and_fresh_features_of_different_types_join_in_one_file(photos, card, tiny, tmp_path):
    narrow, wide = describe(tiny)
    narrow = replace(narrow, storage="float16")
    libfs.extract(photos, tmp_path / "both.h5", library=[narrow, wide], cache=False)
    sources = [libfs.read_source(tmp_path / "both.h5"), libfs.read_source(card)]
    libfs.extract(sources, tmp_path / "one.h5", library=[narrow], cache=False)
    expected = libfs.FeatureExtractor(tiny[0]).transform([image for source in sources for image in source.images])
    np.testing.assert_allclose(libfs.read_features(tmp_path / "one.h5")[0], expected, rtol=0.02, atol=0.02)


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "cp1252"), ("\t", "utf-16")])
@pytest.mark.parametrize(
    ("options", "label"),
    [("--bom", "runner_up"), ("--top-k 3", "label_3"), ("--unknown", "é"), ("--all-probabilities", "é")],
)
def test_corrected_predictions_are_not_overwritten(cli, model, card, options, label, delimiter, encoding):
    def save(rows):
        with open("out.csv", "w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([rows[0], *(row.values() for row in rows)])
        return Path("out.csv").read_bytes()

    command = ["predict", model, "card", "-o", "out.csv", *options.split()]
    cli(*command)
    cli(*command)
    rows = read("out.csv")
    rows[4]["label"] = rows[4].get(label, label)
    corrected = save(rows)
    assert "would overwrite out.csv" in cli(*command, status=1).err
    assert Path("out.csv").read_bytes() == corrected


def test_cross_validation_of_a_scikit_learn_head_equals_plain_refits(tiny, tmp_path):
    folder = write_classes(tmp_path / "set", dict.fromkeys("abcdef", 2) | {"lone": 1})
    source, head = libfs.read_source(folder), KNeighborsClassifier(1)
    found = libfs.evaluate(libfs.FewShotClassifier(tiny, head).fit_sources(folder), folder, cv=2)
    features, truth = libfs.FeatureExtractor(tiny).transform(source.images), np.arange(13) // 2
    folds = assign_folds(truth, inseparable_units([images.read(path)[0] for path in source.images]))
    expected = np.empty(13)
    for held in (folds == 0, folds == 1):
        expected[held] = head.fit(features[~held], truth[~held]).predict(features[held])
    assert found.predicted.tolist() == expected[:12].tolist()
    assert found.notes[1].endswith(": lone.")


@pytest.mark.parametrize("sources", [("all.h5", "photos"), ("photos", "all.h5")])
def test_a_source_may_be_overridden_whole(cli, photos, tiny, sources):
    cli("extract", "photos", "-o", "all.h5", "--backbone", tiny[0])
    cli("extract", *sources, "-o", "f.h5")
    assert np.array_equal(libfs.read_features("f.h5")[0], libfs.read_features("all.h5")[0])


def test_cross_validation_passes_on_the_heads_refusal(tiny, photos, monkeypatch):
    def refuse(*_):
        raise libfs.LibfsError("the penalty is too small")

    model = libfs.FewShotClassifier(tiny, "ridge").fit_sources(photos)
    monkeypatch.setattr(type(model.head_), "solve", refuse)
    with pytest.raises(libfs.LibfsError, match="the penalty is too small"):
        libfs.evaluate(model, photos, cv=2)


@pytest.mark.parametrize("width", [100, 400], ids=["in panels", "as one table"])
def test_each_examples_nearest_lies_outside_its_group(width):
    features, units = np.random.default_rng(0).normal(size=(300, width)).astype(np.float32), np.arange(300) // 3
    blocks = [libfs.Block("x", "x", width)]
    examples = LabelledImages.of(features, blocks, units % 5, units, [""] * 300, [bytes(32)] * 300)
    expected = np.where(units[:, None] == units, -1, cosine_similarity(features)).max(1)
    np.testing.assert_allclose(examples.held_out[:, 0], expected, atol=1e-3)
