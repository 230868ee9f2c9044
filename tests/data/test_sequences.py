import numpy as np
import pytest

import rushlight
from rushlight import models, nn
from rushlight.data import DataLoader, LengthBatchSampler, PadCollate, as_streams

LENGTHS = np.random.default_rng(0).integers(1, 100, 403)


def padding(batches):
    return sum((LENGTHS[batch].max() - LENGTHS[batch]).sum() for batch in batches) / LENGTHS.sum()


def test_every_example_comes_once_with_little_padding_in_a_new_order():
    sampler = LengthBatchSampler(LENGTHS, 8, pool=20)
    first, second = list(sampler), list(sampler)
    assert len(first) == len(sampler) == 51
    assert sorted(np.concatenate(first)) == list(range(403))
    assert padding(first) < 0.1
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < 5
    assert np.mean(np.diff([LENGTHS[batch].max() for batch in first]) > 0) < 0.7


def test_drop_last_does_not_always_drop_the_longest():
    sampler = LengthBatchSampler(np.arange(7), 4, drop_last=True)
    epochs = [list(sampler) for _ in range(30)]
    assert {len(batch) for epoch in epochs for batch in epoch} == {4}
    assert set(np.ravel(epochs)) == set(range(7))


def test_the_order_follows_a_generator_or_else_the_lengths():
    first, second = (list(LengthBatchSampler(LENGTHS, 8, generator=rushlight.Generator().manual_seed(3))) for _ in "12")
    assert first == second
    assert list(LengthBatchSampler([5, 1, 3], 2, shuffle=False)) == [[1, 2], [0]]


def test_sequences_are_padded_and_followed_by_their_lengths():
    examples = [(np.array([1, 2, 3]), [7], 0), (np.array([4]), [8, 9], 1)]
    batch = [field.tolist() for field in PadCollate(-1)(examples)]
    assert batch == [[[1, 2, 3], [4, -1, -1]], [[7, -1], [8, 9]], [3, 1], [1, 2], [0, 1]]
    batch = [field.tolist() for field in PadCollate(0, -100, multiple=4)([([1], [5]), ([2, 3], [6, 7])])]
    assert batch == [[[1, 0, 0, 0], [2, 3, 0, 0]], [1, 2], [[5, -100, -100, -100], [6, 7, -100, -100]]]


@pytest.mark.parametrize(
    ("examples", "error", "message"),
    [
        ([([1], [5]), ([2, 3], [6, 7])], ValueError, "target_padding"),
        ([np.ones(3), np.ones(2)], TypeError, r"\*sequences, target"),
        ([(np.ones((3, 2)), 0), (np.ones((3, 4)), 1)], ValueError, r"\(3, 2\), \(3, 4\)"),
    ],
)
def test_what_cannot_be_padded_is_named(examples, error, message):
    with pytest.raises(error, match=message):
        PadCollate()(examples)


def test_streams_are_consecutive_and_their_targets_one_step_later():
    assert [each.tolist() for each in as_streams(np.arange(8), 2)] == [[[0, 1, 2], [3, 4, 5]], [[1, 2, 3], [4, 5, 6]]]
    with pytest.raises(ValueError, match="at least 4 steps"):
        as_streams([1, 2, 3], 3)


def test_fit_learns_to_reverse_sequences_in_batches_by_length():
    stream = np.random.default_rng(0)
    sources = [stream.integers(1, 5, stream.integers(1, 6)) for _ in range(256)]
    examples = [(source, target := np.append(source[::-1], 0), target) for source in sources]
    sampler, collate = LengthBatchSampler([*map(len, sources)], 32), PadCollate(0, -100, multiple=6)
    model = models.Seq2Seq(nn.GRU(8, 16, bidirectional=True), 5, 5)
    loader = DataLoader(examples, batch_sampler=sampler, collate_fn=collate)
    optimizer = rushlight.optim.Adam(model.parameters(), lr=0.01)
    rushlight.fit(
        model, lambda y, t: nn.functional.cross_entropy(y.mT, t), loader, None, optimizer, epochs=30, clip_norm=1
    )
    source, _, lengths, _, target = collate(examples)
    found = model.decode(source, lengths, max_length=6, beam_width=3)
    assert (found.tokens == target.clamp(min=0)).all(1).float().mean() > 0.95
