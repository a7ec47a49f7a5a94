import csv
import json
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid

import libfs
from libfs._support.tables import Table
from libfs.episodes.samplers import Classes
from libfs.episodes.separation import davies_bouldin
from libfs.experiments import linear_layer
from libfs.experiments.linear_layer import fit_linear
from libfs.experiments.plots import plot_comparison
from libfs.extractors.naming import describe
from tests.making import blobs, picture, write_classes

FEATURES, LABELS = blobs([24] * 8, 30, spread=2.5)
BLOCKS = [libfs.Block(name, name, 10) for name in "abc"]


def run(head, **options):
    return libfs.benchmark(FEATURES, LABELS, head, **{"episodes": 12, "shots": 3, "device": "cpu"} | options)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("options", [{}, {"dirichlet": 0.5}, {"sampler": "meta-dataset"}])
def test_batched_protonet_scores_as_scikit_learns_nearest_centroid(options):
    ours, theirs = run(["protonet", NearestCentroid()], **options)
    assert np.array_equal(ours.scores, theirs.scores)
    assert 30 < ours.accuracy < 99
    assert ours.interval == pytest.approx(1.96 * np.sqrt(np.mean((ours.scores - ours.accuracy) ** 2) / 12))


@pytest.mark.parametrize("name", libfs.heads.HEADS)
def test_chunks_workers_and_other_heads_change_nothing(name, monkeypatch):
    head = libfs.heads.make(name, **({"steps": 20} if name == "alpha-tim" else {"epochs": 3} if "base" in name else {}))
    expected, threads = run(["ridge", head], episodes=4)[1].scores, torch.get_num_threads()
    monkeypatch.setattr(type(head), "chunk_bytes", 1)
    torch.set_num_threads(1)
    try:
        assert np.array_equal(run(head, episodes=4).scores, expected)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", libfs.heads.HEADS)
def test_cuda_scores_as_the_cpu_does(name):
    assert np.abs(run(name, device="cuda").scores - run(name).scores).mean() < 1


@pytest.mark.parametrize("name", [name for name, head in libfs.heads.HEADS.items() if head.rotation_invariant])
def test_a_table_of_inner_products_scores_as_the_rows_do(name, monkeypatch):
    features, labels = blobs([8] * 6, 200, spread=5)
    features[1::8] = features[::8]  # duplicates
    scores = []
    for pays in (True, False):
        monkeypatch.setattr("libfs.episodes.scoring._gram_pays", lambda *_, pays=pays: pays)
        scores.append(libfs.benchmark(features, labels, name, shots=2, queries=4, episodes=20, device="cpu").scores)
    assert np.array_equal(*scores)


def test_a_chunk_that_does_not_fit_in_memory_is_halved():
    class Cramped(libfs.heads.ProtoNet):
        def solve(self, support, targets):
            if len(support) > 2:
                raise torch.OutOfMemoryError
            return super().solve(support, targets)

    assert np.array_equal(run(Cramped()).scores, run("protonet").scores)


def test_a_random_classifier_repeats_on_any_number_of_workers():
    assert np.array_equal(*(run(RandomForestClassifier(3), n_jobs=jobs).scores for jobs in (1, 2)))


def test_a_new_head_takes_a_few_lines():
    @dataclass(eq=False, repr=False, kw_only=True)
    class Nearest(libfs.heads.Head):
        def logits(self, state, query):
            return state.targets[0][torch.cdist(query, state.support).argmin(-1)]

    assert np.array_equal(*(result.scores for result in run([Nearest(), KNeighborsClassifier(1)])))


def test_a_report_pairs_only_identical_episodes():
    report = run(["protonet", "ridge", "ridge"], ways=[2, 5], shots=[1, 3])
    assert [result.head for result in report][:3] == ["protonet", "ridge", "ridge #2"]
    assert len(report) == 12
    ridge, protonet = (report.find(head, ways=5, shots=3) for head in ("ridge", "protonet"))
    gaps = ridge.scores - protonet.scores
    assert ridge.minus(protonet) == pytest.approx((gaps.mean(), 1.96 * gaps.std() / 12**0.5))
    for other in (
        report.find("ridge", ways=2, shots=3),
        libfs.benchmark(FEATURES, LABELS[::-1], "ridge", shots=3, episodes=12)[0],
    ):
        with pytest.raises(libfs.LibfsError, match="different episodes"):
            ridge.minus(other)
    with pytest.raises(libfs.LibfsError, match="12 results match"):
        _ = report.accuracy


def test_the_share_of_capped_episodes_is_reported():
    assert run("protonet", queries=1, dirichlet=1)[0].capped == 0
    assert run("protonet", queries=20, dirichlet=0.1)[0].capped == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ways": 1}, "ways must be"),
        ({"episodes": 0}, "episodes must be"),
        ({"dirichlet": 0}, "dirichlet must be"),
        ({"sampler": "x"}, "unknown sampler"),
        ({"classes": [1, 99]}, "no class or parent folder '99'"),
    ],
)
def test_wrong_settings_are_refused(options, message):
    with pytest.raises(libfs.LibfsError, match=message):
        run("protonet", **options)


