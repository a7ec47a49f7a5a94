"""A labelling session and its labels file, through the server that the test starts."""

import io
import os
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image
from scipy import stats

import libfs
from libfs.heads.auto import kernel
from libfs.labelling.answers import Answer, Entry, Place
from libfs.labelling.live import labels_file, learner, pool, session
from libfs.labelling.live.labels_file import LabelsFile
from tests import commands
from tests.labelling.pages.making import Client, answers_in, colour_of, rows_in, until, write_unsorted
from tests.making import COLOURS, picture, write_classes

LABELS = Path("labels.csv")


@pytest.fixture
def unsorted(tmp_path):
    return write_unsorted(tmp_path / "unsorted", 12)


def truthfully(items):
    return {item["id"]: colour_of(item["path"]) for item in items}


def counts(server):
    return {entry["name"]: entry["count"] for entry in server.state()["classes"]}


def test_the_file_tells_the_kinds_of_answer_and_of_choice_apart(serve, tmp_path):
    write_unsorted(tmp_path / "unsorted", 60)
    server = serve("unsorted", sorted(COLOURS))
    offered = server.view("round")
    server.answer(truthfully(offered))
    others = [item for item in server.items().values() if not item["answer"]]
    assert [item["guess"] for item in others] == [[colour_of(item["path"])] for item in others]
    server.answer({others[0]["id"]: "skip"})

    drawn = server.view("check")
    assert len(drawn) == 30
    assert not any(item["guess"] or item["answer"] for item in drawn)
    assert server.answer(truthfully(drawn[:-3]))["check"] is None
    check = server.answer({drawn[-3]["id"]: "skip", drawn[-2]["id"]: "none", drawn[-1]["id"]: "none"})["check"]
    assert (check["labels"], check["right"], check["total"], check["skipped"]) == (12, 27, 29, 1)
    assert [check["low"], check["high"]] == pytest.approx(100 * stats.beta.ppf([0.025, 0.975], [27, 28], [3, 2]))

    kinds = [(row["status"], row["chosen"], bool(row["label"])) for row in rows_in(LABELS)]
    assert kinds == [
        *[("label", "libfs", True)] * 12,
        ("skip", "user", False),
        *[("label", "random", True)] * 27,
        ("skip", "random", False),
        *[("none", "random", False)] * 2,
    ]
    assert libfs.FewShotClassifier(server.running.session.pool.backbones).fit(LABELS).classes_.tolist() == sorted(
        COLOURS
    )


def test_it_says_which_classes_need_labels_and_when_labels_stop_helping(serve, tmp_path):
    write_unsorted(tmp_path / "unsorted", 60)
    server = serve("unsorted", sorted(COLOURS))
    items = list(server.items().values())
    blue, green, red = items[:20], items[20:40], items[40:]
    server.answer(truthfully(blue[:3] + green[:3] + red[:1]))
    assert until(lambda: (state := server.state())["estimate"] and state)["advice"] == "More labels needed for red."
    server.answer(truthfully(blue[:12] + green[:12] + red[:12]))
    until(
        lambda: server.state()["advice"] == "More labels have stopped helping: the last 29 changed 0% of the guesses."
    )


def test_labelling_starts_before_extraction_ends_and_holds_few_rows(serve, tmp_path, monkeypatch):
    write_unsorted(tmp_path / "unsorted", 90)
    go_on, extract = threading.Event(), pool.Pool.extract

    def slow_extract(self, images):
        if len(self.tried) >= 12:
            go_on.wait(60)
        extract(self, images)

    monkeypatch.setattr(pool.Pool, "extract", slow_extract)
    monkeypatch.setattr(session, "_FIRST_CHOICE_SECONDS", 0)
    monkeypatch.setattr(session, "_SAMPLE_IMAGES", 15)
    server = serve("unsorted", sorted(COLOURS), cache=False)
    try:
        state = server.answer(truthfully(server.view("round")))
    finally:
        go_on.set()
    assert state["answered"] == 12 <= state["read"] < 90
    assert until(lambda: (state := server.state())["estimate"] and state)["read"] == 90
    assert len(server.running.session.pool._held) <= 12 + 15


