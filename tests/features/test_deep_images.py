"""One range scales all the deep images of a model or a feature file."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
import tifffile

import libfs
from libfs.cache.store import RowStore
from libfs.extractors.naming import describe
from tests.making import picture

LEVELS = {"dark": 250, "dim": 900, "bright": 3800}


def frame(seed, level):
    texture = np.asarray(picture(seed).convert("L")) / 255
    return (level * (0.6 + 0.4 * texture)).astype(np.uint16)


@pytest.fixture
def frames(tmp_path):
    for label, level in LEVELS.items():
        (tmp_path / "frames" / label).mkdir(parents=True)
        for seed in range(3):
            tifffile.imwrite(tmp_path / f"frames/{label}/{seed}.tif", frame(seed, level))
    return tmp_path / "frames"


def as_eight_bits(values, top):
    return (values * (255 / top)).round().clip(0, 255).astype(np.uint8)


def test_a_model_scales_each_image_by_the_range_that_it_was_fitted_with(tiny, frames, tmp_path):
    libfs.FewShotClassifier(tiny[0], precision="float32").fit(frames).save(tmp_path / "m")
    model = libfs.load(tmp_path / "m", precision="float32")
    for label, level in LEVELS.items():
        values = frame(7, level)
        expected = model.predict_proba(as_eight_bits(values, 4095))
        values[5, 5] = 65535
        np.testing.assert_allclose(model.predict_proba(values), expected, atol=0.02)
        assert model.predict(values).tolist() == [label]


def test_a_feature_file_carries_its_range(cli, tiny, frames):
    cli("extract", "frames", "-o", "f.h5", "--backbone", tiny[0])
    cli("fit", "f.h5", "-o", "stored")
    cli("fit", "frames", "-o", "direct", "--backbone", tiny[0])
    assert libfs.load("stored").ranges_ == libfs.load("direct").ranges_ == {"integer": (0, 4095)}
    assert cli("predict", "stored", "frames/dark/0.tif").rows[0]["label"] == "dark"
    cli("extract", "frames/dark", "-o", "dark.h5", "--backbone", tiny[0])
    assert "--pixel-range 0 4095" in cli("predict", "stored", "dark.h5", status=1).err
    cli("extract", "frames/dark", "-o", "dark.h5", "--backbone", tiny[0], "--pixel-range", 0, 4095)
    assert {row["label"] for row in cli("predict", "stored", "dark.h5").rows} == {"dark"}


def test_the_range_is_in_the_cache_key_of_deep_images_only(tiny, frames, photos):
    counts = [
        libfs.FeatureExtractor(tiny[0], pixel_range=(0, top)).extract([frames, photos]).computed
        for top in (4095, 65535, 4095)
    ]
    assert counts == [21, 9, 0]


def test_rows_that_were_cached_under_the_plain_key_are_not_served_for_a_deep_image(tiny, frames, private_cache):
    (backbone,), path = describe(tiny[0]), frames / "dark/0.tif"
    store = RowStore(private_cache, backbone.fingerprint("float32"))
    store.put(hashlib.sha256(path.read_bytes()).digest(), np.zeros(backbone.width, np.float32))
    store.flush()
    assert libfs.FeatureExtractor(tiny[0], precision="float32").transform([path]).any()


def test_an_extractor_keeps_the_range_that_it_met_first(tiny, frames):
    extractor = libfs.FeatureExtractor(tiny[0])
    together = extractor.transform(frames)
    assert np.array_equal(extractor.transform(frames / "dark"), together[3:6])


def test_pages_channels_and_values_that_are_left_out_are_said_once_even_from_the_cache(cli, tiny, frames, monkeypatch):
    monkeypatch.setattr("libfs.data.images._SETTLED_NANOSECONDS", 0)
    cli("fit", "frames", "-o", "m", "--backbone", tiny[0])
    Path("new").mkdir()
    for seed in range(2):
        stack = np.stack([frame(seed + page, 3000) for page in range(5)])
        tifffile.imwrite(f"new/time{seed}.tif", stack, imagej=True, metadata={"axes": "TYX"})
        tifffile.imwrite(f"new/five{seed}.tif", stack, imagej=True, metadata={"axes": "CYX"})
        tifffile.imwrite(f"new/other-camera{seed}.tif", frame(seed, 60000))
    for _ in range(2):
        lines = [line for line in cli("predict", "m", "new").err.splitlines() if line.startswith("2 images")]
        assert [sum(word in line for line in lines) for word in ("pages", "channels", "outside")] == [1, 1, 1]
