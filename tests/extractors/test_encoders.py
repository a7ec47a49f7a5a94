"""The fused and the general encoders meet one interface, and `+taps` works on either."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

import libfs
from libfs.extractors import network, scratch
from libfs.extractors.backbone import Backbone, Output, View
from libfs.extractors.catalog import BACKBONES, LIBRARIES, MEMBERS
from libfs.extractors.devices import Target
from libfs.extractors.general.timm_encoder import TimmEncoder
from libfs.extractors.naming import describe
from libfs.extractors.tap_rule import with_taps
from tests.extractors.comparing import extracted, relative_error
from tests.making import random_model, random_weights

CPU = Target(torch.device("cpu"), torch.float32)


@torch.no_grad()
@pytest.mark.parametrize("name", ["resnet18", "densenet121", "dinov2-small", "bit-50x1"])
def test_a_fused_encoder_gives_the_maps_and_taps_of_the_general_one(name, tmp_path, monkeypatch):
    (backbone,) = describe(f"{name}+taps={random_weights(BACKBONES[name].architecture, tmp_path / 'w.safetensors')}")
    outputs = tuple(replace(output, attended=False) for output in backbone.outputs)
    size = 112 if "dino" in name else 96
    backbone = replace(backbone, outputs=outputs, view=replace(backbone.view, size=size))
    fused = network.Network(backbone, CPU)
    monkeypatch.setattr(network, "load_fused", lambda *_: None)
    general = network.Network(backbone, CPU)
    assert isinstance(general.encoder, TimmEncoder)
    assert not isinstance(fused.encoder, TimmEncoder)

    pixels = torch.randint(256, (2, size, size, 3), generator=torch.Generator().manual_seed(0)).byte()
    found, expected = fused.encoder(pixels), general.encoder(pixels)
    assert list(found.maps) == list(expected.maps) == ([3, 6, 9, 12] if "dino" in name else [1, 2, 3, 4])
    for stage, places in expected.maps.items():
        assert relative_error(found.maps[stage], places) < 1e-3
    widths = [output.width for output in outputs]
    for block, general_block in zip(fused(pixels).split(widths, 1), general(pixels).split(widths, 1)):
        assert relative_error(block, general_block) < 2e-3


@pytest.mark.parametrize(
    "name", ["test_convnext.r160_in1k", "test_vit.r160_in1k", "test_efficientnet.r160_in1k", "mambaout_femto.in1k"]
)
def test_any_timm_network_takes_taps_after_its_plain_features(name, tmp_path):
    path = random_weights(name, tmp_path / "w.safetensors")
    (backbone,) = describe(f"{name}+taps={path}")
    assert (backbone,) == describe(f"{name}={path}+taps")
    assert backbone.name == f"{name}+taps=w.safetensors"
    plain, tapped = extracted(f"{name}={path}"), extracted(backbone)
    assert tapped.shape[1] == backbone.width > plain.shape[1]
    assert relative_error(tapped[:, : plain.shape[1]], plain) < 1e-5


@pytest.mark.parametrize("name", ["resnet50", "dinov2-large", "siglip2-base", "efficientvit_m0.r224_in1k"])
def test_a_backbone_weighs_as_much_with_taps_as_without(name):
    blocks = describe(f"{name}+taps")[0].blocks
    assert sum(block.weight for block in blocks) == pytest.approx(1)
    assert len({block.name for block in blocks}) == len(blocks) > 4


def test_a_library_takes_taps_where_it_has_none():
    assert describe("fast+taps") == LIBRARIES["fast"]
    assert [backbone.name for backbone in describe(["resnet18", "resnet18+taps"])] == ["resnet18", "resnet18+taps"]


def test_a_network_without_inner_maps_is_refused_taps():
    with pytest.raises(libfs.LibfsError, match="mine exposes no inner maps"):
        with_taps(Backbone("mine", "conv4", View(84, 96), (Output(scratch.CHANNELS, True, grid=5),)))


def test_loading_draws_nothing_from_the_global_generator(tmp_path):
    save_file(random_model("test_vit.r160_in1k").state_dict(), tmp_path / "w.safetensors")
    before = torch.get_rng_state()
    extracted(f"test_vit.r160_in1k+taps={tmp_path / 'w.safetensors'}")
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("name", "fingerprint"),
    [
        ("resnet50", "a57c86a89640af174789a15c9d72d3a7"),
        ("bit-50x1", "5256c554794b975fa468023dd1080c71"),
        ("dinov2-small", "8acda1dcab457fc0819dcd04d4d6480f"),
        ("dinov2-small@280", "51c9c54b723069815bf7c5758f492e8a"),
        ("dinov2-small@140", "f221d8f66fd4597d97a874644a211f25"),
        ("resnet18@128", "4a859d6de3265fc8787fa88b2e1b0d02"),
        ("densenet121@128", "7023b203d5e11a0b4c4a3f8fcbeb4027"),
    ],
)
def test_fingerprints_stay_as_they_were_released(name, fingerprint):
    backbone = replace(MEMBERS[name], digest="x", revision="a revision", tensors_digest="a digest")
    assert backbone.fingerprint("float32") == fingerprint
