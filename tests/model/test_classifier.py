import json
import pickle
import shutil

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import libfs
from tests.making import COLOURS, picture

NEW = [picture(50 + i, (200, 60), colour) for i, colour in enumerate(COLOURS.values())]


@pytest.fixture
def labelled(photos):
    source = libfs.read_source(photos)
    return source.images, source.labels


@pytest.fixture
def saved(tiny, labelled, tmp_path):
    libfs.FewShotClassifier(tiny).fit(*labelled).save(tmp_path / "m.libfs")
    return tmp_path / "m.libfs"


def test_the_classifier_equals_the_documented_pipeline(tiny, labelled):
    model = clone(libfs.FewShotClassifier(library=tiny, use_names=False, use_views=False)).fit(*labelled)
    extractor = libfs.FeatureExtractor(tiny)
    pipeline = make_pipeline(extractor, libfs.heads.make("auto", blocks=extractor.blocks)).fit(*labelled)
    assert model.predict(NEW).tolist() == list(COLOURS)
    assert np.array_equal(model.predict_proba(NEW), pipeline.predict_proba(NEW))
    assert model.predict([]).shape == (0,)


def test_grid_search_works_on_paths(tiny, labelled):
    model = libfs.FewShotClassifier(tiny, libfs.heads.make("ridge"))
    search = GridSearchCV(model, {"head__alpha": [0.1, 1], "ensemble": [None, "soft"]}, cv=2, error_score="raise")
    assert search.fit(*labelled).best_score_ == 1
    pipeline = make_pipeline(libfs.FeatureExtractor(), libfs.heads.make("ridge"))
    assert GridSearchCV(pipeline, {"featureextractor__backbones": tiny}, cv=2).fit(*labelled).best_score_ == 1


@pytest.mark.parametrize(
    ("head", "ensemble"), [*((name, None) for name in libfs.heads.HEADS), ("mlp", "hard"), ("auto", "soft")]
)
def test_a_reloaded_model_gives_the_same_probabilities(tiny, labelled, tmp_path, head, ensemble):
    model = libfs.FewShotClassifier(tiny, head, ensemble).fit(*labelled)
    model.save(tmp_path / "m")
    loaded = libfs.load(tmp_path / "m")
    np.testing.assert_allclose(loaded.predict_proba(NEW), model.predict_proba(NEW), atol=1e-6)
    np.testing.assert_allclose(clone(loaded).fit(*labelled).predict_proba(NEW), model.predict_proba(NEW), atol=1e-6)


@pytest.mark.parametrize(
    "names", [[10, 2, 7], ["007", "NA", "café"], np.array(["z", "a", "m"], object), [True, False, True]]
)
def test_labels_keep_their_values_and_type(tiny, labelled, tmp_path, names):
    libfs.FewShotClassifier(tiny).fit(labelled[0], np.repeat(names, 4)).save(tmp_path / "m")
    found = libfs.load(tmp_path / "m").predict(labelled[0][::4])
    assert found.tolist() == list(names)
    assert found.dtype == np.array(names).dtype


def test_a_model_carries_local_weights_and_runs_at_another_precision(tiny, labelled, tmp_path):
    name, _, file = tiny[0].partition("=")
    copy = shutil.copy(file, tmp_path / "mine.safetensors")
    libfs.FewShotClassifier([f"{name}={copy}"], precision="bfloat16").fit(*labelled).save(tmp_path / "m")
    copy.unlink()
    assert libfs.load(tmp_path / "m", precision="float32", cache=False).predict(NEW).tolist() == list(COLOURS)


def test_any_scikit_learn_head_fits_but_is_not_saved(tiny, labelled, tmp_path):
    model = libfs.FewShotClassifier(tiny, LogisticRegression()).fit(*labelled)
    assert model.predict(NEW).tolist() == list(COLOURS)
    with pytest.raises(libfs.LibfsError, match="cannot store a LogisticRegression"):
        model.save(tmp_path / "m")


