"""The variance, a primitive so that the compiler can take it in one pass, beside the mean."""

from __future__ import annotations

from math import prod

from rushlight.graph.node import ARGS, Saved, V
from rushlight.graph.views import SUM, Reduction


def count(x: V, axes: tuple[int, ...]) -> V:
    """How many elements a reduction over `axes` combines."""
    return x.literal(prod(map(x.shape.__getitem__, axes)))


def mean(x: V, axes: tuple[int, ...]) -> V:
    return SUM(x, attrs=axes) / count(x, axes)


class Variance(Reduction):
    """The mean squared distance from the mean, without Bessel's correction."""

    keeps = ARGS

    def derivative(self, saved: Saved, grad: V, index: int) -> V:
        x = saved.args[0]
        return (x - mean(x, saved.attrs)) * (grad * 2 / count(x, saved.attrs))


VARIANCE = Variance("variance")
