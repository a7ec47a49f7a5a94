import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score, precision_recall_fscore_support
from sklearn.svm import LinearSVC

import libfs
from libfs.model.metrics import Evaluation
from libfs.model.presence_metrics import OneClassEvaluation, TagEvaluation
from tests.making import COLOURS, picture, write_classes


def write_static(path, seed=0):
    Image.fromarray(np.random.default_rng(seed).integers(0, 2, (160, 160), np.uint8) * 255).save(path)


def test_accuracy_is_tabled_against_the_share_kept():
    confidence = np.array([0.4, 0.55, 0.55, 0.8, 0.92])
    found = Evaluation(["a", "b"], np.zeros(5, int), np.array([1, 0, 1, 0, 0]), confidence, np.arange(5))
    table = [(step.min_confidence, step.share, round(step.accuracy.value)) for step in found.kept]
    assert table == [(0, 100, 60), (0.5, 80, 75), (0.6, 40, 100), (0.7, 40, 100), (0.8, 40, 100), (0.9, 20, 100)]
    assert json.loads(found.to_json())["kept"][1]["accuracy"]["value"] == 75


def test_unknown_is_scored_on_strange_labels_and_on_none_of_these(cli, photos, tiny, tmp_path):
    model = libfs.FewShotClassifier(tiny[0]).fit(photos)
    model.save("m")
    known = libfs.read_source(write_classes(tmp_path / "card", {"blue": 3, "red": 3}, seed=1))
    for seed, name in enumerate(["static.png", "noise.png", "skipped.png"]):
        write_static(name, seed)
    rows = [f"{path},{label},label" for path, label in zip(known.images[1:], known.labels[1:])]
    rows += ["static.png,static,label", "noise.png,,none", f"{known.images[0]},,none", "skipped.png,,skip"]
    Path("test.csv").write_text("\n".join(["path,label,status", *rows]))
    rejected = [record["label"] is None for record in model.classify(known, unknown=True)]

    out = cli("evaluate", "m", "test.csv", "--unknown", "--json", "e.json").out
    found = json.loads(Path("e.json").read_text())
    assert (found["images"], found["accuracy"]["value"], found["unknown"]["unknown_images"]) == (5, 100, 3)
    assert found["unknown"]["caught"]["value"] == pytest.approx(100 * (2 + rejected[0]) / 3)
    assert found["unknown"]["lost"]["value"] == pytest.approx(100 * np.mean(rejected[1:]))
    assert "count as unknown: static." in out
    assert "Accuracy: 83.3%" in cli("evaluate", "m", "test.csv").out
    assert "none to catch" in cli("evaluate", "m", "card", "--unknown").out
    assert "without --cv" in cli("evaluate", "m", "card", "--unknown", "--cv", status=1).err


def test_scores_per_tag_match_scikit_learn():
    random = np.random.default_rng(0)
    probabilities = random.random((80, 4)) * [1, 1, 1, 0]
    truth, decisions = random.random((80, 4)) < probabilities, probabilities > 0.5
    found = TagEvaluation(list("abcd"), truth, probabilities, decisions, np.arange(80))
    precision, recall, _, images = precision_recall_fscore_support(truth[:, :3], decisions[:, :3])
    averages = average_precision_score(truth[:, :3], probabilities[:, :3], average=None)
    expected = np.c_[images, 100 * precision, 100 * recall, 100 * averages]
    np.testing.assert_allclose([score[1:] for score in found.per_tag[:3]], expected)
    assert found.per_tag[3] == ("d", 0, None, None, None)
    assert found.mean_average_precision == pytest.approx(100 * averages.mean())


def test_one_class_is_scored_by_its_ranking_and_by_its_decisions():
    truth, scores = np.array([True, True, True, False, False]), np.array([0.9, 0.8, 0.2, 0.3, 0.1])
    found = OneClassEvaluation("good", truth, scores, scores > 0.25, np.arange(5))
    assert found.auroc == pytest.approx(100 * 5 / 6)
    assert (found.unknown.caught.value, found.unknown.lost.value) == pytest.approx((50, 100 / 3))
    assert OneClassEvaluation("good", truth[:3], scores[:3], truth[:3], np.arange(3)).auroc is None