def test_mistakes_are_refused_before_any_image_is_read(tiny):
    model = libfs.FewShotClassifier(tiny)
    with pytest.raises(NotFittedError):
        model.predict(["a.jpg"])
    with pytest.raises(libfs.LibfsError, match="2 images but 1 labels"):
        model.fit(["a.jpg", "b.jpg"], ["fox"])
    with pytest.raises(libfs.LibfsError, match="1 class, 'fox'"):
        libfs.FewShotClassifier(tiny, "ridge").fit(["a.jpg", "b.jpg"], ["fox", "fox"])
    with pytest.raises(libfs.LibfsError, match="needs at least two images"):
        model.fit(["a.jpg"], ["fox"])
    with pytest.raises(libfs.LibfsError, match="'owl' has no labelled image"):
        libfs.FewShotClassifier(tiny, class_names=["owl"]).fit(["a.jpg", "b.jpg"], ["fox", "deer"])
    with pytest.raises(libfs.LibfsError, match="nothing to learn from"):
        model.fit()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the pickle was loaded",)


@pytest.mark.parametrize("damage", ["pickle", "truncated", "flipped", "relabelled"])
def test_a_foreign_or_damaged_model_is_refused_by_name(saved, damage):
    good = saved.read_bytes()
    bad = {
        "pickle": pickle.dumps(Trap()),
        "truncated": good[:-9],
        "flipped": good[:-9] + bytes([good[-9] ^ 1]) + good[-8:],
        "relabelled": good.replace(b"blue", b"glue", 1),
    }
    saved.write_bytes(bad[damage])
    with pytest.raises(libfs.LibfsError, match="m.libfs.*damaged"):
        libfs.load(saved)


def test_a_newer_model_asks_for_an_upgrade(saved):
    with safe_open(saved, "numpy") as file:
        description = json.loads(file.metadata()["libfs"]) | {"format_version": 99}
    save_file(load_file(saved), saved.with_name("new"), {"libfs": json.dumps(description)})
    with pytest.raises(libfs.LibfsError, match="newer libfs"):
        libfs.load(saved.with_name("new"))


def test_estimators_print_as_scikit_learns_do():
    assert repr(libfs.FewShotClassifier("fast", "mlp")) == "FewShotClassifier(head='mlp', library='fast')"
    assert repr(libfs.FeatureExtractor("bit", cache=False)) == "FeatureExtractor(backbones='bit', cache=False)"


def test_a_tag_that_a_later_source_corrects_is_gone(labelled, tiny):
    images, labels = labelled
    first = libfs.read_source(images, ["bleu", *labels[1:]])
    model = libfs.FewShotClassifier(tiny[0], multi_label=True, use_views=False)
    assert model.fit([first, libfs.read_source(images[:1], ["blue"])]).classes_.tolist() == sorted(COLOURS)


def test_numbers_as_objects_and_missing_groups_are_taken(labelled, tiny):
    numbers = np.repeat([0, 1, 2], 4).astype(object)
    model = libfs.FewShotClassifier(tiny[0], use_views=False).fit(labelled[0], numbers, groups=[None, None, 1, 1] * 3)
    assert model.classes_.tolist() == [0, 1, 2]
    assert len(set(model.summary_.held_out.units.tolist())) == 7


def test_class_names_may_be_an_array(tiny):
    with pytest.raises(libfs.LibfsError, match="'fox' has no labelled image"):
        libfs.FewShotClassifier(tiny[0], class_names=np.array(["fox", "owl"])).fit()


def test_a_loaded_model_of_one_class_refits_with_calibration(labelled, tiny, tmp_path):
    images, labels = labelled
    libfs.FewShotClassifier(tiny[0], use_views=False).fit(images[:4], labels[:4]).save(tmp_path / "m")
    assert libfs.load(tmp_path / "m").set_params(use_views=False).fit(images, labels).summary_.calibrated
