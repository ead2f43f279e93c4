"""Batches from a dataset, made in this process or by workers."""

from __future__ import annotations

import collections
import itertools
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from ..._core.generator import Generator, follows_pytorch
from ..._core.nested import mapped
from ...backends import _cupy
from ._utils.collate import default_collate, default_convert
from ._workers import Exhausted, Failure, Workers, get_worker_info
from .dataset import Dataset, IterableDataset, _fetch, _rows
from .sampler import BatchSampler, RandomSampler, Sampler, SequentialSampler, _batch_count, _batches, _drawn_seed

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_T = TypeVar("_T", covariant=True)
_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")

# Libraries that derive loaders of their own import these.
_collate_fn_t = Callable[[list[_T]], Any]
_worker_init_fn_t = Callable[[int], None]


class _DatasetKind:
    Map, Iterable = 0, 1


class _InfiniteConstantSampler(Sampler[None]):
    """A stream has no indices, and says itself when it ends."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class DataLoader(Generic[_T]):
    """Iterates over a dataset in batches.

    Args:
        dataset: Anything with ``__getitem__`` and ``__len__``, or an ``IterableDataset``.
        batch_size: Samples in a batch. None gives each sample alone.
        shuffle: Whether each epoch has a new random order.
        sampler: The indices, in place of ``shuffle``.
        batch_sampler: The lists of indices, in place of ``batch_size``, ``shuffle``, ``sampler`` and ``drop_last``.
        num_workers: Processes that make batches. Each seeds tensorlite, ``random`` and NumPy differently.
        collate_fn: Makes a batch of a list of samples.
        pin_memory: If there is a GPU, put batches in pinned memory. ``pin_memory_device`` is only a hint.
        drop_last: Whether to drop a last batch that is short.
        timeout: The most seconds to wait for a worker's batch; 0 is no limit.
        worker_init_fn: Called with its number in each worker, after seeding.
        multiprocessing_context: A start method such as ``"spawn"``, or its context.
        generator: The source of the order and of the workers' seeds.
        prefetch_factor: Batches that each worker makes ahead; 2 by default.
        persistent_workers: Whether workers live on between epochs.
        in_order: If False, batches come as they are ready.
    """

    def __init__(
        self,
        dataset: Dataset[_T] | Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        streaming, ordered = isinstance(dataset, IterableDataset), shuffle or sampler is not None
        for_workers = prefetch_factor is not None or persistent_workers or multiprocessing_context is not None
        for wrong, rule in (
            (num_workers < 0 or timeout < 0, "num_workers and timeout must not be negative"),
            (for_workers and not num_workers, "prefetch_factor, persistent_workers and a context need num_workers > 0"),
            (prefetch_factor is not None and prefetch_factor < 1, "prefetch_factor must be positive"),
            (streaming and (ordered or batch_sampler is not None), "an IterableDataset takes no shuffle or sampler"),
            (shuffle and sampler is not None, "sampler option is mutually exclusive with shuffle"),
            (batch_size is None and drop_last, "batch_size=None is mutually exclusive with drop_last"),
            (
                batch_sampler is not None and (batch_size != 1 or ordered or drop_last),
                "batch_sampler option is mutually exclusive with batch_size, shuffle, sampler, and drop_last",
            ),
        ):
            if wrong:
                raise ValueError(f"DataLoader: {rule}")
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        if multiprocessing_context is not None and not hasattr(multiprocessing_context, "Process"):
            raise TypeError(f"DataLoader: {multiprocessing_context!r} is not a start method or its context")
        if sampler is None and streaming:
            sampler = _InfiniteConstantSampler()
        elif sampler is None:
            sized: Any = dataset
            sampler = RandomSampler(sized, generator=generator) if shuffle else SequentialSampler(sized)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset: Any = dataset
        self.batch_size, self.drop_last = batch_size, drop_last
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.multiprocessing_context, self.generator, self.in_order = multiprocessing_context, generator, in_order
        self.prefetch_factor = (prefetch_factor or 2) if num_workers else None
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.persistent_workers = persistent_workers
        self._workers: Workers | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_workers" in vars(self):  # the others were derived from it
            raise ValueError(f"{name} attribute should not be set after {type(self).__name__} is initialized")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_workers": None}

    @property
    def _dataset_kind(self) -> int:
        return _DatasetKind.Iterable if isinstance(self.dataset, IterableDataset) else _DatasetKind.Map

    @property
    def _index_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return _batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
        return len(self._index_sampler)

    def __iter__(self) -> Iterator[Any]:
        return self._get_iterator()

    def _get_iterator(self) -> Iterator[Any]:
        """Subclasses override this, to wrap each pass."""
        is_like_pytorch = follows_pytorch(self.generator)
        # As in PyTorch, the sampler starts first. A seed is drawn even for no workers, but once for persistent ones.
        indices = iter(self._index_sampler) if is_like_pytorch else None
        if is_like_pytorch and self._workers is not None and self._workers.stop.alive:
            seed = self._workers.seed + self.num_workers  # for new workers, should these fail
        else:
            seed = _drawn_seed(self.generator)
        indices = iter(self._index_sampler) if indices is None else indices
        if self.num_workers:
            return _MultiProcessingDataLoaderIter(self, indices, seed)
        return _BaseDataLoaderIter(self, indices)


class _Fetcher:
    """Makes the batch for an index or a list of them, or the next batch of a stream."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.dataset, self.collate = loader.dataset, loader.collate_fn
        self.batched, self.batch_size = loader.batch_sampler is not None, loader.batch_size
        self.drop_last = loader.drop_last
        self.stream: Iterator[Any] | None = None

    def restart(self) -> None:
        if isinstance(self.dataset, IterableDataset):
            self.stream = iter(self.dataset)

    def fetch(self, index: Any) -> Any:
        if self.stream is None:
            if self.batched and self.collate is default_collate and (rows := _rows(self.dataset, index)):
                return rows
            return self.collate(_fetch(self.dataset, index) if self.batched else self.dataset[index])
        samples = next(_batches(self.stream, self.batch_size or 1, self.drop_last), None)
        if samples is None or len(samples) < (self.batch_size or 1):
            self.stream = iter(())  # some iterators start again when asked after their end
        return Exhausted if samples is None else self.collate(samples if self.batched else samples[0])


