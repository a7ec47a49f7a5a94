import socket
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

import libfs
from libfs.extractors.backbone import Output
from libfs.extractors.catalog import BACKBONES, LIBRARIES, licence
from libfs.extractors.layers import Target
from libfs.extractors.naming import describe
from libfs.extractors.weights import fetch, pin
from tests.making import picture, random_model, random_weights

IMAGES = [picture(seed, (300 + 40 * seed, 280)) for seed in range(3)]


def plain_inputs(interpolation="bilinear", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    steps = torchvision.transforms
    transform = steps.Compose(
        [
            steps.Resize(256, steps.InterpolationMode(interpolation)),
            steps.CenterCrop(224),
            steps.ToTensor(),
            steps.Normalize(mean, std),
        ]
    )
    return torch.stack([transform(image) for image in IMAGES])


def extracted(backbone, **settings):
    return torch.from_numpy(
        libfs.FeatureExtractor(backbone, cache=False, **{"device": "cpu"} | settings).transform(IMAGES)
    )


def relative_error(found, expected):
    return ((found - expected).norm(dim=1) / expected.norm(dim=1)).max().item()


@pytest.mark.parametrize("backbone", BACKBONES.values(), ids=BACKBONES)
def test_the_catalogue_agrees_with_timm(backbone):
    with torch.device("meta"):
        model = timm.create_model(backbone.architecture)
    assert backbone.width == model.num_features
    assert (backbone.view.mean, backbone.view.std) == (model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    assert licence(backbone).lower() == model.pretrained_cfg["license"]


def test_the_paper_library_is_13984_wide():
    assert sum(block.width for block in libfs.FeatureExtractor("paper").blocks) == 13984
    assert [backbone.width for backbone in LIBRARIES["bit"]] == [2048, 6144, 8192]


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("resnet18", {}),
        ("resnet50", {}),
        ("densenet121", {}),
        ("dinov2-small", {"interpolation": "bicubic"}),
        ("bit-50x1", {"mean": (0.5,) * 3, "std": (0.5,) * 3}),
    ],
)
def test_tuned_networks_compute_what_timm_does(name, inputs, tmp_path, monkeypatch):
    model = random_model(BACKBONES[name].architecture, num_classes=0, img_size=224 if "dino" in name else None)
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    with torch.no_grad():
        expected = model(plain_inputs(**inputs))
    (backbone,) = describe(f"{name}={tmp_path / 'w.safetensors'}")
    assert relative_error(extracted(backbone, precision="float32"), expected) < 1e-3
    assert relative_error(extracted(backbone, precision="bfloat16"), expected) < (0.08 if "bit" in name else 0.04)
    monkeypatch.setattr(Target, "onednn", False)  # the layers that GPUs and ARM processors run
    assert relative_error(extracted(replace(backbone, name="again"), precision="float32"), expected) < 1e-3


@pytest.mark.parametrize("name", ["resnet18", "dinov2-small"])
def test_real_weights_match_timm_and_need_no_network(name, monkeypatch):
    try:
        path = fetch(BACKBONES[name])
    except libfs.LibfsError:
        pytest.skip("the weights cannot be downloaded")
    options = {"img_size": 224} if "dino" in name else {}
    model = timm.create_model(
        BACKBONES[name].architecture,
        pretrained=True,
        num_classes=0,
        pretrained_cfg_overlay={"file": str(path)},
        **options,
    )
    with torch.no_grad():
        expected = model.eval()(plain_inputs("bicubic" if "dino" in name else "bilinear"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the network was used"))
    assert torch.cosine_similarity(extracted([name]), expected).min() > 0.999


def test_a_tap_is_the_stage_averaged_to_a_grid(tmp_path):
    (plain,) = describe(f"resnet18={random_weights('resnet18', tmp_path / 'w.safetensors')}")
    tapped = replace(plain, outputs=(Output(128, True, stage=2, grid=2), *plain.outputs))
    with torch.no_grad():
        stage = random_model("resnet18").forward_intermediates(plain_inputs(), indices=[2], intermediates_only=True)[0]
    features = extracted(tapped, precision="float32")
    assert [block.width for block in tapped.blocks] == [512, 512]
    assert relative_error(features[:, 128:256], stage[:, :, :14, 14:].mean((2, 3))) < 1e-3
    assert torch.equal(features[:, 512:], extracted(plain, precision="float32"))


def test_a_tagged_timm_name_uses_timms_own_preprocessing(tiny):
    model = random_model("test_convnext.r160_in1k")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    model.reset_classifier(0)
    with torch.no_grad():
        expected = model(torch.stack([transform(image) for image in IMAGES]))
    assert relative_error(extracted(tiny[1], precision="float32"), expected) < 1e-3


def test_a_torchvision_checkpoint_loads_whatever_its_classifier(tmp_path):
    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=7).eval()
    torch.save({"state_dict": model.state_dict()}, tmp_path / "w.pth")
    model.fc = torch.nn.Identity()
    with torch.no_grad():
        expected = model(plain_inputs())
    assert relative_error(extracted(f"resnet18={tmp_path / 'w.pth'}", precision="float32"), expected) < 1e-3


def test_weights_of_another_network_are_refused(tmp_path):
    with pytest.raises(libfs.LibfsError, match="do not fit resnet34.*Missing key"):
        extracted(f"resnet34={random_weights('resnet18', tmp_path / 'w.safetensors')}")


@pytest.mark.parametrize("name", ["w.safetensors", "w.pth"])
def test_a_file_that_holds_no_weights_is_refused(name, tmp_path):
    (tmp_path / name).write_text("hello")
    with pytest.raises(libfs.LibfsError, match=name):
        extracted(f"resnet18={tmp_path / name}")


def test_missing_weights_say_how_to_supply_them(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(libfs.LibfsError, match="--download resnet152.*--backbone resnet152=FILE"):
        pin(BACKBONES["resnet152"])


def test_other_weights_under_a_pinned_name_are_refused(monkeypatch, tmp_path):
    path = random_weights("resnet18", tmp_path / "w.safetensors")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: str(path))
    pinned = pin(BACKBONES["resnet18"])
    random_weights("resnet18", path, seed=1)
    assert pin(BACKBONES["resnet18"]).identity != pinned.identity
    with pytest.raises(libfs.LibfsError, match="other resnet18 weights"):
        extracted(pinned)


@pytest.mark.parametrize(("name", "hint"), [("resnet-18", "Did you mean 'resnet18'"), ("resnet26", "resnet26.bt_in1k")])
def test_a_wrong_name_gets_a_hint(name, hint):
    with pytest.raises(libfs.LibfsError, match=hint):
        describe(name)


def test_features_that_are_not_finite_are_refused(tmp_path):
    state = random_model("test_resnet.r160_in1k").state_dict()
    next(iter(state.values())).fill_(np.nan)
    save_file(state, tmp_path / "w.safetensors")
    with pytest.raises(libfs.LibfsError, match="not finite"):
        extracted(f"test_resnet.r160_in1k={tmp_path / 'w.safetensors'}")
