"""SigLIP 2's two towers, against transformers: a tiny random model, and the real one where it is at hand."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load, save, save_file

import libfs
from libfs.extractors import catalog, checkpoints
from libfs.extractors.backbone import SIGLIP2_BASE, Backbone, Output
from libfs.extractors.devices import Target
from libfs.extractors.fused import families
from libfs.extractors.naming import describe
from libfs.extractors.network import load_encoder
from libfs.extractors.rendering import render
from libfs.extractors.text import embed_texts, has_text_tower
from libfs.extractors.weights import downloaded_file, fetch, pin
from tests.extractors.comparing import IMAGES, extracted, randomise, relative_error

WIDTH, DEPTH, SIZE = 128, 4, 64
WORDS = ["<pad>", "<eos>", "<unk>", "a", "red", "fox", "deer", "photo", "of"]
TEXTS = ["a photo of a Fox", "deer", "", "red " * 100, "otter"]


def tiny_tokenizer():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(zip(WORDS, range(99))), "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    return tokenizer.to_str().encode()


@pytest.fixture(scope="module")
def model():
    tower = {"hidden_size": WIDTH, "intermediate_size": 96, "num_hidden_layers": DEPTH, "num_attention_heads": 2}
    text = tower | {"vocab_size": len(WORDS), "bos_token_id": None, "eos_token_id": 1}
    config = transformers.SiglipConfig(text_config=text, vision_config=tower | {"image_size": SIZE})
    return randomise(transformers.SiglipModel(config))


@pytest.fixture
def files(model, monkeypatch):
    """The tiny model's repository. The catalogue is shrunk to fit it."""
    real = catalog.BACKBONES["siglip2-base"]
    tiny = replace(real, view=replace(real.view, size=SIZE), outputs=(Output(WIDTH, False),), storage="float32")
    image_tower = {name: tensor for name, tensor in model.state_dict().items() if name.startswith("vision_model.")}
    monkeypatch.setitem(catalog.MEMBERS, "siglip2-base", tiny)
    monkeypatch.setitem(catalog.TRANSFORMER_DEPTHS, "siglip2-base", DEPTH)
    monkeypatch.setitem(families.LAYOUTS, SIGLIP2_BASE, families.layout_of(image_tower))
    monkeypatch.delitem(catalog.RELEASES, SIGLIP2_BASE)
    return {"model.safetensors": save(model.state_dict()), "tokenizer.json": tiny_tokenizer()}


@pytest.fixture
def backbone(offline, files):
    offline.put_in_cache(SIGLIP2_BASE, files)
    return describe("siglip2-base")[0]


def inputs(size):
    processor = transformers.SiglipImageProcessorPil(size={"height": size, "width": size}, resample=2)
    return processor(images=IMAGES, return_tensors="pt")["pixel_values"]


@torch.no_grad()
def expected_texts(model):
    rows = []
    for text in TEXTS:
        tokens = [WORDS.index(word) if word in WORDS else 2 for word in text.lower().split()][:63]
        rows.append([*tokens, 1] + [0] * (63 - len(tokens)))
    return torch.nn.functional.normalize(model.text_model(torch.tensor(rows)).pooler_output)


@torch.no_grad()
@pytest.mark.parametrize("onednn", [Target.onednn, False], ids=["fused", "plain"])
def test_the_image_tower_gives_transformers_vector_maps_and_attention(model, backbone, onednn, monkeypatch):
    monkeypatch.setattr(Target, "onednn", onednn)
    tower, seen = model.vision_model, {}
    with tower.encoder.layers[1].register_forward_hook(lambda _layer, _inputs, output: seen.update(second=output)):
        expected = tower(inputs(SIZE))
    tokens = expected.last_hidden_state
    _, attention = tower.head.attention(tower.head.probe.repeat(len(IMAGES), 1, 1), tokens, tokens)

    encoder = load_encoder(pin(describe("siglip2-base+taps")[0]), Target(torch.device("cpu"), torch.float32))
    found = encoder(torch.tensor(np.stack([render(image, backbone.view) for image in IMAGES])))
    assert relative_error(found.pooled, expected.pooler_output) < 1e-5
    assert relative_error(found.maps[DEPTH], tokens) < 1e-5
    assert relative_error(found.maps[2], torch.nn.functional.layer_norm(seen["second"], [WIDTH])) < 1e-4
    assert relative_error(found.attention, attention[:, 0]) < 1e-5


def test_only_what_a_run_needs_is_read(backbone, monkeypatch):
    read, names = checkpoints.Checkpoint.read, []

    def watched(checkpoint, prefixes):
        state = read(checkpoint, prefixes)
        names.extend(state)
        return state

    monkeypatch.setattr(checkpoints.Checkpoint, "read", watched)
    extracted(backbone)
    assert {name.split(".")[0] for name in names} == {"vision_model"}
    names.clear()
    embed_texts(backbone, ["fox"])
    assert {name.split(".")[0] for name in names} == {"text_model"}
    assert not any("token_embedding" in name for name in names)


