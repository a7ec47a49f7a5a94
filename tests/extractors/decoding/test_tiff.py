import numpy as np
import pytest
from PIL import Image, ImageOps

from libfs.errors import UnreadableImageError
from libfs.extractors.decoding import Kind, Traits, decode, inspect_image, looks_like_image, upright_size
from tests.extractors.decoding.making import (
    GREY,
    OPACITY,
    RGB,
    as_rgb,
    assert_shows,
    counts,
    on_white,
    tiff,
    tiff_of_pages,
)
from tests.making import encoded, picture

DEPTHS = {"8 bits": lambda pixels: pixels, "12 bits": counts, "floats": lambda pixels: np.float32(pixels / 255)}
STORAGES = [
    {},
    {"byteorder": ">"},
    {"bigtiff": True, "byteorder": ">"},
    {"tile": (16, 32)},
    {"compression": "lzw", "rowsperstrip": 5},
    {"compression": "zlib", "predictor": True, "byteorder": ">"},
    {"compression": "png"},
]
FIVE = np.dstack([RGB, np.asarray(picture(1))[..., :2]])
depths = pytest.mark.parametrize("deepen", DEPTHS.values(), ids=DEPTHS)


def planes(pixels):
    return np.moveaxis(pixels, -1, 0)


def left_out(content):
    traits = inspect_image(content)
    return {"pages": traits.pages_left_out, "channels": traits.channels_left_out}


@depths
@pytest.mark.parametrize("storage", STORAGES, ids=str)
def test_every_storage_gives_the_picture(deepen, storage):
    if storage.get("compression") == "png" and deepen(RGB).dtype.kind == "f":
        storage = {"compression": "zstd"}
    assert_shows(tiff(deepen(GREY), **storage), GREY)
    assert_shows(tiff(deepen(RGB), photometric="rgb", **storage), RGB)
    assert_shows(tiff(planes(deepen(RGB)), photometric="rgb", planarconfig="separate", **storage), RGB)
    assert_shows(tiff(deepen(GREY), photometric="miniswhite", **storage), 255 - GREY)


@pytest.mark.parametrize("storage", [{}, {"bigtiff": True, "byteorder": ">"}], ids=str)
def test_compressed_colours_palettes_and_single_bits(storage):
    assert np.abs(np.asarray(decode(tiff(RGB, compression="jpeg", **storage))) - RGB.astype(int)).mean() < 4
    colours = np.random.default_rng(0).integers(0, 256, (3, 256), dtype=np.uint16)
    assert_shows(tiff(GREY, colormap=colours * 257, **storage), colours.T[GREY])
    assert_shows(tiff(GREY > 99, photometric="miniswhite", **storage), 255 * (GREY <= 99))


def test_deep_cmyk_in_compressed_planes_gives_the_picture():
    inks = planes(counts(np.dstack([255 - RGB, np.zeros_like(GREY)]), 16))
    assert_shows(tiff(inks, photometric="separated", planarconfig="separate", compression="lzw"), RGB)