def test_compare_equals_separate_benchmarks():
    options = {"ways": 4, "shots": 2, "episodes": 10}
    found = libfs.compare(
        FEATURES, LABELS, "ridge", blocks=BLOCKS, library=["a", "b"], against={"other": ["b", "c"]}, **options
    )
    for name, columns in {
        "a": slice(10),
        "b": slice(10, 20),
        "full library": slice(20),
        "library other": slice(10, 30),
    }.items():
        assert np.array_equal(
            found.find(name).scores, libfs.benchmark(FEATURES[:, columns], LABELS, "ridge", **options).scores
        )
    for voting in ("hard", "soft"):
        expected = libfs.benchmark(
            FEATURES[:, :20], LABELS, libfs.heads.make("ridge", ensemble=voting), blocks=BLOCKS[:2], **options
        )
        assert np.array_equal(found.find(f"{voting} ensemble").scores, expected.scores)
    assert [found.find(f"{name} single").accuracy for name in ("worst", "best")] == sorted(
        found.find(name).accuracy for name in "ab"
    )


def test_analyze_finds_the_backbone_that_holds_the_signal():
    def signal_in(block):
        features = np.random.default_rng(block).normal(size=FEATURES.shape)
        features[:, 10 * block : 10 * block + 10] = blobs([24] * 8, 10, spread=0.1)[0]
        return features, LABELS

    found = libfs.analyze({"x": signal_in(0), "y": signal_in(2)}, ways=6, problems=4, blocks=BLOCKS)
    assert found.shares("x") == {"a": 60, "b": 0, "c": 0}
    assert (found.jaccard("x", "y"), found.jaccard("x", "x")) == (0, 1)
    assert min(found.sources["y"].davies_bouldin.items(), key=lambda item: item[1])[0] == "c"


def test_the_analysis_layer_equals_a_plain_training():
    rows, labels, layer = torch.tensor(FEATURES), torch.tensor(LABELS), torch.nn.Linear(30, 8).double()
    generator = torch.Generator().manual_seed(0)
    for parameter in layer.parameters():
        parameter.data = ((torch.rand(parameter.shape, generator=generator) * 2 - 1) * 30**-0.5).double()
    optimiser = torch.optim.Adam(layer.parameters(), 1e-3)
    for _ in range(20):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(layer(rows), labels).backward()
        optimiser.step()
    np.testing.assert_allclose(
        fit_linear(rows, labels, 20, torch.Generator().manual_seed(0)), layer.weight.detach(), atol=1e-9
    )


def test_reusing_gradients_ends_where_a_plain_training_does(monkeypatch):
    features, labels = blobs([80] * 5, 2000, spread=6)
    rows, labels, layer = torch.tensor(features / 3).float(), torch.tensor(labels), torch.nn.Linear(2000, 5)
    generator = torch.Generator().manual_seed(0)
    for parameter in layer.parameters():
        parameter.data = (torch.rand(parameter.shape, generator=generator) * 2 - 1) * 2000**-0.5
    optimiser = torch.optim.Adam(layer.parameters(), 1e-3)
    for _ in range(200):
        for batch in torch.randperm(400, generator=generator).split(200):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(layer(rows[batch]), labels[batch]).backward()
            optimiser.step()
    products = mock.Mock(wraps=linear_layer.inner)
    monkeypatch.setattr(linear_layer, "inner", products)
    weights = fit_linear(rows, labels, 200, torch.Generator().manual_seed(0))
    assert (weights - layer.weight).norm() < 0.01 * layer.weight.norm()
    assert products.call_count < 200


def test_davies_bouldin_uses_the_root_mean_square_spread():
    rows = torch.tensor([[-3.0], [1], [1], [1], [9], [11]])
    assert davies_bouldin(rows, Classes([0, 0, 0, 0, 1, 1])) == pytest.approx((3**0.5 + 1) / 10)


def test_tables_keep_text_as_text():
    table = Table(["a|b", "n"], [["=x_1 & <b>", "1.0 ± 2"]])
    assert table.to_markdown().endswith("| =x\\_1 \\& \\<b\\> | 1.0 ± 2 |\n")
    assert r"=x\_1 \& \textless{}b\textgreater{} & 1.0 $\pm$ 2 \\" in table.to_latex()
    assert table.to_csv().splitlines()[1].startswith("'=x_1")


@pytest.fixture
def birds(tmp_path):
    return write_classes(tmp_path / "birds", dict.fromkeys(["sea/gull", "sea/tern", "seal", "wood/jay", "wood/owl"], 4))


