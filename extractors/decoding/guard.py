"""Keeps the decoders' exceptions, warnings and log lines from the user."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import cast

from PIL import Image

from libfs.errors import UnreadableImageError

_IGNORE_DECODERS = ("ignore", None, Warning, re.compile(r"PIL\.|pillow_heif|tifffile|libfs\.extractors\.decoding"), 0)
_is_decoding = ContextVar("is_decoding", default=False)


def _is_from_other_work(record: logging.LogRecord) -> bool:
    return not _is_decoding.get()


for _name in ("tifffile", "imagecodecs", "PIL.TiffImagePlugin"):
    logging.getLogger(_name).addFilter(_is_from_other_work)


@contextmanager
def guarded() -> Iterator[None]:
    """Silence the decoders, and turn any failure into an `UnreadableImageError`."""
    # `warnings.catch_warnings` swaps the whole list, so overlapping threads would leave each other's filters behind.
    filters = cast(list, warnings.filters)
    filters.insert(0, _IGNORE_DECODERS)
    token = _is_decoding.set(True)
    try:
        yield
    except UnreadableImageError:
        raise
    except (MemoryError, Image.DecompressionBombError) as error:
        raise UnreadableImageError("too large to decode; save it as a JPEG or at a smaller size") from error
    except Exception as error:  # decoders fail with many unrelated types
        raise UnreadableImageError(f"damaged image ({str(error) or type(error).__name__})") from error
    finally:
        _is_decoding.reset(token)
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(_IGNORE_DECODERS)
