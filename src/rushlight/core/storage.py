"""The one mutable cell behind a tensor and all its views."""

from __future__ import annotations

from weakref import ref

from rushlight.core.context import context
from rushlight.graph.node import DATA, Node


class Storage:
    """Holds the current node. A write puts a new node here, so whatever kept the old one keeps the old value."""

    __slots__ = ("__weakref__", "node")

    def __init__(self, node: Node) -> None:
        self.node = node
        trace = context.trace
        if trace is not None:
            trace.created.add(self)
        elif node.op is not DATA:
            context.pending.append(ref(self))

    def read(self) -> Node:
        trace = context.trace
        return self.node if trace is None else trace.read(self)

    def write(self, node: Node, statistic: bool = False) -> None:
        trace = context.trace
        if trace is not None:
            trace.write(self, node)
            return
        weak = ref(self)
        context.journal.append((weak, self.node, statistic))
        context.pending.append(weak)
        self.node = node
