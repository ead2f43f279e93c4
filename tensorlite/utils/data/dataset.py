"""Datasets, and ways to join and split them."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from ..._api import randperm, tensor
from ..._core.generator import Generator
from ..._core.tensor import Tensor

__all__ = [
    "ChainDataset", "ConcatDataset", "Dataset", "IterableDataset", "StackDataset", "Subset", "TensorDataset",
    "random_split",
]  # fmt: skip

_T = TypeVar("_T", covariant=True)


class Dataset(Generic[_T]):
    """Samples by index. Define ``__getitem__`` and ``__len__``, and ``__getitems__`` if a batch is quicker at once."""

    def __getitem__(self, index: Any) -> _T:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Dataset[Any]) -> Dataset[Any]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_T], Iterable[_T]):
    """A stream of samples. Define ``__iter__``. Each loader worker runs it, so split it by ``get_worker_info()``."""

    def __add__(self, other: Dataset[Any]) -> Dataset[Any]:
        return ChainDataset([self, other])


def _fetch(dataset: Any, indices: Any) -> Any:
    at_once = getattr(dataset, "__getitems__", None)
    return at_once(indices) if at_once else [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample ``i`` is the tuple of row ``i`` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if len(set(sizes := [x.size(0) for x in tensors])) > 1:
            raise AssertionError(f"TensorDataset: size mismatch between tensors, whose first sizes are {sizes}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)

    def __len__(self) -> int:
        return self.tensors[0].size(0)


class StackDataset(Dataset[Any]):
    """Sample ``i`` is the tuple, or the dict if they are named, of sample ``i`` of each dataset."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset: needs datasets either by position or by name")
        if len(lengths := set(map(len, args or kwargs.values()))) > 1:
            raise ValueError(f"StackDataset: size mismatch between datasets, whose lengths are {sorted(lengths)}")
        self.datasets: Any = args or kwargs
        self._length = lengths.pop()

    def _parts(self) -> Iterable[Any]:
        return self.datasets.values() if isinstance(self.datasets, dict) else self.datasets

    def _sample(self, values: Iterable[Any]) -> Any:
        return dict(zip(self.datasets, values)) if isinstance(self.datasets, dict) else tuple(values)

    def __getitem__(self, index: Any) -> Any:
        return self._sample(part[index] for part in self._parts())

    def __getitems__(self, indices: list[Any]) -> list[Any]:
        if type(self).__getitem__ is not StackDataset.__getitem__:  # a subclass's own version must not be passed over
            return [self[index] for index in indices]
        columns = [_fetch(part, indices) for part in self._parts()]
        if any(len(column) != len(indices) for column in columns):
            raise ValueError(f"StackDataset: asked for {len(indices)} samples, got {list(map(len, columns))}")
        return [self._sample(values) for values in zip(*columns)]

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[_T]):
    """The samples of several datasets, one dataset after another."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets or any(isinstance(each, IterableDataset) for each in self.datasets):
            raise AssertionError("ConcatDataset: needs one or more indexed datasets. For streams, use ChainDataset.")
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        return list(itertools.accumulate(map(len, sequence)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, idx: int) -> _T:
        if idx < -len(self):
            raise ValueError(f"ConcatDataset: index {idx} is out of range for {len(self)} samples")
        idx = idx + len(self) if idx < 0 else idx
        which = bisect.bisect_right(self.cumulative_sizes, idx)
        return self.datasets[which][idx - (which and self.cumulative_sizes[which - 1])]


class ChainDataset(IterableDataset[Any]):
    """Several streams, one after another."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = datasets

    def _streams(self) -> Iterator[Any]:
        for each in self.datasets:
            if not isinstance(each, IterableDataset):
                raise AssertionError(f"ChainDataset: needs each to be an IterableDataset, got {type(each).__name__}")
            yield each

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._streams())

    def __len__(self) -> int:
        return sum(map(len, self._streams()))


class Subset(Dataset[_T]):
    """The samples of ``dataset`` at ``indices``."""

    def __init__(self, dataset: Dataset[_T], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: Any) -> _T:
        return self.dataset[[self.indices[each] for each in idx] if isinstance(idx, list) else self.indices[idx]]

    def __getitems__(self, indices: list[int]) -> list[_T]:
        if type(self).__getitem__ is not Subset.__getitem__:  # a subclass's own version must not be passed over
            return [self[index] for index in indices]
        return _fetch(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


def _rows(dataset: Any, indices: Any) -> list[Tensor] | None:
    """The collated batch of a plain ``TensorDataset``, by one lookup for each tensor. None for other datasets."""
    if type(indices) is not list or set(map(type, indices)) != {int}:
        return None
    if type(dataset) is Subset:
        return _rows(dataset.dataset, [dataset.indices[index] for index in indices])
    if type(dataset) is not TensorDataset or any(type(x) is not Tensor for x in dataset.tensors):
        return None
    return [x[tensor(indices, device=x.device)].contiguous() for x in dataset.tensors]


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset[Any]]:
    """Split a dataset at random into parts of the given lengths, or fractions that add up to 1."""
    total, counts = len(dataset), list(lengths)
    if min(counts, default=0) < 0:
        raise ValueError(f"random_split: lengths must not be negative, got {counts}")
    if math.isclose(sum(counts), 1) and sum(counts) <= 1:
        counts = [math.floor(total * fraction) for fraction in counts]
        for at in range(total - int(sum(counts))):  # what rounding left over is dealt out from the first part on
            counts[at % len(counts)] += 1
        if 0 in counts:
            warnings.warn(f"random_split: part {counts.index(0)} is empty", stacklevel=2)
    if sum(counts) != total:
        raise ValueError(f"random_split: lengths {list(lengths)} must add up to 1 or to the dataset's length, {total}")
    order = randperm(total, generator=generator, device="cpu").tolist()
    return [Subset(dataset, order[end - count : end]) for count, end in zip(counts, itertools.accumulate(counts))]
