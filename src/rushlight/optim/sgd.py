"""Stochastic gradient descent."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.optim.optimizer import Params
from rushlight.optim.rule import Group, RuleOptimizer, descent, options


def _sgd(
    parameter: Tensor,
    grad: Tensor,
    *,
    momentum_buffer: Tensor | None = None,
    step: Tensor | None = None,
    lr: Tensor,
    momentum: Tensor | None,
    dampening: Tensor | None,
    weight_decay: Tensor | None,
    nesterov: bool,
    average: bool,
    maximize: bool,
) -> None:
    direction = descent(parameter, grad, maximize, weight_decay)
    if momentum is not None and momentum_buffer is not None:
        if average:
            direction = direction * (1 - momentum)
        elif dampening is not None and step is not None:
            direction = direction * (1 - dampening * (step > 0))  # the first gradient enters whole
            step += 1
        momentum_buffer.copy_(momentum_buffer * momentum + direction)
        direction = momentum_buffer * momentum + direction if nesterov else momentum_buffer
    parameter -= direction * lr


class SGD(RuleOptimizer):
    """v = βv + g, θ = θ − lr·v, where β is `momentum` and g includes weight_decay·θ.

    With `average=True`, v = βv + (1 − β)g from v = 0. `dampening` τ gives v = βv + (1 − τ)g after the first step.
    `nesterov` moves along βv + g, which looks one step ahead.
    """

    _rule = _sgd
    _numbers = "lr", "momentum", "dampening", "weight_decay"
    _switches = "nesterov", "average", "maximize"

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        average: bool = False,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, options(locals()))

    @staticmethod
    def _slots(group: Group) -> tuple[str, ...]:
        if not group["momentum"]:
            return ()
        return ("step", "momentum_buffer") if group["dampening"] else ("momentum_buffer",)

    def _initial(self, name: str, group: Group, entry: dict[str, Any]) -> float:
        return float(name == "step" and entry.get("momentum_buffer") is not None)

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        momentum, dampening = group["momentum"], group["dampening"]
        if group["nesterov"] and (not momentum or dampening):
            raise ValueError(f"Nesterov needs a momentum and no dampening, but got {momentum=} and {dampening=}.")
        if group["average"] and (dampening or momentum >= 1):
            raise ValueError(f"average=True needs a momentum below 1 and no dampening: {momentum=}, {dampening=}.")
