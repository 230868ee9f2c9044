"""Elementary functions as branch-free arithmetic, for float32 and float64. LLVM's own would call scalar libm."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from rushlight.graph.dtypes import DType, float32, float64, int32, int64
from rushlight.graph.lanes import Lanes


class Format(NamedTuple):
    """A floating-point format, and the length of each series that reaches its precision."""

    integer: DType
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int
    sine_terms: int
    fitted_terms: int


FORMATS = {float32: Format(int32, 23, 127, 7, 5, 6, 9), float64: Format(int64, 52, 1023, 13, 11, 11, 20)}
LN2_HIGH = 355 / 512  # few bits, so that its product with an exponent is exact
LN2_LOW = -2.1219444005469058e-4
PI_PARTS = math.pi, 1.2246467991473532e-16, -2.9947698097183397e-33  # each is what those before it leave of π
# erf(x) / x as a ratio of polynomials in x², with the least relative error (2e-8) up to where float32 rounds erf to 1.
# The ratio passes 1 before ERF_END.
ERF_TOP = 1.12837915, 0.190594265, 0.0527693692, 0.00377257269, 0.000284844166, 2.04602533e-06
ERF_BOTTOM = 1.0, 0.5022425, 0.114182935, 0.0149832434, 0.00116386346, 3.80477859e-05
ERF_END = 5


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    total = x.literal(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


@cache
def _interpolant(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """Coefficients over [-1, 1], by Newton's divided differences. They are exact: floats would lose five bits."""
    from fractions import Fraction  # slow to import, and seldom needed

    middle, radius = Fraction(high + low) / 2, Fraction(high - low) / 2
    samples = [float(middle + radius * math.cos(math.pi * (k + 0.5) / (degree + 1))) for k in range(degree + 1)]
    points = [(Fraction(sample) - middle) / radius for sample in samples]
    differences = [Fraction(function(sample)) for sample in samples]
    for order in range(1, degree + 1):
        for k in range(degree, order - 1, -1):
            differences[k] = (differences[k] - differences[k - 1]) / (points[k] - points[k - order])
    coefficients: list[Fraction] = []
    for point, difference in reversed(list(zip(points, differences))):
        coefficients = [up - point * same for up, same in zip([difference, *coefficients], [*coefficients, Fraction()])]
    return list(map(float, coefficients))


def fitted(x: Lanes, function: Callable[[float], float], low: float, high: float) -> Lanes:
    """A smooth function on [low, high], by interpolation at Chebyshev points."""
    coefficients = _interpolant(function, low, high, FORMATS[x.dtype].fitted_terms)
    return polynomial(x.fma(2 / (high - low), -(high + low) / (high - low)), coefficients)


def _exp_parts(x: Lanes, halved: bool) -> tuple[Lanes, Lanes]:
    """(e^r - 1, 2^n) where x = n ln 2 + r. `halved` gives 2^(n-1), which stays finite up to the overflow of e^x."""
    form = FORMATS[x.dtype]
    magic = 1.5 * 2.0**form.mantissa  # adding it leaves the nearest integer in the low bits
    shifted = x.fma(1 / math.log(2), magic)
    n = shifted - magic
    r = n.fma(-LN2_LOW, n.fma(-LN2_HIGH, x))
    series = polynomial(r, [1 / math.factorial(k) for k in range(2, form.exp_terms + 1)])
    scale = (shifted.reinterpret(form.integer) + (form.bias - halved)) << form.mantissa
    return (r * r).fma(series, r), scale.reinterpret(x.dtype)


def _exp_range(x: Lanes) -> Lanes:
    bias = FORMATS[x.dtype].bias
    return x.clamp((0.75 - bias) * math.log(2), (bias + 1.25) * math.log(2))


def exp(x: Lanes) -> Lanes:
    rest, half = _exp_parts(_exp_range(x), halved=True)
    return rest.fma(2, 2) * half


def expm1(x: Lanes) -> Lanes:
    rest, half = _exp_parts(_exp_range(x), halved=True)
    return (rest.fma(half, half - 0.5) * 2).unless(abs(x) < 0.25, rest)


def tanh(x: Lanes) -> Lanes:
    size = abs(x)
    rest, scale = _exp_parts(size.unless(size > 20, 20) * 2, halved=False)
    grown = rest.fma(scale, scale - 1)
    return (grown / (grown + 2)).compute("copysign", x)


def sigmoid(x: Lanes) -> Lanes:
    # At the lower limit the result is a denormal number, which kernels flush to 0.
    rest, scale = _exp_parts(-x.clamp(-(FORMATS[x.dtype].bias + 0.25) * math.log(2), 40), halved=False)
    return 1 / rest.fma(scale, scale + 1)


