import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from scipy.special import softmax
from sklearn.neighbors import KNeighborsClassifier

import libfs
from libfs.labelling.predicted import read_predictions
from libfs.model.estimation import estimate_from, exact_interval
from tests.making import COLOURS, picture, write_classes


@pytest.fixture
def model(cli, photos, tiny):
    libfs.FewShotClassifier(tiny[0]).fit(photos).save("m.model")
    return libfs.load("m.model")


@pytest.fixture
def card(tmp_path):
    return write_classes(tmp_path / "card", {"blue": 1, "green": 2, "red": 4}, seed=1)


def test_the_exact_interval_leaves_two_and_a_half_percent_in_each_tail():
    value, low, high = exact_interval(17, 20)
    assert value == 85
    assert [stats.binom.sf(16, 20, low / 100), stats.binom.cdf(17, 20, high / 100)] == pytest.approx([0.025, 0.025])
    assert exact_interval(20, 20)[1:] == pytest.approx((100 * 0.025 ** (1 / 20), 100))


def test_intervals_cover_the_truth_when_the_calibration_is_somewhat_off():
    random, errors, covered, counted = np.random.default_rng(0), [], [], []
    for _ in range(100):
        logits = 3 * random.normal(size=(2000, 4))
        true_logits = logits * random.lognormal(0, 0.3) + random.normal(0, 0.5, 4)
        labels = (true_logits + random.gumbel(size=logits.shape)).argmax(1)
        found = estimate_from(softmax(logits, axis=1), range(4), [5] * 4)
        accuracy = 100 * (logits.argmax(1) == labels).mean()
        errors.append(found.accuracy - accuracy)
        covered.append(found.low <= accuracy <= found.high)
        counted += [count.low <= true <= count.high for count, true in zip(found.counts.values(), np.bincount(labels))]
    assert abs(np.mean(errors)) < 3 and np.std(errors) > 3
    assert np.mean(covered) >= 0.95
    assert np.mean(counted) >= 0.95


def test_more_labels_narrow_the_interval_but_more_images_cannot_close_it():
    probabilities = np.tile([[0.85, 0.15], [0.15, 0.85]], (50_000, 1))
    none, few, many = (estimate_from(probabilities, "ab", [count] * 2) for count in (0, 5, 500))
    assert none.low < few.low < many.low < 82 and 88 < many.high < few.high
    assert many.accuracy == pytest.approx(85)
    assert "names alone" in repr(none) and "names alone" not in repr(few)


def test_the_estimate_is_the_mean_confidence_on_images_that_are_new_to_the_model(model, photos, card, cli):
    found, probabilities = libfs.estimate(model, [photos, card]), model.predict_proba(card)
    assert found.images == 7
    assert found.accuracy == pytest.approx(100 * probabilities.max(1).mean(), abs=1e-3)
    assert [count.value for count in found.counts.values()] == pytest.approx(probabilities.sum(0), abs=1e-4)
    assert repr(found) in cli("predict", "m.model", "photos", "card").err
    assert "Expected" not in cli("predict", "m.model", "photos").err
    with pytest.raises(libfs.LibfsError, match="nothing to estimate"):
        libfs.estimate(model, photos)


def test_uncalibrated_confidence_gives_no_estimate(photos, card, tiny):
    with pytest.raises(libfs.LibfsError, match="not calibrated"):
        libfs.estimate(libfs.FewShotClassifier(tiny[0], KNeighborsClassifier(1)).fit(photos), card)


def test_doubtful_images_are_kept_apart_from_unknown_ones(model, card, cli, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 2, (160, 160), np.uint8) * 255).save(card / "static.png")
    plain = list(model.classify(card, unknown=True))
    known = [record for record in plain if record["label"]]
    least = max(record["confidence"] for record in known)
    doubtful = {Path(record["path"]).read_bytes() for record in known if record["confidence"] < least}
    options = ["--unknown", "--min-confidence", least, "--copy-to", "sorted", "-o", "p.csv"]
    err = cli("predict", "m.model", "card", *options).err
    assert f"Unknown: {8 - len(known)} of 8" in err
    assert f"left for a person: {len(doubtful)} of 8" in err
    assert f"Expected accuracy on {len(known)} images" in err
    assert "static.png" in os.listdir("sorted/_unknown")
    assert {path.read_bytes() for path in Path("sorted/_doubtful").iterdir()} == doubtful
    assert libfs.read_source("sorted").labels.count("") == 8 - len(known) + len(doubtful)
    shown, *_ = read_predictions("p.csv")
    assert [row.guess for row in shown] == [(record["label"],) if record["label"] else () for record in plain]


@pytest.mark.parametrize("wrong", [90, -0.1, float("nan")])
def test_a_least_confidence_is_a_probability(model, card, wrong):
    with pytest.raises(libfs.LibfsError, match="between 0 and 1"):
        model.classify(card, min_confidence=wrong)


@pytest.mark.parametrize(
    ("column", "cell", "is_fair"),
    [("chosen", "libfs", False), ("guess", "red", False), ("chosen", "random", True), ("chosen", "user", True)],
)
def test_fit_does_not_score_itself_on_images_that_libfs_chose(cli, photos, tiny, column, cell, is_fair):
    for number, colour in enumerate(COLOURS.values()):
        picture(90 + number, colour=colour).save(f"{number}.png")
    rows = [f"{number}.png,{name},{cell}" for number, name in enumerate(COLOURS)]
    Path("todo.csv").write_text("\n".join([f"path,label,{column}", *rows]))
    out = cli("fit", "photos", "todo.csv", "-o", "m", "--backbone", tiny[0]).out
    assert bool(re.search("Cross-validated|recall", out)) == is_fair
    assert ("libfs chose 3 of these images" in out) != is_fair
