"""Classes whose names are so alike that they are probably one."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

from libfs._support.spreadsheets import plain_name
from libfs.data.labels import clean_label

_LEAST_LENGTH_FOR_A_TYPO = 4


class Twins(NamedTuple):
    first: str
    second: str
    cause: str


def find_twins(names: Iterable[str]) -> list[Twins]:
    """Each pair once, with the likeliest cause."""
    names = list(names)
    found: dict[tuple[str, str], str] = {}
    for cause, forms_of in _CAUSES:
        by_form = defaultdict(list)
        for name in names:
            for form in set(forms_of(name)):
                by_form[form].append(name)
        for alike in by_form.values():
            for pair in combinations(alike, 2):
                found.setdefault(pair, cause)
    return [Twins(*pair, cause) for pair, cause in found.items()]


def _as_number(name: str) -> Iterator[str]:
    if match := re.fullmatch(r"0*(\d+)([.,]0+)?", name):
        yield match[1]


def _without_accents(name: str) -> Iterator[str]:
    letters = unicodedata.normalize("NFKD", plain_name(name))
    yield "".join(letter for letter in letters if not unicodedata.combining(letter))


def _with_a_letter_dropped(name: str) -> Iterator[str]:
    """Two names share one of these if a letter was added, lost, changed or swapped. Codes differ so on purpose."""
    parent, _, last = name.lower().rpartition("/")
    for word in re.finditer(rf"[^\W\d_]{{{_LEAST_LENGTH_FOR_A_TYPO},}}", last):
        yield f"{parent}/{last}"
        if len(word[0]) > _LEAST_LENGTH_FOR_A_TYPO:
            yield from (f"{parent}/{last[:place]}{last[place + 1 :]}" for place in range(word.start() + 1, word.end()))


_CAUSES: list[tuple[str, Callable[[str], Iterable[str]]]] = [
    ("one has invisible characters", lambda name: [clean_label(name)]),
    ("a spreadsheet may have dropped leading zeros", _as_number),
    ("they differ only in case, spaces or punctuation", lambda name: [plain_name(name)]),
    ("they differ only in accents", _without_accents),
    ("one may be a typing slip or a plural", _with_a_letter_dropped),
]
