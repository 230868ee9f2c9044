"""The blocks that convolutional networks are built from. Their attributes carry torchvision's names."""

from __future__ import annotations

from collections.abc import Callable

from rushlight import nn
from rushlight.core import Tensor
from rushlight.nn import functional


def initialise(model: nn.Module, head: nn.Module, zero_init_residual: bool = False) -> None:
    """He initialisation, Var(w) = 2 / fan-in, for all layers but the head, which feeds no ReLU.

    With `zero_init_residual` each residual branch starts at zero, so its block starts as its shortcut.
    """
    for layer in model.modules():
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Linear) and layer is not head:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    for block in model.modules():
        if zero_init_residual and isinstance(block, Residual) and (last := block.last_scale()) is not None:
            nn.init.zeros_(last)


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """A convolution that keeps the size, stride aside. It has no bias, which a normalisation would cancel."""
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)


def conv_norm(
    inputs: int,
    outputs: int,
    kernel: int = 3,
    stride: int = 1,
    groups: int = 1,
    activation: Callable[[], nn.Module] | None = nn.ReLU,
) -> nn.Sequential:
    """Convolution, batch normalisation and, unless it is None, an activation."""
    layers = nn.Sequential(convolution(inputs, outputs, kernel, stride, groups), nn.BatchNorm2d(outputs))
    return layers if activation is None else layers.append(activation())


class SqueezeExcitation(nn.Module):
    """Scales each channel by a gate that is computed from all channels' means (Hu et al., 2018)."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        squeezed = max(channels // reduction, 1)
        self.fc1 = nn.Conv2d(channels, squeezed, 1)
        self.fc2 = nn.Conv2d(squeezed, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.fc2(self.fc1(x.mean((-2, -1), keepdim=True)).relu()).sigmoid()


class Subsample(nn.Module):
    """A shortcut without parameters: every `stride`-th cell, between new channels of zeros."""

    _shown = "added", "stride"

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        kept = x[..., :: self.stride, :: self.stride]
        return functional.pad(kept, (0, 0, 0, 0, self.added // 2, self.added - self.added // 2))


class Residual(nn.Module):
    """A block that adds a branch to its input."""

    def last_scale(self) -> Tensor | None:
        """The parameter that silences the branch when it is zero, or None if the block has no shortcut."""
        raise NotImplementedError


class _Branching(Residual):
    """relu(shortcut(x) + branch(x)). `shortcut` says what to do where the shape changes, or is None for a plain net."""

    def _close(self, inputs: int, outputs: int, stride: int, shortcut: str | None, se_reduction: int | None) -> None:
        if shortcut not in ("projection", "zeros", None):
            raise ValueError(f"shortcut must be 'projection', 'zeros' or None, not {shortcut!r}.")
        self.se = None if se_reduction is None else SqueezeExcitation(outputs, se_reduction)
        self.relu = nn.ReLU()
        self.shortcut = shortcut
        self.downsample: nn.Module | None = None
        if shortcut == "projection" and (stride > 1 or inputs != outputs):
            self.downsample = conv_norm(inputs, outputs, 1, stride, activation=None)
        elif shortcut == "zeros" and (stride > 1 or inputs != outputs):
            self.downsample = Subsample(inputs, outputs, stride)

    def _merge(self, x: Tensor, branch: Tensor) -> Tensor:
        if self.se is not None:
            branch = self.se(branch)
        if self.shortcut is not None:
            branch = branch + (x if self.downsample is None else self.downsample(x))
        return self.relu(branch)


class BasicBlock(_Branching):
    """Two 3×3 convolutions beside a shortcut (He et al., 2016)."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        stride: int = 1,
        *,
        shortcut: str | None = "projection",
        se_reduction: int | None = None,
    ) -> None:
        super().__init__()
        self.conv1 = convolution(inputs, outputs, 3, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = convolution(outputs, outputs, 3)
        self.bn2 = nn.BatchNorm2d(outputs)
        self._close(inputs, outputs, stride, shortcut, se_reduction)

    def last_scale(self) -> Tensor | None:
        return None if self.shortcut is None else self.bn2.weight

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.relu(self.bn1(self.conv1(x)))
        return self._merge(x, self.bn2(self.conv2(hidden)))


class Bottleneck(_Branching):
    """1×1, 3×3 and 1×1 convolutions beside a shortcut. The middle one has `outputs / narrowing` channels."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        stride: int = 1,
        *,
        narrowing: int = 4,
        groups: int = 1,
        shortcut: str | None = "projection",
        se_reduction: int | None = None,
    ) -> None:
        super().__init__()
        width = outputs // narrowing
        self.conv1 = convolution(inputs, width, 1)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = convolution(width, width, 3, stride, groups)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = convolution(width, outputs, 1)
        self.bn3 = nn.BatchNorm2d(outputs)
        self._close(inputs, outputs, stride, shortcut, se_reduction)

    def last_scale(self) -> Tensor | None:
        return None if self.shortcut is None else self.bn3.weight

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.relu(self.bn1(self.conv1(x)))
        hidden = self.relu(self.bn2(self.conv2(hidden)))
        return self._merge(x, self.bn3(self.conv3(hidden)))


class InvertedResidual(Residual):
    """Widen by `expansion`, filter each channel on its own, and project back linearly (Sandler et al., 2018)."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, expansion: int = 6) -> None:
        super().__init__()
        wide = inputs * expansion
        self.conv = nn.Sequential(
            *([conv_norm(inputs, wide, 1, activation=nn.ReLU6)] if expansion > 1 else []),
            conv_norm(wide, wide, 3, stride, groups=wide, activation=nn.ReLU6),
            *conv_norm(wide, outputs, 1, activation=None),
        )
        self.keeps_shape = stride == 1 and inputs == outputs

    def last_scale(self) -> Tensor | None:
        return self.conv[-1].weight if self.keeps_shape else None

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x) if self.keeps_shape else self.conv(x)
