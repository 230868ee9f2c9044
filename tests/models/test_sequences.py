import numpy as np
import pytest

import rushlight
from rushlight import models, nn
from tests.nn.twins import normal
from tests.support import assert_close


def small_tcn(readout):
    return models.tcn(3, 2, width=8, depth=2, readout=readout)


def small_resnet():
    return models.resnet1d(3, 2, widths=(4, 6), kernel_size=3)


def test_a_bias_does_not_leak_through_padding():
    conv = models.MaskedConv1d(1, 1, 3, padding="same")
    for parameter in conv.parameters():
        nn.init.ones_(parameter)
    x, lengths = rushlight.tensor([[[1.0, 2, 0]]]), rushlight.tensor([2])
    assert conv(conv(x, lengths), lengths)[0, 0, :2].tolist() == [9, 9]


@pytest.mark.parametrize(
    "make",
    [small_resnet, lambda: small_resnet().eval(), lambda: small_tcn("last"), lambda: small_tcn("mean")],
    ids=["resnet training", "resnet evaluating", "tcn last", "tcn mean"],
)
def test_padding_changes_neither_results_nor_gradients(make):
    model, x, seen = make(), normal(3, 2, 12), []
    x[..., 7:] = np.nan
    for inputs in [x[..., :7]], [x, [7, 7, 7]]:
        y = model(*map(rushlight.tensor, inputs))
        seen.append([y, *rushlight.autograd.grad(y, list(model.parameters()), rushlight.tensor(normal(3, 3)))])
    assert_close(*seen)


def test_each_row_is_read_at_its_own_length():
    model, x = small_tcn("last"), rushlight.tensor(normal(3, 2, 12))
    last = model(x, rushlight.tensor([12, 1, 5]))
    model.readout = "steps"
    assert_close(last, model(x)[[0, 1, 2], :, [11, 0, 4]])


def test_a_tcn_step_sees_its_stated_past_and_no_future():
    x = rushlight.tensor(normal(3, 2, 20), requires_grad=True)
    small_tcn("steps")(x)[..., 15].sum().backward()
    assert np.flatnonzero(x.grad.numpy().any((0, 1))).tolist() == list(range(3, 16))


@pytest.mark.parametrize(("lengths", "message"), [([13, 1, 1], "13"), ([0, 1, 1], "got 0"), ([1, 1], r"\(2,\)")])
def test_impossible_lengths_are_refused(lengths, message):
    with pytest.raises(ValueError, match=message):
        small_tcn("last")(rushlight.zeros(3, 2, 12), rushlight.tensor(lengths)).tolist()


@pytest.mark.parametrize("make", [small_resnet, lambda: small_tcn("mean"), lambda: small_tcn("steps")])
def test_a_ragged_batch_ignores_the_amount_and_content_of_its_padding(make):
    model, lengths, seen = make(), rushlight.tensor([7, 1, 4]), []
    clean = normal(3, 2, 12)
    for x in clean[..., :7], np.where(np.arange(12) < lengths.numpy()[:, None, None], clean, np.nan):
        y = model(rushlight.tensor(x), lengths)[..., :7]
        seen.append([y, *rushlight.autograd.grad(y, list(model.parameters()), rushlight.tensor(normal(*y.shape)))])
    assert_close(*seen)


@pytest.mark.parametrize("make", [small_resnet, lambda: small_tcn("last"), lambda: small_tcn("mean")])
def test_lengths_may_be_a_list(make):
    model, x = make(), rushlight.tensor(normal(3, 2, 12))
    assert_close(model(x, [7, 1, 4]), model(x, rushlight.tensor([7, 1, 4])))
