"""What a plan makes of weights that seldom change: packed and transformed once, and shared between input shapes."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from rushlight.backends.cpu.memory import Buffer
from rushlight.core.storage import Storage
from rushlight.graph.node import Node

if TYPE_CHECKING:
    from rushlight.backends.cpu.executable import Executable

MAX_PREPARATIONS = 8  # for one model; each holds a few times the memory of its weights


class Prepared:
    """Holding the weights' nodes keeps them from being overwritten in place, so the same nodes mean the same values."""

    __slots__ = ("__weakref__", "buffers", "plan", "weights")

    def __init__(self, weights: list[Node], plan: Executable | None) -> None:
        self.plan = plan  # its fingerprint holds addresses of code, which other kernels must not come to have
        self.weights = weights
        self.buffers: list[Buffer] = []


def _keep(known: Prepared, layouts: object, buffers: list[Buffer]) -> None:
    known.buffers = buffers


_NOTHING = Prepared([], None)
# The only strong references. They are filed under a model's first weight, so that they go when it does.
_latest: WeakKeyDictionary[Storage, dict[tuple[object, object], Prepared]] = WeakKeyDictionary()


def prepared(plan: Executable, storages: list[Storage], weights: list[Node], inputs: list[Buffer]) -> Prepared:
    """The further inputs that `plan` needs. `weights` are the nodes that the `storages` hold now."""
    if not storages:
        return _NOTHING
    latest = _latest.setdefault(storages[0], {})
    key = tuple(map(id, storages)), plan.preparation and plan.preparation.fingerprint
    known = latest.pop(key, None)
    if known is None or known.weights != weights:
        for stale in [each for each, old in latest.items() if each[0] == key[0] and old.weights != weights]:
            del latest[stale]
        while len(latest) >= MAX_PREPARATIONS:
            del latest[next(iter(latest))]
        known = Prepared(weights, plan.preparation)
        if plan.preparation is not None:
            plan.preparation.run(inputs, _keep, known)
    latest[key] = known
    return known
