"""Bad days. `LIBFS_TEST_KILLS` sets how many random moments the kill test tries."""

import os
import shutil
import signal
import struct
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pytest

import libfs
from libfs.cache.maintenance import usage, verify
from libfs.data import images
from tests.making import encoded, picture, write_classes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and resource limits")
commands = pytest.importorskip("tests.commands")
EARLIER_FEATURES = Path(__file__).parents[1] / "fixtures/v1/features.h5"
COUNT = 200


@pytest.fixture(scope="module")
def job(tmp_path_factory, tiny):
    """A folder, the options to extract it, and its right features."""
    folder = write_classes(tmp_path_factory.mktemp("job") / "images", {"red": COUNT})
    extractor = libfs.FeatureExtractor(tiny, cache=False, device="cpu", precision="float32")
    options = ["--backbone", tiny[0], "--backbone", tiny[1], "--device", "cpu", "--precision", "float32"]
    return folder, options, extractor.transform(libfs.read_source(folder).images)


def resume(job, tiny, cache):
    """Check the rows of a rerun, and return how many it had to compute."""
    found = libfs.FeatureExtractor(tiny, cache=cache, device="cpu", precision="float32").extract(
        libfs.read_source(job[0]).images
    )
    np.testing.assert_allclose(found.features, job[2], atol=1e-4)
    return found.computed


def stored(cache):
    rows = [part.rows for part in usage(cache) if part.description]
    return min(rows) if len(rows) == 2 else 0


def wait_for(condition, process):
    while process.is_alive() and not condition():
        time.sleep(0.005)


@pytest.mark.parametrize("seed", range(int(os.environ.get("LIBFS_TEST_KILLS", 5))))
def test_kill_9_at_a_random_moment(job, tiny, tmp_path, seed):
    random, cache = np.random.default_rng(seed), tmp_path / "c"
    process = commands.start(tmp_path / "log", "extract", job[0], *job[1], "--cache", cache, "-o", tmp_path / "f.h5")
    goal, seen = random.integers(0, COUNT * 0.6), [0]
    wait_for(lambda: seen.append(stored(cache)) or seen[-1] >= goal, process)
    time.sleep(random.random() * 0.03)
    process.kill()
    process.join()
    assert (tmp_path / "f.h5").exists() <= (stored(cache) >= COUNT), "a partial feature file must never appear"
    assert verify(cache)[1] == []
    assert resume(job, tiny, cache) <= COUNT - min(goal, seen[-1]) // 2  # merging briefly holds a row twice


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_and_kill_stop_cleanly_and_keep_finished_work(job, tiny, tmp_path, number):
    cache, log = tmp_path / "c", tmp_path / "log"
    process = commands.start(
        log, "extract", job[0], *job[1], "--cache", cache, "-o", tmp_path / "f.h5", flush_seconds=0.2
    )
    wait_for(lambda: stored(cache), process)
    before = stored(cache)
    os.kill(process.pid, number)
    process.join()
    assert (process.exitcode, "Traceback" in log.read_text()) == (128 + number, False)
    assert sorted(os.listdir(tmp_path)) == ["c", "log"]
    assert 0 < resume(job, tiny, cache) <= COUNT - before


@pytest.mark.parametrize("cached", [False, True])
def test_a_write_limit_gives_one_message_and_spares_earlier_files(job, tiny, tmp_path, cached):
    shutil.copy(EARLIER_FEATURES, tmp_path / "f.h5")
    where = ["--cache", tmp_path / "c"] if cached else ["--no-cache"]
    status, error = commands.finish(
        tmp_path / "log", "extract", job[0], *job[1], *where, "-o", tmp_path / "f.h5", file_limit=3000
    )
    assert (status, error.count("\n")) == (1, 1)
    assert "cannot write" in error and "File too large" in error
    assert (tmp_path / "f.h5").read_bytes() == EARLIER_FEATURES.read_bytes()
    assert not list(tmp_path.rglob("*.libfs-tmp"))


