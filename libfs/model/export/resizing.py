"""`extractors.rendering` as ONNX operations, for an image of any size. Sizes are [height, width] here."""

import numpy as np
import onnx_ir as ir

from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, View
from libfs.extractors.rendering import LONGEST_ASPECT
from libfs.model.export.graph import Operations

# With these attributes, ONNX's Resize has Pillow's filters. They differ only in rounding and clipping.
_AS_PILLOW = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def check_resizable(backbone: Backbone) -> None:
    if backbone.view.interpolation not in _MODES:
        raise LibfsError(
            f"{backbone.name} cannot be exported: it resizes with the {backbone.view.interpolation} filter, and ONNX "
            f"has only {' and '.join(_MODES)}. Fit with another backbone."
        )


def to_planes(ops: Operations, image: ir.Value) -> ir.Value:
    """From [h, w, 3] to [1, 3, h, w]."""
    return ops("Unsqueeze", ops("Transpose", image, perm=[2, 0, 1]), [0])


def render(ops: Operations, planes: ir.Value, view: View) -> ir.Value:
    """From uint8 planes [1, 3, h, w] to a backbone's pixels [1, size, size, 3]."""
    square = ops.constant([view.size, view.size])
    if view.resize is None:
        planes = _resize(ops, planes, square, view)
    else:
        if view.crop_mode == "squash":
            planes = _resize(ops, planes, ops.constant([view.resize, view.resize]), view)
        elif view.crop_mode == "border":
            planes = _pad(ops, _scale_longer_side(ops, planes, view), view)
        else:
            planes = _scale_shorter_side(ops, planes, view)
        planes = _centre(ops, planes, square, view.rounds_down)
    if view.bgr:
        planes = ops("Gather", planes, [2, 1, 0], axis=1)
    pixels = ops("Transpose", planes, perm=[0, 2, 3, 1])
    return ops("Reshape", pixels, [1, view.size, view.size, 3])  # which tells the runtime that the shape is fixed


def _size_of(ops: Operations, planes: ir.Value) -> ir.Value:
    return ops("Shape", planes, start=2)


def _widen(ops: Operations, planes: ir.Value, before: ir.Value, after: ir.Value) -> ir.Value:
    """Add margins of zeros, or cut off negative ones. All axes are listed, as ONNX Runtime can misread Pad's `axes`."""
    return ops("Pad", planes, ops("Concat", [0, 0], before, [0, 0], after, axis=0))


def _resize(ops: Operations, planes: ir.Value, size: ir.Value, view: View) -> ir.Value:
    shape = ops("Concat", [1, 3], size, axis=0)
    return ops("Resize", planes, None, None, shape, mode=_MODES[view.interpolation], **_AS_PILLOW)


def _scale_shorter_side(ops: Operations, planes: ir.Value, view: View) -> ir.Value:
    size = _size_of(ops, planes)
    shorter = ops("ReduceMin", size)
    kept = ops("Min", size, ops("Mul", shorter, LONGEST_ASPECT))
    scaled = ops("Div", ops("Mul", kept, view.resize), shorter)
    return _resize(ops, _centre(ops, planes, kept), scaled, view)


def _scale_longer_side(ops: Operations, planes: ir.Value, view: View) -> ir.Value:
    size = ops("Cast", _size_of(ops, planes), to=ir.DataType.DOUBLE)
    ratio = ops("Div", ops("ReduceMax", size), np.float64(view.resize))
    scaled = ops("Max", ops("Round", ops("Div", size, ratio)), 1.0)
    return _resize(ops, planes, ops("Cast", scaled, to=ir.DataType.INT64), view)


def _pad(ops: Operations, planes: ir.Value, view: View) -> ir.Value:
    """ONNX pads all channels with one value, so the padding's colour is taken off first and put back afterwards."""
    colour = np.array([round(255 * mean) for mean in view.mean], np.int32)[:, None, None]
    missing = ops("Max", ops("Sub", view.size, _size_of(ops, planes)), 0)
    before = ops("Div", missing, 2)
    offsets = ops("Sub", ops("Cast", planes, to=ir.DataType.INT32), colour)
    padded = ops("Add", _widen(ops, offsets, before, ops("Sub", missing, before)), colour)
    return ops("Cast", padded, to=ir.DataType.UINT8)


def _centre(ops: Operations, planes: ir.Value, size: ir.Value, rounds_down: bool = False) -> ir.Value:
    """The middle part of that size. What lies beyond the image is black."""
    spare = ops("Sub", _size_of(ops, planes), size)
    half = ops("Div", ops("Cast", spare, to=ir.DataType.DOUBLE), 2.0)
    before = ops("Cast", ops("Floor" if rounds_down else "Round", half), to=ir.DataType.INT64)
    return _widen(ops, planes, ops("Neg", before), ops("Sub", before, spare))
