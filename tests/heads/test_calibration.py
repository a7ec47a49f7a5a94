import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, precision_recall_fscore_support

from libfs import heads
from libfs.heads.calibration import assign_folds, fit_sharpness, units_of_rows
from libfs.heads.geometry import content_order
from libfs.model.metrics import Evaluation
from tests.making import blobs


def test_sharpness_recovers_the_factor_that_made_the_labels():
    random = np.random.default_rng(0)
    logits = random.normal(size=(4000, 5))
    labels = (3 * logits + random.gumbel(size=logits.shape)).argmax(1)
    assert fit_sharpness(torch.tensor(logits), labels, spread=2) == pytest.approx(3, rel=0.08)


@pytest.mark.parametrize("name", ["auto", "protonet", "mahalanobis"])
def test_confidence_comes_true_on_new_images(name):
    figures = []
    for seed in range(8):
        features, labels = blobs([70] * 10, 40, seed, spread=2)
        head = heads.make(name, calibrate=True).fit(features[::7], labels[::7])
        probabilities = head.predict_proba(np.delete(features, np.s_[::7], 0))
        figures.append([(probabilities.argmax(1) == np.delete(labels, np.s_[::7])).mean(), probabilities.max(1).mean()])
    accuracy, confidence = np.mean(figures, 0)
    assert 0.4 < accuracy < 0.9
    assert confidence == pytest.approx(accuracy, abs=0.06)


def test_right_answers_among_fifty_clear_classes_are_confident():
    features, labels = blobs([6] * 50, 64, spread=0.3)
    for step in (2, 6):
        assert (
            heads.make("auto").fit(features[::step], labels[::step]).predict_proba(features[1::6]).max(1).mean() > 0.8
        )


def test_classes_of_very_different_sizes_weigh_the_same():
    recalls = []
    for seed in range(12):
        features, labels = blobs([104, 300], 64, seed, spread=2)
        train = np.r_[:4, 104:304]
        predicted = heads.make("auto").fit(features[train], labels[train]).predict(np.delete(features, train, 0))
        recalls.append((predicted == np.delete(labels, train)).reshape(2, 100).mean(1))
    small, large = np.mean(recalls, 0)
    assert small > 0.75 and abs(small - large) < 0.2


def units_of(features, groups=None):
    return units_of_rows(features, content_order(torch.from_numpy(features)).numpy(), groups)


def test_folds_keep_groups_and_copies_whole_and_spread_each_class():
    features, labels = blobs([1, 10, 20], 4)
    features[12] = features[30]
    groups = np.arange(31)
    groups[[1, 2, 11]] = 1
    folds = assign_folds(labels, units_of(features, groups))
    assert folds[0] == -1
    assert folds[1] == folds[2] == folds[11]
    assert folds[12] == folds[30]
    assert np.bincount(folds[labels == 1]).tolist() == [2] * 5
    assert np.bincount(folds[labels == 2]).tolist() == [4] * 5


@pytest.mark.parametrize("name", ["auto", "protonet"])
def test_bursts_of_frames_fool_cross_validation_unless_they_are_grouped(name):
    random = np.random.default_rng(0)
    features = random.normal(size=(30, 200)).repeat(5, 0) + 0.01 * random.normal(size=(150, 200))
    labels, bursts = np.arange(150) // 25, np.arange(150) // 5
    loose, grouped = (heads.make(name, calibrate=True).fit(features, labels, own).held_out_ for own in (None, bursts))
    assert (loose.argmax(1) == labels).mean() > 0.9
    assert (grouped.argmax(1) == labels).mean() < 0.4
    assert grouped.max(1).mean() < 0.4


def test_held_out_probabilities_equal_plain_refits():
    features, labels = blobs([1, 4, 6], 20, spread=3)
    head = heads.make("ridge", calibrate=True).fit(features, labels)
    folds = assign_folds(labels, units_of(features))
    assert np.isnan(head.held_out_[0]).all()
    for fold in range(folds.max() + 1):
        held = folds == fold
        logits = heads.make("ridge").fit(features[~held], labels[~held]).decision_function(features[held])
        np.testing.assert_allclose(head.held_out_[held], softmax(head.sharpness_ * logits, axis=1))


def evaluation(truth, predicted, units=None, confidence=None):
    count = len(truth)
    confidence, units = (
        np.ones(count) if confidence is None else confidence,
        np.arange(count) if units is None else units,
    )
    return Evaluation(list("abc"), np.array(truth), np.array(predicted), np.array(confidence), units)


def test_scores_match_scikit_learn_and_scipy():
    random = np.random.default_rng(0)
    truth = random.choice(3, 200, p=[0.7, 0.2, 0.1])
    predicted = np.where(random.random(200) < 0.6, truth, random.choice(3, 200))
    found, wilson = (
        evaluation(truth, predicted),
        stats.binomtest(int((truth == predicted).sum()), 200).proportion_ci(method="wilson"),
    )
    assert found.accuracy[1:] == pytest.approx((100 * wilson.low, 100 * wilson.high), abs=0.01)
    assert found.balanced_accuracy.value == pytest.approx(100 * balanced_accuracy_score(truth, predicted))
    assert np.array_equal(found.confusion, confusion_matrix(truth, predicted))
    precision, recall, *_ = precision_recall_fscore_support(truth, predicted)
    np.testing.assert_allclose([score[2:] for score in found.per_class], 100 * np.c_[precision, recall])
    assert evaluation([0] * 4, [0, 1, 0, 0], confidence=[0.95, 0.95, 0.6, 0.6]).calibration_error == pytest.approx(
        0.425
    )


def test_intervals_cover_the_truth_when_groups_are_alike_only_if_grouped():
    random, units, covered = np.random.default_rng(0), np.arange(400) // 20, []
    for _ in range(200):
        wrong = (random.random(400) > random.beta(1.6, 0.4, 20)[units]).astype(int)
        shares = (evaluation([0] * 400, wrong, own).accuracy for own in (None, units))
        covered.append([share.low < 80 < share.high for share in shares])
    loose, grouped = np.mean(covered, 0)
    assert loose < 0.7 and grouped > 0.9
