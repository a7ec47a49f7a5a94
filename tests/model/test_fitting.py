"""What `fit` draws on, through the commands: names, views, tags, one class and fewer backbones."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import libfs
from libfs.extractors import catalog, naming
from libfs.extractors.weights import fetch
from libfs.features.names import words_of
from libfs.model import pruning
from tests.making import COLOURS, picture, write_classes


def shape(kind, seed):
    left, top, side = np.random.default_rng(seed).integers([5, 5, 50], [40, 40, 80]).tolist()
    image = Image.new("RGB", (128, 128), "white")
    corners = [(left, top + side), (left + side, top + side), (left + side / 2, top)]
    draw = ImageDraw.Draw(image)
    if kind == "triangle":
        draw.polygon(corners, "navy")
    else:
        {"circle": draw.ellipse, "square": draw.rectangle}[kind]([left, top, left + side, top + side], "navy")
    return image


def test_the_real_default_learns_from_examples_and_from_names(cli, tmp_path, monkeypatch):
    try:
        for backbone in naming.describe("default"):
            fetch(backbone)
    except libfs.LibfsError:
        pytest.skip("the weights cannot be downloaded")
    kinds = ["circle", "square", "triangle"]
    for folder in ("labelled/circle", "labelled/a17", "unsorted"):
        Path(folder).mkdir(parents=True)
    for number, kind in enumerate(kinds):
        shape(kind, 10 + number).save(f"unsorted/{kind}.png")
    for seed in range(2):
        shape("circle", seed).save(f"labelled/circle/{seed}.png")
    shape("square", 2).save("labelled/a17/0.png")

    assert "names alone" in cli("fit", *(f"--class={kind}" for kind in kinds), "-o", "names.model").out
    report = cli("fit", "labelled", "--class", "a17=square", "--class", "triangle", "-o", "mixed.model").out
    assert "Class names: they" in report and "Extra views" in report
    assert "names alone" in cli("predict", "names.model", "unsorted", "--unknown", status=1).err
    monkeypatch.setattr("libfs.features.names.embed_texts", None)
    assert [row["label"] for row in cli("predict", "names.model", "unsorted").rows] == kinds
    assert [row["label"] for row in cli("predict", "mixed.model", "unsorted").rows] == ["circle", "a17", "triangle"]
    cli("fit", "--class", "circle", "--class", "triangle", "-o", "cached.model")
    images = ["labelled/circle/0.png", "unsorted/circle.png", "unsorted/square.png", "labelled/a17/0.png"]
    report = libfs.benchmark(images, np.repeat(kinds[:2], 2), names=True, ways=2, queries=1, episodes=3)
    assert report.find("auto +names").accuracy == 100


def test_a_folder_name_becomes_a_phrase():
    assert words_of("Birds/BarnOwl_young") == "Barn Owl young, Birds"


def test_a_folder_and_its_feature_file_give_the_same_model(cli, photos, tiny):
    cli("extract", "photos", "-o", "with.h5", "--backbone", tiny[0])
    cli("extract", "photos", "-o", "without.h5", "--backbone", tiny[0], "--no-views")
    new = [picture(seed) for seed in range(5)]

    def fitted(*arguments):
        report = cli("fit", *arguments, "-o", "m", "--backbone", tiny[0]).out
        return report, libfs.load("m").predict_proba(new)

    (report, viewed), (_, plain) = fitted("photos"), fitted("photos", "--no-views")
    assert "Extra views of the examples: turns" in report
    assert not np.allclose(viewed, plain, atol=1e-4)
    np.testing.assert_allclose(fitted("with.h5")[1], viewed, atol=1e-6)
    report, lacking = fitted("without.h5")
    assert "no extra views of 12" in report
    np.testing.assert_allclose(lacking, plain, atol=1e-6)


def test_views_leave_left_and_right_apart(tiny):
    def half_lit(side, seed):
        pixels = np.asarray(picture(seed, (64, 64))) // 4
        pixels[:, :32] += 190
        return pixels if side == "left" else pixels[:, ::-1]

    sides = ["left", "right"] * 4
    model = libfs.FewShotClassifier(tiny[0]).fit([half_lit(side, seed) for seed, side in enumerate(sides)], sides)
    assert model.summary_.view_weights["turn90"] < 0.1 and model.summary_.view_weights["mirror"] < 0.1
    assert model.predict([half_lit(side, 20 + seed) for seed, side in enumerate(sides)]).tolist() == sides


def test_benchmark_marks_views_and_uses_none_unasked(photos, tiny):
    task = {"library": tiny[0], "head": ["auto", "ridge"], "ways": 3, "shots": 2, "queries": 2, "episodes": 2}
    assert [result.head for result in libfs.benchmark(photos, **task)] == ["auto", "ridge"]
    viewed, _ = libfs.benchmark(photos, views=True, **task)
    assert (viewed.head, viewed.accuracy) == ("auto +views", 100)
    with pytest.raises(libfs.LibfsError, match="SigLIP 2"):
        libfs.benchmark(photos, names=True, **task)


def tagged_picture(tags, seed):
    pixels = np.asarray(picture(seed, (64, 64))) // 4
    for channel, tag in enumerate(("red", "green")):
        pixels[..., channel] += 180 * np.uint8(tag in tags)
    return Image.fromarray(pixels)


def test_tags_are_fitted_stored_and_predicted(cli, tiny):
    tags = [["green", "red"], ["red"], ["green"], []] * 4
    for number, present in enumerate(tags):
        tagged_picture(present, number).save(f"{number}.png")
    rows = [f"{number}.png,{';'.join(present) or '-'}" for number, present in enumerate(tags)]
    Path("tags.csv").write_text("\n".join(["path,label", *rows[:12]]))
    assert "of 2 tags" in cli("fit", "tags.csv", "--multi-label", "-o", "m", "--backbone", tiny[0]).out
    new = [f"{number}.png" for number in range(12, 16)]
    predicted = cli("predict", "m", *new).rows
    assert [row["label"] for row in predicted] == ["green;red", "red", "green", ""]
    assert float(predicted[1]["p:red"]) > 0.5 > float(predicted[1]["p:green"])
    assert libfs.load("m").predict(new).tolist() == tags[12:]
    assert libfs.load("m").score(new, tags[12:]) == 1
    assert "only the auto head" in cli("fit", "tags.csv", "--multi-label", "--head", "mlp", "-o", "m", status=1).err


def test_one_class_answers_with_itself_or_unknown(cli, tiny, tmp_path):
    write_classes(tmp_path / "good", {"red": 12})
    card = write_classes(tmp_path / "card", {"blue": 2, "red": 4}, seed=1)
    assert "that class or unknown" in cli("fit", "good", "-o", "m", "--backbone", tiny[0]).out
    rows = cli("predict", "m", "card").rows
    assert [row["label"] for row in rows[:2]] == ["", ""]
    assert [row["label"] for row in rows[2:]].count("red") >= 3
    confidences = [float(row["confidence"]) for row in rows]
    assert max(confidences[:2]) < 0.05 and max(confidences[:2]) < min(confidences[2:])
    assert libfs.load("m").predict(card).tolist()[:2] == [None, None]


def test_none_of_these_is_no_class_and_overrides_an_earlier_label(cli, photos, tiny):
    Path("labels.csv").write_text("path,label,status,chosen\nphotos/red/0.png,,none,user\nphotos/red/1.png,,skip,user")
    cli("fit", "photos", "labels.csv", "-o", "m", "--backbone", tiny[0], "--no-views")
    model = libfs.load("m")
    assert model.classes_.tolist() == sorted(COLOURS)
    assert len(model.examples_.paths) == 11
    assert next(model.classify("photos/red/0.png", unknown=True))["label"] is None


class Colour(torch.nn.Module):
    def forward(self, images):
        return images.mean((2, 3))


def test_a_model_takes_a_module_again_on_loading(photos, tmp_path):
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 20, 1), Colour())
    model = libfs.FewShotClassifier([libfs.Module(network, size=16)]).fit(photos)
    model.save(tmp_path / "m")
    assert libfs.load(tmp_path / "m", modules=[network]).score(photos) == 1
    with pytest.raises(libfs.LibfsError, match="modules=\\[network\\]"):
        libfs.load(tmp_path / "m")


@pytest.mark.parametrize(
    ("useful", "shots", "kept"),
    [("siglip", 10, ["siglip2-base@224"]), ("dino", 10, ["dinov2-small@280"]), ("dino", 5, None), ("both", 10, None)],
)
def test_only_backbones_that_add_nothing_are_dropped(useful, shots, kept):
    backbones, random = catalog.LIBRARIES["default"][:2], np.random.default_rng(0)
    labels = np.repeat(np.arange(4), shots)
    seen = {"siglip": (labels, 0 * labels), "dino": (0 * labels, labels), "both": (labels // 2, labels % 2)}[useful]
    parts = [
        random.normal(size=(4, backbone.width))[told] + 2 * random.normal(size=(len(labels), backbone.width))
        for backbone, told in zip(backbones, seen)
    ]
    features, units = np.concatenate(parts, 1, dtype=np.float32), np.arange(len(labels))
    found = pruning.needed_backbones(libfs.heads.Auto(), backbones, features, labels, units, None)
    assert [backbone.name for backbone in found] == (kept or [backbone.name for backbone in backbones])


def test_a_pruned_model_runs_one_backbone_and_reads_the_whole_library_s_files(cli, tiny, tmp_path, monkeypatch):
    costs = {backbone.name: cost for backbone, cost in zip(naming.describe(tiny), (1, 100))}
    for table in ("COSTS", "TRANSFORMER_COSTS"):
        monkeypatch.setattr(pruning, table, costs)
    write_classes(tmp_path / "many", dict.fromkeys(COLOURS, 8))
    cli("extract", "many", "-o", "f.h5", "--no-views", "--backbone", tiny[0], "--backbone", tiny[1])
    assert "Not needed for this task" in cli("fit", "f.h5", "-o", "m").out
    assert [backbone.name for backbone in libfs.load("m").backbones_] == list(costs)[:1]
    assert libfs.load("m").predict_proba("f.h5") == pytest.approx(libfs.load("m").predict_proba("many"), abs=1e-6)
    cli("fit", "f.h5", "-o", "m", "--no-prune")
    assert len(libfs.load("m").backbones_) == 2
