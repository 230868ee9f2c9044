"""When pending nodes are computed, which of them are kept, and what happens when a check fails."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from sys import getrefcount

from rushlight.backends import cpu
from rushlight.backends.cpu.memory import Buffer
from rushlight.compiler.request import Replacement, Request
from rushlight.core.context import Journal, context, forbid_tracing
from rushlight.core.data import owns_memory, resolved
from rushlight.graph.node import DATA, PLACEHOLDER, Node
from rushlight.graph.program import Call, Program, linearise

MAX_PENDING = 4096  # operations
TOTAL_PENDING = 512  # the same, when a scalar is updated in place
MAX_IMPORTED_BYTES = 256 * 2**20


class _Engine:
    lock = threading.RLock()  # evaluation rewrites nodes that threads may share, and plans share one arena


engine = _Engine()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: engine.lock.acquire(),
        after_in_parent=lambda: engine.lock.release(),
        after_in_child=lambda: setattr(engine, "lock", threading.RLock()),
    )

_UNHELD = next(map(getrefcount, {object(): 0}))  # the count for a key that only its dictionary holds


def computed(node: Node) -> Node:
    """`node`'s value as a DATA node. Everything else that is pending and still wanted is computed with it."""
    if context.trace is not None:
        if (value := context.trace.value_of(node)) is not None:
            return value
        forbid_tracing("Reading a tensor's value")
    if context.pending or context.checks or node.op is not DATA:
        source = node
        while source.op.is_view:
            source = source.args[0]
        settle(source)
        node = resolved(node)
        if node.op is not DATA:
            settle(node)
    return node


def settle(*wanted: Node, undo_from: int | None = None) -> None:
    """Compute every pending value that a live tensor holds.

    If that fails, each write that cannot be computed is undone, and so is the journal from `undo_from` on.
    """
    if context.trace is not None:
        return
    with engine.lock:
        try:
            _compute([*wanted, *context.checks, *_live_nodes()], context.journal)
        except Exception:
            journal = context.journal
            _forget()
            if undo_from is not None:
                _undo(journal, undo_from)
            _undo_failing(journal, with_statistics=undo_from is not None)
            raise
        _forget()


def settle_if_large(most: int = MAX_PENDING) -> None:
    large = len(context.pending) > most or context.imported_bytes > MAX_IMPORTED_BYTES
    if large and not context.in_transaction:
        settle()


@contextmanager
def transaction() -> Iterator[None]:
    """Compute the block's writes as it ends. They all take effect, or none does."""
    if context.trace is not None:
        context.trace.transacted = True
    settle_if_large()
    journal = context.journal
    start, context.in_transaction = len(journal), context.in_transaction + 1
    try:
        yield
    except BaseException:
        _undo(journal, start)
        raise
    finally:
        context.in_transaction -= 1
    if not context.in_transaction:
        settle(undo_from=start if journal is context.journal else 0)


def _live_nodes() -> list[Node]:
    return [storage.node for weak in context.pending if (storage := weak()) is not None]


def _forget() -> None:
    context.pending, context.journal, context.checks = [], [], []
    context.imported_bytes = context.backwards = 0


def _undo(journal: Journal, start: int) -> None:
    while len(journal) > start:
        weak, old, _ = journal.pop()
        if (storage := weak()) is not None:
            storage.node = old


def _undo_failing(journal: Journal, with_statistics: bool) -> None:
    kept = set()
    for weak, old, statistic in reversed(journal):
        if (storage := weak()) is None or storage in kept:
            continue
        if not (statistic and with_statistics):
            with suppress(Exception):
                _compute([storage.node], [])
                kept.add(storage)
        if storage not in kept:
            storage.node = old


def _compute(roots: list[Node], journal: Journal) -> None:
    roots = [node for node in roots if node.op is not DATA]
    if not roots:
        return
    numbers, lines, uses = linearise(roots)
    written = _discount(journal, numbers, uses)
    # A node with more references than the graph itself explains is held by a tensor, the tape or another graph.
    held = [count > use + _UNHELD for count, use in zip(map(getrefcount, numbers), uses)]
    outputs = {numbers[node] for node in roots}
    inputs = []
    for number in range(len(lines) - 1, -1, -1):
        op = lines[number][0]
        if op is DATA:
            inputs.append(number)
        elif op is PLACEHOLDER:
            raise RuntimeError(
                "This tensor was made inside a scan's step, or a compiled function that failed, so it has no value."
            )
        elif held[number] and number not in outputs:
            if op.is_view or isinstance(op, Call):  # these stay pending, over arguments that are kept
                for arg in lines[number][2:]:
                    held[arg] = True
            else:
                outputs.add(number)
    nodes = list(numbers)
    replacements = tuple(
        [Replacement(new, old, not held[old] and owns_memory(nodes[old])) for old, new in written.items()]
    )
    program = Program(tuple(lines), tuple(sorted(outputs)))
    plan = cpu.plan_for(Request(program, replacements))
    results = [nodes[number] for number in program.outputs]
    plan.run([nodes[number].data for number in reversed(inputs)], partial(_realise, results, plan.layouts))


def _discount(journal: Journal, numbers: dict[Node, int], uses: list[int]) -> dict[int, int]:
    """Count the journal's references as explained, and pair each replaced input's line with its successor's."""
    written = {}
    for weak, old, _ in journal:
        number = numbers.get(old)
        if number is not None:
            uses[number] += 1
            storage = weak()
            if old.op is DATA and storage is not None and storage.node.op is not DATA and storage.node in numbers:
                written[number] = numbers[storage.node]
    return written


def _realise(nodes: list[Node], layouts: Sequence[object], buffers: list[Buffer]) -> None:
    for node, layout, buffer in zip(nodes, layouts, buffers):
        node.data, node.attrs, node.op, node.args = buffer, layout, DATA, ()
