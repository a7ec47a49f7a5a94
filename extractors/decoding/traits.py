"""What must be known of an image before its pixels can be made."""

from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    """How an image's samples become 8-bit RGB.

    Attributes
    ----------
    PLAIN
        An ordinary image, whose pixels are those that Pillow gives.
    CHANNELS
        An 8-bit image of which Pillow would show the wrong part, such as one whose channels are pages.
    INTEGER, FLOAT
        Deep images, whose pixels depend on a range of values.
    """

    PLAIN = 0
    CHANNELS = 1
    INTEGER = 2
    FLOAT = 3

    @property
    def is_deep(self) -> bool:
        """Whether the pixels depend on a range of values."""
        return self in (Kind.INTEGER, Kind.FLOAT)


class Traits(NamedTuple):
    """What `inspect_image` finds.

    Attributes
    ----------
    kind : Kind
        How the samples become pixels.
    low, high : float
        A deep image's darkest and brightest values, apart from stray pixels and no-data fills. Both are 0 for other
        images, and for a deep one without data.
    pages_left_out : int
        Pages, planes and frames that are not used. Thumbnails and the levels of a pyramid do not count.
    channels_left_out : int
        Channels of data beyond the three that are used.
    """

    kind: Kind = Kind.PLAIN
    low: float = 0
    high: float = 0
    pages_left_out: int = 0
    channels_left_out: int = 0
