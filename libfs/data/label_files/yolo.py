"""A YOLO data set as a sheet: `labels/NAME.txt` has a line for each box in `images/NAME.jpg`."""

import os
from pathlib import Path
from typing import Any

from libfs._support.spreadsheets import read_text
from libfs.data.label_files.locating import Finder
from libfs.data.label_files.names import names_image
from libfs.data.label_files.sheet import Sheet
from libfs.errors import LibfsError

YAML_SUFFIXES = (".yaml", ".yml")
_HEADER = ["path", "label", "x_center", "y_center", "width", "height"]
_DESCRIPTIONS = ("data.yaml", "data.yml", "dataset.yaml")
_CLASS_LIST = "classes.txt"
_TRAINING_LABELS = ("labels/train", "train/labels", "labels")
# From `labels/val` or `val/labels` up to the data set's own folder, both included.
_LEVELS = 3


def is_yolo_folder(folder: Path) -> bool:
    """Whether it is a data set's own folder, or one of its folders of labels."""
    return _labels_in(folder) is not None


def read_yolo(path: Path, encoding: str | None) -> Sheet:
    """`path` is a YAML file or a folder. A whole data set stands for its training split."""
    if path.is_dir():
        labels = _labels_in(path)
        description = _description_near(path, encoding)
    else:
        description = _read_description(path, encoding)
        labels = _training_labels(path.parent, description) or _labels_in(path.parent)
    if labels is None or (images := _sibling(labels, "labels", "images")) is None:
        raise LibfsError(f"{path} has no folders images/ and labels/ beside it, as a YOLO data set has.")
    sheet = Sheet(str(path), Path(), _HEADER, [], row_word="box", boxes_in_shares=True)
    if "train" in labels.parts[-2:] and not path.absolute().is_relative_to(labels.absolute().parent / "train"):
        _note_other_splits(sheet, labels, path)
    names, finder = _class_names(description, labels, encoding), Finder()
    boxed = set()
    for file in sorted(labels.rglob("*.txt")):
        if file.name != _CLASS_LIST and not file.name.startswith("."):
            stem = file.relative_to(labels).with_suffix("").as_posix()
            image = finder.find(images, stem) or str(images / stem)
            for cells in _boxes_in(file, names, "kpt_shape" in description, encoding):
                sheet.rows.append((len(sheet.rows) + 1, [image, *cells]))
                boxed.add(image)
    if bare := sum(names_image(name) and name not in boxed for name in map(str, images.rglob("[!.]*"))):
        sheet.left_out["images with no box"] += bare
    return sheet


def _labels_in(folder: Path) -> Path | None:
    for labels in (*(folder / name for name in _TRAINING_LABELS), folder):
        images = _sibling(labels, "labels", "images")
        if images and labels.is_dir() and images.is_dir() and _holds_only_labels(labels):
            return labels
    return None


def _holds_only_labels(folder: Path) -> bool:
    """A class may be called `labels` too, but then its folder holds images."""
    names = os.listdir(folder)
    return any(name.endswith(".txt") for name in names) and not any(map(names_image, names))


def _sibling(folder: Path, own_name: str, other_name: str) -> Path | None:
    """The folder with `other_name` in place of `own_name`, which is its own name or its parent's."""
    if folder.name == own_name:
        return folder.with_name(other_name)
    if folder.parent.name == own_name:
        return folder.parent.with_name(other_name) / folder.name
    return None


def _training_labels(folder: Path, description: dict[str, Any]) -> Path | None:
    """Where `train` leads. Exports often spell it for another machine, or with a `../` too many."""
    train, root = description.get("train"), description.get("path")
    if not isinstance(train, str):
        return None
    places = [folder / root / train] if isinstance(root, str) else []
    places += [folder / train.removeprefix("../"), folder / train]
    found = (_sibling(place, "images", "labels") for place in places if place.is_dir())
    return next((labels for labels in found if labels and labels.is_dir()), None)


def _note_other_splits(sheet: Sheet, labels: Path, given: Path) -> None:
    pattern, root = ("*", labels.parent) if labels.name == "train" else ("*/labels", labels.parent.parent)
    for other in sorted(root.glob(pattern)):
        if other.is_dir() and other != labels and (count := sum(1 for _ in other.glob("*.txt"))):
            sheet.left_out[f"images of another split, which is read if {other} is given in place of {given}"] += count


def _description_near(folder: Path, encoding: str | None) -> dict[str, Any]:
    places = [folder.absolute(), *folder.absolute().parents][:_LEVELS]
    found = (place / name for place in places for name in _DESCRIPTIONS if (place / name).is_file())
    return next((_read_description(path, encoding) for path in found), {})


def _read_description(path: Path, encoding: str | None) -> dict[str, Any]:
    import yaml

    try:  # this loader makes nothing but text, lists and mappings, so that a class may be called `no` or `007`
        description = yaml.load(read_text(path, encoding)[0], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise LibfsError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    names = description.get("names") if isinstance(description, dict) else None
    listed = list(names.values()) if isinstance(names, dict) else names
    if not isinstance(listed, list) or not all(isinstance(name, str) for name in listed):
        raise LibfsError(f"{path} has no `names` that list the classes, as the data.yaml of a YOLO data set has.")
    return dict(description)


def _class_names(description: dict[str, Any], labels: Path, encoding: str | None) -> dict[str, str] | None:
    """By number. Without any, the numbers are the labels."""
    names = description.get("names")
    lists = [place / _CLASS_LIST for place in (labels, *labels.parents)[:_LEVELS] if (place / _CLASS_LIST).is_file()]
    if names is None and lists:
        names = read_text(lists[0], encoding)[0].strip().splitlines()
    return {str(number): name for number, name in enumerate(names)} if isinstance(names, list) else names


def _boxes_in(file: Path, names: dict[str, str] | None, has_keypoints: bool, encoding: str | None) -> list[list[str]]:
    """The label, centre and size from each line. An outline gives the box around it."""
    boxes = []
    text = read_text(file, encoding)[0] if file.stat().st_size else ""
    for line, words in enumerate(map(str.split, text.splitlines()), 1):
        if not words:
            continue
        try:
            number, *values = map(float, words)
        except ValueError:
            number, values = 0.0, []
        if len(values) >= 6 and len(values) % 2 == 0 and not has_keypoints:
            xs, ys = values[::2], values[1::2]
            values = [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]
        if len(values) not in (4, 5) and not (has_keypoints and len(values) > 4):
            raise LibfsError(
                f"{file}, line {line} is not `class x_centre y_centre width height`: {' '.join(words[:9])}"
            )
        if not all(abs(value) < 2 for value in values[:4]):
            raise LibfsError(f"{file}, line {line}: a YOLO box is in shares of the image, from 0 to 1, not in pixels.")
        if not number.is_integer() or (names is not None and f"{number:.0f}" not in names):
            raise LibfsError(f"{file}, line {line} has the class {words[0]}, which the data set does not name.")
        label = f"{number:.0f}"
        boxes.append([label if names is None else names[label], *map(str, values[:4])])
    return boxes
