import numpy as np
import pytest

import rushlight
from rushlight import models, nn
from tests.nn.twins import normal
from tests.support import assert_close, assert_same, to_numpy

LENGTHS = [2, 5, 1]


def encoder(batch_first=True):
    return nn.GRU(3, 5, batch_first=batch_first, bidirectional=True)


def language_model(**options):
    return models.LanguageModel(nn.LSTM(4, 6, 2, proj_size=4), 7, **options)


MODELS = {
    "last": lambda: models.SequenceClassifier(encoder(), 4),
    "mean": lambda: models.SequenceClassifier(encoder(False), 4, readout="mean"),
    "max": lambda: models.SequenceClassifier(encoder(), 4, readout="max", vocabulary=7),
    "tagger": lambda: models.Tagger(encoder(), 4, vocabulary=7),
    "forecaster": lambda: models.Forecaster(nn.LSTM(3, 5), 2),
    "language": lambda: language_model(tie_weights=True),
}


def scored(model, x, lengths=None):
    y = model(rushlight.tensor(x), lengths=lengths)
    return y[0] if isinstance(y, tuple) else y


@pytest.mark.parametrize("name", MODELS)
def test_neither_the_amount_nor_the_content_of_padding_matters(name):
    model, seen = MODELS[name](), []
    clean = normal(3, 8, 3) if model.embedding is None else np.random.default_rng(0).integers(7, size=(3, 8))
    dirty = clean.copy()
    dirty[np.arange(8) >= np.array(LENGTHS)[:, None]] = np.nan if model.embedding is None else -100
    for x in clean[:, :5], dirty:
        y = scored(model, x, LENGTHS)
        if name in ("tagger", "language"):
            assert not y[0, 2:].any()
            y = y[:, :5]
        seen.append([y, *rushlight.autograd.grad(y, list(model.parameters()), rushlight.tensor(normal(*y.shape)))])
    assert_close(*seen)
    alone = scored(model, clean[:1, :2])
    assert_close(seen[0][0][:1, : alone.shape[1]], alone)


def test_the_last_readout_takes_each_direction_at_its_own_end():
    model, x = models.SequenceClassifier(nn.LSTM(3, 5, 2, True, True, 0, True), 4), rushlight.tensor(normal(3, 5, 3))
    outputs = model.rnn(x)[0]
    assert_close(model(x), model.fc(rushlight.cat([outputs[:, -1, :5], outputs[:, 0, 5:]], 1)))


def test_a_forecast_covers_the_horizon():
    assert models.Forecaster(encoder(), 4, outputs=2)(rushlight.zeros(3, 5, 3)).shape == (3, 4, 2)


def test_tied_weights_are_one_parameter():
    assert len(list(language_model(tie_weights=True).parameters())) == len(list(language_model().parameters())) - 1


def test_streaming_gives_what_one_pass_gives():
    model, tokens, state, steps = language_model(), rushlight.randint(7, (3, 5)), None, []
    for column in tokens.T:
        logits, state = model.step(column, state)
        steps.append(logits)
    assert_close((rushlight.stack(steps, 1), state), model(tokens))


def test_greedy_generation_continues_each_prompt_without_dropout():
    model, prompt = language_model(dropout=0.5), rushlight.randint(7, (3, 5))
    for name, parameter in model.named_parameters():
        nn.init.normal_(parameter, std=0.1 if "bias" in name else 1)
    written = model.generate(prompt, 6, LENGTHS, temperature=0)
    assert model.dropout.training
    assert len(written.unique()) > 2
    whole = nn.utils.rnn.pad_sequence([rushlight.cat([p[:n], w]) for p, n, w in zip(prompt, LENGTHS, written)], True)
    choices = to_numpy(model.eval()(whole)[0].argmax(2))
    assert_same(written, np.stack([row[n - 1 : n + 5] for row, n in zip(choices, LENGTHS)]))


def test_sampling_repeats_with_a_generator_and_leaves_gradients_on():
    model, prompt = language_model(), rushlight.zeros(3, 5, dtype=rushlight.long)
    first, second, third = (
        model.generate(prompt, 8, top_k=5, generator=rushlight.Generator().manual_seed(seed)).tolist()
        for seed in (1, 1, 2)
    )
    assert first == second != third
    stream = model.stream(prompt)
    next(stream), next(stream)
    assert rushlight.is_grad_enabled()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: models.LanguageModel(encoder(), 7), ValueError, "backward direction reads"),
        (lambda: models.LanguageModel(nn.GRU(3, 5), 7, tie_weights=True), ValueError, "5 from 3"),
        (lambda: models.Tagger(nn.GRUCell(3, 5), 7), TypeError, "GRUCell"),
        (lambda: models.SequenceClassifier(encoder(), 7, readout="first"), ValueError, "first"),
        (lambda: models.Tagger(encoder(), 7)(rushlight.zeros(5, 3)), ValueError, r"\(batch, time, 3\)"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()
