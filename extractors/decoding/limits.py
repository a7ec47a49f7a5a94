"""The sizes beyond which a file is refused, before any of it is decoded."""

from libfs.errors import UnreadableImageError

MAX_PIXELS = 300_000_000
MAX_FILE_BYTES = 2**31
MAX_ASPECT = 10_000
_SAMPLES_PER_PIXEL = 4


def check_size(size: tuple[int, int], max_pixels: int, channels: int = 1) -> None:
    """Refuse an image that is too large. With more channels to decode than RGBA has, fewer pixels are allowed."""
    width, height = size
    limit = f"the limit of {max_pixels / 1e6:g} megapixels"
    if width * height > max_pixels:
        raise UnreadableImageError(f"{width} x {height} pixels is over {limit}")
    if width * height * channels > max_pixels * _SAMPLES_PER_PIXEL:
        raise UnreadableImageError(
            f"{width} x {height} pixels in {channels} channels is over {limit} in {_SAMPLES_PER_PIXEL} channels"
        )
    if max(size) > MAX_ASPECT * min(size):
        raise UnreadableImageError(f"{width} x {height} pixels is past the limit of {MAX_ASPECT:,} to 1")
