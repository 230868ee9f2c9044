"""The DataLoader. An epoch is a function of one seed, so neither threads nor a restart change its batches."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count, islice
from typing import Any, Generic, TypeVar

from rushlight.core.context import context
from rushlight.core.evaluation import settle
from rushlight.core.generator import Generator, drawing_from
from rushlight.data.arguments import draw_seed, whole_number
from rushlight.data.collate import default_collate, default_convert
from rushlight.data.datasets import IterableDataset, Rows, examples_at, settled
from rushlight.data.samplers import BatchSampler, RandomSampler, SequentialSampler, batch_count, in_batches
from rushlight.data.workers import END, Job, WorkerInfo, get_worker_info, prefetched

T_co = TypeVar("T_co", covariant=True)
_FEW = 8  # pending operations, such as running sums, that can wait for the next batch's plan
_SPREAD = 0x9E3779B97F4A7C15  # odd, so that the batches of an epoch never share a seed


def skipping(iterator: Iterator[Any], items: int) -> Iterator[Any]:
    """`iterator`, advanced now rather than at its first use."""
    deque(islice(iterator, items), maxlen=0)
    return iterator


def _seeded(seed: int, number: int, job: Job) -> Any:
    seed = (seed + (number + 1) * _SPREAD) % 2**63
    if (worker := get_worker_info()) is not None:
        worker.seed = seed
    with drawing_from(Generator().manual_seed(seed)):
        return job()


def drawn(sampler: Iterable[Any], seed: int) -> Iterator[Any]:
    """A sampler's items, with its draws kept apart from those that the model makes in between."""
    generator = Generator().manual_seed(seed)
    with drawing_from(generator):
        iterator = iter(sampler)
    while True:
        with drawing_from(generator):
            item = next(iterator, END)
        if item is END:
            return
        yield item


