"""A folder as a source: each image's label is its folder's path below the source."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from libfs.data.folder_names import UNLABELLED_FOLDERS, is_system_folder, label_for
from libfs.data.label_files import LabelFileOptions, read_label_file
from libfs.data.labels import clean_label
from libfs.data.table import NO_LABEL, ImageTable, Source
from libfs.data.tally import list_counts
from libfs.errors import LibfsError
from libfs.extractors.decoding import EXTENSIONS, looks_like_image

_METADATA_FILES = ("metadata.csv", "metadata.jsonl")
_CLUTTER_FILES = {"thumbs.db", "desktop.ini", "icon\r"}
# Most of these are TIFF files, whose first image is a thumbnail.
_CAMERA_RAW = {".dng", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".sr2", ".orf", ".pef", ".raf", ".rw2", ".srw", ".3fr"}


def has_image_extension(path: str | os.PathLike[str]) -> bool:
    return os.path.splitext(path)[1].lower() in EXTENSIONS


def is_image_file(path: str | os.PathLike[str]) -> bool:
    """By its extension, or else by its first bytes."""
    if has_image_extension(path):
        return True
    if os.path.splitext(path)[1].lower() in _CAMERA_RAW or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return looks_like_image(file.read(64))
    except OSError:
        return False


def read_folder(folder: Path, options: LabelFileOptions | None = None) -> ImageTable:
    """The images in sorted order. The source's `left_out` counts whatever else is there."""
    left_out: Counter[str] = Counter()
    found = list(_walk(str(folder), NO_LABEL, frozenset(), left_out))
    if not found:
        others = list_counts(left_out) or "no files"
        raise LibfsError(
            f"no images in {folder} or below it; found {others}. Expected JPEG, PNG, TIFF, WebP, HEIC or other "
            "image files, in one subfolder per class where they are labelled."
        )
    source = Source(str(folder), "folder", left_out=left_out)
    labels = [label for _, label in found]
    if any(name in labels for name in UNLABELLED_FOLDERS) and NO_LABEL not in labels:
        source = replace(source, kind="partly labelled folder")
    table = ImageTable.of(source, [path for path, _ in found], [_class_of(label) for label in labels])
    metadata = next((folder / name for name in _METADATA_FILES if (folder / name).is_file()), None)
    return _with_metadata(table, metadata, options or LabelFileOptions()) if metadata else table


def _walk(folder: str, route: str, ancestors: frozenset[str], left_out: Counter[str]) -> Iterator[tuple[str, str]]:
    """Each image with the route to its folder. Links to folders are followed, unless they lead back up."""
    real = os.path.realpath(folder)
    if any(Path(ancestor).is_relative_to(real) for ancestor in ancestors):
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        if not ancestors:
            raise
        left_out[f"the folder {folder}, which cannot be read: {error.strerror}"] += 1
        return
    images, others = 0, 0
    for entry in entries:
        if entry.name.startswith(".") and not entry.name.endswith(".icloud"):
            continue
        if _is_folder(entry) and is_system_folder(entry.name):
            left_out[f"system folders named {entry.name}"] += 1
        elif _is_folder(entry):
            images += 1  # the subfolder speaks for itself
            yield from _walk(entry.path, f"{route}/{entry.name}".lstrip("/"), ancestors | {real}, left_out)
        elif is_image_file(entry.path):
            images += 1
            yield entry.path, route
        elif entry.name.lower() not in _CLUTTER_FILES and (route or entry.name not in _METADATA_FILES):
            others += 1
            left_out[_kind_of(entry.name)] += 1
    if route and others and not images:
        left_out[f"the folder {folder}, which has no image that libfs reads"] += 1


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link into a folder that may not be entered
        return False


def _kind_of(name: str) -> str:
    extension = os.path.splitext(name)[1].lower()
    if extension == ".icloud":
        return ".icloud files that iCloud has not downloaded"
    return f"{extension} files" if extension else "files without an extension"


@lru_cache(maxsize=8192)
def _class_of(route: str) -> str:
    if route in (NO_LABEL, *UNLABELLED_FOLDERS):
        return NO_LABEL
    return "/".join(label_for(clean_label(name) or name) for name in route.split("/"))


def _with_metadata(table: ImageTable, path: Path, options: LabelFileOptions) -> ImageTable:
    """The folder's images with the labels and columns of its metadata file, unless class folders contradict it."""
    (source,) = table.sources
    has_class_folders = len(set(table.labels) - {NO_LABEL}) > 1 and options.label_column is None
    try:
        listed = read_label_file(path, options)
    except LibfsError as error:
        source.left_out[f"{path.name}, which is no list of labels"] += 1
        return table if has_class_folders else replace(table, sources=(replace(source, label_problem=str(error)),))
    if listed.boxes:
        source.left_out[f"the boxes in {path.name}, which are read if it is given as the source"] += len(listed)
        problem = f"{path} labels boxes, not whole images. Give that file as the source."
        return table if has_class_folders else replace(table, sources=(replace(source, label_problem=problem),))
    rows_by_path = {os.path.abspath(image): row for row, image in enumerate(listed.images)}
    rows = [rows_by_path.get(os.path.abspath(image)) for image in table.images]

    def aligned(values: list[str]) -> list[str]:
        return ["" if row is None else values[row] for row in rows]

    labels = aligned(listed.labels)
    table = replace(table, columns={name: aligned(values) for name, values in listed.columns.items()})
    source.left_out.update(listed.sources[0].left_out)
    if absent := len(listed) - len(set(rows) - {None}):
        source.left_out[f"rows of {path.name} whose image is not there"] += absent
    if not has_class_folders:
        (file,) = listed.sources
        source = replace(source, kind="partly labelled folder", label_problem=file.label_problem or file.image_problem)
        source = replace(source, tag_columns=file.tag_columns, unused_columns=file.unused_columns)
        return replace(table, labels=labels, sources=(source,))
    # Numbers or other names for the folders' classes say the same as the folders do.
    pairs = {pair for pair in zip(table.labels, labels) if pair[1] != NO_LABEL}
    if len(pairs) == len({folder for folder, _ in pairs}) == len({label for _, label in pairs}):
        return table
    problem = (
        f"the subfolders of {source.name} and its {path.name} give different classes. To use the file, give it as "
        "the source or name its column with --label-column. To use the subfolders, move the file away."
    )
    return replace(table, sources=(replace(source, label_problem=problem),))
