"""The review page, in headless Chromium."""

import os
import shutil
import sys

import pytest
from playwright.sync_api import sync_playwright

import libfs
from tests.making import picture

HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def opened(browser):
    context, trouble = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("pageerror", trouble.append)
    page.on(
        "dialog",
        lambda dialog: dialog.accept() if dialog.type == "beforeunload" else (trouble.append(dialog), dialog.dismiss()),
    )
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or trouble.append(request))
    yield lambda path: page.goto(path.as_uri()) and page
    context.close()
    assert not trouble


def record(path, label, confidence):
    return {
        "path": str(path),
        "label": label,
        "confidence": confidence,
        "runner_up": "deer",
        "runner_up_confidence": 0.1,
        "nearest": str(path),
        "nearest_label": "fox",
    }


def test_labels_chosen_by_mouse_and_keyboard_are_saved_for_fit(opened, tmp_path):
    paths = [tmp_path / name for name in ("a.png", 'b, "<b>".png', "c.png", "d.png", "e.png", "f.png")]
    for seed, path in enumerate(paths):
        picture(seed).save(path)
    records = [record(path, "fox", 0.4 + 0.1 * i) for i, path in enumerate(paths[:5])] + [
        record(paths[5], HOSTILE, 0.99)
    ]
    libfs.save_records(reversed(records), tmp_path / "out.csv")
    libfs.review(tmp_path / "out.csv", tmp_path / "page.html")
    page = opened(tmp_path / "page.html")
    assert page.locator(".name").all_text_contents() == [path.name for path in paths]
    assert page.locator("h2").last.text_content().startswith(HOSTILE)
    assert page.locator("img.image").first.evaluate("image => image.decode().then(() => image.naturalWidth)") == 64
    for key in ("Enter", "2", "e"):
        page.keyboard.press(key)
    page.keyboard.type("=café 2")
    for key in ("Enter", "Enter", "ArrowLeft", "u"):
        page.keyboard.press(key)
    page.locator(".confirm").last.click()
    page.reload()
    with page.expect_download() as download:
        page.get_by_text("Save 4 labels").click()
    download.value.save_as(tmp_path / "Downloads/corrections.csv")
    assert '"\'=café 2"' in (tmp_path / "Downloads/corrections.csv").read_text("utf-8")
    saved = libfs.read_source(tmp_path / "Downloads/corrections.csv").labelled()
    assert list(zip(saved.images, saved.labels)) == [
        (str(paths[i]), label) for i, label in [(0, "fox"), (1, "deer"), (2, "=café 2"), (5, HOSTILE)]
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_a_name_that_is_not_utf8_survives_the_browser(opened, tmp_path):
    picture().save(path := tmp_path / os.fsdecode(b"\x81\xe9 100%41.png"))
    libfs.save_records([record(path, "café", 0.5)], tmp_path / "out.jsonl")
    libfs.review(tmp_path / "out.jsonl", tmp_path / "page.html")
    page = opened(tmp_path / "page.html")
    page.keyboard.press("Enter")
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(tmp_path / "corrections.csv")
    saved = libfs.read_source(tmp_path / "corrections.csv")
    assert (saved.images, saved.labels) == ([str(path)], ["café"])


def test_a_large_job_shows_the_least_confident_and_some_of_each_class(opened, tmp_path):
    picture().save(tmp_path / "0.png")
    records = [record(tmp_path / f"{i}.png", f"class {i // 1000}", i / 40_000) for i in range(40_000)]
    assert libfs.review(records, tmp_path / "page.html")[:2] == (1500, 40_000)
    page = opened(tmp_path / "page.html")
    assert page.locator(".name").all_text_contents()[:1000] == [f"{i}.png" for i in range(1000)]
    assert page.locator("section").count() == 40
    assert page.locator("section").last.locator("article").count() == 12


def test_a_file_that_is_no_predictions_file_is_refused(tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\na.jpg,fox\n")
    with pytest.raises(libfs.LibfsError, match="Give a file from `libfs predict`"):
        libfs.review(tmp_path / "labels.csv", tmp_path / "page.html")
