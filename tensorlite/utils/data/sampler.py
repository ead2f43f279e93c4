"""The orders in which a loader visits a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from ... import _api, _dtypes
from ..._core.generator import Generator, follows_pytorch

__all__ = [
    "BatchSampler", "RandomSampler", "Sampler", "SequentialSampler", "SubsetRandomSampler", "WeightedRandomSampler",
]  # fmt: skip

_T = TypeVar("_T", covariant=True)


def _check_count(owner: object, name: str, value: Any) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{type(owner).__name__}: {name} should be a positive integer value, but got {name}={value!r}")


def _check_flag(owner: object, name: str, value: Any, error: type[Exception] = ValueError) -> None:
    if not isinstance(value, bool):
        raise error(f"{type(owner).__name__}: {name} should be a bool, but got {name}={value!r}")


def _shuffled(count: int, generator: Generator | None) -> list[int]:
    return _api.randperm(count, generator=generator, device="cpu").tolist()


def _drawn_seed(generator: Generator | None) -> int:
    return int(_api.randint(2**63 if follows_pytorch(generator) else 2**62, (), generator=generator, device="cpu"))


class Sampler(Generic[_T]):
    """Indices into a dataset. Define ``__iter__``, and ``__len__`` if the loader is to have a length."""

    def __init__(self, data_source: Sized | None = None) -> None:
        """Older subclasses pass their ``data_source``, which is theirs to keep."""

    def __iter__(self) -> Iterator[_T]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """``num_samples`` indices at random. Without ``replacement``, none repeats until all have been drawn."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        _check_flag(self, "replacement", replacement, TypeError)
        _check_count(self, "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size, left = len(self.data_source), self.num_samples
        if not size and left:
            raise ValueError("RandomSampler: cannot draw from an empty dataset")
        generator, is_like_pytorch = self.generator, follows_pytorch(self.generator)
        if generator is None and is_like_pytorch:
            generator = Generator().manual_seed(_drawn_seed(None))
        piece = 32 if is_like_pytorch else 4096  # a huge num_samples is the usual way to sample for ever
        while left:
            if self.replacement:
                drawn = _api.randint(size, (min(left, piece),), generator=generator, device="cpu").tolist()
            else:
                drawn = _shuffled(size, generator)[:left]
            left -= len(drawn)
            yield from drawn
        if self.generator is not None and is_like_pytorch and not self.replacement and not self.num_samples % size:
            _shuffled(size, generator)  # PyTorch shuffles once more, for a remainder of no samples

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a random order."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for at in _shuffled(len(self.indices), self.generator):
            yield self.indices[at]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """``num_samples`` indices, each drawn with a probability in proportion to its weight."""

    def __init__(
        self, weights: Sequence[float], num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        _check_count(self, "num_samples", num_samples)
        _check_flag(self, "replacement", replacement)
        self.weights = _api.as_tensor(weights, _dtypes.float64, "cpu")
        if self.weights.ndim != 1:
            raise ValueError(f"WeightedRandomSampler: weights must be 1-d, got shape {tuple(self.weights.shape)}")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        weights: Any = self.weights
        yield from weights.multinomial(self.num_samples, self.replacement, generator=self.generator).tolist()

    def __len__(self) -> int:
        return self.num_samples


def _batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    remaining = iter(items)
    while len(batch := list(itertools.islice(remaining, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def _batch_count(count: int, size: int, drop_last: bool) -> int:
    return count // size if drop_last else -(-count // size)


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices in lists of ``batch_size``. The last is shorter, unless ``drop_last`` drops it."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        _check_count(self, "batch_size", batch_size)
        _check_flag(self, "drop_last", drop_last)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return _batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return _batch_count(len(self.sampler), self.batch_size, self.drop_last)