def test_packed_samples_give_the_picture():
    pytest.importorskip("imagecodecs", minversion="2026.3.6", reason="earlier versions cannot write them")
    assert_shows(tiff(GREY // 16, bitspersample=4, bigtiff=True, byteorder=">"), GREY // 16 * 17)
    assert_shows(tiff(counts(GREY), bitspersample=12), GREY)


@pytest.mark.parametrize(
    ("dtype", "kind"), [("u1", Kind.PLAIN), ("i1", Kind.INTEGER), ("u4", Kind.INTEGER), ("f2", Kind.FLOAT)]
)
def test_the_kind_follows_the_samples(dtype, kind):
    assert inspect_image(tiff((GREY // 2).astype(dtype))).kind == kind


@depths
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_picture_is_turned_upright(deepen, orientation):
    stored = picture()
    stored.getexif()[274] = orientation
    upright = ImageOps.exif_transpose(stored)
    data = tiff(deepen(RGB), photometric="rgb", extratags=[(274, "H", 1, orientation)])
    assert_shows(data, np.asarray(upright))
    assert upright_size(data) == upright.size


@depths
@pytest.mark.parametrize("channels", [2, 3, 4, 5])
@pytest.mark.parametrize(
    "store",
    [
        lambda pixels: tiff(planes(pixels), imagej=True, metadata={"axes": "CYX"}),
        lambda pixels: tiff(planes(pixels), imagej=True, metadata={"axes": "CYX"}, truncate=True, byteorder=">"),
        lambda pixels: tiff(planes(pixels), ome=True, metadata={"axes": "CYX"}, compression="zlib"),
        lambda pixels: tiff(planes(pixels), photometric="minisblack", metadata={"axes": "CYX"}),
        lambda pixels: tiff(planes(pixels), photometric="minisblack", planarconfig="separate"),
        lambda pixels: tiff(pixels, photometric="minisblack", planarconfig="contig"),
        lambda pixels: tiff(pixels, photometric="minisblack"),
    ],
    ids=["imagej", "one header", "ome", "named axis", "planar", "interleaved", "a page per row"],
)
def test_up_to_three_channels_are_used(deepen, channels, store):
    data = store(deepen(FIVE[..., :channels]))
    assert_shows(data, as_rgb(FIVE[..., :channels]))
    assert left_out(data) == {"pages": 0, "channels": max(0, channels - 3)}
    assert inspect_image(data).kind != Kind.PLAIN
    assert upright_size(data) == (64, 48)


@pytest.mark.parametrize(("axes", "options"), [("TZCYX", {"imagej": True}), ("CTZYX", {"ome": True})])
def test_a_hyperstack_gives_the_channels_of_its_first_plane(axes, options):
    stack = np.zeros((2, 5, 4, *GREY.shape), np.uint8)
    stack[0, 0] = planes(FIVE[..., :4])
    data = tiff(stack.transpose(["TZCYX".index(axis) for axis in axes]), metadata={"axes": axes}, **options)
    assert_shows(data, RGB)
    assert left_out(data) == {"pages": 36, "channels": 1}


def test_plain_pages_are_counted():
    pages = [picture(1), picture(2, (20, 40)), picture(3).convert("L")]
    data = encoded(picture(), "TIFF", save_all=True, append_images=pages)
    assert_shows(data, RGB)
    assert inspect_image(data) == Traits(pages_left_out=3)


@depths
@pytest.mark.parametrize("options", [{"imagej": True, "metadata": {"axes": "ZYX"}}, {"volumetric": True}], ids=str)
def test_a_stack_gives_its_first_slice(deepen, options):
    data = tiff(planes(deepen(FIVE)), **options)
    assert_shows(data, FIVE[..., 0])
    assert left_out(data) == {"pages": 4, "channels": 0}


@pytest.mark.parametrize(
    "pages",
    [
        [(RGB, {}), (RGB[::2, ::2], {}), (RGB[::4, ::4], {})],
        [(RGB, {"subifds": 1}), (RGB[::2, ::2], {"subfiletype": 1})],
        [(RGB, {}), (RGB[::7, ::7], {})],
        [(RGB, {}), (RGB[:9, :9], {"subfiletype": 1})],
    ],
    ids=["pyramid", "sub-pages", "thumbnail", "marked thumbnail"],
)
def test_smaller_copies_are_not_left_out(pages):
    assert_shows(tiff_of_pages(*pages), RGB)
    assert inspect_image(tiff_of_pages(*pages)) == Traits()


def test_a_thumbnail_that_comes_first_is_not_the_picture():
    data = tiff_of_pages((RGB[::4, ::4], {"subfiletype": 1}), (RGB, {}))
    assert_shows(data, RGB)
    assert inspect_image(data) == Traits(Kind.CHANNELS)


@pytest.mark.parametrize("deepen", [*DEPTHS.values(), lambda pixels: counts(pixels, 16)])
@pytest.mark.parametrize("options", [{}, {"extrasamples": ["unspecified"]}], ids=["default", "unspecified"])
def test_a_fourth_channel_of_data_is_left_out(deepen, options):
    data = tiff(deepen(FIVE[..., :4]), photometric="rgb", **options)
    assert_shows(data, RGB)
    assert left_out(data) == {"pages": 0, "channels": 1}


def test_only_a_fourth_channel_that_pillow_misreads_changes_the_kind():
    assert inspect_image(tiff(FIVE[..., :4])).kind == Kind.CHANNELS
    assert inspect_image(tiff(FIVE[..., :4], extrasamples=["unspecified"])).kind == Kind.PLAIN
    assert inspect_image(tiff(np.dstack([RGB, OPACITY]))).kind == Kind.PLAIN


@pytest.mark.parametrize("deepen", [DEPTHS["8 bits"], DEPTHS["floats"], lambda pixels: counts(pixels, 16)])
@pytest.mark.parametrize(("colours", "photometric"), [(RGB, "rgb"), (GREY, "minisblack")], ids=["rgb", "grey"])
@pytest.mark.parametrize("mark", ["unassalpha", "assocalpha"])
@pytest.mark.parametrize("planar", [False, True])
def test_opacity_shows_white(deepen, colours, photometric, mark, planar):
    stored = np.atleast_3d(colours)
    if mark == "assocalpha":
        stored = np.uint8(np.round(stored * (OPACITY[..., None] / 255)))
    stored = deepen(np.dstack([stored, OPACITY]))
    layout = "separate" if planar else "contig"
    data = tiff(planes(stored) if planar else stored, photometric=photometric, extrasamples=[mark], planarconfig=layout)
    assert_shows(data, on_white(colours), tolerance=2)
    assert left_out(data) == {"pages": 0, "channels": 0}


def test_a_paint_programs_opacity_is_believed():
    data = encoded(Image.fromarray(FIVE[..., :4]), "TIFF")
    assert_shows(data, on_white(RGB, FIVE[..., 3]), tolerance=1)
    assert inspect_image(data) == Traits()


@pytest.mark.parametrize(
    "pages",
    [
        [(RGB[::4, ::4], {"subfiletype": 1, "extratags": [(50706, "B", 4, (1, 4, 0, 0))]})],
        [(RGB[::4, ::4], {"subfiletype": 1, "subifds": 1}), (counts(GREY), {"photometric": "cfa"})],
    ],
    ids=["dng", "nef"],
)
def test_camera_raw_is_refused(pages):
    data = tiff_of_pages(*pages)
    assert not looks_like_image(data[:64])
    for read in (decode, inspect_image, upright_size):
        with pytest.raises(UnreadableImageError, match="camera RAW"):
            read(data)


@depths
@pytest.mark.parametrize("storage", [{}, {"compression": "zlib"}, {"compression": "lzw", "tile": (16, 16)}], ids=str)
def test_a_truncated_file_is_refused(deepen, storage):
    data = tiff(deepen(RGB), photometric="rgb", **storage)
    for length in (6, 40, len(data) // 2, len(data) - 20):
        with pytest.raises(UnreadableImageError):
            decode(data[:length])


@depths
@pytest.mark.parametrize("description", ["ImageJ=1.11a\nimages=9\nchannels=9", '{"shape": [7, 7]}', "<OME><a></OME>"])
def test_wrong_metadata_leaves_the_picture_readable(deepen, description):
    assert_shows(tiff(deepen(GREY), description=description, metadata=None), GREY)


def test_samples_that_no_decoder_reads_truly_are_refused():
    with pytest.raises(UnreadableImageError, match="save it as RGB"):
        decode(tiff(planes(counts(FIVE[..., :4])), photometric="separated", planarconfig="separate"))
    with pytest.raises(UnreadableImageError, match="not real numbers"):
        decode(tiff(GREY.astype(np.complex64)))
