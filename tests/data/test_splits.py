import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rushlight
from rushlight.data import grouped_split, random_split, stratified_split, time_split

FRACTIONS = st.sampled_from([[0.8, 0.2], [0.5, 0.5], [0.7, 0.15, 0.15], [0.2, 0.3, 0.5]])
SIZES = st.lists(st.integers(1, 30), min_size=3, max_size=12)
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def shuffled_labels(sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


def assert_partition(parts, count):
    assert sorted(np.concatenate(parts)) == [*range(count)]
    assert all(len(part) for part in parts)


def test_sorted_labels_give_four_of_each():
    labels = np.repeat(list("abcde"), 20)
    _, held = stratified_split(labels, [0.8, 0.2])
    assert np.unique(labels[held], return_counts=True)[1].tolist() == [4] * 5


@quick
@given(SIZES, FRACTIONS, st.integers(0, 9))
def test_every_class_is_within_one_of_its_share(sizes, fractions, seed):
    sizes = [*sizes, 20]
    labels = shuffled_labels(sizes)
    parts = stratified_split(labels, fractions, seed)
    assert_partition(parts, len(labels))
    assert len(set(labels[parts[0]])) == len(sizes)
    for part, fraction in zip(parts, fractions):
        assert np.abs(np.bincount(labels[part], minlength=len(sizes)) - fraction * np.array(sizes)).max() <= 1


def test_many_small_classes_still_fill_a_small_part():
    assert [*map(len, stratified_split(np.repeat(np.arange(100), 3), [0.8, 0.1, 0.1]))] == [240, 30, 30]


@quick
@given(SIZES, FRACTIONS, st.integers(0, 9))
def test_groups_stay_whole(sizes, fractions, seed):
    groups = shuffled_labels(sizes)
    parts = grouped_split(groups, fractions, seed)
    assert_partition(parts, len(groups))
    assert sum(len(set(groups[part])) for part in parts) == len(sizes)


@quick
@given(SIZES, FRACTIONS)
def test_later_parts_are_strictly_later(sizes, fractions):
    times = np.datetime64("2020-01-01") + shuffled_labels(sizes)
    parts = time_split(times, fractions)
    assert_partition(parts, len(times))
    assert all(times[early].max() < times[late].min() for early, late in zip(parts, parts[1:], strict=False))  # noqa: RUF007


def test_shares_and_gaps():
    assert [*map(len, grouped_split(np.arange(100) // 5, [0.6, 0.25, 0.15]))] == [60, 25, 15]
    assert [part.tolist() for part in time_split(10, [0.6, 0.4], gap=2)] == [[0, 1, 2, 3], [6, 7, 8, 9]]


@pytest.mark.parametrize("split", [stratified_split, grouped_split])
def test_the_seed_decides(split):
    labels = rushlight.arange(200) % 20
    first, again, other = (split(labels, [0.5, 0.5], seed)[0].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: stratified_split([0, 1, 2], [0.8, 0.2]), "would be empty"),
        (lambda: stratified_split([0, 1], [0.8, 0.1]), "add up to 1"),
        (lambda: stratified_split([0, np.nan], [0.5, 0.5]), "example 1"),
        (lambda: grouped_split(["a", None], [0.5, 0.5]), "example 1"),
        (lambda: grouped_split([1, 1, 1], [0.5, 0.5]), "only 1"),
        (lambda: time_split(10, [0.5, 0.5], gap=5), "gap of 5"),
        (lambda: random_split(range(5), [3, 3]), "add up to 5"),
        (lambda: random_split(range(5), [6, -1]), "add up to 5"),
    ],
)
def test_impossible_splits_are_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("lengths", [[7, 4], [0.5, 0.5], [0.3, 0.3, 0.4]])
def test_random_split_has_pytorchs_sizes(lengths):
    parts = random_split(range(11), lengths)
    assert [*map(len, parts)] == [*map(len, torch.utils.data.random_split(range(11), lengths))]
    assert_partition([list(part) for part in parts], 11)
