"""Measurements of a model, its data and its optimizer. Each leaves all three as they were."""

from rushlight.diagnose.measurement import Measurement

__all__ = [
    "Measurement",
]
