"""Pooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from rushlight.core import Tensor
from rushlight.core.functions.spatial import pooling
from rushlight.core.functions.spatial.pooling import OutputSize
from rushlight.core.functions.spatial.sizes import Sizes
from rushlight.nn.functional.resizing import blur_pool, max_unpool
from rushlight.nn.modules.module import Module


class _Pool(Module):
    axes: ClassVar[int]
    _shown: ClassVar[tuple[str, ...]] = "kernel_size", "stride", "padding"

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding


class _MaxPool(_Pool):
    _shown = "kernel_size", "stride", "padding", "dilation", "ceil_mode"

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode = ceil_mode
        self.dilation = dilation
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return pooling.max_pool(self.axes, input, *window, self.ceil_mode, self.return_indices)


class MaxPool1d(_MaxPool):
    """The largest value in each window of (N, C, L). The stride defaults to the kernel's size."""

    axes = 1


class MaxPool2d(_MaxPool):
    """The largest value in each window of (N, C, H, W). The stride defaults to the kernel's size."""

    axes = 2


class _MaxUnpool(_Pool):
    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return max_unpool(self.axes, input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpool):
    """Puts the results of `MaxPool1d` back where its indices say, among zeros."""

    axes = 1


class MaxUnpool2d(_MaxUnpool):
    """Puts the results of `MaxPool2d` back where its indices say, among zeros."""

    axes = 2


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return pooling.avg_pool(self.axes, input, *window, self.count_include_pad, self.divisor_override)


class AvgPool1d(_AvgPool):
    """The mean of each window of (N, C, L)."""

    axes = 1


class AvgPool2d(_AvgPool):
    """The mean of each window of (N, C, H, W)."""

    axes = 2


class _AdaptiveMaxPool(Module):
    axes: ClassVar[int]
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size = output_size
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        return pooling.adaptive_max_pool(self.axes, input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Max pooling from any length to `output_size`."""

    axes = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Max pooling from any image size to `output_size`."""

    axes = 2


class _AdaptiveAvgPool(Module):
    axes: ClassVar[int]
    _shown = ("output_size",)

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return pooling.adaptive_avg_pool(self.axes, input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Average pooling from any length to `output_size`."""

    axes = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Average pooling from any image size to `output_size`."""

    axes = 2


class _BlurPool(Module):
    axes: ClassVar[int]
    _shown = "kernel_size", "stride"

    def __init__(self, kernel_size: int = 3, stride: int = 2) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride

    def forward(self, input: Tensor) -> Tensor:
        return blur_pool(self.axes, input, self.kernel_size, self.stride)


class BlurPool1d(_BlurPool):
    """Anti-aliased downsampling of (N, C, L): a binomial blur, then every `stride`-th cell."""

    axes = 1


class BlurPool2d(_BlurPool):
    """Anti-aliased downsampling of (N, C, H, W) (Zhang, 2019). Put it after a convolution or max pool of stride 1."""

    axes = 2
