"""Extra views of a few labelled images: which images get them, and their features."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from libfs.data.images import image_part_of
from libfs.data.table import NO_LABEL
from libfs.data.tally import silent_tally
from libfs.extractors.backbone import Backbone
from libfs.features.rows import NoReadableImageError, Rows, stream_rows
from libfs.features.settings import Settings
from libfs.features.stored import stored_views

VIEWS = ("turn90", "turn180", "turn270", "mirror", "crop")
VIEWED_PER_CLASS = 10
_LEAST_PER_CLASS = 2
_MOST_VIEWED = 500
# With more labelled images than this, views would add little.
_MOST_LABELLED = 2_000


class ExtraViews(NamedTuple):
    """`lacking` counts the chosen images that come from a feature file with no views of them."""

    owners: np.ndarray  # [k], positions in the rows
    features: np.ndarray  # [k, views, d] float32, in the order of `VIEWS`
    lacking: int


def choose_viewed(keys: Sequence[bytes], labels: Sequence[Any]) -> list[int]:
    """The positions, in rising order, of the labelled rows that get extra views. Only content decides which."""
    by_class: dict[Any, dict[bytes, int]] = defaultdict(dict)
    for position, (key, label) in enumerate(zip(keys, labels)):
        if label != NO_LABEL:
            by_class[label].setdefault(key, position)
    sizes = np.array([len(members) for members in by_class.values()], int)
    is_too_large = len(sizes) * _LEAST_PER_CLASS > _MOST_VIEWED or sizes.sum() > _MOST_LABELLED
    if is_too_large or sizes.max(initial=0) < _LEAST_PER_CLASS:
        return []
    allowed = range(_LEAST_PER_CLASS, VIEWED_PER_CLASS + 1)
    per_class = max(count for count in allowed if sizes.clip(max=count).sum() <= _MOST_VIEWED)
    return sorted(members[key] for members in by_class.values() for key in _by_turns(list(members))[:per_class])


def load_views(rows: Rows, backbones: Sequence[Backbone], settings: Settings, chosen: Sequence[int]) -> ExtraViews:
    """The views of the rows at the positions `chosen`, in that order. `rows.features` is not used."""
    table = rows.table
    file_of = {row: table.sources[table.origins[rows.positions[row]]].stored for row in chosen}
    found = _extracted_views(rows, backbones, settings, [row for row, stored in file_of.items() if not stored])
    for stored in table.feature_files:
        if from_file := [row for row, file in file_of.items() if file is stored]:
            by_key = stored_views(stored, backbones, VIEWS, [rows.keys[row] for row in from_file])
            found |= {row: by_key[rows.keys[row]] for row in from_file if rows.keys[row] in by_key}
    owners = [row for row in chosen if row in found]
    features = np.empty((len(owners), len(VIEWS), sum(backbone.width for backbone in backbones)), np.float32)
    for target, row in zip(features, owners):
        target[:] = found[row]
    lacking = sum(stored is not None and row not in found for row, stored in file_of.items())
    return ExtraViews(np.array(owners, int), features, lacking)


def _by_turns(keys: list[bytes]) -> list[bytes]:
    """The smallest first, but no image gives a second box before every image has given one."""
    given: Counter[bytes] = Counter()
    turn_of = {}
    for key in sorted(keys):
        turn_of[key] = given[image_part_of(key)]
        given[image_part_of(key)] += 1
    return sorted(turn_of, key=turn_of.__getitem__)


def _extracted_views(
    rows: Rows, backbones: Sequence[Backbone], settings: Settings, chosen: list[int]
) -> dict[int, np.ndarray]:
    """By row. One whose file has changed or gone since it was read has none."""
    owners = np.repeat(np.array(chosen, int), len(VIEWS)).tolist()
    table = replace(rows.table.take(rows.positions[owners]), views=list(VIEWS) * len(chosen), tally=silent_tally())
    found = defaultdict(list)
    with suppress(NoReadableImageError):
        for batch in stream_rows(table, backbones, settings):
            for position, key, features in zip(batch.positions.tolist(), batch.keys, batch.features):
                if key == rows.keys[owners[position]]:
                    found[owners[position]].append(features)
    return {row: np.stack(views) for row, views in found.items() if len(views) == len(VIEWS)}
