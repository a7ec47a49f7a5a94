"""The live page, from no labels to a sorted folder, in headless Chromium."""

import os
from pathlib import Path

from playwright.sync_api import expect

import libfs
from libfs.data.tags import read_tags
from tests.labelling.pages.making import answers_in, colour_of, rows_in, write_unsorted


def current(tab):
    tab.wait_for_selector("article.current:not(.answered)")
    return tab.text_content("#file")


def test_from_nothing_to_a_sorted_folder(serve, new_tab, tmp_path):
    paths = write_unsorted(tmp_path / "unsorted", 30)
    server = serve("unsorted")
    tab = new_tab(server.url)
    expect(tab.locator("#advice")).to_contain_text("Add your classes")
    for name in ("blue", "green", "rde"):
        tab.click("#add-class")
        tab.keyboard.type(f"{name}\n")
    for _ in range(12):
        tab.keyboard.press({"blue": "1", "green": "2", "red": "3"}[colour_of(last := current(tab))])
    expect(tab.locator("#accuracy")).to_contain_text("right on the rest")
    assert current(tab) not in answers_in(tmp_path / "labels.csv")

    tab.keyboard.press("u")  # back into the round before
    assert current(tab) == last
    expect(tab.locator("#summary")).to_have_text("11 of 30 images answered")

    tab.locator("#classes .count").last.click()
    tab.get_by_text("Rename or merge").click()
    tab.keyboard.type("red\n")
    expect(tab.locator(".heading h2")).to_contain_text("Labelled as red")
    assert all(colour_of(name) == label for name, label in answers_in(tmp_path / "labels.csv").items())

    tab.keyboard.press("m")
    expect(tab.locator(".heading h2")).to_contain_text("More like red")
    assert colour_of(current(tab)) == "red"

    def press_finish():
        tab.click("#finish")
        tab.check("#sort")
        tab.click("#start-finish")
        expect(tab.locator("#finish-report")).to_contain_text("Wrote predictions.csv: 30 images")

    server.finish_after(press_finish)
    assert libfs.load("labels.model").classes_.tolist() == ["blue", "green", "red"]
    assert answers_in(tmp_path / "predictions.csv") == {path.name: colour_of(path) for path in paths}
    assert sorted(os.listdir("sorted/red")) == sorted(path.name for path in paths if colour_of(path) == "red")


def test_search_a_random_check_and_a_merge(serve, new_tab, colour_words, tmp_path):
    write_unsorted(tmp_path / "unsorted", 45)
    tab = new_tab(
        serve("unsorted", {"blue": None, "green": None, "red": None, "navy": "blue"}, library=colour_words).url
    )
    tab.keyboard.press("/")
    tab.keyboard.type("something red\n")
    expect(tab.locator(".heading h2")).to_contain_text("Images of “something red”")
    for position in (0, 2):
        tab.locator("article input").nth(position).click()
    tab.keyboard.press("3")
    expect(tab.locator("#summary")).to_have_text("2 of 45 images answered")
    assert [colour_of(name) for name in answers_in(tmp_path / "labels.csv")] == ["red"] * 2

    tab.locator("#classes .count").last.click()
    tab.get_by_text("Rename or merge").click()
    tab.keyboard.type("blue\n")
    tab.get_by_role("button", name="Merge", exact=True).click()
    expect(tab.locator(".choose span")).to_have_text(["blue", "green", "red"])

    tab.click("#check")
    expect(tab.locator(".caption")).to_have_text(["no label yet"] * 30)
    tab.keyboard.press("Control+a")
    tab.keyboard.press("n")
    expect(tab.locator("#check-result")).to_contain_text("0 of 30 right, so 0% to 12%")
    tab.click("#finish")
    tab.keyboard.press("Escape")
    expect(tab.locator("#finishing")).to_be_hidden()


def test_an_answer_that_cannot_be_saved_says_so_and_is_saved_later(serve, new_tab, tmp_path):
    write_unsorted(tmp_path / "unsorted", 3)
    tab = new_tab(serve("unsorted", ["fox"]).url)
    Path("labels.csv").write_text("path,label\na.png,fox,half an edit\n")
    name = current(tab)
    tab.keyboard.press("1")
    expect(tab.locator("#problem")).to_contain_text("Not saved yet: 1 answer")
    expect(tab.locator("#problem")).to_contain_text("labels.csv, line 2")
    assert Path("labels.csv").read_text() == "path,label\na.png,fox,half an edit\n"

    Path("labels.csv").write_text("path,label\na.png,fox\n")
    expect(tab.locator("#saving")).to_have_text("All saved")
    expect(tab.locator("#problem")).to_be_hidden()
    assert [(row["path"], row["label"]) for row in rows_in("labels.csv")] == [
        ("a.png", "fox"),
        (f"unsorted/{name}", "fox"),
    ]


def test_tags_are_toggled_learned_predicted_and_reviewed(serve, new_tab, tmp_path):
    paths = write_unsorted(tmp_path / "unsorted", 24)
    tags = {"blue": "cold;sea, deep", "green": "cold", "red": ""}
    server = serve("unsorted", ["cold", "sea, deep"], multi_label=True)
    tab = new_tab(server.url)
    name = current(tab)
    for key, expected in [("2", "sea, deep;"), ("1", "cold;sea, deep"), ("2", "cold"), ("1", "none")]:
        tab.keyboard.press(key)
        expect(tab.locator("#saving")).to_have_text("All saved")
        assert answers_in(tmp_path / "labels.csv") == {name: expected}
    tab.keyboard.press("Enter")
    assert current(tab) != name

    items = server.items()
    answers = {path.name: tags[colour_of(path)] for path in paths}
    server.answer({items[name]["id"]: tags.split(";") if tags else "none" for name, tags in list(answers.items())[:18]})
    guesses = {name: ";".join(item["guess"]) for name, item in server.items().items() if not item["answer"]}
    assert len(guesses) >= 5
    assert guesses.items() <= answers.items()
    server.answer({items[name]["id"]: answers[name].split(";") if answers[name] else "none"})
    server.finish_after(lambda: server.post("finish", sort=False))
    assert {Path(row["path"]).name: row["label"] for row in rows_in("predictions.csv")} == answers

    libfs.review("predictions.csv", "review.html")
    tab = new_tab((tmp_path / "review.html").as_uri())
    assert sorted(tab.locator(".heading h2").evaluate_all("all => all.map(title => title.firstChild.data)")) == [
        "None of the classes",
        "cold",
        "cold + sea, deep",
    ]
    tab.get_by_title("blue0.png").first.click()
    tab.keyboard.press("1")
    with tab.expect_download() as download:
        tab.click("#save")
    download.value.save_as("corrections.csv")
    assert read_tags("corrections.csv").labels == [("sea, deep",)]
