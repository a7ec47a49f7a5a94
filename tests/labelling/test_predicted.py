"""Telling from a predictions file which kind of model wrote it."""

import pytest

from libfs import save_records
from libfs.labelling.predicted import read_predictions
from tests.making import picture


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize(
    ("answer", "guess", "has_tags"),
    [
        ({"label": "Good", "confidence": 0.4, "best_guess": "Good", "p:Good": 0.4}, ("Good",), False),
        ({"label": [], "confidence": 0.6, "p:Good": 0.4}, (), True),
        ({"label": ["Good", "New"], "confidence": 0.7, "p:Good": 0.7, "p:New": 0.9}, ("Good", "New"), True),
    ],
    ids=["one class", "one tag", "two tags"],
)
def test_tags_are_told_from_a_single_class(tmp_path, name, answer, guess, has_tags):
    picture().save(tmp_path / "a.png")
    save_records([{"path": str(tmp_path / "a.png"), **answer}], tmp_path / name)
    found = read_predictions(tmp_path / name)
    assert (found.rows[0].guess, found.classes[0], found.multi_label) == (guess, "Good", has_tags)
