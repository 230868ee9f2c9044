"""Residual networks for images (He et al., 2016), with their ResNeXt and squeeze-and-excitation variants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from rushlight import nn
from rushlight.core import Tensor
from rushlight.models.blocks import BasicBlock, Bottleneck, convolution, initialise

Block = Callable[[int, int, int], nn.Module]  # from input channels, output channels and stride


class ResNet(nn.Module):
    """A stem, then stages of blocks. Every stage but the first halves the image and doubles `width`.

    The stem for `small_images` is one 3×3 convolution to `width` channels; the other shrinks the image four times.
    """

    def __init__(
        self,
        block: Block,
        depths: Sequence[int],
        width: int,
        num_classes: int = 1000,
        in_channels: int = 3,
        *,
        small_images: bool = False,
        zero_init_residual: bool = False,
    ) -> None:
        super().__init__()
        channels = width if small_images else 64
        self.conv1 = convolution(in_channels, channels, *((3, 1) if small_images else (7, 2)))
        self.bn1 = nn.BatchNorm2d(channels)
        self.relu = nn.ReLU()
        self.maxpool = nn.Identity() if small_images else nn.MaxPool2d(3, 2, 1)
        self.stage_names = tuple(f"layer{stage + 1}" for stage in range(len(depths)))
        for stage, (name, depth) in enumerate(zip(self.stage_names, depths)):
            first = block(channels, width << stage, 2 if stage else 1)
            channels = width << stage
            self.add_module(name, nn.Sequential(first, *(block(channels, channels, 1) for _ in range(depth - 1))))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(channels, num_classes)
        initialise(self, self.fc, zero_init_residual)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        for name in self.stage_names:
            x = getattr(self, name)(x)
        return self.fc(self.avgpool(x).flatten(1))


def cifar_resnet(
    depth: int, num_classes: int = 10, in_channels: int = 3, *, plain: bool = False, zero_init_residual: bool = False
) -> ResNet:
    """The ResNet of 6n + 2 layers for 32×32 images. `plain` leaves out the shortcuts, and keeps the same parameters."""
    if depth < 8 or depth % 6 != 2:
        raise ValueError(f"The depth must be 8, 14, 20 or another number of the form 6n + 2, not {depth}.")
    if plain and zero_init_residual:
        raise ValueError("A plain network has no residual branches to start at zero.")
    block, depths = partial(BasicBlock, shortcut=None if plain else "zeros"), [depth // 6] * 3
    return ResNet(block, depths, 16, num_classes, in_channels, small_images=True, zero_init_residual=zero_init_residual)


resnet20 = partial(cifar_resnet, 20)
resnet32 = partial(cifar_resnet, 32)
resnet56 = partial(cifar_resnet, 56)
resnet18 = partial(ResNet, BasicBlock, (2, 2, 2, 2), 64)
resnet34 = partial(ResNet, BasicBlock, (3, 4, 6, 3), 64)
resnet50 = partial(ResNet, Bottleneck, (3, 4, 6, 3), 256)
resnet101 = partial(ResNet, Bottleneck, (3, 4, 23, 3), 256)
resnext50_32x4d = partial(ResNet, partial(Bottleneck, narrowing=2, groups=32), (3, 4, 6, 3), 256)
se_resnet18 = partial(ResNet, partial(BasicBlock, se_reduction=16), (2, 2, 2, 2), 64)
se_resnet50 = partial(ResNet, partial(Bottleneck, se_reduction=16), (3, 4, 6, 3), 256)
