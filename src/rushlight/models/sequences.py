"""Convolutional networks for sequences (batch, channels, time). Given `lengths`, padding never changes a result."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight import nn
from rushlight.core import Tensor, arange, as_tensor, no_grad, where
from rushlight.models.blocks import Residual, initialise
from rushlight.nn import functional
from rushlight.nn.functional.checks import Lengths, checked_lengths, within_lengths

READOUTS = "last", "mean", "steps"


def masked(x: Tensor, lengths: Lengths | None) -> Tensor:
    """`x` with zeros past each sequence's end."""
    return x if lengths is None else where(within_lengths(x, lengths), x, 0)


def mean_over_time(x: Tensor, lengths: Lengths | None) -> Tensor:
    return x.mean(-1) if lengths is None else masked(x, lengths).sum(-1) / as_tensor(lengths).unsqueeze(1)


class MaskedConv1d(nn.Conv1d):
    """A convolution that reads zeros past each sequence's end, whatever an earlier layer's bias left there."""

    def forward(self, input: Tensor, lengths: Lengths | None = None) -> Tensor:
        return super().forward(masked(input, lengths))


class CausalConv1d(nn.Conv1d):
    """A convolution whose output at a step depends on no later step. It keeps the length."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, *, dilation: int = 1) -> None:
        super().__init__(in_channels, out_channels, kernel_size, dilation=dilation)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(functional.pad(input, (self.dilation[0] * (self.kernel_size[0] - 1), 0)))


class ConvNorm1d(nn.Module):
    """Convolution and batch normalisation, both blind to padding. Returns the result and its lengths."""

    def __init__(self, inputs: int, outputs: int, kernel_size: int, stride: int = 1) -> None:
        super().__init__()
        if kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd, so that a window has a centre, not {kernel_size}.")
        self.conv = MaskedConv1d(inputs, outputs, kernel_size, stride, kernel_size // 2, bias=False)
        self.norm = nn.BatchNorm1d(outputs)

    def forward(self, x: Tensor, lengths: Lengths | None = None) -> tuple[Tensor, Lengths | None]:
        x = self.conv(x, lengths)
        lengths = None if lengths is None else (as_tensor(lengths) - 1) // self.conv.stride[0] + 1
        return self.norm(x, lengths), lengths


class BasicBlock1d(Residual):
    """Two convolutions over time beside a shortcut. Returns the result and its lengths."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, kernel_size: int = 7) -> None:
        super().__init__()
        self.first = ConvNorm1d(inputs, outputs, kernel_size, stride)
        self.second = ConvNorm1d(outputs, outputs, kernel_size)
        self.downsample = ConvNorm1d(inputs, outputs, 1, stride) if stride > 1 or inputs != outputs else None

    def last_scale(self) -> Tensor:
        return self.second.norm.weight

    def forward(self, x: Tensor, lengths: Lengths | None = None) -> tuple[Tensor, Lengths | None]:
        shortcut = x if self.downsample is None else self.downsample(x, lengths)[0]
        x, lengths = self.first(x, lengths)
        x, lengths = self.second(x.relu(), lengths)
        return (x + shortcut).relu(), lengths


class ResNet1d(nn.Module):
    """A residual network that classifies whole sequences. Every stage but the first halves their length."""

    def __init__(
        self,
        num_classes: int = 10,
        in_channels: int = 1,
        *,
        widths: Sequence[int] = (32, 64, 128),
        depth: int = 1,
        kernel_size: int = 7,
        zero_init_residual: bool = False,
    ) -> None:
        super().__init__()
        channels = widths[0]
        self.stem = ConvNorm1d(in_channels, channels, kernel_size)
        self.blocks = nn.ModuleList()
        for stage, width in enumerate(widths):
            for index in range(depth):
                self.blocks.append(BasicBlock1d(channels, width, 2 if stage and not index else 1, kernel_size))
                channels = width
        self.fc = nn.Linear(channels, num_classes)
        initialise(self, self.fc, zero_init_residual)

    def forward(self, x: Tensor, lengths: Lengths | None = None) -> Tensor:
        x = self.stem(x, lengths)[0].relu()
        for block in self.blocks:
            x, lengths = block(x, lengths)
        return self.fc(mean_over_time(x, lengths))


class CausalBlock(Residual):
    """Two dilated causal convolutions beside a shortcut. It has no normalisation, which would mix the steps."""

    def __init__(self, width: int, kernel_size: int, dilation: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.conv1 = CausalConv1d(width, width, kernel_size, dilation=dilation)
        self.conv2 = CausalConv1d(width, width, kernel_size, dilation=dilation)
        self.dropout = nn.Dropout(dropout)

    def last_scale(self) -> Tensor:
        return self.conv2.weight

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(self.dropout(self.conv1(x.relu()).relu()))


class TCN(nn.Module):
    """A temporal convolutional network (after Bai et al., 2018), whose dilation doubles with each block.

    A step sees the last 1 + 2 (kernel_size − 1) (2^depth − 1) steps. `readout` gives (batch, num_classes) from the
    "last" step or the "mean" of all, or with "steps" (batch, num_classes, time).
    """

    def __init__(
        self,
        num_classes: int = 10,
        in_channels: int = 1,
        *,
        width: int = 64,
        depth: int = 6,
        kernel_size: int = 3,
        dropout: float = 0.0,
        readout: str = "last",
        zero_init_residual: bool = False,
    ) -> None:
        super().__init__()
        if readout not in READOUTS:
            raise ValueError(f"readout must be one of {READOUTS}, not {readout!r}.")
        self.readout = readout
        self.stem = MaskedConv1d(in_channels, width, 1)
        self.blocks = nn.Sequential(*(CausalBlock(width, kernel_size, 2**level, dropout) for level in range(depth)))
        self.fc = nn.Linear(width, num_classes)
        initialise(self, self.fc, zero_init_residual)
        with no_grad():
            for block in self.blocks:
                block.last_scale().mul_(depth**-0.5)  # or every block would double the variance

    def forward(self, x: Tensor, lengths: Lengths | None = None) -> Tensor:
        x = self.blocks(self.stem(x, lengths)).relu()
        if self.readout == "steps":
            return masked(self.fc(x.mT).mT, lengths)
        if self.readout == "mean":
            return self.fc(mean_over_time(x, lengths))
        if lengths is None:
            return self.fc(x[..., -1])
        is_last = arange(1, x.shape[2] + 1) == checked_lengths(x, lengths)
        return self.fc(where(is_last, x, 0).sum(2))


resnet1d = ResNet1d
tcn = TCN
