"""Tensors, their functions, the tape, and when to evaluate."""

from rushlight.core.namespace import *  # noqa: F403
