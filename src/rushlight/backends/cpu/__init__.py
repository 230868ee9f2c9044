"""The CPU back end: kernels generated through LLVM, run by a pool of threads."""

from __future__ import annotations

import gc
import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from rushlight.backends.cpu.contraction import RULES as CONTRACTIONS
from rushlight.backends.cpu.convolution import RULES as CONVOLUTIONS
from rushlight.backends.cpu.executable import Executable
from rushlight.backends.cpu.pool import get_num_threads, set_num_threads
from rushlight.backends.cpu.target import named
from rushlight.compiler.plan import make_plan
from rushlight.compiler.request import Request

__all__ = ["Executable", "get_num_threads", "plan_for", "set_num_threads", "state", "use_target"]

RULES = CONTRACTIONS | CONVOLUTIONS
MAX_PLANS = 2048
MAX_WORDS = 2**24  # of all cached plans together


class _State:
    def __init__(self) -> None:
        self.target = os.environ.get("RUSHLIGHT_TARGET") or "host"
        self.plans: OrderedDict[tuple[str, Request], Executable] = OrderedDict()
        self.words = 0
        self.plans_made = 0


state = _State()


@contextmanager
def use_target(name: str) -> Iterator[None]:
    """Generate code for "host" or "avx2" inside the block."""
    named(name)
    before, state.target = state.target, name
    try:
        yield
    finally:
        state.target = before


def plan_for(request: Request) -> Executable:
    """The cached plan, or a new one. The caller holds the engine's lock."""
    key = state.target, request
    executable = state.plans.get(key)
    if executable is None:
        executable = state.plans[key] = _build(request)
        state.plans_made += 1
        state.words += len(executable.words)
        while len(state.plans) > 1 and (len(state.plans) > MAX_PLANS or state.words > MAX_WORDS):
            state.words -= len(state.plans.popitem(last=False)[1].words)
    return executable


def _build(request: Request) -> Executable:
    target, collecting = named(state.target), gc.isenabled()
    gc.disable()  # planning makes many objects and frees few, so collections would only walk them over and over
    try:
        return Executable(make_plan(request, target.machine, RULES), target)
    finally:
        if collecting:
            gc.enable()
