"""Elementwise arithmetic, with broadcasting and type promotion."""

from __future__ import annotations

import builtins

from rushlight.core.functions.arguments import check_floating, check_same_type, expect_tensor, operation
from rushlight.core.functions.comparison import isnan, where
from rushlight.core.functions.creation import ones_like
from rushlight.core.functions.promotion import (
    Operand,
    binary,
    cast,
    converted,
    floating,
    floating_type,
    number_type,
    pair,
    plain_number,
    result_type,
    stored,
)
from rushlight.core.fused import fused
from rushlight.core.tensor import Tensor, record, wrap
from rushlight.graph import elementwise as ops
from rushlight.graph.dtypes import DType, bool_
from rushlight.graph.node import Number, Op

_ZERO_DIVISOR = ops.Failure(RuntimeError, "ZeroDivisionError: an integer was divided by {}.")


def _as_tensor(operand: Operand, dtype: DType) -> Tensor:
    value = converted(operand, dtype)
    return value if isinstance(value, Tensor) else wrap(value)


def _scaled(other: Operand, alpha: Operand, dtype: DType) -> Operand:
    if not isinstance(alpha, Tensor) and number_type(alpha).is_floating_point and not dtype.is_floating_point:
        raise RuntimeError(f"Tensors of {dtype} cannot be scaled by the floating-point number {alpha}.")
    return record(ops.AND if dtype is bool_ else ops.MUL, (converted(other, dtype), converted(alpha, dtype)))


def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """input + alpha * other."""
    if type(alpha) is int and alpha == 1:
        return record(ops.ADD, pair(input, other))
    dtype = result_type(input, other)
    return record(ops.ADD, (converted(input, dtype), converted(_scaled(other, alpha, dtype), dtype)))


def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """input - alpha * other."""
    for operand in input, other:
        if isinstance(operand, Tensor) and operand.dtype is bool_:
            raise RuntimeError("A bool tensor cannot be subtracted. Use ~mask to invert it, ^ to compare, or .float().")
    if type(alpha) is int and alpha == 1:
        return record(ops.SUB, pair(input, other))
    return add(input, other, alpha=-alpha)


def mul(input: Operand, other: Operand) -> Tensor:
    args = pair(input, other)
    return record(ops.AND if args[0].dtype is bool_ else ops.MUL, args)


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """True division, or with `rounding_mode` "trunc" or "floor" a whole quotient."""
    if rounding_mode is None:
        if isinstance(input, Tensor) and input.dtype.is_floating_point:
            return record(ops.DIV, pair(input, other))
        dtype = floating_type(result_type(input, other))
        return record(ops.DIV, (converted(input, dtype), converted(other, dtype)))
    if rounding_mode not in ("trunc", "floor"):
        raise RuntimeError(f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}.")
    x, y = _dividend_and_divisor(input, other)
    if rounding_mode == "floor":
        return _floor_quotient(x, y)
    return record(ops.TRUNC, (x / y,)) if x.dtype.is_floating_point else record(ops.QUOTIENT, (x, y))


def _dividend_and_divisor(input: Operand, other: Operand) -> tuple[Tensor, Tensor]:
    dtype = result_type(input, other)
    if dtype is bool_:
        raise RuntimeError("Quotients and remainders of bool tensors are not defined. Call .long() first.")
    x, y = _as_tensor(input, dtype), _as_tensor(other, dtype)
    if not dtype.is_floating_point:
        if not isinstance(other, Tensor) and other == 0:
            raise RuntimeError(_ZERO_DIVISOR.message.format(0))
        y = record(ops.CHECK, (y != 0, y), _ZERO_DIVISOR)
    return x, y


def _overshoots(rest: Tensor, y: Tensor) -> Tensor:
    """Where division towards zero gave one more than division towards minus infinity."""
    return (rest != 0) & ((rest < 0) ^ (y < 0))


@fused
def _floor_quotient(x: Tensor, y: Tensor) -> Tensor:
    rest = record(ops.FMOD, (x, y))
    excess = cast(_overshoots(rest, y), x.dtype)
    if not x.dtype.is_floating_point:
        return record(ops.QUOTIENT, (x, y)) - excess
    # floor(x / y) would be one too high where the quotient rounds up to a whole number, as 1 / 0.1 does.
    return record(ops.ROUND, (where(y == 0, x / y, (x - rest) / y - excess),))


@fused
def _remainder(x: Tensor, y: Tensor) -> Tensor:
    rest = record(ops.FMOD, (x, y))
    return where(_overshoots(rest, y), rest + y, rest)


def floor_divide(input: Operand, other: Operand) -> Tensor:
    return div(input, other, rounding_mode="floor")


def remainder(input: Operand, other: Operand) -> Tensor:
    """The remainder with the sign of the divisor, as Python's %."""
    return _remainder(*_dividend_and_divisor(input, other))


