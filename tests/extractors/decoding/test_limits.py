import io
import logging
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from libfs.errors import UnreadableImageError
from libfs.extractors.decoding import cut, decode, inspect_image
from tests.extractors.decoding.making import GREY, OPACITY, RGB, counts, tiff
from tests.making import encoded, picture

SIDEWAYS = Image.Exif()
SIDEWAYS[274] = 6
FILES = {
    **{kind: encoded(picture(), kind) for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM", "AVIF", "JPEG2000")},
    "lossless WebP": encoded(picture(), "WEBP", lossless=True),
    "transparent WebP": encoded(Image.fromarray(np.dstack([RGB, OPACITY])), "WEBP", lossless=True),
    "sideways WebP": encoded(Image.fromarray(np.dstack([RGB, OPACITY])), "WEBP", exif=SIDEWAYS),
    "animated WebP": encoded(picture(), "WEBP", save_all=True, append_images=[picture(1)]),
    "animated GIF": encoded(picture(), "GIF", save_all=True, append_images=[picture(1)], disposal=2),
    "animated PNG": encoded(picture(), "PNG", save_all=True, append_images=[picture(1)]),
    "sideways TIFF": encoded(picture().convert("CMYK"), "TIFF", compression="tiff_lzw", exif=SIDEWAYS),
    "deep TIFF": tiff(counts(RGB)),
    "deep PNG": imagecodecs.png_encode(counts(RGB)),
    "deep JPEG 2000": imagecodecs.jpeg2k_encode(counts(RGB)),
    "JPEG XL": imagecodecs.jpegxl_encode(RGB, effort=1),
}


@pytest.mark.parametrize("data", FILES.values(), ids=FILES)
@pytest.mark.parametrize("pillows_limit", [100, 2000], ids=["refuses", "warns"])
def test_pillows_limit_does_not_apply(data, pillows_limit, monkeypatch):
    expected = decode(data).tobytes()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_limit)
    assert decode(data).tobytes() == expected


def test_pillows_limit_still_guards_the_rest_of_the_program(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    decode(FILES["JPEG"])
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(FILES["JPEG"]))


@pytest.mark.parametrize("data", FILES.values(), ids=FILES)
def test_one_limit_holds_for_every_format(data):
    decode(data, max_pixels=64 * 48)
    with pytest.raises(UnreadableImageError, match="(64 x 48|48 x 64) pixels is over the limit"):
        decode(data, max_pixels=64 * 48 - 1)


@pytest.mark.parametrize("read", [decode, inspect_image])
def test_channels_count_towards_the_limit_before_they_are_decoded(read):
    data = tiff(np.dstack([counts(GREY)] * 9), planarconfig="contig", compression="zlib")
    with pytest.raises(UnreadableImageError, match="in 9 channels is over the limit"):
        read(data[:1000], max_pixels=2 * 64 * 48)


def test_only_the_pages_that_are_used_count_towards_the_limit():
    assert decode(tiff(np.stack([counts(GREY)] * 9)), max_pixels=64 * 48).size == (64, 48)


def test_a_deep_image_is_never_copied_whole_as_floats():
    pixels = np.full((4000, 6000), 3000, np.uint16)
    tracemalloc.start()
    decode(pixels)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < pixels.nbytes


@pytest.mark.parametrize("box", [(3, 4, 50, 40), (-5, 10.6, 70.2, 60)])
def test_a_cut_is_a_crop_without_pillows_limit(box, monkeypatch):
    expected = picture().crop(box)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert cut(picture(), box) == expected


def test_threads_leave_warnings_and_logging_as_they_were(caplog):
    noisy = [
        tiff(GREY, description='{"shape": [7, 7]}', metadata=None),
        encoded(picture(), "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0"),
    ]
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(decode, noisy * 50))
    assert warnings.filters == filters
    logging.getLogger("tifffile").warning("from the user's own work")
    assert caplog.messages == ["from the user's own work"]
    caplog.clear()
