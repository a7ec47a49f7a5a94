import subprocess
import sys

import h5py
import numpy as np
import pytest

from libfs.cache.feature_file import StoredRows, open_feature_file, write_feature_file
from libfs.errors import LibfsError

FEATURES = np.random.default_rng(0).normal(size=(3, 200)).astype(np.float16)
PATHS, LABELS, KEYS = (
    ["a.jpg", "café/b.jpg", "\udce9.jpg"],
    ["007", "café", ""],
    [bytes([i]) + bytes(31) for i in range(3)],
)


@pytest.fixture
def written(tmp_path):
    batches = [StoredRows(PATHS[part], LABELS[part], KEYS[part], FEATURES[part]) for part in (slice(2), slice(2, 3))]
    assert write_feature_file(tmp_path / "f.h5", batches, {"note": "é"}, {"w": b"\0weights\0"}) == 3
    return tmp_path / "f.h5"


def contents(path):
    file = open_feature_file(path)
    with file.reader() as reader:
        features = reader.read(np.arange(len(file.paths)))
    return file.paths, file.labels, file.keys, file.metadata["note"], file.attachments, features.tobytes()


EXPECTED = (PATHS, LABELS, KEYS, "é", {"w": b"\0weights\0"}, FEATURES.tobytes())


def test_everything_comes_back(written):
    assert contents(written) == EXPECTED


def test_plain_h5py_reads_it(written):
    with h5py.File(written) as file:
        assert np.array_equal(file["features"], FEATURES)
        assert list(file["labels"].asstr()[:]) == LABELS


def test_damage_anywhere_is_refused_by_name_or_harmless(written):
    good, refused = written.read_bytes(), 0
    for at in range(0, len(good), len(good) // 60):
        for bad in (
            good[:at],
            good[:at] + bytes(64) + good[at + 64 :],
            good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :],
        ):
            written.write_bytes(bad)
            try:
                assert contents(written) == EXPECTED
            except LibfsError as error:
                assert "f.h5" in str(error)
                refused += 1
    assert refused > 100


def test_foreign_and_newer_files_are_refused(written, tmp_path):
    h5py.File(tmp_path / "other.h5", "w").close()
    with pytest.raises(LibfsError, match="not a libfs feature file"):
        open_feature_file(tmp_path / "other.h5")
    with h5py.File(written, "a") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(LibfsError, match="newer libfs"):
        open_feature_file(written)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
@pytest.mark.parametrize("limit", [100, 3_000_000, 19_900_000])
def test_a_full_disk_gives_one_error_and_keeps_the_old_file(written, limit):
    program = f"""
import resource, numpy
from libfs.cache.feature_file import StoredRows, write_feature_file
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
batch = StoredRows(["a"] * 100, ["b"] * 100, [bytes(32)] * 100, numpy.ones((100, 5000), "f4"))
try:
    write_feature_file({str(written)!r}, [batch] * 10, {{}}, {{}})
except ValueError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"cannot write {written}: File too large.\n", "")
    assert contents(written) == EXPECTED
    assert list(written.parent.iterdir()) == [written]
