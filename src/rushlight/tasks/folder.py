"""The run folder, which is the same for every task: run.json describes it, and safetensors files hold the numbers."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from rushlight.core.serialization import UnreadableFile, load, save, write_atomically
from rushlight.train.checkpoint import CHECKPOINT_FILE, HISTORY_FILE

FORMAT = "rushlight-run"
VERSION = 1
DESCRIPTION_FILE = "run.json"
WEIGHTS_FILE = "model.safetensors"
TEST_FILE = "test.safetensors"
LOCK_FILE = ".lock"

Description = dict[str, Any]
Location = str | PathLike[str]


class TaskError(ValueError):
    """The data, the options or the run folder cannot be used. The message names the cause."""


class RunFolder:
    """A run is finished once its description has a result, which is written last."""

    def __init__(self, path: Location) -> None:
        self.path = Path(path)
        self.file = self.path / DESCRIPTION_FILE

    def description(self) -> Description:
        if not self.path.exists():
            raise TaskError(f"{self.path} does not exist.")
        if not self.file.is_file():
            raise TaskError(f"{self.path} is not a run folder: it has no {DESCRIPTION_FILE}.")
        try:
            description = json.loads(self.file.read_bytes())
        except (ValueError, RecursionError) as error:
            raise TaskError(f"{self.file} is damaged: {error}.") from None
        if not isinstance(description, dict) or description.get("format") != FORMAT:
            raise TaskError(f"{self.file} does not describe a Rushlight run.")
        if not isinstance(version := description.get("version"), int):
            raise TaskError(f"{self.file} is damaged: its version is {version!r}, not a whole number.")
        if version > VERSION:
            raise TaskError(
                f"{self.file} has run format {version!r}, but this Rushlight reads formats up to {VERSION}. "
                "Upgrade Rushlight."
            )
        return description

    def arrays(self, name: str) -> Any:
        try:
            return load(self.path / name)
        except FileNotFoundError:
            raise TaskError(f"{self.path} is incomplete: it has no {name}.") from None
        except UnreadableFile as error:
            raise TaskError(str(error)) from None

    @contextmanager
    def blamed(self, name: str) -> Iterator[None]:
        """Report what goes wrong in the block as damage to one of the run's files."""
        try:
            yield
        except TaskError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            cause = f"it has no entry {error}." if isinstance(error, KeyError) else error
            raise TaskError(f"{self.path / name} is damaged or belongs to another run: {cause}") from error

    def earlier(self, resume: bool, overwrite: bool) -> Description | None:
        """The description of the run to continue, if there is one. Raises unless a training may write here."""
        if resume and overwrite:
            raise TaskError("--resume keeps a run and --overwrite replaces it. Give only one of them.")
        if not self.path.exists():
            return None
        if not self.path.is_dir():
            raise TaskError(f"{self.path} is a file, but a run needs a folder.")
        if not self.file.exists():
            if other := next((entry for entry in self.path.iterdir() if not entry.name.startswith(".")), None):
                raise TaskError(f"{self.path} holds {other.name} and is not a run. Choose a new or empty folder.")
            return None
        description = self.description()
        if resume or overwrite:
            return description if resume else None
        state, remedy = ("a run", "") if description.get("result") else ("an unfinished run", "--resume to go on, or ")
        raise TaskError(f"{self.path} already holds {state}. Choose another folder, or add {remedy}--overwrite.")

    @contextmanager
    def training(self, description: Description, earlier: Description | None, overwrite: bool) -> Iterator[None]:
        """Hold the folder for one training. The system releases the lock even if the process is killed."""
        from filelock import FileLock, Timeout

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / LOCK_FILE).acquire(blocking=False)
        except Timeout:
            raise TaskError(f"Another training is writing to {self.path}. Choose another folder, or wait.") from None
        with held:
            if self.earlier(earlier is not None, overwrite) != earlier:
                raise TaskError(f"Another training changed {self.path} while the data were being read.")
            if earlier is None:
                for name in (CHECKPOINT_FILE, HISTORY_FILE, WEIGHTS_FILE, TEST_FILE):
                    (self.path / name).unlink(missing_ok=True)
                self._describe(description)
            yield

    def finish(self, description: Description, weights: dict[str, Any], test: dict[str, Any]) -> None:
        """The test split is copied in, so that the run can be scored wherever it or its data are moved."""
        save(weights, self.path / WEIGHTS_FILE)
        save(test, self.path / TEST_FILE)
        self._describe(description)
        (self.path / CHECKPOINT_FILE).unlink(missing_ok=True)

    def _describe(self, description: Description) -> None:
        text = json.dumps({"format": FORMAT, "version": VERSION, **description}, indent=2, allow_nan=False)
        write_atomically(self.file, f"{text}\n".encode())
