"""The CPU back end: kernels generated through LLVM, run by a pool of threads.

The compiler and LLVM load when the first plan is needed, which keeps `import rushlight` quick.
"""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rushlight.backends.cpu import sources
from rushlight.backends.cpu.threads import get_num_threads, set_num_threads
from rushlight.compiler.request import Request

if TYPE_CHECKING:
    from rushlight.backends.cpu.executable import Executable

__all__ = ["direct_convolutions", "get_num_threads", "plan_for", "set_num_threads", "sources", "state", "use_target"]

MAX_PLANS = 2048
MAX_WORDS = 2**24  # of all cached plans together


class _State:
    def __init__(self) -> None:
        self.target = os.environ.get("RUSHLIGHT_TARGET") or "host"
        self.direct = 0  # how many `direct_convolutions` blocks are open
        self.plans: OrderedDict[tuple[object, Request], Executable] = OrderedDict()
        self.words = 0
        self.plans_made = 0
        self.mode = self.target, True  # what a plan depends on beside its request: the target, and Winograd

    def change(self, target: str, direct: int) -> None:
        self.target, self.direct, self.mode = target, direct, (target, not direct)


state = _State()


@contextmanager
def use_target(name: str) -> Iterator[None]:
    """Generate code for "host" or "avx2" inside the block."""
    from rushlight.backends.cpu.target import named

    named(name)
    before = state.target
    state.change(name, state.direct)
    try:
        yield
    finally:
        state.change(before, state.direct)


@contextmanager
def direct_convolutions() -> Iterator[None]:
    """What is computed inside the block sums each convolution's products as they are written.

    Winograd's method spreads rounding error and NaN over a tile, which hides exact zeros and the origin of a NaN.
    """
    state.change(state.target, state.direct + 1)
    try:
        yield
    finally:
        state.change(state.target, state.direct - 1)


def plan_for(request: Request) -> Executable:
    """The cached plan, or a new one. The caller holds the engine's lock."""
    executable = state.plans.get((state.mode, request))
    if executable is not None:
        return executable
    from rushlight.backends.cpu.planning import generalise

    general = generalise(request)
    if general is None:
        return _make(request)
    return (state.plans.get((state.mode, general[0])) or _make(general[0])).given(general[1])


def _make(request: Request) -> Executable:
    from rushlight.backends.cpu.planning import build
    from rushlight.backends.cpu.target import named

    executable = state.plans[state.mode, request] = build(request, named(state.target), winograd=not state.direct)
    state.plans_made += 1
    state.words += len(executable.words)
    while len(state.plans) > 1 and (len(state.plans) > MAX_PLANS or state.words > MAX_WORDS):
        state.words -= len(state.plans.popitem(last=False)[1].words)
    return executable
