"""Every kind of input gives the same answer, through every call."""

import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.svm import LinearSVC
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import libfs


def arrays(paths):
    return np.stack([np.asarray(Image.open(path)) for path in paths])


def tensors(paths):
    return torch.from_numpy(arrays(paths)).permute(0, 3, 1, 2)


WITHOUT_LABELS = {
    "paths": lambda paths: [Path(path) for path in paths],
    "generator": lambda paths: (Image.open(path) for path in paths),
    "bytes": lambda paths: [Path(path).read_bytes() for path in paths],
    "array": arrays,
    "arrays": lambda paths: list(arrays(paths)),
    "int64": lambda paths: arrays(paths).astype(int),
    "floats": lambda paths: arrays(paths) / 255,
    "tensor": tensors,
    "float tensors": lambda paths: list(tensors(paths) / 255),
    "series": lambda paths: pd.Series(paths, index=range(len(paths), 0, -1)),
    "dataset": lambda paths: TensorDataset(tensors(paths)),
    "mixture": lambda paths: [paths[0], Image.open(paths[1]), arrays(paths)[2], *tensors(paths)[3:]],
}
WITH_LABELS = {
    "folder": lambda table: Path(table.name),
    "class folders' files": lambda table: list(zip(table.images, table.labels)),
    "frame": lambda table: pd.DataFrame({"species": table.labels, "File": table.images}, index=table.images),
    "frame of images": lambda table: pd.DataFrame({"image": list(arrays(table.images)), "label": table.labels}),
    "dataset": lambda table: ImageFolder(table.name, transforms.ToTensor(), ["blue", "green", "red"].__getitem__),
    "subset": lambda table: Subset(list(zip(tensors(table.images), table.labels)), range(len(table))),
}


@pytest.fixture
def table(photos):
    return libfs.read_source(photos)


@pytest.fixture
def model(tiny, table):
    return libfs.FewShotClassifier(tiny[0], precision="float32").fit(table.images, table.labels)


@pytest.mark.parametrize("form", WITHOUT_LABELS)
def test_images_in_any_form_give_the_same_answers(form, tiny, table, model):
    def images():
        return WITHOUT_LABELS[form](table.images)

    expected = model.predict_proba(table.images)
    refitted = libfs.FewShotClassifier(tiny[0], precision="float32").fit(images(), np.array(table.labels))
    np.testing.assert_allclose(refitted.predict_proba(images()), expected, atol=1e-4)
    assert [record["label"] for record in model.classify(images())] == table.labels
    assert libfs.evaluate(model, images(), table.labels).accuracy.value == 100
    assert libfs.benchmark(images(), table.labels, library=tiny[0], ways=3, queries=2, episodes=3).accuracy == 100


@pytest.mark.parametrize("form", WITH_LABELS)
def test_sources_that_bring_their_labels(form, tiny, table, model):
    source = WITH_LABELS[form](table)
    refitted = libfs.FewShotClassifier(tiny[0], precision="float32").fit(source)
    np.testing.assert_allclose(refitted.predict_proba(source), model.predict_proba(table.images), atol=1e-4)
    assert model.score(source) == 1
    assert libfs.compare(source, head="ridge", library=tiny[0], shots=1, queries=2, episodes=2)[0].ways == 3
    assert libfs.train(source, "protonet", ways=3, episodes=1, size=32).history


def test_one_image_is_a_batch_of_one(model, table):
    path = table.images[-1]
    for image in (path, Image.open(path), Path(path).read_bytes(), arrays([path])[0], tensors([path])[0]):
        assert model.predict(image).tolist() == ["red"]
    assert len(model.predict(arrays([path])[0, :, :, 0])) == 1


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (None, "NoneType. Give a folder"),
        ([1, 2], "item 0 is of type int"),
        ({"fox": "a.jpg"}, "dict. Give a folder"),
        (np.zeros(5), r"shape \(5,\) are no images"),
        (torch.linspace(-2, 2, 3 * 64).view(3, 8, 8), "looks normalised"),
        (np.linspace(0, 255, 3 * 64).reshape(8, 8, 3), "floats from 0 to 1"),
        (np.zeros((3, 8, 8), np.uint8), "array has its channels last"),
        (torch.zeros(8, 8, 3), "tensor has its channels first"),
        ([np.zeros((3, 8, 8), np.uint8)], "height x width x channels"),
        (torch.zeros(2, 8, 8, 3), "channels x height x width"),
        ("nowhere", "nowhere does not exist"),
    ],
)
def test_anything_else_is_refused_with_what_is_accepted(model, wrong, message):
    with pytest.raises(libfs.LibfsError, match=message):
        list(model.classify(wrong, tally=libfs.Tally()))


def test_a_closed_image_and_a_missing_label_are_clear_errors(model, table):
    with Image.open(io.BytesIO(Path(table.images[0]).read_bytes())) as image:
        image.close()
    with pytest.raises(libfs.UnreadableImageError, match="closed"):
        model.predict([image])
    with pytest.raises(libfs.LibfsError, match="blue/1.png has no label"):
        model.fit(table.images[:3], pd.array(["a", pd.NA, "b"], "string"))


def test_a_head_without_probabilities_has_no_predict_proba(tiny, table):
    model = libfs.FewShotClassifier(tiny[0], LinearSVC()).fit(table)
    assert model.predict(table).tolist() == table.labels
    assert not hasattr(model, "predict_proba")
    with pytest.raises(libfs.LibfsError, match="LinearSVC gives no probabilities"):
        model.classify(table)


def test_rows_of_a_feature_file_stay_aligned_in_any_order(tiny, table, model, tmp_path, monkeypatch):
    monkeypatch.setattr("libfs.features.stored.WINDOW_IMAGES", 4)
    libfs.extract(table, tmp_path / "f.h5", library=tiny[0], precision="float32")
    order = [11, 0, 5, 5, 10, 9, 8, 1, 4]
    taken = libfs.read_source(tmp_path / "f.h5").take(order)
    assert taken.labels == [table.labels[row] for row in order]
    np.testing.assert_allclose(model.predict_proba(taken), model.predict_proba(table)[order], atol=1e-6)


def test_a_wrong_keyword_is_named(table):
    with pytest.raises(libfs.LibfsError, match="unknown keyword 'devise'. Did you mean 'device'"):
        libfs.benchmark(table, devise="cpu")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_called_one(tmp_path):
    os.mkfifo(tmp_path / "labels.csv")
    with pytest.raises(libfs.LibfsError, match="is a pipe"):
        libfs.read_source(tmp_path / "labels.csv")
