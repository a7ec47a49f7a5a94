"""A COCO file as a sheet, with a row for each annotation."""

from pathlib import Path
from typing import Any

from libfs.data.label_files.sheet import Sheet, explaining_faults
from libfs.errors import LibfsError

_HEADER = ["path", "label", "left", "top", "width", "height"]
_NO_BOX = [""] * 4


def is_coco(document: Any) -> bool:
    has_images = isinstance(document, dict) and isinstance(document.get("images"), list)
    return has_images and bool({"annotations", "categories"} & document.keys())


def read_coco(path: Path, document: dict[str, Any]) -> Sheet:
    """An annotation without a box labels the whole image, as in the camera-trap dialect of the format."""
    is_beside_the_images = path.absolute().parent.name == "annotations"
    folder = path.absolute().parent.parent if is_beside_the_images else path.parent
    sheet = Sheet(str(path), folder, _HEADER, [], row_word="annotation", boxes_in_shares=False)
    with explaining_faults(path, "COCO"):
        _add_rows(sheet, document)
    return sheet


def _add_rows(sheet: Sheet, document: dict[str, Any]) -> None:
    images = _by_id(sheet, document["images"], "images")
    categories = _by_id(sheet, document.get("categories") or [], "categories")
    annotations = document.get("annotations") or []
    if not annotations:
        sheet.row_word = "image"
        sheet.rows = [(number, [str(image["file_name"]), ""]) for number, image in enumerate(images.values(), 1)]
        return
    for number, annotation in enumerate(annotations, 1):
        place = f"{sheet.name}, annotation {number}"
        image, category = images.get(str(annotation["image_id"])), categories.get(str(annotation["category_id"]))
        if image is None or category is None:
            key = "image_id" if image is None else "category_id"
            raise LibfsError(f"{place} has the {key} {annotation[key]!r}, which the file does not list.")
        box = annotation.get("bbox") or _NO_BOX
        if not isinstance(box, list) or len(box) != 4:
            raise LibfsError(f"{place} has the bbox {box!r}, not [x, y, width, height].")
        if annotation.get("iscrowd") in (1, "1"):
            sheet.left_out["boxes around crowds"] += 1
            continue
        label = "" if category["name"] is None else str(category["name"])
        sheet.rows.append((number, [str(image["file_name"]), label, *map(str, box)]))
        size = (float(image.get("width") or 0), float(image.get("height") or 0))
        if min(size) > 0:
            sheet.stated_sizes[number] = size
    if bare := len(images.keys() - {str(annotation["image_id"]) for annotation in annotations}):
        sheet.left_out["images with no annotation"] += bare


def _by_id(sheet: Sheet, entries: list[dict[str, Any]], kind: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if found.setdefault(str(entry["id"]), entry) != entry:
            raise LibfsError(f"{sheet.name} lists two {kind} with the id {entry['id']!r}.")
    return found
