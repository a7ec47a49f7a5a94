"""The view that does what a transformers image processor does.

Processors read the same settings in different ways. So each reading is tried, against the processor's own result.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from libfs.errors import LibfsError
from libfs.extractors.backbone import CropMode, View
from libfs.extractors.rendering import render

# Between them, these leave margins of every remainder, and so tell the ways of rounding apart.
_TRIAL_SIZES = ((401, 300), (300, 443), (472, 310), (320, 507), (523, 330), (335, 531))
# Pillow and torchvision resize a little differently. A shift by one pixel changes the trial images by far more.
_MOST_LEVELS_APART = 0.5
_USUAL_CROP_SHARE = 224 / 256


def view_of(processor: Any) -> View:
    """The processor's size, crop, filter, mean and deviation. One that does something else is refused."""
    trials = [_trial_image(size) for size in _TRIAL_SIZES]
    results = [_process(processor, image) for image in trials]
    size = len(results[0])
    if any(result.shape != (size, size, 3) for result in results):
        raise LibfsError("its processor does not give square RGB inputs of one size")
    view = _with_colours(View(size), processor)
    expected = 255 * (np.stack(results) * view.std + view.mean)

    def levels_apart(candidate: View) -> float:
        return float(np.abs(np.stack([render(image, candidate) for image in trials]) - expected).mean())

    best = min(_geometries(view, processor), key=levels_apart)
    if levels_apart(best) > _MOST_LEVELS_APART:
        raise LibfsError(f"libfs cannot reproduce what its {type(processor).__name__} does to an image")
    return best


def _process(processor: Any, image: Image.Image) -> np.ndarray:
    pixels = np.asarray(processor(images=image, return_tensors="pt")["pixel_values"], np.float64)
    return np.moveaxis(pixels[0], 0, -1)


def _trial_image(size: tuple[int, int]) -> Image.Image:
    coarse = np.random.RandomState(0).randint(40, 216, (size[1] // 8, size[0] // 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR)


def _with_colours(view: View, processor: Any) -> View:
    """The mean and deviation follow from what becomes of black and white, whichever steps rescale them."""

    def centre_of(colour: str) -> np.ndarray:
        return _process(processor, Image.new("RGB", _TRIAL_SIZES[0], colour))[view.size // 2, view.size // 2]

    black, white, red = centre_of("black"), centre_of("white"), centre_of("red")
    std = 1 / (white - black)
    return replace(view, mean=_rounded(0 - black * std), std=_rounded(std), bgr=bool(red[0] == black[0]))


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    """Without float32's rounding, which must not enter an identity."""
    return tuple(float(f"{value:.5g}") for value in values)


def _geometries(view: View, processor: Any) -> Iterator[View]:
    resample = getattr(processor, "resample", Image.Resampling.BILINEAR)
    name = resample.name if hasattr(resample, "name") else Image.Resampling(resample).name
    view = replace(view, interpolation=name.lower())
    yield replace(view, resize=None)

    stated = [side for side in dict(processor.size).values() if isinstance(side, int)]
    share = getattr(processor, "crop_pct", None) or _USUAL_CROP_SHARE
    sides = {view.size, *stated, *(int(side / share) for side in stated)}
    modes: tuple[CropMode, ...] = ("center", "squash")
    for side, mode, rounds_down in product(sorted(sides), modes, (True, False)):
        if view.size <= side <= 2 * view.size:
            yield replace(view, resize=side, crop_mode=mode, rounds_down=rounds_down)
