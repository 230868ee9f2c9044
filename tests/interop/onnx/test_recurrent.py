import pytest

import rushlight
from rushlight import nn
from rushlight.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from tests.interop.onnx.running import exported, floats, integers, lengths

LAYERS = {
    "tanh": (nn.RNN, {}),
    "relu": (nn.RNN, {"nonlinearity": "relu"}),
    "lstm": (nn.LSTM, {}),
    "reset after": (nn.GRU, {}),
    "reset before": (nn.GRU, {"reset_after": False}),
}


def state_for(layer, batch):
    parts = [floats(len(layer.all_weights), batch, size) for size in layer._state_sizes()]
    return tuple(parts) if len(parts) > 1 else parts[0]


@pytest.mark.parametrize("kind", LAYERS)
def test_stacked_bidirectional_layers_with_a_state_and_lengths(kind):
    layer = LAYERS[kind][0](3, 4, num_layers=2, bidirectional=True, **LAYERS[kind][1])
    result = exported(layer, floats(4, 4, 3), state_for(layer, 4), lengths(4, 4))
    assert result.operators[type(layer).__name__] == 2
    assert result.inputs["input"] == ["time", "batch", 3]
    result.agrees(layer, floats(7, 3, 3), state_for(layer, 3), rushlight.tensor([2, 7, 1]))


@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_without_biases_is_one_node(kind):
    layer = LAYERS[kind][0](3, 4, bias=False, batch_first=True, **LAYERS[kind][1])
    result = exported(layer, floats(1, 1, 3))
    assert result.operators[type(layer).__name__] == 1
    assert set(result.operators) <= {type(layer).__name__, "Transpose", "Squeeze", "Unsqueeze"}
    result.agrees(layer, floats(3, 7, 3))


@pytest.mark.parametrize("options", [{"proj_size": 2}, {"dtype": rushlight.float64}], ids=str)
def test_what_the_native_node_lacks_becomes_a_scan(options):
    layer = nn.LSTM(3, 4, bidirectional=True, **options)
    dtype = layer.weight_ih_l0.dtype
    result = exported(layer, floats(4, 2, 3).to(dtype), None, [4, 2])
    assert result.operators["Scan"] == 2
    result.agrees(layer, floats(7, 3, 3).to(dtype), None, rushlight.tensor([2, 7, 1]))


class Packing(nn.Module):
    def __init__(self, whole):
        super().__init__()
        self.whole, self.rnn = whole, nn.GRU(3, 4, bidirectional=True)

    def forward(self, x, lengths, h):
        packed, h = self.rnn(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False), h)
        return *pad_packed_sequence(packed, True, -1.0, x.shape[1] if self.whole else None), h


def test_packed_sequences():
    model = Packing(whole=True)
    result = exported(model, floats(2, 5, 3), [5, 3], floats(2, 2, 4))
    assert result.operators["GRU"] == 1
    result.agrees(model, floats(4, 7, 3), rushlight.tensor([2, 6, 1, 6]), floats(2, 4, 4))


def test_padding_to_the_longest_follows_the_lengths():
    model = Packing(whole=False)
    result = exported(model, floats(2, 5, 3), [4, 3], floats(2, 2, 4))
    assert list(result.inputs) == ["x", "lengths", "h"]
    for counts in [2, 7, 1, 6], [2, 4, 1, 3], [1, 1, 1, 1]:
        result.agrees(model, floats(4, 7, 3), rushlight.tensor(counts), floats(2, 4, 4))


def repadded(x, lengths):
    return pad_packed_sequence(pack_padded_sequence(x, lengths, True, enforce_sorted=False), True)[0]


def test_later_sizes_follow_the_longest_too():
    def run(x, lengths):
        first = repadded(x, lengths)
        both = first * repadded(first + 1, lengths) + x[:, : first.shape[1]]
        return both.mean(1), both[:, -1], both.flatten(0, 1), both[:, :20], x.mean(1), repadded(x, lengths // 2 + 1)

    result = exported(run, floats(1, 3, 2), [3])
    for longest in 6, 25:
        result.agrees(run, floats(3, 30, 2), rushlight.tensor([2, longest, 1]))


def test_a_model_that_needs_a_full_batch_fails_aloud_without_one():
    def run(x, lengths):
        return repadded(x, lengths) + x

    with pytest.warns(UserWarning, match="total_length"):
        result = exported(run, floats(2, 5, 3), [5, 3])
    result.agrees(run, floats(3, 7, 3), rushlight.tensor([2, 7, 1]))
    with pytest.raises(Exception, match="total_length"):
        result(floats(3, 7, 3).numpy(), rushlight.tensor([2, 6, 1]).numpy())


@pytest.mark.parametrize("reverse", [False, True])
def test_a_users_own_cell(reverse):
    mix, table = nn.Linear(7, 4), floats(4)

    def run(x, tokens, counts):
        def step(state, inputs):
            h = mix(rushlight.cat([state[0], inputs[0]], 1)).sin() * table + inputs[1].unsqueeze(1) / len(x)
            return (h, state[1] + 1), (h, state[1], h)

        first = x.new_ones(x.shape[1], 4), x.new_zeros(x.shape[1])
        return rushlight.scan(step, first, (x, tokens), counts, reverse)

    result = exported(run, floats(5, 2, 3), integers(9, 5, 2), lengths(2, 5))
    assert result.operators["Scan"] == 1
    result.agrees(run, floats(7, 3, 3), integers(9, 7, 3), rushlight.tensor([0, 7, 3]))


def test_a_step_that_ignores_its_input():
    def run(x):
        return rushlight.scan(lambda h, _: (h * 0.5 + 1, h), x[0], x)

    exported(run, floats(5, 2)).agrees(run, floats(3, 4))


def test_a_built_in_cell_in_a_scan_is_native_and_a_changed_one_is_not():
    cell = nn.GRUCell(3, 4)

    def run(x, change):
        def step(h, x):
            h = change(cell(x, h))
            return h, h

        return rushlight.scan(step, x.new_ones(x.shape[1], 4), x, reverse=True)

    for change, operator in (lambda h: h, "GRU"), (rushlight.relu, "Scan"):
        result = exported(run, floats(5, 2, 3), change)
        assert result.operators[operator] == 1
        result.agrees(run, floats(7, 3, 3), change)
