"""Values moved to the nearest that is allowed: one within bounds, or a whole number."""

from __future__ import annotations

from rushlight.core.functions.arguments import check_floating, expect_tensor, operation
from rushlight.core.functions.arithmetic import neg
from rushlight.core.functions.promotion import Operand, Passed, cast, result_type, stored
from rushlight.core.fused import fused
from rushlight.core.tensor import Tensor, record
from rushlight.graph import elementwise as ops
from rushlight.graph.node import Op


def _limited(x: Tensor, limit: Passed, is_upper: bool, may_be_nan: bool) -> Tensor:
    beyond = record(ops.LESS, (limit, x) if is_upper else (x, limit))
    if may_be_nan:
        beyond = record(ops.OR, (beyond, record(ops.NOT_EQUAL, (limit, limit))))
    return record(ops.WHERE, (beyond, limit, x))


@fused
def _clamp(x: Tensor, low: Passed, high: Passed, may_be_nan: bool) -> Tensor:
    return _limited(_limited(x, low, False, may_be_nan), high, True, may_be_nan)


def _may_be_nan(bound: Operand) -> bool:
    return isinstance(bound, Tensor) or bool(bound != bound)


@operation
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit values to [min, max]. A value that lies on a bound keeps its gradient."""
    if min is None or max is None:
        return _one_bound(input, max if min is None else min, min is None)
    dtype = result_type(input, min, max)
    low, high = stored(min, dtype), stored(max, dtype)
    return _clamp(cast(input, dtype), low, high, _may_be_nan(min) or _may_be_nan(max))


def _one_bound(input: Tensor, bound: Operand | None, is_upper: bool) -> Tensor:
    if bound is None:
        raise RuntimeError("clamp() needs at least one of min and max.")
    dtype = result_type(input, bound)
    return _limited(cast(input, dtype), stored(bound, dtype), is_upper, _may_be_nan(bound))


@operation
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return _one_bound(input, min, False)


@operation
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return _one_bound(input, max, True)


def _whole(op: Op, input: Tensor) -> Tensor:
    return record(op if expect_tensor(input).dtype.is_floating_point else ops.IDENTITY, (input,))


def floor(input: Tensor) -> Tensor:
    return _whole(ops.FLOOR, input)


@operation
@fused
def ceil(input: Tensor) -> Tensor:
    return neg(floor(neg(input)))


def trunc(input: Tensor) -> Tensor:
    return _whole(ops.TRUNC, input)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """To the nearest multiple of 10 ** -decimals; halves go to the even one."""
    if not decimals:
        return _whole(ops.ROUND, input)
    check_floating(input, "round")
    scale = 10.0 ** abs(decimals)
    return round(input * scale) / scale if decimals > 0 else round(input / scale) * scale


@operation
@fused
def frac(input: Tensor) -> Tensor:
    check_floating(input, "frac")
    return input - trunc(input.detach())
