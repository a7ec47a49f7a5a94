"""The forms in which an image may be given, and the content key that identifies each."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from libfs.errors import LibfsError, UnreadableImageError
from libfs.extractors.decoding import MAX_FILE_BYTES, Content, Kind, decode, inspect_image, upright_size
from libfs.extractors.parts import Box

MOST_CHANNELS = 4
# File systems keep coarse times, so a file this new could change again under the same ones.
_SETTLED_NANOSECONDS = 2_000_000_000
# Resizing a float image overshoots a little.
_FLOAT_TOLERANCE = 0.02
_IMAGE_KEY_BYTES = 16
_JPEG_HEADER_BYTES = 2**17
_CONTENT_MARK = re.compile(r"sha256:[0-9a-f]{16}")


@dataclass(frozen=True)
class LazyImage:
    """An image that is no file of its own and is loaded when needed, such as a row of an array."""

    name: str
    load: Callable[[], Any]


# A path, encoded bytes, a PIL image, an array, a tensor or a `LazyImage`.
ImageInput = Any


def name_of(image: ImageInput, position: int) -> str:
    if isinstance(image, str):
        return image
    if isinstance(image, LazyImage):
        return image.name
    return getattr(image, "filename", "") or f"image {position}"


def handle_of(image: ImageInput) -> str | int:
    """What all mentions of one path, or of one object in memory, have in common."""
    return image if isinstance(image, str) else id(image)


def key_with_box(key: bytes, box: Box | None) -> bytes:
    """The content key of a box: the first half of its image's key, and a second half that tells the boxes apart."""
    if box is None:
        return key
    return image_part_of(key) + hashlib.sha256(key + str(box).encode()).digest()[_IMAGE_KEY_BYTES:]


def image_part_of(key: bytes) -> bytes:
    """What the content keys of an image and of all its boxes share."""
    return key[:_IMAGE_KEY_BYTES]


def content_mark(key: bytes) -> str:
    """How a file that libfs writes identifies an image, whatever the box. No spreadsheet takes it for a number."""
    return f"sha256:{key[:8].hex()}"


def is_content_mark(cell: object) -> bool:
    return isinstance(cell, str) and _CONTENT_MARK.fullmatch(cell) is not None


def read(image: ImageInput) -> tuple[bytes, Content]:
    """The image's key, and the very content that the key was computed from."""
    pixels = _content_of(image)
    if isinstance(pixels, bytes):
        return hashlib.sha256(pixels).digest(), pixels
    if inspect_image(pixels).kind != Kind.PLAIN:
        values = np.ascontiguousarray(pixels)
        return hashlib.sha256(f"{values.dtype.str} {values.shape}".encode() + values.tobytes()).digest(), pixels
    picture = decode(pixels)
    return hashlib.sha256(f"RGB {picture.size}".encode() + picture.tobytes()).digest(), picture


def size_of(image: ImageInput) -> tuple[int, int]:
    """The upright width and height, without decoding a file. Raises `UnreadableImageError`."""
    if isinstance(image, str) and image.lower().endswith((".jpg", ".jpeg")) and os.path.isfile(image):
        with suppress(OSError, UnreadableImageError), open(image, "rb") as file:  # a longer header is read below
            if (start := file.read(_JPEG_HEADER_BYTES)).startswith(b"\xff\xd8"):
                return upright_size(start)
    return upright_size(_content_of(image))


def signature(image: ImageInput) -> bytes | None:
    """Stands for a file's key until the file is written to or replaced, if that would be sure to show."""
    # Windows reports creation in place of change time, which leaves only times that a copy preserves.
    if not isinstance(image, str) or os.name != "posix":
        return None
    try:
        status = os.stat(image)
    except (OSError, ValueError):
        return None
    if time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) < _SETTLED_NANOSECONDS:
        return None
    version = (os.path.abspath(image), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return hashlib.sha256(ascii(version).encode()).digest()


def is_tensor(value: object) -> bool:
    """Without importing torch."""
    return hasattr(value, "detach") and hasattr(value, "movedim")


def _content_of(image: ImageInput) -> Content:
    try:
        if isinstance(image, LazyImage):
            image = image.load()
        if isinstance(image, str | os.PathLike):
            image = _read_file(image)
    except LibfsError:
        raise
    except (OSError, ValueError) as error:
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from error
    return image if isinstance(image, bytes | Image.Image) else _as_array(image)


def _read_file(path: str | os.PathLike[str]) -> bytes:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("not a file")
    if status.st_size > MAX_FILE_BYTES:
        raise ValueError(f"the file is over the limit of {MAX_FILE_BYTES // 2**30} GiB")
    with open(path, "rb") as file:
        return file.read()


def _as_array(image: Any) -> np.ndarray:
    """An array or a tensor as integers [height, width] or [height, width, channels]."""
    shape = tuple(image.shape)
    layout = "An array is height x width x channels"
    if is_tensor(image):
        layout = "A tensor is channels x height x width"
        image = image.detach().cpu()
        image = image.float() if image.is_floating_point() else image
        image = (image.movedim(0, -1) if image.ndim == 3 else image).numpy()
    channels_misplaced = image.ndim == 3 and image.shape[0] <= MOST_CHANNELS < image.shape[2]
    channels_misplaced |= image.ndim == 3 and image.shape[1] <= MOST_CHANNELS < image.shape[2]
    if image.ndim not in (2, 3) or channels_misplaced or image.dtype.kind not in "buif":
        raise LibfsError(f"{image.dtype} values of shape {shape} are no image. {layout}, or height x width.")
    if not image.size:
        raise UnreadableImageError("the image has no pixels")
    if image.dtype.kind == "f":
        return _from_unit_range(image)
    if image.dtype == np.int64 and image.min() >= 0 and image.max() <= 255:  # the type that Python's integers get
        return image.astype(np.uint8)
    return image


def _from_unit_range(values: np.ndarray) -> np.ndarray:
    low, high = float(values.min()), float(values.max())
    if not -_FLOAT_TOLERANCE <= low <= high <= 1 + _FLOAT_TOLERANCE:
        cause = "It looks normalised already; libfs normalises for each backbone itself" if low < 0 else "Scale it"
        raise LibfsError(
            f"an image of floats runs from {low:.3g} to {high:.3g}. {cause}. "
            "Give floats from 0 to 1, or integers such as uint8."
        )
    return (values.astype(np.float32).clip(0, 1) * 255).round().astype(np.uint8)
