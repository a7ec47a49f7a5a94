import numpy as np
import pytest

from libfs.extractors.decoding import Kind, Traits, decode, extremes, inspect_image, range_for
from tests.extractors.decoding.making import GREY, as_rgb, assert_shows, counts, shown, tiff

FLAWS = {
    "hot pixel": np.s_[20, 30],
    "hot corner": np.s_[0, 0],
    "cluster": np.s_[10:14, 10:14],
    "column": np.s_[:, 7],
    "scattered": np.s_[::5, ::7],
}


def range_of(*images):
    return range_for([inspect_image(image) for image in images])


def flawed(pixels, place, value):
    """The image with the flaw, and where it is as it was."""
    changed, untouched = pixels.copy(), np.ones(pixels.shape, bool)
    changed[place], untouched[place] = value, False
    return changed, untouched


@pytest.mark.parametrize("place", FLAWS.values(), ids=FLAWS)
@pytest.mark.parametrize("value", [0, 4096, 40_000, 65535])
@pytest.mark.parametrize("offset", [0, 29_000])
def test_stray_pixels_change_nothing_else(place, value, offset):
    clean = counts(GREY, 11) + offset
    changed, untouched = flawed(clean, place, value)
    assert np.array_equal(shown(changed)[untouched], shown(clean)[untouched])
    assert np.array_equal(np.asarray(decode(changed))[untouched], np.asarray(decode(clean))[untouched])


@pytest.mark.parametrize("place", [np.s_[3, 3], np.s_[:, :45]], ids=["one", "most"])
@pytest.mark.parametrize("fill", [np.nan, np.inf, -np.inf, -9999, -32768, 3e38, -3.4028235e38, 1e20, -8888, 65535])
def test_fills_in_floats_change_nothing_else(place, fill):
    changed, untouched = flawed(np.float32(GREY / 255), place, fill)
    assert np.array_equal(shown(tiff(changed))[untouched], as_rgb(GREY)[untouched])
    assert np.array_equal(np.asarray(decode(tiff(changed)))[untouched], as_rgb(GREY)[untouched])


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("i2", -32768), ("i2", -9999), ("i2", 32767), ("u2", 65535), ("i4", -(2**31)), ("u4", 2**32 - 1), ("f8", -1e308)],
)
def test_fills_in_counts_leave_the_range(dtype, fill):
    assert range_of(flawed(counts(GREY).astype(dtype), np.s_[:30], fill)[0]) == (0, 4095)


def test_a_border_of_zeros_leaves_a_narrow_band_its_window():
    thermal = 29_000 + counts(GREY, 9)
    assert range_of(np.pad(thermal, 20), np.zeros_like(thermal)) == range_of(thermal)


@pytest.mark.parametrize(("dtype", "fill"), [("u2", 50_000), ("f4", 12345.678)])
def test_a_declared_fill_is_black_and_changes_nothing_else(dtype, fill):
    changed, untouched = flawed(counts(GREY).astype(dtype), np.s_[:20], fill)
    assert_shows(tiff(changed, extratags=[(42113, "s", 0, str(fill))]), GREY * untouched)


def test_sparse_bright_objects_count():
    random = np.random.default_rng(0)
    sky = random.poisson(100, (1024, 1024)).astype(np.uint16)
    for top, left in random.integers(0, 1000, (8, 2)):
        sky[top : top + 4, left : left + 4] = 3000
    assert range_of(sky) == (0, 4095)


def test_the_brighter_of_two_frames_stays_brighter():
    frames = [np.full((32, 32), level, np.uint16) for level in (250, 300, 4000, 4200)]
    levels = [decode(frame, value_range=range_of(*frames)).getpixel((0, 0))[0] for frame in frames]
    assert levels == [8, 9, 125, 131]


@pytest.mark.parametrize("bits", [8, 10, 11, 12, 14, 16])
def test_counts_keep_their_contrast(bits):
    assert_shows(counts(GREY, bits), GREY)


@pytest.mark.parametrize(
    ("kind", "low", "high", "expected"),
    [
        (Kind.INTEGER, 0, 0, (0, 255)),
        (Kind.INTEGER, 3, 40, (0, 255)),
        (Kind.INTEGER, 200, 240, (0, 255)),
        (Kind.INTEGER, 100, 2047, (0, 2047)),
        (Kind.INTEGER, -12, 2048, (0, 4095)),
        (Kind.INTEGER, 4000, 4000, (0, 4095)),
        (Kind.INTEGER, 29_300, 30_900, (28_672, 31_744)),
        (Kind.INTEGER, -1000, 1800, (-2048, 2048)),
        (Kind.INTEGER, -5, -5, (-8, 0)),
        (Kind.FLOAT, 0, 0, (0, 1)),
        (Kind.FLOAT, 0.8, 0.9, (0, 1)),
        (Kind.FLOAT, -0.02, 1.03, (0, 1)),
        (Kind.FLOAT, -0.9, 0.95, (-1, 1)),
        (Kind.FLOAT, 0.0001, 0.003, (0, 2**-8)),
        (Kind.FLOAT, 0.5, 9.5, (0, 16)),
        (Kind.FLOAT, 2.5, 240.5, (0, 255)),
        (Kind.FLOAT, 291.2, 309.9, (288, 320)),
    ],
)
def test_the_range_is_snapped(kind, low, high, expected):
    assert range_for([Traits(kind, low, high)]) == expected


def test_the_range_spans_all_images_in_any_order():
    traits = [Traits(Kind.INTEGER, 29_300, 29_400), Traits(Kind.INTEGER, 30_500, 30_900)]
    assert range_for(traits) == range_for(traits[::-1]) == (28_672, 31_744)


def test_values_beyond_the_range_are_clipped():
    values = np.array([[-1e308, -5, 10, 12, 20, 99, 1e308, np.nan]])
    assert np.asarray(decode(values, value_range=(10, 20)))[0, :, 0].tolist() == [0, 0, 0, 51, 255, 255, 255, 0]


def test_a_narrow_band_of_large_numbers_keeps_its_precision():
    assert_shows(2**30 + GREY.astype(np.int32), GREY, tolerance=1)


def test_bands_of_rows_give_the_same_answer_as_the_whole(monkeypatch):
    image = np.random.default_rng(0).normal(size=(51, 64))
    traits, pixels = inspect_image(image), shown(image)
    monkeypatch.setattr(extremes, "_BAND_PIXELS", 200)
    assert inspect_image(image) == traits
    assert np.array_equal(shown(image), pixels)
