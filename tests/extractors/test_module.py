import copy
import json
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import timm
import torch
import torchvision
from sklearn.base import clone
from torch import nn

import libfs
from libfs.extractors.backbone import Backbone
from libfs.extractors.general.module_stages import find_stages
from libfs.extractors.models import load_model
from libfs.extractors.module import attach_modules
from libfs.extractors.naming import describe
from libfs.extractors.network import release_networks
from libfs.extractors.taps import Tap
from tests.extractors.comparing import IMAGES, extracted, randomise, relative_error

SIZE = 32


class Small(nn.Module):
    """Three stages, and whatever `finish` makes of their last map [b, 20, 2, 2]."""

    def __init__(self, finish=None, seed=0):
        super().__init__()
        stages = [
            nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
            for inputs, outputs, stride in [(3, 8, 4), (8, 12, 2), (12, 20, 2)]
        ]
        self.body = nn.Sequential(*stages)
        self.dropout = nn.Dropout()
        self.finish, self.gain = finish, 1.0
        randomise(self, seed).train()

    def forward(self, images):
        maps = self.dropout(self.body(images * self.gain))
        return self.finish(maps) if self.finish else maps.view(len(maps), 20, -1).mean(2)


def inputs(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    steps = torchvision.transforms
    transform = steps.Compose([steps.Resize((SIZE, SIZE)), steps.ToTensor(), steps.Normalize(mean, std)])
    return torch.stack([transform(image) for image in IMAGES])


@torch.no_grad()
def expected(**normalising):
    return Small().eval()(inputs(**normalising))


def described(network, **options):
    return describe(libfs.Module(network, SIZE, **options))[0]


def from_a_file(backbone):
    release_networks()
    return Backbone.from_json(json.loads(json.dumps(backbone.to_json())))


def test_features_are_the_modules_own_in_eval_mode():
    assert relative_error(extracted(libfs.Module(Small(), SIZE)), expected()) < 1e-5
    module = libfs.Module(Small(), SIZE, mean=0.5, std=[0.1, 0.2, 0.3])
    assert relative_error(extracted([module]), expected(mean=0.5, std=(0.1, 0.2, 0.3))) < 1e-5
    assert relative_error(extracted(libfs.Module(Small(), SIZE), precision="bfloat16"), expected()) < 0.04


def with_class_token(maps):
    return torch.cat([maps.mean((2, 3))[:, None], maps.flatten(2).mT + 1], 1)


FORMS = {
    "maps": lambda maps: maps,
    "maps with channels last": lambda maps: maps.permute(0, 2, 3, 1),
    "pooled maps": lambda maps: maps.mean((2, 3), keepdim=True),
    "squeezed": lambda maps: maps.mean((2, 3)).squeeze(),
    "tokens": lambda maps: maps.flatten(2).mT,
    "class token": with_class_token,
    "tuple": lambda maps: (maps.mean((2, 3)), maps.sum(), None),
    "pyramid": lambda maps: [maps.repeat(1, 1, 2, 2) + 1, maps],
    "dict": lambda maps: OrderedDict(last_hidden_state=maps + 1, pooler_output=maps.mean((2, 3))),
}


@pytest.mark.parametrize("finish", FORMS.values(), ids=FORMS)
def test_any_sensible_output_is_pooled(finish):
    assert relative_error(extracted(libfs.Module(Small(finish), SIZE)), expected()) < 1e-5


def test_the_users_module_is_never_changed():
    network = Small().double()
    network.body[0].eval()
    before, plain = copy.deepcopy(network), expected()
    random_state = torch.get_rng_state()
    assert relative_error(extracted(libfs.Module(network, SIZE, taps=True))[:, :20], plain) < 1e-5
    assert [part.training for part in network.modules()] == [part.training for part in before.modules()]
    for found, was in zip(network.state_dict().values(), before.state_dict().values()):
        assert (found.dtype, found.stride()) == (was.dtype, was.stride())
        assert torch.equal(found, was)
    assert all(parameter.requires_grad for parameter in network.parameters())
    assert not any(part._forward_hooks for part in network.modules())
    assert torch.equal(torch.get_rng_state(), random_state)


def test_the_identity_covers_weights_structure_and_preprocessing():
    other_layer, other_attribute, offset = Small(), Small(), torch.ones(1)
    other_layer.body[1][2] = nn.Tanh()
    other_attribute.gain = 2.0
    networks = [Small(), Small(seed=1), other_layer, other_attribute]
    networks += [Small(finish) for finish in (torch.sin, torch.cos, lambda x: x + offset, lambda x: x + 2 * offset)]
    identities = [described(network).identity for network in networks]
    identities += [described(Small(), std=1).identity, described(Small(), taps=True).identity]
    offset += 1
    identities.append(described(networks[6]).identity)
    assert len(set(identities)) == len(identities)
    assert described(Small().eval()).identity == identities[0]


def test_further_training_is_seen_and_never_served_from_the_cache():
    network = Small()
    module = libfs.Module(network, SIZE)
    extracted(module, cache=True)
    network.load_state_dict(Small(seed=1).state_dict())
    with torch.no_grad():
        assert relative_error(extracted(module, cache=True), network.eval()(inputs())) < 1e-5


def test_an_estimator_with_a_module_can_be_cloned_and_pickled(photos):
    paths = sorted(photos.glob("*/*.png"))
    labels = [path.parent.name for path in paths]
    model = clone(libfs.FewShotClassifier([libfs.Module(Small(), SIZE, taps=True)], cache=False)).fit(paths, labels)
    release_networks()
    assert pickle.loads(pickle.dumps(model)).predict(paths).tolist() == labels


def test_a_model_file_answers_from_the_cache_and_asks_for_the_module_otherwise(photos, tmp_path):
    paths = sorted(photos.glob("*/*.png"))
    labels = [path.parent.name for path in paths]
    libfs.FewShotClassifier(libfs.Module(Small(), SIZE)).fit(paths, labels).save(tmp_path / "my.model")
    stored = from_a_file(described(Small()))
    assert libfs.FeatureExtractor(stored).transform(paths).shape == (12, 20)
    with pytest.raises(libfs.LibfsError, match=r"modules=\[network\]"):
        extracted(stored)


@pytest.mark.parametrize("taps", [False, True])
def test_stored_backbones_find_their_modules_by_weights(taps):
    backbones = [described(Small(seed=seed), std=1, taps=taps) for seed in (0, 1)]
    features = extracted(backbones)
    stored = [*map(from_a_file, backbones), *describe("resnet18")]
    attached = attach_modules(stored, [nn.Linear(1, 1), Small(seed=1), libfs.Module(Small(seed=0))])
    assert attached == tuple(stored)
    assert torch.equal(extracted(attached[:2]), features)


def test_a_module_that_computes_the_same_by_other_calls_is_accepted():
    stored = from_a_file(described(Small()))
    (attached,) = attach_modules([stored], Small(lambda maps: maps.sum((2, 3)) / 4))
    assert attached.identity == stored.identity
    assert relative_error(extracted(attached), expected()) < 1e-5


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([], "No file holds its code"),
        ([Small(seed=1)], "No given module has its weights"),
        ([Small(lambda maps: maps.amax((2, 3)))], "computes other features"),
        (["resnet18"], "must be a torch.nn.Module"),
    ],
)
def test_a_wrong_module_is_refused(modules, message):
    with pytest.raises(libfs.LibfsError, match=message):
        attach_modules([from_a_file(described(Small()))], modules)


