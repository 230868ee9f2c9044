"""Opening a finished run as the class of its task."""

from __future__ import annotations

from rushlight.tasks.folder import Location, RunFolder, TaskError
from rushlight.tasks.image import ImageRun

_RUNS = {"image": ImageRun}


def load_run(path: Location) -> ImageRun:
    """The finished run in a folder that `rushlight train` wrote. Loading it runs no code from that folder."""
    folder = RunFolder(path)
    description = folder.description()
    if (task := str(description.get("task"))) not in _RUNS:
        raise TaskError(f"{folder.file} is for the task {task!r}, which this Rushlight lacks. Upgrade Rushlight.")
    if not description.get("result"):
        raise TaskError(f"{folder.path} holds an unfinished run. Finish it: repeat its train command with --resume.")
    return _RUNS[task](folder, description)
