import shutil
import tracemalloc

import numpy as np
import pytest
from sklearn.preprocessing import normalize

import libfs
from libfs import Block
from libfs.labelling import choosing, suggestions
from libfs.labelling.choosing import choose, choose_by_doubt, sketch
from tests.making import blobs, write_classes


def clusters(sizes, spread=0.05):
    features, labels = blobs(sizes, 32, spread=spread)
    return sketch(features, [Block("a", "a", 32)]), labels


def test_a_sketch_keeps_the_weighted_cosines_of_the_blocks():
    features, _ = blobs([10] * 4, 6000)
    features[:, 2000:] = 50 * (features[:, 2000:] + 1)
    blocks = [Block("a", "a", 2000, weight=3), Block("b", "b", 4000)]
    first, second = normalize(features[:, :2000]), normalize(features[:, 2000:])
    directions = sketch(features, blocks)
    assert directions.shape == (40, choosing.SKETCH_WIDTH)
    error = directions @ directions.T - (0.75 * first @ first.T + 0.25 * second @ second.T)
    assert error.std() < 0.05
    np.testing.assert_allclose(sketch(features[7:8], blocks), directions[7:8], atol=1e-6)


def test_with_nothing_known_each_cluster_gets_a_pick_before_an_oddity():
    directions, labels = clusters([40, 20, 10, 5, 1])
    picks = labels[choose(directions, None, None, 5)].tolist()
    assert sorted(picks[:4]) == [0, 1, 2, 3]
    assert picks[4] == 4


def test_doubtful_clusters_come_first():
    directions, labels = clusters([20, 20, 20, 20, 1])
    lead = np.array([0.05, 0.6, 0.9, 1.0, 0.0])[labels]
    probabilities = np.c_[1 + lead, 1 - lead] / 2
    assert labels[choose(directions, None, probabilities, 3)].tolist() == [0, 1, 2]


def test_tags_are_doubtful_near_one_half_and_a_single_class_near_its_threshold():
    directions, labels = clusters([10, 10, 10])
    tags = np.array([[0.99, 0.99], [0.99, 0.5], [0.01, 0.01]])[labels]
    assert labels[choose(directions, None, tags, 1, multi_label=True)].tolist() == [1]
    typicality = np.array([[0.5], [0.0], [0.06]])[labels]
    assert labels[choose(directions, None, typicality, 1)].tolist() == [2]


def test_labelled_images_may_be_given_by_position_or_by_direction():
    directions, labels = clusters([20, 20, 20])
    assert labels[choose(directions, [0, 20], None, 1)].tolist() == [2]
    assert labels[choose(directions, directions[[0, 40]], None, 1)].tolist() == [1]


def test_every_free_image_is_picked_once_even_among_copies():
    directions = clusters([3, 3])[0].repeat(2, 0)
    assert sorted(choose(directions, [1, 4], None, 99)) == [0, 2, 3, 5, 6, 7, 8, 9, 10, 11]
    assert choose(directions, range(12), None, 3) == []


def test_a_large_pool_is_sampled_in_favour_of_doubt(monkeypatch):
    monkeypatch.setattr(choosing, "MOST_CANDIDATES", 50)
    directions, labels = clusters([2000, 4])
    assert 1 in labels[choose_by_doubt(directions, [0], np.where(labels == 1, 1, 0.01), 2)]


def test_suggestions_without_a_model_reach_every_class(photos, tiny):
    records = libfs.suggest(None, photos, 3, library=tiny)
    assert sorted(record["path"].split("/")[-2] for record in records) == ["blue", "green", "red"]
    assert {(record["label"], record["guess"], record["chosen"]) for record in records} == {(None, None, "libfs")}


def test_suggestions_ignore_order_and_copies(photos, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(suggestions, "MOST_CANDIDATES", 7)
    paths = libfs.read_source(photos).images
    copies = libfs.read_source(shutil.copytree(photos, tmp_path / "copies")).images
    plain = libfs.suggest(None, paths, 9, library=tiny)
    assert len(plain) == 7
    assert libfs.suggest(None, paths[::-1] + copies, 9, library=tiny) == plain


def test_the_candidates_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(suggestions, "MOST_CANDIDATES", 10)
    candidates = (suggestions._Candidate(n % 977, n.to_bytes(32), 1, np.ones(512), {}) for n in range(5000))
    tracemalloc.start()
    pool = suggestions._most_promising(candidates)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert {candidate.priority for candidate in pool} == {975, 976}
    assert peak < 100_000


def test_filled_in_suggestions_make_a_first_model(photos, tiny, tmp_path):
    records = libfs.suggest(None, photos, 3, library=tiny)
    libfs.save_records([r | {"label": r["path"].split("/")[-2]} for r in records], tmp_path / "todo.csv")
    model = libfs.FewShotClassifier(tiny).fit(tmp_path / "todo.csv")
    assert model.score(write_classes(tmp_path / "new", {"blue": 2, "green": 2, "red": 2}, seed=1)) == 1
    assert not {r["path"] for r in records} & {r["path"] for r in libfs.suggest(model, photos, 20)}


def test_a_suggestion_keeps_its_box_through_a_file(photos, tiny, tmp_path):
    boxes = [(0, 0, 30, 20), (30, 20, 60, 44)]
    regions = [libfs.Region(str(photos / "red/0.png"), box) for box in boxes]
    libfs.save_records(libfs.suggest(None, regions, 2, library=tiny), tmp_path / "todo.csv")
    table = libfs.read_source(tmp_path / "todo.csv")
    assert sorted(tuple(table.box_of(row)) for row in range(2)) == boxes


def test_suggest_refuses_what_it_cannot_honour(photos, tiny):
    model = libfs.FewShotClassifier(tiny[0]).fit(photos)
    for arguments, keywords, message in [
        ((model, photos), {}, "fitted on all of these"),
        ((model, photos), {"library": "fast"}, "brings its own"),
        ((None, photos, 0), {}, "1 to 2,000"),
        ((None, []), {}, "no images"),
        ((None, photos), {"devcie": "cpu"}, "devcie"),
    ]:
        with pytest.raises(libfs.LibfsError, match=message):
            libfs.suggest(*arguments, **keywords)
