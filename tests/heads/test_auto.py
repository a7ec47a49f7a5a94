import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import normalize
from torch.nn import functional as F

import libfs
from libfs import Block, heads
from libfs.heads.auto.coding import ClassCoding
from libfs.heads.auto.kernel import Tuning, tune
from tests.making import blobs


@pytest.mark.parametrize("shots", [3, 30])
def test_untuned_auto_is_kernel_ridge_on_the_weighted_blocks(shots):
    features, labels = blobs([shots + 4] * 3, 40)
    features[:, 20:] = features[:, 20:] ** 2
    train = np.arange(len(labels)) % (shots + 4) < shots
    kernel = 1
    for rows, weight in ((normalize(features[:, :20]), 0.75), (normalize(np.sqrt(features[:, 20:])), 0.25)):
        rows = rows - rows[train].mean(0)
        kernel = kernel + weight * rows @ rows[train].T / np.square(rows[train]).sum(1).mean()
    expected = (
        KernelRidge(0.05, kernel="precomputed")
        .fit(kernel[train], np.eye(3)[labels[train]] - 1 / 3)
        .predict(kernel[~train])
    )
    head = heads.make("auto", steps=0, blocks=[Block("a", "a", 20, 3), Block("b", "b", 20, 1, nonnegative=True)])
    found = head.fit(features[train], labels[train]).decision_function(features[~train])
    np.testing.assert_allclose(found, (2.6 + 8.7 * np.log(3)) * expected, atol=1e-8)


def test_tuning_finds_the_least_loss_of_real_refits_without_each_row():
    features, labels = blobs([4] * 4, 40, spread=1.5)
    features[:, 20:] = np.random.default_rng(1).normal(size=(16, 20))
    grams = torch.tensor(np.stack([part @ part.T / 50 for part in np.split(features, 2, 1)]))
    targets, start = F.one_hot(torch.tensor(labels)).double(), torch.tensor([0.05, 10, 1, 1]).double().log()

    def loss(settings):
        kernel, total = (1 + torch.einsum("b,bij->ij", settings[2:].softmax(0), grams)).numpy(), 0
        for row in range(16):
            rest = np.arange(16) != row
            ridge = KernelRidge(float(settings[0].exp()), kernel="precomputed").fit(
                kernel[rest][:, rest], targets[rest] - 0.25
            )
            total += F.cross_entropy(
                settings[1].exp() * torch.tensor(ridge.predict(kernel[[row]][:, rest])), torch.tensor(labels[[row]])
            )
        return total + 0.3 * (settings - start).square().sum() + (settings - start)[1] ** 2

    tuned = torch.cat(tune(grams, ClassCoding(targets), 0, Tuning(*start.tensor_split([1, 2])), 20, 0.3))
    neighbours = [tuned + step for step in torch.cat([torch.eye(4), -torch.eye(4)]) * 0.5]
    assert loss(tuned) < min(map(loss, [start, *neighbours]))


@pytest.mark.parametrize(("shots", "spread"), [(5, 4), (150, 7)])
def test_the_informative_backbone_gets_the_weight(shots, spread):
    features, labels = blobs([shots] * 5, 800, spread=spread)
    features[:, :400] = np.random.default_rng(1).normal(size=(len(labels), 400))
    blocks = [Block("noise", "noise", 400), Block("signal", "signal", 400)]
    assert heads.make("auto", blocks=blocks).fit(features, labels).backbone_weights_["signal"] > 0.7


def test_at_one_shot_a_block_that_sees_all_images_alike_is_turned_down():
    features, labels = blobs([1] * 5, 64)
    features[:, :32] += 10
    blocks = [Block(name, name, 32, spread=0.5) for name in ("alike", "varied")]
    weights = [
        heads.make("auto", blocks=blocks, gate=gate).fit(features, labels).backbone_weights_["alike"] for gate in (0, 2)
    ]
    assert weights[0] == pytest.approx(0.5)
    assert weights[1] < 0.01


@pytest.mark.parametrize(("dirichlet", "least_gain"), [(None, 5), (0.3, -1), (0.001, -1)])
def test_transduction_gains_on_even_queries_and_holds_on_skewed_ones(dirichlet, least_gain):
    features, labels = blobs([60] * 12, 64, spread=1.6)
    plain, refined = libfs.benchmark(
        features, labels, ["auto", "auto-transductive"], queries=10, episodes=60, dirichlet=dirichlet
    )
    assert refined.minus(plain).mean > least_gain


def test_one_query_gets_the_inductive_answer():
    features, labels = blobs([3, 3], 20, spread=3)
    plain, refined = (heads.make(name).fit(features[1:], labels[1:]) for name in ("auto", "auto-transductive"))
    np.testing.assert_allclose(refined.predict_proba(features[:1]), plain.predict_proba(features[:1]))


def test_the_flag_turns_an_auto_model_into_an_auto_transductive_one(cli, photos, tiny):
    both = ["--backbone", tiny[0], "--backbone", tiny[1]]
    assert "Backbone weights: test_resnet" in cli("fit", "photos", "-o", "a", *both).out
    cli("fit", "photos", "-o", "t", "--head", "auto-transductive", *both)
    plain, turned, fitted = (
        cli("predict", *line.split()).rows
        for line in ("a photos", "a photos --transductive", "t photos --transductive")
    )
    assert turned == fitted != plain
    alone = cli("predict", "a", "photos/red/3.png").rows[0]
    assert float(alone["confidence"]) == pytest.approx(float(plain[-1]["confidence"]), abs=1e-4)
