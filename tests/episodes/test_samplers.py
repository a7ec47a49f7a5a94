import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from libfs import LibfsError
from libfs.episodes.samplers import Classes, FixedSampler, MetaDatasetSampler, distinct, share_out


def each(sampler, labels, count, seed=0):
    sampler.check(Classes(labels))
    for batch in sampler.sample(Classes(labels), count, seed):
        for support, query, query_labels in zip(batch.support, batch.query, batch.query_labels):
            rows, numbers = np.r_[support, query], np.r_[batch.support_labels, query_labels]
            assert len(set(rows)) == len(rows), "no image is drawn twice"
            assert len(set(zip(labels[rows], numbers))) == len(set(numbers)) == len(set(labels[rows]))
            yield support, batch.support_labels, query, query_labels


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.integers(7, 30), min_size=4, max_size=9),
    st.integers(2, 4),
    st.integers(1, 3),
    st.sampled_from([None, 0.001, 0.3, 2]),
    st.integers(0, 99),
)
def test_episodes_are_well_formed(sizes, ways, shots, dirichlet, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(range(len(sizes)), sizes))
    episodes = list(each(FixedSampler(ways, shots, 4, dirichlet), labels, 20, seed))
    assert len(episodes) == 20
    for _, support_labels, query, query_labels in episodes:
        assert np.bincount(support_labels).tolist() == [shots] * ways
        assert len(query) == 4 * ways
        assert dirichlet or np.bincount(query_labels).tolist() == [4] * ways


def test_every_ordered_draw_is_equally_likely():
    draws = distinct(np.full(24000, 5), 3, np.random.default_rng(0))
    _, counts = np.unique(draws, axis=0, return_counts=True)
    assert len(counts) == 5 * 4 * 3
    assert stats.chisquare(counts).pvalue > 0.001


def test_a_class_with_no_image_to_spare_is_still_shuffled_and_queries_are_in_no_order():
    episodes = list(each(FixedSampler(2, 1, 3), np.repeat([0, 1], 4), 2000))
    assert stats.chisquare(np.bincount([support[0] for support, *_ in episodes], minlength=8)).pvalue > 0.001
    assert np.abs(np.mean([query_labels for *_, query_labels in episodes], 0) - 0.5).max() < 0.05


def test_a_longer_run_starts_with_the_same_episodes():
    labels, sampler = np.repeat(range(9), 20), FixedSampler(3, 2, 5, 1.0)
    short, long, other = (
        [q.tolist() for _, _, q, _ in each(sampler, labels, n, seed)] for n, seed in [(210, 0), (500, 0), (210, 1)]
    )
    assert short == long[:210] != other


def test_dirichlet_counts_have_the_distributions_variance():
    counts = [np.bincount(e[3], minlength=5) for e in each(FixedSampler(5, 1, 15, 2.0), np.repeat(range(6), 80), 1000)]
    assert np.var(np.array(counts) / 75) == pytest.approx(stats.dirichlet([2] * 5).var()[0], rel=0.08)


def test_an_excess_is_shared_in_proportion():
    proportions, capacity = np.array([[0.7, 0.2, 0.1], [0.26, 0.37, 0.37]]), np.array([[8, 99, 99], [99, 99, 99]])
    counts, capped = share_out(20, proportions, capacity)
    assert counts[0].tolist() == [8, 8, 4]
    assert counts[1].tolist() == [5, 8, 7]
    assert capped.tolist() == [True, False]


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (FixedSampler(2, 5, 15), r"class 'otter' has 12 images, but 5 shots \+ 15 queries need 20. Use --queries 7"),
        (FixedSampler(2, 5, 17, 2.0), "class 'otter' has 12 images.*Use --queries 16"),
        (FixedSampler(2, 13, 1, 2.0), "class 'otter' has 12 images"),
        (FixedSampler(5, 1, 1), "5-way episodes need 5 classes, but there are 3"),
    ],
)
def test_impossible_episodes_are_refused(sampler, message):
    with pytest.raises(LibfsError, match=message):
        sampler.check(Classes(np.repeat(["fox", "otter", "deer"], [30, 12, 30])))


def test_meta_dataset_episodes_follow_its_rules():
    sizes = np.r_[np.full(10, 9), np.full(50, 300)]
    labels, ways = np.repeat(range(60), sizes), set()
    for support, support_labels, _, query_labels in each(MetaDatasetSampler(), labels, 300):
        ways.add(len(set(support_labels)))
        assert len(support) <= 500
        assert set(np.bincount(query_labels)) == {4 if (labels[support] < 10).any() else 10}
    assert (min(ways), max(ways)) == (5, 50)


def test_grouped_episodes_stay_in_one_alphabet():
    labels = np.repeat([f"{alphabet}/{i}" for alphabet in "ab" for i in range(6)], 4)
    alphabets = [{label[0] for label in labels[e[0]]} for e in each(MetaDatasetSampler(True), labels, 20)]
    assert {"".join(letters) for letters in alphabets} == {"a", "b"}
