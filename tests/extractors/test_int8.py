from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import libfs
from libfs._support.onednn import has_int8
from libfs.extractors.catalog import LIBRARIES
from libfs.extractors.devices import choose_extraction_precision
from libfs.extractors.fused.int8 import Int8Linear
from libfs.extractors.fused.state import Affine
from libfs.extractors.weights import with_local_weights
from tests.making import picture, random_weights

needs_int8 = pytest.mark.skipif(not has_int8(), reason="this processor has no fast int8")


@needs_int8
def test_a_layer_is_close_to_float32_despite_an_outsized_channel_and_token():
    generator = torch.Generator().manual_seed(0)
    x, weight, bias, residual = (
        torch.randn(*shape, generator=generator) for shape in [(9, 64), (32, 64), (32,), (9, 32)]
    )
    x[:, 3] *= 100
    weight[:, 3] /= 100
    x[0] *= 1000
    expected = F.linear(x, weight, bias)
    layer = Int8Linear(Affine(weight, bias))
    for found in (layer(x), layer.plus(residual, x) - residual):
        assert ((found - expected).norm(dim=1) / expected.norm(dim=1)).max() < 0.03


@needs_int8
def test_features_are_near_float32_and_free_of_their_batch(tmp_path):
    member = LIBRARIES["fast"][0]
    backbone = with_local_weights(member, random_weights(member.architecture, tmp_path / "w.safetensors"))
    backbone = replace(backbone, view=replace(backbone.view, size=56))
    images = [picture(seed) for seed in range(3)]

    def features(images, backbone=backbone, **settings):
        return libfs.FeatureExtractor([backbone], device="cpu", **settings).transform(images)

    exact, rounded = features(images, precision="float32"), features(images, precision="int8")
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.1
    np.testing.assert_allclose(features(images[1:2], precision="int8", cache=False), rounded[1:2], atol=1e-4)
    unwilling = replace(backbone, allows_int8=False)
    np.testing.assert_allclose(features(images, unwilling, precision="int8", cache=False), exact, atol=1e-4)


def test_the_earlier_default_and_the_papers_backbones_stay_exact():
    exact = [backbone for name in ("small", "paper", "bit") for backbone in LIBRARIES[name]]
    assert all(backbone.fingerprint("int8") == backbone.fingerprint("float32") for backbone in exact)


def test_without_the_fast_path_auto_means_floats(monkeypatch):
    monkeypatch.setattr("libfs.extractors.devices.has_int8", lambda: False)
    assert choose_extraction_precision("auto", torch.device("cpu")) in ("float32", "bfloat16")
    with pytest.raises(libfs.LibfsError, match="AVX2"):
        choose_extraction_precision("int8", torch.device("cpu"))
