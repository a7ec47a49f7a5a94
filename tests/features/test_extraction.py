import os
import pickle
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image

import libfs
from libfs._support.progress import Progress
from libfs.cache.maintenance import usage
from libfs.data import images
from libfs.extractors import network
from libfs.extractors.runtime import Runner
from libfs.features import window
from tests.making import encoded, picture, random_weights


@pytest.fixture
def paths(photos):
    return libfs.read_source(photos).images


def test_a_cached_answer_equals_a_fresh_one(tiny, paths):
    first, second = (libfs.FeatureExtractor(tiny).extract(paths) for _ in range(2))
    assert (first.computed, second.computed) == (12, 0)
    assert first.features.dtype == np.float32
    assert np.array_equal(first.features, second.features)
    assert np.array_equal(first.features, libfs.FeatureExtractor(tiny, cache=False).transform(paths))


def test_only_new_content_is_extracted(tiny, paths, tmp_path):
    extractor = libfs.FeatureExtractor(tiny)
    before = extractor.transform(paths)
    picture(99).save(paths[3])
    after = extractor.extract([*paths, shutil.copy(paths[0], tmp_path / "renamed.png")])
    assert after.computed == 1
    assert np.flatnonzero((after.features[:12] != before).any(1)).tolist() == [3]
    assert np.array_equal(after.features[12], before[0])


@pytest.mark.skipif(os.name != "posix", reason="needs a change time")
def test_a_rerun_reads_no_image_yet_sees_a_swap_of_the_same_size_and_date(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "_SETTLED_NANOSECONDS", 0)
    path, extractor = tmp_path / "a.bmp", libfs.FeatureExtractor(tiny)
    picture(1).save(path)
    extractor.transform([path] * 5)
    with monkeypatch.context() as patch:
        patch.setattr(images, "read", lambda _: pytest.fail("the image was read again"))
        extractor.transform([path] * 5)
    status = path.stat()
    time.sleep(0.02)
    picture(2).save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert np.array_equal(extractor.transform([path] * 5), extractor.transform([picture(2)] * 5))


def test_a_larger_library_reuses_a_smaller_ones_rows(tiny, paths, private_cache):
    alone = libfs.FeatureExtractor(tiny[1:]).transform(paths[:5])
    both = libfs.FeatureExtractor(tiny).transform(paths)
    assert np.array_equal(both[:5, -alone.shape[1] :], alone)
    assert [part.rows for part in usage(private_cache) if part.description] == [12, 12]


def test_weights_precision_and_draft_each_have_their_own_rows(paths, tmp_path):
    name = f"test_resnet.r160_in1k={random_weights('test_resnet', tmp_path / 'w.safetensors')}"
    for options in ({"precision": "float32"}, {"precision": "bfloat16"}, {"precision": "float32", "draft": False}):
        assert libfs.FeatureExtractor(name, **options).extract(paths).computed == 12
    random_weights("test_resnet", tmp_path / "w.safetensors", seed=1)
    assert libfs.FeatureExtractor(name, precision="float32").extract(paths).computed == 12


@pytest.mark.parametrize("cache", [True, False])
def test_unreadable_images_never_shift_other_rows(tiny, paths, tmp_path, monkeypatch, cache):
    monkeypatch.setattr(window, "WINDOW_IMAGES", 3)
    cut, gone = tmp_path / "cut.jpg", tmp_path / "gone.jpg"
    cut.write_bytes(encoded(picture(), "JPEG")[:-200])
    mixed = [paths[0], cut, paths[1], cut, gone, cut, paths[0], *paths[2:]]
    extractor = libfs.FeatureExtractor(tiny, cache=cache)
    with pytest.raises(libfs.UnreadableImageError, match="cut.jpg.*truncated"):
        extractor.transform(mixed[:3])
    result = extractor.extract(mixed, on_error="skip")
    assert sorted(result.skipped) == [1, 3, 4, 5]
    one_by_one = [libfs.FeatureExtractor(tiny, cache=False).transform([mixed[i]])[0] for i in result.positions]
    np.testing.assert_allclose(result.features, one_by_one, rtol=0.02, atol=0.02)


def test_paths_series_arrays_and_pil_images_agree(tiny, paths):
    extractor = pickle.loads(pickle.dumps(libfs.FeatureExtractor(tiny)))
    expected = extractor.transform(paths)
    for form in (np.array(paths), pd.Series(paths, index=range(12, 0, -1)), map(Image.open, paths)):
        assert np.array_equal(extractor.transform(form), expected)
    assert extractor.transform([]).shape == (0, len(extractor.get_feature_names_out()))


def test_a_library_too_large_for_memory_runs_in_turns(tiny, paths, tmp_path, monkeypatch):
    (tmp_path / "bad.png").write_text("no image")
    mixed = [*paths, tmp_path / "bad.png"]
    expected, loaded, submit = libfs.FeatureExtractor(tiny, cache=False).extract(mixed, "skip"), set(), Runner.submit

    def watched(runner, jobs):
        pending = submit(runner, jobs)
        loaded.add(network._recent_network.cache_info().currsize)
        return pending

    monkeypatch.setattr(Runner, "submit", watched)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1))
    found = libfs.FeatureExtractor(tiny, cache=False, device="cpu").extract(mixed, "skip")
    assert loaded == {1}
    assert np.array_equal(found.features, expected.features)
    assert found[1:] == expected[1:]


def test_progress_gives_rate_and_time_left_for_the_work_itself(capsys, monkeypatch):
    clock = iter([0.0, 1.0, 20.0, 20.0])
    monkeypatch.setattr("libfs._support.progress.time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with Progress("Extracting", 1000, "images", show=True) as progress:
        progress.advance(300, free=True)
        progress.advance(100)
    assert capsys.readouterr().err == "Extracting: 400/1,000 images, 5.0/s, 0:02:00 left\n"
