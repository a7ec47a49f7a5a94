"""The backbones' forward time on the CPU, beside ONNX Runtime, `torch.compile` and the processor's peak.

    pip install onnx onnxscript onnxruntime
    python -m benchmarks.speed.runtimes [--backbone NAME]...

All get the same decoded images. Each peer runs both as one stream per core and as one large batch on all cores, and
its better time counts. Compiling needs a C++ compiler, and takes minutes the first time.
"""

import argparse
import os
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common.measuring import FIVE_CNNS, hardware, publish, timed
from benchmarks.common.plain_extraction import load_model
from libfs._support.streams import cpu_streams
from libfs.extractors.backbone import Backbone
from libfs.extractors.catalog import BACKBONES
from libfs.extractors.devices import Target
from libfs.extractors.fused.layers import Linear
from libfs.extractors.fused.state import Affine
from libfs.extractors.network import Network
from libfs.extractors.weights import pin

CORES, STREAM_BATCH, ROUNDS = torch.get_num_threads(), 4, 5
IMAGES = 16 * CORES
HALF, FULL = (Target(torch.device("cpu"), dtype) for dtype in (torch.bfloat16, torch.float32))

Forward = Callable[[Tensor], Any]


def run(forward: Forward, batches: Sequence[Tensor]) -> list[Any]:
    """One batch on all cores, or several on a stream per core."""
    forward = torch.no_grad()(forward)
    if len(batches) == 1:
        return [forward(batches[0])]
    with cpu_streams(CORES) as streams:
        return list(streams.map(forward, batches))


def peak_flops() -> float:
    """The best rate of bfloat16 products with packed weights, over a few sizes."""
    rates = []
    for size in (384, 512, 1024, 2048):
        product = Linear(Affine(torch.randn(size, size), torch.zeros(size)), HALF)
        batches = [torch.randn(1024, size).bfloat16()] * (CORES * 2**26 // size**2)
        seconds, _ = timed(partial(run, lambda x, product=product: len(product(x)), batches), ROUNDS)
        rates.append(2 * 1024 * size**2 * len(batches) / seconds)
    return max(rates)


def flops_of(backbone: Backbone) -> int:
    """The products that libfs computes, which are fewer than timm's for DenseNet and DINOv2."""
    network = Network(backbone, Target(torch.device("meta"), torch.float32))
    with FlopCounterMode(display=False) as counter:
        network(torch.empty(1, 224, 224, 3, device="meta"))
    return counter.get_total_flops()


def onnx_runtime(model: nn.Module, example: Tensor, threads: int) -> Forward:
    """In float32, since its CPU provider has no bfloat16 convolutions or products."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports usage by default
    import onnxruntime

    exported = torch.onnx.export(model, (example,), input_names=["x"], verbose=False).model_proto
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next contestant
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


def compiled(model: nn.Module, example: Tensor, threads: int) -> Forward:
    """In bfloat16, with frozen weights, which lets Inductor fold batch norms and call oneDNN's fused layers."""
    network = torch.compile(deepcopy(model).to(memory_format=torch.channels_last), dynamic=False)

    def forward(x: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return network(x.contiguous(memory_format=torch.channels_last))

    torch.set_num_threads(threads)
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        forward(example)
    torch.set_num_threads(CORES)
    return forward


def measure(name: str, peak: float) -> list[str]:
    torch.compiler.reset()
    backbone, model = pin(BACKBONES[name]), load_model(name)
    coarse = torch.rand(IMAGES, 3, 28, 28, generator=torch.Generator().manual_seed(0))
    pixels = (255 * nn.functional.interpolate(coarse, 224, mode="bilinear")).byte().permute(0, 2, 3, 1).contiguous()
    inputs = (pixels / 255 - torch.tensor(backbone.view.mean)) / torch.tensor(backbone.view.std)
    inputs = inputs.permute(0, 3, 1, 2).contiguous()
    contestants = [(target, Network(backbone, target), pixels.split(STREAM_BATCH)) for target in (HALF, FULL)]
    for peer in (onnx_runtime, compiled):
        for threads, batches in ((1, inputs.split(STREAM_BATCH)), (CORES, [inputs])):
            contestants.append((peer, peer(model, batches[0], threads), batches))
    expected, seconds = run(model, [inputs])[0], {}
    for _ in range(ROUNDS):  # in turns, so that a busy moment slows all alike
        for key, forward, batches in contestants:
            time, features = timed(partial(run, forward, batches))
            seconds[key] = min(seconds.get(key, np.inf), time / IMAGES)
            assert torch.cosine_similarity(torch.cat(features).float(), expected).min() > 0.99
    times = [f"{1e3 * seconds[key]:.1f}" for key in (HALF, compiled, FULL, onnx_runtime)]
    return [name, f"{flops_of(backbone) / seconds[HALF] / peak:.0%}", *times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backbone", action="append", help="default: the five CNNs and dinov2-small")
    names, peak = parser.parse_args().backbone or [*FIVE_CNNS, "dinov2-small"], peak_flops()
    print(f"{hardware()}. Peak: {peak / 1e9:,.0f} GFLOPS. Times are ms per image.\n")
    header = ["backbone", "share of peak", "libfs", "torch.compile", "libfs, float32", "ONNX Runtime, float32"]
    publish(header, [measure(name, peak) for name in names])


if __name__ == "__main__":
    main()
