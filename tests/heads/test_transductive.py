"""Each tuned or transductive head against a plain version of its formula."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from libfs import heads
from tests.making import blobs

ROWS = torch.tensor(blobs([8, 8, 8], 40, spread=2)[0]).abs()
IS_SUPPORT = torch.arange(24) % 8 < 2
SUPPORT, QUERY, LABELS = ROWS[IS_SUPPORT], ROWS[~IS_SUPPORT], torch.arange(6) // 2
TARGETS, MEANS = F.one_hot(LABELS).double(), SUPPORT.view(3, 2, -1).mean(1)


def probabilities(name, **parameters):
    return (
        heads.make(name, normalize=False, **parameters)
        .fit(SUPPORT.numpy(), LABELS.numpy())
        .predict_proba(QUERY.numpy())
    )


def cosine(rows, prototypes):
    return F.normalize(rows) @ F.normalize(prototypes).T


def entropy(p):
    return -(p * p.log()).sum(-1).mean()


def tsallis(p):
    return (1 - (p**5).sum(-1)).mean() / 4


@pytest.mark.parametrize(
    ("name", "score", "query_loss"),
    [
        ("finetune", cosine, lambda p: 0),
        ("tim", cosine, lambda p: 0.5 * entropy(p) - entropy(p.mean(0))),
        ("transductive-finetune", lambda x, w: -torch.cdist(x, w), entropy),
        ("alpha-tim", lambda x, w: -(torch.cdist(x, w) ** 2) / 2, lambda p: tsallis(p) - tsallis(p.mean(0))),
    ],
)
def test_tuned_prototypes_follow_autograd(name, score, query_loss):
    prototypes = MEANS.clone().requires_grad_()
    optimiser = torch.optim.Adam([prototypes], 0.02)
    for _ in range(15):
        optimiser.zero_grad()
        loss = F.cross_entropy(0.3 * score(SUPPORT, prototypes), LABELS)
        (loss + query_loss((0.3 * score(QUERY, prototypes)).softmax(1))).backward()
        optimiser.step()
    raw = {} if name == "finetune" else {"center": False}
    found = probabilities(name, exact=True, steps=15, learning_rate=0.02, temperature=0.3, **raw)
    np.testing.assert_allclose(found, (0.3 * score(QUERY, prototypes)).softmax(1).detach(), atol=1e-7)


@pytest.mark.parametrize("name", ["finetune", "tim", "transductive-finetune", "alpha-tim"])
def test_the_span_keeps_the_untuned_answer(name):
    np.testing.assert_allclose(probabilities(name, steps=0), probabilities(name, steps=0, exact=True), atol=1e-7)


def test_centring_is_on_support_and_queries_together():
    support, query = (F.normalize(rows - ROWS.mean(0)) for rows in (SUPPORT, QUERY))
    expected = (10 * cosine(query, support.view(3, 2, -1).mean(1))).softmax(1)
    np.testing.assert_allclose(probabilities("tim", steps=0), expected, atol=1e-7)


def rectified():
    shifted = QUERY + SUPPORT.mean(0) - QUERY.mean(0)
    rows, labels = torch.cat([SUPPORT, shifted]), torch.cat([LABELS, cosine(shifted, MEANS).argmax(1)])
    return torch.stack([cosine(rows[labels == c], MEANS)[:, c].softmax(0) @ rows[labels == c] for c in range(3)])


def test_bd_cspn():
    np.testing.assert_allclose(
        probabilities("bd-cspn", temperature=1, exact=True), cosine(QUERY, rectified()).softmax(1)
    )


def test_laplacianshot():
    costs = torch.cdist(QUERY, rectified()) ** 2
    links = F.one_hot(torch.cdist(QUERY, QUERY).argsort(1)[:, 1:4], 18).sum(1).double()
    expected = (-costs).softmax(1)
    for _ in range(5):
        expected = (-costs + 2 * links @ expected).softmax(1)
    np.testing.assert_allclose(
        probabilities("laplacianshot", steps=5, knn=4, strength=2, temperature=1, exact=True), expected
    )


@pytest.mark.parametrize("name", ["bd-cspn", "laplacianshot"])
def test_shared_ties_leave_most_answers_as_in_the_paper(name):
    difference = np.abs(probabilities(name) - probabilities(name, exact=True))
    assert np.median(difference) < 1e-3


@pytest.mark.parametrize("center", [False, True])
def test_pt_map(center):
    rows = (torch.cat([SUPPORT, QUERY]) + 1e-6).sqrt()
    if center:
        rows = F.normalize(F.normalize(rows) - F.normalize(rows).mean(0))
    means = rows[:6].view(3, 2, -1).mean(1)
    for _ in range(4):
        plan = (-2 * torch.cdist(rows[6:], means) ** 2).exp()
        for _ in range(500):
            plan = plan / plan.sum(1, keepdim=True)
            plan = plan / plan.sum(0) * 6
        members = torch.cat([TARGETS, plan])
        means = means + 0.2 * (members.T @ rows / members.sum(0)[:, None] - means)
    np.testing.assert_allclose(probabilities("pt-map", steps=3, sharpness=2, center=center), plan, atol=2e-3)


def test_pt_map_uses_negative_features():
    features, labels = blobs([10, 10], 20, spread=0.5)
    assert heads.make("pt-map").fit(features[::5] - 9, labels[::5]).score(features - 9, labels) == 1
