"""Keeping to the classes that `--classes` names."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from libfs._support.spreadsheets import read_text
from libfs.data.labels import clean_label
from libfs.errors import LibfsError

ClassNames = str | os.PathLike[str] | Sequence[Any]


def select_rows(labels: Sequence[str], classes: ClassNames) -> list[int]:
    """The rows whose class, or one of its parent folders, is named."""
    origin = "`classes`"
    if isinstance(classes, str | os.PathLike):
        origin, classes = str(classes), read_text(Path(classes))[0].splitlines()
    known, chosen = set(labels), set()
    for line, entry in enumerate(classes, 1):
        typed = clean_label(str(entry))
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
