"""Exported models as their users meet them."""

import json
import re
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import libfs
from libfs.extractors import catalog
from libfs.extractors.fused import families
from libfs.extractors.fused.state import State
from libfs.extractors.naming import describe
from libfs.model import export
from libfs.model.export import answers, assembly
from libfs.model.export.graph import Operations, serialise, trace
from tests.making import COLOURS, encoded, picture, random_model, write_classes

MANUAL = Path(__file__).parents[3] / "docs/export.md"
NOISE = Image.fromarray(255 * np.random.default_rng(0).integers(0, 2, (40, 40, 3), np.uint8))
IMAGES = [*(picture(9 + i, (90, 50 + 30 * i), colour) for i, colour in enumerate(COLOURS.values())), picture(), NOISE]
SERVER = """
import socket, sys
sys.modules.update(dict.fromkeys(["torch", "libfs", "onnx", "sklearn"]))  # importing any of them now fails
import uvicorn
uvicorn.Server(uvicorn.Config("service:app")).run([socket.socket(fileno=int(sys.argv[1]))])
"""


def run(path, images=IMAGES):
    """The probabilities and the unknowns."""
    session = onnxruntime.InferenceSession(path)
    outputs = [session.run(["probabilities", "unknown"], {"image": np.asarray(image)}) for image in images]
    return tuple(map(np.array, zip(*outputs)))


def metadata(path):
    return onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map


def unknowns(model, images=IMAGES, unknown=True):
    return [record["label"] is None for record in model.classify(images, unknown=unknown)]


def pooled_colours():
    """A backbone that takes no time to trace."""
    return libfs.Module(torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten()), 16)


def test_the_manuals_service_answers_as_the_model_does_without_torch(cli, tiny, tmp_path):
    write_classes(tmp_path / "labelled", {"blue": 4, "grün": 4, "red": 4})
    cli("fit", "labelled", "--backbone", tiny[0], "--precision", "float32", "-o", "my.model")
    assert cli("export", "my.model", "-o", "my.onnx", "--unknown-loss", 0.4).err == ""
    onnx.checker.check_model("my.onnx", full_check=True)
    assert str(Path(libfs.__file__).parent).encode() not in Path("my.onnx").read_bytes()
    for name, code in re.findall(r"save this as `(\w+\.py)`:\n\n```python\n(.*?)```", MANUAL.read_text("utf-8"), re.S):
        Path(name).write_text(code)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/classify"
        server = subprocess.Popen([sys.executable, "-c", SERVER, str(listener.fileno())], pass_fds=[listener.fileno()])
    post = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    try:
        replies = [json.load(post(address, encoded(image), timeout=60)) for image in IMAGES]
        with pytest.raises(urllib.error.HTTPError, match="400"):
            post(address, b"no image", timeout=60)
    finally:
        server.kill()
        server.wait()

    model = libfs.load("my.model", precision="float32")
    assert [reply["label"] for reply in replies] == model.predict(IMAGES).tolist()
    assert [reply["confidence"] for reply in replies] == pytest.approx(model.predict_proba(IMAGES).max(1), abs=0.005)
    assert [reply["unknown"] for reply in replies] == unknowns(model, unknown=0.4)
    assert {reply["unknown"] for reply in replies} == {False, True}


