"""The examples of a source, held ready to be drawn: decoded images, or the features of frozen backbones."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from libfs._support.progress import Progress
from libfs.data import images
from libfs.data.table import ImageTable
from libfs.episodes.samplers import Classes
from libfs.errors import LibfsError, UnreadableImageError
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.decoding import decode, inspect_image
from libfs.extractors.devices import Target
from libfs.extractors.network import Network
from libfs.extractors.rendering import render
from libfs.features.cached import Identity
from libfs.features.rows import load_rows
from libfs.features.settings import Settings
from libfs.heads.geometry import balance_blocks
from libfs.training.augmentation import augment

# Images past this much memory, over all sources, are decoded whenever they are drawn.
DECODED_BYTES = 2**32
TURNS = 4
_READ_AT_ONCE = 256


class Pool(Protocol):
    labels: list[str]
    keys: list[bytes]

    def fetch(self, rows: np.ndarray, random: np.random.Generator) -> Tensor:
        """Float32 rows on the training device. Row `i + k len(labels)` is image i after k quarter turns."""


def classes_of(labels: Sequence[str], rotate: bool) -> Classes:
    """With `rotate`, each quarter turn of a class is a class of its own."""
    return Classes([f"{label} at {90 * k}°" if k else label for k in range(TURNS if rotate else 1) for label in labels])


class FeaturePool:
    def __init__(
        self,
        table: ImageTable,
        backbones: Sequence[Backbone],
        settings: Settings,
        device: torch.device,
    ) -> None:
        rows = load_rows(table, backbones, settings)
        self.labels, self.keys = rows.labels, rows.keys
        self.features = balance_blocks(torch.from_numpy(rows.features), blocks_of(backbones)).to(device)

    def fetch(self, rows: np.ndarray, random: np.random.Generator) -> Tensor:
        return self.features[torch.from_numpy(rows).to(self.features.device, non_blocking=True)]


class ImagePool:
    """Decodes each image once. For augmentation it keeps up to twice the input's side, and otherwise the input."""

    def __init__(
        self, pixels: Backbone, augmented: bool, settings: Settings, device: torch.device, workers: Executor | None
    ) -> None:
        self.view, self.augmented, self.settings, self.device = pixels.view, augmented, settings, device
        self.map: Callable[..., Iterator[Any]] = map if workers is None else workers.map
        self.normalise = Network(pixels, Target(device, torch.float32))
        self.labels: list[str] = []
        self.keys: list[bytes] = []
        self.images: list[images.ImageInput] = []
        self.decoded: list[np.ndarray] = []

    def read(self, table: ImageTable, budget: int) -> "ImagePool":
        """Images are kept in memory until `budget` bytes are spent."""
        self.ranges = table.ranges
        with Progress("Decoding", len(table.images), "images", self.settings.progress) as progress:
            for start in range(0, len(table.images), _READ_AT_ONCE):
                group = table.images[start : start + _READ_AT_ONCE]
                for position, outcome in enumerate(self.map(self._try_to_read, group), start):
                    if isinstance(outcome, str):
                        table.skip(position, outcome)
                        continue
                    self.keys.append(outcome[0])
                    self.labels.append(table.labels[position])
                    self.images.append(table.images[position])
                    if (budget := budget - outcome[1].nbytes) >= 0:
                        self.decoded.append(outcome[1])
                progress.advance(len(group))
        if not self.labels:
            raise LibfsError(f"no image in {table.name} is readable.")
        return self

    def fetch(self, rows: np.ndarray, random: np.random.Generator) -> Tensor:
        turns, positions = (part.tolist() for part in np.divmod(rows, len(self.labels)))
        if self.augmented or max(positions) >= len(self.decoded):
            pixels = list(self.map(self._draw, positions, random.integers(2**63, size=len(rows)).tolist()))
        else:
            pixels = [self.decoded[position] for position in positions]
        batch = np.stack([np.rot90(image, turn) if turn else image for image, turn in zip(pixels, turns)])
        return self.normalise(torch.from_numpy(batch).to(self.device, non_blocking=True))

    def _draw(self, position: int, seed: int) -> np.ndarray:
        kept = self.decoded[position] if position < len(self.decoded) else self._read(self.images[position])[1]
        return augment(Image.fromarray(kept), self.view.size, np.random.default_rng(seed)) if self.augmented else kept

    def _try_to_read(self, image: images.ImageInput) -> tuple[bytes, np.ndarray] | str:
        try:
            return self._read(image)
        except UnreadableImageError as error:
            return str(error)

    def _read(self, image: images.ImageInput) -> tuple[bytes, np.ndarray]:
        key, content = images.read(image)
        value_range = Identity(key, inspect_image(content, self.settings.max_pixels)).value_range(self.ranges)
        content = decode(content, self.view.draft_side, self.settings.max_pixels, value_range)
        if not self.augmented:
            return key, render(content, self.view)
        if (scale := 2 * self.view.size / min(content.size)) < 1:
            size = (round(content.width * scale), round(content.height * scale))
            content = content.resize(size, Image.Resampling.BILINEAR)
        return key, np.asarray(content)
