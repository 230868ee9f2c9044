"""Axes, numbers that follow them, names, and refusals."""

import math
import sys
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rushlight
from rushlight import models, nn
from rushlight.nn import functional as F
from rushlight.onnx import ExportError, export, export_seq2seq
from tests.interop.onnx.running import exported, floats, unsettled

TABLE = rushlight.tensor(np.arange(24, dtype=np.float32).reshape(12, 2))
FOLLOWING = {
    "mean by hand": lambda x: x.sum(1) / x.shape[1],
    "all elements": lambda x: x.sum() * (1 / x.numel()),
    "root": lambda x: x * (3 / math.sqrt(x.shape[1])),
    "unbiased variance": lambda x: x.var(1).nan_to_num(),
    "last step": lambda x: x[:, -1],
    "middle step": lambda x: x[:, x.shape[1] // 2],
    "second half": lambda x: x[:, x.shape[1] // 2 :],
    "at most six": lambda x: x[:, :6].flatten(1) / min(x.shape[1], 6),
    "at most a thousand": lambda x: x[:, -1000:].sum(1),
    "merged and split": lambda x: x.reshape(-1, 2).tanh().reshape(len(x), -1, 2),
    "padded to fours": lambda x: F.pad(x, (0, 0, 0, -x.shape[1] % 4)).unflatten(1, (-1, 4)),
    "positions": lambda x: x + TABLE[: x.shape[1]] if x.shape[1] <= 12 else 1 / 0,
    "ramp": lambda x: x * rushlight.linspace(0, 1, x.shape[1])[:, None],
    "triangle": lambda x: rushlight.ones(x.shape[1], x.shape[1]).tril() @ x,
    "flipped": lambda x: x.flip(1).cumsum(1),
    "differences": lambda x: rushlight.cat([x[:, :1], x[:, 1:] - x[:, :-1]], 1),
}


@pytest.mark.parametrize("name", FOLLOWING)
def test_numbers_follow_the_sizes(name):
    function = FOLLOWING[name]
    result = exported(function, floats(1, 5, 2))
    for shape in (3, 9, 2), (1, 1, 2), *[(2, 1500, 2)] * name.startswith("at most"):
        result.agrees(function, floats(*shape))


bounds = st.none() | st.integers(-9, 9)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(bounds, bounds, st.integers(1, 3))
def test_any_slice_is_right_at_every_length(start, stop, step):
    result = exported(lambda x: x[start:stop:step], floats(6))
    for size in range(1, 25):
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(result(x)["output"], x[start:stop:step])


REFUSED = {
    "a loop in Python": (lambda x: sum(step * at for at, step in enumerate(x.unbind(1))), 1),
    "a branch on the length": (lambda x: x.relu() if x.shape[1] > 5000 else x.tanh(), 1),
    "a number that jumps": (lambda x: x * (2 if x.shape[1] > 300 else 3), 1),
    "a number without a rule": (lambda x: x * math.sin(x.shape[1]), 1),
    "a table from NumPy": (lambda x: x * rushlight.tensor(np.hanning(x.shape[1])).float(), 1),
    "a special batch of one": (lambda x: x * (0.3 if len(x) == 1 else 0.7), 0),
    "other steps for a batch of one": (lambda x: x if len(x) == 1 else x - x.mean(0), 0),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_one_graph_cannot_follow_is_refused_unless_that_axis_is_fixed(name, tmp_path):
    function, axis = REFUSED[name]
    (tmp_path / "old.onnx").write_text("old")
    with pytest.raises(ExportError, match=f"axis {axis} of 'x'.*dynamic_axes"):
        export(function, floats(1, 5), tmp_path / "old.onnx")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
    result = exported(function, floats(1, 5), dynamic_axes={"x": {1 - axis: "free"}})
    assert result.inputs["x"] == (["free", 5] if axis else [1, "free"])
    result.agrees(function, floats(3, 5) if axis else floats(1, 8))


def test_squeeze_keeps_the_batch():
    layer = nn.Linear(3, 1)
    result = exported(lambda x: layer(x).squeeze(), floats(1, 3))
    result.agrees(lambda x: layer(x).squeeze(), floats(4, 3))


def test_a_batch_that_the_model_fixes_is_pointed_out():
    with pytest.warns(UserWarning, match=r"Axis 0 of 'x' stays fixed.*\(4, 6\)"):
        assert exported(lambda x: x.view(4, 6), floats(4, 2, 3)).inputs == {"x": [4, 2, 3]}


def test_a_function_that_trains_its_normalisation_is_pointed_out():
    norm = nn.BatchNorm1d(3)
    with pytest.warns(UserWarning, match=r"call eval\(\)"):
        exported(lambda x: norm(x), floats(4, 3))


def test_equally_long_axes_are_tied_only_where_the_model_ties_them():
    result = exported(lambda a, b: a @ b, floats(4, 4), floats(4, 4))
    assert result.inputs["a"][1] == result.inputs["b"][0]
    assert len({*result.inputs["a"], *result.inputs["b"]}) == 3
    result.agrees(rushlight.matmul, floats(2, 3), floats(3, 5))


class Holding(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("total", rushlight.zeros(()))

    def forward(self, x):
        return self.function(self, x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda self, x: x.unique(), "operation unique, in Holding '1'"),
        (lambda self, x: x if x.sum() > 0 else -x, "operation \\w+, in Holding '1'.*test_exporting.py"),
        (lambda self, x: F.dropout(x), "Holding '1' draws random numbers"),
        (lambda self, x: x + self.total.add_(1), "changes 1.total"),
    ],
)
def test_what_cannot_be_exported_is_named_with_its_module(function, message, tmp_path):
    model = nn.Sequential(nn.Linear(3, 3), Holding(function))
    with pytest.raises(ExportError, match=message):
        export(model, floats(2, 3), tmp_path / "model.onnx")
    assert model.training
    assert model[1].total.item() == 0
    assert not list(tmp_path.iterdir())


def test_a_primitive_without_a_counterpart_is_named(tmp_path):
    conv = nn.Conv1d(2, 2, 2)

    def gradient(self, x):
        with rushlight.enable_grad():
            return rushlight.autograd.grad(conv(x).square().sum(), conv.weight)

    with pytest.raises(ExportError, match="convolve_to_weight, in Holding '0'"):
        export(nn.Sequential(Holding(gradient)), floats(2, 2, 3), tmp_path / "model.onnx")


def test_the_model_and_the_random_stream_are_left_alone():
    model = unsettled(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout())).train()
    model[0].eval()
    stream, mean = rushlight.get_rng_state().tolist(), model[1].running_mean.tolist()
    result = exported(rushlight.compile(model), floats(2, 3))
    assert [each.training for each in model.modules()] == [True, False, True, True]
    assert (rushlight.get_rng_state().tolist(), model[1].running_mean.tolist()) == (stream, mean)
    result.agrees(model.eval(), floats(5, 3))


class Pair(NamedTuple):
    low: object
    high: object


def test_names_and_metadata():
    def function(x, extras, scale=1.0):
        y = x * extras["gain"] * scale
        return {"x": x, "pair": Pair(y, y), "fixed": TABLE, "none": None}

    args = np.ones((2, 3), np.float32), {"gain": floats(3)}
    result = exported(function, *args, kwargs={"scale": 2.0}, metadata={"note": "größe"})
    assert list(result.inputs) == ["x", "extras_gain"]
    assert result.outputs == ["x_1", "pair_low", "pair_high", "fixed"]
    assert result.metadata == {"note": "größe"}
    result.agrees(lambda *args: function(*args, 2.0), floats(4, 3), {"gain": floats(3)})
    renamed = exported(function, *args, input_names=["a"], output_names=["b", "c"])
    assert [*renamed.inputs, *renamed.outputs] == ["a", "extras_gain", "b", "c", "pair_high", "fixed"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dynamic_axes": {"y": [0]}}, ValueError, "the inputs are"),
        ({"dynamic_axes": {"input": [2]}}, ValueError, r"has shape \(2, 3\)"),
        ({"dynamic_axes": {"input": {1: "features"}}}, ExportError, "'features' cannot be dynamic.*Linear"),
        ({"dynamic_axes": {"input": {0: "n", 1: "n"}}}, ValueError, "sizes 2 and 3"),
        ({"input_names": "x"}, TypeError, "a list of names"),
        ({"input_names": ["a", "b"]}, ValueError, "has 1 inputs"),
        ({"output_names": ["input"]}, ValueError, "names of their own"),
        ({"metadata": {"count": 3}}, TypeError, "strings"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        exported(nn.Linear(3, 1), floats(2, 3), **options)


def test_an_encoder_is_not_replaced_without_its_decoder(tmp_path):
    (tmp_path / "model.onnx").write_text("old")
    (tmp_path / "model.decoder.onnx").mkdir()
    with pytest.raises(OSError, match="decoder"):
        export_seq2seq(models.Seq2Seq(nn.RNN(2, 2), None, 3, attention=None), tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_text() == "old"


def test_without_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"pip install 'rushlight\[onnx\]'"):
        export(nn.ReLU(), floats(2), tmp_path / "model.onnx")
