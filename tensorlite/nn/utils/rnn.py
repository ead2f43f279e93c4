"""Batches of sequences of different lengths: as lists, padded, or packed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from ... import _dtypes
from ..._api import arange, as_tensor, cat
from ..._core.tensor import Tensor

__all__ = [
    "PackedSequence", "invert_permutation", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence",
    "pad_sequence", "unpack_sequence", "unpad_sequence",
]  # fmt: skip


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """Sequences with no padding, longest first: ``data`` has the rows of step 0, then those of step 1.

    ``batch_sizes``, on the CPU, counts the rows of each step. ``sorted_indices`` gives each sequence's original place.
    """

    def __new__(
        cls, data: Any, batch_sizes: Any = None, sorted_indices: Tensor | None = None, unsorted_indices: Any = None
    ) -> Self:
        if batch_sizes is None:
            data, batch_sizes = data[:2]
        if isinstance(batch_sizes, Tensor) and batch_sizes.device.type != "cpu":
            raise ValueError(f"PackedSequence: batch_sizes must be on the CPU, got {batch_sizes.device}")
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Convert or move ``data`` as ``Tensor.to`` does. The orders follow it to its device."""
        data = self.data.to(*args, **kwargs)
        orders = (order if order is None else order.to(data.device) for order in self[2:])
        return self if data is self.data else type(self)(data, self.batch_sizes, *orders)

    def cpu(self, *args: Any, **kwargs: Any) -> Self:
        return self.to(*args, device="cpu", **kwargs)

    def cuda(self, device: Any = None, non_blocking: bool = False) -> Self:
        return self.to(self.data.new_empty(0).cuda(device).device, non_blocking=non_blocking)

    def pin_memory(self) -> Self:
        return self

    def is_pinned(self) -> bool:
        return self.data.is_pinned()

    @property
    def is_cuda(self) -> bool:
        return self.data.device.type == "cuda"


def _add_conversion(name: str) -> None:
    setattr(PackedSequence, name, lambda self: self._replace(data=getattr(self.data, name)()))


for _name in ("double", "float", "half", "long", "int", "short", "char", "byte"):
    _add_conversion(_name)


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """Return the order that undoes ``permutation``."""
    return None if permutation is None else permutation.argsort()


def _sizes_of(op: str, sequence: PackedSequence) -> tuple[int, ...]:
    sizes = tuple(sequence.batch_sizes.tolist())
    if not sizes or sizes[-1] < 1 or sum(sizes) != len(sequence.data) or sizes != tuple(sorted(sizes, reverse=True)):
        raise RuntimeError(f"{op}: batch_sizes must be positive, never rise, and add up to {len(sequence.data)} rows")
    return sizes


def _places(counts: Tensor, size: int, like: Tensor) -> tuple[Tensor, ...]:
    """The row and column of the first ``counts[row]`` entries of each row of a table. ``counts`` is on the CPU."""
    is_used = arange(size, device=like.device) < counts.to(like.device).unsqueeze(1)
    return is_used.nonzero_static(size=int(counts.sum())).unbind(1)


def _conjugate(counts: Tensor) -> Tensor:
    """Lengths from batch sizes, or batch sizes from lengths."""
    return (arange(int(counts[0]), device="cpu").unsqueeze(1) < counts).sum(1)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack (length, batch, ...). Unless ``enforce_sorted`` is False, the longest sequences must come first."""
    op, order = "pack_padded_sequence", None
    lengths = as_tensor(lengths, dtype=_dtypes.int64, device="cpu")
    padded = input.transpose(0, 1) if batch_first else input
    if not input.numel() or input.ndim < 2 or lengths._shape != padded._shape[1:2]:
        raise RuntimeError(
            f"{op}: needs a non-empty batch and a length for each sequence, got {input._shape} and {lengths._shape}"
        )
    if lengths.min() < 1 or lengths.max() > len(padded):
        raise RuntimeError(f"{op}: every length must be greater than 0 and at most {len(padded)}, got {lengths}")
    if not enforce_sorted:
        lengths, order = lengths.sort(descending=True, stable=True)
        order = order.to(input.device)
    assert isinstance(lengths, Tensor)
    if (lengths[1:] > lengths[:-1]).any():
        raise RuntimeError(f"{op}: the lengths must be sorted in decreasing order, or pass enforce_sorted=False")
    sizes = _conjugate(lengths)
    steps, columns = _places(sizes, len(lengths), input)
    return PackedSequence(padded[steps, columns if order is None else order[columns]], sizes, order)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """Undo :func:`pack_padded_sequence`. Returns the padded batch and the lengths, in the original order."""
    op, data = "pad_packed_sequence", sequence.data
    sizes, lengths = _sizes_of(op, sequence), _conjugate(sequence.batch_sizes)
    if total_length is not None and total_length < len(sizes):
        raise ValueError(f"{op}: total_length must be at least the longest length, {len(sizes)}, got {total_length}")
    steps, columns = _places(sequence.batch_sizes, sizes[0], data)
    if sequence.unsorted_indices is not None:
        columns, lengths = sequence.unsorted_indices.argsort()[columns], lengths[sequence.unsorted_indices.cpu()]
    shape, order = (total_length or len(sizes), sizes[0]), 1
    if batch_first and sequence.unsorted_indices is not None:  # PyTorch's result is then row-major
        order = -1
    padded = data.new_full((*shape[::order], *data._shape[1:]), padding_value).index_put_(
        (steps, columns)[::order], data
    )
    return padded.transpose(0, 1) if batch_first and order == 1 else padded, lengths


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack sequences into (length, batch, ...), filling each up to the longest."""
    op, sequences = "pad_sequence", list(sequences)
    if not all(isinstance(x, Tensor) for x in sequences):
        raise TypeError(f"{op}: needs tensors, got {', '.join(sorted({type(x).__name__ for x in sequences}))}")
    if not sequences or padding_side not in ("left", "right"):
        raise RuntimeError(f"{op}: needs at least one sequence, and a padding_side of 'left' or 'right'")
    first = sequences[0]
    if any(not x._shape or x._shape[1:] != first._shape[1:] for x in sequences):
        shapes = sorted({x._shape for x in sequences})[:8]
        raise RuntimeError(f"{op}: the shapes may differ only in the first dimension, got {shapes}")
    data = cat([x.to(first._dtype) for x in sequences])
    lengths = as_tensor([len(x) for x in sequences], device="cpu")
    longest, order = int(lengths.max()), 1 if batch_first else -1
    rows, steps = _places(lengths, longest, data)
    steps = steps + (longest - lengths).to(data.device)[rows] if padding_side == "left" else steps
    padded = data.new_full((*(len(sequences), longest)[::order], *data._shape[1:]), padding_value)
    return padded.index_put_((rows, steps)[::order], data)


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """Undo :func:`pad_sequence`."""
    return [x[: int(length)].clone() for x, length in zip(padded_sequences.unbind(0 if batch_first else 1), lengths)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undo :func:`pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
