"""Finding images by words, with a backbone that has a text tower."""

from collections.abc import Sequence

import numpy as np
from sklearn.preprocessing import normalize

from libfs.blocks import block_slices
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.features.names import name_embeddings
from libfs.features.settings import Settings


class TextSearch:
    """Keeps the block of each image's features that texts can be compared with."""

    def __init__(self, backbones: Sequence[Backbone], settings: Settings, image_count: int) -> None:
        self.backbones, self.settings = backbones, settings
        blocks = blocks_of(backbones)
        self.columns = next(columns for block, columns in zip(blocks, block_slices(blocks)) if block.matches_text)
        self.directions = np.zeros((image_count, self.columns.stop - self.columns.start), np.float32)

    def add(self, images: list[int], features: np.ndarray) -> None:
        self.directions[images] = normalize(features[:, self.columns])

    def scores(self, text: str, description: str | None) -> np.ndarray:
        """How well each image matches, [images]."""
        embeddings = name_embeddings(self.backbones, {text: description}, self.settings)
        assert embeddings
        return self.directions @ embeddings[text]
