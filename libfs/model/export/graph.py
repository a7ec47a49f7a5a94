"""Putting an ONNX graph together, from single operations and from traced torch code."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from torch import Tensor

from libfs import __version__
from libfs._support.forks import ForkSafeLock
from libfs.errors import LibfsError
from libfs.model.export import PRODUCER

OPSET = 20
IR_VERSION = 10
# Protocol Buffers, the format of ONNX files, ends at 2 GiB. This leaves room for the graph itself.
MAX_BYTES = 2_100_000_000
# The exporter repeats lists of all the features' positions. Weights are longer, and not worth comparing.
_LARGEST_REPEATED = 100_000
# torch's exporter keeps its state in the process, not in the thread.
_TRACING = ForkSafeLock()


class Operations:
    """Collects nodes, as in `ops("Add", x, 1.0)`. An input that is no `ir.Value` or None becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[ir.Node] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> ir.Value:
        values = [value if value is None or isinstance(value, ir.Value) else self.constant(value) for value in inputs]
        self.nodes.append(ir.node(operator, values, attributes))
        return self.nodes[-1].outputs[0]

    def constant(self, value: Any) -> ir.Value:
        """Python's integers become int64, and its floats float64."""
        return self("Constant", value=ir.tensor(np.asarray(value, order="C")))

    def include(self, graph: ir.Graph, inputs: Sequence[ir.Value]) -> list[ir.Value]:
        """Take over the nodes of a graph, fed from `inputs`. Returns its outputs."""
        outputs = list(graph.outputs)
        graph.outputs.clear()
        for placeholder, value in zip(graph.inputs, inputs, strict=True):
            placeholder.replace_all_uses_with(value)
        for weight in list(graph.initializers.values()):
            constant = self("Constant", value=weight.const_value)
            constant.type, constant.shape = weight.type, weight.shape
            weight.replace_all_uses_with(constant)
            outputs = [constant if output is weight else output for output in outputs]
        nodes = list(graph)
        graph.remove(nodes)
        self.nodes += nodes
        return outputs


class _Wrapper(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def trace(function: Callable[..., Any], examples: Sequence[Tensor], title: str) -> ir.Graph:
    """The graph of what `function` does to tensors of these shapes."""
    try:
        with _TRACING, _quietly(), torch.no_grad():
            program = torch.onnx.export(_Wrapper(function).eval(), tuple(examples), opset_version=OPSET, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise LibfsError(f"{title} cannot be exported, since torch cannot turn it into ONNX: {cause}") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold stack traces, with the paths of this machine
        for value in node.outputs:
            value.metadata_props.clear()
    return program.model.graph


def serialise(
    ops: Operations, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value], metadata: dict[str, str]
) -> bytes:
    """The bytes of an ONNX file."""
    graph = ir.Graph(inputs, outputs, nodes=ops.nodes, opset_imports={"": OPSET}, name="classifier")
    onnx_model = ir.Model(
        graph, ir_version=IR_VERSION, producer_name=PRODUCER, producer_version=__version__, metadata_props=metadata
    )
    passes.RemoveUnusedNodesPass()(onnx_model)
    passes.NameFixPass()(onnx_model)  # the traced parts all count their values from one
    passes.LiftConstantsToInitializersPass(size_limit=0)(onnx_model)
    passes.DeduplicateHashedInitializersPass(size_limit=_LARGEST_REPEATED)(onnx_model)
    size = sum(weight.const_value.nbytes for weight in graph.initializers.values() if weight.const_value is not None)
    if size > MAX_BYTES:
        raise LibfsError(
            f"this model would take {size / 1e9:.1f} GB, and an ONNX file holds {MAX_BYTES / 1e9:.1f} GB. "
            "Use int8 or a smaller library, or leave out the unknown rule."
        )
    return ir.to_proto(onnx_model).SerializeToString()


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter talks of its own internals, on which a user cannot act."""
    with ExitStack() as undo, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for logger in map(logging.getLogger, ("torch.onnx", "onnx_ir", "onnxscript")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
