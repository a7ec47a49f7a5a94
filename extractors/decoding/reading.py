"""Takes each image to the decoder that reads it truly."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
from PIL import Image

from libfs.extractors.decoding import in_memory, jpeg, jpeg2000, jpegxl, pillow, png, ppm, raster, webp
from libfs.extractors.decoding.formats import CameraRawError, format_of
from libfs.extractors.decoding.guard import guarded
from libfs.extractors.decoding.limits import MAX_PIXELS, check_size
from libfs.extractors.decoding.raster import Raster
from libfs.extractors.decoding.traits import Traits

Content = bytes | Image.Image | np.ndarray


def inspect_image(content: Content, max_pixels: int = MAX_PIXELS) -> Traits:
    """Find out how an image becomes pixels, and what is left out of it.

    Only deep images, and those whose last channel may be either opacity or data, are decoded for this.

    Parameters
    ----------
    content : bytes, PIL.Image.Image or numpy.ndarray
        As for `decode`.
    max_pixels : int
        As for `decode`.

    Returns
    -------
    Traits
        Those of a plain image for any other content that `decode` refuses.

    Raises
    ------
    UnreadableImageError
        If the image is deep and cannot be read, or is camera RAW.
    """
    if isinstance(content, bytes) and format_of(content) == "JPEG":  # by far the commonest, and always plain
        return Traits()
    with guarded():
        described = None
        try:
            described = _describe(content)
            if described is None:
                return Traits(pages_left_out=_count_frames(content) - 1)
            if isinstance(content, bytes) and raster.needs_samples(described):
                check_size(described.size, max_pixels, described.decoded_channels)
            return raster.traits_of(described)
        except Exception as error:
            if isinstance(error, CameraRawError) or (described and described.kind.is_deep):
                raise
            return Traits()


def decode(
    content: Content,
    draft_side: int | None = None,
    max_pixels: int = MAX_PIXELS,
    value_range: tuple[float, float] | None = None,
) -> Image.Image:
    """Decode an image's first frame or plane.

    Parameters
    ----------
    content : bytes, PIL.Image.Image or numpy.ndarray
        A file's bytes, a PIL image, or booleans or numbers [height, width] or [height, width, channels]. It is left
        as it was.
    draft_side : int, optional
        A JPEG file may shrink by up to 8, as long as both sides keep this many pixels.
    max_pixels : int
        A larger file is refused by its header. Images that are in memory already have no limit.
    value_range : tuple of float, optional
        The values that become black and white in a deep image, as from `range_for`. Without it, the image's robust
        highest value chooses 8, 12 or 16 bits, or 0 to 1; any other image is stretched.

    Returns
    -------
    PIL.Image.Image
        Upright 8-bit RGB, on white where the image is transparent.

    Raises
    ------
    UnreadableImageError
        With the reason.
    """
    return decode_for(content, [draft_side], max_pixels, value_range)[draft_side]


def decode_for(
    content: Content,
    draft_sides: Collection[int | None],
    max_pixels: int = MAX_PIXELS,
    value_range: tuple[float, float] | None = None,
) -> dict[int | None, Image.Image]:
    """Decode an image for several draft sides: once, or once for each different reduction of a JPEG.

    Parameters
    ----------
    content, max_pixels, value_range
        As for `decode`.
    draft_sides : collection of int or None
        The values of `draft_side` that are wanted.

    Returns
    -------
    dict
        What `decode` gives for each side. Sides that give the same pixels share one image.
    """
    with guarded():
        if isinstance(content, bytes) and format_of(content) == "JPEG":
            return _decode_jpeg(content, draft_sides, max_pixels)
        return dict.fromkeys(draft_sides, _decode_whole(content, max_pixels, value_range))


def upright_size(content: Content) -> tuple[int, int]:
    """Find an image's size from its header alone.

    Parameters
    ----------
    content : bytes, PIL.Image.Image or numpy.ndarray
        As for `decode`.

    Returns
    -------
    tuple of int
        The width and height that `decode` gives without a `draft_side`.

    Raises
    ------
    UnreadableImageError
        If the header cannot be read.
    """
    with guarded():
        if isinstance(content, bytes) and format_of(content) == "PNG":
            return png.upright_size(content)
        if described := _describe(content):
            return pillow.turned_size(described.size, described.orientation)
        return pillow.upright_size(content if isinstance(content, Image.Image) else pillow.open_file(bytes(content)))


def _describe(content: Content) -> Raster | None:
    """None for an image that is Pillow's alone to decode."""
    if isinstance(content, np.ndarray):
        return in_memory.describe_array(content)
    if isinstance(content, Image.Image):
        return in_memory.describe_image(content)
    if content.startswith(b"P"):  # comments can push the fields that `format_of` seeks far into the file
        return ppm.describe(content)
    match format_of(content):
        case "PNG":
            return png.describe(content)
        case "TIFF":
            from libfs.extractors.decoding import tiff  # which imports tifffile

            return tiff.describe(content)
        case "WEBP":
            return webp.describe(content)
        case "JPEG2000":
            return jpeg2000.describe(content)
        case "JPEGXL":
            return jpegxl.describe(content)
    return None


def _count_frames(content: Content) -> int:
    if not isinstance(content, bytes):  # whoever opened the image has chosen its frame
        return 1
    match format_of(content):
        case "PNG":
            may_be_animated = png.is_animated(content)
        case "WEBP":
            may_be_animated = webp.is_animated(content)
        case "AVIF":
            may_be_animated = content.startswith(b"ftypavis", 4)
        case other:
            may_be_animated = other == "GIF"
    if may_be_animated:
        with suppress(Exception):  # the first frame may be readable where later ones are not
            return getattr(pillow.open_file(content), "n_frames", 1)
    return 1


def _decode_whole(content: Content, max_pixels: int, value_range: tuple[float, float] | None) -> Image.Image:
    described = _describe(content)
    if described is None:
        return pillow.to_rgb(content if isinstance(content, Image.Image) else _open(bytes(content), max_pixels))
    if isinstance(content, bytes):
        check_size(described.size, max_pixels, described.decoded_channels)
        if described.try_pillow:
            with suppress(Exception):  # Pillow lacks many of TIFF's compressions and layouts
                return pillow.to_rgb(_open(content, max_pixels))
    return raster.to_rgb(described, value_range)


def _decode_jpeg(data: bytes, draft_sides: Collection[int | None], max_pixels: int) -> dict[int | None, Image.Image]:
    try:
        return _decode_drafts(data, draft_sides, max_pixels)
    except OSError:
        _open(data, max_pixels)  # a damaged header is past mending
        if mended := jpeg.with_end_marker(data):
            return _decode_drafts(mended, draft_sides, max_pixels)
        raise


def _decode_drafts(data: bytes, draft_sides: Collection[int | None], max_pixels: int) -> dict[int | None, Image.Image]:
    by_size: dict[tuple[int, int], Image.Image] = {}
    by_side = {}
    for side in draft_sides:
        image = _open(data, max_pixels)
        if side:
            image.draft(None, (side, side))
        if image.size not in by_size:
            by_size[image.size] = pillow.to_rgb(image)
        by_side[side] = by_size[image.size]
    return by_side


def _open(data: bytes, max_pixels: int) -> Image.Image:
    image = pillow.open_file(data)
    check_size(image.size, max_pixels)
    return image
