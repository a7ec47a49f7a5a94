"""Several labels per image: from the ways in which people write them to a sorted tuple of tags for each row."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from libfs.data import in_memory
from libfs.data.images import is_content_mark
from libfs.data.inputs import read_source
from libfs.data.labels import clean_label
from libfs.data.table import KNOWN_TAGS, NO_LABEL, USE_TAGS, ImageTable, Source, as_tuple
from libfs.data.tally import Tally, warn
from libfs.errors import LibfsError

# What a person types to say "no tag" where an empty cell means "not looked at yet".
NO_TAG = "-"


def read_tags(images: Any, labels: Any = None, *, tally: Tally | None = None) -> ImageTable:
    """As `read_source` followed by `with_tags`.

    `labels` may be lists of tags, joined texts, or a 0/1 matrix, whose tags are its columns' names or numbers.
    """
    if labels is None:
        return with_tags(read_source(images, tally=tally))
    titles = list(labels.columns) if in_memory.is_frame(labels) else None
    if hasattr(labels, "toarray"):
        labels = labels.toarray()
    if titles is None and not (in_memory.is_pixels(labels) and labels.ndim == 2):
        listed = [() if label == NO_LABEL else label for label in in_memory.read_labels(labels)]
        return with_tags(read_source(images, listed, tally=tally))
    rows = labels.tolist() if titles is None else np.asarray(labels).tolist()
    if not _is_matrix(list(map(tuple, rows)), least_width=1):
        raise LibfsError("a matrix of tags holds only 0 and 1, with a column for each tag. Or give lists of tags.")
    titles = titles or list(range(len(rows[0])))
    table = read_source(images, [_flagged(row, titles) for row in rows], tally=tally)
    return replace(table, sources=tuple(replace(source, tags=tuple(titles)) for source in table.sources))


def with_tags(table: ImageTable, *, quiet: bool = False) -> ImageTable:
    """The table with a sorted tuple of tags as each row's label.

    An image that has no tag gets the empty tuple, and one that is not labelled keeps "". Call `trusted` before this
    and `labelled` after it. `with_latest_labels` then joins the tags of an image that lies in several class folders.
    """
    labels, sources = list(table.labels), list(table.sources)
    for number, source in enumerate(table.sources):
        rows = np.flatnonzero(table.origins == number).tolist()
        if source.tags is None and not source.holds_predictions:
            tags, declared, notes = _tags_of(table.take(rows), source)
            for row, row_tags in zip(rows, tags):
                labels[row] = row_tags
            # A plain folder's problem lies between its subfolders and its metadata file, which tags do not settle.
            is_settled = source.kind != "folder" and any(row_tags != NO_LABEL for row_tags in tags)
            problem = "" if is_settled else source.label_problem
            sources[number] = replace(source, tags=declared, label_problem=problem)
            for note in () if quiet else notes:
                warn(f"{source.name}: {note}")
    return replace(table, labels=labels, sources=tuple(sources))


def tag_matrix(table: ImageTable, positions: Iterable[int] | None = None) -> tuple[list[Any], np.ndarray]:
    """The sorted tags of a table from `with_tags`, and whether each row at `positions` has each, [n, tags].

    A tag that has a column in a source is among them even if no image has it.
    """
    declared = {tag for source in table.sources for tag in source.tags or ()}
    names = _sorted(declared.union(*table.labels))
    column_of = {name: column for column, name in enumerate(names)}
    labels = table.labels if positions is None else [table.labels[position] for position in positions]
    matrix = np.zeros((len(labels), len(names)), bool)
    for row, tags in zip(matrix, labels):
        row[[column_of[tag] for tag in tags]] = True
    return list(names), matrix


def warn_of_joined_tags(labels: Iterable[Any]) -> None:
    """For a fit with one label per image: warn if the labels look like several tags each."""
    texts = sorted({label for label in labels if isinstance(label, str)})
    if found := _recurring_part(texts, "[;,|]"):
        part, first, second = found
        warn(f"'{part}' recurs in the labels '{first}' and '{second}', which count as two classes. {USE_TAGS}")


def _tags_of(table: ImageTable, source: Source) -> tuple[list[Any], tuple[Any, ...], list[str]]:
    """For the rows of one source: their tags, the tags that have a column, and what the user should be told."""
    if source.tag_columns is not None:
        tags = [known if known == NO_LABEL else _sorted(known) for known in table.columns[KNOWN_TAGS]]
        unused = ", ".join(source.unused_columns)
        return tags, source.tag_columns, [f"these columns are not taken as tags: {unused}."] if unused else []
    if source.kind == "list" and _is_matrix(table.labels, least_width=2):
        numbers = range(len(table.labels[0]))
        return [_flagged(row, numbers) for row in table.labels], tuple(numbers), []
    separator = _separator(table.labels, source)
    tags = [_split(label, separator, source) for label in table.labels]
    if source.kind != "label file":
        return tags, (), []
    tags, notes = _with_empty_cells_read(tags, table)
    return tags, (), notes


def _with_empty_cells_read(tags: list[Any], table: ImageTable) -> tuple[list[Any], list[str]]:
    """An empty cell means no tag, except where libfs left it to be filled in: in a suggestion or a doubtful answer."""
    if table.column("status") and any(table.cells("chosen")):
        return [() if status == "none" else row_tags for row_tags, status in zip(tags, table.cells("status"))], []
    is_handed_out = any(map(is_content_mark, table.cells("content"))) or any(table.cells("guess"))
    if tags.count(NO_LABEL) == len(tags) or (is_handed_out and not any(table.cells("confidence"))):
        return tags, []
    is_untagged = [row_tags == NO_LABEL and why != "doubtful" for row_tags, why in zip(tags, table.cells("reason"))]
    if not (count := sum(is_untagged)):
        return tags, []
    note = f"{count:,} images have an empty label, and count as having no tag. Remove any that nobody has looked at."
    return [() if untagged else row_tags for row_tags, untagged in zip(tags, is_untagged)], [note]


def _is_matrix(labels: Sequence[Any], least_width: int) -> bool:
    widths = {len(label) if isinstance(label, tuple) else 0 for label in labels}
    return len(widths) == 1 and min(widths) >= least_width and all(flag in (0, 1) for row in labels for flag in row)


def _flagged(flags: Sequence[Any], names: Iterable[Any]) -> tuple[Any, ...]:
    return _sorted([name for name, flag in zip(names, flags) if flag])


def _separator(labels: Sequence[Any], source: Source) -> str:
    """`;` or `|` if one occurs, so that a tag may hold a comma. Else the comma, unless the tags come singly anyway."""
    listed = [label for label in labels if isinstance(label, tuple) and label]
    singles = [] if source.kind == "list" else [tag for label in listed for tag in label]
    texts = sorted({text for text in (*labels, *singles) if isinstance(text, str)})
    examples = {mark: text for text in reversed(texts) for mark in ";|," if mark in text}  # the first text of each
    marks = [mark for mark in ";|" if mark in examples]
    if "," in examples:
        pieces = sorted({piece.strip() for text in texts for piece in re.split("[;|]", text)})
        if not (marks or listed) or _recurring_part(pieces, ","):
            marks.append(",")
    if len(marks) > 1:
        first, second = marks[:2]
        raise LibfsError(
            f"{source.name} joins tags with '{first}', as in '{examples[first]}', and with '{second}', as in "
            f"'{examples[second]}'. Use one separator throughout, and none of it within a tag."
        )
    return marks[0] if marks else ";"


def _split(label: Any, separator: str, source: Source) -> Any:
    if label == NO_LABEL:
        return label
    if isinstance(label, tuple) and source.kind == "list":
        return _sorted([tag for tag in label if tag != NO_LABEL])
    tags: list[Any] = []
    for part in as_tuple(label):
        tags += map(clean_label, part.split(separator)) if isinstance(part, str) else [part]
    return _sorted([tag for tag in tags if tag not in (NO_LABEL, NO_TAG)])


def _sorted(tags: Collection[Any]) -> tuple[Any, ...]:
    if len({isinstance(tag, str) for tag in tags}) > 1 or any(isinstance(tag, tuple) for tag in tags):
        raise LibfsError(f"tags must be all text or all numbers, unlike {', '.join(map(repr, list(tags)[:9]))}.")
    return tuple(sorted(set(tags)))


def _recurring_part(texts: Sequence[str], separators: str) -> tuple[str, str, str] | None:
    """A part, a text that joins it with others, and another text that has it too.

    A few of a thousand classes share a synonym by chance, so this must hold of a tenth of the joined texts.
    """
    parts_of = {text: {part.strip() for part in re.split(separators, text)} - {""} for text in texts}
    counts = Counter(part for parts in parts_of.values() for part in parts)
    joined = [text for text in texts if len(parts_of[text]) > 1]
    sharing = [text for text in joined if any(counts[part] > 1 for part in parts_of[text])]
    if not sharing or len(sharing) < len(joined) / 10:
        return None
    part = min(part for part in parts_of[sharing[0]] if counts[part] > 1)
    return part, sharing[0], next(text for text in texts if text != sharing[0] and part in parts_of[text])
