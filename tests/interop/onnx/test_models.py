"""The zoo, at other batch sizes and lengths than the example's."""

import numpy as np
import pytest

import rushlight
from rushlight import models, nn
from rushlight.tasks import train
from tests.interop.onnx.running import Exported, exported, floats, integers, lengths, unsettled
from tests.tasks.rows import QUICK, write_rows
from tests.test_manual import examples, run_example


def test_lenet_is_its_layers_and_nothing_else():
    model = unsettled(models.lenet5())
    result = exported(model, floats(1, 1, 28, 28))
    assert result.operators == {"Conv": 2, "Relu": 4, "MaxPool": 2, "Flatten": 1, "Gemm": 3}
    assert result.inputs == {"x": ["batch", 1, 28, 28]}
    assert {each.name for each in result.proto.graph.initializer} == set(model.state_dict())
    result.agrees(model, floats(3, 1, 28, 28))


def test_a_resnet_takes_images_of_any_size():
    model = unsettled(models.cifar_resnet(8))
    result = exported(model, floats(2, 3, 16, 16))
    layers = {"Conv", "BatchNormalization", "Relu", "Add", "Slice", "Pad", "GlobalAveragePool", "Gemm"}
    assert set(result.operators) - {"Squeeze", "Flatten"} == layers
    assert result.inputs == {"x": ["batch", 3, "height", "width"]}
    result.agrees(model, floats(3, 3, 9, 14))


def test_blocks():
    blocks = models.InvertedResidual(8, 8, expansion=2), models.Bottleneck(8, 16, 2, groups=2, se_reduction=4)
    model = unsettled(nn.Sequential(*blocks))
    result = exported(model, floats(1, 8, 6, 6), dynamic_axes={"input": [0]})
    assert result.operators["Clip"] == 2
    result.agrees(model, 4 * floats(3, 8, 6, 6))


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("kind", ["resnet1d", "last", "mean", "steps"])
def test_convolutions_over_time(kind, ragged):
    model = models.ResNet1d(3, 2, widths=(4, 4, 6)) if kind == "resnet1d" else None
    model = unsettled(model or models.TCN(3, 2, width=4, depth=2, readout=kind))
    result = exported(model, *(floats(1, 2, 12), lengths(1, 12))[: 1 + ragged])
    assert result.inputs["x"] == ["batch", 2, "time"]
    result.agrees(model, *(floats(3, 2, 37), lengths(3, 37))[: 1 + ragged])


RECURRENT = {
    "last": lambda: models.SequenceClassifier(nn.LSTM(3, 4, 2, bidirectional=True), 2, vocabulary=9),
    "mean": lambda: models.SequenceClassifier(nn.GRU(3, 4), 2, vocabulary=9, readout="mean"),
    "max": lambda: models.SequenceClassifier(nn.RNN(3, 4, batch_first=True), 2, vocabulary=9, readout="max"),
    "tagger": lambda: models.Tagger(nn.GRU(3, 4, bidirectional=True), 2, vocabulary=9, dropout=0.5),
}


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("kind", RECURRENT)
def test_readers_of_tokens(kind, ragged):
    model = RECURRENT[kind]()
    result = exported(model, *(integers(9, 5, 5), lengths(5, 5))[: 1 + ragged])
    assert model.training
    assert result.inputs["x"] == ["batch", "time"]
    assert not {"Scan", "ScatterElements"} & set(result.operators)
    result.agrees(model.eval(), *(integers(9, 3, 11), lengths(3, 11))[: 1 + ragged])


def test_forecaster():
    model = models.Forecaster(nn.GRU(2, 4), horizon=3)
    exported(model, floats(1, 5, 2)).agrees(model, floats(3, 8, 2))


def test_a_language_model_carries_its_state():
    model = models.LanguageModel(nn.LSTM(4, 4), 9, tie_weights=True)
    result = exported(model, integers(9, 1, 1), (floats(1, 1, 4), floats(1, 1, 4)))
    assert result.inputs == {"tokens": ["batch", "time"], "state_0": [1, "batch", 4], "state_1": [1, "batch", 4]}
    result.agrees(model, integers(9, 3, 6), (floats(1, 3, 4), floats(1, 3, 4)))


@pytest.mark.parametrize(("layer", "attention"), [(nn.LSTM, "additive"), (nn.GRU, "dot"), (nn.RNN, None)])
def test_seq2seq_with_teacher_forcing_and_step_by_step(layer, attention, tmp_path):
    model = models.Seq2Seq(layer(3, 4, bidirectional=True), 9, 7, attention=attention)
    source, target, counts = integers(9, 3, 8), integers(7, 3, 5), lengths(3, 8)
    whole = exported(model, integers(9, 2, 4), integers(7, 2, 4), lengths(2, 4), lengths(2, 4))
    whole.agrees(model, source, target, counts, lengths(3, 5))

    encoder, decoder = map(Exported, rushlight.onnx.export_seq2seq(model, tmp_path / "model.onnx"))
    assert "Scan" not in encoder.operators + decoder.operators
    expected, given = model(source, target, counts).detach().numpy(), encoder(source.numpy(), counts.numpy())
    for step in range(5):
        results = decoder(**given)
        np.testing.assert_allclose(results["logits"], expected[:, step], atol=1e-5)
        given |= {name[5:]: value for name, value in results.items() if name.startswith("next_")}
        given["tokens"] = target.numpy()[:, step].copy()


def test_the_manuals_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(write_rows("rows.csv"), "runs/first", **QUICK)
    names = run_example("\n".join(examples("docs/onnx.md")))
    assert names["logits"].shape == (4, 3) and names["classes"] == ["no", "yes"]
    assert [names["written"]] == names["model"].decode(rushlight.tensor([[5, 9, 12]]), max_length=10).tokens.tolist()
