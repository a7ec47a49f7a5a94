"""The offline page."""

import os
import shutil
import sys

import pytest
from playwright.sync_api import expect

import libfs
from tests.labelling.pages.firefox import Firefox
from tests.labelling.pages.making import answers_in, record, rows_in, until, write_unsorted
from tests.making import picture


@pytest.fixture
def review(tmp_path):
    def write(records, name="page.html", **options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        libfs.review(records, tmp_path / name, **options)
        return (tmp_path / name).as_uri()

    return write


@pytest.fixture
def download(tmp_path):
    def save(tab):
        with tab.expect_download() as started:
            tab.click("#save")
        started.value.save_as(tmp_path / "Downloads/corrections.csv")
        tab.keyboard.press("Escape")
        return tmp_path / "Downloads/corrections.csv"

    return save


def foxes(paths):
    return [record(path, "fox", 0.4 + 0.01 * i) for i, path in enumerate(paths)]


def test_answers_are_saved_for_fit(review, new_tab, download, tmp_path):
    paths = [tmp_path / name for name in ("a.png", 'b, "<b>".png', "c.png", "d.png")]
    for seed, path in enumerate(paths):
        picture(seed).save(path)
    libfs.save_records(reversed(foxes(paths)), tmp_path / "out.csv")
    tab = new_tab(review(tmp_path / "out.csv"))
    for key in ("Enter", "r", "s"):
        tab.keyboard.press(key)
    saved = download(tab)
    assert list(rows_in(saved)[0]) == ["path", "label", "status", "chosen", "content"]
    table = libfs.read_source(saved)
    assert list(zip(table.images, table.labels, table.column("status"))) == [
        (str(paths[0]), "fox", "label"),
        (str(paths[1]), "deer", "label"),
        (str(paths[2]), "", "skip"),
    ]


def test_confirming_an_unknown_photo_saves_none_of_the_classes(review, new_tab, download, tmp_path):
    paths = write_unsorted(tmp_path, 2)
    tab = new_tab(review([record(path, None, 0.9, best_guess="fox") for path in paths]))
    tab.keyboard.press("Enter")
    tab.keyboard.press("r")
    assert [(row["label"], row["status"]) for row in rows_in(download(tab))] == [("", "none"), ("fox", "label")]


def test_answers_outlive_a_rebuild_and_a_round_but_stay_out_of_other_work(review, new_tab, download, tmp_path):
    paths = write_unsorted(tmp_path / "photos", 6)
    new_tab(review(foxes(paths[:2]))).keyboard.press("r")

    rebuilt = new_tab(review(foxes(paths[:4])))
    expect(rebuilt.locator(".answered .caption")).to_have_text("✓ deer")
    rebuilt.keyboard.press("Enter")

    second_round = new_tab(review(foxes(paths[4:]), "round2/page.html"))
    second_round.keyboard.press("n")
    assert answers_in(download(second_round)) == {paths[0].name: "deer", paths[1].name: "fox", paths[4].name: "none"}

    other_classes = new_tab(review([record(paths[0], "day", 0.5, "night")], "light.html"))
    expect(other_classes.locator("#save")).to_be_disabled()
    other_folders = new_tab(review(foxes(write_unsorted(tmp_path / "other", 1)), "other/page.html"))
    expect(other_folders.locator("#save")).to_be_disabled()


def test_a_page_starts_with_an_earlier_file(review, new_tab, download, tmp_path):
    paths = write_unsorted(tmp_path, 3)
    (tmp_path / "earlier.csv").write_text(f"path,label,status\n{paths[0].name},deer,\n{paths[2].name},,none\n")
    tab = new_tab(review(foxes(paths[:2]), labels=tmp_path / "earlier.csv"))
    tab.keyboard.press("Enter")
    assert answers_in(download(tab)) == {paths[0].name: "deer", paths[1].name: "fox", paths[2].name: "none"}


def test_each_box_is_shown_and_saved(review, new_tab, download, tmp_path):
    picture(size=(200, 100)).save(path := tmp_path / "a.png")
    boxes = [(20, 20, 40, 80), (100, 40, 180, 60)]
    names = ("xmin", "ymin", "xmax", "ymax")
    tab = new_tab(review([record(path, "fox", 0.5, **dict(zip(names, box))) for box in boxes]))
    size = "image => image.decode().then(() => [image.naturalWidth, image.naturalHeight])"
    assert [image.evaluate(size) for image in tab.locator("article img").all()] == [[26, 78], [104, 26]]
    tab.keyboard.press("Enter")
    tab.keyboard.press("r")
    saved = [(row["label"], tuple(int(row[name]) for name in names)) for row in rows_in(download(tab))]
    assert saved == [("fox", boxes[0]), ("deer", boxes[1])]


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_a_name_that_is_not_utf8_survives_the_browser(review, new_tab, download, tmp_path):
    picture().save(path := tmp_path / os.fsdecode(b"\x81\xe9 100%41.png"))
    libfs.save_records([record(path, "café", 0.5)], tmp_path / "out.jsonl")
    tab = new_tab(review(tmp_path / "out.jsonl"))
    tab.keyboard.press("Enter")
    saved = libfs.read_source(download(tab))
    assert (saved.images, saved.labels) == ([str(path)], ["café"])


def test_a_large_job_shows_the_least_confident_and_some_of_each_class(new_tab, tmp_path):
    picture(size=(2400, 1800)).save(tmp_path / "0.jpg")
    records = [record(tmp_path / f"{i}.jpg", f"class {i // 1000}", i / 40_000) for i in range(40_000)]
    assert libfs.review(records, tmp_path / "page.html")[:2] == (1500, 40_000)
    tab = new_tab((tmp_path / "page.html").as_uri())
    titles = tab.locator("article img").evaluate_all("images => images.map(image => image.title)")
    assert titles[:1000] == [str(tmp_path / f"{i}.jpg") for i in range(1000)]
    assert tab.locator("#view section").count() == 40
    assert tab.locator("#view section").last.locator("article").count() == 12
    tab.keyboard.press(" ")
    expect(tab.locator("#zoom img")).to_have_js_property("naturalWidth", 2400)  # the file itself


def test_a_file_that_is_no_predictions_file_is_refused(tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\na.jpg,fox\n")
    with pytest.raises(libfs.LibfsError, match="Give a file from `libfs predict`"):
        libfs.review(tmp_path / "labels.csv", tmp_path / "page.html")


def test_firefox_keeps_answers_across_tabs_and_a_rebuild_and_downloads_them(review, tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("needs Firefox on PATH")
    paths = write_unsorted(tmp_path / "photos", 4)
    with Firefox(program, tmp_path / "profile", tmp_path / "Downloads") as firefox:
        first = firefox.open(review(foxes(paths[:3])))
        second = firefox.open(review(foxes(paths[:3])))
        firefox.press(first, "r")
        firefox.press(second, f"{firefox.RIGHT}n")
        rebuilt = firefox.open(review(foxes(paths[2:])))
        firefox.press(rebuilt, firefox.ENTER)
        firefox.click("#save")
        saved = until(lambda: answers_in(tmp_path / "Downloads/corrections.csv"))
    assert saved == {paths[0].name: "deer", paths[1].name: "none", paths[2].name: "fox"}


def test_a_doubtful_photo_keeps_its_guess(review, new_tab, download, tmp_path):
    (path,) = write_unsorted(tmp_path, 1)
    tab = new_tab(review([record(path, None, 0.5, best_guess="fox", reason="doubtful")]))
    tab.keyboard.press("Enter")
    assert answers_in(download(tab)) == {path.name: "fox"}
