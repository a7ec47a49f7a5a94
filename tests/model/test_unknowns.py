import numpy as np
import pytest

from libfs import Block, heads
from libfs.model.examples import LabelledImages, directions_of, logits_of
from libfs.model.unknowns import UnknownRule
from tests.making import blobs

ONE_BLOCK = [Block("a", "a", 64)]


def rejected(features, labels, queries, blocks=ONE_BLOCK, strangers=None):
    count = len(features)
    head = heads.Auto(blocks=blocks).fit(features, labels)
    examples = LabelledImages.of(
        features, blocks, labels, np.arange(count), [""] * count, [bytes(32)] * count, strangers
    )
    examples = examples.with_leads_of(head)
    rule = UnknownRule.of(examples, len(head.classes_), 0.05)
    return rule(directions_of(queries, blocks).float(), logits_of(head.predict_proba(queries))).numpy()


@pytest.mark.parametrize("shots", [2, 5, 20])
def test_the_rule_loses_about_the_stated_share(shots):
    lost, caught = [], []
    for seed in range(12):
        features, labels = blobs([shots + 30] * 6, 64, seed, spread=0.5)
        train = (np.arange(len(labels)) % (shots + 30) < shots) & (labels < 5)
        found = rejected(features[train], labels[train], features)
        lost.append(found[~train & (labels < 5)].mean())
        caught.append(found[labels == 5].mean())
    assert np.mean(lost) < 0.08
    assert shots < 20 or np.mean(lost) > 0.01
    assert np.mean(caught) > 0.95


def test_a_defect_of_a_uniform_class_is_caught_though_another_class_varies_more():
    random = np.random.default_rng(0)
    good, other = random.normal(size=(2, 64))
    features = np.r_[good + 0.1 * random.normal(size=(20, 64)), other + random.normal(size=(20, 64))]
    sound, defective = (good + spread * random.normal(size=(50, 64)) for spread in (0.1, 0.4))
    found = rejected(features, np.repeat([0, 1], 20), np.r_[sound, defective])
    assert found[:50].mean() < 0.1
    assert found[50:].mean() == 1


@pytest.mark.parametrize("scenes", [1, 3])
def test_bursts_among_the_labelled_images_do_not_make_every_new_image_unknown(scenes):
    features, labels = blobs([40] * 3, 64, spread=0.5)
    train = np.arange(120) % 40 < scenes
    frames = features[train].repeat(4, 0) + 0.05 * np.random.default_rng(0).normal(size=(12 * scenes, 64))
    assert rejected(frames, labels[train].repeat(4), features[~train]).mean() < 0.1


def test_a_known_thing_in_another_kind_of_image_is_unfamiliar_by_appearance():
    features, labels = blobs([20] * 3, 64, spread=0.7)
    features[:, 32:] = 1 + 0.1 * np.random.default_rng(0).normal(size=(60, 32))
    odd = features[1::2] + np.r_[np.zeros(32), np.tile([0.3, -0.3], 16)]
    caught = []
    for spreads in ((None, None), (0.8, 0.01)):
        blocks = [Block("content", "a", 32, 0.99, spread=spreads[0]), Block("look", "a", 32, 0.01, spread=spreads[1])]
        caught.append(rejected(features[::2], labels[::2], odd, blocks).mean())
    assert caught[0] < 0.3 and caught[1] == 1


def test_images_marked_none_of_these_catch_their_like():
    features, labels = blobs([40] * 3, 64, spread=0.8)
    random = np.random.default_rng(1)
    look_alikes = features[labels == 0].mean(0) + 0.5 * random.normal(size=64) + 0.5 * random.normal(size=(40, 64))
    queries = np.r_[features[1::2], look_alikes[5:]]
    without, informed = (rejected(features[::2], labels[::2], queries, strangers=s) for s in (None, look_alikes[:5]))
    assert without[60:].mean() < 0.1 and informed[60:].mean() > 0.5
    assert informed[:60].mean() < 0.12
