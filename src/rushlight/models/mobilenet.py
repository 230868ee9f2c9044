"""MobileNetV2 (Sandler et al., 2018)."""

from __future__ import annotations

from rushlight import nn
from rushlight.core import Tensor
from rushlight.models.blocks import InvertedResidual, conv_norm, initialise

# For each stage: expansion, channels, blocks, and the stride of its first block.
STAGES = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)


def _rounded(channels: float) -> int:
    """The nearest multiple of 8, or the next one if that would lose over a tenth."""
    nearest = int(channels / 8 + 0.5) * 8
    return nearest + 8 if nearest < 0.9 * channels else nearest


class MobileNetV2(nn.Module):
    """Inverted residual blocks for 224×224 images. `width_mult` scales the number of channels."""

    def __init__(
        self,
        num_classes: int = 1000,
        in_channels: int = 3,
        *,
        width_mult: float = 1.0,
        dropout: float = 0.2,
        zero_init_residual: bool = False,
    ) -> None:
        super().__init__()
        if width_mult <= 0:
            raise ValueError(f"width_mult must be positive, not {width_mult}.")
        channels, self.last_channel = _rounded(32 * width_mult), _rounded(1280 * max(width_mult, 1))
        self.features = nn.Sequential(conv_norm(in_channels, channels, stride=2, activation=nn.ReLU6))
        for expansion, width, blocks, stride in STAGES:
            for index in range(blocks):
                inputs, channels = channels, _rounded(width * width_mult)
                self.features.append(InvertedResidual(inputs, channels, 1 if index else stride, expansion))
        self.features.append(conv_norm(channels, self.last_channel, 1, activation=nn.ReLU6))
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(self.last_channel, num_classes))
        initialise(self, self.classifier[-1], zero_init_residual)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x).mean((2, 3)))


mobilenet_v2 = MobileNetV2
