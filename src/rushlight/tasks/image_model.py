"""The image task's default model and recipe, which follow from the number and shape of the images alone.

A run records what was chosen, so the `default_` functions may change freely. A builder may not: saved runs need the
same layers from the same settings. Give it a new setting whose default keeps the old network.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod, sqrt
from typing import Any

from rushlight import models, nn
from rushlight.tasks.folder import TaskError
from rushlight.tasks.recipe import Recipe

DEFAULT_MODEL = "cnn"
_ZOO: dict[str, Callable[..., nn.Module]] = {
    name: getattr(models, name) for name in ("lenet5", "resnet20", "resnet32", "resnet56", "resnet18", "mobilenet_v2")
}


@dataclass(frozen=True, kw_only=True)
class ImageRecipe(Recipe):
    shift: int  # the most pixels that a training image is moved along each axis
    flip: bool  # mirror training images left to right

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("shift", int, 0, 2**16, "a whole number of pixels from 0")
        if not isinstance(self.flip, bool):
            raise TaskError(f"flip must be True or False, not {self.flip!r}.")


def default_recipe(count: int, shape: Sequence[int]) -> ImageRecipe:
    """For `count` images of shape (channels, height, width)."""
    return ImageRecipe(
        seed=0,
        val_fraction=min(max(0.1, min(20 / count, 0.25)), 5000 / count),
        epochs=min(max(round(10 * sqrt(60_000 / count)), 4), 40),
        batch_size=128 if count >= 20_000 else 64 if count >= 5000 else 32,
        lr=3e-3,
        weight_decay=0.05,
        label_smoothing=0.05,
        shift=min(shape[1:]) // 20,
        flip=False,  # digits and letters are not symmetric
    )


def default_architecture(name: str, shape: Sequence[int]) -> dict[str, Any]:
    if name == "cnn":
        widths, side = [32], max(shape[1:]) // 2
        while side >= (4 if len(widths) < 3 else 8):
            widths.append(min(2 * widths[-1], 256))
            side //= 2
        return {"name": name, "widths": widths, "hidden": [256], "dropout": 0.25}
    if name == "mlp":
        return {"name": name, "hidden": [512, 256], "dropout": 0.1}
    if name not in _ZOO:
        raise TaskError(f"There is no model {name!r}. Choose from cnn, mlp, {', '.join(_ZOO)}.")
    return {"name": name}


def build_network(shape: Sequence[int], classes: int, name: str, **settings: Any) -> nn.Module:
    """The untrained network that an architecture describes. It maps scaled images to logits."""
    if name in _ZOO:
        return _ZOO[name](num_classes=classes, in_channels=shape[0], **settings)
    if name not in ("cnn", "mlp"):
        raise ValueError(f"this Rushlight has no model {name!r}.")
    return _plain_network(shape, classes, **settings)


def _plain_network(
    shape: Sequence[int], classes: int, hidden: Sequence[int], dropout: float, widths: Sequence[int] = ()
) -> nn.Sequential:
    """For each of `widths`, two 3×3 convolutions and a pooling; then dense layers, each after dropout."""
    channels, *sides = shape
    layers: list[nn.Module] = []
    for width in widths:
        window = min(sides[0], 2), min(sides[1], 2)
        layers += [models.conv_norm(channels, width), models.conv_norm(width, width), nn.MaxPool2d(window)]
        channels, sides = width, [side // step for side, step in zip(sides, window)]
    layers.append(nn.Flatten())
    features = channels * prod(sides)
    for units in hidden:
        layers += [nn.Dropout(dropout), nn.Linear(features, units), nn.ReLU()]
        features = units
    return nn.Sequential(*layers, nn.Dropout(dropout), nn.Linear(features, classes))
