"""Finding images by words, with a backbone that has a text tower."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional as F

from libfs.blocks import adjacent_slices
from libfs.extractors.backbone import Backbone
from libfs.extractors.text import embed_texts, has_text_tower


class TextSearch:
    """Keeps each image's pooled vector, which lies in the given `columns` of its features."""

    def __init__(self, backbone: Backbone, columns: slice, image_count: int) -> None:
        self.backbone, self.columns = backbone, columns
        self.directions = torch.zeros(image_count, columns.stop - columns.start)

    @classmethod
    def of(cls, backbones: Sequence[Backbone], image_count: int) -> "TextSearch | None":
        outputs = [(backbone, output) for backbone in backbones for output in backbone.outputs]
        for (backbone, output), columns in zip(outputs, adjacent_slices([output.width for _, output in outputs])):
            if output.stage is None and has_text_tower(backbone):
                return cls(backbone, columns, image_count)
        return None

    def add(self, images: list[int], features: np.ndarray) -> None:
        self.directions[images] = F.normalize(torch.from_numpy(features[:, self.columns]))

    def scores(self, text: str) -> np.ndarray:
        """How well each image matches, [images]."""
        (direction,) = embed_texts(self.backbone, [f"a photo of {text}."])
        return (self.directions @ torch.from_numpy(direction)).numpy()
