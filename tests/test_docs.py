"""The manual's examples run, on generated images, with a tiny backbone in place of every real one."""

import json
import re
import shlex
import webbrowser
from pathlib import Path

import numpy as np
import pytest

import libfs
from libfs.cli import app
from libfs.data.datasets.class_lists import MINI_IMAGENET
from libfs.extractors import backbone as backbone_module
from libfs.extractors import catalog, naming
from libfs.features import names as class_names
from libfs.heads import HEADS
from tests.making import COLOURS, picture, write_classes
from tests.reader import browser_that_finishes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FEWER = {
    "benchmark": "--episodes 2 --queries 2",
    "compare": "--episodes 2 --queries 2",
    "analyze": "--problems 1 --epochs 2",
    "train": "--size 32 --queries 1 --param val_episodes=1",
}
# These pages have tests of their own, or show how to install or to measure.
NOT_RUN = ["export.md", "install.md", "results.md", "tutorial.md"]


@pytest.fixture
def tiny_libraries(tiny, monkeypatch):
    """Their one backbone gives each class name a random embedding."""
    (backbone,) = naming.describe(tiny[0])
    for name in catalog.LIBRARIES:
        monkeypatch.setitem(catalog.LIBRARIES, name, (backbone,))
    monkeypatch.setitem(catalog.MEMBERS, "resnet50", backbone)
    random = np.random.default_rng(0)

    def embed_texts(_backbone, texts, **_settings):
        return random.normal(size=(len(texts), backbone.width)).astype(np.float32)

    monkeypatch.setattr(backbone_module, "IMAGE_TOWERS", [backbone.architecture])
    monkeypatch.setattr(class_names, "has_text_tower", lambda _backbone: True)
    monkeypatch.setattr(class_names, "embed_texts", embed_texts)


@pytest.fixture
def project(cli, tiny_libraries, monkeypatch):
    """The folders and files that the pages take for granted."""
    for seed, name in enumerate(["labelled", "unsorted", "checked"]):
        write_classes(Path(name), dict.fromkeys(COLOURS, 3), seed)
    for seed, name in enumerate(["birds", "flowers"]):
        write_classes(Path(name), dict.fromkeys("abcde", 7), seed)
    write_classes(Path("parts"), {"good": 3})
    for seed, name in enumerate(["photos", "scenes"]):
        Path(name).mkdir()
        for number in range(4):
            picture([seed, number]).save(f"{name}/{number}.jpg")
    rows = "".join(f"checked/{label}/{i}.png,{label},{i}\n" for label in COLOURS for i in range(3))
    for name in ("corrections.csv", "checked.csv"):
        Path(name).write_text(f"path,label,camera\n{rows}")
    animal = {"category": "1", "conf": 0.9, "bbox": [0.1, 0.1, 0.5, 0.5]}
    images = [{"file": f"scenes/{number}.jpg", "detections": [animal]} for number in range(4)]
    Path("detections.json").write_text(json.dumps({"detection_categories": {"1": "animal"}, "images": images}))
    monkeypatch.setattr(webbrowser, "open", browser_that_finishes(lambda page: page.answer({0: "fox", 1: "deer"})))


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


RUNNABLE = [page for page in PAGES if any(examples(page)) and page.name not in NOT_RUN]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_examples_run(page, project, cli, tmp_path):
    text = page.read_text("utf-8")
    for name, content in re.findall(r"such as `(\w+\.csv)`.*:\n\n```text\n([^`]*)```", text):
        Path(name).write_text(content)
    if "my.model" in text:
        cli("fit", "labelled", "-o", "my.model")
    if "birds.h5" in text:
        cli("extract", "birds", "-o", "birds.h5")
    if page.name == "one-class.md":
        Path("checked/red").rename("checked/good")
    if page.name in ("datasets.md", "training.md"):
        write_base_classes(tmp_path)
    names = {}
    for example in examples(page):
        if isinstance(example, str):
            exec(example, names)
        else:
            assert cli(*example).status == 0


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("docs/commands.md", [f"libfs {command.callback.__name__}" for command in app.registered_commands]),
        ("docs/python.md", [f"libfs.{name}" for name in libfs.__all__ if name != "heads"]),
        ("docs/heads.md", HEADS),
        ("docs/backbones.md", catalog.LIBRARIES),
    ],
    ids=["commands", "python", "heads", "libraries"],
)
def test_every_name_is_listed(page, names):
    text = (ROOT / page).read_text("utf-8")
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_changelog_starts_with_this_version():
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)[0] == libfs.__version__
