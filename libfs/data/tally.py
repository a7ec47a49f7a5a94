"""What became of a call's images."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from libfs.errors import LibfsWarning


def warn(message: str) -> None:
    """Where a message goes if nobody asked for it elsewhere."""
    warnings.warn(message, LibfsWarning, stacklevel=2)


def list_counts(counts: Counter[str]) -> str:
    """Such as ".dng files (12), hidden files (1)"."""
    return ", ".join(f"{kind} ({count:,})" for kind, count in counts.most_common())


@dataclass
class Tally:
    """Counts what became of the images. With a tally, unreadable images are skipped; without one, they raise.

    Parameters
    ----------
    report : callable, optional
        Is given a message for each thing that is left out. By default it issues a `LibfsWarning`.

    Attributes
    ----------
    computed, reused : int
        How many images went through the backbones, and how many had stored features.
    skipped : list of str
        The images that could not be used.
    left_out : collections.Counter
        What else the sources held, by kind, such as ``{".dng files": 12}``.

    Examples
    --------
    >>> tally = libfs.Tally(report=print)
    >>> model = libfs.FewShotClassifier().fit("labelled/")
    >>> records = list(model.classify(["unsorted/0.png", "gone.png"], tally=tally))
    Skipped gone.png: No such file or directory.
    >>> tally.skipped
    ['gone.png']
    """

    report: Callable[[str], None] = warn
    computed: int = 0
    reused: int = 0
    skipped: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    def skip(self, place: str, reason: str) -> None:
        """Count and report the image at `place`."""
        self.skipped.append(place)
        self.report(f"Skipped {place}: {reason}.")


def silent_tally() -> Tally:
    """For passes whose unreadable images another pass reports."""
    return Tally(report=lambda _message: None)
