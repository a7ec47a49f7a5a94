import errno
import os
import stat
import threading

import pytest

from libfs._support.outputs import NEW_FILE, OutputKind, check_output, write_bytes, write_output
from libfs.errors import LibfsError

NOTE = OutputKind("a note", lambda path: path.read_bytes().startswith(b"note"))


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("earlier", [b"", b"note 1"])
def test_an_empty_file_or_one_of_the_same_kind_is_replaced_and_keeps_its_permissions(tmp_path, earlier):
    path = tmp_path / "out"
    path.write_bytes(earlier)
    path.chmod(0o640)
    write_bytes(path, NOTE, b"note 2")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"note 2", 0o640)


def test_any_other_file_is_refused_by_name_also_through_a_link(tmp_path):
    (tmp_path / "mine").write_bytes(b"thesis")
    (tmp_path / "link").symlink_to("mine")
    for name in ("mine", "link"):
        with pytest.raises(LibfsError, match=f"would overwrite .*{name}, .* a note"):
            check_output(tmp_path / name, NOTE)
        with pytest.raises(LibfsError, match="would overwrite"):
            write_bytes(tmp_path / name, NOTE, b"note")
    assert (tmp_path / "mine").read_bytes() == b"thesis"


def test_a_file_that_appears_during_the_work_is_spared(tmp_path):
    with pytest.raises(LibfsError, match="would overwrite"), write_output(tmp_path / "out", NOTE) as file:
        file.write(b"note")
        (tmp_path / "out").write_bytes(b"thesis")
    assert (tmp_path / "out").read_bytes() == b"thesis"
    assert os.listdir(tmp_path) == ["out"]


def test_devices_and_pipes_are_written_to(tmp_path):
    write_bytes(os.devnull, NEW_FILE, b"note")
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    write_bytes(pipe, NEW_FILE, b"note")
    reader.join()
    assert received == [b"note"]
    assert pipe.is_fifo()


def test_a_failure_of_the_work_is_not_blamed_on_the_output(tmp_path):
    (tmp_path / "out").write_bytes(b"note 1")
    with pytest.raises(FileNotFoundError, match="gone.jpg"), write_output(tmp_path / "out", NOTE) as file:
        file.write(b"note 2")
        (tmp_path / "gone.jpg").read_bytes()
    assert (tmp_path / "out").read_bytes() == b"note 1"
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize(("name", "cause"), [(".", "is a folder"), ("gone/out", "does not exist"), ("x" * 300, "long")])
def test_a_path_that_cannot_be_written_is_named_with_the_cause(tmp_path, name, cause):
    with pytest.raises(LibfsError, match=f"cannot write .*{cause}"):
        write_bytes(tmp_path / name, NOTE, b"note")


@pytest.mark.parametrize("number", [errno.EINVAL, errno.EACCES, errno.EIO])
def test_a_share_may_refuse_permissions_and_the_folders_fsync(tmp_path, monkeypatch, number):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            failing(number)()

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(os, "chmod", failing(number))
    for content in (b"note 1", b"note 2"):
        write_bytes(tmp_path / "out", NOTE, content)
    assert (tmp_path / "out").read_bytes() == b"note 2"


def test_a_files_fsync_may_be_missing_but_must_not_fail(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.ENOTSUP))
    write_bytes(tmp_path / "out", NOTE, b"note 1")
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(LibfsError, match="cannot write .*out: No space"):
        write_bytes(tmp_path / "out", NOTE, b"note 2")
    assert (tmp_path / "out").read_bytes() == b"note 1"
