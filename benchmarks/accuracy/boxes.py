"""How much context a box should have: whole images against the box around each mask, at several margins.

    python -m benchmarks.accuracy.boxes FOLDER [--library default] [--margin 0.15]... [--shots 3] [--tasks 200]

FOLDER has labels.csv (path, label, tile), and masks/CLASS/NAME.png for each images/CLASS/NAME.jpg. Images whose mask
is empty are left out. A task takes one image from each of `--shots` tiles per class, and tests on all other tiles.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

import libfs
from benchmarks.common.measuring import publish
from libfs.data.boxes import row_image
from libfs.data.table import ImageTable
from libfs.episodes.results import Estimate
from libfs.extractors.parts import BOX_MARGIN

MARGINS = [0.0, BOX_MARGIN, 0.5, 1.0]


def box_around_mask(folder: Path, image: str) -> tuple[int, int, int, int] | None:
    mask = folder / "masks" / Path(image).relative_to(folder / "images").with_suffix(".png")
    if not mask.is_file():
        return None
    with Image.open(mask) as opened:
        return Image.fromarray(np.asarray(opened.convert("L")) > 127).getbbox()


def defects(folder: Path) -> tuple[ImageTable, np.ndarray]:
    """A box for each image that has a defect, and the tile that it shows."""
    listed = libfs.read_source(folder / "labels.csv")
    boxes = {row: box for row, image in enumerate(listed.images) if (box := box_around_mask(folder, image))}
    kept = listed.take(boxes)
    return libfs.read_source(map(libfs.Region, kept.images, boxes.values()), kept.labels), np.array(kept.column("tile"))


def draw(labels: np.ndarray, tiles: np.ndarray, shots: int, count: int) -> Iterator[tuple[list[int], np.ndarray]]:
    random = np.random.default_rng(0)
    for _ in range(count):
        drawn = [random.choice(np.unique(tiles[labels == label]), shots, replace=False) for label in np.unique(labels)]
        support = [random.choice(np.flatnonzero(tiles == tile)) for tile in np.concatenate(drawn)]
        yield support, ~np.isin(tiles, tiles[support])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--library", default="default")
    parser.add_argument("--margin", type=float, action="append")
    parser.add_argument("--shots", type=int, default=3)
    parser.add_argument("--tasks", type=int, default=200)
    arguments = parser.parse_args()

    table, tiles = defects(arguments.folder)
    labels, extractor = np.array(table.labels), libfs.FeatureExtractor(arguments.library)
    tasks = list(draw(labels, tiles, arguments.shots, arguments.tasks))
    head = libfs.heads.make("auto", blocks=extractor.blocks, calibrate=False)

    def scores_on(images: object) -> np.ndarray:
        features = extractor.transform(images)
        answers = (head.fit(features[support], labels[support]).predict(features[test]) for support, test in tasks)
        return np.array(
            [100 * balanced_accuracy_score(labels[test], found) for (_, test), found in zip(tasks, answers)]
        )

    scores = {"whole image": scores_on(table.images)}
    for margin in arguments.margin or MARGINS:
        crops = [row_image(table, row, margin=margin) for row in range(len(table))]
        scores[f"box, margin {margin:.0%}"] = scores_on(crops)
    whole = scores["whole image"]
    rows = [[name, f"{Estimate.of(x)}", f"{Estimate.of(x - whole):+}"] for name, x in scores.items()]
    publish(["input", "balanced accuracy", "against the whole image"], rows)


if __name__ == "__main__":
    main()
