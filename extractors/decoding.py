"""Image bytes to upright 8-bit RGB, and from there to a backbone's square input."""

import io
from contextlib import suppress
from functools import cache

import numpy as np
from PIL import Image, ImageCms, ImageOps

from libfs.errors import UnreadableImageError
from libfs.extractors.backbone import View

# Pillow registers many more, some of which (EPS) run outside programs.
_EXTENSIONS_BY_FORMAT = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png .apng",
    "WEBP": ".webp",
    "AVIF": ".avif",
    "TIFF": ".tif .tiff",
    "BMP": ".bmp",
    "GIF": ".gif",
    "PPM": ".ppm .pgm .pbm .pnm",
    "HEIF": ".heic .heif .hif",
}
EXTENSIONS = frozenset(" ".join(_EXTENSIONS_BY_FORMAT.values()).split())
MAX_PIXELS = 300_000_000
MAX_FILE_BYTES = 2**31
MAX_ASPECT = 10_000
_LONGEST_ASPECT = 16


def decode(data: bytes, draft_side: int | None = None, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Decode the first frame. A JPEG may shrink by up to 8, as long as both sides keep `draft_side`."""
    try:
        image = _open(data)
        if image.width * image.height > max_pixels:
            raise UnreadableImageError(
                f"{image.width} x {image.height} pixels is over the limit of {max_pixels / 1e6:g} megapixels"
            )
        if max(image.size) > MAX_ASPECT * min(image.size):
            raise UnreadableImageError(
                f"{image.width} x {image.height} pixels is past the limit of {MAX_ASPECT:,} to 1"
            )
        if draft_side and image.format in ("JPEG", "MPO"):
            image.draft(None, (draft_side, draft_side))
        return to_rgb(image)
    except UnreadableImageError:
        raise
    except (MemoryError, Image.DecompressionBombError) as error:
        raise UnreadableImageError("too large to decode; save it as a JPEG or at a smaller size") from error
    except Exception as error:  # Pillow's decoders fail with many unrelated types
        raise UnreadableImageError(f"damaged image ({error or type(error).__name__})") from error


def to_rgb(image: Image.Image) -> Image.Image:
    """Upright RGB on a white background. The argument is left as it was."""
    image.load()
    with suppress(Exception):  # an image with damaged EXIF is read as stored
        if image.getexif().get(Image.ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = Image.fromarray(_to_eight_bits(np.asarray(image)))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(OSError, ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def render(image: Image.Image, view: View) -> np.ndarray:
    """uint8 pixels [size, size, 3], as torchvision's `Resize` and `CenterCrop` give them."""
    resampling = Image.Resampling[view.interpolation.upper()]
    if view.resize is None:
        return np.asarray(image.resize((view.size, view.size), resampling))
    short = min(image.size)
    if max(image.size) > _LONGEST_ASPECT * short:  # scaling a whole strip up could take gigabytes
        image = _centre(image, *(min(side, _LONGEST_ASPECT * short) for side in image.size))
    scaled = image.resize((view.resize * image.width // short, view.resize * image.height // short), resampling)
    return np.asarray(_centre(scaled, view.size, view.size))


def _centre(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


def _open(data: bytes) -> Image.Image:
    """`Image.open` would refuse a 200-megapixel photo, by a limit that belongs to the whole process."""
    for name in _formats():
        factory, accept = Image.OPEN[name]
        if accept is not None and accept(data[:16]) is True:
            with suppress(SyntaxError):  # AVIF and HEIF share a signature
                return factory(io.BytesIO(data), "")
    if not data:
        raise UnreadableImageError("the file is empty")
    if data[4:8] == b"ftyp" and "HEIF" not in _formats():
        raise UnreadableImageError("HEIC images need the `heic` extra: pip install pillow-heif")
    raise UnreadableImageError("not an image in a format that libfs reads, or its header is damaged")


@cache
def _formats() -> list[str]:
    Image.init()
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    return [name for name in _EXTENSIONS_BY_FORMAT if name in Image.OPEN]


def _to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Scale by the range that the values suggest: 0 to 1, or 8, 12 or 16 bits. Else stretch them."""
    tops = [1] if values.dtype.kind == "f" else []
    values = values.astype(np.float32)
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if not tops or np.array_equal(finite, finite.round()):
        tops += [255, 4095, 65535]
    if top := next((top for top in tops if low >= 0 and high <= top), None):
        low, high = 0, top
    scaled = (np.nan_to_num(values, nan=low, posinf=high, neginf=low) - low) * (255 / ((high - low) or 1))
    return scaled.round().astype(np.uint8)
