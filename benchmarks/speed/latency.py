"""Mean seconds for one new photo through a loaded model, cache included, and for its backbones' forward pass alone.

python -m benchmarks.speed.latency MODEL
"""

import argparse
import tempfile
from functools import partial

import numpy as np
import torch
from PIL import Image

import libfs
from benchmarks.common.generated import write_photos
from benchmarks.common.measuring import timed
from libfs.extractors.devices import Target
from libfs.extractors.network import shared_network
from libfs.extractors.rendering import render

WARM_UP, CALLS = 4, 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = libfs.load(parser.parse_args().model, device="cpu")
    precision = model.settings.resolved_precision
    targets = [Target.of(torch.device("cpu"), backbone.precision_under(precision)) for backbone in model.backbones_]
    networks = list(map(shared_network, model.backbones_, targets))

    @torch.inference_mode()
    def forward(inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        return [network(pixels) for network, pixels in zip(networks, inputs)]

    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        # The folder's name seeds the photos, so they are new to the cache on every run.
        for path in write_photos(scratch, 1, WARM_UP + CALLS, (500, 375)):
            inputs = [torch.tensor(render(Image.open(path), backbone.view))[None] for backbone in model.backbones_]
            seconds.append([timed(partial(model.predict, [path]))[0], timed(partial(forward, inputs))[0]])
    print(*np.mean(seconds[WARM_UP:], 0))


if __name__ == "__main__":
    main()
