"""Checked functions over the convolution, window and padding primitives."""

from rushlight.core.functions.spatial.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from rushlight.core.functions.spatial.padding import pad
from rushlight.core.functions.spatial.patches import fold, unfold
from rushlight.core.functions.spatial.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "fold",
    "max_pool1d",
    "max_pool2d",
    "pad",
    "unfold",
]
