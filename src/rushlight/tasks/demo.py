"""A first run that needs no data and no network: a sample of Fashion-MNIST, whose NOTICE lies beside it."""

from __future__ import annotations

from itertools import count
from pathlib import Path

from rushlight.tasks.folder import Location
from rushlight.tasks.trained import TrainedRun
from rushlight.tasks.training import train

SAMPLE = Path(__file__).with_name("sample")
EPOCHS = 5  # far fewer than the default for so few images, to end within seconds


def _unused_folder() -> Path:
    names = ("demo" if number == 1 else f"demo-{number}" for number in count(1))
    return next(path for name in names if not (path := Path("runs", name)).exists())


def run_demo(out: Location | None = None, *, progress: bool = True) -> TrainedRun:
    """Train on the sample, into `out` or the first free one of runs/demo, runs/demo-2, and so on."""
    return train(SAMPLE, _unused_folder() if out is None else out, task="image", epochs=EPOCHS, progress=progress)
