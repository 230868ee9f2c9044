"""The questions that scripts ask about CUDA. Rushlight computes on the CPU, so there is never a device."""

from __future__ import annotations


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def manual_seed(seed: int) -> None:
    """Seed the generator of every CUDA device, of which there are none."""


manual_seed_all = manual_seed


def empty_cache() -> None:
    """Free the spare memory of every CUDA device, of which there are none."""
