"""The manual's examples run, on generated images, with a tiny backbone in place of every real one."""

import re
import shlex
from pathlib import Path

import pytest

from libfs.cli import app
from libfs.extractors import catalog, naming
from libfs.heads import HEADS
from tests.making import COLOURS, write_classes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need real data sets, hours of training or a cluster.
NOT_RUN = ("datasets.md", "training.md", "scale.md")
FEWER = {
    "benchmark": "--episodes 2 --queries 2",
    "compare": "--episodes 2 --queries 2",
    "analyze": "--problems 1 --epochs 2",
}


@pytest.fixture
def project(cli, tiny, tmp_path, monkeypatch):
    (backbone,) = naming.describe(tiny[0])
    for name in catalog.LIBRARIES:
        monkeypatch.setitem(catalog.LIBRARIES, name, (backbone,))
    monkeypatch.setitem(catalog.MEMBERS, "resnet50", backbone)
    for seed, name in enumerate(["labelled", "unsorted", "card07", "card08"]):
        write_classes(tmp_path / name, dict.fromkeys(COLOURS, 3), seed)
    for seed, name in enumerate(["birds", "flowers"]):
        write_classes(tmp_path / name, dict.fromkeys("abcde", 7), seed)
    rows = "".join(f"card08/{label}/{i}.png,{label},{i}\n" for label in COLOURS for i in range(3))
    for name in ("corrections.csv", "checked.csv"):
        (tmp_path / name).write_text(f"path,label,camera\n{rows}")
    cli("extract", "birds", "-o", "birds.h5")


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if page.name not in NOT_RUN and re.search("```(sh\nlibfs|python)", page.read_text("utf-8"))
    ],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, project, cli):
    names, ran = {}, 0
    for kind, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.S):
        if kind == "python":
            exec(code, names)
            ran += 1
        for line in re.findall(r"^libfs .*", code, re.M) if kind == "sh" else ():
            _, command, *arguments = shlex.split(line, comments=True)
            cli(command, *arguments, *FEWER.get(command, "").split())
            ran += 1
    assert ran


def test_every_command_and_head_is_documented():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert [c.callback.__name__ for c in app.registered_commands if f"libfs {c.callback.__name__}" not in manual] == []
    assert [name for name in HEADS if f"`{name}`" not in (ROOT / "docs/heads.md").read_text("utf-8")] == []


def test_links_lead_somewhere():
    links = [
        page.parent / link for page in PAGES for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