def test_a_read_only_cache_answers_what_it_has_and_refuses_more_at_once(job, tiny, tmp_path):
    cache = tmp_path / "c"
    resume(job, tiny, cache)
    picture(5).save(tmp_path / "new.png")
    folders = list(cache.glob("v1/*"))
    for folder in folders:
        folder.chmod(0o555)
    known, new = (
        commands.finish(tmp_path / "log", "extract", source, *job[1], "--cache", cache, read_only=True)
        for source in (job[0], tmp_path / "new.png")
    )
    for folder in folders:
        folder.chmod(0o755)
    assert known == (0, f"Images: 0 extracted, {COUNT} already stored.\n")
    assert new[0] == 1 and "read-only. Choose another folder with --cache" in new[1]


def test_four_processes_share_a_cache_while_one_compacts(job, tmp_path):
    shared = ["--cache", tmp_path / "c"]
    compacting = commands.start(
        tmp_path / "log", "cache", "--compact", "--verify", *shared, repeat_until=str(tmp_path / "stop")
    )
    writers = [
        commands.start(tmp_path / f"log{i}", "extract", job[0], *job[1], *shared, "-o", tmp_path / f"{i}.h5")
        for i in range(3)
    ]
    for process in writers:
        process.join()
    (tmp_path / "stop").touch()
    compacting.join()
    assert [process.exitcode for process in (compacting, *writers)] == [0] * 4
    assert "Deleted" not in (tmp_path / "log").read_text()
    for i in range(3):
        np.testing.assert_allclose(libfs.read_features(tmp_path / f"{i}.h5")[0], job[2], atol=1e-4)


@pytest.mark.filterwarnings("ignore::libfs.errors.LibfsWarning")
@pytest.mark.parametrize("damage", ["flipped", "zeroed", "truncated", "deleted"])
def test_a_bad_shard_is_extracted_again(tiny, photos, private_cache, damage):
    extractor, paths = libfs.FeatureExtractor(tiny[0]), libfs.read_source(photos).images
    expected = extractor.transform(paths)
    shard = max(private_cache.rglob("*.h5"), key=lambda path: path.stat().st_size)
    data, row = shard.read_bytes(), expected[0].tobytes()
    assert row in data
    changed = {
        "flipped": data.replace(row, bytes([row[0] ^ 1]) + row[1:]),
        "zeroed": data.replace(row, bytes(len(row))),
        "truncated": data[:-99],
    }
    shard.unlink() if damage == "deleted" else shard.write_bytes(changed[damage])
    again = extractor.extract(paths)
    assert again.computed > 0
    assert np.array_equal(again.features, expected)


def test_an_image_that_changes_during_the_run_is_never_stale_or_mixed(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "_SETTLED_NANOSECONDS", 0)
    path, read = tmp_path / "a.png", images.read
    picture(1).save(path)
    libfs.FeatureExtractor(tiny[0]).transform([path])  # so the first backbone has a row for the old content
    with monkeypatch.context() as patch:
        patch.setattr(images, "read", lambda image: picture(2).save(path) or read(image))
        during = libfs.FeatureExtractor(tiny).transform([path])
    assert np.array_equal(during, libfs.FeatureExtractor(tiny, cache=False).transform([picture(2)]))
    assert np.array_equal(during, libfs.FeatureExtractor(tiny).transform([path]))


def png_claiming(width, height):
    data = encoded(picture())
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_input_past_a_limit_is_refused_under_caps_on_memory_and_time(tiny, tmp_path):
    folder = tmp_path / "limits"
    folder.mkdir()
    (folder / "bomb.png").write_bytes(png_claiming(100_000, 100_000))
    (folder / "thread.png").write_bytes(png_claiming(1, 200_000_000))
    with open(folder / "huge.jpg", "wb") as file:
        file.truncate(2**31 + 1)
    os.mkfifo(folder / "pipe.jpg")
    picture().convert("L").resize((16320, 12240), 0).save(folder / "phone.jpg")
    status, error = commands.finish(
        tmp_path / "log",
        "extract",
        folder,
        "--backbone",
        tiny[0],
        "--device",
        "cpu",
        "--cache",
        tmp_path / "c",
        spare_memory=2**30 + os.cpu_count() * 2**27,
    )
    shutil.rmtree(folder)
    assert status == 0, error
    for reason in ("limit of 300 megapixels", "limit of 10,000 to 1", "limit of 2 GiB", "not a file", "1 extracted"):
        assert reason in error