def test_a_persons_edits_are_kept_and_learned(serve, unsorted):
    server = serve("unsorted", ["blue"])
    ids = {name: item["id"] for name, item in server.items().items()}
    server.answer({ids["blue0.png"]: "blue", ids["blue3.png"]: "blue"})
    first, second = rows_in(LABELS)
    saved_by_a_spreadsheet = (
        "Note;Path;Label;content\r\n"
        f"très flou;{first['path']};navy;{first['content']}\r\n"
        "=1+1;unsorted\\red2.png;red;\r\n"
        "keep me;gone.png;fox;\r\n"
    )
    LABELS.write_bytes(saved_by_a_spreadsheet.encode("utf-8-sig"))
    server.answer({ids["green1.png"]: "none"})
    assert counts(server) == {"blue": 0, "navy": 1, "red": 1}
    server.answer({ids["blue0.png"]: None, ids["red2.png"]: "navy"})
    assert [(row["Note"], row["Path"], row["Label"], row["status"]) for row in rows_in(LABELS)] == [
        ("très flou", first["path"], "", ""),
        ("'=1+1", "unsorted\\red2.png", "navy", "label"),
        ("keep me", "gone.png", "fox", ""),
        ("", "unsorted/green1.png", "", "none"),
    ]
    assert second["path"] not in LABELS.read_text("utf-8")


def test_an_answer_belongs_to_the_content(serve, unsorted):
    shutil.copy(unsorted[0], "unsorted/copy.png")
    Path("unsorted/broken.png").write_bytes(b"no image")
    with serve("unsorted", sorted(COLOURS), tally=libfs.Tally(lambda _: None)) as server:
        assert server.state()["total"] == 12
        offered = server.view("round")
        server.answer({item["id"]: "red" for item in offered})
        assert server.view("round") == []
    os.rename(unsorted[1], "unsorted/moved.png")
    picture(999).save(unsorted[2])  # another photo under an old name

    server = serve("unsorted", sorted(COLOURS), tally=libfs.Tally(lambda _: None))
    (new,) = server.view("round")
    assert new["path"] == str(unsorted[2])
    server.answer({new["id"]: "blue"})
    assert counts(server) == {"blue": 1, "green": 0, "red": 11}
    assert len(rows_in(LABELS)) == 13


def test_it_starts_from_existing_labels_and_merges_without_touching_them(serve, photos, unsorted):
    write_unsorted(Path("earlier"), 1, first=30)
    LABELS.write_text("path,label\nearlier/blue30.png,blue\ngone.png,blue\n")
    with pytest.warns(libfs.LibfsWarning) as said:
        server = serve(["photos", "unsorted"])
    assert "are taken as classes" in str(said[0].message)
    assert counts(server) == {"blue": 5, "green": 4, "red": 4}
    assert server.http.get("picture/24", params={"token": server.token}).status_code == 404  # outside the sources

    server.post("rename", name="blue", new_name="green")
    assert counts(server) == {"green": 9, "red": 4}
    assert [row["label"] for row in rows_in(LABELS)] == ["green"] * 6
    assert len(os.listdir("photos/blue")) == 4
    assert "no class 'blue'" in server.answer({12: "blue"})["refused"]  # as from a tab that has not heard of it
    assert "has labels" in server.post("rename", 409, name="red", new_name=None)["error"]


def test_subfolders_are_no_classes_where_nothing_would_be_left_to_label(serve, tmp_path):
    write_classes(tmp_path / "card", {"DCIM/100": 2, "DCIM/101": 2, "fox": 1})
    with pytest.warns(libfs.LibfsWarning, match="are not taken as classes"):
        assert counts(serve("card", ["fox"])) == {"fox": 1}
    assert counts(serve("card", folder_labels=True)) == {"DCIM/100": 2, "DCIM/101": 2, "fox": 1}


def test_each_box_of_a_photo_has_its_own_answer(serve, tmp_path):
    photo = picture(size=(128, 48), colour=COLOURS["red"])
    photo.paste(picture(colour=COLOURS["blue"]), (64, 0))
    photo.save("both.png")
    Path("boxes.csv").write_text("path,xmin,ymin,xmax,ymax\nboth.png,8,8,48,40\nboth.png,80,8,120,40\n")
    with serve("boxes.csv", ["red", "blue"]) as server:
        server.state()
        shown = Image.open(io.BytesIO(server.http.get("picture/1", params={"token": server.token}).content))
        assert np.mean(shown, (0, 1)).argmax() == 2
        server.answer({0: "red", 1: "red"})
        server.answer({1: "blue"})
    saved = libfs.read_source(LABELS)
    assert (saved.labels, saved.boxes) == (["red", "blue"], [(8, 8, 48, 40), (80, 8, 120, 40)])
    assert counts(serve("boxes.csv")) == {"red": 1, "blue": 1}


