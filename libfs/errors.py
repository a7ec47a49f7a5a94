"""The errors and warnings that libfs raises about its input."""

from collections.abc import Iterable
from difflib import get_close_matches


class LibfsError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback."""


class UnreadableImageError(LibfsError):
    """An image that cannot be opened or decoded."""


class LibfsWarning(UserWarning):
    """Something that libfs worked around, and that the user should know of."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> LibfsError:
    known = list(known)
    close = get_close_matches(name, known, n=1)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    return LibfsError(f"unknown {kind} '{name}'.{hint} Choose from: {', '.join(known)}.")
