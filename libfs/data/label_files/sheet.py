"""What every format of label file is turned into: a header, and rows of cells."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from libfs.errors import LibfsError

Row = tuple[int, list[Any]]  # a line's number, and its cells


@dataclass
class Sheet:
    """Paths start from `folder`. `guessed_encoding` is set for a text file that is not Unicode."""

    name: str
    folder: Path
    header: list[str]
    rows: list[Row]
    guessed_encoding: str = ""
    left_out: Counter[str] = field(default_factory=Counter)
    row_word: str = "line"  # what the rows' numbers count
    label_problem: str = ""
    boxes_in_shares: bool | None = None  # None where only the numbers can tell
    stated_sizes: dict[int, tuple[float, float]] = field(default_factory=dict)  # of the images, by row number


@contextmanager
def explaining_faults(path: Path, format_name: str) -> Iterator[None]:
    """For reading a JSON document, any entry of which may be missing or of another type."""
    try:
        yield
    except LibfsError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else str(error)
        raise LibfsError(f"{path} looks like a {format_name} file, but {cause}.") from error
