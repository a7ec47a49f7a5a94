"""Images to features, as a scikit-learn transformer."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from libfs.blocks import Block
from libfs.data.images import as_images
from libfs.errors import unknown_name
from libfs.extractors.backbone import blocks_of
from libfs.extractors.naming import BackboneNames, describe
from libfs.extractors.weights import pin
from libfs.features.passes import Extracted, Settings, extract
from libfs.features.rows import widen


@dataclass(eq=False, repr=False, kw_only=True)
class ImageEstimator(Settings, BaseEstimator):
    """An estimator that takes images, with the fields of `Settings` among its parameters."""

    @property
    def settings(self) -> Settings:
        return Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags


@dataclass(eq=False, repr=False)
class FeatureExtractor(TransformerMixin, ImageEstimator):
    """Runs frozen backbones on paths or PIL images.

    `backbones` is a library's name, or a list of backbone names, tagged timm names and `NAME=WEIGHTS_FILE`.
    `draft=False` decodes large JPEGs at full size. `libfs.features.passes.Settings` describes the other parameters.

    >>> FeatureExtractor(["resnet50", "densenet121"]).transform(["fox.jpg"]).shape
    (1, 3072)
    """

    backbones: BackboneNames = "default"
    draft: bool = True

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The blocks of the features, in column order."""
        return blocks_of(describe(self.backbones))

    def fit(self, X: Any = None, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> np.ndarray:
        """float32 features [n, d]. An unreadable image raises `UnreadableImageError`."""
        return self.extract(X).features

    def extract(self, images: Any, on_error: str = "raise") -> Extracted:
        """Like `transform`, but with `on_error="skip"` the result lists unreadable images and lacks their rows."""
        if on_error not in ("raise", "skip"):
            raise unknown_name("on_error", on_error, ["raise", "skip"])
        listed = as_images(images)
        backbones = [pin(backbone if self.draft else backbone.without_draft()) for backbone in describe(self.backbones)]
        features = np.empty((len(listed), sum(backbone.width for backbone in backbones)), np.float32)
        positions: list[int] = []
        keys: list[bytes] = []
        skipped: dict[int, str] = {}
        computed = 0
        for part in extract(listed, backbones, self.settings, skip=on_error == "skip"):
            widen(part.features, out=features[len(positions) : len(positions) + len(part.positions)])
            positions += part.positions
            keys += part.keys
            skipped |= part.skipped
            computed += part.computed
        return Extracted(features[: len(positions)], positions, keys, skipped, computed)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"{block.name}:{i}" for block in self.blocks for i in range(block.width)], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
