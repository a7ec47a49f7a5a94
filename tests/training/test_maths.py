"""The methods, recipes and batches of training, against independent answers."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from PIL import Image
from timm.models.resnet import BasicBlock, ResNet
from torch import nn
from torch.nn import functional as F

from libfs.data.table import ImageTable, Source
from libfs.episodes.samplers import Classes
from libfs.extractors import scratch
from libfs.features.settings import Settings
from libfs.training import networks
from libfs.training.augmentation import augment, random_box
from libfs.training.batches import Batches, PretrainingBatches
from libfs.training.catalog import METHODS
from libfs.training.examples import ImagePool
from libfs.training.methods import build_method
from libfs.training.methods.base import Inputs
from libfs.training.recipe import make_recipe
from libfs.training.splits import split
from tests.making import picture


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def method_and_episode(name, **options):
    """A small float64 method, with a 3-way 2-shot episode of two queries per class."""
    network, inputs, width = None, Inputs(36, 3, 3), 36
    if name.startswith("maml"):
        network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten())
        inputs, width = Inputs(16, 4, 3), 48
    if name.endswith("cnaps"):
        network = ResNet(BasicBlock, (1, 1, 1, 1), num_classes=0, channels=(8,) * 4, zero_init_last=False)
        inputs, width = Inputs(8, 32, 3), 3 * 32**2
    method = build_method(name, inputs, {**METHODS[name].options, **options}, network).double()
    networks.start_training_mode(method)
    labels = torch.arange(3).repeat(2)
    support, query = torch.randn(2, 6, width, dtype=torch.float64)
    return method, (support, F.one_hot(labels).double(), query, labels)


@pytest.mark.parametrize("name", [name for name in METHODS if name != "maml-first-order"])
def test_gradients_match_finite_differences(name):
    method, episode = method_and_episode(name, **({"inner_steps": 2, "inner_rate": 0.5} if name == "maml" else {}))
    learning = [parameter for parameter in method.parameters() if parameter.requires_grad]
    if METHODS[name].kind != "adapting":
        learning += [episode[0].requires_grad_(), episode[2].requires_grad_()]
    directions = [torch.randn_like(tensor) for tensor in learning]

    def loss_after(step):
        for tensor, direction in zip(learning, directions):
            tensor.data += step * direction
        torch.manual_seed(1)  # the same dropout each time
        return method(*episode)[0]

    gradients = torch.autograd.grad(loss_after(0), learning, materialize_grads=True)
    slope = sum((gradient * direction).sum() for gradient, direction in zip(gradients, directions)).item()
    assert slope != 0
    assert (loss_after(1e-7) - loss_after(-2e-7)).item() / 2e-7 == pytest.approx(slope, rel=1e-4)


def test_first_order_maml_takes_the_query_gradient_after_plain_sgd():
    method, (support, targets, query, labels) = method_and_episode("maml-first-order", query_statistics=True)
    plain = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(16, 3)).double()
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(method.parameters()).detach(), plain.parameters())
    optimiser = torch.optim.SGD(plain.parameters(), 0.01)
    for _ in range(5):
        F.cross_entropy(plain(scratch.to_maps(support, 4)), labels).backward()
        optimiser.step()
        optimiser.zero_grad()
    F.cross_entropy(plain(scratch.to_maps(query, 4)), labels).backward()
    method(support, targets, query, labels)[0].backward()
    torch.testing.assert_close([p.grad for p in method.parameters()], [p.grad for p in plain.parameters()])


def test_relation_scores_equal_those_of_stacked_pairs():
    method, (support, targets, query, _) = method_and_episode("relation", query_statistics=True)
    classes, queries = scratch.to_maps((support[:3] + support[3:]) / 2, 3), scratch.to_maps(query, 3)
    pairs = torch.stack([torch.cat([known, asked]) for asked in queries for known in classes])
    expected = method.relation.body(method.relation.pairing(pairs)).view(6, 3)
    torch.testing.assert_close(method.logits(method.solve(support, targets), query), expected)


def test_film_scales_and_shifts_the_output_of_each_batch_norm():
    method, (support, *_) = method_and_episode("simple-cnaps")
    code, hooked = torch.randn(64, dtype=torch.float64), deepcopy(method.network)
    for stage, generator in enumerate(method.generators, 1):
        generator.gates.data.normal_()
        block = getattr(hooked, f"layer{stage}")[0]
        for norm, (gain, shift) in zip((block.bn1, block.bn2), generator(code).view(2, 2, -1, 1, 1)):
            norm.register_forward_hook(lambda _, __, out, gain=gain, shift=shift: (1 + gain) * out + shift)
    torch.testing.assert_close(method.features(method.modulation(code), support), hooked(scratch.to_maps(support, 32)))


@pytest.mark.parametrize("name", ["simple-cnaps", "transductive-cnaps"])
def test_cnaps_learns_an_episode_and_leaves_its_backbone_alone(name):
    method, episode = method_and_episode(name)
    before = deepcopy(method.network.state_dict())
    method, episode = method.float(), [*(part.float() for part in episode[:3]), episode[3]]
    optimiser = torch.optim.Adam(method.parameters(), 0.02)
    for _ in range(25):
        loss, logits = method(*episode)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert torch.equal(logits.argmax(1), episode[3])
    torch.testing.assert_close(method.network.state_dict(), before, check_dtype=False)


@pytest.mark.parametrize(
    "name, width, channels, side",
    [("conv4", 1600, 64, 19), ("conv6", 1600, 64, 19), ("conv4s", 64, 64, 5), ("resnet18-scratch", 512, 512, 7)],
)
def test_networks_have_the_papers_outputs(name, width, channels, side):
    def shape(method):
        (start,) = networks.choose_start(name, method, [], None, None)
        with torch.device("meta"):
            return networks.measure(networks.starting_network(start), start, 5)

    assert shape("protonet").width == width
    assert shape("relation")[:2] == (channels * side**2, side)


def recipe_for(method, backbone="conv4", size=100, **asked):
    (start,) = networks.choose_start(backbone, method, [], None, None)
    return make_recipe(method, asked, start, None, [Classes(np.repeat(np.arange(32), size))])


def test_defaults_are_the_papers():
    assert [recipe_for("protonet", shots=shots).episodes for shots in (1, 5)] == [60_000, 40_000]
    assert [recipe_for("protonet", ways=ways).queries for ways in (5, 20, 30)] == [16, 4, 2]
    assert recipe_for("protonet", size=20, shots=5).queries == 15
    assert recipe_for("baseline").episodes == 400 * 3200 // 16
    photos, characters = recipe_for("maml"), recipe_for("maml", "conv4s")
    assert (photos.episodes, photos.options["inner_steps"], photos.augment, photos.rotate) == (240_000, 5, True, False)
    assert (characters.episodes_per_update, characters.augment, characters.rotate) == (32, False, True)


def test_mamls_default_length_counts_updates():
    recipe = recipe_for("maml", episodes_per_update=2)
    assert (recipe.episodes, recipe.check_every) == (2 * 60_000, 2 * 100)


class Numbered:
    """A pool whose rows are their own numbers, with four to a class."""

    def __init__(self, first, count):
        self.first, self.labels = first, [f"class {i // 4}" for i in range(count)]

    def fetch(self, rows, random):
        return torch.from_numpy(self.first + rows).double()[:, None]


def test_each_episode_comes_from_one_source():
    batches = Batches([Numbered(0, 20), Numbered(100, 24)], recipe_for("protonet", size=4))
    sources = set()
    for batch in map(batches.__getitem__, range(20)):
        rows = batch.rows[:, 0].long()
        assert len(set(rows.tolist())) == 20 and len(set((rows // 100).tolist())) == 1
        assert torch.equal(rows[5:] // 4, rows[:5][batch.labels] // 4)
        sources.add(int(rows[0]) // 100)
    assert sources == {0, 1}


def test_an_epoch_shows_each_image_once_and_keeps_the_sources_classes_apart():
    batches = PretrainingBatches([Numbered(0, 20), Numbered(20, 12)], recipe_for("baseline"))
    rows, _, labels = (torch.cat(parts) for parts in zip(batches[2], batches[3]))
    assert sorted(rows[:, 0].tolist()) == list(range(32))
    assert torch.equal(labels, rows[:, 0].long() // 4)


def test_conv4s_sees_inverted_images_and_their_quarter_turns():
    (start,) = networks.choose_start("conv4s", "protonet", [], None, None)
    image = picture(size=(28, 28))
    pool = ImagePool(networks.pixels_for(start), False, Settings(), torch.device("cpu"), None)
    pool.read(ImageTable.of(Source("one", "list"), [image], ["a"]), 10**6)
    expected = [1 - np.asarray(image.rotate(90 * turn)).ravel() / 255 for turn in range(4)]
    np.testing.assert_allclose(pool.fetch(np.arange(4), np.random.default_rng(0)), expected, atol=1e-6)


def test_augmentation_keeps_to_the_papers_ranges():
    random = np.random.default_rng(0)
    left, top, right, bottom = np.array([random_box(60, 40, random) for _ in range(500)]).T
    areas, ratios = (right - left) * (bottom - top) / 2400, (right - left) / (bottom - top)
    assert left.min() >= 0 and top.min() >= 0 and right.max() <= 60 and bottom.max() <= 40
    assert 0.08 <= areas.min() < 0.1 and 0.749 < ratios.min() < ratios.max() < 1.334
    greys = [augment(Image.new("RGB", (9, 9), (100, 100, 100)), 4, random).mean() for _ in range(200)]
    assert 59 <= min(greys) < 65 and 135 < max(greys) <= 140


def test_without_a_class_list_whatever_does_not_validate_trains():
    first, second = (ImageTable.of(Source(name, "list"), list(name), list(name)) for name in ("abcd", "efg"))
    training, validation = split([first, second], None, None, ["a", "b"])
    assert [table.labels for table in training] == [["c", "d"], ["e", "f", "g"]]
    assert [table.labels for table in validation] == [["a", "b"]]
