"""A run of images whose features are being filled in, each straight into its final place."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from libfs.blocks import adjacent_slices
from libfs.data.table import ImageTable
from libfs.errors import UnreadableImageError
from libfs.extractors.backbone import Backbone
from libfs.extractors.decoding import Content
from libfs.extractors.parts import Part
from libfs.features.cached import Identity, Stores

WINDOW_IMAGES = 256
_GROUP_IMAGES = 128
_GROUP_BYTES = 2**25


class Unfilled(NamedTuple):
    """An image for which the cache lacks the rows of the backbones at the positions `wanted`."""

    window: "Window"
    row: int
    identity: Identity
    content: Content
    wanted: tuple[int, ...]


class Window:
    """`failures` gives the reason for each unreadable image, by its position in the table. All passes share it."""

    def __init__(
        self, table: ImageTable, positions: np.ndarray, backbones: Sequence[Backbone], failures: dict[int, str]
    ) -> None:
        self.table, self.positions, self.failures = table, positions, failures
        self.columns = adjacent_slices([backbone.width for backbone in backbones])
        self.features = np.empty((len(positions), self.columns[-1].stop), np.float32)
        self.lacking = np.ones((len(positions), len(backbones)), bool)
        self.identities: list[Identity | None] = []

    def fill_from_cache(self, stores: Stores) -> Iterator[list[Unfilled]]:
        """The images that still lack rows come back with their content, in groups of bounded size."""
        images = [self.table.images[position] for position in self.positions.tolist()]
        self.identities = stores.recall(images)
        self._look_up([row for row, identity in enumerate(self.identities) if identity], stores)
        contents: dict[int, Content] = {}
        size, previous = 0, None
        for row in np.flatnonzero(self.lacking.any(1)).tolist():
            if self.positions[row] in self.failures:
                continue
            try:
                identity, contents[row] = stores.read(images[row], self.identities[row])
            except UnreadableImageError as error:
                self.fail(row, str(error))
                continue
            if identity != self.identities[row]:
                self.identities[row], self.lacking[row] = identity, True
            if contents[row] is not previous:  # the parts of an image share its content
                size, previous = size + byte_count(contents[row]), contents[row]
            if size >= _GROUP_BYTES or len(contents) >= _GROUP_IMAGES:
                yield self._still_unfilled(contents, stores)
                contents, size = {}, 0
        yield self._still_unfilled(contents, stores)

    def fill(self, row: int, rows_by_backbone: dict[int, np.ndarray]) -> None:
        for backbone, features in rows_by_backbone.items():
            self.features[row, self.columns[backbone]] = features

    def fail(self, row: int, reason: str) -> None:
        position = int(self.positions[row])
        if self.table.tally is None:
            self.table.skip(position, reason)  # raises, so that no more work is done
        self.failures[position] = reason

    def row_key(self, row: int) -> bytes:
        identity = self.identities[row]
        assert identity is not None
        return identity.row_key(self.table.ranges, self.part_of(row))

    def part_of(self, row: int) -> Part:
        return self.table.part_of(self.positions[row])

    def _still_unfilled(self, contents: dict[int, Content], stores: Stores) -> list[Unfilled]:
        self._look_up(list(contents), stores)
        unfilled = []
        for row, content in contents.items():
            identity = self.identities[row]
            wanted = tuple(np.flatnonzero(self.lacking[row]).tolist())
            if identity and wanted:
                unfilled.append(Unfilled(self, row, identity, content, wanted))
        return unfilled

    def _look_up(self, rows: list[int], stores: Stores) -> None:
        keys = {row: self.row_key(row) for row in rows}
        for backbone, store in enumerate(stores.by_backbone):
            asked = np.array(rows, int)[self.lacking[rows, backbone]]
            for numbers, found in store.read([keys[row] for row in asked.tolist()]):
                place_rows(found, self.features[:, self.columns[backbone]], asked[numbers])
                self.lacking[asked[numbers], backbone] = False


def place_rows(rows: np.ndarray, target: np.ndarray, places: np.ndarray | None = None) -> None:
    """`target[places] = rows`, by torch, which converts float16 many times faster than NumPy."""
    source, destination = torch.from_numpy(rows), torch.from_numpy(target)
    if places is None:
        destination.copy_(source)
    elif (np.diff(places) == 1).all():
        destination[places[0] : places[-1] + 1].copy_(source)
    else:
        destination[torch.from_numpy(places)] = source.to(destination.dtype)


def byte_count(content: Content) -> int:
    if isinstance(content, bytes):
        return len(content)
    return content.nbytes if isinstance(content, np.ndarray) else 4 * content.width * content.height