def calling_the_original():
    network = Small()
    network.forward = lambda images: network.body(images)
    return network


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Small(lambda maps: "a word"), "returns str, with no tensor"),
        (lambda: Small(lambda maps: maps.mean(0)), r"returns the shape \[20, 2, 2\]"),
        (lambda: Small(lambda maps: maps - maps.mean(0)), "the rest of its batch"),
        (lambda: Small(lambda maps: maps + torch.rand(maps.shape)), "depend on chance"),
        (lambda: Small(lambda maps: maps / 0), "not finite"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(12, 5)), "Check `size`"),
        (calling_the_original, "still calls the original"),
    ],
)
def test_a_module_that_cannot_serve_is_refused(make, message):
    with pytest.raises(libfs.LibfsError, match=message):
        described(make())


@pytest.mark.parametrize("options", [{"size": 0}, {"size": "big"}, {"mean": (1, 2)}, {"std": 0}, {"std": np.nan}])
def test_wrong_preprocessing_is_refused(options):
    with pytest.raises(libfs.LibfsError, match=next(iter(options))):
        libfs.Module(Small(), **options)


def test_a_bare_module_is_told_how_to_be_given():
    with pytest.raises(libfs.LibfsError, match=r"not as Sequential.*libfs\.Module\("):
        describe(Small().body)


@torch.no_grad()
def test_taps_pool_the_modules_stages():
    network, backbone = Small().eval(), described(Small(), taps=True)
    maps = {stage: network.body[:stage](inputs()).flatten(2).mT for stage in (1, 2, 3)}
    taps = [Tap(tap)(maps[tap.stage], None) for tap in backbone.outputs[1:]]
    assert backbone.tapped_stages == [1, 2, 3]
    assert relative_error(extracted(backbone), torch.cat([expected(), *taps], 1)) < 1e-5


@pytest.mark.parametrize(
    ("make", "size", "stages"),
    [
        (torchvision.models.resnet50, 64, ["layer1", "layer2", "layer3", "layer4"]),
        (torchvision.models.swin_t, 64, ["features.1", "features.3", "features.5", "permute"]),
        (lambda: timm.create_model("test_vit", depth=3), 160, ["blocks.0", "blocks.1", "blocks.2"]),
        (
            lambda: torchvision.models.VisionTransformer(32, 8, 2, 2, 16, 16),
            32,
            ["encoder.layers.encoder_layer_0", "encoder.layers.encoder_layer_1"],
        ),
    ],
)
def test_the_stages_of_usual_networks_are_found(make, size, stages):
    with torch.no_grad():
        assert find_stages(make().eval(), torch.zeros(2, 3, size, size)) == stages


def test_taps_are_refused_where_there_are_no_maps():
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * SIZE**2, 5))
    with pytest.raises(libfs.LibfsError, match="exposes no inner maps"):
        described(network, taps=True)


def test_a_module_is_not_trained():
    with pytest.raises(libfs.LibfsError, match="--stages 0"):
        load_model(described(Small()))
