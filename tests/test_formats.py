"""Files written by every release still open, with the answers that they gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import libfs

SETTINGS = {"device": "cpu", "precision": "float32"}


@pytest.fixture(params=sorted((Path(__file__).parent / "fixtures").glob("v*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    root = shutil.copytree(request.param, tmp_path / "stored")
    return root, libfs.read_source(root / "images"), json.loads((root / "answers.json").read_text())


def test_a_model_answers_from_its_cache(stored, monkeypatch):
    root, source, answers = stored
    monkeypatch.setattr("libfs.extractors.runtime.Runner.submit", lambda *_: pytest.fail("the cache was not used"))
    model = libfs.load(root / "model", cache=root / "cache", **SETTINGS)
    np.testing.assert_allclose(model.predict_proba(source.images), answers["model"], atol=1e-5)


def test_a_feature_file_opens_whole_and_suits_its_model(stored):
    root, source, answers = stored
    features, labels, _ = libfs.read_features(root / "features.h5")
    np.testing.assert_allclose(features.sum(1, dtype=float), answers["feature_sums"])
    assert labels.tolist() == source.labels
    records = list(libfs.load(root / "model").classify(root / "features.h5", unknown=True))
    np.testing.assert_allclose([record["similarity"] for record in records], answers["similarity"], atol=2e-4)
    assert all(Path(record[key]).is_file() for record in records for key in ("path", "nearest"))


def test_the_backbones_still_give_the_features_that_the_model_was_fitted_on(stored):
    root, source, _ = stored
    backbones = libfs.load(root / "model").backbones_
    try:
        fresh = libfs.FeatureExtractor(backbones, cache=False, **SETTINGS).transform(source.images)
    except libfs.LibfsError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip("the weights cannot be downloaded")
    np.testing.assert_allclose(fresh, libfs.read_features(root / "features.h5")[0], atol=5e-3, rtol=5e-3)


def test_a_learner_answers_the_same(stored):
    root, source, answers = stored
    model = libfs.FewShotClassifier(learner=root / "learner", **SETTINGS).fit(source.images[1:5], source.labels[1:5])
    features = libfs.FeatureExtractor(model.backbones_, **SETTINGS).transform(source.images)
    np.testing.assert_allclose(model.head_.decision_function(features), answers["learner"], rtol=1e-3, atol=1e-4)
