"""The images' features, which are extracted behind the labelling. Images go by their row in the table."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from libfs.data.images import content_mark
from libfs.data.table import ImageTable
from libfs.data.tally import Tally, silent_tally
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.parts import Box
from libfs.features.names import text_backbone
from libfs.features.rows import NoReadableImageError, Rows, stream_rows
from libfs.features.settings import Settings
from libfs.labelling.choosing import SKETCH_WIDTH, sketch
from libfs.labelling.live.search import TextSearch


class Pool:
    """Of every image it keeps a sketch, and whole rows only of those in use. The cache has the others.

    One thread may `extract` while others read: an image enters `ready` only once all else about it is in place.

    Attributes
    ----------
    marks : dict of int to str
        The content mark of each image that has been read.
    originals : dict of (str, Box or None) to int
        The first image with each mark and box. It stands for all its copies.
    ready : list of int
        The originals, in the order of their extraction.
    tried : set of int
        The images that have been read or found unreadable.
    """

    def __init__(self, table: ImageTable, backbones: Sequence[Backbone], settings: Settings) -> None:
        self.table, self.backbones, self.settings = table, backbones, settings
        self.blocks = blocks_of(backbones)
        self.width = sum(block.width for block in self.blocks)
        self.sketches = np.zeros((len(table), min(self.width, SKETCH_WIDTH)), np.float32)
        self.search = TextSearch(backbones, settings, len(table)) if text_backbone(backbones) else None
        self.marks: dict[int, str] = {}
        self.originals: dict[tuple[str, Box | None], int] = {}
        self.ready: list[int] = []
        self.tried: set[int] = set()
        self._held: dict[int, np.ndarray] = {}

    def extract(self, images: Sequence[int]) -> None:
        for numbers, rows in self._stream(images, self.table.tally or Tally()):
            self.sketches[numbers] = sketch(rows.features, self.blocks)
            if self.search:
                self.search.add(numbers, rows.features)
            for image, key in zip(numbers, rows.keys):
                is_original = self.originals.setdefault((content_mark(key), self.table.box_of(image)), image) == image
                self.marks[image] = content_mark(key)
                if is_original:
                    self.ready.append(image)
        self.tried.update(images)

    def original_of(self, image: int) -> int:
        return self.originals[self.marks[image], self.table.box_of(image)]

    def features(self, images: Iterable[int]) -> dict[int, np.ndarray]:
        """The rows of extracted images, in order, but for those whose file has gone or changed since."""
        found = {image: self._held.get(image) for image in images if image in self.marks}
        if missing := [image for image, row in found.items() if row is None]:
            for numbers, rows in self._stream(missing, silent_tally()):
                for image, key, row in zip(numbers, rows.keys, rows.features):
                    if content_mark(key) == self.marks[image]:
                        found[image] = self._held[image] = row.copy()  # a view would keep the whole batch alive
        return {image: row for image, row in found.items() if row is not None}

    def hold_only(self, images: Collection[int]) -> None:
        self._held = {image: row for image, row in self._held.copy().items() if image in images}

    def _stream(self, images: Sequence[int], tally: Tally) -> Iterator[tuple[list[int], Rows]]:
        in_order = sorted(images)  # keeps each source's images together
        part = replace(self.table.take(in_order), tally=tally)
        with suppress(NoReadableImageError):
            for rows in stream_rows(part, self.backbones, self.settings):
                yield [in_order[position] for position in rows.positions.tolist()], rows
