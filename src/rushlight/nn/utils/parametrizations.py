"""Weights that are computed from other parameters, under PyTorch's newer names and state-dict keys."""

from __future__ import annotations

from rushlight.nn.utils.derived import M
from rushlight.nn.utils.magnitude import split_weight


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """`nn.utils.weight_norm`, with the parameters `parametrizations.<name>.original0` and `original1`."""
    return split_weight(module, name, dim, f"parametrizations.{name}.original0", f"parametrizations.{name}.original1")