def test_texts_are_embedded_as_transformers_embeds_them(model, backbone):
    found = embed_texts(backbone, TEXTS, precision="float32")
    assert found.dtype == np.float32
    assert relative_error(found, expected_texts(model)) < 1e-5
    assert embed_texts(backbone, []).shape == (0, WIDTH)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_texts_row_does_not_depend_on_the_others(backbone, precision):
    texts = [f"{first} {second}" for first in WORDS[3:6] for second in WORDS[3:]] + ["fox", "fox", "bad \udcff byte"]
    together = embed_texts(backbone, texts, precision=precision)
    assert np.array_equal(together, [embed_texts(backbone, [text], precision=precision)[0] for text in texts])


def test_a_download_brings_the_tokenizer_too(hub, files):
    hub.publish(SIGLIP2_BASE, files)
    backbone = pin(describe("siglip2-base")[0])
    hub.commits.clear()
    assert embed_texts(backbone, ["fox"]).shape == (1, WIDTH)


def test_a_missing_tokenizer_is_named_and_can_be_fetched(hub, files):
    hub.put_in_cache(SIGLIP2_BASE, {"model.safetensors": files["model.safetensors"]})
    (backbone,) = describe("siglip2-base")
    with pytest.raises(libfs.LibfsError, match="tokenizer of siglip2-base is not on this machine.*--download"):
        embed_texts(backbone, ["fox"])
    hub.publish(SIGLIP2_BASE, files)
    fetch(backbone)
    hub.commits.clear()
    assert embed_texts(backbone, ["fox"]).shape == (1, WIDTH)


def test_a_damaged_tokenizer_is_refused(offline, files):
    snapshot = offline.put_in_cache(SIGLIP2_BASE, files)
    (snapshot / "tokenizer.json").write_bytes(files["tokenizer.json"].replace(b"fox", b"box"))
    with pytest.raises(libfs.LibfsError, match="tokenizer .* has changed"):
        embed_texts(describe("siglip2-base")[0], ["fox"])


def test_a_local_file_gives_both_towers_and_only_one_travels(model, offline, files, tmp_path):
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    (backbone,) = describe(f"siglip2-base={tmp_path / 'model.safetensors'}")
    assert all(name.startswith("vision_model.") for name in load(backbone.weights))
    backbone = Backbone.from_json(backbone.to_json(), backbone.weights)
    assert relative_error(embed_texts(backbone, TEXTS, precision="float32"), expected_texts(model)) < 1e-5

    save_file({name: tensor + 1 for name, tensor in model.state_dict().items()}, tmp_path / "model.safetensors")
    with pytest.raises(libfs.LibfsError, match="has changed since"):
        embed_texts(backbone, TEXTS)
    (tmp_path / "model.safetensors").unlink()
    assert not has_text_tower(backbone)
    with torch.no_grad():
        assert relative_error(extracted(backbone), model.vision_model(inputs(SIZE)).pooler_output) < 1e-5


def test_other_backbones_have_no_text_tower(model, offline, files, tmp_path):
    save_file({f"vision_model.{n}": t for n, t in model.vision_model.state_dict().items()}, tmp_path / "w.safetensors")
    assert has_text_tower(describe("siglip2-base+taps")[0])
    for backbone in describe(["resnet18", f"siglip2-base={tmp_path / 'w.safetensors'}"]):
        assert not has_text_tower(backbone)
        with pytest.raises(libfs.LibfsError, match="has no text tower"):
            embed_texts(backbone, ["fox"])


def test_weights_of_another_model_are_refused(model, tmp_path):
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(libfs.LibfsError, match="do not fit google/siglip2"):
        extracted(f"siglip2-base={tmp_path / 'w.safetensors'}")


@pytest.fixture
def real():
    (backbone,) = describe("siglip2-base")
    path = downloaded_file(backbone)
    if path is None or not (path.parent / "tokenizer.json").exists():
        pytest.skip("needs `libfs backbones --download siglip2-base`")
    return backbone, path


@torch.no_grad()
def test_the_real_weights_match_transformers(real):
    backbone, path = real
    config = transformers.SiglipConfig(text_config={"vocab_size": 256_000})
    model = transformers.SiglipModel.from_pretrained(path.parent, config=config)
    assert relative_error(extracted(backbone), model.vision_model(inputs(224)).pooler_output) < 1e-3

    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(path.parent / "tokenizer.json"))
    tokenizer.pad_token = "<pad>"
    lower = [text.lower() for text in TEXTS]
    tokens = tokenizer(lower, padding="max_length", max_length=64, truncation=True, return_tensors="pt")
    expected = model.text_model(tokens["input_ids"]).pooler_output
    assert torch.cosine_similarity(torch.from_numpy(embed_texts(backbone, TEXTS)), expected).min() > 0.9999


def test_the_real_towers_import_neither_timm_nor_transformers(real):
    program = """
import sys, libfs
from PIL import Image
from libfs.extractors import naming, text
libfs.FeatureExtractor("siglip2-base+taps", cache=False).transform([Image.new("RGB", (9, 9))])
text.embed_texts(naming.describe("siglip2-base")[0], ["a fox"])
print({"timm", "transformers"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
