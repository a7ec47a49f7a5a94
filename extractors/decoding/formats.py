"""The formats that libfs reads, by their extensions and by their first bytes."""

import re

from libfs.errors import UnreadableImageError

# Pillow registers many more, some of which (EPS) run outside programs.
_EXTENSIONS_BY_FORMAT = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png .apng",
    "WEBP": ".webp",
    "AVIF": ".avif",
    "TIFF": ".tif .tiff .btf .tf8",
    "BMP": ".bmp",
    "GIF": ".gif",
    "PPM": ".ppm .pgm .pbm .pnm",
    "HEIF": ".heic .heif .hif",
    "JPEG2000": ".jp2 .j2k .j2c .jpc .jpf .jpx",
    "JPEGXL": ".jxl",
}
EXTENSIONS = frozenset(" ".join(_EXTENSIONS_BY_FORMAT.values()).split())
FORMATS = tuple(_EXTENSIONS_BY_FORMAT)

# Short signatures go on into the header's first fields, so that a text that starts with "BM" or "P1" does not match.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBPVP8",
    "AVIF": rb"....ftypavi[fs]",
    "TIFF": rb"(II|MM)([*+]\x00|\x00[*+])",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\x00\x00\x00",
    "GIF": rb"GIF8[79]a",
    "PPM": rb"P[1-6]\s+(#[^\r\n]*\s+)*(\d+\s+\d+\s|#[^\r\n]*\Z)",
    "HEIF": rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)",
    "JPEG2000": rb"\x00\x00\x00\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "JPEGXL": rb"\x00\x00\x00\x0cJXL \r\n\x87\n|\xff\x0a",
}
_ANY_SIGNATURE = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), signature) for name, signature in _SIGNATURES.items()), re.DOTALL
)
_HEAD_BYTES = 64

# Most camera RAW files are TIFFs: Canon's CR2, Phase One's IIQ, and those (DNG, NEF, ARW) whose first tag marks the
# first page as a preview.
_CAMERA_RAW = re.compile(
    rb"II\*\x00....(CR\x02|IIII)"
    rb"|II\*\x00\x08\x00\x00\x00..\xfe\x00\x04\x00\x01\x00\x00\x00\x01\x00\x00\x00"
    rb"|MM\x00\*\x00\x00\x00\x08..\x00\xfe\x00\x04\x00\x00\x00\x01\x00\x00\x00\x01",
    re.DOTALL,
)


class CameraRawError(UnreadableImageError):
    """A camera RAW file, whose preview or mosaic must never stand for the picture."""


def format_of(data: bytes) -> str | None:
    """The name of the format that a file's first bytes announce."""
    match = _ANY_SIGNATURE.match(data, 0, _HEAD_BYTES)
    return match.lastgroup if match else None


def looks_like_image(head: bytes) -> bool:
    """Tell whether a file with no extension, or an odd one, is an image that libfs reads.

    Parameters
    ----------
    head : bytes
        The file's first 64 bytes.

    Returns
    -------
    bool
        False for camera RAW files, as far as their first bytes tell them from TIFFs. `decode` refuses the others.
    """
    return format_of(head) is not None and not _CAMERA_RAW.match(head)
