"""Threads that make batches ahead of time, and hand them over in order."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from rushlight.core.evaluation import settle

END = object()  # a worker's answer once its stream has run out
Job = Callable[[], Any]


@dataclass
class WorkerInfo:
    id: int
    num_workers: int
    dataset: Any  # this worker's shallow copy
    seed: int = 0  # new for each batch, for random libraries other than Rushlight


_worker: ContextVar[WorkerInfo | None] = ContextVar("worker", default=None)


def get_worker_info() -> WorkerInfo | None:
    """Inside a loader's worker, its `id`, `num_workers`, `dataset` and `seed`. Elsewhere None."""
    return _worker.get()


def _work(worker: WorkerInfo, job: Job) -> Any:
    _worker.set(worker)
    try:
        batch = job()
        settle()  # pending work belongs to the thread that recorded it
    except Exception as error:
        error.add_note(f"Raised in DataLoader worker {worker.id}.")
        raise
    return batch


def prefetched(
    workers: list[WorkerInfo], jobs: list[Iterator[Job]], first: int, depth: int, timeout: float
) -> Generator[Any, None, None]:
    """The results of each worker's jobs, taken in turn from worker `first` on. The threads end with the iterator."""
    settle()
    threads = [ThreadPoolExecutor(1, f"rushlight-loader-{worker.id}") for worker in workers]
    queue: deque[tuple[int, Future[Any]]] = deque()
    owner, stuck = threading.current_thread(), False

    def submit(turn: int) -> None:
        if (job := next(jobs[turn], None)) is not None:
            queue.append((turn, threads[turn].submit(_work, workers[turn], job)))

    try:
        for turn in islice(cycle(range(len(workers))), first, first + depth * len(workers)):
            submit(turn)
        while queue:
            turn, future = queue.popleft()
            if stuck := bool(timeout and wait([future], timeout).not_done):
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds, waiting for worker {turn}.")
            if (batch := future.result()) is not END:
                submit(turn)
                yield batch
    finally:
        for thread in threads:
            thread.shutdown(wait=False, cancel_futures=True)
        # The collector may close an abandoned iterator on any thread, and a worker cannot wait for itself.
        if not stuck and threading.current_thread() is owner:
            for thread in threads:
                thread.shutdown()
