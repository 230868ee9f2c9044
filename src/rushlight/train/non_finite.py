"""Finding where a NaN or an infinity began, by running the batch that failed once more, slowly."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from rushlight.core import no_grad, ones_like, trees
from rushlight.core.evaluation import settle
from rushlight.core.tape import Bundle, Step, walk
from rushlight.core.tensor import Tensor, wrap
from rushlight.nn import Module


class NonFiniteError(FloatingPointError):
    """A loss or gradient was NaN or infinite. The weights, optimizer and statistics are as before that batch."""


@contextmanager
def buffers_restored(model: Module, *, always: bool) -> Iterator[None]:
    """Put the model's buffers back after the block, or only if it fails."""
    with no_grad():
        saved = [(buffer, buffer.clone()) for buffer in model.buffers()]
    restore = True
    try:
        yield
        restore = always
    finally:
        if restore:
            with no_grad():
                for buffer, value in saved:
                    buffer.copy_(value)
            settle()


def _flaw(tree: Any, rows: list[int] | None = None) -> str | None:
    """The first value in a tree of tensors that is not finite, and where it is. `rows` renumbers the first axis."""
    tensors: list[Tensor] = []
    trees.flatten(tree, tensors)
    for tensor in tensors:
        if tensor.dtype.is_floating_point and not (finite := np.isfinite(array := tensor._array())).all():
            index = np.unravel_index(finite.argmin(), array.shape)
            shown = [rows[at] if rows and not axis else int(at) for axis, at in enumerate(index)]
            return f"{array[index]} at index {shown}" if index else f"{array[index]}"
    return None


def _gradient_flaw(grad: Any) -> str | None:
    nodes = grad.values() if isinstance(grad, Bundle) else [grad]
    return _flaw([wrap(node) for node in nodes if node is not None])


class _FoundError(Exception):
    pass


class _Watch:
    """Notes the first module that makes a flaw, and which steps of the tape each module made."""

    def __init__(self) -> None:
        self.forward: str | None = None
        self.statistics: str | None = None
        self.starts: list[int] = []
        self.spans: list[tuple[range, str]] = []  # inner modules come before those that hold them

    def before(self, *_: object) -> None:
        self.starts.append(Step().serial)

    def after(self, name: str, module: Module, inputs: Any, output: Any) -> None:
        place = f"{type(module).__name__} {name!r}" if name else f"{type(module).__name__}.forward"
        self.spans.append((range(Step().serial, self.starts.pop()), place))  # serials count down
        if self.forward is None and (flaw := _flaw(output)):
            # Code between two layers belongs to the module that is still running.
            self.forward = f"the forward pass, before {place}" if _flaw(inputs) else f"the output of {place}"
            self.forward += f", which {'was given' if _flaw(inputs) else 'holds'} {_flaw(inputs) or flaw}"
        if self.statistics is None and _flaw(getattr(module, "running_var", None)):
            self.statistics = f"the running variance of {place}, which overflowed"

    def check_step(self, step: Step, grad: Any) -> Any:
        if _gradient_flaw(grad):
            raise _FoundError(f"the backward pass, in a sum of gradients or a hook before {step.name()}")
        if step.edges and any(
            _gradient_flaw(part) for part, edge in zip(step.backward(grad, False), step.edges) if edge
        ):
            place = next((place for serials, place in self.spans if step.serial in serials), "the loss")
            raise _FoundError(f"the backward pass, at {step.name()} in {place}")
        return grad


def _backward_origin(loss: Tensor, watch: _Watch) -> str | None:
    root = loss._tape()
    if root is None:
        return None
    steps, stack = {root}, [root]
    while stack:
        found = {edge for edge in stack.pop().edges if edge is not None} - steps
        steps |= found
        stack.extend(found)
    hooks = {step: step.hooks for step in steps}  # a parameter's step outlives this pass
    try:
        for step in steps:
            step.hooks = {**(step.hooks or {}), watch: partial(watch.check_step, step)}
        walk([(root, ones_like(loss)._read())], record=False, retain=True)  # which sets no .grad
    except _FoundError as found_at:
        return str(found_at)
    finally:
        for step, old in hooks.items():
            step.hooks = old
    return None


def origin(model: Module, batch: Any, rows: list[int] | None, loss_of: Callable[[Any], Tensor]) -> str:
    """Where the first value that is not finite appears, for this batch. The model is left as it was."""
    for position, field in enumerate(batch):
        if flaw := _flaw(field, rows):
            return f"the input: field {position} of the {'data' if rows else 'batch'} holds {flaw}"
    for name, parameter in model.named_parameters():
        if flaw := _flaw(parameter):
            return f"the parameter {name!r}, which already held {flaw}"
    watch = _Watch()
    with buffers_restored(model, always=True), ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.callback(module.register_forward_pre_hook(watch.before).remove)
            hooks.callback(module.register_forward_hook(partial(watch.after, name)).remove)
        try:
            flaw = _flaw(loss := loss_of(batch))
        except RuntimeError as refusal:
            return watch.forward or f"the loss: {str(refusal).rstrip('.')}"
        if flaw:  # under a finite loss, an infinite output is only a mask
            return watch.forward or f"the loss, which is {flaw} although the model's output is finite"
        return watch.statistics or _backward_origin(loss, watch) or "the sum of gradients that are each finite"