def test_names_give_the_first_guesses_and_words_find_images(serve, unsorted, colour_words):
    assert "understands words" in serve("unsorted").post("view", 409, kind="search", text="red")["error"]
    classes = {"blue": None, "green": None, "a17": "something red"}
    assert not any(
        item["guess"] for item in serve("unsorted", classes, library=colour_words, use_names=False).items().values()
    )
    server = serve("unsorted", classes, library=colour_words)
    items = server.items()
    expected = {name: colour_of(name).replace("red", "a17") for name in items}
    assert {name: item["guess"][0] for name, item in items.items()} == expected
    for text in ("a17", "a red thing"):
        assert [colour_of(item["path"]) for item in server.view("search", text=text)[:4]] == ["red"] * 4

    server.finish_after(lambda: server.post("finish", sort=False))
    assert answers_in(Path("predictions.csv")) == expected


def test_a_large_fit_takes_over_the_tuning_until_the_labels_have_grown(serve, tmp_path, monkeypatch):
    write_unsorted(tmp_path / "unsorted", 48)
    tunings, tune = [], kernel.tune
    monkeypatch.setattr(kernel, "tune", lambda *arguments: tunings.append(1) or tune(*arguments))
    monkeypatch.setattr(learner, "_ALWAYS_TUNED", 10)
    server = serve("unsorted", sorted(COLOURS))
    items = sorted(server.items().values(), key=lambda item: int(Path(item["path"]).stem.lstrip("bluegrnd")))
    for count, tuned in [(30, 1), (33, 1), (39, 2)]:
        server.answer(truthfully(items[:count]))
        rest = [item for item in server.items().values() if not item["answer"]]
        assert [item["guess"] for item in rest] == [[colour_of(item["path"])] for item in rest]
        assert len(tunings) == tuned


def test_a_failed_finish_lets_the_work_go_on_and_a_persons_answer_stands(serve, unsorted):
    server = serve("unsorted", sorted(COLOURS))
    items = server.items()

    def press_finish():
        Path("predictions.csv").write_text("mine")
        assert "would overwrite" in server.post("finish", 409, sort=False)["error"]
        Path("predictions.csv").unlink()
        server.answer(truthfully(items.values()) | {items["red2.png"]["id"]: "blue", items["red5.png"]["id"]: "none"})
        server.post("finish", sort=False)

    server.finish_after(press_finish)
    assert libfs.load("labels.model").classes_.tolist() == sorted(COLOURS)
    labels = {Path(row["path"]).name: row["label"] for row in rows_in("predictions.csv")}
    assert labels == {name: colour_of(name) for name in items} | {"red2.png": "blue", "red5.png": ""}
    assert not Path("sorted").exists()


def test_the_server_answers_its_own_page_alone(serve, unsorted):
    Path("secret.txt").write_text("secret")
    server = serve("unsorted", ["fox"])
    server.state()
    http, token, port = server.http, {"token": server.token}, httpx.URL(server.url).port
    listening = [link.laddr for link in psutil.Process().net_connections() if link.status == "LISTEN"]
    assert [address.ip for address in listening if address.port == port] == ["127.0.0.1"]

    change = {"answers": [{"id": 0, "answer": {"status": "none"}}]}
    for wrong in ({}, {"token": ""}, {"token": server.token[:-1]}, {"token": "é"}):
        assert [http.get(route, params=wrong).status_code for route in ("/", "picture/0", "docs")] == [403] * 3
        assert http.post("sync", params=wrong, json=change).status_code == 403
    for host in ("example.org", f"127.0.0.1.example.org:{port}"):
        assert http.post("sync", params=token, json=change, headers={"Host": host}).status_code == 400
    for origin in ("http://example.org", "null", f"http://127.0.0.1:{port + 1}"):
        assert http.post("sync", params=token, json=change, headers={"Origin": origin}).status_code == 403
    for route in ("picture/12", "picture/-1", "picture/..%2Fsecret.txt", "secret.txt", "labels.csv", "openapi.json"):
        assert http.get(route, params=token).status_code == 404
    assert server.answer({99: "fox", 0: ["fox", "owl"]})["refused"]
    assert server.post("sync", classes=["two\nlines"])["refused"]
    assert not LABELS.exists()

    assert http.get("picture/0", params=token, headers={"Host": "localhost:9000"}).content.startswith(b"\xff\xd8")
    shutil.copy("secret.txt", unsorted[0])
    assert http.get("picture/0", params=token).status_code == 404


