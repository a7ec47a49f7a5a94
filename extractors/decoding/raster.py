"""Images that are decoded to arrays of samples, and the way from those to 8-bit RGB."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from PIL import Image

from libfs.extractors.decoding import pillow
from libfs.extractors.decoding.extremes import as_floats, bands, robust_extremes
from libfs.extractors.decoding.ranges import range_for_one
from libfs.extractors.decoding.traits import Kind, Traits

COLOURS = 3
# A cut-out is fully opaque in much of what it shows, whereas data seldom saturates.
_LEAST_OPAQUE_SHARE = 1 / 4
# Counts of 14 bits or fewer never reach this share of 16.
_LEAST_MARKED_OPACITY = 1 / 4


class Alpha(Enum):
    """What a file says of its second of two channels, or its fourth."""

    NONE = auto()
    DOUBTFUL = auto()  # unmarked, or from a program that marks any such channel as opacity
    MARKED = auto()
    PREMULTIPLIED = auto()


@dataclass(frozen=True)
class Raster:
    """What an image's header says, and the way to its samples.

    Attributes
    ----------
    size : tuple of int
        Width and height as stored.
    kind : Kind
        A `PLAIN` image turns out to be `CHANNELS` if its alpha is data.
    read : callable
        Decodes up to three channels [height, width], and the alpha after them if there is one.
    decoded_channels : int
        How many channels `read` has to decode for that.
    opaque : float or None
        The alpha of an opaque pixel, if that is neither the largest integer of its type nor 1.0.
    white : float or None
        The value that the file declares to be white, which counts where no range is given.
    no_data : float or None
        The value that the file declares to be no measurement.
    inverted : bool
        Whether the lowest value is white.
    try_pillow : bool
        Whether `read` is needed only if Pillow fails.
    """

    size: tuple[int, int]
    kind: Kind
    read: Callable[[], list[np.ndarray]]
    decoded_channels: int = 1
    alpha: Alpha = Alpha.NONE
    opaque: float | None = None
    white: float | None = None
    no_data: float | None = None
    inverted: bool = False
    orientation: int = 1
    pages_left_out: int = 0
    channels_left_out: int = 0
    try_pillow: bool = False


class _Samples(NamedTuple):
    colours: list[np.ndarray]
    opacity: np.ndarray | None


def kind_of(dtype: np.dtype) -> Kind:
    """The kind of an image with samples of this type, if nothing else is special about it."""
    if dtype in (np.uint8, np.bool_):
        return Kind.PLAIN
    return Kind.FLOAT if dtype.kind == "f" else Kind.INTEGER


def split(pixels: np.ndarray, alpha: Alpha = Alpha.NONE) -> list[np.ndarray]:
    """Views of the channels that are used, from [height, width] or [height, width, channels]."""
    channels = np.moveaxis(np.atleast_3d(pixels), -1, 0)
    return list(channels[: COLOURS if alpha == Alpha.NONE else COLOURS + 1])


def needs_samples(raster: Raster) -> bool:
    """Whether the traits depend on more than the header."""
    return raster.kind.is_deep or raster.alpha == Alpha.DOUBTFUL


def traits_of(raster: Raster) -> Traits:
    """The traits, for which a deep image, or one with a doubtful alpha, is decoded."""
    traits = Traits(raster.kind, pages_left_out=raster.pages_left_out, channels_left_out=raster.channels_left_out)
    if not needs_samples(raster):
        return traits
    colours, opacity = _samples(raster)
    if raster.alpha != Alpha.NONE and opacity is None:
        traits = traits._replace(kind=max(raster.kind, Kind.CHANNELS))
        if len(colours) == COLOURS:
            traits = traits._replace(channels_left_out=raster.channels_left_out + 1)
    if raster.kind.is_deep:
        low, high = robust_extremes(colours, raster.no_data)
        traits = traits._replace(low=low, high=high)
    return traits


def to_rgb(raster: Raster, value_range: tuple[float, float] | None) -> Image.Image:
    """Upright RGB on a white background. One channel is grey; two are red and green."""
    colours, opacity = _samples(raster)
    if not raster.kind.is_deep:
        value_range = None
    elif value_range is None and raster.white is not None:
        value_range = (0, raster.white)
    elif value_range is None:
        value_range = range_for_one(raster.kind, *robust_extremes(colours, raster.no_data))

    layers = [_layer(colour, value_range, raster.no_data, raster.inverted) for colour in colours]
    if len(layers) == 1:
        layers *= COLOURS
    elif len(layers) == 2:
        layers.append(Image.new("L", layers[0].size))
    if opacity is None:
        image = Image.merge("RGB", layers)
    else:
        layers.append(_layer(opacity, (0, _opaque_value(raster, opacity))))
        image = Image.merge("RGBa" if raster.alpha == Alpha.PREMULTIPLIED else "RGBA", layers).convert("RGBA")
    del colours, opacity, layers  # turning and compositing make copies, which need the room
    return pillow.to_rgb(pillow.turn(image, raster.orientation))


def _samples(raster: Raster) -> _Samples:
    channels = raster.read()
    if raster.alpha != Alpha.NONE and _is_opacity(raster, channels[-1]):
        return _Samples(channels[:-1], channels[-1])
    return _Samples(channels[:COLOURS], None)


def _is_opacity(raster: Raster, channel: np.ndarray) -> bool:
    opaque = _opaque_value(raster, channel)
    if raster.alpha == Alpha.PREMULTIPLIED or (raster.alpha == Alpha.MARKED and not raster.kind.is_deep):
        return True
    visible_pixels = sum(np.count_nonzero(channel[rows]) for rows in bands(channel))
    opaque_pixels = sum(np.count_nonzero(channel[rows] == opaque) for rows in bands(channel))
    if opaque_pixels > _LEAST_OPAQUE_SHARE * visible_pixels:
        return True
    if raster.alpha == Alpha.DOUBTFUL:
        return False
    _, high = robust_extremes([channel])
    return _LEAST_MARKED_OPACITY * opaque <= high <= opaque


def _opaque_value(raster: Raster, channel: np.ndarray) -> float:
    if raster.opaque is not None:
        return raster.opaque
    return np.iinfo(channel.dtype).max if channel.dtype.kind in "iu" else 1


def _layer(
    channel: np.ndarray, value_range: tuple[float, float] | None, no_data: float | None = None, inverted: bool = False
) -> Image.Image:
    """One channel in 8 bits. Within a range, NaN and `no_data` are black."""
    if value_range is None:
        levels = channel.astype(np.uint8) * 255 if channel.dtype == np.bool_ else channel
        return Image.fromarray(255 - levels if inverted else levels)
    black, white = reversed(value_range) if inverted else value_range
    levels = np.empty(channel.shape, np.uint8)
    for rows in bands(channel):
        values = as_floats(channel[rows], [] if no_data is None else [no_data])
        with np.errstate(over="ignore", invalid="ignore"):
            values -= black
            values *= 255 / (white - black)
        levels[rows] = np.fmin(np.fmax(values, 0), 255).round()
    return Image.fromarray(levels)
