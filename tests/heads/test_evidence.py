"""`auto` with class names, extra views and tags, on made-up features whose right answers are known."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from libfs import Block, LibfsError, heads
from libfs.features.views import VIEWS
from libfs.heads.auto.left_out import regress
from libfs.heads.auto.tags import AutoTags
from libfs.heads.auto.views import Views

BLOCKS = [Block("image", "a", 200, matches_text=True)]


def named_task(seed, shots, classes=8, spread=4):
    """Like a real text tower's, each name has only a small cosine with its images."""
    random = np.random.default_rng(seed)
    centres = random.normal(size=(classes, 200))
    labels = np.repeat(np.arange(classes), shots + 20)
    features = centres[labels] + spread * random.normal(size=(len(labels), 200))
    names = normalize(centres + 1.5 * random.normal(size=centres.shape))
    train = np.arange(len(labels)) % (shots + 20) < shots
    return features[train], labels[train], features[~train], labels[~train], names


@pytest.mark.parametrize("shots", [1, 3])
def test_good_names_help_and_shuffled_ones_cost_nothing(shots):
    scores = []
    for seed in range(6):
        features, labels, queries, truth, names = named_task(seed, shots)
        choices = (None, dict(enumerate(names)), dict(enumerate(np.roll(names, 1, 0))))
        fitted = [heads.Auto(blocks=BLOCKS).fit(features, labels, names=given) for given in choices]
        scores.append([100 * head.score(queries, truth) for head in fitted])
        assert fitted[2].name_weight_ < 0.1 < fitted[1].name_weight_
    plain, named, shuffled = np.mean(scores, 0)
    assert named > plain + 8
    assert shuffled > plain - 1


def test_names_alone_pick_the_nearest_text():
    _, _, queries, _, names = named_task(0, 1)
    head = heads.Auto(blocks=BLOCKS).fit(queries[:0], [], names=dict(enumerate(names)))
    assert head.predict(queries).tolist() == (queries @ names.T).argmax(1).tolist()


@pytest.mark.parametrize("with_examples", [1, 4])
def test_classes_with_and_without_examples_mix(with_examples):
    features, labels, queries, truth, names = named_task(0, 3, spread=1.5)
    kept = labels < with_examples
    head = heads.Auto(blocks=BLOCKS).fit(features[kept], labels[kept], names=dict(enumerate(names)))
    recalls = (head.predict(queries) == truth).reshape(8, -1).mean(1)
    assert recalls.min() > 0.7


def test_names_need_a_block_that_matches_text():
    features, labels, *_, names = named_task(0, 1)
    with pytest.raises(LibfsError, match="text tower"):
        heads.Auto().fit(features, labels, names=dict(enumerate(names)))


def viewed_task(turning_swaps_classes):
    """An image is its class's pattern plus its pose's. A view has another pose, and may look like the other class."""
    random = np.random.default_rng(0)
    patterns, poses = random.normal(size=(2, 100)), 3 * random.normal(size=(12, 100))

    def images(labels):
        return patterns[labels] + poses[random.integers(12, size=len(labels))] + random.normal(size=(len(labels), 100))

    labels, truth = np.repeat([0, 1], 4), np.repeat([0, 1], 100)
    shown = {kind: 1 - labels if turning_swaps_classes and kind != "crop" else labels for kind in VIEWS}
    views = Views(np.arange(8), {kind: torch.from_numpy(images(shown[kind])) for kind in VIEWS})
    return images(labels), labels, views, images(truth), truth


def test_views_count_where_they_help():
    features, labels, views, queries, truth = viewed_task(turning_swaps_classes=False)
    plain, viewed = (heads.Auto().fit(features, labels, views=given) for given in (None, views))
    assert viewed.view_weights_["crop"] > 0.5
    assert viewed.score(queries, truth) > plain.score(queries, truth) + 0.05


def test_turns_do_not_merge_left_with_right():
    features, labels, views, queries, truth = viewed_task(turning_swaps_classes=True)
    plain, viewed = (heads.Auto().fit(features, labels, views=given) for given in (None, views))
    assert viewed.view_weights_["turn90"] < 0.05
    assert viewed.score(queries, truth) >= plain.score(queries, truth)


def test_one_shot_uses_no_views():
    features, labels, views, *_ = viewed_task(turning_swaps_classes=False)
    two = Views(np.arange(2), {kind: rows[::4] for kind, rows in views.features.items()})
    assert heads.Auto().fit(features[::4], labels[::4], views=two).view_weights_ == {}


@pytest.mark.parametrize("width", [5, 40])
def test_left_out_predictions_equal_refits_without_each_unit(width):
    random = np.random.default_rng(0)
    rows, codes, penalties = random.normal(size=(14, width)), random.normal(size=(14, 3)), random.uniform(0.5, 2, 14)
    units = np.array([0, 1, 0, 2, 3, 3, 3, 4, 5, 1, 6, 7, 8, 9])
    found = regress(*map(torch.from_numpy, (rows, codes, penalties)), units)

    def refit(kept):
        return Ridge(1, fit_intercept=False).fit(rows[kept], codes[kept], 1 / penalties[kept])

    np.testing.assert_allclose(found.coefficients.numpy().T @ rows, refit(units >= 0).coef_, atol=1e-9)
    for unit in range(10):
        expected = refit(units != unit).predict(rows[units == unit])
        np.testing.assert_allclose(found.left_out[units == unit], expected, atol=1e-9)


def test_large_systems_give_the_same_left_out_predictions(monkeypatch):
    random = np.random.default_rng(0)
    task = [torch.from_numpy(part) for part in (random.normal(size=(50, 60)), random.normal(size=(50, 3)), np.ones(50))]
    units = random.integers(30, size=50)
    whole = regress(*task, units)
    monkeypatch.setattr("libfs.heads.large_matrices.TILE", 8)
    monkeypatch.setattr("libfs.heads.auto.left_out.TILE", 8)
    np.testing.assert_allclose(regress(*task, units).left_out, whole.left_out, atol=1e-9)


@pytest.mark.parametrize("shots", [4, 80])
def test_rounding_does_not_change_a_fit(shots):
    features, labels, queries, _, names = named_task(0, shots)
    random = np.random.default_rng(0)
    views = {kind: features[:20] + random.normal(size=(20, 200)) for kind in VIEWS}

    def probabilities(noise):
        def noisy(rows):
            return (rows * (1 + noise * random.normal(size=rows.shape))).astype(np.float32)

        given = Views(np.arange(20), {kind: torch.from_numpy(noisy(rows)) for kind, rows in views.items()})
        head = heads.Auto(blocks=BLOCKS).fit(noisy(features), labels, names=dict(enumerate(names)), views=given)
        return head.predict_proba(queries)

    np.testing.assert_allclose(probabilities(1e-5), probabilities(0), atol=0.005)


def test_tags_get_probabilities_that_come_true():
    random = np.random.default_rng(0)
    tags = random.random((1040, 4)) < [0.5, 0.3, 0.2, 0.1]
    features = tags @ random.normal(size=(4, 200)) + 3 * random.normal(size=(1040, 200))
    head = AutoTags().fit(features[:40], tags[:40])
    probabilities, truth = head.predict_proba(features[40:]), tags[40:]
    np.testing.assert_allclose(probabilities.mean(0), truth.mean(0), atol=0.12)
    right = head.predict(features[40:]) == truth
    assert right.mean() > 0.85
    assert np.maximum(probabilities, 1 - probabilities).mean() == pytest.approx(right.mean(), abs=0.05)
