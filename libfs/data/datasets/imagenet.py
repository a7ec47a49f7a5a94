"""mini- and tiered-ImageNet, whose copies bring each split as a list or as a folder."""

import csv
import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from libfs._support.spreadsheets import read_text
from libfs.data.datasets.class_lists import MINI_IMAGENET
from libfs.data.datasets.image_files import read_class_folders, require_files
from libfs.data.datasets.splits import ImagesByClass, Reader, by_class, subset
from libfs.data.folders import read_folder
from libfs.errors import LibfsError

_TIERED_COUNTS = {"train": 351, "val": 97, "test": 160}
MARKERS = tuple(split + suffix for split in _TIERED_COUNTS for suffix in (".csv", ".json", ""))


def pooled(splits: Mapping[str, Reader]) -> Reader:
    return lambda folder: {name: images for read in splits.values() for name, images in read(folder).items()}


def _read_mini(split: str, folder: Path) -> ImagesByClass:
    classes = _read_split(split, folder)
    lacking, foreign = sorted(MINI_IMAGENET[split] - classes.keys()), sorted(classes.keys() - MINI_IMAGENET[split])
    if lacking or foreign:
        raise LibfsError(
            f"its {split} classes are not Ravi and Larochelle's: {len(lacking)} missing and {len(foreign)} extra, "
            f"such as {(lacking or foreign)[0]}."
        )
    return classes


def _read_split(split: str, folder: Path) -> ImagesByClass:
    """A list comes before a folder, since ILSVRC's own train/ and val/ may lie beside it."""
    if (table := folder / f"{split}.csv").is_file():
        return _read_table(table)
    if (specification := folder / f"{split}.json").is_file():
        roots = [Path(root) for root in json.loads(read_text(specification)[0])["class_roots"]]
        return {root.name: read_folder(_class_folder(specification, root)).images for root in roots}
    if (folder / split).is_dir():
        return read_class_folders(folder / split)
    raise LibfsError(f"it has no {split}.csv, {split}.json or {split}/.")


def _read_table(table: Path) -> ImagesByClass:
    rows = csv.DictReader(read_text(table)[0].splitlines())
    columns = set(rows.fieldnames or ())
    numbered = columns >= {"filename", "label"}
    if not numbered and not columns >= {"class_name", "image_name"}:
        raise LibfsError(f"{table} has neither the columns filename,label nor class_name,image_name.")
    file_column, class_column = ("filename", "label") if numbered else ("image_name", "class_name")
    files: dict[str, list[str]] = {}
    for row in rows:
        files.setdefault(row[class_column], []).append(row[file_column])
    paths = [path for wnid, names in files.items() for path in _locate(table, wnid, names, numbered=numbered)]
    return by_class(paths, [wnid for wnid, names in files.items() for _ in names])


def _locate(table: Path, wnid: str, names: list[str], *, numbered: bool) -> list[str]:
    """Ravi and Larochelle's `numbered` names end in a position, from 1, among the class's ILSVRC files."""
    folder = table.parent / "images"
    if not any((folder / name).is_file() for name in names):
        folder = _class_folder(table, Path(wnid))
    if numbered and not any((folder / name).is_file() for name in names):
        originals = sorted(folder.glob(f"{wnid}_*"), key=lambda path: int(path.stem.rpartition("_")[2]))
        positions = [int(Path(name).stem[-5:]) for name in names]
        if wrong := [position for position in positions if not 1 <= position <= len(originals)]:
            raise LibfsError(f"{table} asks for image {wrong[0]} of {folder}, which has {len(originals)}.")
        return [str(originals[position - 1]) for position in positions]
    paths = [str(folder / name) for name in names]
    require_files(paths)
    return paths


def _class_folder(listing: Path, root: Path) -> Path:
    """Lists carry the paths of the machine that wrote them, so the usual places beside the list count too."""
    home = listing.parent
    places = [home / root, *(home / parent / root.name for parent in ("", "images", listing.stem, "train"))]
    if found := next(filter(Path.is_dir, places), None):
        return found
    raise LibfsError(f"{listing} lists the class {root.name}, but its images are not in {home}.")


MINI_SPLITS: dict[str, Reader] = {split: partial(_read_mini, split) for split in MINI_IMAGENET}
TIERED_SPLITS = {split: subset(partial(_read_split, split), count=count) for split, count in _TIERED_COUNTS.items()}
