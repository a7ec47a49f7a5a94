import numpy as np
import pytest
from PIL import Image, ImageCms

from libfs.errors import UnreadableImageError
from libfs.extractors.decoding import decode
from tests.making import encoded, picture


def pixels(data, **options):
    return np.asarray(decode(data, **options)).astype(int)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "HEIF"])
def test_every_format_gives_the_picture(kind):
    decode(encoded(picture()))  # registers the HEIF writer too
    assert np.abs(pixels(encoded(picture(), kind)) - np.asarray(picture())).mean() < 12


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_sideways_photo_is_turned_upright(kind, mode):
    upright = picture().convert(mode)
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = encoded(upright.transpose(Image.Transpose.ROTATE_90), kind, exif=exif)
    assert np.abs(pixels(stored) - np.asarray(upright.convert("RGB"))).mean() < 12


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_damaged_exif_is_read_as_stored(kind):
    damaged = encoded(picture(), kind, exif=b"Exif\0\0nonsense, not a TIFF header")
    assert np.array_equal(pixels(damaged), pixels(encoded(picture(), kind)))


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([0, 1000, 65535], np.uint16, [0, 4, 255]),
        ([300, 2048, 4095], np.uint16, [19, 128, 255]),
        ([0, 100, 255], np.int32, [0, 100, 255]),
        ([-1000, 0, 3000], np.int32, [0, 64, 255]),
        ([np.nan, 0.25, 1.0], np.float32, [0, 64, 255]),
        ([0.5, 1.0, 2.5], np.float32, [0, 64, 255]),
    ],
)
def test_deep_images_are_scaled_not_clipped(values, dtype, expected):
    assert pixels(encoded(Image.fromarray(np.array([values], dtype)), "TIFF"))[0, :, 0].tolist() == expected


def test_transparency_shows_white_and_never_the_hidden_colour():
    assert pixels(encoded(Image.new("RGBA", (2, 2), (255, 0, 0, 0))))[0, 0].tolist() == [255, 255, 255]
    assert pixels(encoded(Image.new("LA", (2, 2), (0, 128))))[0, 0].tolist() == [127, 127, 127]
    palette = Image.new("P", (2, 2), 0)
    palette.putpalette([0, 0, 255])
    assert pixels(encoded(palette, transparency=0))[0, 0].tolist() == [255, 255, 255]


@pytest.mark.parametrize(
    "profile",
    [None, b"broken", ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()],
    ids=["none", "broken", "not-cmyk"],
)
def test_cmyk_without_a_usable_profile_is_converted_plainly(profile):
    cyan = encoded(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "TIFF", icc_profile=profile)
    assert pixels(cyan)[0, 0].tolist() == [0, 255, 255]


def test_an_animation_gives_its_first_frame():
    frames = [Image.new("RGB", (4, 4), colour) for colour in ("red", "blue")]
    assert pixels(encoded(frames[0], "GIF", save_all=True, append_images=frames[1:]))[0, 0].tolist() == [255, 0, 0]


def test_a_large_jpeg_shrinks_but_keeps_the_requested_side():
    data = encoded(picture(size=(2400, 1800)), "JPEG")
    assert decode(data, draft_side=512).size == (1200, 900)
    assert decode(data).size == (2400, 1800)


def test_a_200_megapixel_photo_is_read_and_the_limit_is_our_own():
    limit = Image.MAX_IMAGE_PIXELS
    data = encoded(Image.new("L", (16320, 12240), 90), "JPEG")
    assert decode(data, draft_side=512).size == (2040, 1530)
    assert limit == Image.MAX_IMAGE_PIXELS
    with pytest.raises(UnreadableImageError, match="16320 x 12240 pixels is over the limit of 100 megapixels"):
        decode(data, max_pixels=100_000_000)


@pytest.mark.parametrize(
    ("data", "reason"),
    [(b"", "empty"), (b"%!PS-Adobe-3.0 EPSF-3.0\n", "not an image"), (encoded(picture(), "JPEG")[:-200], "truncated")],
    ids=["empty", "postscript", "truncated"],
)
def test_bad_bytes_give_the_reason(data, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        decode(data)


def test_the_callers_image_is_left_alone():
    image = picture()
    image.getexif()[0x0112] = 6
    assert decode(image).size == (48, 64)
    assert image.size == (64, 48)
