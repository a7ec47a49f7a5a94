"""The whole ONNX file: resizing, each backbone with its taps, and the answers."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir
import onnxruntime
import torch
from PIL import Image
from torch import Tensor

from libfs._support.torch_settings import SharedChange
from libfs.errors import LibfsError, LibfsWarning
from libfs.extractors import rendering
from libfs.extractors.backbone import Backbone, View
from libfs.extractors.devices import Target
from libfs.extractors.network import Network
from libfs.model.export import resizing
from libfs.model.export.answers import answering, check_exportable, choose_loss, kind_of
from libfs.model.export.graph import Operations, serialise, trace
from libfs.model.export.int8 import use_int8

if TYPE_CHECKING:
    from libfs.model.classifier import FewShotClassifier

# How far the file's probabilities for the trial image may lie from the model's, in float32.
_TOLERANCE = 0.02


def build_file(model: "FewShotClassifier", *, int8: bool, unknown: bool | float) -> bytes:
    check_exportable(model.head_)
    for backbone in model.backbones_:
        resizing.check_resizable(backbone)
    loss = choose_loss(model, unknown)
    answer = answering(model, loss)
    if model.ranges_:
        warnings.warn(_input_description(model), LibfsWarning, stacklevel=4)

    trial = _trial_image()
    with _IN_PLAIN_TORCH, torch.no_grad():
        data, expected = _assemble(model.backbones_, answer, trial, int8, _metadata(model, int8, loss))
    _check_by_running(data, trial, None if int8 else expected)
    return data


@contextmanager
def _without_onednn() -> Iterator[None]:
    """Its fused operations have no ONNX form. With it switched off, libfs's layers and heads take their plain paths."""
    before = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = before


_IN_PLAIN_TORCH = SharedChange(_without_onednn)


def _assemble(
    backbones: Sequence[Backbone],
    answer: Callable[[Tensor], tuple[Tensor, Tensor]],
    trial: Image.Image,
    int8: bool,
    metadata: dict[str, str],
) -> tuple[bytes, np.ndarray]:
    """The file, and the probabilities that torch gives the trial image."""
    ops = Operations()
    image = ir.val("image", ir.DataType.UINT8, ir.Shape(["height", "width", 3]))
    planes = resizing.to_planes(ops, image)
    pixels: dict[View, ir.Value] = {}
    features, trial_features, int8_products = [], [], 0
    for backbone in backbones:
        if backbone.view not in pixels:
            pixels[backbone.view] = resizing.render(ops, planes, backbone.view)
        network = Network(backbone, Target(torch.device("cpu"), torch.float32))
        trial_pixels = torch.tensor(rendering.render(trial, backbone.view))[None]
        trial_features.append(network(trial_pixels))  # this also makes the taps' constants, which a trace cannot
        part = trace(network, [trial_pixels], backbone.name)
        if int8:
            int8_products += use_int8(part)
        features += ops.include(part, [pixels[backbone.view]])
    if int8 and not int8_products:
        raise LibfsError("int8 is for transformers, and this model has none that would gain. Export it without int8.")

    joined = torch.cat(trial_features, 1)
    outputs = ops.include(trace(answer, [joined], "the head"), [ops("Concat", *features, axis=1)])
    outputs[0].name, outputs[1].name = "probabilities", "unknown"
    return serialise(ops, [image], outputs, metadata), answer(joined)[0].numpy()


def _metadata(model: "FewShotClassifier", int8: bool, loss: float | None) -> dict[str, str]:
    return {
        "classes": json.dumps(model.classes_.tolist()),
        "kind": kind_of(model),
        "backbones": json.dumps([backbone.name.partition("=")[0] for backbone in model.backbones_]),
        "precision": "int8" if int8 else "float32",
        "unknown_loss": json.dumps(loss),
        "pixel_ranges": json.dumps(dict(model.ranges_)),
        "input": _input_description(model),
    }


def _input_description(model: "FewShotClassifier") -> str:
    text = "the exported model takes an upright RGB image, as uint8 [height, width, 3]."
    for kind, (black, white) in model.ranges_.items():
        text += f" Scale {kind} images to 8 bits first, so that {black:g} becomes 0 and {white:g} becomes 255."
    return text


def _trial_image() -> Image.Image:
    coarse = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    return Image.fromarray(coarse).resize((400, 300), Image.Resampling.BICUBIC)


def _check_by_running(data: bytes, image: Image.Image, expected: np.ndarray | None) -> None:
    """A network of a user's choice may hold an operation that is translated wrongly, or that the runtime lacks."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised too
    try:
        session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        probabilities, _ = session.run(None, {"image": np.asarray(image)})
    except Exception as error:  # ONNX Runtime's errors have no common type
        raise LibfsError(f"ONNX Runtime cannot run this model, so nothing was written: {str(error)[:300]}") from error
    is_right = expected is None or np.allclose(probabilities, expected, atol=_TOLERANCE)
    if not (is_right and np.isfinite(probabilities).all()):
        raise LibfsError("in ONNX Runtime this model gives other answers, so nothing was written. Use other backbones.")
