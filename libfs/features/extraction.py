"""Features for images: from the cache where it has them, and from the backbones otherwise."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import psutil
import torch

from libfs._support.progress import Progress
from libfs.data.images import handle_of
from libfs.data.table import ImageTable
from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import choose_device
from libfs.extractors.weights import downloaded_file
from libfs.features import window as windows
from libfs.features.cached import Stores
from libfs.features.settings import Settings, connected
from libfs.features.window import Window

if TYPE_CHECKING:
    from libfs.features.feeder import Feeder

# Loading a network briefly holds its weights several times over.
_MEMORY_PER_WEIGHT_BYTE = 3


@dataclass
class Extraction:
    """The images at `positions` of a table, and what the passes over them have learned."""

    table: ImageTable
    positions: np.ndarray
    failures: dict[int, str] = field(default_factory=dict)
    computed: set[int] = field(default_factory=set)

    @property
    def unit(self) -> str:
        """What its progress counts."""
        return "views" if self.table.views else "boxes" if self.table.boxes else "images"

    def run(self, backbones: Sequence[Backbone], settings: Settings) -> Iterator[Window]:
        """Yield filled windows in order and in bounded memory. The backbones must be pinned to their weights.

        A cluster, or a library that must run in turns, fills the cache first. So do boxes that are not listed image
        by image. The last pass then reads the cache in order.
        """
        if any(backbone.is_pixels for backbone in backbones):
            settings, by_image = replace(settings, cache=False, ray=None), self
        else:
            by_image = self._by_image()
        with ExitStack() as stack:
            turns = [backbones] if settings.ray else _turns(backbones, settings)
            earlier_turns = turns[:-1] if by_image is self or settings.ray else turns
            if (settings.ray or earlier_turns) and not settings.cache_folder:
                settings = replace(settings, cache=stack.enter_context(tempfile.TemporaryDirectory(prefix="libfs-")))
            if settings.ray:
                from libfs.features.cluster import fill_cache

                with connected(settings) as settings:
                    fill_cache(by_image, backbones, settings)
                settings = replace(settings, device="cpu", progress=False)
            for turn in earlier_turns:
                by_image._fill_cache_alone(turn, settings)
            yield from self._one_pass(backbones, settings)

    def blank_windows(self, backbones: Sequence[Backbone]) -> Iterator[Window]:
        for start in range(0, len(self.positions), windows.WINDOW_IMAGES):
            yield Window(self.table, self.positions[start : start + windows.WINDOW_IMAGES], backbones, self.failures)

    def _by_image(self) -> "Extraction":
        """This extraction with the boxes of each image next to each other, so that they share its decoding."""
        if not self.table.boxes:
            return self
        numbers: dict[str | int, int] = {}
        images = (self.table.images[position] for position in self.positions.tolist())
        ranks = [numbers.setdefault(handle_of(image), len(numbers)) for image in images]
        if ranks == sorted(ranks):
            return self
        return replace(self, positions=self.positions[np.argsort(ranks, kind="stable")])

    def _fill_cache_alone(self, backbones: Sequence[Backbone], settings: Settings) -> None:
        from libfs.extractors.network import release_networks

        release_networks()
        for _ in self._one_pass(backbones, settings):
            pass
        release_networks()

    def _one_pass(self, backbones: Sequence[Backbone], settings: Settings) -> Iterator[Window]:
        """Each window is started before the one before it is finished, so that the workers never idle."""
        with ExitStack() as stack:
            stores = stack.enter_context(Stores(backbones, settings, len(self.positions)))
            progress = stack.enter_context(Progress("Extracting", len(self.positions), self.unit, settings.progress))
            feeder: Feeder | None = None
            unfinished: Window | None = None
            for window in self.blank_windows(backbones):
                started = 0
                for group in window.fill_from_cache(stores):
                    for image in group:
                        feeder = feeder or stack.enter_context(self._feeder(backbones, settings, stores, progress))
                        feeder.start(image)
                    started += len(group)
                progress.advance(len(window.positions) - started, free=True)
                if feeder and unfinished:
                    feeder.finish(unfinished)
                    yield unfinished
                unfinished = window if started else None
                if not started:
                    yield window
            if feeder and unfinished:
                feeder.finish(unfinished)
                yield unfinished

    def _feeder(
        self, backbones: Sequence[Backbone], settings: Settings, stores: Stores, progress: Progress
    ) -> "Feeder":
        from libfs.features.feeder import Feeder  # a run that the cache answers needs none of this

        return Feeder(backbones, settings, stores, progress, self.computed)


def _turns(backbones: Sequence[Backbone], settings: Settings) -> list[Sequence[Backbone]]:
    """Runs of backbones whose weights fit in the device's free memory together."""
    device = choose_device(settings.device)
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    turns: list[list[Backbone]] = []
    used = 0
    for backbone in backbones:
        size = _MEMORY_PER_WEIGHT_BYTE * _weight_bytes(backbone) if len(backbones) > 1 else 0
        if not turns or used + size > free:
            turns.append([])
            used = 0
        turns[-1].append(backbone)
        used += size
    return list(turns)


def _weight_bytes(backbone: Backbone) -> int:
    if backbone.weights:
        return len(backbone.weights)
    file = downloaded_file(backbone)
    return file.stat().st_size if file else 0
