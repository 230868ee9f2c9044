"""Where the time goes, kernel by kernel."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from rushlight.backends.cpu import executable
from rushlight.core.evaluation import settle


class KernelTime(NamedTuple):
    description: str
    seconds: float  # its share of one run of its plan


class PlanTime(NamedTuple):
    runs: int
    seconds: float  # for one run
    kernels: list[KernelTime]


@dataclass
class Profile:
    """The plans that ran inside `profile()`. Printing it lists their kernels in order."""

    plans: list[PlanTime] = field(default_factory=list)

    def __str__(self) -> str:
        lines = []
        for plan in self.plans:
            lines.append(f"plan of {len(plan.kernels)} kernels, {plan.runs} runs of {plan.seconds * 1e3:.3f} ms")
            lines += [f"{kernel.seconds * 1e3:9.3f} ms {kernel.description}" for kernel in plan.kernels]
        return "\n".join(lines)


@contextmanager
def profile() -> Iterator[Profile]:
    """Time every kernel that runs inside the block. The result is filled in when the block ends."""
    settle()
    result, runs = Profile(), {}  # type: ignore[var-annotated]
    outer, executable.profiled = executable.profiled, runs
    try:
        yield result
        settle()
    finally:
        executable.profiled = outer
    for plan, count in runs.items():
        ticks = plan.ticks()
        scale = plan.seconds / count / (sum(each for _, each in ticks) or 1)
        result.plans.append(
            PlanTime(count, plan.seconds / count, [KernelTime(text, each * scale) for text, each in ticks])
        )
