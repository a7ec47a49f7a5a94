"""Drawing to a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib.figure import Figure
from matplotlib.text import Text

from libfs._support.outputs import write_output
from libfs._support.plot_files import CREATOR, DPI, PLOT, plot_format

_LARGEST_FONT = 9


@contextmanager
def drawing(path: str | os.PathLike[str], width: float, height: float) -> Iterator[Figure]:
    """A figure of that many inches, which is saved when the block ends. Names on it stay text, dollar signs too."""
    file_format = plot_format(path)
    with write_output(path, PLOT) as file:
        figure = Figure((width, height), dpi=DPI, layout="constrained")
        yield figure
        _apply_style(figure)
        figure.savefig(file, format=file_format, metadata={"Creator": CREATOR})


def _apply_style(figure: Figure) -> None:
    """Part by part, because Matplotlib's settings are shared with every other thread, even inside `rc_context`."""
    for axes in figure.axes:
        for side in ("top", "right"):
            axes.spines[side].set_visible(False)
    for text in figure.findobj(Text):
        text.set_parse_math(False)
        text.set_fontsize(min(float(text.get_fontsize()), _LARGEST_FONT))
