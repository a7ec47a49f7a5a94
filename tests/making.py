"""Generated images, weights and features for tests."""

import io
import zlib

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

COLOURS = {"red": (220, 40, 40), "green": (40, 200, 60), "blue": (40, 60, 220)}


def picture(seed=0, size=(64, 48), colour=None):
    """A smooth random picture, tinted if a colour is given."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3))
    if colour is not None:
        coarse = 0.25 * coarse + 0.75 * np.array(colour)
    return Image.fromarray(coarse.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write_classes(folder, counts, seed=0):
    for rank, (label, count) in enumerate(counts.items()):
        (folder / label).mkdir(parents=True)
        colour = COLOURS.get(label, list(COLOURS.values())[rank % 3])
        for i in range(count):
            picture([seed, i, zlib.crc32(label.encode())], colour=colour).save(folder / label / f"{i}.png")
    return folder


def random_model(architecture, seed=0, **options):
    """Seeded, with no layer left at the identity or zero that timm starts it from."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = timm.create_model(architecture, **options).eval()
        for name, tensor in model.state_dict().items():
            if tensor.ndim == 1 and name.endswith(("weight", "running_var", "gamma")):
                tensor.uniform_(0.5, 1.0)
            elif tensor.ndim == 1:
                tensor.normal_(0, 0.1)
    return model


def random_weights(architecture, path, seed=0):
    save_file(random_model(architecture, seed).state_dict(), path)
    return path


def blobs(sizes, width, seed=0, spread=1.0):
    """Gaussian classes: float64 features, and the labels 0, 1, ... in runs of `sizes`."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return random.normal(size=(len(sizes), width))[labels] + spread * random.normal(size=(len(labels), width)), labels
