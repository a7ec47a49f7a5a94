"""Each part of an exported model in ONNX Runtime, against Pillow and libfs's own answers."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from libfs.extractors.backbone import View
from libfs.extractors.rendering import render
from libfs.model.export import resizing
from libfs.model.export.graph import Operations, serialise, trace
from libfs.model.export.int8 import use_int8

VIEWS = {
    "whole": View(32, None, "bicubic"),
    "centre": View(32, 37),
    "rounded down, in BGR": View(32, 37, "bicubic", rounds_down=True, bgr=True),
    "squash": View(32, 39, crop_mode="squash"),
    "border": View(32, 35, "bicubic", crop_mode="border"),
    "smaller than its crop": View(32, 27),
}
SIZES = [(1, 1), (3, 7), (32, 32), (33, 31), (37, 40), (120, 161), (161, 120), (9, 400), (401, 5), (700, 900)]


def session_of(ops, given, output):
    output.name = "output"
    return onnxruntime.InferenceSession(serialise(ops, [given], [output], {}))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_resizing_equals_pillows(view):
    ops = Operations()
    image = ir.val("image", ir.DataType.UINT8, ir.Shape(["height", "width", 3]))
    pixels = resizing.render(ops, resizing.to_planes(ops, image), view)
    pixels.dtype = ir.DataType.UINT8
    session = session_of(ops, image, pixels)
    for size in SIZES:
        noise = np.random.default_rng(size).integers(32, 224, (*size, 3), np.uint8)  # which no filter clips
        (found,) = session.run(None, {"image": noise})
        errors = found[0].astype(int) - render(Image.fromarray(noise), view)
        assert np.abs(errors).max() <= 2, size  # each of two passes rounds


def test_int8_keeps_small_tokens_and_channels_beside_huge_ones():
    generator = torch.Generator().manual_seed(0)
    tokens, weight = torch.randn(1, 20, 256, generator=generator), torch.randn(128, 256, generator=generator)
    sizes = torch.ones(20, 256)
    sizes[:, 7] *= 100
    sizes[3] *= 1000
    weight[:, 7] /= 100

    def layer(x):
        return F.linear(F.layer_norm(x, [256]) * sizes, weight)

    graph, ops = trace(layer, [tokens], "a layer"), Operations()
    assert use_int8(graph) == 1
    given = ir.val("tokens", ir.DataType.FLOAT, ir.Shape([1, 20, 256]))
    (found,) = session_of(ops, given, *ops.include(graph, [given])).run(None, {"tokens": tokens.numpy()})
    errors = (torch.from_numpy(found) - layer(tokens)).norm(dim=-1) / layer(tokens).norm(dim=-1)
    assert 0.001 < errors.min() <= errors.max() < 0.025
