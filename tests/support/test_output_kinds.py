"""Every kind of output against every kind of file."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pytest
from safetensors.numpy import save_file

import libfs
from libfs._support import report_files
from libfs._support.outputs import check_output
from libfs._support.plot_files import PLOT
from libfs.cache.feature_file import FEATURE_FILE
from libfs.extractors.trained import LEARNER_FILE
from libfs.labelling.records import PREDICTIONS, SUGGESTIONS
from libfs.labelling.review import REVIEW_PAGE
from libfs.model.file import MODEL_FILE
from libfs.training.checkpoint import CHECKPOINT_FILE
from tests.making import picture, write_classes

VERSION_1 = Path(__file__).parents[1] / "fixtures/v1"
KINDS = {
    "features.h5": FEATURE_FILE,
    "model": MODEL_FILE.output_kind,
    "learner": LEARNER_FILE.output_kind,
    "checkpoint": CHECKPOINT_FILE.output_kind,
    "predictions.csv": PREDICTIONS,
    "predictions.jsonl": PREDICTIONS,
    "todo.csv": SUGGESTIONS,
    "page.html": REVIEW_PAGE,
    "evaluation.png": PLOT,
    "evaluation.json": report_files.EVALUATION_JSON,
    "confusion.csv": report_files.CONFUSION_CSV,
    "analysis.json": report_files.ANALYSIS_JSON,
    "analysis.md": report_files.ANALYSIS_MARKDOWN,
    **{f"{command}.json": report_files.RESULTS_JSON for command in ("benchmark", "compare")},
    **{f"{command}.csv": report_files.RESULTS_CSV for command in ("benchmark", "compare")},
    **{f"{command}.md": report_files.RESULTS_MARKDOWN for command in ("benchmark", "compare")},
    **{f"{command}.tex": report_files.RESULTS_LATEX for command in ("benchmark", "compare")},
}
EPISODES = "features.h5 --head protonet --ways 2 --queries 1 --episodes 2"
REPORTS = "--json {0}.json --csv {0}.csv --markdown {0}.md --latex {0}.tex"
COMMANDS = [
    "fit features.h5 --head protonet -o model",
    "predict model photos -o predictions.csv",
    "predict model photos -o predictions.jsonl",
    "suggest model new -n 2 -o todo.csv",
    "review predictions.csv -o page.html",
    "evaluate model photos --json evaluation.json --confusion confusion.csv --plot evaluation.png",
    f"benchmark {EPISODES} --head ridge --dirichlet 2 {REPORTS.format('benchmark')}",
    f"compare {EPISODES} --shots 1 {REPORTS.format('compare')}",
    "analyze features.h5 --problems 1 --epochs 1 --json analysis.json --markdown analysis.md",
]
VERSION_1_REPORTS = {
    "confusion.csv": "true \\ predicted,a,b\na,5,2\nb,0,7\n",
    "benchmark.csv": "head,source,sampler,ways,shots,queries,dirichlet,episodes,seed,labels_crc32,accuracy,interval,"
    "seconds,capped,transductive,difference,difference_interval\nridge,f,balanced,5,1,2,,2,0,27,70.0,2.5,0.1,0,False,0,0\n",
    "benchmark.md": "| task | head | accuracy (%) | seconds |\n| --- | --- | ---: | ---: |\n"
    "| 5-way 1-shot | ridge | 70.00 ± 2.50 | 0.10 |\n",
    "compare.tex": "\\begin{tabular}{llr}\n\\hline\nsource & features & 5-way 1-shot \\\\\n\\hline\n"
    "f & full library & 70.00 $\\pm$ 2.50 \\\\\n\\hline\n\\end{tabular}\n",
}


def may_replace(kind, path):
    try:
        check_output(path, kind)
    except libfs.LibfsError as error:
        assert f"would overwrite {path}" in str(error)
        return False
    return True


def kinds_that_replace(path):
    return {kind for kind in KINDS.values() if may_replace(kind, path)}


def test_each_output_replaces_its_own_kind_alone_also_in_a_copied_project(cli, photos, tiny, tmp_path, monkeypatch):
    write_classes(tmp_path / "new", {"red": 2}, seed=1)
    commands = [f"extract photos -o features.h5 --backbone {tiny[0]} --backbone {tiny[1]}", *COMMANDS]
    for command in commands:
        cli(*command.split())
    shutil.copy(VERSION_1 / "learner", "learner")
    CHECKPOINT_FILE.write("checkpoint", {}, {"totals": np.zeros(3)})
    for name, kind in KINDS.items():
        assert kinds_that_replace(name) == {kind}, name

    shutil.copytree(".", "copy", ignore=shutil.ignore_patterns("copy"), copy_function=shutil.copyfile)
    monkeypatch.chdir("copy")
    for path in map(Path, KINDS):
        if path.suffix in (".csv", ".jsonl", ".json", ".md", ".tex", ".html"):  # as Git checks them out on Windows
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    for command in commands:
        cli(*command.split())

    for name in ("confusion.csv", "benchmark.csv", "benchmark.md", "compare.tex", "analysis.md"):
        Path(name).write_bytes(Path(name).read_bytes() + b"My notes\n")
        assert kinds_that_replace(name) == set(), name


@pytest.mark.parametrize("name", ["model", "learner", "features.h5"])
def test_stored_files_of_version_1_are_known(tmp_path, name):
    assert kinds_that_replace(shutil.copy(VERSION_1 / name, tmp_path)) == {KINDS[name]}


@pytest.mark.parametrize("name", VERSION_1_REPORTS)
def test_reports_without_a_check_are_known_by_their_layout(tmp_path, name):
    path, text = tmp_path / name, VERSION_1_REPORTS[name]
    path.write_text(text, "utf-8")
    assert kinds_that_replace(path) == {KINDS[name]}
    path.write_text(text.replace("\n", ",note\n"), "utf-8")
    assert kinds_that_replace(path) == set()


@pytest.mark.parametrize(("name", "cell"), [("confusion.csv", "5,2"), ("benchmark.csv", "70.0")])
def test_a_changed_figure_in_a_csv_report_is_seen(tmp_path, name, cell):
    path = tmp_path / name
    report_files.write_report(path, KINDS[name], VERSION_1_REPORTS[name])
    assert may_replace(KINDS[name], path)
    path.write_text(path.read_text().replace(cell, cell[::-1]))
    assert not may_replace(KINDS[name], path)


def test_no_output_replaces_a_persons_files(tmp_path):
    texts = {
        "breeds.csv": "id,breed\n1,pug\n",
        "blank.txt": "\n",
        "coco.json": json.dumps({"images": [], "annotations": []}),
        "scores.json": json.dumps({"balanced_accuracy": 0.9}),
        "table.md": "| task | head |\n| --- | --- |\n| a | b |\n",
        "table.tex": "\\begin{tabular}{l}\n\\hline\na \\\\\n\\hline\nb \\\\\n\\hline\n\\end{tabular}\n",
        "page.html": "<!doctype html><title>My libfs review</title>",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    picture().save(tmp_path / "photo.jpg")
    picture().save(tmp_path / "photo.png")
    openpyxl.Workbook().save(tmp_path / "labels.xlsx")
    save_file({"weight": np.zeros(2)}, tmp_path / "weights.safetensors")
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["features"] = np.zeros((2, 2))
    assert [path.name for path in tmp_path.iterdir() if kinds_that_replace(path)] == []


def test_python_is_as_safe_as_the_command_line(photos, tiny, tmp_path):
    model = libfs.FewShotClassifier(tiny[0], "protonet").fit_sources(photos)
    records = list(model.classify(photos))
    writers = [
        model.save,
        libfs.load_learner(VERSION_1 / "learner").save,
        lambda path: libfs.train(photos, "protonet", output=path),
        lambda path: libfs.review(records, path),
        lambda path: libfs.save_records(records, path),
    ]
    (tmp_path / "labels.csv").write_text("path,label\na.jpg,fox\n")
    for path in (tmp_path / "labels.csv", photos / "red/0.png"):
        before = path.read_bytes()
        for write in writers:
            with pytest.raises(libfs.LibfsError, match=f"would overwrite .*{path.name}"):
                write(path)
        assert path.read_bytes() == before