def _log_parts(x: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """(e, m, s, rest) where x = 2^e m with m in [√½, √2), s = (m - 1) / (m + 1), and log m = 2 atanh s = 2s + rest."""
    form = FORMATS[x.dtype]
    root = x.literal(math.sqrt(0.5)).reinterpret(form.integer)
    moved = x.reinterpret(form.integer) + (x.literal(1).reinterpret(form.integer) - root)
    e = ((moved >> form.mantissa) - form.bias).cast(int32).cast(x.dtype)
    m = ((moved & (2**form.mantissa - 1)) + root).reinterpret(x.dtype)
    s = (m - 1) / (m + 1)
    return e, m, s, s * s * s * polynomial(s * s, [2 / (2 * k + 1) for k in range(1, form.log_terms)])


def log(x: Lanes) -> Lanes:
    e, _, s, rest = _log_parts(x)
    result = e.fma(LN2_HIGH, s.fma(2, e.fma(LN2_LOW, rest)))
    return result.unless(~(x < math.inf), x).unless(x < 0, math.nan).unless(x.equals(0), -math.inf)


def log1p(x: Lanes) -> Lanes:
    rounded = x + 1
    correction = (x - (rounded - 1)) / rounded
    return log(rounded) + correction.unless(correction.differs(correction), 0)


def _wide_power(x: Lanes, y: Lanes) -> Lanes:
    """x^y for x ≥ 0 in float64. The exponential magnifies the rounding of y log x, so that is carried in two parts."""
    e, m, s, rest = _log_parts(x)
    rounded_off = s.fma(-(m - 1), s.fma(-2, m - 1)) / (m + 1)
    first = e.fma(LN2_HIGH, s + s)
    second = e.fma(LN2_LOW, rounded_off.fma(2, rest))
    high = first + second
    low = (second - (high - first)) + ((s + s) - (first - e * LN2_HIGH))
    exponent = y * high.unless(~(x < math.inf) | x.equals(0), log(x))
    size = exp(exponent)
    refined = size.fma(y.fma(low, y.fma(high, -exponent)), size)
    return size.unless((size > 0) & (size < math.inf), refined)


def power(x: Lanes, y: Lanes) -> Lanes:
    wide = _wide_power(abs(x), y) if x.dtype is float64 else exp(y.cast(float64) * log(abs(x).cast(float64)))
    whole = y.compute("floor").equals(y)
    size = wide.unless(whole & (y > 0) & x.compute("floor").equals(x), wide.compute("rint")).cast(x.dtype)
    odd = whole & (y * 0.5).compute("floor").differs(y * 0.5)
    result = size.unless(odd, size.compute("copysign", x)).unless((x < 0) & (x > -math.inf) & ~whole, math.nan)
    return result.unless(y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf)), 1)


def _sine(x: Lanes, half_turns: float) -> Lanes:
    """sin(x + half_turns π), reduced to [-π/2, π/2] in float64."""
    wide = x.cast(float64)
    n = wide.fma(1 / math.pi, half_turns).compute("rint")
    turns = n - half_turns
    for part in PI_PARTS:
        wide = turns.fma(-part, wide)
    r = wide.clamp(-2, 2).cast(x.dtype)
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, FORMATS[x.dtype].sine_terms + 1)]
    sine = (r * r * r).fma(polynomial(r * r, terms), r)
    return sine.unless((n * 0.5).compute("floor").differs(n * 0.5), -sine)


def sin(x: Lanes) -> Lanes:
    return _sine(x, 0)


def cos(x: Lanes) -> Lanes:
    return _sine(x, 0.5)


def _atan_ratio(square: float) -> float:
    return math.atan(math.sqrt(square)) / math.sqrt(square)


def atan(x: Lanes) -> Lanes:
    size = abs(x)
    small = size.unless(size > 1, 1 / size)
    angle = small * fitted(small * small, _atan_ratio, 0, 1)
    return angle.unless(size > 1, math.pi / 2 - angle).compute("copysign", x)


def _erf_ratio(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _scaled_tail(t: float) -> float:
    return math.erfc(1 / t - 1) * math.exp((1 / t - 1) ** 2)


def erf(x: Lanes) -> Lanes:
    if x.dtype is float32:
        inside = x.clamp(-ERF_END, ERF_END)
        top, bottom = (polynomial(inside * inside, each) for each in (ERF_TOP, ERF_BOTTOM))
        return (inside * top / bottom).clamp(-1, 1)
    near = x * fitted(x * x, _erf_ratio, 0, 1)
    size = abs(x).clamp(1, 6)
    tail = exp(-size * size) * fitted(1 / (size + 1), _scaled_tail, 1 / 7, 1 / 2)
    return (1 - tail).compute("copysign", x).unless(abs(x) < 1, near)


def truncate(x: Lanes) -> Lanes:
    return abs(x).compute("floor").compute("copysign", x)


def _divisor(y: Lanes) -> Lanes:
    """Dividing by 0, or the lowest integer by -1, would trap."""
    return y.unless(y.equals(0) | y.equals(-1) if y.dtype.is_signed else y.equals(0), 1)


def quotient(x: Lanes, y: Lanes) -> Lanes:
    """Integer division, towards zero."""
    result = x / _divisor(y)
    return result.unless(y.equals(-1), -x) if y.dtype.is_signed else result


def fmod(x: Lanes, y: Lanes) -> Lanes:
    """The remainder with the sign of x. For floats it is exact while x / y is below 2^53."""
    if not x.dtype.is_floating_point:
        return x.compute("rem", _divisor(y))
    a, b = abs(x).cast(float64), abs(y).cast(float64)
    rest = (a / b).compute("floor").fma(-b, a)
    return rest.unless(rest < 0, rest + b).unless(a < b, a).cast(x.dtype).compute("copysign", x)


def maximum(x: Lanes, y: Lanes) -> Lanes:
    larger = (x > y).select(x, y)
    return larger.unless(x.differs(x), x) if x.dtype.is_floating_point else larger


def minimum(x: Lanes, y: Lanes) -> Lanes:
    smaller = (x < y).select(x, y)
    return smaller.unless(x.differs(x), x) if x.dtype.is_floating_point else smaller
