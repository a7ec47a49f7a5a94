"""Rules that turn the reader of a whole data set into readers of its class splits."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from libfs.data.images import ImageInput
from libfs.errors import LibfsError

ImagesByClass = dict[str, list[ImageInput]]
Reader = Callable[[Path], ImagesByClass]
ClassTest = Callable[[str], bool]

_META_DATASET_SEED = 22


def by_class(images: Iterable[ImageInput], labels: Iterable[str]) -> ImagesByClass:
    classes: ImagesByClass = {}
    for image, label in zip(images, labels, strict=True):
        classes.setdefault(label, []).append(image)
    return classes


def subset(read: Reader, keep: ClassTest = lambda name: True, *, count: int) -> Reader:
    """The classes that pass `keep`, which must number `count`."""

    def read_subset(folder: Path) -> ImagesByClass:
        classes = {name: images for name, images in read(folder).items() if keep(name)}
        if len(classes) != count:
            raise LibfsError(f"the split has {count} classes, but this copy gives {len(classes)}.")
        return classes

    return read_subset


def held_out_splits(
    read: Reader, is_val: ClassTest, is_test: ClassTest, *, counts: tuple[int, int, int], prefix: str = ""
) -> dict[str, Reader]:
    """Splits in which every class that is not held out trains."""
    rules = {"train": lambda name: not is_val(name) and not is_test(name), "val": is_val, "test": is_test}
    return {prefix + split: subset(read, keep, count=count) for (split, keep), count in zip(rules.items(), counts)}


def seeded_splits(read: Reader, *, train: int, val: int, test: int) -> dict[str, Reader]:
    """Meta-Dataset's splits (Triantafillou et al., ICLR 2020)."""

    def read_split(chosen: str, folder: Path) -> ImagesByClass:
        random = np.random.RandomState(_META_DATASET_SEED)
        order = random.permutation(train + val + test)
        rest = random.permutation(order[:-test])
        positions = {"train": rest[:train], "val": rest[train:], "test": order[-test:]}
        return _at_positions(read, len(order), positions[chosen].tolist(), folder)

    return {split: partial(read_split, split) for split in ("train", "val", "test")}


def chen_splits(read: Reader, *, total: int) -> dict[str, Reader]:
    """The splits of Chen et al., "A Closer Look at Few-shot Classification", ICLR 2019."""
    positions = {"chen-train": range(0, total, 2), "chen-val": range(1, total, 4), "chen-test": range(3, total, 4)}
    return {split: partial(_at_positions, read, total, chosen) for split, chosen in positions.items()}


def _at_positions(read: Reader, total: int, positions: Sequence[int], folder: Path) -> ImagesByClass:
    """Positions count along the sorted labels, so a reader must pad class numbers with zeros."""
    classes = read(folder)
    if len(classes) != total:
        raise LibfsError(
            f"the split is drawn from exactly {total} classes, and this copy's {len(classes)} would give another. "
            "Use a complete copy, or leave out the split."
        )
    names = sorted(classes)
    return {names[position]: classes[names[position]] for position in sorted(positions)}
