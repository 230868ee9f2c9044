"""Tensors, their functions, the tape, and when to evaluate."""
