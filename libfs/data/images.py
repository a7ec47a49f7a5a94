"""The forms in which an image may be given, and the content key that identifies each."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from PIL import Image

from libfs.errors import LibfsError, UnreadableImageError
from libfs.extractors.decoding import MAX_FILE_BYTES, decode

# File systems keep coarse times, so a file this new could change again under the same ones.
_SETTLED_NANOSECONDS = 2_000_000_000


@dataclass(frozen=True)
class LazyImage:
    """An image that is no file of its own, such as a row of an array or a crop."""

    name: str
    load: Callable[[], Image.Image]


ImageInput = str | Image.Image | LazyImage


def as_images(images: Any) -> list[ImageInput]:
    """Check what a caller gave as a sequence of paths or PIL images."""
    if isinstance(images, str | os.PathLike | Image.Image) or not isinstance(images, Iterable):
        raise LibfsError("expected a list of image paths or PIL images. For a folder, see libfs.read_source.")
    if getattr(images, "ndim", 1) != 1:
        raise LibfsError("expected one path or PIL image per item, but got a table of features or pixels.")
    listed = []
    for position, image in enumerate(images):
        if not isinstance(image, str | os.PathLike | Image.Image | LazyImage):
            raise LibfsError(f"item {position} is of type {type(image).__name__}, not a path or a PIL image.")
        listed.append(os.fspath(image) if isinstance(image, os.PathLike) else image)
    return listed


def name_of(image: ImageInput, position: int) -> str:
    if isinstance(image, Image.Image):
        return getattr(image, "filename", "") or f"image {position}"
    return image.name if isinstance(image, LazyImage) else str(image)


def read(image: ImageInput) -> tuple[bytes, bytes | Image.Image]:
    """The image's key, and the very content that the key was computed from."""
    try:
        if isinstance(image, str):
            data = _read_file(image)
            return hashlib.sha256(data).digest(), data
        pixels = decode(image.load() if isinstance(image, LazyImage) else image)
    except (OSError, ValueError) as error:
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from error
    if not pixels.width or not pixels.height:
        raise UnreadableImageError("the image has no pixels")
    return hashlib.sha256(f"RGB {pixels.size}".encode() + pixels.tobytes()).digest(), pixels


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


def _read_file(path: str) -> bytes:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("not a file")
    if status.st_size > MAX_FILE_BYTES:
        raise ValueError(f"the file is over the limit of {MAX_FILE_BYTES // 2**30} GiB")
    with open(path, "rb") as file:
        return file.read()
