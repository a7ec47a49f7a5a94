"""`libfs.suggest`: the images whose labels would teach a model most."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from libfs.blocks import Block
from libfs.data.images import content_mark
from libfs.data.inputs import read_source
from libfs.data.table import ImageTable
from libfs.data.tally import Tally, warn
from libfs.errors import LibfsError
from libfs.extractors.backbone import blocks_of
from libfs.extractors.naming import BackboneNames
from libfs.features.names import ClassNames, read_class_names
from libfs.features.planning import choose_backbones, with_ranges
from libfs.features.rows import Rows, stream_rows
from libfs.features.settings import Settings
from libfs.labelling.choosing import MOST_CANDIDATES, choose_by_doubt, doubt_of, sketch
from libfs.model import Record
from libfs.model.batches import answered_batches
from libfs.model.classifier import FewShotClassifier

MOST_SUGGESTIONS = 2000


class _Candidate(NamedTuple):
    priority: float
    key: bytes
    doubt: float
    direction: np.ndarray
    record: Record


def suggest(
    model: FewShotClassifier | None,
    sources: Any,
    n: int = 30,
    *,
    class_names: ClassNames | None = None,
    library: BackboneNames | None = None,
    tally: Tally | None = None,
    **settings: Any,
) -> list[Record]:
    """List the images most worth labelling next: typical ones, unlike each other and unlike any labelled image.

    With a model, the images that it doubts count for more. Any number of images takes bounded memory.

    Parameters
    ----------
    model : FewShotClassifier or None
        A fitted model, or None before any label exists.
    sources
        The images to choose from, in any form that `libfs.read_source` takes. Labels that they bring are ignored.
    n : int, default 30
        How many to list, up to 2,000.
    class_names : list of str, or dict of name to description, optional
        Without a model: the classes to expect, from whose names the guesses then come.
    library : str or list, optional
        Without a model: the backbones, as `FewShotClassifier` takes them.
    tally : Tally, optional
        Skips and counts unreadable images, which otherwise raise `UnreadableImageError`.
    **settings
        Without a model: `device`, `cache` and the other keywords of `libfs.Settings`.

    Returns
    -------
    list of dict
        The most useful first, each with a `path`, an empty `label` to fill in, and the model's `guess`. `chosen` is
        "libfs", which tells `fit` that these images are no random sample. Copies of an image are listed once, and
        those that the model was fitted on not at all.

    Examples
    --------
    >>> first = libfs.suggest(None, "labelled/", n=3)
    >>> sorted(record["path"].split("/")[1] for record in first)
    ['blue', 'green', 'red']
    >>> model = libfs.FewShotClassifier().fit("labelled/")
    >>> libfs.save_records(libfs.suggest(model, "unsorted/", n=2), "todo.csv")
    2
    """
    if not 1 <= n <= MOST_SUGGESTIONS:
        raise LibfsError(f"ask for 1 to {MOST_SUGGESTIONS:,} suggestions, not {n}.")
    if model is not None and (class_names is not None or library is not None or settings):
        raise LibfsError("a model brings its own classes, backbones and settings. Give those only without a model.")
    table = read_source(sources, tally=tally)
    if not len(table):
        raise LibfsError("there are no images to choose from.")
    if model is None:
        running = Settings.from_keywords(settings)
        backbones = choose_backbones(library, [table])
        descriptions = read_class_names(class_names)
        if len(descriptions) == 1:
            warn("one class name gives no guesses, so the images are chosen without it. Name the other classes too.")
        elif descriptions:
            model = FewShotClassifier(backbones, class_names=descriptions, **settings).fit()
    if model is None:
        batches = stream_rows(with_ranges(table, running), backbones, running)
        pool = _most_promising(_candidates_without_model(batches, blocks_of(backbones)))
        labelled = None
    else:
        pool = _most_promising(_candidates(model, table))
        examples = model.examples_
        labelled = np.concatenate([sketch(part, examples.blocks) for part in (examples.directions, examples.strangers)])
    if not pool:
        raise LibfsError("the model was fitted on all of these images already, so there is nothing to suggest.")
    directions = np.stack([candidate.direction for candidate in pool])
    doubt = np.array([candidate.doubt for candidate in pool])
    return [pool[position].record for position in choose_by_doubt(directions, labelled, doubt, n)]


def _most_promising(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    """Those of the highest priority, each content once. Only these are held in memory."""
    heap: list[_Candidate] = []
    keys: set[bytes] = set()
    for candidate in candidates:
        if candidate.key not in keys:
            keys.add(candidate.key)
            heapq.heappush(heap, candidate)
            if len(heap) > MOST_CANDIDATES:
                keys.remove(heapq.heappop(heap).key)
    return sorted(heap, key=lambda candidate: candidate.key)


def _candidates(model: FewShotClassifier, table: ImageTable) -> Iterator[_Candidate]:
    for rows, probabilities, records in answered_batches(model, table):
        doubts = doubt_of(probabilities, multi_label=model.multi_label)
        guesses = [(record["label"], round(record["confidence"], 3)) for record in records]
        for candidate in _describe(rows, model.examples_.blocks, doubts, guesses):
            if candidate.key not in model.examples_.key_set:
                yield candidate


def _candidates_without_model(batches: Iterable[Rows], blocks: Sequence[Block]) -> Iterator[_Candidate]:
    for rows in batches:
        yield from _describe(rows, blocks, np.ones(len(rows.keys)), [(None, None)] * len(rows.keys))


def _describe(
    rows: Rows, blocks: Sequence[Block], doubts: np.ndarray, guesses: Sequence[tuple[Any, float | None]]
) -> Iterator[_Candidate]:
    directions = sketch(rows.features, blocks)
    for row, (path, key, doubt) in enumerate(zip(rows.paths, rows.keys, doubts.tolist())):
        guess, confidence = guesses[row]
        record = {"path": path, "label": None, "guess": guess, "guess_confidence": confidence}
        record |= {"chosen": "libfs", **rows.box_columns(row), "content": content_mark(key)}
        # A copy, since a view would keep its whole batch in memory.
        yield _Candidate(_priority(key, doubt), key, doubt, directions[row].copy(), record)


def _priority(key: bytes, doubt: float) -> float:
    """The highest priorities are a sample in which doubtful images are likelier (Efraimidis and Spirakis, 2006).

    The content key is the random number, so the order of the images does not matter. Its end differs between the
    boxes of an image too.
    """
    uniform = (int.from_bytes(key[-6:]) + 0.5) / 2**48
    return doubt / -math.log(uniform)
