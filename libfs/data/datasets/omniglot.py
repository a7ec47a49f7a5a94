"""Omniglot's reader and splits. A class is a character, labelled `Alphabet/characterNN`."""

from collections.abc import Iterable
from pathlib import Path

from libfs.data.datasets.class_lists import OMNIGLOT_VAL, VINYALS_TEST, VINYALS_TEST_CHARACTERS, VINYALS_VAL
from libfs.data.datasets.image_files import read_class_folders
from libfs.data.datasets.splits import ImagesByClass, held_out_splits, subset


def read_omniglot(folder: Path) -> ImagesByClass:
    return _read_background(folder) | _read_evaluation(folder)


def _read_background(folder: Path) -> ImagesByClass:
    return _read_half(folder / "images_background")


def _read_evaluation(folder: Path) -> ImagesByClass:
    return _read_half(folder / "images_evaluation")


def _read_half(folder: Path) -> ImagesByClass:
    """The halves are separate downloads, and many users have only one."""
    return read_class_folders(folder, depth=2) if folder.is_dir() else {}


def _is_in(alphabets: Iterable[str], label: str) -> bool:
    """A folder may add a note to the alphabet's name, as in `Mkhedruli_(Georgian)`."""
    return any(label.startswith((f"{alphabet}/", f"{alphabet}_(")) for alphabet in alphabets)


SPLITS = {
    "train": subset(_read_background, lambda label: not _is_in(OMNIGLOT_VAL, label), count=883),
    "val": subset(_read_background, lambda label: _is_in(OMNIGLOT_VAL, label), count=81),
    "test": subset(_read_evaluation, count=659),
    **held_out_splits(
        read_omniglot,
        lambda label: _is_in(VINYALS_VAL, label),
        lambda label: _is_in(VINYALS_TEST, label) or label in VINYALS_TEST_CHARACTERS,
        counts=(1028, 172, 423),
        prefix="vinyals-",
    ),
    "background": subset(_read_background, count=964),
    "evaluation": subset(_read_evaluation, count=659),
}
