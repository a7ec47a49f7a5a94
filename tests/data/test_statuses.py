"""What a labels file says beside its labels must reach `fit`, also by way of a feature file."""

from pathlib import Path

import pytest

import libfs

ANSWERS = """path,label,status,chosen
photos/red/0.png,,none,user
photos/red/1.png,red,label,libfs
photos/blue/1.png,blue,label,libfs
photos/green/1.png,green,label,random
"""


@pytest.fixture
def sources(photos, monkeypatch):
    monkeypatch.chdir(photos.parent)
    Path("labels.csv").write_text(ANSWERS)
    return ["photos", "labels.csv"]


def test_a_feature_file_keeps_none_of_these_and_who_chose(sources, tiny):
    libfs.extract(sources, "all.h5", library=tiny[0], views=False)
    for source in (sources, "all.h5"):
        model = libfs.FewShotClassifier(tiny[0], use_views=False).fit(source)
        assert model.summary_.counts == {"blue": 4, "green": 4, "red": 3}
        assert (model.summary_.hard_cases, model.summary_.held_out) == (2, None)
        assert len(model.examples_.strangers) == 1


def test_a_later_none_of_these_takes_a_label_back(sources, tiny):
    model = libfs.FewShotClassifier(tiny[0], use_views=False).fit(sources)
    assert "0.png: red -> none of these" in repr(model.summary_)
    assert len(libfs.evaluate(model, sources).truth) == 11
