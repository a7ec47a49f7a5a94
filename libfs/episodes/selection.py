"""Keeping to the classes that `--classes` names."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from libfs._support.spreadsheets import read_text
from libfs.data.inputs import Source, read_source
from libfs.errors import LibfsError

ClassNames = str | os.PathLike[str] | Sequence[Any]


def select_source(source: str | os.PathLike[str] | Source, classes: ClassNames | None) -> Source:
    opened = read_source(source).labelled()
    return opened if classes is None else opened.take(select_rows(opened.labels, classes))


def select_rows(labels: Sequence[str], classes: ClassNames) -> list[int]:
    """The rows whose class, or one of its parent folders, is named."""
    origin = "`classes`"
    if isinstance(classes, str | os.PathLike):
        origin, classes = str(classes), read_text(Path(classes)).splitlines()
    known, chosen = set(labels), set()
    for line, entry in enumerate(classes, 1):
        typed = unicodedata.normalize("NFC", str(entry)).strip()
        if name := typed if typed in known else typed.strip('"').replace("\\", "/").removeprefix("./").rstrip("/"):
            members = {label for label in known if f"{label}/".startswith(f"{name}/")}
            if not members:
                raise LibfsError(
                    f"{origin}, line {line}: there is no class or parent folder '{name}'. "
                    f"Classes look like '{min(known)}'."
                )
            chosen |= members
    if not chosen:
        raise LibfsError(f"{origin} names no class.")
    return [row for row, label in enumerate(labels) if label in chosen]