class _BaseDataLoaderIter:
    """One pass, in this process. After an error in one batch it goes on with the next."""

    def __init__(self, loader: DataLoader[Any], indices: Iterator[Any]) -> None:
        if loader.timeout:
            raise AssertionError("DataLoader: a timeout needs num_workers > 0")
        self.loader, self.indices, self.fetcher = loader, indices, _Fetcher(loader)
        self.fetcher.restart()

    def __iter__(self) -> Iterator[Any]:
        return self

    def __len__(self) -> int:
        return len(self.loader)

    def __next__(self) -> Any:
        if (batch := self.fetcher.fetch(next(self.indices))) is Exhausted:
            raise StopIteration
        return self.delivered(batch)

    def delivered(self, batch: Any) -> Any:
        return mapped(_pinned, batch) if self.loader.pin_memory and _cupy.devices() else batch


def _pinned(value: Any) -> Any:
    return value.pin_memory() if hasattr(value, "pin_memory") else value


class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    """One pass by workers. Each answers in the order asked, so a queue of what was asked keeps the batches in order.

    An error ends the workers at once. If the caller goes on, new ones are asked for what is still due.
    """

    def __init__(self, loader: DataLoader[Any], indices: Iterator[Any], seed: int) -> None:
        self.loader, self.seed, self.indices = loader, seed, indices
        self.asked: collections.deque[tuple[int, Any]] = collections.deque()
        self.ask([*range(loader.num_workers)] * (loader.prefetch_factor or 2))
        self.start(loader._workers)

    def __del__(self) -> None:
        """Wrappers call this by name. Dropping the workers ends them, unless the loader keeps them."""
        vars(self).pop("workers", None)

    def ask(self, workers: list[int]) -> list[tuple[int, Any]]:
        self.asked += (tasks := list(zip(workers, self.indices)))
        return tasks

    def start(self, workers: Workers | None) -> None:
        if workers is None or not workers.stop.alive:
            workers = Workers(self.loader, _Fetcher(self.loader), self.seed)
            self.seed += self.loader.num_workers
        self.loader._workers = workers if self.loader.persistent_workers else None
        self.workers, self.epoch = workers, workers.begin_epoch()
        with workers.stopping_on_error():
            workers.send(self.asked)

    def __next__(self) -> Any:
        if self.asked and (self.epoch != self.workers.epoch or not self.workers.stop.alive):
            if isinstance(self.loader.dataset, IterableDataset):
                self.asked.clear()
                raise RuntimeError("DataLoader: a stream cannot go on after an error or a later epoch in its workers")
            self.start(None)
        batch: Any = Exhausted
        with self.workers.stopping_on_error():
            while self.asked and batch is Exhausted:
                due = [worker for worker, _ in self.asked]
                worker, batch = self.workers.answer(due[:1] if self.loader.in_order else due)
                del self.asked[due.index(worker)]
                if batch is not Exhausted:
                    self.workers.send(self.ask([worker]))
            if isinstance(batch, Failure):
                raise batch.error()
        if not self.asked and not self.loader.persistent_workers:
            self.workers.stop()
        if batch is Exhausted:
            raise StopIteration
        return self.delivered(batch)
