"""Features that differ only by rounding give nearly the same probabilities."""

import numpy as np
import pytest
import torch

from libfs import heads
from libfs.heads import initial
from libfs.heads.geometry import content_keys, span_basis
from tests.making import blobs

QUERIES = 8
NAMES = [name for name in heads.HEADS if not name.startswith("auto")]
QUICK = {"mlp": {"hidden_size": 64}, "baseline": {"epochs": 20}, "baseline++": {"epochs": 20}}


def histograms(rows):
    return rows**2 / (rows**2).sum(1, keepdims=True)


def equal_keys(rows):
    """Rows that the fixed projection cannot tell apart either."""
    direction = content_keys(torch.eye(rows.shape[1]).double()).numpy()
    return rows - np.outer(rows @ direction, direction) / (direction @ direction)


KINDS = {
    "plain": lambda rows: rows,
    "layer-normalised": lambda rows: (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True),
    "nearly centred": lambda rows: rows - 0.99999 * rows.mean(1, keepdims=True),
    "histograms": histograms,
    "binary": lambda rows: (rows > 1).astype(float),
    "repeated rows": lambda rows: rows[np.arange(len(rows)) // 2 * 2],
}


def change_by_rounding(name, kind, shots, width, ways=4):
    features, labels = blobs([shots + QUERIES] * ways, width, spread=2)
    features = kind(features)
    is_support = np.arange(len(labels)) % (shots + QUERIES) < shots
    noise = 1e-5 * np.random.default_rng(1).normal(size=features.shape)
    answers = []
    for rows in (features.astype(np.float32), (features * (1 + noise)).astype(np.float32)):
        head = heads.make(name, calibrate=False, **QUICK.get(name, {}))
        answers.append(head.fit(rows[is_support], labels[is_support]).predict_proba(rows[~is_support]))
    return np.abs(answers[0] - answers[1]).max()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", KINDS)
def test_rounding_hardly_moves_a_probability(name, kind):
    for shots, width in [(1, 64), (4, 300), (8, 16)]:
        assert change_by_rounding(name, KINDS[kind], shots, width) < 0.005


@pytest.mark.parametrize("name", ["mlp", "baseline", "baseline++"])
def test_many_classes_of_equal_sums_keep_their_starting_weights(name):
    assert change_by_rounding(name, KINDS["layer-normalised"], shots=1, width=100, ways=40) < 0.005


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("baseline")])
def test_only_the_heads_that_take_batches_need_an_order_at_all(name):
    assert change_by_rounding(name, equal_keys, shots=4, width=300) < 0.005


@pytest.mark.parametrize("name", ["bd-cspn", "laplacianshot"])
def test_a_query_midway_between_two_others_is_shared(name):
    support = np.array([[3.0, 0, 1], [0, 3, 1]])
    answers = []
    for lean in (1 - 1e-5, 1 + 1e-5):
        query = np.array([[2, 1, 1], [1, 2, 1], [2, 2 * lean, 2]])
        head = heads.make(name, temperature=5, **({"knn": 2} if name == "laplacianshot" else {}))
        answers.append(head.fit(support, [0, 1]).predict_proba(query))
    np.testing.assert_allclose(*answers, atol=0.005)


def test_classes_take_places_by_their_sums_and_share_them_in_a_tie():
    support = torch.tensor([[9.0, 0], [1, 3], [0, 1], [1, 3]])
    expected = [[0, 0, 0, 1], [0, 0.5, 0.5, 0], [1, 0, 0, 0], [0, 0.5, 0.5, 0]]
    assert initial.class_places(support, torch.eye(4)).tolist() == expected


def test_span_weights_are_one_layer_of_the_usual_size_in_any_basis():
    rows = torch.tensor(blobs([10], 1000)[0] + 5)
    bases = [span_basis(rows), span_basis(rows.flip(0))]
    weights = [initial.span_weights(basis, 500, torch.Generator().manual_seed(0)) for basis in bases]
    torch.testing.assert_close(weights[0] @ bases[0], weights[1] @ bases[1])
    np.testing.assert_allclose(weights[0].std(0), (3 * 1000) ** -0.5, rtol=0.25)
