"""The image task: train a classifier on a folder of IDX files, and score and predict with the finished run."""

from __future__ import annotations

import sys
import warnings
from collections import OrderedDict
from dataclasses import asdict, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from rushlight import nn
from rushlight.core import Tensor, from_numpy, no_grad, zeros
from rushlight.core.generator import Generator, drawing_from
from rushlight.data import Compose, Normalize, RandomCrop, RandomHorizontalFlip
from rushlight.data.arguments import as_array
from rushlight.data.idx import read_images
from rushlight.nn import functional
from rushlight.tasks import image_data
from rushlight.tasks.folder import (
    DESCRIPTION_FILE,
    TEST_FILE,
    WEIGHTS_FILE,
    Description,
    Location,
    RunFolder,
    TaskError,
)
from rushlight.tasks.image_data import Examples, spelt
from rushlight.tasks.image_model import DEFAULT_MODEL, ImageRecipe, build_network, default_architecture, default_recipe
from rushlight.tasks.recipe import SmoothedInTraining, check_unchanged
from rushlight.train import count_steps, evaluate, fit, predict


class Standardise(Normalize):
    """Scaling in the data's own units, so that equal pixels give equal results whatever type holds them."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float())


def _untrained(description: Description) -> nn.Sequential:
    data, scaling = description["data"], description["scaling"]
    network = build_network(data["shape"], len(data["classes"]), **description["architecture"])
    return nn.Sequential(OrderedDict(scaling=Standardise(scaling["mean"], scaling["std"]), network=network))


class ImageRun:
    """A finished run. `model` maps raw images (count, *shape) to one logit for each of `classes`."""

    def __init__(self, folder: RunFolder, description: Description) -> None:
        self._folder = folder
        self.path = folder.path
        self.description = description
        with folder.blamed(DESCRIPTION_FILE), drawing_from(Generator()):  # the caller's random stream is left alone
            self.shape = tuple(description["data"]["shape"])
            self.classes = np.array(description["data"]["classes"], np.int64)
            self.model = _untrained(description).eval()
            self._batch_size = int(description["recipe"]["batch_size"])
            self._brightest = float(description["scaling"]["range"][1])
        with folder.blamed(WEIGHTS_FILE):
            self.model.network.load_state_dict(folder.arrays(WEIGHTS_FILE))

    def evaluate(self, data: Location | None = None, *, progress: bool = False) -> dict[str, float]:
        """The `examples`, mean cross-entropy `loss` and `accuracy` on IDX files, or on the run's test split."""
        examples = self._test_split() if data is None else image_data.read_for_scoring(data)
        examples.check_against(self.shape, self.classes)
        self._check_scale(examples.images, examples.image_file)
        _say(progress, f"scoring {len(examples):,} images of {examples.image_file}")
        return evaluate(
            self.model,
            functional.cross_entropy,
            examples.tensors(self.classes),
            metrics=["accuracy"],
            batch_size=self._batch_size,
            progress=progress,
        )

    def probabilities(self, inputs: Any) -> np.ndarray:
        """For each image, the probability of each of `classes`.

        `inputs` is an array, tensor or list of images, a single image, or the path of an IDX file. Pixels are in the
        units of the training files, and channels may come first or last.
        """
        images = self._as_batch(inputs)
        if not len(images):
            return np.zeros((0, len(self.classes)), np.float32)
        return predict(self.model, from_numpy(images), batch_size=self._batch_size).softmax(1).numpy().copy()

    def predict(self, inputs: Any) -> np.ndarray:
        """The likeliest label of each image, as the training files spelt it. `inputs` is as for `probabilities`."""
        return self.classes[self.probabilities(inputs).argmax(1)]

    def _test_split(self) -> Examples:
        file = self.path / TEST_FILE
        if not file.exists():
            raise TaskError(f"{file} is missing, so the run has no test split. Give the data to score.")
        with self._folder.blamed(TEST_FILE):
            stored = self._folder.arrays(TEST_FILE)
            return Examples(stored["images"], stored["labels"], file, file)

    def _as_batch(self, inputs: Any) -> np.ndarray:
        source = inputs if isinstance(inputs, str | PathLike) else "The input"
        images = read_images(inputs) if source is inputs else as_array(inputs)
        if images.dtype.kind not in "biuf":
            raise TypeError(f"Images must be arrays of numbers, not of {images.dtype}.")
        channels, height, width = self.shape
        planar = [self.shape, (height, width)] if channels == 1 else [self.shape]
        if images.shape == (0,) or any(form in (images.shape, images.shape[1:]) for form in planar):
            images = images.reshape(-1, *self.shape)
        elif (height, width, channels) in (images.shape, images.shape[1:]):
            images = images.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
        else:
            raise TaskError(f"{source} has shape {images.shape}, but the run takes images of {spelt(self.shape)}.")
        image_data.check_values(images, source)
        self._check_scale(images, source)
        return images if images.dtype == np.uint8 else images.astype(np.float32)

    def _check_scale(self, images: np.ndarray, source: object) -> None:
        """Bytes that were divided by 255 on one side only would give confident nonsense."""
        brightest = float(images.max(initial=0))
        low, high = sorted((brightest, self._brightest))
        if 0 < low <= 1 and high >= 128 and (images.dtype.kind == "f" or brightest == high):
            warnings.warn(
                f"{source} has pixels up to {brightest:g}, but the training images had up to {self._brightest:g}. "
                "Give pixels in the training files' units: the model scales them itself.",
                stacklevel=2,
            )


