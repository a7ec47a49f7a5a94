import io

import numpy as np
import pytest
from PIL import Image

from libfs.errors import UnreadableImageError
from libfs.extractors.decoding import Kind, Traits, decode, inspect_image, upright_size
from tests.extractors.decoding.making import GREY, OPACITY, RGB, as_rgb, assert_shows, counts, on_white
from tests.making import encoded, picture


@pytest.mark.parametrize("pixels", [GREY, RGB, np.dstack([RGB, GREY]), GREY > 99, RGB[::-1, ::2]])
def test_an_ordinary_array_equals_its_pil_image(pixels):
    assert inspect_image(pixels) == Traits()
    assert decode(pixels, value_range=(5, 9)).tobytes() == decode(Image.fromarray(pixels)).tobytes()
    assert upright_size(pixels) == Image.fromarray(pixels).size


@pytest.mark.parametrize("dtype", ["u2", ">u2", "i4", "i8", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
def test_a_deep_array_gives_the_picture(dtype, channels):
    pixels = np.dstack([RGB, RGB])[..., :channels]
    deep = counts(pixels, 11).astype(dtype)
    deep.flags.writeable = False
    assert_shows(deep, pixels[..., 0] if channels == 1 else as_rgb(pixels))
    assert inspect_image(deep).channels_left_out == max(0, channels - 3)


def test_two_channels_are_data_and_a_cut_out_is_opacity():
    assert inspect_image(RGB[..., :2]) == Traits(Kind.CHANNELS)
    assert_shows(RGB[..., :2], as_rgb(RGB[..., :2]))
    assert_shows(np.dstack([RGB, OPACITY]) / 255, on_white(RGB), tolerance=1)


@pytest.mark.parametrize("dtype", ["u2", ">u2", "i4", "f4"])
def test_a_deep_pil_image_equals_its_array(dtype):
    pixels = counts(GREY, 11).astype(dtype)
    image = Image.fromarray(np.rot90(pixels))
    image.getexif()[274] = 6
    assert inspect_image(image) == inspect_image(pixels)
    assert_shows(image, GREY)
    assert upright_size(image) == (64, 48)


@pytest.mark.parametrize("pixels", [np.zeros(5), np.zeros((2, 4, 4, 3)), np.zeros((4, 4), complex), np.zeros((0, 4))])
def test_an_array_that_is_no_image_is_refused(pixels):
    with pytest.raises(UnreadableImageError, match="height, width|no pixels"):
        decode(pixels)


@pytest.mark.parametrize(
    "data",
    [encoded(picture(), kind) for kind in ("JPEG", "PNG", "TIFF", "GIF")] + [encoded(Image.fromarray(counts(GREY)))],
    ids=["jpeg", "png", "tiff", "gif", "deep"],
)
def test_a_closed_image_is_named_as_such(data, tmp_path):
    (tmp_path / "image").write_bytes(data)
    with Image.open(tmp_path / "image") as never_loaded:
        pass
    with io.BytesIO(data) as file:
        without_file = Image.open(file)
    closed = Image.open(io.BytesIO(data))
    closed.load()
    closed.close()
    for image in (never_loaded, without_file, closed):
        with pytest.raises(UnreadableImageError, match="is closed; give its path"):
            decode(image)
