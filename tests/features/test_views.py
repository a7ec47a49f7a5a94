import hashlib
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import libfs
from libfs.extractors import pixels
from libfs.features.planning import choose_backbones
from libfs.features.rows import load_rows
from libfs.features.views import VIEWS, choose_viewed, load_views
from tests.making import picture


def keys_for(count):
    return [hashlib.sha256(str(number).encode()).digest() for number in range(count)]


def views_of(source, names, tally=None, **settings):
    table, how = libfs.read_source(source, tally=tally), libfs.Settings(**settings)
    backbones = choose_backbones(names, [table])
    rows = load_rows(table, backbones, how)
    return load_views(rows, backbones, how, choose_viewed(rows.keys, rows.labels))


def test_the_smallest_keys_of_each_class_are_viewed_once():
    keys = keys_for(40)
    chosen = choose_viewed([*keys, *keys], (["a"] * 30 + ["b"] * 3 + [""] * 7) * 2)
    assert chosen == sorted([*sorted(range(30), key=keys.__getitem__)[:10], 30, 31, 32])


@pytest.mark.parametrize(
    ("classes", "size", "each"), [(50, 12, 10), (100, 12, 5), (250, 3, 2), (251, 3, 0), (9, 1, 0), (3, 700, 0)]
)
def test_the_number_of_viewed_images_is_bounded(classes, size, each):
    labels = list(range(classes)) * size
    counts = Counter(labels[row] for row in choose_viewed(keys_for(len(labels)), labels))
    assert [counts[label] for label in range(classes)] == [each] * classes


def test_views_equal_images_that_were_turned_mirrored_and_cropped(tiny):
    view = choose_backbones(tiny[:1], [])[0].view
    side = view.size + (view.resize - view.size) // 2 * 2
    images = [picture(seed, (side, side)) for seed in range(2)]
    found = views_of([(image, "a") for image in images], tiny[:1], precision="float32")
    edge = round(0.15 * side)
    made = {
        "turn90": images[1].rotate(90),
        "turn180": images[1].rotate(180),
        "turn270": images[1].rotate(270),
        "mirror": images[1].transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        "crop": images[1].crop((edge, edge, side - edge, side - edge)),
    }
    expected = libfs.FeatureExtractor(tiny[:1], precision="float32").transform([made[name] for name in VIEWS])
    distances = np.linalg.norm(found.features[1][:, None] - expected, axis=2)
    assert (found.owners.tolist(), found.lacking) == ([0, 1], 0)
    assert (distances.diagonal() < 0.3 * np.sort(distances, axis=1)[:, 1]).all()


def test_views_are_decoded_together_cached_and_not_counted(tiny, photos, monkeypatch):
    decoded, decode_for, tally = [], pixels.decode_for, libfs.Tally()
    monkeypatch.setattr(pixels, "decode_for", lambda *given: decoded.append(1) or decode_for(*given))
    first = views_of(photos, tiny[:1], tally)
    assert (len(decoded), tally.computed, tally.reused) == (24, 12, 0)
    assert np.array_equal(views_of(photos, tiny[:1]).features, first.features)
    assert len(decoded) == 24


def test_a_feature_file_holds_the_views_of_its_folder(tiny, photos, tmp_path):
    libfs.extract(photos, tmp_path / "with.h5", library=tiny)
    libfs.extract(photos, tmp_path / "without.h5", library=tiny, views=False)
    libfs.extract(tmp_path / "with.h5", tmp_path / "second.h5", library=tiny[1:])
    assert np.array_equal(views_of(tmp_path / "with.h5", None).features, views_of(photos, tiny).features)
    assert np.array_equal(views_of(tmp_path / "second.h5", None).features, views_of(photos, tiny[1:]).features)
    without = views_of(tmp_path / "without.h5", None)
    assert (len(without.owners), without.lacking) == (0, 12)
    assert len(libfs.read_features(tmp_path / "with.h5")[0]) == 12
