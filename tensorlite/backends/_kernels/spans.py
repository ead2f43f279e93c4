"""Which inputs each window of a pooling covers, along one dimension."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
_LONGEST_KEPT = 1 << 10


class _LongSequence(Sequence[int]):
    """Stands for a tuple that would take longer to make than the pooling does."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, at: Any) -> Any:
        return as_sequence(self.values[at]) if isinstance(at, slice) else int(self.values[at])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _LongSequence) and np.array_equal(self.values, other.values)

    def __hash__(self) -> int:
        return hash(self.values.tobytes())


def as_sequence(values: np.ndarray) -> Sequence[int]:
    """The starts or the stops of spans, from a vector of integers that nothing will write."""
    return tuple(values.tolist()) if len(values) <= _LONGEST_KEPT else _LongSequence(values)


def as_vector(values: Sequence[int]) -> np.ndarray:
    return np.asarray(values, np.int64)


def common_value(values: Sequence[int]) -> int | None:
    """The one value that all have, or None. That of no values is 1."""
    vector = as_vector(values)
    return 1 if not len(vector) else int(vector[0]) if (vector == vector[0]).all() else None


class Spans(NamedTuple):
    """Along one dimension, output ``i`` pools the inputs ``range(starts[i], stops[i], step)``.

    Spans never reach into padding, so one description serves fixed and adaptive pooling alike.
    """

    starts: Sequence[int]
    stops: Sequence[int]
    step: int = 1

    def lengths(self) -> Sequence[int]:
        return as_sequence(as_vector(self.stops) - as_vector(self.starts))


def cached_if_short(function: F) -> F:
    """For tables that grow with a length, which is the function's last argument. A long one is made for each call."""
    cached = functools.lru_cache(64)(function)
    return cast(F, lambda *args: (cached if args[-1] <= _LONGEST_KEPT else function)(*args))


class Slide(NamedTuple):
    """How a window moves along one dimension."""

    taps: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool


@cached_if_short
def sliding_spans(slide: Slide, size: int) -> tuple[Spans, Sequence[int]]:
    """The spans of sliding windows, and the length of each with its padding."""
    taps, stride, padding, dilation, ceil_mode = slide
    reach = (taps - 1) * dilation + 1
    count = (size + 2 * padding - reach + (stride - 1 if ceil_mode else 0)) // stride + 1
    firsts = np.arange(-padding, min(count * stride - padding, size), stride)  # no window starts in the far padding
    starts = np.maximum(firsts, 0) if dilation == 1 else np.where(firsts >= 0, firsts, firsts % dilation)
    spans = Spans(as_sequence(starts), as_sequence(np.minimum(firsts + reach, size)), dilation)
    return spans, as_sequence(np.minimum(reach, size + padding - firsts))


def adaptive_spans(count: int, size: int) -> Spans:
    """So many windows that together cover ``size`` inputs."""
    edges, count = np.arange(count + 1) * size, max(count, 1)
    return Spans(as_sequence(edges[:-1] // count), as_sequence(-(-edges[1:] // count)))


@cached_if_short
def transposed(spans: Spans, size: int) -> Spans:
    """For each input, the outputs that pool it. They are a span too, since windows only move forwards."""
    ended, begun = (
        np.bincount(as_vector(each), minlength=size)[:size].cumsum() for each in (spans.stops, spans.starts)
    )
    return Spans(as_sequence(ended), as_sequence(begun))
