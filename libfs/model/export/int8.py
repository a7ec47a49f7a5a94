"""A graph's large matrix products in 8-bit integers, by the recipe of `extractors.fused.int8`."""

from itertools import dropwhile

import numpy as np
import onnx_ir as ir
import torch

from libfs._support.onednn import INT8_ZERO
from libfs.extractors.fused.int8 import LARGEST_INPUT, MIXED_CHANNELS, round_weight
from libfs.model.export.graph import Operations

# Rounding the inputs costs as much as a product with about this many outputs, or inputs, saves.
_LEAST_WIDTH = 128
_TINY = np.float32(1e-12)


def use_int8(graph: ir.Graph) -> int:
    """Replace the products of tokens with wide weights. Returns their number.

    Whatever precedes the first layer norm stays in float32: the patches of a smooth image differ too little.
    """
    body = dropwhile(lambda node: node.op_type != "LayerNormalization", graph)
    products = [node for node in body if _is_wide_product(node)]
    for node in products:
        tokens, weight = node.inputs
        assert tokens is not None and weight is not None and weight.const_value is not None
        ops = Operations()
        result = _multiply(ops, tokens, weight.const_value.numpy())
        ir.convenience.replace_nodes_and_values(graph, node, [node], ops.nodes, node.outputs, [result])
    return len(products)


def _is_wide_product(node: ir.Node) -> bool:
    weight = node.inputs[1] if node.op_type == "MatMul" else None
    if weight is None or weight.const_value is None or weight.const_value.dtype != ir.DataType.FLOAT:
        return False
    shape = weight.const_value.shape.numpy()
    return len(shape) == 2 and min(shape) >= _LEAST_WIDTH and shape[0] % MIXED_CHANNELS == 0


def _multiply(ops: Operations, tokens: ir.Value, weight: np.ndarray) -> ir.Value:
    """tokens [..., inputs] times weight [inputs, outputs], with a scale for each token."""
    rounded = round_weight(torch.tensor(weight).T.contiguous())
    runs = ops("Reshape", ops("Mul", tokens, rounded.channel_scales.numpy()), [-1, MIXED_CHANNELS])
    mixed = ops("Reshape", ops("MatMul", runs, rounded.rotation.numpy()), ops("Shape", tokens))
    largest = ops("Max", ops("ReduceMax", ops("Abs", mixed), [-1]), _TINY)
    zero = ops.constant(np.uint8(INT8_ZERO))
    levels = ops("QuantizeLinear", ops("Div", mixed, largest), np.float32(1 / LARGEST_INPUT), zero)
    sums = ops("Cast", ops("MatMulInteger", levels, rounded.levels.T.numpy(), zero), to=ir.DataType.FLOAT)
    return ops("Mul", ops("Mul", sums, (rounded.steps / LARGEST_INPUT).numpy()), largest)
