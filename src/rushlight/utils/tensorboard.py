"""Logs for TensorBoard: a writer for loops of your own, and a callback for `fit`."""

from rushlight.interop.tensorboard import SummaryWriter, TensorBoard

__all__ = ["SummaryWriter", "TensorBoard"]
