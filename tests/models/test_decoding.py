import itertools

import numpy as np
import pytest

import rushlight
from rushlight import models, nn
from tests.nn.twins import normal
from tests.support import assert_close, assert_same, to_numpy

CHANCES = [0.15, 0.5, 0.05, 0.3]
ATTENTIONS = [None, "dot", "general", "additive"]
SOURCE, SOURCE_LENGTHS = [[1, 4, 2, 0], [3, 0, 0, 0], [2, 2, 4, 1]], [3, 1, 4]
END = 1


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, np.square(CHANCES)),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 5, 0, 3]),
        ({"top_k": 9, "top_p": 1}, CHANCES),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
        ({"top_p": 0.81}, [1.5, 5, 0, 3]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_the_stated_probabilities(options, weights):
    sampling, logits = models.Sampling(**options), rushlight.tensor(CHANCES).log() + 3
    expected = np.divide(weights, np.sum(weights))
    assert sampling.probabilities(logits).tolist() == pytest.approx(expected, abs=1e-6)
    counts = sampling(logits.expand(4000, 4)).bincount(minlength=4).numpy()
    assert counts / 4000 == pytest.approx(expected, abs=0.03)
    assert not counts[expected == 0].any()


@pytest.mark.parametrize("options", [{"temperature": -1}, {"top_k": 0}, {"top_p": 0}, {"top_p": 1.5}])
def test_impossible_sampling_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        models.Sampling(**options)


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_k": 1}])
def test_nan_logits_are_not_sampled_from(options):
    with pytest.raises(RuntimeError, match="nan"):
        models.Sampling(**options)(rushlight.tensor([[0, np.nan, 1]])).tolist()


def translator(attention="additive", kind=nn.LSTM, **options):
    model = models.Seq2Seq(kind(3, 4, bidirectional=True), 5, 3, attention=attention, end=END, **options)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.8)  # so that each choice depends on those before it
    return model


def every_output(longest):
    """Each sequence that ends, and each that is cut off."""
    bodies = [body for size in range(longest + 1) for body in itertools.product([0, 2], repeat=size)]
    return [[*body, END][:longest] for body in bodies]


@pytest.mark.parametrize(("attention", "length_penalty"), [(None, 0), ("dot", 1), ("general", 0.7), ("additive", 2)])
def test_a_wide_beam_finds_what_exhaustive_search_finds(attention, length_penalty):
    model, outputs = translator(attention), every_output(4)
    options = {"max_length": 4, "beam_width": len(outputs), "length_penalty": length_penalty}
    found = model.decode(rushlight.tensor(SOURCE), SOURCE_LENGTHS, **options)
    targets, lengths = nn.utils.rnn.pad_sequence([*map(rushlight.tensor, outputs)], True), [*map(len, outputs)]
    for row, length in enumerate(SOURCE_LENGTHS):
        logits = model(rushlight.tensor([SOURCE[row]] * len(outputs)), targets, [length] * len(outputs))
        gains = to_numpy(logits.log_softmax(2).gather(2, targets[..., None]))
        scores = [each[:size].sum() / size**length_penalty for each, size in zip(gains, lengths)]
        assert found.tokens[row, : found.lengths[row]].tolist() == outputs[np.argmax(scores)]
        assert found.scores[row].item() == pytest.approx(max(scores), abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_a_full_beam_ranks_every_sequence(seed):
    table = rushlight.tensor(normal(3, 3, 3, seed=seed)).log_softmax(2)  # by the last two tokens
    outputs, start, gains = every_output(3), rushlight.tensor([0, 2]), table.numpy()

    def step(tokens, state):
        return table[state[0], tokens], (tokens,)

    found = models.beam_search(step, (start,), start, end=END, width=len(outputs) + 2, max_length=3)
    for first, (tokens, lengths, scores) in zip([0, 2], zip(*to_numpy(found))):
        paths = [[first, first, *output] for output in outputs]
        ranked = sorted(((gains[path[:-2], path[1:-1], path[2:]].sum(), path[2:]) for path in paths), reverse=True)
        assert [row[:size].tolist() for row, size in zip(tokens, lengths)][:-2] == [path for _, path in ranked]
        assert scores == pytest.approx([*(score for score, _ in ranked), -np.inf, -np.inf], abs=1e-5)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_greedy_search_takes_the_likeliest_token_at_each_step(kind):
    model, source = translator(kind=kind, dropout=0.5), rushlight.tensor(SOURCE)
    nn.init.constant_(model.fc.bias[END], -2)
    found = model.decode(source, SOURCE_LENGTHS, max_length=5)
    logits, weights = model.eval()(source, found.tokens, SOURCE_LENGTHS, found.lengths, return_attention=True)
    within = rushlight.arange(found.tokens.shape[1]) < found.lengths[:, None]
    assert found.lengths.max() > 1
    assert_same(found.tokens, logits.argmax(2).where(within, END))
    assert_close(found.attention, weights)
    assert_close(weights.sum(2), within.float())
    assert not weights[1, :, 1:].any()


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_teacher_forcing_ignores_padding_on_both_sides(attention):
    model, seen = models.Seq2Seq(nn.GRU(3, 4, bidirectional=True), None, 5, attention=attention), []
    source, target, target_lengths = normal(3, 6, 3), np.random.default_rng(0).integers(5, size=(3, 5)), [2, 3, 1]
    dirty = source.copy(), target.copy()
    dirty[0][np.arange(6) >= np.array(SOURCE_LENGTHS)[:, None]] = np.nan
    dirty[1][np.arange(5) >= np.array(target_lengths)[:, None]] = -100
    for arrays in (source[:, :4], target[:, :3]), dirty:
        y = model(*map(rushlight.tensor, arrays), SOURCE_LENGTHS, target_lengths)[:, :3]
        seen.append([y, *rushlight.autograd.grad(y, list(model.parameters()), rushlight.tensor(normal(3, 3, 5)))])
    assert_close(*seen)
    assert_close(y[:1, :2], model(rushlight.tensor(source[:1, :3]), rushlight.tensor(target[:1, :2])))


def test_the_decoders_gradients_match_finite_differences():
    model = models.Seq2Seq(nn.LSTM(2, 3), None, 4).double()
    source, target = rushlight.tensor(normal(2, 3, 2, dtype=float), requires_grad=True), rushlight.randint(4, (2, 3))
    assert rushlight.autograd.gradcheck(lambda x: model(x, target, [3, 2], [2, 3]), source)


def test_bad_requests_are_named():
    model, source = translator(None), rushlight.tensor(SOURCE)
    with pytest.raises(ValueError, match="attention=None"):
        model(source, source % 3, return_attention=True)
    with pytest.raises(ValueError, match=r"\(3, steps\)"):
        model(source, source[:2] % 3)
    with pytest.raises(ValueError, match="beam_width"):
        model.decode(source, max_length=3, beam_width=0)
    nn.init.constant_(model.fc.bias, np.nan)
    with pytest.raises(ValueError, match="NaN"):
        model.decode(source, max_length=3)
