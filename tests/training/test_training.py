"""Training from end to end, on small generated images."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from safetensors.torch import load

import libfs
from libfs.cache.store import FILE_TRAITS
from libfs.extractors.naming import describe
from libfs.training import api, examples, loop
from libfs.training.catalog import METHODS
from libfs.training.plots import plot_learning_curve

SMALL = {"size": 16, "augment": False, "ways": 3, "queries": 3, "precision": "float32"}


def write_stripes(folder, angles, count=6, seed=0):
    """A class is a direction of stripes. Their phase and colours are random, so raw pixels say nothing."""
    random, (y, x) = np.random.default_rng(seed), np.mgrid[:32, :32]
    for angle in angles:
        (folder / f"at{angle}").mkdir(parents=True)
        for i in range(count):
            wave = np.sin(0.7 * (x * np.cos(np.radians(angle)) + y * np.sin(np.radians(angle))) + random.uniform(0, 7))
            pixels = random.uniform(60, 195, 3) + wave[..., None] * random.uniform(25, 60)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"at{angle}" / f"{i}.png")
    return folder


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_stripes(tmp_path_factory.mktemp("base"), [0, 60, 120], 24)


@pytest.fixture(scope="module")
def novel(tmp_path_factory):
    return write_stripes(tmp_path_factory.mktemp("novel"), [5, 65, 125], seed=1)


@pytest.fixture(scope="module")
def trained(base, tmp_path_factory):
    """The file of each method, trained once."""
    folder = tmp_path_factory.mktemp("learners")

    def get(method):
        if not (folder / method).exists():
            backbone, recipe = "conv4", {"episodes": 100}
            if method.startswith("maml"):
                recipe = {
                    "episodes": 60,
                    "episodes_per_update": 1,
                    "inner_steps": 3,
                    "inner_rate": 0.1,
                    "zero_classifier": True,
                }
            if method.endswith("cnaps"):
                backbone = libfs.train(base, "baseline", "resnet10", episodes=1, **SMALL).backbones
                recipe = {"episodes": 2, "episodes_per_update": 1, "size": 32}
            if method == "feat":
                recipe |= {"temperature": 4}
            libfs.train(base, method, backbone, output=folder / method, check_every=15, **SMALL | recipe)
        return folder / method

    return get


def fitted(learner, novel, **parameters):
    source = libfs.read_source(novel)
    model = libfs.FewShotClassifier(learner=learner, head_params=parameters, precision="float32", cache=False)
    return model.fit(source.images[::3], source.labels[::3]), source.images


def features_for(model, images):
    return libfs.FeatureExtractor(model.backbones_, precision="float32", cache=False).transform(images)


@pytest.mark.parametrize("method", [name for name in METHODS if not name.endswith("cnaps")])
def test_each_method_learns_to_tell_new_stripes_apart(method, trained, novel):
    report = libfs.benchmark(novel, learner=trained(method), ways=3, queries=5, episodes=10, precision="float32")
    assert report.accuracy > 70


def test_those_stripes_defeat_an_untrained_network(base, novel):
    learner = libfs.train(base, "protonet", "conv4", episodes=1, learning_rate=1e-9, **SMALL)
    assert libfs.benchmark(novel, learner=learner, ways=3, queries=5, episodes=30).accuracy < 55


@pytest.mark.parametrize("method", ["baseline++", "matching", "relation", "maml", "feat", "ridge", "simple-cnaps"])
def test_a_saved_model_answers_the_same_alone_or_in_a_batch(method, trained, novel, tmp_path):
    model, images = fitted(trained(method), novel)
    together = model.head_.decision_function(features_for(model, images))
    model.save(tmp_path / "model")
    again = libfs.load(tmp_path / "model", precision="float32", cache=False)
    np.testing.assert_array_equal(again.predict_proba(images), model.predict_proba(images))
    alone = again.head_.decision_function(features_for(again, images[1:2]))
    np.testing.assert_allclose(alone[0], together[1], rtol=1e-3, atol=1e-3)


def test_a_fresh_process_opens_a_model_with_a_learned_head(trained, novel, tmp_path):
    fitted(trained("feat"), novel)[0].save(tmp_path / "model")
    program = "import sys, libfs; print(libfs.heads.name_of(libfs.load(sys.argv[1]).head_))"
    code = [sys.executable, "-c", program, tmp_path / "model"]
    assert subprocess.check_output(code, cwd=Path(__file__).parents[2], text=True).strip() == "learned"


@pytest.mark.parametrize("method", ["protonet", "matching", "maml-first-order"])
def test_a_reloaded_learner_predicts_the_same(method, base, novel, tmp_path):
    learner = libfs.train(base, method, "conv4", output=tmp_path / "file", episodes=2, **SMALL)
    (first, images), (second, _) = fitted(learner, novel), fitted(tmp_path / "file", novel)
    np.testing.assert_array_equal(first.predict_proba(images), second.predict_proba(images))


@pytest.mark.parametrize("method", ["relation", "maml", "transductive-cnaps"])
def test_use_of_the_query_batch_is_marked_transductive(method, trained, novel):
    model, images = fitted(trained(method), novel, **({} if "cnaps" in method else {"query_statistics": True}))
    assert model.head_.transductive
    features = features_for(model, images)
    assert not np.allclose(model.head_.decision_function(features[:1]), model.head_.decision_function(features)[:1])


@pytest.mark.parametrize("method", ["relation", "maml-first-order"])
def test_further_adaptation_changes_the_answers_but_not_the_learner(method, trained, novel):
    before, images = fitted(trained(method), novel)
    expected = before.predict_proba(images)
    assert not np.allclose(fitted(trained(method), novel, adapt=True)[0].predict_proba(images), expected)
    np.testing.assert_array_equal(fitted(trained(method), novel)[0].predict_proba(images), expected)


class Killed(Exception):
    pass


def kill_at(episode):
    def watch(point):
        if point["episode"] == episode:
            raise Killed

    return watch


@pytest.mark.parametrize("method", ["feat", "baseline"])
def test_a_killed_run_resumes_to_the_same_file(method, base, novel, tmp_path, monkeypatch):
    def run(name, **more):
        recipe = SMALL | {"augment": True, "episodes": 8, "check_every": 3, "val_episodes": 2} | more
        return libfs.train(base, method, "conv4", output=tmp_path / name, val_sources=novel, **recipe)

    run("whole")
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(Killed):
        run("resumed", on_check=kill_at(6))
    with pytest.raises(libfs.LibfsError, match="differs in: seed"):
        run("resumed", seed=1)
    with pytest.warns(libfs.LibfsWarning, match="at episode 5"):
        run("resumed")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert not (tmp_path / "resumed.checkpoint").exists()


def test_the_seed_alone_decides_the_result(base, monkeypatch):
    def digest(seed):
        return libfs.train(base, "protonet", episodes=2, seed=seed, **SMALL | {"augment": True}).backbones[0].digest

    state, first = torch.get_rng_state(), digest(0)
    assert torch.equal(state, torch.get_rng_state())
    monkeypatch.setattr(examples, "DECODED_BYTES", 10_000)
    assert digest(0) == first != digest(1)


@pytest.mark.parametrize("method, scores", [("protonet", [50, 90, 70]), ("baseline", [3, 1, 2])])
def test_the_best_model_on_validation_is_kept(method, scores, base, novel, monkeypatch):
    stopped_early = libfs.train(base, method, episodes=2, **SMALL)
    monkeypatch.setattr(loop, "validate", lambda *_: scores.pop(0))
    learner = libfs.train(base, method, val_sources=novel, episodes=3, check_every=1, **SMALL)
    assert learner.training["selected"]["episode"] == 2
    assert learner.backbones[0].digest == stopped_early.backbones[0].digest


def test_only_the_last_stages_of_a_pretrained_backbone_change(base, tiny):
    learner = libfs.train(base, "protonet", tiny[0], stages=1, episodes=2, **SMALL | {"size": 32})
    before, after = load(describe(tiny[0])[0].weights), load(learner.backbones[0].weights)
    assert {key.partition(".")[0] for key in after if not torch.equal(before[key], after[key])} == {"layer4"}


def test_a_feature_file_trains_as_its_frozen_backbones_do(cli, novel, tiny, tmp_path):
    library = ["--backbone", tiny[0], "--backbone", tiny[1]]
    cli("extract", novel, *library, "-o", "novel.h5")
    for method in ("relation", "feat"):
        recipe = ["--method", method, "--ways", 3, "--episodes", 3]
        cli("train", "novel.h5", *recipe, "-o", "stored")
        cli("train", novel, *recipe, *library, "--stages", 0, "-o", "cached")
        assert (tmp_path / "stored").read_bytes() == (tmp_path / "cached").read_bytes()
    outcome = cli("benchmark", "novel.h5", "--learner", "stored", "--ways", 3, "--queries", 2, "--episodes", 2)
    assert "stored was trained on 18 of these 18 images" in outcome.err


def test_a_trained_file_serves_as_backbone_and_as_learner(cli, base, novel, tmp_path):
    (tmp_path / "val.txt").write_text("at5\nat65\n")
    recipe = ["--method", "protonet", "--size", 16, "--ways", 3, "--episodes", 3, "--val-classes", "val.txt"]
    outcome = cli("train", base, "--val-source", novel, *recipe, "-o", "proto", "--plot", "curve.png")
    assert "validation accuracy" in outcome.out and Image.open(tmp_path / "curve.png").width > 100
    assert "18 extracted" in cli("extract", novel, "--backbone", "proto", "-o", "novel.h5").err
    task = ["--ways", 3, "--shots", 2, "--queries", 3, "--episodes", 4]
    both = ["--head", "protonet", "--backbone", "proto", "--learner", "proto", "--adapt"]
    assert "trained on" not in cli("benchmark", "novel.h5", *task, *both, "--json", "out.json").err
    as_backbone, as_learner, adapted = json.loads((tmp_path / "out.json").read_text())["results"]
    assert as_backbone["scores"] == as_learner["scores"] and adapted["head"] == "proto, adapted"
    assert "proto was trained on 72 of" in cli("benchmark", base, *task, "--backbone", "proto").err
    assert cli("benchmark", base, *task, "--learner", "proto").err.count("was trained on") == 1
    assert "18 already stored" in cli("fit", novel, "--learner", "proto", "-o", "model").err
    (tmp_path / "proto").unlink()
    assert len(cli("predict", "model", novel).rows) == 18


def test_pixels_stay_out_of_the_cache_and_maml_keeps_its_way(cli, trained, base, novel, tiny, private_cache):
    maml = trained("maml")
    cli("fit", novel, "--learner", maml, "-o", "model")
    assert len(cli("predict", "model", novel).rows) == 18
    assert {shard.parent.name for shard in private_cache.rglob("*.h5")} <= {FILE_TRAITS}
    two = write_stripes(private_cache.with_name("two"), [0, 90], 1)
    assert "trained for 3 classes" in cli("fit", two, "--learner", maml, "-o", "model", status=1).err
    assert "trained for 3 classes" in cli("benchmark", base, "--learner", maml, "--ways", 2, status=1).err
    assert "Use --learner" in cli("extract", novel, "--backbone", maml, status=1).err
    cli("extract", novel, "--backbone", tiny[0], "-o", "novel.h5")
    for command in (["fit", "novel.h5", "-o", "other"], ["benchmark", "novel.h5"]):
        assert "needs pixels" in cli(*command, "--learner", maml, status=1).err
    task = ["--ways", 2, "--ways", 3, "--shots", 1, "--queries", 2, "--episodes", 2, "--head", "protonet"]
    outcome = cli("compare", novel, "--backbone", tiny[0], "--learner", maml, *task, "--plot", "plot.png")
    assert "learner maml" in outcome.out and "sits out 2-way" in outcome.err


def test_unreadable_images_are_skipped_and_named(cli, photos):
    (photos / "red" / "0.png").write_bytes(b"broken")
    outcome = cli("train", photos, "--method", "protonet", "--size", 16, "--ways", 3, "--episodes", 1, "-o", "file")
    assert "0.png" in outcome.err
    assert libfs.load_learner("file").training["queries"] == 2


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("--method protonett", "Did you mean 'protonet'"),
        ("--method protonet --ways 9", "need 9 classes"),
        ("--method protonet --ways 2 --shots 4", "has 4 images"),
        ("--method protonet --episodes 0", "episodes must be"),
        ("--method protonet --epochs 2", "--epochs is for baseline"),
        ("--method protonet --param inner_steps=2", "unknown protonet setting"),
        ("--method protonet --ways 2 --size 4", "larger --size"),
        ("--method protonet --stages 1", "random weights"),
        ("--method simple-cnaps --backbone resnet10", "random weights"),
        ("--method protonet --classes two.txt --val-classes two.txt", "share 2 of their classes"),
        ("--method protonet --ways 2 --size 16 --learning-rate 1e30 --episodes 5", "diverged"),
    ],
)
def test_mistakes_get_one_clear_message(arguments, message, cli, photos, tmp_path):
    (tmp_path / "two.txt").write_text("red\nblue\n")
    assert message in cli("train", photos, *arguments.split(), "-o", "file", status=1).err
    assert not (tmp_path / "file").exists()


def test_a_damaged_learner_is_refused(trained, tmp_path):
    data = bytearray(trained("protonet").read_bytes())
    data[-100] ^= 1
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(libfs.LibfsError, match="damaged"):
        libfs.load_learner(tmp_path / "file")


NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("method", ["relation", "maml"])
@pytest.mark.parametrize(
    "device, precision",
    [("cpu", "bfloat16"), pytest.param("cuda", "auto", marks=NO_GPU), pytest.param("cuda", "float16", marks=NO_GPU)],
)
def test_mixed_precision_gives_nearly_the_float32_loss(method, device, precision, base):
    def loss(**how):
        return libfs.train(base, method, episodes=1, **SMALL | how).history[0]["loss"]

    assert loss(device=device, precision=precision) == pytest.approx(loss(device="cpu"), rel=0.1)


@pytest.mark.parametrize(("episodes", "drawn"), [(6, [1, 2, 3, 4, 5, 6]), (53, [*range(2, 53, 2), 53])])
def test_a_run_with_one_check_still_has_a_curve_to_plot(episodes, drawn, base, tmp_path):
    libfs.train(base, "protonet", output=tmp_path / "short", episodes=episodes, **SMALL)
    learner = libfs.load_learner(tmp_path / "short")
    with mock.patch.object(Figure, "savefig", autospec=True) as save:
        plot_learning_curve(learner, tmp_path / "curve.png")
    steps, losses = save.call_args.args[0].axes[0].lines[0].get_data()
    assert list(steps) == drawn
    (check,) = learner.history
    assert np.average(losses, weights=np.diff([0, *steps])) == pytest.approx(check["loss"])


def test_training_keeps_tf32_off_until_it_ends(base, monkeypatch):
    on_a_card = api.full_float32(torch.device("cuda", 0))
    monkeypatch.setattr(api, "full_float32", lambda _device: on_a_card)
    convolutions, seen = torch.backends.cudnn.conv, []
    libfs.train(base, "protonet", episodes=1, on_check=lambda _: seen.append(convolutions.fp32_precision), **SMALL)
    assert (seen, convolutions.fp32_precision) == (["ieee"], "tf32")
