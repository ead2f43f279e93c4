"""Calling a function once on many samples."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from .. import _api
from .._core.frames import user_stacklevel
from .._core.generator import default_states, default_states_kept, restore_default_states
from .._core.interception import pushed
from .._core.tensor import Tensor
from .batched import NotBatchable
from .batching import Batch

Flat = Callable[..., Sequence[Any]]  # takes the leaves of the arguments, and returns those of the results
Dims = Sequence[int | None]


def map_samples(
    function: Flat, values: Sequence[Any], in_dims: Dims, out_dims: Callable[[], Dims] | None = None,
    randomness: str = "error", chunk_size: int | None = None,
) -> list[Any]:  # fmt: skip
    """The results for all slices of ``values``, joined. ``out_dims()`` is asked once ``function`` has returned.

    By default the results are stacked on their first dimension, and one that is None stays so.
    """
    stacks = [x if dim is None else x.movedim(dim, 0) if dim else x for x, dim in zip(values, in_dims)]
    mapped = [dim is not None for dim in in_dims]
    size = next(len(x) for x, is_mapped in zip(stacks, mapped) if is_mapped)
    starts, chunks = range(0, size or 1, chunk_size or size or 1), []  # no samples are one chunk, for the shapes
    for start in starts:
        stop = min(start + starts.step, size)
        part = [x[start:stop] if is_mapped and len(starts) > 1 else x for x, is_mapped in zip(stacks, mapped)]
        with _drawing_again(randomness == "same" and stop < size):
            chunks.append(_Chunk(function, part, mapped, stop - start, randomness, out_dims).results())
    dims = out_dims() if out_dims else [None if x is None else 0 for x in chunks[0]]
    return [
        parts[0] if dim is None else (parts[0] if len(parts) == 1 else _api.cat(parts)).movedim(0, dim).contiguous()
        for parts, dim in zip(zip(*chunks), dims)
    ]


def _drawing_again(repeats: bool) -> contextlib.AbstractContextManager[None]:
    return default_states_kept() if repeats else contextlib.nullcontext()


class _Chunk:
    def __init__(
        self, function: Flat, stacks: list[Any], mapped: list[bool], size: int, randomness: str,
        out_dims: Callable[[], Dims] | None,
    ) -> None:  # fmt: skip
        self.function, self.stacks, self.mapped, self.out_dims = function, stacks, mapped, out_dims
        self.batch = Batch(size, randomness)

    def results(self) -> list[Any]:
        """Each result with the samples along its first dimension, or alone if it is not to be mapped."""
        draws = default_states()
        try:
            return self.at_once()
        except Exception:
            if self.batch.obstacle is None or not self.batch.size or not self.batch.undo_writes():
                raise
        message = (
            f"vmap: the function {self.batch.obstacle}, so it cannot run on all samples at once. "
            "It is being called again for each sample, which is slow, and which PyTorch refuses."
        )
        warnings.warn(message, stacklevel=user_stacklevel())
        restore_default_states(draws)
        return self.one_by_one()

    def are_stacked(self, outputs: Sequence[Any]) -> list[bool]:
        wanted = [dim is not None for dim in self.out_dims()] if self.out_dims else [x is not None for x in outputs]
        for x, is_wanted in zip(outputs, wanted):
            if is_wanted and not isinstance(x, Tensor):
                raise ValueError(f"vmap: the function must return tensors, got {type(x).__name__}")
        return wanted

    def at_once(self) -> list[Any]:
        batch = self.batch
        if any(is_mapped and x._is_sparse for x, is_mapped in zip(self.stacks, self.mapped)):
            batch.give_up("is mapped over a sparse tensor")
        arguments = [batch.argument(x) if is_mapped else x for x, is_mapped in zip(self.stacks, self.mapped)]
        with pushed(batch):
            outputs = self.function(*arguments)
        if batch.obstacle is not None:
            raise NotBatchable(f"vmap: the function {batch.obstacle}")
        if any(isinstance(x, Tensor) and x._is_sparse for x in outputs):
            batch.give_up("returns a sparse tensor")
        wanted = self.are_stacked(outputs)
        if any(batch.has(x) and not is_wanted for x, is_wanted in zip(outputs, wanted)):
            raise _depends_on_the_sample()
        return [batch.stacked(x) if is_wanted else x for x, is_wanted in zip(outputs, wanted)]

    def one_by_one(self) -> list[Any]:
        size, randomness, draws, rows = self.batch.size, self.batch.randomness, default_states(), []
        slices = [x.unbind() if is_mapped else [x] * size for x, is_mapped in zip(self.stacks, self.mapped)]
        for at, arguments in enumerate(zip(*slices)):
            with _drawing_again(randomness == "same" and at < size - 1):
                rows.append(self.function(*arguments))
        if randomness == "error" and draws != default_states():
            raise RuntimeError("vmap: the function draws random numbers. Pass randomness='same' or 'different'.")
        results = []
        for column, is_wanted in zip(zip(*rows), self.are_stacked(rows[0])):
            first = column[0]
            if not is_wanted and isinstance(first, Tensor) and not all(x is first or x.equal(first) for x in column):
                raise _depends_on_the_sample()
            results.append(_api.stack(column) if is_wanted else first)
        return results


def _depends_on_the_sample() -> ValueError:
    return ValueError("vmap: an output whose out_dims is None must not depend on the mapped dimension")
