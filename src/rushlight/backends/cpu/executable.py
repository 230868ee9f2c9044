"""A plan in the form that the runner walks, and running it."""

from __future__ import annotations

import copy
import ctypes
import struct
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from math import prod

from rushlight.backends.cpu import runner
from rushlight.backends.cpu.encoding import encode
from rushlight.backends.cpu.loops import FAILED, FINISHED, FIRST_VALUE
from rushlight.backends.cpu.memory import Block, Buffer
from rushlight.backends.cpu.pool import pool
from rushlight.backends.cpu.solo import SoloChoice
from rushlight.backends.cpu.target import Target
from rushlight.compiler.arena import aligned
from rushlight.compiler.placement import ARENA, ERRORS, FIRST_INPUT, SCRATCH, Plan

RUNS_BEFORE_SHRINKING = 256


class _Arena:
    """The working memory that all plans share. It grows to the largest, and is let go when long oversized."""

    def __init__(self) -> None:
        self.block: Block | None = None
        self.oversized_runs = 0

    def address(self, size: int) -> int:
        block = self.block
        if block is not None and size <= block.size:
            self.oversized_runs = self.oversized_runs + 1 if size * 4 < block.size else 0
            if self.oversized_runs < RUNS_BEFORE_SHRINKING:
                return block.address
        del block
        self.block = None  # before the next is allocated
        self.block, self.oversized_runs = Block(size, reusable=False), 0
        return self.block.address


_arena = _Arena()


class Executable:
    """Call `run` with the engine's lock held."""

    def __init__(self, plan: Plan, target: Target) -> None:
        self.arena_bytes = aligned(plan.arena_bytes)
        self.scratch_bytes = aligned(plan.scratch_bytes)
        self.layouts = [(term.shape, term.dtype, term.strides) for term in plan.outputs]
        # For each output, the input whose memory it takes, or else its size.
        slots = [plan.places[term].slot - FIRST_INPUT for term in plan.outputs]
        self.homes = [(slot if slot < plan.inputs else None, term.bytes) for slot, term in zip(slots, plan.outputs)]
        words, self.checks, self.rows, self.code = encode(plan, target)
        self.words = (ctypes.c_int64 * len(words)).from_buffer_copy(struct.pack(f"{len(words)}q", *words))
        self.errors = (ctypes.c_int64 * (FIRST_VALUE + len(self.checks)))()
        self.table = (ctypes.c_int64 * (FIRST_INPUT + plan.inputs + sum(home is None for home, _ in self.homes)))()
        self.table[ERRORS] = ctypes.addressof(self.errors)
        self.address = ctypes.addressof(self.words)
        self.preparation = None if plan.preparation is None else Executable(plan.preparation, target)
        self.is_shared = any(task.parts > 1 or task.beside for task in plan.tasks)
        self.leading: list[Buffer] = []
        self.seconds = 0.0  # spent while profiling

    def given(self, integers: Sequence[int]) -> Executable:
        """The same plan, with its first inputs supplied."""
        bound, array = copy.copy(self), (ctypes.c_int64 * len(integers))(*integers)
        bound.leading = [Buffer(ctypes.addressof(array) + 8 * at, array) for at in range(len(integers))]
        return bound

    def bound(self, inputs: Sequence[Buffer], first: int) -> Bound:
        """For a plan that overwrites no input: it keeps these but for those from `first` on that each run is given."""
        return Bound(self, [*self.leading, *inputs], first + len(self.leading))

    @cached_property
    def fingerprint(self) -> bytes:
        """Equal for plans that do the same."""
        return bytes(self.words)

    def run(self, inputs: Sequence[Buffer], commit: Callable[[list[Buffer]], None]) -> None:
        """Compute the outputs and hand them to `commit`, which must bear being called twice.

        Inputs may have been overwritten by then, so Ctrl-C must not come between the two.
        """
        inputs = [*self.leading, *inputs] if self.leading else inputs
        outputs = [Block(size) if home is None else inputs[home] for home, size in self.homes]
        fresh = [buffer for buffer, (home, _) in zip(outputs, self.homes) if home is None]
        self.table[FIRST_INPUT:] = [buffer.address for buffer in (*inputs, *fresh)]
        self.errors[FINISHED] = 0
        try:
            self.launch(self.table)
            commit(outputs)
        except BaseException:
            if self.errors[FINISHED]:
                commit(outputs)
            raise

    def launch(self, table: ctypes.Array[ctypes.c_int64], alone: bool = False) -> None:
        """Run against a table that holds the inputs' and outputs' addresses, and raise if a check fails."""
        threads, errors = pool(), self.errors
        arena = table[ARENA] = _arena.address(self.arena_bytes + threads.threads * self.scratch_bytes)
        table[SCRATCH] = arena + self.arena_bytes
        errors[FAILED] = 0
        if profiled is None:
            threads.run(threads.address, self.address, ctypes.addressof(table), alone)
        else:
            self._run_profiled(ctypes.addressof(table))
        if errors[FAILED]:
            failure, dtype = self.checks[errors[FAILED] - 1]
            value = errors[FIRST_VALUE + errors[FAILED] - 1]
            shown = struct.unpack("d", struct.pack("q", value))[0] if dtype.is_floating_point else value
            raise failure.error(failure.message.replace("{}", str(shown)))

    def _run_profiled(self, table: int) -> None:
        assert profiled is not None
        if self not in profiled:
            self.seconds = 0.0
            for cell in (cell for _, cells in self.rows for cell in cells):
                self.words[cell] = 0
        profiled[self] = profiled.get(self, 0) + 1
        threads, start = pool(), time.perf_counter()
        threads.cells[runner.PROFILE] = 1
        try:
            threads.run(threads.address, self.address, table, False)
        finally:
            threads.cells[runner.PROFILE] = 0
        self.seconds += time.perf_counter() - start

    def ticks(self) -> list[tuple[str, int]]:
        """Each kernel's description, and the clock ticks that all threads spent in it while profiling."""
        return [(text, sum(self.words[cell] for cell in cells)) for text, cells in self.rows]

    def __str__(self) -> str:
        memory = self.arena_bytes + sum(prod(shape) * dtype.itemsize for shape, dtype, _ in self.layouts)
        return "\n".join([f"{len(self.rows)} kernels, {memory / 2**20:.1f} MiB", *[text for text, _ in self.rows]])


class Bound:
    """A plan with a table of its own, in which most inputs stay. Whoever runs it keeps those alive."""

    def __init__(self, plan: Executable, inputs: Sequence[Buffer], first: int) -> None:
        self.plan, self.layouts = plan, plan.layouts
        self.choice = SoloChoice() if plan.is_shared else None
        self.sizes = [size for _, size in plan.homes]
        self.table = type(plan.table).from_buffer_copy(plan.table)
        self.first_given, self.first_output = FIRST_INPUT + first, FIRST_INPUT + len(inputs)
        self.table[FIRST_INPUT : self.first_output] = [buffer.address for buffer in inputs]

    def run(self, given: Iterable[Buffer]) -> list[Block]:
        table, outputs = self.table, list(map(Block, self.sizes))
        for slot, buffer in enumerate(given, self.first_given):
            table[slot] = buffer.address
        for slot, buffer in enumerate(outputs, self.first_output):
            table[slot] = buffer.address
        if self.choice is None:
            self.plan.launch(table)
        else:
            self.choice.run(partial(self.plan.launch, table))
        return outputs


profiled: dict[Executable, int] | None = None  # while profiling, how often each plan has run
