"""Images to features, as a scikit-learn transformer."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from libfs.blocks import Block
from libfs.data.inputs import read_source
from libfs.data.table import PixelRanges
from libfs.data.tally import Tally
from libfs.errors import UnreadableImageError, unknown_name
from libfs.extractors.backbone import blocks_of
from libfs.extractors.naming import BackboneNames, describe
from libfs.features.planning import choose_backbones, with_ranges
from libfs.features.rows import NoReadableImageError, load_rows
from libfs.features.settings import SETTING_NAMES, Settings


class Extracted(NamedTuple):
    """What `FeatureExtractor.extract` returns.

    Attributes
    ----------
    features : ndarray of float32, shape (n, d)
    positions : list of int
        The position among the images of each row.
    keys : list of bytes
        Each row's content key.
    skipped : dict of int to str
        The reason for each unreadable image, by its position.
    computed : int
        How many rows were not in the cache.
    """

    features: np.ndarray
    positions: list[int]
    keys: list[bytes]
    skipped: dict[int, str]
    computed: int


@dataclass(eq=False, repr=False, kw_only=True)
class ImageEstimator(Settings, BaseEstimator):
    """An estimator that takes images, with the fields of `Settings` among its parameters."""

    @property
    def settings(self) -> Settings:
        """Those parameters on their own, checked."""
        return Settings.from_keywords({name: getattr(self, name) for name in SETTING_NAMES})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        return tags


@dataclass(eq=False, repr=False)
class FeatureExtractor(TransformerMixin, ImageEstimator):
    """Runs frozen backbones on images, through the cache. It needs no fitting.

    Parameters
    ----------
    backbones : str or list, default "default"
        A library's name, or a list of backbones. `libfs backbones` lists the names. Tagged timm names,
        ``hf:OWNER/NAME``, ``NAME=WEIGHTS_FILE`` and `libfs.Module` work too.
    draft : bool, default True
        Whether to decode large JPEGs at a reduced size.
    cache, device, precision, batch_size, max_pixels, pixel_range, progress, ray
        See `libfs.Settings`.

    Attributes
    ----------
    ranges_ : dict
        The range by which 16-bit and floating-point images are scaled. `fit` finds it. Without `fit`, the first
        call that meets such images does, so that all calls agree.

    Examples
    --------
    >>> extractor = libfs.FeatureExtractor("default")
    >>> features = extractor.transform("labelled/")
    >>> features.shape == (12, sum(block.width for block in extractor.blocks))
    True
    """

    backbones: BackboneNames = "default"
    draft: bool = True

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The blocks of the features, in column order. Heads take this as their `blocks`."""
        return blocks_of(describe(self.backbones))

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Find the range of any 16-bit or floating-point images. Nothing else is learned.

        Parameters
        ----------
        X : optional
            Images, in any form that `libfs.read_source` takes.
        y : ignored

        Returns
        -------
        self

        Examples
        --------
        >>> libfs.FeatureExtractor().fit([np.full((8, 8), 4000, np.uint16)]).ranges_
        {'integer': (0.0, 4095.0)}
        """
        self.ranges_: PixelRanges = {} if X is None else with_ranges(read_source(X), self.settings).ranges
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """`fit` and then `transform`, with the same parameters."""
        table = read_source(X)  # an iterator can be read only once
        return self.fit(table).transform(table)

    def transform(self, X: Any) -> np.ndarray:
        """Compute features. An unreadable image raises `UnreadableImageError`.

        Parameters
        ----------
        X
            Images, in any form that `libfs.read_source` takes.

        Returns
        -------
        ndarray of float32, shape (n, d)

        Examples
        --------
        >>> len(libfs.FeatureExtractor().transform(["unsorted/0.png", np.zeros((32, 32, 3), np.uint8)]))
        2
        """
        return self.extract(X).features

    def extract(self, images: Any, on_error: str = "raise") -> Extracted:
        """Compute features, and say which images they are of.

        Parameters
        ----------
        images
            Anything that `libfs.read_source` takes.
        on_error : {"raise", "skip"}, default "raise"
            With "skip", an unreadable image has no row.

        Returns
        -------
        Extracted
            The `features`, their `positions` among the images, and the reasons for those `skipped`.

        Examples
        --------
        >>> found = libfs.FeatureExtractor().extract(["gone.png", "unsorted/0.png"], on_error="skip")
        >>> found.positions, found.skipped
        ([1], {0: 'No such file or directory'})
        """
        if on_error not in ("raise", "skip"):
            raise unknown_name("on_error", on_error, ["raise", "skip"])
        tally = _TallyOfReasons(raises=on_error == "raise")
        table = with_ranges(read_source(images, tally=tally), self.settings, getattr(self, "ranges_", None))
        if table.ranges:
            self.ranges_ = table.ranges
        backbones = choose_backbones(self.backbones, [table])
        if not self.draft:
            backbones = tuple(backbone.without_draft() for backbone in backbones)
        try:
            rows = load_rows(table, backbones, self.settings)
        except NoReadableImageError:
            rows = load_rows(table.take([]), backbones, self.settings)
        missing = np.setdiff1d(np.arange(len(table)), rows.positions).tolist()
        skipped = dict(zip(missing, tally.reasons))
        return Extracted(rows.features, rows.positions.tolist(), rows.keys, skipped, tally.computed)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A name for each column, as ``BLOCK:NUMBER``. `input_features` is ignored."""
        return np.array([f"{block.name}:{i}" for block in self.blocks for i in range(block.width)], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


@dataclass
class _TallyOfReasons(Tally):
    raises: bool = False
    reasons: list[str] = field(default_factory=list)

    def skip(self, place: str, reason: str) -> None:
        if self.raises:
            raise UnreadableImageError(f"cannot read {place}: {reason}.")
        self.reasons.append(reason)
