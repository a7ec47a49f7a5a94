"""The tutorial, with the real default library. `make tutorial` writes its present output into the page."""

import io
import os
import re
import shlex
import webbrowser
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from libfs.cli import main
from tests.reader import browser_that_finishes

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"
BLOCK = re.compile(r"```(sh|python|text)\n(.*?)```", re.S)
SHAPES = ["circle", "star", "triangle"]
# Measured figures vary with the processor's arithmetic. Words and counts do not.
FIGURE = re.compile(r"(?<![\w./@])(\d+\.\d+%?|\d+%|\d+(?= to \d)|(?<=\d to )\d+)(?!\.\d|\w)")
MOST_POINTS_APART = 10


def label_three_of_each(page):
    """Two rounds offer all the images, so the same ones get labels on every processor."""
    offered = {Path(item["path"]).name: item["id"] for item in page.view("round") + page.view("round", fresh=True)}
    page.answer({offered[f"{number:02}.png"]: shape for number, shape in enumerate(SHAPES * 3)})


def run(kind, code):
    """What a block prints, without progress and without the parts of an address that are random."""
    printed = io.StringIO()
    with redirect_stdout(printed), redirect_stderr(printed):
        if kind == "python":
            exec(code, {})
        else:
            _, command, *arguments = shlex.split(code)
            with pytest.raises(SystemExit) as stop:
                main([command, *arguments, *([] if command == "export" else ["--quiet"])])
            assert stop.value.code == 0, printed.getvalue()
    return re.sub(r":\d+/\?token=\S+", ":PORT/?token=TOKEN", printed.getvalue())


def points_in(text):
    """Each figure on a scale from 0 to 100."""
    figures = FIGURE.findall(text)
    return [float(figure.rstrip("%")) * (100 if re.fullmatch(r"\d\.\d\d+", figure) else 1) for figure in figures]


def test_the_tutorial_shows_what_happens(cli, monkeypatch):
    cli("backbones", "--download")
    monkeypatch.setattr(webbrowser, "open", browser_that_finishes(label_three_of_each))
    unshown = []

    def with_real_output(block):
        kind, code = block.groups()
        if kind != "text":
            unshown.append(run(kind, code))
            return block[0]
        output = "".join(unshown)
        unshown.clear()
        return f"```text\n{output}```"

    page = PAGE.read_text("utf-8")
    real = BLOCK.sub(with_real_output, page)
    if os.environ.get("LIBFS_WRITE_TUTORIAL"):
        PAGE.write_text(page := real, "utf-8")

    assert FIGURE.sub("#", page).split() == FIGURE.sub("#", real).split(), real
    assert points_in(page) == pytest.approx(points_in(real), abs=MOST_POINTS_APART), real
    for first, shape in enumerate(SHAPES):
        assert sorted(os.listdir(f"sorted/{shape}")) == [f"{number:02}.png" for number in range(first, 18, 3)]
