"""MegaDetector's results as a sheet, with a row for each animal that it is confident of."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from libfs.data.label_files.sheet import Sheet, explaining_faults
from libfs.errors import LibfsError

ROW_WORD = "detection"
_HEADER = ["path", "label", "left", "top", "width", "height"]
# For a file that states none. The detector itself writes nearly everything down to 0.005.
_USUAL_THRESHOLD = 0.2
_ANIMAL = "animal"


def is_megadetector(document: Any) -> bool:
    has_images = isinstance(document, dict) and isinstance(document.get("images"), list)
    return has_images and "detection_categories" in document


def numbered_detections(document: dict[str, Any]) -> Iterator[tuple[int, tuple[dict[str, Any], dict[str, Any]]]]:
    """Each detection's number in the file, with its image and itself."""
    pairs = ((image, detection) for image in document["images"] for detection in image.get("detections") or ())
    return enumerate(pairs, 1)


def read_megadetector(path: Path, document: dict[str, Any]) -> Sheet:
    sheet = Sheet(str(path), path.parent, _HEADER, [], row_word=ROW_WORD, boxes_in_shares=True)
    sheet.label_problem = (
        f"{path} holds a detector's boxes, which have no labels. Label some with `libfs label` or `libfs suggest`."
    )
    with explaining_faults(path, "MegaDetector"):
        _add_rows(sheet, document)
    return sheet


def _add_rows(sheet: Sheet, document: dict[str, Any]) -> None:
    """People and vehicles are left out, since a model of species would give each of them a species."""
    categories = document["detection_categories"]
    finds_animals = _ANIMAL in categories.values()
    threshold = _threshold_of(document)
    for number, (image, detection) in numbered_detections(document):
        category, box = categories.get(str(detection["category"]), detection["category"]), detection["bbox"]
        if not isinstance(box, list) or len(box) != 4:
            raise LibfsError(f"{sheet.name}, detection {number} has the bbox {box!r}, not [x, y, width, height].")
        if float(detection["conf"]) < threshold:
            sheet.left_out[f"detections with a confidence below {threshold:g}"] += 1
        elif finds_animals and category != _ANIMAL:
            sheet.left_out[f"detections of the category {category}"] += 1
        else:
            sheet.rows.append((number, [str(image["file"]), "", *map(str, box)]))
    for image in document["images"]:
        if not image.get("detections"):
            sheet.left_out["images that the detector failed on" if image.get("failure") else "empty images"] += 1


def _threshold_of(document: dict[str, Any]) -> float:
    detector = (document.get("info") or {}).get("detector_metadata") or {}
    stated = detector.get("typical_detection_threshold")
    return _USUAL_THRESHOLD if stated is None else float(stated)
