"""`libfs label` on a large folder that is not extracted: the start, the wait for new guesses, and peak memory.

python -m benchmarks.speed.labelling [--images 40000] [--labels 500] [--backbone NAME] [--to-the-end]

It speaks to the command as its page does. Extraction goes on throughout, as it would for a person.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import httpx

from benchmarks.common.generated import write_photos
from benchmarks.common.measuring import hardware, publish

CLASSES = 10
TIMED_ANSWERS = 24
SECONDS_PER_ANSWER = 1.0


class Page:
    def __init__(self, url: str) -> None:
        self.url = httpx.URL(url)
        self.http = httpx.Client(timeout=600, trust_env=False)

    def post(self, route: str, **body: Any) -> dict[str, Any]:
        reply = self.http.post(self.url.copy_with(path=f"/{route}"), json=body).raise_for_status().json()
        if reply.get("problem") or reply.get("refused"):
            raise RuntimeError(reply["problem"] or reply["refused"])
        return reply

    def round(self) -> list[dict[str, Any]]:
        while (view := self.post("view", kind="round"))["isWaiting"]:
            time.sleep(0.2)
        return [item for item in view["items"] if not item["answer"]]

    def answer(self, items: list[dict[str, Any]], shown: list[int]) -> dict[str, Any]:
        """Truthfully: a generated photo's folder is its class."""
        labels = {item["id"]: [Path(item["path"]).parent.name] for item in items}
        answers = [{"id": image, "answer": {"status": "label", "labels": given}} for image, given in labels.items()]
        return self.post("sync", classes=list(map(str, range(CLASSES))), answers=answers, shown=shown)


def time_answers(page: Page) -> dict[str, list[float]]:
    """One answer at a time: the seconds until it is on disk, until guesses follow it, and until the next round."""
    seconds: dict[str, list[float]] = {"saved": [], "guesses": [], "round": []}
    while len(seconds["saved"]) < TIMED_ANSWERS:
        started = time.perf_counter()
        if not (items := page.round()):
            break
        seconds["round"].append(time.perf_counter() - started)
        shown = [item["id"] for item in items]
        for item in items:
            time.sleep(SECONDS_PER_ANSWER)
            started = time.perf_counter()
            state = page.answer([item], shown)
            seconds["saved"].append(time.perf_counter() - started)
            while state["isLearning"]:
                time.sleep(0.1)
                state = page.post("sync", shown=shown)
            seconds["guesses"].append(time.perf_counter() - started)
    return seconds


def measure(process: subprocess.Popen[str], started: float, labels: int, to_the_end: bool) -> list[list[str]]:
    assert process.stderr
    url = next(word for line in process.stderr for word in line.split() if word.startswith("http://"))
    rows = [["the page opens, from the command's start", f"{time.perf_counter() - started:.1f} s"]]
    page = Page(url)
    items = page.round()
    rows.append(["the first images, with the backbones' loading", f"{time.perf_counter() - started:.1f} s"])
    while page.answer(items, [])["answered"] < labels and (items := page.round()):
        pass
    names = {"saved": "an answer is on disk", "guesses": "new guesses follow it", "round": "the next round is chosen"}
    for key, seconds in time_answers(page).items():
        spread = f"{statistics.median(seconds):.2f} s, at most {max(seconds):.2f} s"
        rows.append([f"{names[key]}, at {labels} labels", spread])
    while (state := page.post("sync"))["read"] < state["total"] and to_the_end:
        time.sleep(5)
    return [*rows, ["images read by the end", f"{state['read']:,}"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=40_000)
    parser.add_argument("--labels", type=int, default=500)
    parser.add_argument("--backbone", default="default", help="a backbone or a library")
    parser.add_argument("--to-the-end", action="store_true", help="wait for the whole extraction, for its memory")
    options = parser.parse_args()
    if options.images < options.labels + 2 * TIMED_ANSWERS:
        parser.error(f"there must be {2 * TIMED_ANSWERS} more images than labels")
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder, "photos"), CLASSES, options.images, (320, 240))
        command = [sys.executable, "-m", "libfs", "label", "photos", "--no-browser", "--no-folder-labels"]
        command += ["--cache", "cache", "--backbone", options.backbone]
        started = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
            try:
                rows = measure(process, started, options.labels, options.to_the_end)
            finally:
                os.kill(process.pid, signal.SIGTERM)
            peak = os.wait4(process.pid, 0)[2].ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    publish([f"{options.images:,} images, {options.backbone}", ""], [*rows, ["peak memory", f"{peak:,.0f} MB"]])
    print(hardware())


if __name__ == "__main__":
    main()