def write_tagged(folder, count, seed):
    """Pictures with a red half, a blue half, both or neither, and the label file that says so."""
    Path(folder).mkdir()
    lines = ["path,label"]
    for number in range(count):
        image, tags = picture([seed, number], colour=(128, 128, 128)), []
        for tag, left, is_there in [("red", 0, number % 2), ("blue", 32, number // 2 % 2)]:
            if is_there:
                image.paste(COLOURS[tag], (left, 0, left + 32, 40))
                tags.append(tag)
        image.save(f"{folder}/{number}.png")
        lines.append(f"{number}.png,{';'.join(tags) or '-'}")
    Path(folder, "labels.csv").write_text("\n".join(lines))
    return f"{folder}/labels.csv"


def test_a_model_with_tags_is_evaluated_estimated_and_given_suggestions(cli, tiny):
    model = libfs.FewShotClassifier(tiny[0], multi_label=True, use_views=False).fit(write_tagged("fit", 16, 0))
    model.save("m")
    new = write_tagged("new", 8, 1)
    Path(new).write_text(Path(new).read_text().replace("0.png,-", "0.png,red;sky"))
    for _ in range(2):  # the second run replaces the outputs
        out = cli("evaluate", "m", new, "--json", "e.json", "--plot", "e.png").out
    found = json.loads(Path("e.json").read_text())
    assert [(tag["name"], tag["precision"], tag["recall"]) for tag in found["tags"]] == [
        ("blue", 100, 100),
        ("red", 100, 80),
    ]
    assert "not scored: sky." in out
    assert libfs.evaluate(model, "fit/labels.csv", cv=2).mean_average_precision > 95
    assert "no confusion matrix" in cli("evaluate", "m", new, "--confusion", "c.csv", status=1).err

    estimate = libfs.estimate(model, new)
    assert all(count.low <= 4 <= count.high < 8 for count in estimate.counts.values())
    assert repr(estimate) in cli("predict", "m", new).err
    guesses = {Path(record["path"]).name: record["guess"] for record in libfs.suggest(model, new, 8)}
    assert (guesses["0.png"], guesses["3.png"]) == ([], ["blue", "red"])
    assert "blue;red" in [row["guess"] for row in cli("suggest", "m", new).rows]


def test_a_model_of_one_class_is_evaluated_and_given_suggestions(cli, photos, tiny, tmp_path):
    model = libfs.FewShotClassifier(tiny[0]).fit(write_classes(tmp_path / "good", {"red": 10}, seed=1))
    model.save("m")
    out = cli("evaluate", "m", "photos", "--json", "e.json", "--plot", "e.png").out
    assert "AUROC: 100.0%" in out
    assert json.loads(Path("e.json").read_text())["unknown"]["unknown_images"] == 8
    assert "without --cv" in cli("evaluate", "m", "photos", "--cv", status=1).err
    answers = model.predict(photos).tolist()
    assert f"Unknown: {answers.count(None)} of 12" in cli("predict", "m", "photos").err
    assert {record["guess"] for record in libfs.suggest(model, photos, 12)} == {"red", None}
    with pytest.raises(libfs.LibfsError, match="has seen nothing else"):
        libfs.estimate(model, photos)


def test_images_that_libfs_chose_are_called_no_fair_test(cli, photos, tiny):
    model = libfs.FewShotClassifier(tiny[0]).fit(photos)
    Path("todo.csv").write_text("path,label,chosen\nphotos/red/0.png,red,libfs\nphotos/red/1.png,red,random\n")
    assert "libfs chose 1 of these images" in repr(libfs.evaluate(model, "todo.csv"))


def test_whole_numbers_are_the_same_labels_as_floats(photos, tiny):
    numbers = np.repeat([0, 1, 2], 4)
    model = libfs.FewShotClassifier(tiny[0], use_views=False).fit(photos, numbers)
    assert libfs.evaluate(model, photos, numbers.astype(float)).accuracy.value == 100


def test_a_head_without_probabilities_is_not_cross_validated(photos, tiny):
    with pytest.raises(libfs.LibfsError, match="LinearSVC gives no probabilities"):
        libfs.evaluate(libfs.FewShotClassifier(tiny[0], LinearSVC()).fit(photos), photos, cv=2)
