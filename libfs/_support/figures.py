"""Drawing to a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from libfs._support.atomic import atomic_write
from libfs.errors import LibfsError


def plot_format(path: str | os.PathLike[str]) -> str:
    if (kind := Path(path).suffix.lower()[1:]) not in ("png", "svg", "pdf"):
        raise LibfsError(f"cannot draw to {path}: its name must end in .png, .svg or .pdf.")
    return kind


@contextmanager
def drawing(path: str | os.PathLike[str], width: float, height: float) -> Iterator[Figure]:
    """A figure that is saved when the block ends. Names on it stay text, dollar signs included."""
    style = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
    with matplotlib.rc_context(style):  # type: ignore[arg-type]
        figure = Figure((width, height), dpi=110, layout="constrained")
        yield figure
        with atomic_write(path) as file:
            figure.savefig(file, format=plot_format(path))
