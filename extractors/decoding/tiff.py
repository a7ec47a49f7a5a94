"""What a TIFF's samples mean: depth, channels, opacity and no-data values."""

import io
from contextlib import suppress

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from libfs.errors import UnreadableImageError
from libfs.extractors.decoding import in_memory, pillow, tiff_planes
from libfs.extractors.decoding.formats import CameraRawError
from libfs.extractors.decoding.raster import COLOURS, Alpha, Raster, kind_of
from libfs.extractors.decoding.traits import Kind

_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_MOSAICS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_RAW_MARKS = (b"CR\x02", b"IIII")
_HEADER_BYTES = 8
# Tiles may overhang the image, and each is decoded whole.
_USUAL_TILE_PIXELS = 4096**2


def describe(data: bytes) -> Raster | None:
    """None for a file whose structure only Pillow can follow, if it is of 8 bits."""
    try:
        # The dialects that are turned off would look for further files.
        file = TiffFile(io.BytesIO(data), _multifile=False, is_mmstack=False, is_ndtiff=False)
        all_series = tiff_planes.all_series(file)
        series = tiff_planes.main_series(all_series)
    except Exception:  # tifffile fails with many unrelated types
        return in_memory.describe_image(pillow.open_file(data))
    if _is_camera_raw(data, file.pages.first, all_series):
        raise CameraRawError("a camera RAW file, which libfs does not develop; export it as a JPEG or TIFF")

    page = series.keyframe
    plane = tiff_planes.first_plane(series)
    is_first_page = len(plane.pages) == 1 and page.offset == file.pages.first.offset
    is_other_colour_space = page.photometric not in (*_GREYS, PHOTOMETRIC.RGB) and len(plane.pages) == 1
    alpha = Alpha.NONE if is_other_colour_space else _alpha(page)
    channels = min(plane.channels, COLOURS if alpha == Alpha.NONE else COLOURS + 1)
    kind = Kind.PLAIN if is_other_colour_space else kind_of(series.dtype)
    is_grey_with_data = page.photometric in _GREYS and plane.channels > 1 and alpha == Alpha.NONE
    if not is_first_page or _confuses_pillow(page) or is_grey_with_data:
        kind = max(kind, Kind.CHANNELS)

    def read() -> list[np.ndarray]:
        _check_decodable(page)
        samples = tiff_planes.read_plane(data, series, plane, channels)
        if is_other_colour_space:
            return _to_colours(page, samples)
        if 1 < page.bitspersample < 8:
            return [channel * (255 // (2**page.bitspersample - 1)) for channel in samples]
        return samples

    orientation = page.tags.valueof("Orientation", 1)
    return Raster(
        plane.size,
        kind,
        read,
        decoded_channels=plane.channels if plane.in_rows else page.samplesperpixel * page.imagedepth,
        alpha=alpha,
        opaque=2**page.bitspersample - 1 if series.dtype == np.uint16 else None,
        no_data=_no_data(page),
        inverted=page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE,
        orientation=orientation if isinstance(orientation, int) else 1,
        pages_left_out=tiff_planes.count_left_out(all_series, series, plane),
        channels_left_out=len(page.extrasamples[1:]) if is_other_colour_space else plane.channels - channels,
        try_pillow=kind == Kind.PLAIN and alpha != Alpha.DOUBTFUL,
    )


def _is_camera_raw(data: bytes, first: TiffPage, all_series: list[TiffPageSeries]) -> bool:
    has_mosaic = any(series.keyframe.photometric in _MOSAICS for series in all_series)
    has_only_previews = bool(first.subifds) and all(series.keyframe.is_reduced for series in all_series)
    return first.is_dng or has_mosaic or has_only_previews or data.startswith(_RAW_MARKS, _HEADER_BYTES)


def _alpha(page: TiffPage) -> Alpha:
    is_rgb = page.photometric == PHOTOMETRIC.RGB
    if not (page.samplesperpixel > COLOURS if is_rgb else page.samplesperpixel == 2):
        return Alpha.NONE
    if not page.extrasamples:
        return Alpha.DOUBTFUL
    if page.extrasamples[0] == EXTRASAMPLE.UNSPECIFIED:
        return Alpha.NONE
    if page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA:
        return Alpha.PREMULTIPLIED
    # Programs for measurements mark the fourth channel of any array as opacity, unless they are told otherwise.
    is_from_tifffile = page.is_shaped or page.software.startswith("tifffile")
    is_from_gdal = page.is_geotiff or "GDAL_METADATA" in page.tags
    is_measured = is_from_tifffile or is_from_gdal or page.is_ome or page.is_imagej
    return Alpha.DOUBTFUL if is_rgb and is_measured else Alpha.MARKED


def _confuses_pillow(page: TiffPage) -> bool:
    """Pillow misplaces the samples of volumes, and of separate planes that are grey, or deep and uncompressed."""
    is_planar = page.shaped[0] > 1
    is_deep_and_raw = page.bitspersample > 8 and page.compression == COMPRESSION.NONE
    return page.imagedepth > 1 or (is_planar and (page.photometric in _GREYS or is_deep_and_raw))


def _no_data(page: TiffPage) -> float | None:
    """tifffile's own reading gives 0 both for a missing tag and for one that does not fit the samples' type."""
    with suppress(ValueError):
        return float(str(page.tags.valueof("GDAL_NODATA", "")).replace(",", "."))
    return None


def _check_decodable(page: TiffPage) -> None:
    if page.dtype is None or page.dtype.kind not in "biuf":
        raise UnreadableImageError("a TIFF whose samples are not real numbers; save it as integers or floats")
    tile_pixels = page.tilewidth * page.tilelength * page.tiledepth
    if tile_pixels > max(_USUAL_TILE_PIXELS, 4 * page.imagewidth * page.imagelength):
        raise ValueError("its tiles are far larger than the image")


def _to_colours(page: TiffPage, samples: list[np.ndarray]) -> list[np.ndarray]:
    """RGB from the other colour spaces, for files that Pillow cannot open."""
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return [levels[samples[0]] for levels in (page.colormap >> 8).astype(np.uint8)]
    is_converted = page.compression == COMPRESSION.JPEG and page.shaped[0] == 1 and page.dtype == np.uint8
    if page.photometric == PHOTOMETRIC.YCBCR and is_converted:
        return samples
    raise UnreadableImageError("a TIFF that is damaged, or in a colour space that libfs does not read; save it as RGB")