def test_the_command_writes_every_format_and_agrees_with_python(cli, birds, tiny, tmp_path):
    (tmp_path / "test.txt").write_bytes("sea/\r\n\r\n wood\\jay \r\n".encode("utf-16"))
    options = (
        "--ways 3 --shots 1 --shots 2 --queries 2 --episodes 7 --seed 3 --classes test.txt --head ridge --head tim"
    )
    outputs = "--param tim.steps=5 --param normalize=false --json r.json --csv r.csv --markdown r.md --latex r.tex"
    assert (
        "tim (transductive)" in cli("benchmark", "birds", "--backbone", tiny[0], *options.split(), *outputs.split()).out
    )
    saved = json.loads((tmp_path / "r.json").read_text())
    assert saved["settings"]["classes"] == ["sea/gull", "sea/tern", "wood/jay"]
    last = saved["results"][-1]
    assert (last["head"], last["parameters"]["steps"], last["parameters"]["normalize"]) == ("tim", 5, False)
    repeat = {key: last[key] for key in ("ways", "shots", "queries", "episodes", "seed")}
    again = libfs.benchmark(
        birds, head=libfs.heads.make("tim", **last["parameters"]), classes="test.txt", library=tiny[0], **repeat
    )
    assert again.scores.tolist() == last["scores"]
    assert (
        float(list(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))[-1]["accuracy"]) == last["accuracy"]
    )
    assert all(f"{last['accuracy']:.2f}" in (tmp_path / name).read_text() for name in ("r.md", "r.tex"))


def test_a_data_set_is_reported_by_its_name_and_not_by_its_folder(cli, tiny, tmp_path):
    write_classes(tmp_path / "data/dtd/images", {"banded": 2, "woven": 2})
    task = ["--head", "protonet", "--ways", 2, "--queries", 1, "--episodes", 1]
    cli("benchmark", "texture:./data", "--backbone", tiny[0], *task, "--json", "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["results"][0]["source"] == "texture"


@pytest.mark.parametrize("command", ["benchmark", "compare"])
def test_an_impossible_episode_is_refused_before_extraction(cli, birds, tiny, private_cache, command):
    assert "class 'sea/gull' has 4 images" in cli(command, "birds", "--backbone", tiny[0], status=1).err
    assert not private_cache.exists()


@pytest.mark.parametrize("ways", [[3], [3, 5]])
def test_the_plot_of_a_comparison_keeps_its_results_apart_and_named(ways, tmp_path):
    report = libfs.compare(FEATURES, LABELS, "ridge", ways=ways, shots=1, episodes=4, blocks=BLOCKS)
    with mock.patch.object(Figure, "savefig", autospec=True) as save:
        plot_comparison(report, tmp_path / "c.png")
    figure = save.call_args.args[0]
    (axes,) = figure.axes
    names = ["worst single", "best single", "hard ensemble", "soft ensemble", "full library"]
    drawn = [bars.lines[0].get_xydata().tolist() for bars in axes.containers]
    if len(ways) == 1:
        assert [label.get_text() for label in axes.get_yticklabels()] == names
        assert drawn == [[[report.find(name).accuracy, row]] for row, name in enumerate(names)]
    else:
        assert [label.get_text() for label in figure.legends[0].texts] == names
        assert drawn == [[[way, report.find(name, ways=way).accuracy] for way in ways] for name in names]


def test_compare_and_analyze_draw_their_plots(cli, birds, photos, tiny):
    options = ["birds", "photos", "--backbone", tiny[0], "--ways", "3"]
    out = cli(
        "compare",
        *options,
        "--against",
        tiny[1],
        "--shots",
        "2",
        "--queries",
        "2",
        "--episodes",
        "3",
        "--plot",
        "c.png",
    ).out
    assert out.count("soft ensemble") == out.count("library test_convnext") == 2
    assert (
        "Jaccard"
        in cli("analyze", *options, "--problems", "2", "--epochs", "3", "--plot", "a.png", "--json", "a.json").out
    )
    assert all(np.asarray(Image.open(name).convert("L")).std() > 5 for name in ("c.png", "a.png"))


def test_a_large_set_stays_in_float16_and_scores_the_same(tiny, tmp_path, monkeypatch):
    backbone = replace(describe(tiny[0])[0], storage="float16")
    images = [picture(seed) for seed in range(24)]
    task = {"library": [backbone], "head": ["auto", "protonet"], "ways": 3, "shots": 2, "queries": 4, "episodes": 9}
    whole = libfs.benchmark(images, [0, 1, 2] * 8, **task)
    monkeypatch.setattr("libfs.episodes.labelled._MOST_VALUES_IN_FLOAT32", 0)
    for compact, expected in zip(libfs.benchmark(images, [0, 1, 2] * 8, **task), whole):
        assert compact.scores.tolist() == expected.scores.tolist()
