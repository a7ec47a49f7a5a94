"""Ordinary images, opened and turned to RGB by Pillow."""

import io
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from PIL import GifImagePlugin, Image, ImageCms, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from libfs.errors import UnreadableImageError
from libfs.extractors.decoding.formats import FORMATS
from libfs.extractors.decoding.pillow_limit import Avif, without_limit

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)


class _Gif(GifImagePlugin.GifImageFile):
    """Never prepares the canvas for a second frame, for which Pillow would apply its own limit."""

    @property
    def disposal_method(self) -> int:
        return 0

    @disposal_method.setter
    def disposal_method(self, method: int) -> None:
        pass


class _Tiff(TiffImagePlugin.TiffImageFile):
    """Brings its own memory, since Pillow applies its limit where it has to allocate."""

    def load_prepare(self) -> None:
        stored_size = self.tag_v2[Tag.ImageWidth], self.tag_v2[Tag.ImageLength]
        self.im = Image.new(self.mode, stored_size, None).im
        super().load_prepare()


def open_file(data: bytes) -> Image.Image:
    """Read a file's header. `Image.open` would refuse a 200-megapixel photo, by a limit of the whole process."""
    for name, factory in _factories().items():
        accept = Image.OPEN[name][1]
        if accept is not None and accept(data[:16]) is True:
            with suppress(SyntaxError):  # AVIF and HEIF share a signature
                return factory(io.BytesIO(data), "")
    if not data:
        raise UnreadableImageError("the file is empty")
    if data[4:8] == b"ftyp" and "HEIF" not in _factories():
        raise UnreadableImageError("HEIC images need the `heic` extra: pip install pillow-heif")
    raise UnreadableImageError("not an image in a format that libfs reads, or its header is damaged")


@cache
def _factories() -> dict[str, Callable[..., Image.Image]]:
    Image.init()
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    registered: dict[str, Callable[..., Image.Image]]
    registered = {name: Image.OPEN[name][0] for name in FORMATS if name in Image.OPEN}
    registered |= {"JPEG": without_limit(registered["JPEG"]), "GIF": _Gif, "TIFF": without_limit(_Tiff)}
    return registered | {"AVIF": Avif} if "AVIF" in registered else registered


def load(image: Image.Image) -> None:
    """Decode an image's pixels, unless that is done."""
    try:
        image.load()
    except (AssertionError, AttributeError, ValueError) as error:
        # Pillow drops the file of an image that is closed, and keeps that of one that is damaged.
        if getattr(image, "fp", None) is None or "closed" in str(error):
            raise UnreadableImageError(
                "the PIL image, or its file, is closed; give its path, or call its `copy()` before closing it"
            ) from error
        raise
    if not image.width or not image.height:
        raise UnreadableImageError("the image has no pixels")


def to_rgb(image: Image.Image) -> Image.Image:
    """An 8-bit image as upright RGB on a white background. The argument is left as it was."""
    load(image)
    image = turn(image, orientation_of(image))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(OSError, ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8."""
    with suppress(Exception):  # an image with damaged EXIF is read as stored
        orientation = image.getexif().get(Tag.Orientation, 1)
        if orientation in _TURNS:
            return orientation
    return 1


def orientation_in(metadata: dict) -> int:
    """The EXIF orientation in what would be an image's `info`."""
    holder = Image.Image()
    holder.info = metadata
    return orientation_of(holder)


def turn(image: Image.Image, orientation: int) -> Image.Image:
    """The image upright, and without the metadata that would have it turned again."""
    if orientation not in _TURNS:
        return image
    turned = image.transpose(_TURNS[orientation])
    turned.info = {key: value for key, value in image.info.items() if key in ("icc_profile", "transparency")}
    return turned


def turned_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """The size that `turn` gives."""
    width, height = size
    return (height, width) if orientation in _SIDEWAYS else size


def upright_size(image: Image.Image) -> tuple[int, int]:
    """The size that `to_rgb` gives. Only a PNG has its pixels loaded for this."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # reports its upright size from the start
        return image.size
    return turned_size(image.size, orientation_of(image))