class DataLoader(Generic[T_co]):
    """Batches of a data set, with PyTorch's arguments. Workers are threads, each with a shallow copy of the data set.

    Batches always come in order. `pin_memory` has nothing to do on a CPU, here as in PyTorch.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        self.num_workers = whole_number("num_workers", num_workers, least=0)
        self._streams = isinstance(dataset, IterableDataset)
        if multiprocessing_context is not None or pin_memory_device:
            raise ValueError("multiprocessing_context and pin_memory_device do not apply: workers are CPU threads.")
        if timeout < 0:
            raise ValueError(f"timeout must not be negative, but is {timeout}.")
        if not num_workers and (prefetch_factor is not None or persistent_workers or timeout):
            raise ValueError("prefetch_factor, persistent_workers and timeout need num_workers of at least 1.")
        if self._streams and (shuffle or sampler is not None or batch_sampler is not None):
            raise ValueError("An IterableDataset sets its own order, so it takes no shuffle, sampler or batch_sampler.")
        if not self._streams and not hasattr(dataset, "__getitem__"):
            raise TypeError(f"A data set needs __getitem__ or to be an IterableDataset; {type(dataset)} is neither.")
        if sampler is not None and shuffle:
            raise ValueError("sampler and shuffle=True both set the order. Pass one of them.")
        if batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last):
            raise ValueError("batch_sampler cannot be combined with batch_size, shuffle, sampler or drop_last.")
        if batch_size is None and drop_last:
            raise ValueError("drop_last needs batches, but batch_size is None.")
        self.batch_size = None
        if batch_size is not None and batch_sampler is None:
            self.batch_size = whole_number("batch_size", batch_size)
        if not self._streams and batch_sampler is None:
            if sampler is None:
                sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
            if self.batch_size is not None:
                batch_sampler = BatchSampler(sampler, self.batch_size, drop_last)
        self.dataset = dataset
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self._batches = batch_sampler is not None or batch_size is not None
        self.collate_fn = collate_fn or (default_collate if self._batches else default_convert)
        self.pin_memory = pin_memory
        self.drop_last = drop_last
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.generator = generator
        self.prefetch_factor = 2 if prefetch_factor is None else whole_number("prefetch_factor", prefetch_factor)
        self.persistent_workers = persistent_workers
        self.in_order = in_order
        self._prepared: dict[int, Any] = {}  # persistent workers' copies of the data set, after worker_init_fn

    def __len__(self) -> int:
        if self._streams:
            return batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)
        return len(self._index_sampler)

    def __iter__(self) -> Iterator[Any]:
        return _one_at_a_time(self.epoch())

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._batches else self.sampler

    def rows(self) -> Rows | None:
        """The tensors behind the data set, if a batch is only a gather from them."""
        plain = self._batches and self.collate_fn is default_collate and self.worker_init_fn is None
        return Rows.of(self.dataset) if plain else None

    def indices(self, skip: int = 0) -> tuple[int, Iterator[Any]]:
        """Start an epoch: its seed, and the indices of each batch after the first `skip`."""
        seed = draw_seed(self.generator)
        return seed, skipping(drawn(self._index_sampler, seed), skip)

    def epoch(self, skip: int = 0) -> Iterator[Any]:
        """Start an epoch, leaving out its first `skip` batches. Only a stream has to read those."""
        if self._streams:
            seed, workers = draw_seed(self.generator), max(self.num_workers, 1)
            jobs = [self._stream_jobs(seed, count(worker, workers)) for worker in range(workers)]
            return skipping(self._results(jobs, 0), skip)
        seed, batches = self.indices(skip)
        if (rows := self.rows()) is not None:
            return (rows.take(rows.locate(batch)) for batch in batches)
        return self.fetched(seed, batches, skip)

    def fetched(self, seed: int, batches: Iterator[Any], skip: int) -> Iterator[Any]:
        """The batches at these indices, which follow the first `skip` of an epoch. No indices (None) give None."""
        shared = (partial(_seeded, seed, at, partial(self._fetch, batch)) for at, batch in enumerate(batches, skip))
        return self._results([shared] * max(self.num_workers, 1), skip)

    def _results(self, jobs: list[Iterator[Job]], first: int) -> Iterator[Any]:
        if not self.num_workers:
            return _in_this_thread(jobs[0])
        workers = [_Worker(self, number) for number in range(self.num_workers)]
        return prefetched([*workers], jobs, first % self.num_workers, self.prefetch_factor, self.timeout)

    def _own_dataset(self) -> Any:
        worker = get_worker_info()
        return worker.prepared() if isinstance(worker, _Worker) and worker.loader is self else self.dataset

    def _fetch(self, indices: Any) -> Any:
        if indices is None:
            return None
        dataset = self._own_dataset()
        return self.collate_fn(examples_at(dataset, indices) if self._batches else dataset[indices])

    def _stream(self) -> Iterator[Any]:
        dataset = settled(self._own_dataset())
        for item in in_batches(dataset, self.batch_size, self.drop_last) if self.batch_size else dataset:
            yield self.collate_fn(item)

    def _stream_jobs(self, seed: int, numbers: Iterator[int]) -> Iterator[Job]:
        advance = partial(next, self._stream(), END)
        return (partial(_seeded, seed, number, advance) for number in numbers)


def _one_at_a_time(batches: Iterator[Any]) -> Iterator[Any]:
    """A loop that reads no value would otherwise put many batches in each plan, and never in the same way."""
    for batch in batches:
        yield batch
        if len(context.backlog.pending) > _FEW:
            settle()


def _in_this_thread(jobs: Iterator[Job]) -> Iterator[Any]:
    for job in jobs:
        if (batch := job()) is END:
            return
        yield batch


class _Worker(WorkerInfo):
    def __init__(self, loader: DataLoader[Any], number: int) -> None:
        self.loader = loader
        self.ready = number in loader._prepared
        dataset = loader._prepared[number] if self.ready else copy.copy(loader.dataset)
        super().__init__(number, loader.num_workers, dataset)

    def prepared(self) -> Any:
        if not self.ready:
            if self.loader.worker_init_fn is not None:
                with drawing_from(Generator().manual_seed(self.seed ^ 1)):  # the batch's draws stay as they would be
                    self.loader.worker_init_fn(self.id)
            self.ready = True
            if self.loader.persistent_workers:
                self.loader._prepared[self.id] = self.dataset
        return self.dataset
