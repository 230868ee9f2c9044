"""From a user's files to a trained model in a run folder, and from that folder to scores and predictions."""

from rushlight.tasks.demo import run_demo
from rushlight.tasks.folder import TaskError
from rushlight.tasks.image import ImageRun, train_images
from rushlight.tasks.loading import load_run

__all__ = ["ImageRun", "TaskError", "load_run", "run_demo", "train_images"]
