"""What the benchmarks share: each contender in a process of its own, PyTorch's tuning, timing and tables.

PyTorch gets its best float32 set-up: fused AdamW, flushed denormals, a heap that keeps its pages, and the faster of
its layouts and of one or all threads. Rushlight gets its defaults.
"""

import argparse
import importlib
import math
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

KEEP_HEAP = {"MALLOC_MMAP_THRESHOLD_": "2000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
LEARNING_RATE = 1e-4
SPIN_SECONDS = 0.02  # both libraries' idle threads spin for less than this before they sleep


class Setup(NamedTuple):
    library: str
    compiled: bool = False
    one_thread: bool = False
    channels_last: bool = False

    def __str__(self) -> str:
        options = [name.replace("_", " ") for name in self._fields[1:] if getattr(self, name)]
        return ", ".join([self.library, *options])

    @property
    def modules(self) -> str:
        """The library that builds the models. JAX reads their structure from Rushlight's."""
        return "rushlight" if self.library == "jax" else self.library

    def tune(self) -> Any:
        """Set this process up, and return the library."""
        from rushlight import get_num_threads

        lib = importlib.import_module(self.modules)
        if self.library == "torch":
            lib.set_flush_denormal(True)  # before the workers start, for they inherit it
            lib.set_num_threads(1 if self.one_thread else get_num_threads())
        return lib

    def arranged(self, value: Any) -> Any:
        """A model or a batch of images, in this set-up's layout."""
        return value.to(memory_format=library().channels_last) if self.channels_last else value


PLAIN, COMPILED, TORCH = Setup("rushlight"), Setup("rushlight", compiled=True), Setup("torch")


def torch_setups(images: bool) -> list[Setup]:
    layouts = (False, True) if images else (False,)
    return [TORCH._replace(one_thread=one, channels_last=last) for one in (False, True) for last in layouts]


def library() -> Any:
    """The library that this process was started for."""
    return importlib.import_module(os.environ.get("BENCHMARK_LIBRARY", "rushlight"))


@contextmanager
def process(setup: Setup) -> Iterator[Callable[..., Any]]:
    """Start a process for the set-up's library. Gives `call(function, *args)`, which runs a function there."""
    variables = {"BENCHMARK_LIBRARY": setup.modules, **(KEEP_HEAP if setup.library != "rushlight" else {})}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        with mock.patch.dict(os.environ, variables):
            executor.submit(_start, setup).result()

        def call(function: Callable[..., Any], *args: Any) -> Any:
            time.sleep(SPIN_SECONDS)
            return executor.submit(function, *args).result()

        yield call


def _start(setup: Setup) -> None:
    lib = setup.tune()
    lib.optim.AdamW([lib.nn.Parameter(lib.zeros(1))])  # PyTorch imports much of itself here


def apart(function: Callable[..., Any], setup: Setup, *args: Any) -> Any:
    """The result of `function(setup, *args)` in a fresh process."""
    with process(setup) as call:
        return call(function, setup, *args)


@contextmanager
def empty_kernel_cache() -> Iterator[Path]:
    """Processes that start inside the block share a kernel cache that starts empty."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, RUSHLIGHT_CACHE=folder):
        yield Path(folder)


def seed_weights(model: Any, rng: np.random.Generator) -> None:
    """Give a model weights that are the same in every library."""
    state = model.state_dict()
    for name in sorted(name for name, _ in model.named_parameters()):
        shape = tuple(state[name].shape)
        if len(shape) > 1:
            values = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        else:
            values = name.endswith("weight") + 0.1 * rng.standard_normal(shape)
        state[name] = library().tensor(values.astype(np.float32))
    model.load_state_dict(state)


def adamw(setup: Setup, parameters: Any, lr: float = LEARNING_RATE) -> Any:
    return library().optim.AdamW(parameters, lr=lr, **({"fused": True} if setup.library == "torch" else {}))


def training_step(setup: Setup, model: Any) -> Callable[..., Any]:
    """A function of (classes, *inputs) that takes one step of AdamW, and returns the loss and the logits."""
    lib, optimizer = library(), adamw(setup, setup.arranged(model).parameters())

    def forward(y: Any, *inputs: Any) -> Any:
        logits = model(*inputs)
        return lib.nn.functional.cross_entropy(logits, y), logits

    if setup.compiled and setup.library == "torch":  # this compiles the backward pass too; AdamW is fused already
        lib._dynamo.config.recompile_limit = 64
        forward = lib.compile(forward, dynamic=False)

    def step(y: Any, *inputs: Any) -> Any:
        optimizer.zero_grad()
        loss, logits = forward(y, *inputs)
        loss.backward()
        optimizer.step()
        return loss, logits

    return lib.compile(step) if setup.compiled and setup.library == "rushlight" else step


def tensors(setup: Setup, batch: Any) -> list[Any]:
    """A workload's batch as the arguments of a training step."""
    inputs, y = batch
    return [library().tensor(y), *[setup.arranged(library().tensor(x)) for x in inputs]]


def timed(action: Callable[..., object], *args: Any) -> float:
    start = time.perf_counter()
    action(*args)
    return time.perf_counter() - start


def steady_seconds(action: Callable[[], object], budget: float, least: int = 2) -> float:
    """The median time of the calls that follow a first one, over `budget` seconds and at least `least` calls."""
    action()
    laps, end = [], time.perf_counter() + budget
    while len(laps) < least or time.perf_counter() < end:
        laps.append(timed(action))
    return statistics.median(laps)


def megabytes(peak: bool = False) -> float:
    """This process's resident memory, now or at its highest. NaN except on Linux."""
    try:
        status = Path("/proc/self/status").read_text()
    except OSError:
        return math.nan
    return int(re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[0]) / 1024


def command_line(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


class Table:
    """Prints its heading at once, and then each row as it comes. `columns` maps headings to number formats."""

    def __init__(self, first: str, width: int, columns: dict[str, str]) -> None:
        self.width, self.columns = width, columns
        print()
        self._line(first, list(columns), "")

    def row(self, label: object, *values: object, note: object = "") -> None:
        self._line(label, [format(*each) for each in zip(values, self.columns.values(), strict=True)], note)

    def _line(self, label: object, cells: list[str], note: object) -> None:
        padded = [cell.rjust(max(len(heading), 7)) for cell, heading in zip(cells, self.columns)]
        print("  ".join([str(label).ljust(self.width), *padded, str(note)]).rstrip(), flush=True)
