"""The manual's examples run, on generated images, with a tiny backbone in place of every real one."""

import re
import shlex
from pathlib import Path

import pytest

from libfs.cli import app
from libfs.data.datasets.class_lists import MINI_IMAGENET
from libfs.extractors import catalog, naming
from libfs.heads import HEADS
from tests.making import COLOURS, write_classes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FEWER = {
    "benchmark": "--episodes 2 --queries 2",
    "compare": "--episodes 2 --queries 2",
    "analyze": "--problems 1 --epochs 2",
    "train": "--size 32 --queries 1 --param val_episodes=1",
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


def write_base_classes(folder):
    """The small alphabets and the two standard data sets that the research pages name."""
    for name, size in {"base": 2, "val": 2, "novel": 16}.items():
        write_classes(folder / "omniglot", {f"{name}-alphabet/{i}": size for i in range(5)})
        (folder / f"{name}.txt").write_text(f"{name}-alphabet\n")
    for split, names in MINI_IMAGENET.items():
        write_classes(folder / "data/mini-imagenet" / split, dict.fromkeys(sorted(names), 3))
    write_classes(folder / "data/CUB_200_2011/images", {f"{number:03d}.Bird": 3 for number in range(1, 201)})


def examples(page):
    """Python blocks and `libfs` commands, in order, with training cut short. Ray has tests of its own."""
    for kind, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.S):
        if kind == "python":
            yield re.sub(r"(libfs\.train\(.*episodes=)\d+", r"\g<1>1", code)
            continue
        for line in re.findall(r"^libfs .*", code.replace("\\\n", ""), re.M):
            _, command, *arguments = shlex.split(line, comments=True)
            if command == "train":
                arguments += ["--epochs", "0.001"] if "--epochs" in arguments else ["--episodes", "1"]
            if "--ray" not in arguments:
                yield [command, *arguments, *FEWER.get(command, "").split()]


# The examples of export.md must run without torch, so the export's own tests run them.
RUNNABLE = [page for page in PAGES if any(examples(page)) and page.name != "export.md"]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_examples_run(page, project, cli, tmp_path):
    if page.name in ("datasets.md", "training.md"):
        write_base_classes(tmp_path)
    names = {}
    for example in examples(page):
        if isinstance(example, str):
            exec(example, names)
        else:
            assert cli(*example).status == 0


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
