"""Folders, records and clients for the tests of both pages."""

import csv
import time
from pathlib import Path

import httpx

from tests.making import COLOURS, picture

HOSTILE = "<img src=x onerror=alert(1)><!--<script>"


def write_unsorted(folder, count, first=0, size=(64, 48)):
    """Each file's name starts with its colour."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{sorted(COLOURS)[number % 3]}{number}.png" for number in range(first, first + count)]
    for number, path in enumerate(paths, first):
        picture(100 + number, size, COLOURS[colour_of(path)]).save(path)
    return paths


def colour_of(path):
    return Path(path).stem.rstrip("0123456789")


def record(path, label, confidence, runner_up="deer", **more):
    nearest = {"nearest": str(path), "nearest_label": label or runner_up}
    return {"path": str(path), "label": label, "confidence": confidence, "runner_up": runner_up, **nearest, **more}


def rows_in(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def answers_in(path):
    """By file name: the label, or else the status."""
    return {Path(row["path"]).name: row["label"] or row["status"] for row in rows_in(path)} if path.exists() else {}


def until(find):
    """What `find` gives, once it gives anything."""
    deadline = time.monotonic() + 60
    while not (found := find()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


class Client:
    """Speaks to a server as its page does."""

    def __init__(self, url):
        url = httpx.URL(url)
        self.token = url.params["token"]
        self.http = httpx.Client(base_url=url.copy_with(query=None), verify=False, trust_env=False, timeout=60)

    def post(self, route, status=200, **body):
        response = self.http.post(route, params={"token": self.token}, json=body)
        assert response.status_code == status, response.text
        return response.json()

    def view(self, kind, **more):
        def found():
            view = self.post("view", kind=kind, **more)
            return not view["isWaiting"] and view

        return until(found)["items"]

    def state(self, shown=()):
        """Once every image is read and every answer learned."""

        def settled():
            state = self.post("sync", shown=list(shown))
            return state["read"] == state["total"] and not state["isLearning"] and state

        return until(settled)

    def items(self):
        """All images by file name."""
        return {Path(item["path"]).name: item for item in self.state(range(500))["items"]}

    def answer(self, answers, status=200):
        """`answers` gives each id a class, a list of tags, "none", "skip" or None."""

        def spelled(answer):
            if answer in (None, "none", "skip"):
                return answer and {"status": answer}
            return {"status": "label", "labels": [answer] if isinstance(answer, str) else answer}

        changes = [{"id": image, "answer": spelled(answer)} for image, answer in answers.items()]
        return self.post("sync", status, answers=changes)
