"""What every head must do."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.nn import functional as F

from libfs import Block, LibfsError, LibfsWarning, heads
from libfs.heads import estimator
from tests.making import blobs

QUICK = {
    "mlp": {"hidden_size": 16, "epochs": 30, "learning_rate": 0.05},
    "baseline": {"epochs": 3, "learning_rate": 0.1},
    "baseline++": {"epochs": 3, "learning_rate": 0.1},
    "alpha-tim": {"steps": 20},
}
ESTIMATORS = [heads.make(name, **QUICK.get(name, {})) for name in heads.HEADS]
ESTIMATORS += [heads.make("ridge", ensemble=voting) for voting in ("hard", "soft")]
every_head = pytest.mark.parametrize("name", heads.HEADS)


def expected_failures(head):
    return {"check_methods_subset_invariance": "answers depend on the other queries"} if head.transductive else {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures, xfail_strict=True)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every_head
def test_unequal_classes_down_to_one_image_return_the_users_labels(name):
    features, labels = blobs([11, 14, 40], 60, spread=0.3)
    names = np.array(["zebra", "ant", "moth"])[labels]
    query = np.r_[1:11, 15:25, 55:65]
    head = heads.make(name).fit(np.delete(features, query, 0), np.delete(names, query))
    assert head.classes_.tolist() == ["ant", "moth", "zebra"]
    assert head.predict(features[query]).tolist() == names[query].tolist()
    assert head.classes_[head.predict_proba(features[query]).argmax(1)].tolist() == names[query].tolist()


@every_head
@pytest.mark.parametrize("width", [5, 40])
def test_a_batch_of_episodes_equals_a_loop(name, width):
    head = heads.make(name, **QUICK.get(name, {}))
    episodes = np.stack([blobs([6, 6, 6], width, seed)[0] for seed in range(3)])
    support, query, labels = episodes[:, ::2], episodes[:, 1::2], np.repeat(range(3), 3)
    targets = F.one_hot(torch.from_numpy(labels)).double().expand(3, -1, -1)
    batched = head.logits(head.solve(head.prepare(torch.tensor(support)), targets), head.prepare(torch.tensor(query)))
    looped = [clone(head).fit(known, labels).decision_function(asked) for known, asked in zip(support, query)]
    np.testing.assert_allclose(batched, looped, rtol=1e-6, atol=1e-6)


@every_head
@pytest.mark.parametrize("case", ["constant", "zero", "duplicates"])
def test_degenerate_features_give_finite_probabilities(name, case):
    features = {
        "constant": np.ones((6, 20)),
        "zero": np.zeros((6, 20)),
        "duplicates": blobs([1, 1], 20)[0].repeat(3, 0),
    }[case]
    features = features.astype(np.float32)
    head = heads.make(name, **QUICK.get(name, {})).fit(features, [0, 0, 0, 1, 1, 1])
    for query in (features, features[:1]):
        np.testing.assert_allclose(head.predict_proba(query).sum(1), 1)


@every_head
def test_query_order_tells_a_head_nothing(name):
    features, labels = blobs([20, 3, 3], 30, spread=2)
    support, order = [0, 1, 20, 21, 23, 24], np.random.default_rng(0).permutation(26)
    head = heads.make(name, **QUICK.get(name, {})).fit(features[support], labels[support])
    np.testing.assert_allclose(head.predict_proba(features[order]), head.predict_proba(features)[order], atol=1e-9)


@every_head
@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(order=st.permutations(range(9)), names=st.permutations(["ant", "moth", "zebra"]))
def test_row_order_and_class_names_do_not_matter(name, order, names):
    features, labels = blobs([4, 6, 8], 30, spread=2)
    head = heads.make(name, calibrate=True, **QUICK.get(name, {}))
    expected = clone(head).fit(features[::2], labels[::2]).predict_proba(features[1::2])
    head.fit(features[::2][order], np.array(names)[labels[::2]][order])
    found = head.predict_proba(features[1::2])[:, np.searchsorted(head.classes_, names)]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_chunks_of_transductive_queries_are_announced_and_ignore_the_order(monkeypatch):
    monkeypatch.setattr(estimator, "TRANSDUCTIVE_QUERIES", 10)
    features, labels = blobs([15, 15], 6, spread=2)
    head, order = heads.make("transductive-mahalanobis").fit(features[::5], labels[::5]), np.arange(30)[::-1]
    with pytest.warns(LibfsWarning, match="within 3 groups"):
        assert np.array_equal(head.predict_proba(features[order]), head.predict_proba(features)[order])


def test_a_nan_is_refused_by_its_row():
    features, labels = blobs([3, 3], 4)
    head = heads.make("ridge").fit(features, labels)
    features[4, 2] = np.nan
    for call in (lambda: head.predict(features), lambda: head.fit(features, labels)):
        with pytest.raises(LibfsError, match="row 4 .*NaN"):
            call()


@pytest.mark.filterwarnings("error")
def test_one_image_for_each_of_many_classes_draws_no_warning():
    features, labels = blobs([1] * 30, 40)
    assert heads.make("auto").fit(features, labels).score(features, labels) == 1


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("protnet", {}, "Did you mean 'protonet'"),
        ("ridge", {"alpah": 1}, "Did you mean 'alpha'"),
        ("ridge", {"alpha": -1}, "alpha must be a positive number, not -1"),
        ("mlp", {"epochs": 2.5}, "epochs must be a whole number"),
        ("mlp", {"exact": "yes"}, "exact must be true or false"),
        ("mlp", {"ensemble": "firm"}, "unknown ensemble"),
    ],
)
def test_wrong_names_and_values_are_refused(name, parameters, message):
    with pytest.raises(LibfsError, match=message):
        heads.make(name, **parameters)


def test_blocks_must_cover_the_array():
    with pytest.raises(LibfsError, match="describe 3 features, but the array has 4"):
        heads.make("auto", blocks=[Block("a", "a", 3)]).fit(*blobs([2, 2], 4))
