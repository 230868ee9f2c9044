"""The one mutable cell behind a tensor and all its views."""

from __future__ import annotations

from sys import getrefcount
from weakref import ref

from rushlight.core.context import context
from rushlight.core.data import from_array, owns_memory, to_array
from rushlight.graph.node import DATA, Node


class Storage:
    """Holds the current node. A write puts a new node here, so whatever kept the old one keeps the old value.

    `tensor.wrap` makes them.
    """

    __slots__ = ("__weakref__", "node", "traced")
    node: Node
    traced: bool  # whether a replay depends on which tensors have it

    def read(self) -> Node:
        trace = context.trace
        return self.node if trace is None else trace.read(self)

    def write(self, node: Node, statistic: bool = False) -> None:
        trace = context.trace
        if trace is not None:
            trace.write(self, node)
            return
        weak, backlog = ref(self), context.backlog
        backlog.journal.append((weak, self.node, statistic))
        backlog.pending.append(weak)
        self.node = node

    def is_private(self) -> bool:
        """Whether it is computed, and nothing else can see its memory."""
        return _holders(self) == _SOLE_HOLDER and owns_memory(self.node)

    def make_private(self) -> None:
        """Before computed memory is overwritten: whoever else can see it keeps the original."""
        if not self.is_private():
            self.make_row_major()

    def make_row_major(self) -> None:
        self.node = from_array(to_array(self.node), self.node.dtype)


def _holders(storage: Storage) -> int:
    return getrefcount(storage.node)


_probe = Storage()
_probe.node = Node(DATA, (), None, (), None)  # type: ignore[arg-type]
_SOLE_HOLDER = _holders(_probe)