def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder with the sign of the dividend."""
    return record(ops.FMOD, _dividend_and_divisor(input, other))


def _signed(op: Op, input: Tensor) -> Tensor:
    if expect_tensor(input).dtype is bool_:
        raise RuntimeError(f"{op.name}() of a bool tensor is not defined. Use ~mask to invert it, or call .float().")
    return record(op, (input,))


def neg(input: Tensor) -> Tensor:
    return _signed(ops.NEG, input)


def positive(input: Tensor) -> Tensor:
    return expect_tensor(input)


def abs(input: Tensor) -> Tensor:
    return _signed(ops.ABS if expect_tensor(input).dtype.is_signed else ops.IDENTITY, input)


@operation
def sign(input: Tensor) -> Tensor:
    return record(ops.IDENTITY if input.dtype is bool_ else ops.SIGN, (input,))


def relu(input: Tensor) -> Tensor:
    return _signed(ops.RELU, input)


def reciprocal(input: Tensor) -> Tensor:
    return div(1.0, floating(input))


def square(input: Tensor) -> Tensor:
    return pow(input, 2)


def pow(input: Operand, exponent: Operand) -> Tensor:
    dtype = result_type(input, exponent)
    if isinstance(input, Tensor) and not isinstance(exponent, Tensor):
        return _constant_power(cast(input, dtype), plain_number(exponent))
    if dtype.is_floating_point:
        return binary(ops.POW, input, exponent)
    if dtype is bool_:
        raise RuntimeError("Powers of bool tensors are not defined. Call .long() first.")
    return _integer_power(_as_tensor(input, dtype), _as_tensor(exponent, dtype))


def _constant_power(x: Tensor, exponent: Number) -> Tensor:
    if not x.dtype.is_floating_point:
        if exponent < 0:
            raise RuntimeError(f"Integers cannot be raised to the negative power {exponent}. Call .float() first.")
        return _repeated_product(x, int(exponent)) if exponent else ones_like(x)
    if exponent in (1, 2, 3, 4):
        return _repeated_product(x, int(exponent))
    if exponent == 0.5:
        return record(ops.SQRT, (x,))
    if exponent in (-0.5, -1, -2):
        return reciprocal(_constant_power(x, -exponent))
    return binary(ops.POW, x, exponent)


def _repeated_product(x: Tensor, count: int) -> Tensor:
    result = x
    for bit in f"{count:b}"[1:]:
        result = mul(result, result)
        if bit == "1":
            result = mul(result, x)
    return record(ops.IDENTITY, (x,)) if result is x else result


@fused
def _integer_power(x: Tensor, exponent: Tensor) -> Tensor:
    result, factor = ones_like(x), x
    for bit in range(8 * x.dtype.itemsize - x.dtype.is_signed):
        result = where((exponent & (1 << bit)) != 0, result * factor, result)
        factor = factor * factor
    return where((exponent < 0) & (abs(x) != 1), 0, result)


@operation
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """input + value * tensor1 * tensor2."""
    dtype = result_type(input, tensor1, tensor2)
    return cast(input, dtype) + mul(_scaled(tensor1, value, dtype), cast(tensor2, dtype))


@operation
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """input + value * tensor1 / tensor2."""
    if not result_type(tensor1, tensor2).is_floating_point:
        raise RuntimeError("addcdiv() does not divide integers. Call .float() on one of them first.")
    dtype = result_type(input, tensor1, tensor2)
    return cast(input, dtype) + div(_scaled(tensor1, value, dtype), cast(tensor2, dtype))


@operation
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """input + weight * (end - input), exact at both ends."""
    check_floating(input, "lerp")
    check_same_type(input, end, "lerp")
    gap = end - input
    if not isinstance(weight, Tensor):
        return input + gap * weight if -0.5 < weight < 0.5 else end - gap * (1 - weight)
    weight = cast(weight, input.dtype)
    return where(abs(weight) < 0.5, input + gap * weight, end - gap * (1 - weight))


def maximum(input: Tensor, other: Tensor) -> Tensor:
    args = pair(input, other)
    return record(ops.OR if args[0].dtype is bool_ else ops.MAXIMUM, args)


def minimum(input: Tensor, other: Tensor) -> Tensor:
    args = pair(input, other)
    return record(ops.AND if args[0].dtype is bool_ else ops.MINIMUM, args)


@operation
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit values to [min, max]. A value that lies on a bound keeps its gradient."""
    bounds = [(bound, is_upper) for is_upper, bound in enumerate((min, max)) if bound is not None]
    if not bounds:
        raise RuntimeError("clamp() needs at least one of min and max.")
    dtype = result_type(input, *(bound for bound, _ in bounds))
    result = cast(input, dtype)
    for bound, is_upper in bounds:
        limit = stored(bound, dtype)
        beyond = record(ops.LESS, (limit, result) if is_upper else (result, limit))
        if isinstance(bound, Tensor) or bound != bound:
            beyond = beyond | isnan(_as_tensor(bound, dtype))
        result = record(ops.WHERE, (beyond, limit, result))
    return result


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return clamp(input, min=min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return clamp(input, max=max)


def _whole(op: Op, input: Tensor) -> Tensor:
    return record(op if expect_tensor(input).dtype.is_floating_point else ops.IDENTITY, (input,))


def floor(input: Tensor) -> Tensor:
    return _whole(ops.FLOOR, input)


def ceil(input: Tensor) -> Tensor:
    return neg(floor(neg(input)))


def trunc(input: Tensor) -> Tensor:
    return _whole(ops.TRUNC, input)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """To the nearest multiple of 10 ** -decimals; halves go to the even one."""
    if not decimals:
        return _whole(ops.ROUND, input)
    check_floating(input, "round")
    scale = 10.0 ** builtins.abs(decimals)
    return round(input * scale) / scale if decimals > 0 else round(input / scale) * scale


@operation
def frac(input: Tensor) -> Tensor:
    check_floating(input, "frac")
    return input - trunc(input)
