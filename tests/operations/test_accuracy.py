"""The elementary functions, in units in the last place, from the smallest normal numbers to the largest."""

import math
from decimal import Decimal, getcontext

import numpy as np
import pytest

import rushlight

getcontext().prec = 40


def _sigmoid(x):
    return float(1 / (1 + (-Decimal(max(x, -1000))).exp()))


# name: the reference, the largest |x| to try, and the error allowed. The references are themselves within 1 ulp.
FUNCTIONS = {
    "exp": (np.exp, math.inf, 2),
    "expm1": (np.expm1, math.inf, 3),
    "log": (np.log, math.inf, 3),
    "log1p": (np.log1p, math.inf, 3),
    "tanh": (np.tanh, math.inf, 4),
    "sigmoid": (np.vectorize(_sigmoid), math.inf, 4),
    "erf": (np.vectorize(math.erf), math.inf, 4),
    "sin": (np.sin, 1e9, 3),
    "cos": (np.cos, 1e9, 3),
    "atan": (np.arctan, math.inf, 4),
}
both_types = pytest.mark.parametrize("dtype", ["float32", "float64"])


def points(dtype, largest):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    every_size = np.exp(rng.uniform(math.log(info.tiny * 8), math.log(min(info.max / 2, largest)), 1500))
    near_one = 1 + np.exp(rng.uniform(-30, 0, 500)) * rng.choice([-1, 1], 500)
    overflow = math.log(info.max) + rng.uniform(-3, 1, 300)
    sizes = [
        every_size,
        near_one,
        overflow,
        rng.uniform(0, 6, 2000),
        rng.uniform(0, 100, 500),
        np.arange(99) * np.pi / 2,
    ]
    return np.concatenate([sign * part for part in sizes for sign in (1, -1)]).astype(dtype)


def assert_within(ulps, actual, exact, *inputs):
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        errors = np.abs(actual - exact) / np.spacing(np.abs(rounded))
    flushed = (np.abs(exact) < 4 * info.tiny) & (np.abs(actual) < 4 * info.tiny)
    errors[flushed | (actual == rounded) | (np.isnan(actual) & np.isnan(exact))] = 0
    worst = np.argmax(errors)  # NaN counts as the largest
    assert errors[worst] <= ulps, f"at {[each[worst] for each in inputs]}: {actual[worst]!r} for {exact[worst]!r}"


@both_types
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name, dtype):
    reference, largest, ulps = FUNCTIONS[name]
    x = np.append(points(dtype, largest), np.array([np.inf, -np.inf, np.nan], dtype))
    with np.errstate(all="ignore"):
        exact = reference(x.astype("float64")) if name != "sigmoid" else np.append(reference(x[:-1].tolist()), np.nan)
    assert_within(ulps, getattr(rushlight, name)(rushlight.tensor(x)).numpy(), exact, x)


@both_types
def test_pow(dtype):
    rng = np.random.default_rng(0)
    special = [0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.exp(rng.uniform(-8, 8, 4000)), -rng.uniform(0, 9, 500), np.repeat(special, len(special))])
    y = np.concatenate([rng.uniform(-10, 10, 4000), rng.integers(-9, 9, 500), np.tile(special, len(special))])
    x, y = x.astype(dtype), y.astype(dtype)
    with np.errstate(all="ignore"):
        exact = np.power(x.astype("float64"), y.astype("float64"))
    assert_within(4, rushlight.pow(rushlight.tensor(x), rushlight.tensor(y)).numpy(), exact, x, y)


@both_types
def test_whole_powers_are_exact(dtype):
    bases, exponents = np.arange(1, 11, dtype=dtype)[:, None], np.arange(8, dtype=dtype)
    assert (rushlight.tensor(bases) ** rushlight.tensor(exponents)).tolist() == (bases**exponents).tolist()


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_of_huge_numbers_stay_bounded(name):
    x = rushlight.tensor(np.logspace(9, 38, 200), dtype=rushlight.float32)
    assert getattr(rushlight, name)(x).abs().max().item() <= 1


def test_long_sums_do_not_drift():
    x = np.random.default_rng(0).uniform(1000, 1001, (2_000_000, 2)).astype("float32")
    tensor, exact = rushlight.tensor(x), x.astype("float64")
    assert tensor.sum().item() == pytest.approx(exact.sum(), rel=1e-6)
    assert tensor.mean(0).tolist() == pytest.approx(exact.mean(0), rel=1e-6)
    assert tensor.var(0).tolist() == pytest.approx(exact.var(0, ddof=1), rel=1e-4)


def test_a_small_variance_far_from_zero():
    x = (np.random.default_rng(0).standard_normal(1000) * 0.01 + 1e4).astype("float32")
    assert rushlight.tensor(x).var().item() == pytest.approx(x.astype("float64").var(ddof=1), rel=1e-5)
