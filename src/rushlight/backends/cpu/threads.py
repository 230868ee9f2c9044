"""How many threads run kernels."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path

MAX_THREADS = 256


class _Setting:
    def __init__(self) -> None:
        self.threads: int | None = None


setting = _Setting()


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use, by its affinity and its cgroup's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with contextlib.suppress(OSError, ValueError):  # no such file, or the quota is "max"
            quota, period = map(int, " ".join((cgroup / file).read_text() for file in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return min(cores, MAX_THREADS)


def default_threads() -> int:
    text = os.environ.get("RUSHLIGHT_THREADS")
    if not text:
        return usable_cores()
    if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
        raise ValueError(f"RUSHLIGHT_THREADS must be a whole number from 1 to {MAX_THREADS}, not {text!r}.")
    return int(text)


def get_num_threads() -> int:
    """How many threads run kernels."""
    if setting.threads is None:
        setting.threads = default_threads()
    return setting.threads


def set_num_threads(count: int) -> None:
    """Set how many threads run kernels. Results do not depend on it."""
    if isinstance(count, bool) or not isinstance(count, int) or not 1 <= count <= MAX_THREADS:
        raise ValueError(f"The number of threads must be a whole number from 1 to {MAX_THREADS}, not {count!r}.")
    setting.threads = count
