"""Keeps Pillow's own limit on pixels from the files that libfs reads, to which `limits.check_size` applies.

That limit is a global of the whole process, and must go on guarding whatever else the program opens.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from PIL import AvifImagePlugin, Image

_is_exempt = ContextVar("is_exempt", default=False)
_pillows_check = Image._decompression_bomb_check


def _check_unless_exempt(*arguments: Any, **options: Any) -> None:
    if not _is_exempt.get():
        _pillows_check(*arguments, **options)


Image._decompression_bomb_check = _check_unless_exempt


def without_limit(factory: Callable[..., Image.Image]) -> Callable[..., Image.Image]:
    """For a format whose header Pillow checks as it reads it, and before it allocates any pixels."""

    def open_header(*arguments: Any) -> Image.Image:
        token = _is_exempt.set(True)
        try:
            return factory(*arguments)
        finally:
            _is_exempt.reset(token)

    return open_header


class Avif(AvifImagePlugin.AvifImageFile):
    """Since Pillow 13, the decoder is told to refuse frames of over 45 megapixels, which phones exceed."""

    def _open(self) -> None:
        super()._open()
        self._decoder = _DecoderUpTo(self._decoder, self.width * self.height)


class _DecoderUpTo:
    def __init__(self, decoder: Any, pixels: int) -> None:
        self.decoder = decoder
        self.pixels = pixels

    def get_frame(self, index: int, *limit: int) -> Any:
        # A frame may be coded a little larger than it is shown.
        return self.decoder.get_frame(index, *(max(given, 2 * self.pixels) if given else 0 for given in limit))
