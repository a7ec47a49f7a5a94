"""`hf:OWNER/NAME`, on tiny random models."""

import json
import shutil
import sys
from dataclasses import replace

import pytest
import torch
import transformers

import libfs
from libfs.extractors.naming import describe
from libfs.extractors.network import release_networks
from libfs.extractors.taps import Tap
from libfs.extractors.weights import pin
from tests.extractors.comparing import IMAGES, extracted, files_in, randomise, relative_error

NAME = "hf:someone/tiny"
REPOSITORY = "someone/tiny"
TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4, "num_attention_heads": 2}
VIT = TOWER | {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 37}, "crop_size": SQUARE}
TEXT = TOWER | {"vocab_size": 9, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
PYRAMID = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}


def class_token(output):
    return output.last_hidden_state[:, 0]


def pooler(output):
    return output.pooler_output.flatten(1)


# By model class: its settings, its processor with that one's settings, and its proper features.
MODELS = {
    "ViTForImageClassification": (VIT, "ViT", {"size": SQUARE}, class_token),
    "ViTModel": (VIT, "ViT", {"size": SQUARE, "resample": 3, "image_mean": [0.1, 0.2, 0.3]}, pooler),
    "DeiTForImageClassification": (
        VIT,
        "DeiT",
        {"size": {"height": 39, "width": 39}, "crop_size": SQUARE},
        class_token,
    ),
    "Dinov2Model": (VIT, "Bit", CROPPED, pooler),
    "ResNetForImageClassification": (PYRAMID, "ConvNext", {"size": {"shortest_edge": 64}, "crop_pct": 0.875}, pooler),
    "ConvNextModel": (PYRAMID, "ConvNext", {"size": {"shortest_edge": 64}, "do_normalize": False}, pooler),
    "CLIPModel": ({"vision_config": VIT, "text_config": TEXT}, "CLIP", CROPPED, pooler),
    "SiglipModel": ({"vision_config": VIT, "text_config": TEXT}, "Siglip", {"size": SQUARE}, pooler),
    "ViTMAEModel": (VIT, "ViT", {"size": SQUARE}, class_token),
    "MobileViTModel": (
        {"image_size": 64, "hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7},
        "MobileViT",
        {"size": {"shortest_edge": 72}, "crop_size": {"height": 64, "width": 64}},
        pooler,
    ),
}


def repository(kind, folder, **saving):
    """A tiny model, its inputs for the test images, and its files."""
    settings, processor_name, processing, _ = MODELS[kind]
    model_class = getattr(transformers, kind)
    model = randomise(model_class(model_class.config_class(**settings)))
    processor = getattr(transformers, f"{processor_name}ImageProcessorPil")(**processing)
    model.save_pretrained(folder / "saved", **saving)
    processor.save_pretrained(folder / "saved")
    return model, processor(images=IMAGES, return_tensors="pt")["pixel_values"], files_in(folder / "saved")


def with_settings(files, name="config.json", **changes):
    return files | {name: json.dumps(json.loads(files[name]) | changes).encode()}


@torch.no_grad()
@pytest.mark.parametrize("kind", MODELS)
def test_features_are_the_models_own_on_its_processors_input(kind, offline, tmp_path):
    model, inputs, files = repository(kind, tmp_path)
    offline.put_in_cache(REPOSITORY, files)
    model.config.mask_ratio = 0.0
    tower = getattr(model, "vision_model", model.base_model)
    expected = MODELS[kind][3](tower(inputs))
    assert relative_error(extracted(NAME), expected) < 1e-4
    tapped = extracted(f"{NAME}+taps")
    assert relative_error(tapped[:, : expected.shape[1]], expected) < 1e-4
    assert tapped.shape[1] > expected.shape[1]
    assert torch.equal(tapped, extracted(f"{NAME}+taps"))


@torch.no_grad()
def test_taps_pool_the_hidden_states(offline, tmp_path):
    model, inputs, files = repository("ViTForImageClassification", tmp_path)
    offline.put_in_cache(REPOSITORY, files)
    output = model.vit(inputs, output_hidden_states=True)
    maps = {stage: torch.nn.functional.layer_norm(output.hidden_states[stage], [32], eps=1e-6) for stage in (1, 2, 3)}
    maps[4] = output.last_hidden_state
    (backbone,) = describe(f"{NAME}+taps")
    expected = [Tap(tap)(maps[tap.stage][:, 1:], None) for tap in backbone.outputs[1:]]
    assert backbone.tapped_stages == [1, 2, 3, 4]
    assert relative_error(extracted(backbone)[:, 32:], torch.cat(expected, 1)) < 1e-4


def test_a_sharded_model_downloads_once_and_its_model_file_works_offline(hub, photos, tmp_path, capfd):
    hub.publish(REPOSITORY, repository("ViTForImageClassification", tmp_path, max_shard_size="60KB")[2])
    paths = sorted(photos.glob("*/*.png"))
    labels = [path.parent.name for path in paths]
    capfd.readouterr()
    model = libfs.FewShotClassifier(f"{NAME}+taps").fit(paths, labels)
    assert "pooler" not in capfd.readouterr().err
    model.save(tmp_path / "my.model")
    hub.requests.clear()
    release_networks()
    assert libfs.load(tmp_path / "my.model", cache=False).predict(paths).tolist() == labels
    assert pin(describe(f"{NAME}+taps")[0]) == model.backbones_[0]
    assert hub.requests == []


def test_a_cached_answer_needs_neither_transformers_nor_the_weights(offline, photos, tmp_path, monkeypatch):
    offline.put_in_cache(REPOSITORY, repository("ViTModel", tmp_path)[2])
    paths = sorted(photos.glob("*/*.png"))
    labels = [path.parent.name for path in paths]
    libfs.FewShotClassifier(NAME).fit(paths, labels).save(tmp_path / "my.model")
    release_networks()
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(libfs.LibfsError, match="needs the `hf` extra"):
        libfs.load(tmp_path / "my.model", cache=False).predict(paths)
    shutil.rmtree(offline.cache)
    assert libfs.load(tmp_path / "my.model").predict(paths).tolist() == labels


def test_local_weights_travel_with_the_settings(offline, tmp_path):
    offline.put_in_cache(REPOSITORY, repository("ViTModel", tmp_path)[2])
    expected = extracted(NAME)
    (backbone,) = describe(f"{NAME}={tmp_path / 'saved' / 'model.safetensors'}")
    shutil.rmtree(offline.cache)
    assert torch.equal(extracted(backbone), expected)


def test_the_configuration_is_part_of_the_identity_but_its_labels_are_not(offline, tmp_path):
    files = repository("ViTModel", tmp_path)[2]
    identities = []
    for number, changes in enumerate([{}, {"id2label": {"0": "fox"}}, {"hidden_act": "relu"}]):
        offline.put_in_cache(REPOSITORY, with_settings(files, **changes), str(number) * 40)
        identities.append(pin(describe(NAME)[0]).identity)
    assert identities[0] == identities[1] != identities[2]


def test_pickled_weights_are_never_fetched(hub, tmp_path):
    files = repository("ViTModel", tmp_path)[2]
    files["pytorch_model.bin"] = files.pop("model.safetensors")
    hub.publish(REPOSITORY, files)
    with pytest.raises(libfs.LibfsError, match="has no model.safetensors.*pickled"):
        extracted(NAME)
    assert not any(path.endswith(".bin") for path, _ in hub.requests)


@pytest.mark.parametrize("where", ["config.json", "preprocessor_config.json"])
def test_a_repositorys_code_is_never_run(where, offline, tmp_path):
    files = repository("ViTModel", tmp_path)[2] | {"own.py": f"open({str(tmp_path / 'ran')!r}, 'w')".encode()}
    code = dict.fromkeys(["AutoConfig", "AutoModel", "AutoImageProcessor"], "own.Own")
    changes = {"model_type": "own"} if where == "config.json" else {"image_processor_type": "Own"}
    offline.put_in_cache(REPOSITORY, with_settings(files, where, auto_map=code, **changes))
    with pytest.raises(libfs.LibfsError, match="cannot be a backbone.*code"):
        extracted(NAME)
    assert not (tmp_path / "ran").exists()


def test_a_stored_configuration_cannot_ask_for_kernels_from_the_hub(offline, tmp_path):
    offline.put_in_cache(REPOSITORY, repository("ViTModel", tmp_path)[2])
    backbone = pin(describe(NAME)[0])
    asking = json.loads(backbone.config) | dict.fromkeys(["attn_implementation", "_attn_implementation"], "some/kernel")
    assert torch.equal(extracted(replace(backbone, config=json.dumps(asking))), extracted(backbone))


@pytest.mark.parametrize("changes", [{"num_hidden_layers": 5}, {"intermediate_size": 50}])
def test_no_layer_is_left_random(changes, offline, tmp_path):
    offline.put_in_cache(REPOSITORY, with_settings(repository("ViTModel", tmp_path)[2], **changes))
    with pytest.raises(libfs.LibfsError, match="weights do not fit"):
        extracted(NAME)


def test_a_processor_that_keeps_the_images_shape_is_refused(offline, tmp_path):
    files = repository("Dinov2Model", tmp_path)[2]
    offline.put_in_cache(REPOSITORY, with_settings(files, "preprocessor_config.json", do_center_crop=False))
    with pytest.raises(libfs.LibfsError, match="does not give square RGB inputs"):
        describe(NAME)


def test_loading_leaves_the_process_as_it_was(offline, tmp_path):
    offline.put_in_cache(REPOSITORY, repository("ViTForImageClassification", tmp_path)[2])
    state, verbosity = torch.get_rng_state(), transformers.logging.get_verbosity()
    extracted(NAME)
    assert torch.equal(torch.get_rng_state(), state)
    assert transformers.logging.get_verbosity() == verbosity


@pytest.mark.parametrize(
    ("name", "message"),
    [("hf:tiny", "Write it as hf:google/"), ("hf:../a/b", "Write it as"), ("hf:no/such", "not a vision model")],
)
def test_a_wrong_name_is_explained(name, message, hub):
    with pytest.raises(libfs.LibfsError, match=message):
        describe(name)


def test_a_timm_repository_is_its_tagged_name(offline):
    assert describe("hf:timm/resnet50.a1_in1k") == describe("resnet50.a1_in1k")
