"""Each inductive head against a plain version of its formula."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances
from sklearn.utils.class_weight import compute_sample_weight
from torch import nn
from torch.nn import functional as F

from libfs import Block, heads
from libfs.heads import baseline, mahalanobis, ridge
from libfs.heads.geometry import Examples
from tests.making import blobs

narrow_and_wide = pytest.mark.parametrize("width", [4, 40])


def task(width, shots=(1, 2, 5), queries=6):
    features, labels = blobs([shot + queries for shot in shots], width)
    is_support = np.concatenate([np.arange(shot + queries) < shot for shot in shots])
    return features[is_support], labels[is_support], features[~is_support]


def ordered_task(width):
    """Classes in the order of their sums, in which the seeded heads draw their starting weights."""
    support, _, query = task(width, shots=(3, 3, 3))
    support = 3 * support / np.linalg.norm(support, axis=1, keepdims=True)
    return support[support.sum(1).argsort()], np.repeat(range(3), 3), query


def logits(name, support, labels, query, **parameters):
    return heads.make(name, **parameters).fit(support, labels).decision_function(query)


def means(support, labels):
    return np.stack([support[labels == label].mean(0) for label in np.unique(labels)])


def initial(generator, shape, fan_in):
    return ((torch.rand(*shape, generator=generator) * 2 - 1) * fan_in**-0.5).double()


@narrow_and_wide
def test_ridge_matches_scikit_learn(width):
    support, labels, query = task(width)
    weights = compute_sample_weight("balanced", labels)
    variance = np.trace(np.cov(support.T, aweights=weights, bias=True))
    expected = Ridge(0.3 * variance).fit(support, np.eye(3)[labels], weights).predict(query)
    np.testing.assert_allclose(
        logits("ridge", support, labels, query, alpha=0.3, normalize=False), 10 * expected, atol=1e-9
    )


def test_closed_form_heads_are_differentiable():
    support, labels, query = (torch.tensor(part) for part in task(10, queries=1))
    targets, support = F.one_hot(labels).double(), support.requires_grad_()
    assert torch.autograd.gradcheck(lambda rows: ridge.fit(rows, targets, alpha=0.1).weights, support)
    assert torch.autograd.gradcheck(lambda rows: mahalanobis.logits(Examples(rows, targets), query, beta=1), support)


def test_protonet_is_a_softmax_of_squared_distances():
    support, labels, query = task(5)
    expected = softmax(-euclidean_distances(query, means(support, labels), squared=True), axis=1)
    np.testing.assert_allclose(heads.make("protonet").fit(support, labels).predict_proba(query), expected)


def test_simpleshot_is_the_cosine_to_class_means():
    support, labels, query = task(5)
    expected = cosine_similarity(query, means(support, labels))
    np.testing.assert_allclose(logits("simpleshot", support, labels, query, temperature=1, normalize=False), expected)


def test_matching_sums_attention_by_class():
    support, labels, query = task(5, shots=(3, 3, 3))
    attention = softmax(20 * cosine_similarity(query, support).clip(0), axis=1)
    found = heads.make("matching", temperature=20).fit(support, labels).predict_proba(query)
    np.testing.assert_allclose(found, attention.reshape(-1, 3, 3).sum(2))


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("mahalanobis", {}, [[-0.576776, -2.656266], [-3.225411, -2.645694]]),
        ("transductive-mahalanobis", {"max_steps": 0}, [[-0.580342, -2.748446], [-3.402444, -2.780284]]),
        ("transductive-mahalanobis", {}, [[-0.316638, -2.644564], [-2.752300, -1.092059]]),
    ],
)
def test_mahalanobis_gives_the_known_answer(name, parameters, expected):
    support = [[1, 0, 2, 0, 1, 0], [2, 1, 0, 0, 1, 1], [0, 2, 1, 1, 0, 0], [0, 1, 0, 2, 0, 1]]
    head = heads.make(name, **parameters).fit(support, [0, 0, 1, 1])
    query = torch.tensor([[1, 1, 1, 0, 1, 0], [1, 1, 0, 1, 0, 2]]).double()
    np.testing.assert_allclose(head.logits(head.state_, query), expected, atol=1e-6)


def dense_mahalanobis(rows, weights, query, ddof):
    scores = []
    for share in weights.T:
        size, mean = share.sum(), np.average(rows, 0, share)
        within = (share * (rows - mean).T) @ (rows - mean) / ((size - ddof) or 1)
        inverse = np.linalg.inv((size * within + np.cov(rows.T)) / (size + 1) + 0.3 * np.eye(rows.shape[1]))
        scores.append(-np.einsum("qi,ij,qj->q", query - mean, inverse, query - mean))
    return np.stack(scores, 1)


@narrow_and_wide
def test_mahalanobis_in_the_span_equals_dense_inverses(width):
    support, labels, query = task(width)
    targets = np.eye(3)[labels]
    np.testing.assert_allclose(
        logits("mahalanobis", support, labels, query, beta=0.3), dense_mahalanobis(support, targets, query, 1)
    )
    expected = dense_mahalanobis(support, targets, query, 0)
    for _ in range(3):
        expected = dense_mahalanobis(np.r_[support, query], np.r_[targets, softmax(expected, axis=1)], query, 0)
    found = logits("transductive-mahalanobis", support, labels, query, beta=0.3, min_steps=3, max_steps=3)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(("exact", "width", "last_paces"), [(True, 40, [1, 1, 1]), (False, 4, [0.75, 0.5, 0.25])])
def test_the_mlp_equals_a_plain_training(exact, width, last_paces):
    support, labels, query = ordered_task(width)
    head = heads.make("mlp", exact=exact, hidden_size=8, epochs=40, learning_rate=0.01)
    generator = head.generator()
    shapes = [((8, width), width), ((1, 8), width), ((3, 8), 8), ((1, 3), 8)]
    w1, b1, w2, b2 = parameters = [initial(generator, *shape).requires_grad_() for shape in shapes]

    def network(rows):
        return torch.tanh(torch.tensor(rows) @ w1.T + b1) @ w2.T + b2

    optimiser = torch.optim.Adam(parameters, 0.01)
    for pace in [1] * 37 + last_paces:
        optimiser.param_groups[0]["lr"] = 0.01 * pace
        optimiser.zero_grad()
        (F.cross_entropy(network(support), torch.tensor(labels)) + 0.1 * (w1.norm() + w2.norm())).backward()
        optimiser.step()
    np.testing.assert_allclose(head.fit(support, labels).decision_function(query), network(query).detach(), atol=1e-6)


def test_the_fast_mlp_is_as_accurate_as_the_exact_one():
    features, labels = blobs([90] * 5, 300, spread=3.5)
    fast, exact = (heads.make("mlp", exact=e).fit(features[::18], labels[::18]) for e in (False, True))
    assert fast.state_.hidden.shape == (512, 25)
    assert 0.6 < exact.score(features, labels) < 0.99, "the task should be neither hopeless nor trivial"
    assert fast.score(features, labels) > exact.score(features, labels) - 0.01


@pytest.mark.parametrize(
    ("names", "ways", "expected"),
    [
        (["resnet50"], 3, (300, 2048, 5e-4, 0.1)),
        (["resnet18"], 25, (200, 2048, 5e-4, 0.1)),
        (["densenet169"], 100, (100, 512, 1e-3, 0.2)),
        (["resnet18", "resnet50"], 5, (100, 512, 5e-4, 0.1)),
        (["dinov2-small"], 5, (100, 512, 5e-4, 0.1)),
    ],
)
def test_the_mlp_takes_the_papers_settings_for_a_single_paper_backbone(names, ways, expected):
    assert heads.make("mlp", blocks=[Block(name, name, 1) for name in names]).recipe(ways) == expected


@narrow_and_wide
@pytest.mark.parametrize("name", ["baseline", "baseline++"])
def test_baselines_equal_a_plain_sgd_training(name, width):
    support, labels, query = (torch.tensor(part) for part in ordered_task(width))
    head = heads.make(name, epochs=10, learning_rate=0.1)
    generator, cosine = head.generator(), name == "baseline++"
    layer = nn.Linear(width, 3, bias=not cosine).double()
    layer.weight.data = initial(generator, (3, width), width)
    if cosine:
        nn.utils.parametrizations.weight_norm(layer)
    else:
        layer.bias.data = initial(generator, (3,), width)

    def network(rows):
        return 2 * layer(rows / (rows.norm(dim=1, keepdim=True) + 1e-5)) if cosine else layer(rows)

    optimiser = torch.optim.SGD(layer.parameters(), 0.1, momentum=0.9, dampening=0.9, weight_decay=1e-3)
    order = baseline.order_for_shuffling(head.prepare(support), F.one_hot(labels).double())
    for _ in range(10):
        for batch in order[torch.randperm(9, generator=generator)].split(4):
            optimiser.zero_grad()
            F.cross_entropy(network(support[batch]), labels[batch]).backward()
            optimiser.step()
    found = head.fit(support.numpy(), labels.numpy()).decision_function(query.numpy())
    np.testing.assert_allclose(found, network(query).detach(), atol=1e-8)


def test_ensembles_vote_or_average_logits_over_backbones():
    support, labels, query = task(8, queries=30)
    blocks = [Block("a", "a", 2), Block("b", "b", 2), Block("a/tap", "a", 2), Block("c", "c", 2)]
    members = [logits("ridge", support[:, part], labels, query[:, part]) for part in ([0, 1, 4, 5], [2, 3], [6, 7])]
    np.testing.assert_allclose(
        logits("ridge", support, labels, query, blocks=blocks, ensemble="soft"), np.mean(members, 0)
    )
    votes = np.eye(3)[np.argmax(members, 2)].sum(0)
    assert (votes.max(1) == 1).any(), "the case should include a three-way tie"
    hard = heads.make("ridge", blocks=blocks, ensemble="hard").fit(support, labels)
    assert np.array_equal(hard.predict(query), votes.argmax(1))


def test_blocks_with_prior_weights_get_that_share_whatever_their_units():
    support, labels, query = task(8)
    blocks, units = [Block("a", "a", 4, weight=3), Block("b", "b", 4)], np.repeat([1, 1000], 4)
    rows = heads.make("protonet", blocks=blocks).prepare(torch.tensor(support * units))
    np.testing.assert_allclose(rows[:, :4].square().sum(1) / rows.square().sum(1), 0.75)
    np.testing.assert_allclose(*(logits("protonet", support * u, labels, query * u, blocks=blocks) for u in (1, units)))
