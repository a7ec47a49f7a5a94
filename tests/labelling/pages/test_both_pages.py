"""What the offline page and the live one must both get right, in headless Chromium."""

from pathlib import Path
from typing import NamedTuple

import pytest
from playwright.sync_api import expect

import libfs
from tests.labelling.pages.making import HOSTILE, answers_in, colour_of, record, write_unsorted
from tests.making import write_classes

CLASSES = ["blue", "green", "red", "metal", "apple/healthy", "pear/healthy", HOSTILE]


class Work(NamedTuple):
    url: str
    is_live: bool
    folder: Path

    def saved(self, tab):
        if self.is_live:
            expect(tab.locator("#saving")).not_to_have_text("Saving…")
            return answers_in(self.folder / "labels.csv")
        with tab.expect_download() as download:
            tab.keyboard.press("Control+s")
        expect(tab.locator("#saved")).to_contain_text("libfs fit")
        tab.keyboard.press("Escape")
        return answers_in(Path(download.value.path()))


@pytest.fixture(params=["review", "label"])
def work(request, serve, tmp_path):
    """24 images of three colours, each of which is guessed rightly."""
    paths = write_unsorted(tmp_path / "unsorted", 24)
    if request.param == "label":
        write_classes(tmp_path / "labelled", dict.fromkeys(CLASSES[:3], 6))
        server = serve(["labelled", "unsorted"], CLASSES, folder_labels=True)
        server.state()
        return Work(server.url, True, tmp_path)
    records = [record(path, colour_of(path), 0.5 + i / 100, CLASSES[3 + i % 4]) for i, path in enumerate(paths)]
    libfs.review(records, tmp_path / "page.html")
    return Work((tmp_path / "page.html").as_uri(), False, tmp_path)


def current(tab):
    tab.wait_for_selector("article.current")
    return tab.text_content("#file")


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def key_of(tab, name):
    return tab.locator(".choose").filter(has=tab.get_by_text(name, exact=True)).locator("kbd").text_content()


def test_it_explains_itself_enlarges_and_stays_usable_when_narrow(work, new_tab):
    tab = new_tab(work.url)
    expect(tab.locator("#intro")).to_contain_text("Finish" if work.is_live else "corrections.csv")
    expect(tab.locator("#intro")).to_be_in_viewport()
    assert "✓" not in tab.inner_text("body")

    assert tab.locator("#large").bounding_box()["width"] > 400
    press(tab, " ")
    assert tab.locator("#zoom img").evaluate("image => image.decode().then(() => image.clientWidth)") == 1400
    press(tab, "Escape")
    expect(tab.locator("#zoom")).to_be_hidden()

    tab.set_viewport_size({"width": 400, "height": 760})
    for selector in ("#keys", "#confirm", "#large", "#undo"):
        expect(tab.locator(selector)).to_be_in_viewport(ratio=1)
    assert tab.evaluate("document.documentElement.scrollWidth") == 400
    name = current(tab)
    tab.locator(".choose", has_text="pear/healthy").click()
    tab.locator(".choose", has_text="apple/healthy").click()
    tab.locator(".choose", has_text=HOSTILE).click()
    assert tab.locator(".answered .caption").all_inner_texts() == ["✓ pear/healthy", "✓ apple/healthy", f"✓ {HOSTILE}"]
    assert work.saved(tab)[name] == "pear/healthy"


def test_after_a_reload_work_goes_on_where_it_was(work, new_tab):
    tab = new_tab(work.url)
    first = current(tab)
    press(tab, key_of(tab, "metal"), *["ArrowRight"] * 9)
    last = current(tab)
    work.saved(tab)
    tab.reload()
    assert current(tab) == last
    expect(tab.locator("article.current")).to_be_in_viewport()
    press(tab, "Enter")
    assert work.saved(tab) == {first: "metal", last: colour_of(last)}


def test_two_tabs_keep_each_others_answers(work, new_tab):
    first, second = new_tab(work.url), new_tab(work.url)
    for _ in range(20):
        current(first)
        press(first, "s")
    work.saved(first)
    if work.is_live:
        expect(second.locator("article.answered")).to_have_count(12)
        press(second, "Enter")  # on to the round that the first tab has reached
    second.locator("article:not(.answered) img").last.click()
    press(second, "n")
    assert sorted(work.saved(second).values()) == ["none", *["skip"] * 20]
    assert len(work.saved(first)) == 21


def test_undo_takes_back_the_last_action_and_nothing_else(work, new_tab):
    tab = new_tab(work.url)
    press(tab, "ArrowRight")
    second = current(tab)
    press(tab, "n", "ArrowLeft", "ArrowLeft")
    first = current(tab)
    for undo in ("u", "Control+z"):
        press(tab, "Enter", undo)
        assert (current(tab), work.saved(tab)) == (first, {second: "none"})

    press(tab, "Shift+ArrowRight", "Shift+ArrowRight", key_of(tab, "metal"))
    assert list(work.saved(tab).values()) == ["metal"] * 3
    tab.click("#undo")
    assert work.saved(tab) == {second: "none"}


def test_a_decision_stays_and_a_new_class_is_a_deliberate_act(work, new_tab):
    tab = new_tab(work.url)
    names = [Path(image.get_attribute("title")).name for image in tab.locator("article img").all()]
    tab.locator(".caption").nth(1).dblclick()
    press(tab, "ArrowRight")
    tab.dblclick("#confirm")
    tab.locator("article img").first.click()
    press(tab, "e", *"met", "Enter")
    tab.locator("article img").first.click()
    press(tab, "Enter")
    expected = {names[0]: "metal", names[1]: colour_of(names[1]), names[2]: colour_of(names[2])}
    assert work.saved(tab) == expected

    press(tab, "e")
    tab.keyboard.type("=café 2")
    press(tab, "Enter")
    expect(tab.locator("#picker")).to_be_visible()
    press(tab, "ArrowDown", "Enter")
    assert work.saved(tab) == expected | {names[3]: "'=café 2"}