def test_fused_networks_and_taps_export_in_int8(photos, tiny, tmp_path, monkeypatch):
    shallow = {
        "vit_small_patch14_dinov2": {"depth": 2, "embed_dim": 128, "num_heads": 2, "img_size": 56},
        "resnet18": {"layers": (1, 1, 1, 1), "channels": (8, 8, 16, 16)},
    }

    def shallow_state(backbone, _layout):
        name = backbone.architecture.partition(".")[0]
        return State(random_model(name, **shallow[name]).state_dict())

    monkeypatch.setattr(families, "_timm_state", shallow_state)
    vit, cnn = catalog.BACKBONES["dinov2-small"], catalog.BACKBONES["resnet18"]
    pooled = replace(vit.outputs[0], channels=128)
    covariance = replace(pooled, channels=8, stage=1, pooling="covariance", window=0.25, attended=True)
    grid = replace(cnn.outputs[0], channels=16, stage=3, grid=2, window=0.2, power=3)
    library = [
        replace(vit, view=replace(vit.view, size=56, resize=None), outputs=(pooled, covariance), digest="shallow"),
        replace(cnn, view=replace(cnn.view, size=64, resize=72), outputs=(grid,), digest="shallow"),
    ]
    model = libfs.FewShotClassifier(library, precision="float32").fit(photos)
    model.export(tmp_path / "m.onnx", int8=True)
    operators = [node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node]
    assert operators.count("MatMulInteger") == 2 * 4
    np.testing.assert_allclose(run(tmp_path / "m.onnx")[0], model.predict_proba(IMAGES), atol=0.02)
    assert torch.backends.mkldnn.enabled


@pytest.mark.parametrize(
    ("head", "ensemble"), [*((name, None) for name in answers.EXPORTABLE_HEADS), ("ridge", "hard")]
)
def test_a_head_exports(head, ensemble, photos, tiny):
    model = libfs.FewShotClassifier(tiny, head, ensemble, precision="float32").fit(photos)
    features = libfs.FeatureExtractor(list(model.backbones_), precision="float32").transform(IMAGES)
    graph, ops = trace(answers.answering(model, 0.05), [torch.tensor(features[:1])], head), Operations()
    given = ir.val("features", graph.inputs[0].dtype, graph.inputs[0].shape)
    session = onnxruntime.InferenceSession(serialise(ops, [given], ops.include(graph, [given]), {}))
    probabilities, unknown = zip(*(session.run(None, {"features": row[None]}) for row in features))
    np.testing.assert_allclose(probabilities, model.predict_proba(IMAGES), atol=0.002)
    assert list(unknown) == unknowns(model)


@pytest.mark.parametrize("kind", ["tags", "one class", "classes"])
def test_each_kind_of_model_exports(kind, photos, tmp_path):
    model = libfs.FewShotClassifier([pooled_colours()], multi_label=kind == "tags", precision="float32")
    table = libfs.read_source(photos)
    if kind == "tags":
        model.fit(table.images[-4:], [["dark"], ["dark", "smooth"], ["smooth"], []])
    elif kind == "one class":
        model.fit(table.images[-4:], table.labels[-4:])
    else:  # with blue as "none of these"
        rows = [
            f"{path},,none" if name == "blue" else f"{path},{name},label"
            for path, name in zip(table.images, table.labels)
        ]
        (tmp_path / "labels.csv").write_text("\n".join(["path,label,status", *rows]))
        assert len(model.fit(tmp_path / "labels.csv").examples_.strangers) == 4
    model.export(tmp_path / "m.onnx", unknown=0.4)
    images = [*table.images[-2:], *IMAGES]
    probabilities, unknown = run(tmp_path / "m.onnx", [*map(Image.open, images[:2]), *IMAGES])
    np.testing.assert_allclose(probabilities, model.predict_proba(images), atol=0.02)
    assert unknown.tolist() == unknowns(model, images, 0.4)
    assert 0 < unknown.sum() < len(images)
    assert metadata(tmp_path / "m.onnx")["kind"] == kind


def test_the_unknown_rule_can_be_left_out_where_the_model_has_more(photos, tmp_path):
    table = libfs.read_source(photos)
    one_camera = libfs.FewShotClassifier([pooled_colours()]).fit(table, groups=[0] * 12)
    with pytest.raises(libfs.LibfsError, match="of one group.*--no-unknown"):
        one_camera.export(tmp_path / "m.onnx")
    one_camera.export(tmp_path / "m.onnx", unknown=False)
    assert not run(tmp_path / "m.onnx")[1].any()
    one_class = libfs.FewShotClassifier([pooled_colours()]).fit(table.images[:4], table.labels[:4])
    with pytest.raises(libfs.LibfsError, match="cannot be left out"):
        one_class.export(tmp_path / "m.onnx", unknown=False)


