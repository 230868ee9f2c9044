"""The tasks by name. Each is imported only when it is used."""

from __future__ import annotations

from pkgutil import resolve_name

from rushlight.tasks.messages import TaskError
from rushlight.tasks.task import Task

TASKS = {
    "image": "image:ImageTask",
    "table": "table:TableTask",
    "text": "text:TextTask",
    "series": "series:SeriesTask",
    "forecast": "forecast:ForecastTask",
    "language": "language:LanguageTask",
    "seq2seq": "seq2seq:Seq2SeqTask",
}


def task_named(name: str) -> type[Task]:
    if name not in TASKS:
        raise TaskError(f"There is no task {name!r}. Choose from {', '.join(TASKS)}.")
    found: type[Task] = resolve_name(f"rushlight.tasks.{TASKS[name]}")
    return found
