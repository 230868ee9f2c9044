"""Layers become the operators that runtimes optimise, and keep their results at other sizes."""

import math

import pytest

import rushlight
from rushlight import nn
from rushlight.nn import functional as F
from tests.interop.onnx.running import exported, floats, unsettled

OVER_TIME = [
    (lambda: nn.Conv1d(4, 6, 3, 2, 2, 2, groups=2), {"Conv"}),
    (lambda: nn.Conv1d(4, 6, 4, padding="same"), {"Conv"}),
    (lambda: nn.Conv1d(4, 6, 3, 2, "same"), {"Conv"}),
    (lambda: nn.Conv1d(4, 6, 3, 3, "same", 2), None),
    (lambda: nn.Conv1d(4, 6, 2, 5, "same"), None),
    (lambda: nn.Conv1d(4, 6, 3, padding=2, padding_mode="reflect"), None),
    (lambda: nn.Conv1d(4, 6, 3, padding=1, padding_mode="circular"), None),
    (lambda: nn.Conv1d(4, 6, 3, padding=2, padding_mode="replicate"), None),
    (lambda: nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, groups=2), {"ConvTranspose"}),
    (lambda: nn.ConvTranspose1d(4, 6, 3, 1, 0, 1, dilation=2), None),
    (lambda: nn.MaxPool1d(3, 2, 1, 2), {"MaxPool"}),
    (lambda: nn.MaxPool1d(3, 2, ceil_mode=True), None),
    (lambda: nn.MaxPool1d(2, return_indices=True), None),
    (lambda: nn.AvgPool1d(3, 2, 1), {"AveragePool"}),
    (lambda: nn.AvgPool1d(3, 2, 1, count_include_pad=False), {"AveragePool"}),
    (lambda: nn.AdaptiveMaxPool1d(1), {"GlobalMaxPool"}),
    (lambda: nn.AdaptiveAvgPool1d(1), {"ReduceMean"}),
    (lambda: nn.BatchNorm1d(4), {"BatchNormalization"}),
    (lambda: nn.BatchNorm1d(4, 0.1, affine=False), {"BatchNormalization"}),
    (lambda: nn.GroupNorm(2, 4), None),
    (lambda: nn.InstanceNorm1d(4, affine=True), None),
    (lambda: nn.LocalResponseNorm(3, 0.5), None),
    (lambda: nn.Upsample(scale_factor=2), None),
    (lambda: nn.utils.weight_norm(nn.Conv1d(4, 2, 1)), {"Conv"}),
    (lambda: nn.PReLU(4), {"PRelu"}),
]


@pytest.mark.parametrize(("make", "operators"), OVER_TIME)
def test_layers_over_time(make, operators):
    layer = unsettled(make())
    result = exported(layer, floats(1, 4, 12))
    assert operators is None or set(result.operators) == operators
    for steps in (16, 20, 23):
        result.agrees(layer, floats(3, 4, steps))


OVER_FEATURES = [
    (lambda: nn.Linear(5, 3), {"MatMul", "Add"}),
    (lambda: nn.LayerNorm(5), {"LayerNormalization"}),
    (lambda: nn.LayerNorm(5, 0.5, False), {"LayerNormalization"}),
    (lambda: nn.RMSNorm(5), None),
    (lambda: nn.Sequential(nn.Linear(5, 3), nn.Softmax(-1)), {"MatMul", "Add", "Softmax"}),
    (lambda: nn.LogSoftmax(1), {"LogSoftmax"}),
    (lambda: nn.LeakyReLU(0.2), {"LeakyRelu"}),
    (lambda: nn.ELU(0.7), {"Elu"}),
    (nn.SELU, {"Selu"}),
    (nn.ReLU6, {"Clip"}),
    (nn.Hardswish, {"HardSigmoid", "Mul"}),
    (nn.SiLU, {"Sigmoid", "Mul"}),
    (nn.GELU, {"Div", "Erf", "Add", "Mul"}),
    (lambda: nn.Sequential(nn.GELU("tanh"), nn.CELU(2), nn.Mish(), nn.Softplus(), nn.LogSigmoid()), None),
]


@pytest.mark.parametrize(("make", "operators"), OVER_FEATURES)
def test_layers_over_features(make, operators):
    layer = unsettled(make())
    result = exported(layer, floats(2, 3, 5), dynamic_axes={"input": [0, 1]}, input_names=["input"])
    assert operators is None or set(result.operators) == operators
    result.agrees(layer, 4 * floats(3, 7, 5))


IMAGES = [
    lambda x: F.avg_pool2d(x, (2, 3), (1, 2), 1, divisor_override=5),
    lambda x: F.max_pool2d(x[0], 2),
    lambda x: F.adaptive_avg_pool2d(x, (4, 5)),
    lambda x: F.adaptive_max_pool2d(x, (4, 5)),
    lambda x: F.interpolate(x, (9, 4), mode="bilinear"),
    lambda x: F.pixel_shuffle(x, 2),
    lambda x: F.fold(F.unfold(x, (2, 3), padding=1, stride=2), x.shape[2:], (2, 3), padding=1, stride=2),
    lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape),
    lambda x: F.avg_pool2d(x, 3, 3, 1, ceil_mode=True),
    lambda x: F.pad(x, (1, -2, 0, 3), value=2.5),
]


@pytest.mark.parametrize("function", IMAGES)
def test_functions_of_images(function):
    exported(function, floats(1, 4, 6, 7)).agrees(function, floats(3, 4, 6, 7))


def test_sides_that_must_be_even_are_free_on_request():
    up = nn.ConvTranspose2d(1, 1, 2, 2)

    def skip(x):
        return x + up(F.max_pool2d(x, 2))

    exported(skip, floats(1, 1, 8, 8), dynamic_axes={"x": [0, 2, 3]}).agrees(skip, floats(2, 1, 6, 14))


def test_an_embedding_is_one_lookup():
    layer, tokens = nn.Embedding(5, 2, padding_idx=0), rushlight.tensor([[0, 4, 2], [1, 0, 3]])
    result = exported(layer, tokens[:1, :2])
    assert result.operators == {"Gather": 1}
    result.agrees(layer, tokens)


def test_attention_gives_zeros_where_everything_is_masked():
    def attend(x, visible):
        heads = x.unflatten(2, (2, 3)).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads, visible[:, None, None], is_causal=True)

    result = exported(attend, floats(1, 4, 6), floats(1, 4) > 0)
    assert (result.operators["Softmax"], result.operators["MatMul"]) == (1, 2)
    assert result.inputs == {"x": ["batch", "time", 6], "visible": ["batch", "time"]}
    result.agrees(attend, floats(3, 5, 6), floats(3, 5) > rushlight.tensor([[-math.inf], [0], [math.inf]]))


def test_clamping_keeps_infinity_and_nan():
    def clamped(x):
        return x.clamp(min=0), x.clamp(-1, 1), x.log1p(), x.expm1()

    exported(clamped, floats(3)).agrees(clamped, rushlight.tensor([math.inf, -math.inf, math.nan, 0.5, -1]))


def test_a_transformer_layer_with_padding():
    layer = unsettled(nn.TransformerEncoderLayer(6, 2, 8, batch_first=True))

    def encode(x, counts):
        return layer(x, src_key_padding_mask=rushlight.arange(x.shape[1]) >= counts[:, None])

    exported(encode, floats(1, 4, 6), rushlight.tensor([4])).agrees(encode, floats(2, 7, 6), rushlight.tensor([3, 7]))
