import pytest
from PIL import Image

from libfs.errors import UnreadableImageError
from libfs.extractors.decoding import decode, decode_for
from tests.making import encoded, picture

CODINGS = [
    {},
    {"optimize": True, "subsampling": 0},
    {"restart_marker_blocks": 1},
    {"progressive": True},
    {"progressive": True, "restart_marker_rows": 1},
]


@pytest.mark.parametrize("coding", CODINGS, ids=str)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_only_the_end_marker_may_be_missing(coding, mode):
    data = encoded(picture(size=(40, 24)).convert(mode), "JPEG", quality=90, **coding)
    assert decode(data[:-1]) == decode(data[:-2]) == decode(data)
    for length in range(len(data) - 2):
        with pytest.raises(UnreadableImageError):
            decode(data[:length])


def test_the_end_marker_of_a_thumbnail_is_not_the_photos():
    data = encoded(picture(), "JPEG", progressive=True, comment=encoded(picture(1), "JPEG"))
    assert decode(data[:-2], draft_side=10) == decode(data, draft_side=10)


def test_a_download_that_ends_in_zeros_is_refused():
    data = encoded(picture(), "JPEG", progressive=True, quality=95)
    with pytest.raises(UnreadableImageError, match="truncated"):
        decode(data[:-50] + bytes(5000))


@pytest.mark.parametrize(("kind", "decodes"), [("JPEG", 2), ("PNG", 1), ("TIFF", 1)])
def test_sides_share_a_decode_where_they_can(kind, decodes):
    data = encoded(picture(size=(400, 300)), kind)
    images = decode_for(data, [None, 200, 100, 120])
    assert len({id(image) for image in images.values()}) == decodes
    for side, image in images.items():
        assert image.tobytes() == decode(data, side).tobytes()


def test_a_damaged_index_of_further_frames_is_ignored():
    data = encoded(picture(), "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    assert decode(data.replace(b"MPF\0II", b"MPF\0XX")).tobytes() == decode(data).tobytes()
