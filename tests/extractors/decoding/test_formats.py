import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from libfs.errors import UnreadableImageError
from libfs.extractors.decoding import Kind, Traits, decode, inspect_image, looks_like_image, upright_size
from tests.extractors.decoding.making import GREY, OPACITY, RGB, as_rgb, assert_shows, counts, on_white
from tests.making import encoded, picture

PILLOW_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "HEIF", "JPEG2000"]


def jpegxl(pixels, **options):
    return imagecodecs.jpegxl_encode(pixels, lossless=True, effort=1, **options)


def ppm(pixels, white=65535, as_text=False):
    variant = (2 if as_text else 5) + (pixels.ndim == 3)
    header = f"P{variant}\n# a comment\n{pixels.shape[1]} {pixels.shape[0]}\n{white}\n".encode()
    return header + (" ".join(map(str, pixels.ravel())).encode() if as_text else pixels.astype(">u2").tobytes())


WITH_ALPHA = {"png": imagecodecs.png_encode, "jp2": imagecodecs.jpeg2k_encode, "jxl": jpegxl}
WRITERS = {
    **WITH_ALPHA,
    "j2k": lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", bitspersample=12),
    "12-bit jxl": lambda pixels: jpegxl(pixels, bitspersample=12),
    "ppm": ppm,
    "12-bit ppm": lambda pixels: ppm(pixels, 4095),
    "text ppm": lambda pixels: ppm(pixels, as_text=True),
}


@pytest.fixture(autouse=True)
def heif_writer():
    decode(encoded(picture()))


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("pixels", [RGB, GREY], ids=["rgb", "grey"])
def test_twelve_bit_data_gives_the_picture(write, pixels):
    data = write(counts(pixels))
    assert_shows(data, pixels)
    assert np.array_equal(decode(data), as_rgb(pixels))
    assert inspect_image(data).kind == Kind.INTEGER
    assert upright_size(data) == (64, 48)
    assert looks_like_image(data[:64])
    with pytest.raises(UnreadableImageError, match="damaged"):
        decode(data[: len(data) * 3 // 4])


@pytest.mark.parametrize("write", WITH_ALPHA.values(), ids=WITH_ALPHA)
@pytest.mark.parametrize("pixels", [RGB, GREY], ids=["rgb", "grey"])
def test_a_last_channel_is_opacity_or_data(write, pixels):
    assert_shows(write(np.dstack([pixels, OPACITY])), on_white(pixels), tolerance=1)
    assert_shows(write(np.dstack([counts(pixels), counts(OPACITY, 16)])), on_white(pixels), tolerance=1)
    measured = np.dstack([pixels, RGB[..., 0]])
    assert_shows(write(counts(measured)), as_rgb(measured))
    assert inspect_image(write(counts(measured))).channels_left_out == (pixels.ndim == 3)


def test_a_deep_png_may_be_translucent_all_over():
    half = np.full_like(GREY, 128)
    assert_shows(imagecodecs.png_encode(counts(np.dstack([RGB, half]), 16)), on_white(RGB, half), tolerance=1)


@pytest.mark.parametrize("channels", [4, 6])
def test_jpeg_2000_may_have_more_channels_than_colours(channels):
    data = imagecodecs.jpeg2k_encode(np.dstack([RGB, RGB])[..., :channels].copy())
    assert_shows(data, RGB)
    assert inspect_image(data).channels_left_out == channels - 3


def test_a_declared_white_counts_where_there_is_no_range():
    assert np.array_equal(decode(ppm(counts(RGB, 10), 1023)), RGB)


@pytest.mark.parametrize("size", [(64, 48), (16, 16), (37, 5), (1200, 9), (9, 9000), (160, 90)])
def test_the_header_of_jpeg_xl_gives_its_size(size):
    pixels = np.asarray(picture(size=size))
    for data in (jpegxl(pixels), jpegxl(np.float32(pixels / 255)), jpegxl(np.stack([pixels, 255 - pixels]))):
        assert upright_size(data) == size
        assert_shows(data, pixels)


def test_a_sideways_photo_in_jpeg_xl_is_turned_upright():
    exif = Image.Exif()
    exif[274] = 6
    data = imagecodecs.jpegxl_encode_jpeg(encoded(picture().transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif))
    assert upright_size(data) == (64, 48)
    assert np.abs(np.asarray(decode(data)) - RGB.astype(int)).mean() < 12


@pytest.mark.parametrize("pixels", [RGB, counts(RGB), counts(GREY)], ids=["8 bits", "deep", "deep grey"])
def test_an_orientation_may_follow_the_pixels_of_a_png(pixels):
    exif = Image.Exif()
    exif[274] = 6
    chunk = b"eXIf" + exif.tobytes()[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    sideways = imagecodecs.png_encode(np.rot90(pixels).copy())
    data = sideways[:-12] + chunk + sideways[-12:]
    assert upright_size(data) == (64, 48)
    assert_shows(data, RGB if pixels.ndim == 3 else GREY)


@pytest.mark.parametrize("kind", PILLOW_FORMATS)
def test_an_ordinary_file_is_plain_and_known_by_its_head(kind):
    data = encoded(picture(), kind)
    assert inspect_image(data) == Traits()
    assert looks_like_image(data[:64])


@pytest.mark.parametrize("kind", PILLOW_FORMATS)
def test_the_size_is_that_of_the_decoded_image(kind):
    exif = Image.Exif()
    exif[274] = 8
    data = encoded(picture(), kind, exif=exif)
    assert upright_size(data) == decode(data).size


@pytest.mark.parametrize(
    "head",
    [
        b"",
        b"BMW,Audi,Fiat\n1,2,3\n4,5,6\n",
        b"P1 is the first plot\n",
        b"P3,label\n",
        b"GIF files to sort\n",
        b"MM/DD/YYYY\n",
        b"PK\x03\x04",
        "path,label".encode("utf-16"),
        b"RIFF\0\0\0\0WAVEfmt ",
        b"\0\0\0\x18ftypmp42",
        b"\0\0\0\x18ftypcrx ",
        b"II*\0\x10\0\0\0CR\x02\0",
        b"IIU\0\x18\0\0\0",
    ],
)
def test_other_files_do_not_look_like_images(head):
    assert not looks_like_image(head)
    assert inspect_image(head) == Traits()


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF"])
def test_further_frames_are_counted(kind):
    data = encoded(picture(), kind, save_all=True, append_images=[picture(1), picture(2)])
    assert inspect_image(data) == Traits(pages_left_out=2)
