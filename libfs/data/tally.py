"""What became of a call's images."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

from libfs.errors import LibfsWarning


def _warn(message: str) -> None:
    warnings.warn(message, LibfsWarning, stacklevel=1)


@dataclass
class Tally:
    """Counts what became of the images. With a tally, unreadable images are skipped and reported."""

    report: Callable[[str], None] = _warn
    computed: int = 0
    reused: int = 0
    skipped: list[str] = field(default_factory=list)

    def skip(self, place: str, reason: str) -> None:
        self.skipped.append(place)
        self.report(f"Skipped {place}: {reason}.")