def train_images(
    data: Location,
    out: Location,
    *,
    model: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> ImageRun:
    """Train a classifier on a folder of IDX files, and keep it in the run folder `out`.

    `settings` override the recipe that is chosen for the data: `epochs`, `seed`, `batch_size`, `lr`, `weight_decay`,
    `label_smoothing`, `val_fraction`, `shift` and `flip`. None leaves a setting at its default.
    """
    if unknown := sorted(settings.keys() - {field.name for field in fields(ImageRecipe)}):
        raise TypeError(f"train_images() has no setting {unknown[0]!r}.")
    given = {name: value for name, value in {"model": model, **settings}.items() if value is not None}
    folder = RunFolder(out)
    earlier = folder.earlier(resume, overwrite)
    splits = image_data.read_splits(data)
    if "validation" in splits and "val_fraction" in given:
        raise TaskError(f"--val-fraction has no use, for {splits['validation'].image_file} is the validation split.")
    digest, has_test = image_data.fingerprint(splits), "test" in splits
    if earlier is None:
        architecture, recipe = _chosen(splits["train"], given)
    else:
        architecture, recipe = _recorded(folder, earlier, given, digest, data)
        if earlier.get("result"):
            _say(progress, f"{folder.path} is already finished")
            return ImageRun(folder, earlier)
    splits = image_data.completed(splits, recipe.val_fraction, recipe.seed)
    description = earlier or _described(splits, digest, architecture, recipe)
    with drawing_from(Generator().manual_seed(recipe.seed)):
        classifier = _untrained(description)
        _check_takes(classifier, description)
        with folder.training(description, earlier, overwrite):
            _say(progress, _summary(description, classifier, has_test))
            description = {**description, "result": _fit(classifier, splits, recipe, folder.path, progress)}
            test = {"images": splits["test"].images, "labels": splits["test"].labels}
            folder.finish(description, classifier.network.state_dict(), test)
            return ImageRun(folder, folder.description())


def _chosen(train: Examples, given: dict[str, Any]) -> tuple[dict[str, Any], ImageRecipe]:
    shape, overrides = train.images.shape[1:], dict(given)
    architecture = default_architecture(overrides.pop("model", DEFAULT_MODEL), shape)
    recipe = replace(default_recipe(len(train), shape), **overrides)
    if recipe.shift >= min(shape[1:]):
        raise TaskError(f"--shift {recipe.shift} would move images of {spelt(shape)} out of sight.")
    return architecture, recipe


def _recorded(
    folder: RunFolder, earlier: Description, given: dict[str, Any], digest: str, data: Location
) -> tuple[dict[str, Any], ImageRecipe]:
    with folder.blamed(DESCRIPTION_FILE):
        if earlier["data"]["sha256"] != digest:
            raise TaskError(f"{data} does not hold the data that {folder.path} was started on, so it cannot resume.")
        check_unchanged({"model": earlier["architecture"]["name"], **earlier["recipe"]}, given)
        return earlier["architecture"], ImageRecipe(**earlier["recipe"])


def _described(
    splits: dict[str, Examples], digest: str, architecture: dict[str, Any], recipe: ImageRecipe
) -> Description:
    train = splits["train"]
    return {
        "task": "image",
        "data": {
            "sha256": digest,
            "examples": {name: len(splits[name]) for name in ("train", "validation", "test")},
            "shape": list(train.images.shape[1:]),
            "classes": np.unique(train.labels).tolist(),
        },
        "scaling": image_data.scaling(train.images),
        "architecture": architecture,
        "recipe": asdict(recipe),
        "result": None,
    }


def _check_takes(classifier: nn.Module, description: Description) -> None:
    """Shapes are checked as the graph is built, so this computes nothing."""
    shape, name = description["data"]["shape"], description["architecture"]["name"]
    try:
        with no_grad():
            classifier.eval()(zeros(2, *shape))
    except (ValueError, RuntimeError) as error:
        raise TaskError(f"The model {name} cannot take images of {spelt(shape)}. {error}") from None
    classifier.train()


def _fit(
    classifier: nn.Module, splits: dict[str, Examples], recipe: ImageRecipe, folder: Path, progress: bool
) -> dict[str, float]:
    classes, size = np.unique(splits["train"].labels), splits["train"].images.shape[2:]
    train, validation = (splits.pop(name).tensors(classes) for name in ("train", "validation"))  # frees the arrays
    shift = [RandomCrop(size, recipe.shift, padding_mode="edge")] if recipe.shift else []  # a background need not be 0
    optimizer = recipe.optimizer(classifier)
    history = fit(
        classifier,
        SmoothedInTraining(recipe.label_smoothing),
        train,
        validation,
        optimizer,
        epochs=recipe.epochs,
        batch_size=recipe.batch_size,
        scheduler=recipe.scheduler(optimizer, count_steps(train, epochs=recipe.epochs, batch_size=recipe.batch_size)),
        metrics=["accuracy"],
        augment=Compose([*shift, RandomHorizontalFlip()] if recipe.flip else shift),
        keep_best=True,
        checkpoint=folder,
        resume=True,
        progress=progress,
    )
    if history.best is None:
        raise TaskError("No epoch had a finite validation loss. Start again with a lower --lr.")
    kept = {name: history.best[name] for name in ("epoch", "val_loss", "val_accuracy")}
    return {**kept, "seconds": sum(record["seconds"] for record in history)}


def _summary(description: Description, classifier: nn.Module, has_test: bool) -> str:
    data, counts = description["data"], description["data"]["examples"]
    settings = dict(description["architecture"])
    name, parameters = settings.pop("name"), sum(parameter.numel() for parameter in classifier.parameters())

    def listed(values: dict[str, Any]) -> list[str]:
        return [f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value}" for key, value in values.items()]

    return (
        f"task    image: {spelt(data['shape'])}, {len(data['classes']):,} classes\n"
        f"split   {counts['train']:,} training, {counts['validation']:,} validation, {counts['test']:,} test"
        f"{'' if has_test else ' (held out, as there are no test files)'}\n"
        f"model   {', '.join([name, *listed(settings)])}: {parameters:,} parameters\n"
        f"recipe  {', '.join(listed(description['recipe']))}"
    )


def _say(progress: bool, text: str) -> None:
    if progress:
        print(text, file=sys.stderr, flush=True)
