import errno
import os
import shutil
from pathlib import Path

import pytest

from libfs import LibfsError, save_records, sort_into_folders
from libfs.data.folder_names import label_for
from libfs.labelling.sorting import sorting

pytestmark = pytest.mark.filterwarnings("error::libfs.errors.LibfsWarning")


@pytest.fixture(autouse=True)
def card(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day, content in {"one": "first", "two": "second", "three": "first"}.items():
        Path("card", day).mkdir(parents=True)
        Path("card", day, "a.jpg").write_text(content)


def sort(*paths, label="fox", link=False):
    sort_into_folders([{"path": path, "label": label} for path in paths], "sorted", link=link)


def contents(folder="sorted/fox"):
    """Each file's text, or None for a link."""
    return {path.name: None if path.is_symlink() else path.read_text() for path in Path(folder).iterdir()}


def refuse(*_, **__):
    raise OSError(errno.EPERM, os.strerror(errno.EPERM))


@pytest.mark.parametrize("links", [(True, False), (False, True), (True, True, False, False)])
def test_whatever_the_order_of_linking_and_copying_the_photos_outlive_the_card(links):
    images = sorted(Path("card").glob("*/a.jpg"))
    for link in links:
        sort(*images, link=link)
        images.reverse()
    shutil.rmtree("card")
    assert contents() == {"a.jpg": "first", "a-2.jpg": "first", "a-3.jpg": "second"}


@pytest.mark.parametrize("kind", ["hard", "relative", "to a link"])
def test_any_link_to_the_image_becomes_a_copy_of_its_own(kind):
    image, target = Path("card/one/a.jpg"), Path("sorted/fox/a.jpg")
    target.parent.mkdir(parents=True)
    Path("between").symlink_to(image)
    if kind == "hard":
        target.hardlink_to(image)
    else:
        target.symlink_to({"relative": f"../../{image}", "to a link": "../../between"}[kind])
    inode = image.stat().st_ino
    sort(image)
    assert image.stat().st_ino == inode
    image.write_text("wiped")
    assert contents() == {"a.jpg": "first"}


@pytest.mark.parametrize("destination", ["gone.jpg", "card/two/a.jpg", "card/three/a.jpg", "card", "sorted/fox/a.jpg"])
def test_a_link_to_anything_else_stays(destination):
    target = Path("sorted/fox/a.jpg")
    target.parent.mkdir(parents=True)
    target.symlink_to(Path(destination).absolute())
    for _ in range(2):
        sort("card/one/a.jpg")
    assert contents() == {"a.jpg": None, "a-2.jpg": "first"}
    assert target.readlink() == Path(destination).absolute()
    assert not Path("gone.jpg").exists()


def test_an_image_that_differs_in_one_byte_is_no_copy():
    for first_byte in "001":
        Path("b.jpg").write_text(first_byte + "x" * 999)
        os.utime("b.jpg", (1000, 1000))
        sort("b.jpg")
    assert {name: text[0] for name, text in contents().items()} == {"b.jpg": "0", "b-2.jpg": "1"}


def test_a_name_that_a_camera_reuses_during_the_run_is_copied_each_time():
    def frames():
        for content in ("first", "second"):
            Path("frame.jpg").write_text(content)
            yield {"path": "frame.jpg", "label": "fox"}

    sort_into_folders(frames(), "sorted")
    assert contents() == {"frame.jpg": "first", "frame-2.jpg": "second"}


def test_a_folder_of_links_is_sorted_as_its_images():
    Path("b.jpg").symlink_to("card/one/a.jpg")
    Path("c.jpg").symlink_to("card/two/a.jpg")
    sort("b.jpg")
    sort("c.jpg", link=True)
    Path("c.jpg").unlink()
    assert contents() == {"b.jpg": "first", "c.jpg": None}
    assert Path("sorted/fox/c.jpg").read_text() == "second"


def test_an_image_may_be_its_own_target():
    target = Path("sorted/fox/a.jpg")
    sort("card/one/a.jpg", link=True)
    sort(target, link=True)
    assert target.read_text() == "first"
    sort(target)
    Path("backup.jpg").hardlink_to(target)
    for link in (True, False):
        sort(target, link=link)
    assert contents() == {"a.jpg": "first"}
    assert target.samefile("backup.jpg")


def test_an_image_with_tags_goes_into_each_tags_folder_once():
    for _ in range(2):
        sort("card/one/a.jpg", label=["sea", "sunset", "sea"])
        sort("card/two/a.jpg", label=())
    placed = {name: contents(f"sorted/{name}") for name in os.listdir("sorted")}
    assert placed == {"sea": {"a.jpg": "first"}, "sunset": {"a.jpg": "first"}, "_unknown": {"a.jpg": "second"}}


@pytest.mark.filterwarnings("ignore:.*another class's folder")
def test_labels_that_differ_in_case_stay_apart_on_any_file_system_and_in_any_order():
    labels = ["fox", "Fox", "FOX", "Fox/cub", "fox/Cub", "fox/cub", "_Unknown", "É", "é"]
    for order in (labels, labels[::-1]):
        sort("card/one/a.jpg", label=order)
    folders = [path.parent.relative_to("sorted") for path in Path("sorted").rglob("*.jpg")]
    assert len({str(folder).lower() for folder in folders}) == len(labels)
    assert sorted("/".join(map(label_for, folder.parts)) for folder in folders) == sorted(labels)


def test_a_copy_keeps_its_time_where_the_share_allows_it(monkeypatch):
    os.utime("card/one/a.jpg", (1000, 1000))
    sort("card/one/a.jpg")
    assert Path("sorted/fox/a.jpg").stat().st_mtime == 1000
    monkeypatch.setattr(os, "utime", refuse)
    sort("card/two/a.jpg")
    assert contents() == {"a.jpg": "first", "a-2.jpg": "second"}


@pytest.mark.parametrize("culprit", ["sorted", "sorted/fox"])
def test_a_file_in_a_folders_place_is_named(culprit):
    Path(culprit).parent.mkdir(exist_ok=True)
    Path(culprit).write_text("mine")
    records = sorting([{"path": "card/one/a.jpg", "label": "fox"}], Path("sorted"), link=False)
    with pytest.raises(LibfsError, match=f"{culprit} exists and is not a folder"):
        save_records(records, "out.csv")


def test_where_links_are_not_allowed_the_message_says_to_copy(monkeypatch):
    monkeypatch.setattr(os, "symlink", refuse)
    with pytest.raises(LibfsError, match="link sorted/fox/a.jpg: Operation not permitted.*--copy-to"):
        sort("card/one/a.jpg", link=True)


def test_an_image_that_cannot_be_read_is_named_and_leaves_no_part(monkeypatch):
    monkeypatch.setattr(shutil, "copyfileobj", refuse)
    with pytest.raises(LibfsError, match="cannot read card/one/a.jpg"):
        sort("card/one/a.jpg")
    assert contents() == {}


def test_an_image_that_is_listed_whole_and_with_a_box_is_placed_once():
    sort_into_folders([{"path": "card/one/a.jpg", "label": "fox", "xmin": xmin} for xmin in (None, 4)], "sorted")
    assert contents() == {"a.jpg": "first"}
