import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

import libfs
from libfs.extractors.catalog import BACKBONES, LIBRARIES, RELEASES, licence
from libfs.extractors.devices import Target
from libfs.extractors.fused.families import LAYOUTS, layout_of
from libfs.extractors.fused.transformer import attend
from libfs.extractors.naming import describe
from libfs.extractors.network import Network
from libfs.extractors.taps import projection
from libfs.extractors.weights import downloaded_file, fetch, pin
from tests.extractors.comparing import IMAGES, extracted, relative_error
from tests.making import random_model, random_weights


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


@pytest.mark.parametrize("name", [name for name in BACKBONES if "siglip" not in name])
def test_the_catalogue_agrees_with_timm(name):
    backbone = BACKBONES[name]
    with torch.device("meta"):
        model = timm.create_model(backbone.architecture)
    assert backbone.width == model.num_features
    assert (backbone.view.mean, backbone.view.std) == (model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    assert licence(backbone).lower() == model.pretrained_cfg["license"]
    assert LAYOUTS[backbone.architecture.split(".")[0]] == layout_of(model.state_dict())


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


@pytest.mark.parametrize("name", ["resnext50_32x4d.tv_in1k", "wide_resnet50_2.tv_in1k", "resnet26d.bt_in1k"])
def test_relatives_of_resnet_compute_what_timm_does(name, tmp_path):
    model = random_model(name, num_classes=0)
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        expected = model(torch.stack([transform(image) for image in IMAGES]))
    assert relative_error(extracted(f"{name}={tmp_path / 'w.safetensors'}", precision="float32"), expected) < 1e-3


@pytest.mark.parametrize("gain", [1, 64])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_is_a_softmax_even_when_its_scores_would_overflow(gain, dtype, monkeypatch):
    monkeypatch.setattr(Target, "onednn", True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    # Small whole numbers, with keys around 30, so that every score is exact in either type.
    q, k, v = torch.randint(-1, 2, (3, 2, 3, 10, 8), generator=torch.Generator().manual_seed(0)).double()
    q, k, v = gain * q, torch.cat([k, -k], 2) + 30, torch.cat([v, v + 1], 2)
    expected = (np.log(2) * q @ k.mT).softmax(-1) @ v
    found = attend(q.to(dtype), k.to(dtype), v.to(dtype), Target(torch.device("cpu"), dtype))
    np.testing.assert_allclose(found.double(), expected.transpose(1, 2).flatten(2), atol=4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["resnet18", "densenet121", "dinov2-small", "bit-50x1"])
def test_a_loaded_network_no_longer_depends_on_its_file(name, offline, monkeypatch, tmp_path):
    architecture = BACKBONES[name].architecture
    data = random_weights(architecture, tmp_path / "w.safetensors").read_bytes()
    path = offline.put_in_cache(f"timm/{architecture}", {"model.safetensors": data}) / "model.safetensors"
    monkeypatch.delitem(RELEASES, architecture, raising=False)
    network = Network(pin(BACKBONES[name]), Target(torch.device("cpu"), torch.float32))
    pixels = torch.tensor(np.array(IMAGES[0].resize((224, 224))))[None]
    before = network(pixels)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert torch.equal(network(pixels), before)


def downloaded(name):
    try:
        fetch(BACKBONES[name])
    except libfs.LibfsError:
        pytest.skip("the weights cannot be downloaded")
    return downloaded_file(BACKBONES[name])


def test_published_weights_run_without_importing_timm():
    downloaded("resnet18")
    run = "libfs.FeatureExtractor('resnet18', cache=False).transform([Image.new('RGB', (9, 9))])"
    program = f"import sys, libfs; from PIL import Image; {run}; print('timm' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize("name", ["resnet18", "densenet121", "dinov2-small"])
def test_real_weights_match_timm_and_need_no_network(name, monkeypatch):
    path = downloaded(name)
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
    assert torch.cosine_similarity(extracted([name], precision="auto"), expected).min() > 0.999
    assert relative_error(extracted([name], precision="float32"), expected) < 1e-3


def plain_tap(output, maps, attention=None):
    """For maps [b, side, side, channels], with loops and an eigendecomposition."""
    side, blocks = maps.shape[1], []
    centres, y, x = (np.arange(output.grid) + 0.5) / output.grid, *(np.mgrid[:side, :side] + 0.5) / side
    for number, places in enumerate(maps.flatten(1, 2).double().numpy()):
        cells = [
            np.exp(-((y - cy) ** 2 + (x - cx) ** 2) / 2 / (output.window or np.inf) ** 2).ravel()
            for cy in centres
            for cx in centres
        ]
        cells = [cell * attention[number].sqrt().numpy() if output.attended else cell for cell in cells]
        if output.pooling == "mean":
            blocks.append(
                np.concatenate([np.average(places**output.power, 0, cell) ** (1 / output.power) for cell in cells])
            )
            continue
        projected = places @ projection(places.shape[1], output.channels).numpy()
        values, vectors = np.linalg.eigh(np.cov(projected.T, aweights=cells[0], bias=True))
        root = vectors * (values + 1e-3 * values.mean()) ** 0.25 @ vectors.T
        blocks.append((root * np.where(np.eye(len(root)), 1, 2**0.5))[np.triu_indices(len(root))])
    return torch.tensor(np.array(blocks)).float()


@pytest.mark.parametrize("member", LIBRARIES["small"], ids=lambda member: member.name)
def test_the_default_taps_equal_a_plain_version(member, tmp_path):
    transformer = "dino" in member.name
    model = random_model(member.architecture, num_classes=0, img_size=member.view.size if transformer else None)
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    pixels = torch.tensor(np.stack([image.resize((member.view.size,) * 2, 3) for image in IMAGES])) / 255
    if transformer:
        stages = {9: model.blocks[8], 12: model.norm, "qkv": model.blocks[-1].attn.qkv}
    elif "resnet" in member.name:
        stages = {number: model.get_submodule(f"layer{number}") for number in (1, 3, 4)}
    else:
        stages = {1: model.features.transition1.norm, 2: model.features.transition2.norm, 4: model.features.norm5}
    seen, attention = {}, None
    for key, module in stages.items():
        module.register_forward_hook(lambda _module, _input, output, key=key: seen.update({key: output.clone()}))
    with torch.no_grad():
        pooled = model(((pixels - torch.tensor(member.view.mean)) / torch.tensor(member.view.std)).permute(0, 3, 1, 2))
    if transformer:
        query, key, _ = seen.pop("qkv").unflatten(-1, (3, 6, 64)).permute(2, 0, 3, 1, 4)
        attention = (query @ key.mT / 8)[:, :, 0, 1:].softmax(-1).mean(1)
        seen[9] = torch.nn.functional.layer_norm(seen[9], [384], eps=1e-6)
    maps = {n: x[:, 1:].unflatten(1, (20, 20)) if transformer else x.permute(0, 2, 3, 1) for n, x in seen.items()}
    found = extracted(f"{member.name}={tmp_path / 'w.safetensors'}", precision="float32")
    for output, block in zip(member.outputs, found.split([output.width for output in member.outputs], 1)):
        expected = pooled if output.stage is None else plain_tap(output, maps[output.stage], attention)
        assert relative_error(block, expected) < 2e-3, output
        assert not output.nonnegative or block.min() >= 0


def test_the_default_fits_in_48_kb_and_sees_the_whole_image():
    assert all(member.view.resize is None and member.storage == "float16" for member in LIBRARIES["default"])
    assert 2 * sum(member.width for member in LIBRARIES["default"]) <= 48_000


def test_the_projection_that_stored_features_depend_on_stays_the_same():
    first = np.array([1.764052345967664, 0.9787379841057392, 1.8675579901499675])
    np.testing.assert_allclose(projection(3, 2)[:, 0], first / np.linalg.norm(first), rtol=1e-6)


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


@pytest.mark.parametrize("member", [*LIBRARIES["small"], BACKBONES["bit-50x1"]], ids=lambda member: member.name)
def test_a_network_stays_on_its_device_and_never_waits_for_it(member, tmp_path):
    """The meta device stands in for a GPU: it refuses to mix with the CPU, and has no values to wait for."""
    (backbone,) = describe(f"{member.name}={random_weights(member.architecture, tmp_path / 'w.safetensors')}")
    network = Network(backbone, Target(torch.device("meta"), torch.bfloat16))
    features = network(torch.empty(2, member.view.size, member.view.size, 3, dtype=torch.uint8, device="meta"))
    assert (features.shape, features.dtype, features.is_meta) == ((2, member.width), torch.float32, True)
