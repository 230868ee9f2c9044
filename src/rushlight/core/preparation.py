"""What a plan makes of weights that seldom change: packed and transformed once, and shared between input shapes."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from rushlight.backends.cpu.memory import Buffer
from rushlight.graph.node import Node

if TYPE_CHECKING:
    from rushlight.backends.cpu.executable import Executable

MAX_PREPARATIONS = 8  # each holds a few times the memory of its weights


class Prepared:
    """Holding the weights' nodes keeps them from being overwritten in place, so the same nodes mean the same values."""

    __slots__ = ("__weakref__", "buffers", "weights")

    def __init__(self, weights: list[Node]) -> None:
        self.weights = weights
        self.buffers: list[Buffer] = []


_latest: dict[tuple[int, object], Prepared] = {}  # the only strong references, so that memory is bounded


def prepared(plan: Executable, owner: object, weights: list[Node], inputs: list[Buffer]) -> Prepared:
    """The further inputs that `plan` needs. `owner` tells apart the models that share a plan."""
    key = id(owner), plan.preparation and plan.preparation.fingerprint
    known = _latest.pop(key, None)
    if known is None or known.weights != weights:
        for stale in [each for each, old in _latest.items() if each[0] == key[0] and old.weights != weights]:
            del _latest[stale]
        while len(_latest) >= MAX_PREPARATIONS:
            del _latest[next(iter(_latest))]
        known = Prepared(weights)
        if plan.preparation is not None:
            plan.preparation.run(inputs, partial(known.buffers.__setitem__, slice(None)))
    _latest[key] = known
    return known
