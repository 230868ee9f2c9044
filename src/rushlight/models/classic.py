"""Networks without shortcuts: LeNet-5, AlexNet and VGG."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from rushlight import nn
from rushlight.core import Tensor
from rushlight.models.blocks import initialise

VGG_WIDTHS = 64, 128, 256, 512, 512


class PlainNet(nn.Module):
    """`features`, then average pooling to a fixed size, then a `classifier` that ends in the logits."""

    def __init__(self, features: nn.Sequential, pooled: int, classifier: nn.Sequential) -> None:
        super().__init__()
        self.features = features
        self.avgpool = nn.AdaptiveAvgPool2d(pooled)
        self.classifier = classifier
        initialise(self, classifier[-1])

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def lenet5(num_classes: int = 10, in_channels: int = 1) -> PlainNet:
    """LeNet-5 (LeCun et al., 1998) for 28×28 images, with ReLU and max pooling."""
    features = nn.Sequential(
        nn.Conv2d(in_channels, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2),
    )  # fmt: skip
    classifier = nn.Sequential(
        nn.Linear(16 * 5 * 5, 120), nn.ReLU(),
        nn.Linear(120, 84), nn.ReLU(),
        nn.Linear(84, num_classes),
    )  # fmt: skip
    return PlainNet(features, 5, classifier)


def alexnet(num_classes: int = 1000, in_channels: int = 3, *, dropout: float = 0.5) -> PlainNet:
    """AlexNet in its one-tower form (Krizhevsky, 2014), for 224×224 images."""
    features = nn.Sequential(
        nn.Conv2d(in_channels, 64, 11, stride=4, padding=2), nn.ReLU(), nn.MaxPool2d(3, 2),
        nn.Conv2d(64, 192, 5, padding=2), nn.ReLU(), nn.MaxPool2d(3, 2),
        nn.Conv2d(192, 384, 3, padding=1), nn.ReLU(),
        nn.Conv2d(384, 256, 3, padding=1), nn.ReLU(),
        nn.Conv2d(256, 256, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2),
    )  # fmt: skip
    classifier = nn.Sequential(
        nn.Dropout(dropout), nn.Linear(256 * 6 * 6, 4096), nn.ReLU(),
        nn.Dropout(dropout), nn.Linear(4096, 4096), nn.ReLU(),
        nn.Linear(4096, num_classes),
    )  # fmt: skip
    return PlainNet(features, 6, classifier)


def vgg(
    depths: Sequence[int],
    num_classes: int = 1000,
    in_channels: int = 3,
    *,
    batch_norm: bool = False,
    dropout: float = 0.5,
) -> PlainNet:
    """VGG (Simonyan and Zisserman, 2015) for 224×224 images: five stages of `depths` 3×3 convolutions each."""
    features, channels = nn.Sequential(), in_channels
    for depth, width in zip(depths, VGG_WIDTHS, strict=True):
        for _ in range(depth):
            features.append(nn.Conv2d(channels, width, 3, padding=1))
            features.extend([nn.BatchNorm2d(width), nn.ReLU()] if batch_norm else [nn.ReLU()])
            channels = width
        features.append(nn.MaxPool2d(2))
    classifier = nn.Sequential(
        nn.Linear(channels * 7 * 7, 4096), nn.ReLU(), nn.Dropout(dropout),
        nn.Linear(4096, 4096), nn.ReLU(), nn.Dropout(dropout),
        nn.Linear(4096, num_classes),
    )  # fmt: skip
    return PlainNet(features, 7, classifier)


vgg11 = partial(vgg, (1, 1, 2, 2, 2))
vgg13 = partial(vgg, (2, 2, 2, 2, 2))
vgg16 = partial(vgg, (2, 2, 3, 3, 3))
vgg19 = partial(vgg, (2, 2, 4, 4, 4))
vgg11_bn = partial(vgg11, batch_norm=True)
vgg13_bn = partial(vgg13, batch_norm=True)
vgg16_bn = partial(vgg16, batch_norm=True)
vgg19_bn = partial(vgg19, batch_norm=True)
