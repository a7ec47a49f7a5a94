"""Chen et al.'s augmentation: a random resized crop, colour jitter and a horizontal flip."""

import math

import numpy as np
from PIL import Image, ImageEnhance

_JITTER = 0.4
_LEAST_AREA = 0.08
_WIDEST = 4 / 3


def augment(image: Image.Image, size: int, random: np.random.Generator) -> np.ndarray:
    """uint8 pixels [size, size, 3]."""
    image = image.resize((size, size), Image.Resampling.BILINEAR, random_box(*image.size, random))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(random.uniform(1 - _JITTER, 1 + _JITTER))
    pixels = np.asarray(image)
    return pixels[:, ::-1] if random.random() < 0.5 else pixels


def random_box(width: int, height: int, random: np.random.Generator) -> tuple[float, float, float, float]:
    """8 to 100% of the area at an aspect ratio of 3/4 to 4/3. After ten boxes that do not fit, the centre."""
    for _ in range(10):
        area, ratio = width * height * random.uniform(_LEAST_AREA, 1), _WIDEST ** random.uniform(-1, 1)
        across, down = math.sqrt(area * ratio), math.sqrt(area / ratio)
        if across <= width and down <= height:
            left, top = random.uniform(0, width - across), random.uniform(0, height - down)
            break
    else:
        across, down = min(width, height * _WIDEST), min(height, width * _WIDEST)
        left, top = (width - across) / 2, (height - down) / 2
    return left, top, min(width, left + across), min(height, top + down)
