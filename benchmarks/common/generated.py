"""Generated photos, for timings that need no data set."""

from pathlib import Path

import numpy as np
from PIL import Image


def write_photos(folder: str | Path, classes: int, count: int, size: tuple[int, int], cells: int = 8) -> list[str]:
    """JPEGs in a subfolder per class. Each is its class's pattern plus noise, `cells` across, enlarged."""
    random = np.random.default_rng(list(Path(folder).name.encode()))
    shape = (cells * size[1] // size[0], cells, 3)
    patterns = random.integers(0, 160, (classes, *shape))
    paths = [Path(folder, str(number % classes), f"{number}.jpg") for number in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = (patterns[number % classes] + random.integers(0, 96, shape)).astype(np.uint8)
        Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR).save(path, quality=90)
    return list(map(str, paths))
