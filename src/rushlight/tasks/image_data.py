"""Labelled images: read, checked against one another, split, and measured for scaling."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rushlight.core import Tensor, from_numpy
from rushlight.data import stratified_split
from rushlight.data.idx import IdxPair, find_idx
from rushlight.tasks.folder import Location, TaskError

MAX_CLASSES = 10_000
MAX_PIXELS = 1024 * 1024
MAX_VALUE = 1e30  # scaling happens in float32
TEST_FRACTION = 0.1  # held out where the data have no test files
_CHUNK = 2**20  # values that are widened to float64 at a time


@dataclass(frozen=True)
class Examples:
    """Images (count, channels, height, width) and labels as they are stored, and the files that they came from."""

    images: np.ndarray
    labels: np.ndarray
    image_file: Path
    label_file: Path

    @classmethod
    def read(cls, pair: IdxPair) -> Examples:
        examples = cls(*pair.read(), pair.images[0], pair.labels[0])
        check_values(examples.images, examples.image_file)
        return examples

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> Examples:
        return Examples(self.images[rows], self.labels[rows], self.image_file, self.label_file)

    def check_against(self, shape: Sequence[int], classes: np.ndarray) -> None:
        """Raise unless these are images and labels of the kind that a model is trained on."""
        if list(self.images.shape[1:]) != list(shape):
            raise TaskError(
                f"{self.image_file} has images of {spelt(self.images.shape[1:])}, "
                f"but the training images are {spelt(shape)}."
            )
        if (unknown := ~np.isin(self.labels, classes)).any():
            raise TaskError(
                f"{self.label_file}: label {unknown.argmax() + 1:,} is {self.labels[unknown.argmax()]}, which no "
                f"training image has. Their {len(classes):,} labels lie from {classes[0]} to {classes[-1]}."
            )

    def tensors(self, classes: np.ndarray) -> tuple[Tensor, Tensor]:
        """The images, still in their stored type, and each label's position among the sorted `classes`."""
        return from_numpy(self.images), from_numpy(np.searchsorted(classes, self.labels).astype(np.int64))


def spelt(shape: Sequence[int]) -> str:
    channels, height, width = shape
    return f"{height}x{width} with {channels} channel{'s' * (channels > 1)}"


def check_values(images: np.ndarray, source: object) -> None:
    if (
        images.dtype.kind == "f"
        and images.size
        and not -MAX_VALUE < float(images.min()) <= float(images.max()) < MAX_VALUE
    ):
        raise TaskError(
            f"{source} has values from {images.min():g} to {images.max():g}, "
            f"but pixels must be finite and within ±{MAX_VALUE:g}."
        )


def read_splits(data: Location) -> dict[str, Examples]:
    """The splits that the files themselves define. One of them is "train"."""
    pairs = find_idx(data)
    if "train" not in pairs:
        raise TaskError(f"{data} has only {' and '.join(pairs)} files, and none like train-images-idx3-ubyte.")
    splits = {name: Examples.read(pair) for name, pair in sorted(pairs.items())}
    train = splits["train"]
    shape, classes = train.images.shape[1:], np.unique(train.labels)
    if shape[1] * shape[2] > MAX_PIXELS:
        raise TaskError(f"{train.image_file} has images of {spelt(shape)}, but the limit is {MAX_PIXELS:,} pixels.")
    if not 2 <= len(classes) <= MAX_CLASSES:
        found = f"only the label {classes[0]}" if len(classes) == 1 else f"{len(classes):,} different labels"
        raise TaskError(f"{train.label_file} has {found}, but a classifier needs from 2 to {MAX_CLASSES:,}.")
    for examples in splits.values():
        examples.check_against(shape, classes)
    return splits


def read_for_scoring(data: Location) -> Examples:
    """The split of the file that is named; of a folder, the test files, or else its only other ones."""
    pairs = find_idx(data)
    named = [pair for pair in pairs.values() if Path(data) in pair.images + pair.labels]
    return Examples.read(named[0] if named else pairs.get("test") or pairs.get("validation") or pairs["train"])


def completed(splits: dict[str, Examples], val_fraction: float, seed: int) -> dict[str, Examples]:
    """All three splits. Those that have no files come out of the training images, class by class."""
    splits = dict(splits)
    # The test split ignores the seed and the validation share, so that runs on the same data can be compared.
    test_fraction = max(TEST_FRACTION, 1 / max(len(splits["train"]), 2))
    for name, fraction, chooser in (("test", test_fraction, 0), ("validation", val_fraction, seed)):
        if name not in splits:
            train = splits["train"]
            try:
                kept, held_out = stratified_split(train.labels, [1 - fraction, fraction], chooser)
            except ValueError:
                raise TaskError(
                    f"{train.image_file} has too few images to hold out {fraction:.2%} for the {name} split: "
                    f"{len(train):,} are left, in {len(np.unique(train.labels)):,} classes."
                ) from None
            splits["train"], splits[name] = train.take(kept), train.take(held_out)
    return splits


def fingerprint(splits: dict[str, Examples]) -> str:
    """A digest of the values, which does not depend on the files' names, places or compression."""
    digest = hashlib.sha256()
    for name, examples in splits.items():
        digest.update(f"{name} {examples.images.shape} {examples.images.dtype}".encode())
        digest.update(examples.images.data)
        digest.update(examples.labels.data)
    return digest.hexdigest()


def scaling(images: np.ndarray) -> dict[str, Any]:
    """Each channel's mean and standard deviation, and the range of all values. A constant channel is only centred."""
    chunks = np.array_split(images, min(images.size // _CHUNK + 1, len(images)))
    axes, count = (0, 2, 3), images[:, 0].size
    mean = images.mean(axes, np.float64, keepdims=True)
    deviation = np.sqrt(sum(np.square(chunk - mean).sum(axes) for chunk in chunks) / count)
    varies = (images.min(axes) < images.max(axes)) & (deviation > 1 / MAX_VALUE)
    return {
        "mean": mean.ravel().tolist(),
        "std": np.where(varies, deviation, 1).tolist(),
        "range": [float(images.min()), float(images.max())],
    }