def test_a_model_of_deep_images_says_how_to_scale_them(tmp_path):
    levels = [1000, 1100, 1200, 3000, 3100, 3200]
    frames = [np.random.default_rng(level).integers(level, level + 500, (20, 20), np.uint16) for level in levels]
    model = libfs.FewShotClassifier([pooled_colours()], precision="float32").fit(frames, [7, 7, 7, 8, 8, 8])
    with pytest.warns(libfs.LibfsWarning, match="0 becomes 0 and 4095 becomes 255"):
        model.export(tmp_path / "m.onnx")
    described = metadata(tmp_path / "m.onnx")
    assert (json.loads(described["classes"]), json.loads(described["pixel_ranges"])) == ([7, 8], {"integer": [0, 4095]})
    scaled = [np.dstack([np.rint(frame / 4095 * 255).astype(np.uint8)] * 3) for frame in frames]
    np.testing.assert_allclose(run(tmp_path / "m.onnx", scaled)[0], model.predict_proba(frames), atol=0.01)
    assert export.EXPORTED_MODEL.recognises(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ("tim", "the tim head cannot be exported, since its answers depend"),
        ("mahalanobis", "the mahalanobis head cannot be exported. Fit one of: auto"),
        (LogisticRegression(), "the LogisticRegression head cannot"),
    ],
)
def test_other_heads_are_refused_by_name(head, message, photos, tiny, tmp_path):
    with pytest.raises(libfs.LibfsError, match=message):
        libfs.FewShotClassifier(tiny[0], head).fit(photos).export(tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()


class Branching(torch.nn.Module):
    def forward(self, images):
        means = images.mean((2, 3))
        return means if means.sum() < 1000 else -means


def test_what_onnx_cannot_do_is_refused(photos, tiny, tmp_path, monkeypatch):
    def refusal(library, **options):
        with pytest.raises(libfs.LibfsError) as error:
            libfs.FewShotClassifier(library).fit(photos).export(tmp_path / "m.onnx", **options)
        assert not (tmp_path / "m.onnx").exists()
        return str(error.value)

    (backbone,) = describe(tiny[0])
    assert "lanczos filter" in refusal([replace(backbone, view=replace(backbone.view, interpolation="lanczos"))])
    assert re.match("Branching.* cannot be exported", refusal([libfs.Module(Branching(), 16)]))
    assert "int8 is for transformers" in refusal([pooled_colours()], int8=True)
    assert "between 0 and 1" in refusal([pooled_colours()], unknown=5)
    monkeypatch.setattr("libfs.model.export.graph.MAX_BYTES", 10)
    assert "an ONNX file holds" in refusal([pooled_colours()], unknown=False)
    monkeypatch.setattr(export, "find_spec", lambda name: None)
    assert "pip install 'libfs[onnx]'" in refusal([pooled_colours()])


def test_a_file_that_answers_wrongly_is_not_written(photos, tmp_path, monkeypatch):
    right = assembly.resizing.render
    monkeypatch.setattr(assembly.resizing, "render", lambda ops, *given: ops("BitwiseNot", right(ops, *given)))
    with pytest.raises(libfs.LibfsError, match="gives other answers"):
        libfs.FewShotClassifier([pooled_colours()]).fit(photos).export(tmp_path / "m.onnx", unknown=False)
    assert not (tmp_path / "m.onnx").exists()


def test_no_other_file_is_replaced(cli, photos, tiny, tmp_path):
    cli("fit", photos, "--backbone", tiny[0], "-o", "my.model")
    onnx.save(onnx.helper.make_model(onnx.GraphProto(), producer_name="pytorch"), "theirs.onnx")
    assert "already reads" in cli("export", "my.model", "-o", "my.model", status=1).err
    for name in ("theirs.onnx", "my.model", "photos/red/0.png"):
        before = Path(name).read_bytes()
        with pytest.raises(libfs.LibfsError, match="would overwrite"):
            libfs.load("my.model").export(name)
        assert Path(name).read_bytes() == before
