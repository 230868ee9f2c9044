"""The commands and their options. Each imports the library as it runs, so that --help answers at once."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from rushlight import __version__
from rushlight.cli.output import reported, show, use_utf8

if TYPE_CHECKING:
    from rushlight.tasks import ImageRun

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]


def _setting(text: str, *names: str, metavar: str | None = None) -> typer.models.OptionInfo:
    return Option(*names, help=text, metavar=metavar, rich_help_panel="Recipe (chosen from the data unless given)")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rushlight {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """Deep learning on the computer you have. Start with `rushlight demo`."""


def _trained(run: "ImageRun") -> dict[str, object]:
    result = run.description["result"]
    return {
        "run": run.path,
        "training time": f"{result['seconds']:.1f} s",
        "validation loss": result["val_loss"],
        "validation accuracy": result["val_accuracy"],
    }


@app.command()
def demo(
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The folder to write; by default a new one in runs/.")
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Train and test on a built-in sample of 3,000 Fashion-MNIST images."""
    from rushlight.tasks import run_demo

    with reported():
        run = run_demo(out, progress=not quiet)
        scores = run.evaluate(progress=not quiet)
    show(_trained(run) | {f"test {name}": value for name, value in scores.items()})


@app.command()
def train(
    data: Annotated[Path, Argument(metavar="DATA", help="A folder of IDX files, as MNIST comes in.")],
    out: Annotated[Path, Option(metavar="RUN", help="The folder to write.")],
    resume: Annotated[bool, Option("--resume", help="Continue the run in RUN from where it stopped.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in RUN.")] = False,
    quiet: Quiet = False,
    model: Annotated[str | None, _setting("cnn (the default), mlp, lenet5, resnet20, ...", metavar="NAME")] = None,
    epochs: Annotated[int | None, _setting("Passes over the training split.")] = None,
    seed: Annotated[int | None, _setting("Seeds the validation split, the weights and the order.")] = None,
    batch_size: Annotated[int | None, _setting("Images in each step.")] = None,
    lr: Annotated[float | None, _setting("The peak learning rate.")] = None,
    weight_decay: Annotated[float | None, _setting("AdamW's decay.")] = None,
    label_smoothing: Annotated[float | None, _setting("The share of each target spread over all classes.")] = None,
    val_fraction: Annotated[float | None, _setting("The share of the images held out for validation.")] = None,
    shift: Annotated[int | None, _setting("Move training images by up to this many pixels.")] = None,
    flip: Annotated[bool | None, _setting("Mirror training images at random.", "--flip/--no-flip")] = None,
) -> None:
    """Train an image classifier, and save it in a run folder."""
    from rushlight.tasks import train_images

    with reported(interrupted="Interrupted. To go on, repeat the command with --resume."):
        run = train_images(
            data,
            out,
            model=model,
            resume=resume,
            overwrite=overwrite,
            progress=not quiet,
            epochs=epochs,
            seed=seed,
            batch_size=batch_size,
            lr=lr,
            weight_decay=weight_decay,
            label_smoothing=label_smoothing,
            val_fraction=val_fraction,
            shift=shift,
            flip=flip,
        )
    show(_trained(run))


@app.command()
def evaluate(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that train or demo wrote.")],
    data: Annotated[Path | None, Argument(metavar="[DATA]", help="IDX files; by default the run's test split.")] = None,
    json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    quiet: Quiet = False,
) -> None:
    """Score a run: the number of examples, the loss and the accuracy."""
    from rushlight.tasks import load_run
    from rushlight.train.history import json_lines

    with reported():
        scores = load_run(run).evaluate(data, progress=not quiet)
    if json:
        print(json_lines([scores]), end="")
    else:
        show(scores)


def main() -> None:
    use_utf8()
    app(prog_name="rushlight")