def test_acknowledged_answers_survive_kill_9_and_a_rerun(serve, unsorted, tiny, tmp_path):
    process = commands.start(
        tmp_path / "log", "label", tmp_path / "unsorted", "--backbone", tiny[0], "--no-browser", "--class", "fox",
        "--labels", tmp_path / "labels.csv", "--cache", tmp_path / "cache",
    )  # fmt: skip
    try:
        log = until(lambda: (tmp_path / "log").exists() and (tmp_path / "log").read_text())
        client = Client(next(word for word in log.split() if word.startswith("http://")))
        acknowledged = []

        def answer_until_killed():
            with pytest.raises(httpx.TransportError):
                for turn in range(10**6):
                    client.answer({turn % 12: "fox" if turn // 12 % 2 else "none"})
                    acknowledged.append(turn)

        client.state()
        with ThreadPoolExecutor(1) as hands:
            answering = hands.submit(answer_until_killed)
            until(lambda: len(acknowledged) >= 18 or answering.done())
            process.kill()
        answering.result()
    finally:
        process.kill()
        process.join()

    def after(turns):
        return {turn % 12: ["fox"] if turn // 12 % 2 else [] for turn in range(turns)}

    found = {item["id"]: item["answer"]["labels"] for item in serve("unsorted").items().values()}
    assert found in (after(len(acknowledged)), after(len(acknowledged) + 1))


def entry(name):
    return Entry(Place(os.path.abspath(name)), Answer("label", ("fox",)))


def test_two_writers_lose_nothing(tmp_path):
    def write(names):
        file = LabelsFile(tmp_path / "labels.csv")
        for name in names:
            file.update({0: entry(name)}, lambda _: None)

    with ThreadPoolExecutor(2) as writers:
        list(writers.map(write, [[f"{writer}{number}.png" for number in range(15)] for writer in "ab"]))
    assert len(answers_in(tmp_path / "labels.csv")) == 30


def test_neither_a_save_in_mid_write_nor_an_emptied_file_costs_answers(tmp_path, monkeypatch):
    file = LabelsFile(path := tmp_path / "labels.csv")
    file.update({0: entry("a.png")}, lambda _: None)
    path.write_text("")
    file.update({0: entry("b.png")}, lambda _: None)
    assert list(answers_in(path)) == ["a.png", "b.png"]

    with monkeypatch.context() as patch, pytest.raises(libfs.LibfsError, match="another program is saving"):
        patch.setattr(labels_file, "to_csv", lambda _: path.write_text("path,label\nmine.png,owl\n") and b"late")
        file.update({0: entry("c.png")}, lambda _: None)
    file.update({0: entry("c.png")}, lambda _: None)
    assert answers_in(path) == {"mine.png": "owl", "c.png": "fox"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("filename,species\na.png,fox\n", "give the file as a source"),
        ("My survey\npath,label\na.png,fox\n", "does not start with a header"),
        ("path,label,confidence\na.png,fox,0.5\n", "holds a model's predictions"),
        ("a shopping list\n", "no header"),
    ],
)
def test_a_file_that_is_not_for_labels_is_left_alone(cli, unsorted, text, message):
    LABELS.write_text(text)
    assert message in cli("label", "unsorted", "--no-browser", status=1).err
    assert LABELS.read_text() == text


def test_a_port_in_use_is_a_clear_error(cli, unsorted, tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "cannot listen" in cli("label", "unsorted", "--backbone", tiny[0], "--port", port, status=1).err


@pytest.mark.parametrize("answers", [{"red2.png": "none"}, {"red2.png": "none", "blue0.png": "blue"}])
def test_names_and_none_of_these_are_enough_to_finish(serve, unsorted, colour_words, answers):
    server = serve("unsorted", sorted(COLOURS), library=colour_words)
    items = server.items()
    server.answer({items[name]["id"]: answer for name, answer in answers.items()})
    server.finish_after(lambda: server.post("finish", sort=False))
    labels = {Path(row["path"]).name: row["label"] for row in rows_in("predictions.csv")}
    assert (len(labels), labels["red2.png"], labels["blue0.png"]) == (12, "", "blue")


def test_tags_come_from_several_folders_and_a_dash_is_none(serve, unsorted):
    for tag in ("sea", "sunset"):
        Path("tagged", tag).mkdir(parents=True)
        picture().save(f"tagged/{tag}/a.png")
    LABELS.write_text("path,label\nunsorted/blue0.png,-\n")
    server = serve(["tagged", "unsorted"], multi_label=True, folder_labels=True)
    assert counts(server) == {"sea": 1, "sunset": 1}
    assert server.state()["none"] == 1
