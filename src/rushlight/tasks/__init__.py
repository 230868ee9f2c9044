"""From a user's files to a trained model in a run folder, and from that folder to scores and predictions."""

from rushlight.tasks.comparison import compare
from rushlight.tasks.demo import run_demo
from rushlight.tasks.messages import TaskError
from rushlight.tasks.trained import TrainedRun, load_run
from rushlight.tasks.training import train

__all__ = ["TaskError", "TrainedRun", "compare", "load_run", "run_demo", "train"]
