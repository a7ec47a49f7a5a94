import libfs
from tests.making import COLOURS


def test_class_names_give_the_first_suggestions_their_guesses(photos, colour_words):
    records = libfs.suggest(None, photos, 3, class_names=list(COLOURS), library=colour_words)
    assert [record["guess"] for record in records] == [record["path"].split("/")[-2] for record in records]
    assert {record["guess"] for record in records} == set(COLOURS)


def test_an_estimate_says_when_it_rests_on_names(photos, colour_words):
    model = libfs.FewShotClassifier(colour_words, class_names=list(COLOURS)).fit()
    found = libfs.estimate(model, photos)
    assert "rests on the class names alone" in repr(found)
    assert found.high - found.low > 40


def test_the_command_takes_classes_with_descriptions(cli, photos, colour_words, tiny):
    command = ["suggest", "photos", "-n", 3, "--backbone", tiny[0], "--backbone", tiny[1]]
    rows = cli(*command, "--class", "red", "--class", "green", "--class", "b17=a blue thing").rows
    assert {row["path"].split("/")[-2]: row["guess"] for row in rows} == {"red": "red", "green": "green", "blue": "b17"}
    with_one_name = cli(*command, "--class", "red")
    assert "one class name gives no guesses" in with_one_name.err
    assert [row["guess"] for row in with_one_name.rows] == [""] * 3
