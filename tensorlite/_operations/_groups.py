"""Ops on groups of rows that differ in length."""

from __future__ import annotations

import itertools
import math

from .._core.tensor import Tensor
from .._dispatch.publishing import function
from .._dtypes import DType, Number
from ._checks import check_same_dtype, require
from ._joining import cat, stack


def _split_at(x: Tensor, ends: list[int], dim: int) -> tuple[tuple[Tensor, ...], int]:
    """The groups along ``dim``, and how much is left after the last."""
    sizes = [end - start for start, end in itertools.pairwise([0, *ends, x._shape[dim]])]
    if min(sizes) < 0:
        raise RuntimeError(f"grouped_mm: offs must rise from 0 to at most {x._shape[dim]}, got {ends}")
    return tuple(x.split(sizes, dim)[:-1]), sizes[-1]


@function(out=False)
def _grouped_mm(
    input: Tensor, mat2: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: DType | None = None
) -> Tensor:
    """See ``nn.functional.grouped_mm``."""
    op, ranks = "grouped_mm", (input.ndim, mat2.ndim)
    check_same_dtype(op, input, mat2)
    if not {2, 3}.issuperset(ranks) or input._shape[-1] != mat2._shape[-2]:
        raise RuntimeError(f"{op}: needs matrices or batches that multiply, got {input._shape} and {mat2._shape}")
    if (offs is None) != (ranks == (3, 3)) or (offs is not None and (offs.ndim != 1 or not offs._dtype._is_integer)):
        raise RuntimeError(f"{op}: offs, a vector of integers, is needed exactly when an operand is a matrix")
    if bias is not None or out_dtype not in (None, input._dtype):
        raise RuntimeError(f"{op}: a bias and another out_dtype are not supported")
    if offs is None:
        return input.bmm(mat2)
    if ranks != (2, 2) and len(offs) != (count := len(mat2 if input.ndim == 2 else input)):
        raise RuntimeError(f"{op}: {count} groups need as many offs, got {len(offs)}")
    ends = offs.tolist() if offs._backend._has_values else [0] * len(offs)  # the shape does not depend on them
    if ranks == (2, 2):
        return stack([a.mm(b) for a, b in zip(_split_at(input, ends, 1)[0], _split_at(mat2, ends, 0)[0])])
    if input.ndim == 2:
        rows, spare = _split_at(input, ends, 0)
        return cat([*map(Tensor.mm, rows, mat2.unbind()), input.new_zeros(spare, mat2._shape[2])])
    columns, spare = _split_at(mat2, ends, 1)
    return cat([*map(Tensor.mm, input.unbind(), columns), input.new_zeros(input._shape[1], spare)], 1)


_OF_NOTHING = {"sum": 0.0, "mean": math.nan, "prod": 1.0, "amax": -math.inf, "amin": math.inf}


@function("_segment_reduce", out=False)
def segment_reduce(
    data: Tensor, reduce: str, *, lengths: Tensor | None = None, offsets: Tensor | None = None, axis: int = 0,
    unsafe: bool = False, initial: Number | None = None,
) -> Tensor:  # fmt: skip
    """Reduce runs of rows, given by a vector of ``lengths`` or of ``offsets``, with sum, mean, prod, max or min.

    ``unsafe`` is only a hint: the runs are always checked.
    """
    op, how = "segment_reduce", {"max": "amax", "min": "amin"}.get(reduce, reduce)
    given = lengths if offsets is None else offsets
    if how not in _OF_NOTHING or given is None:
        raise RuntimeError(f"{op}: needs lengths or offsets, and one of sum, mean, prod, max and min; got {reduce!r}")
    if given.ndim != 1 or axis not in (0, -data.ndim):
        raise NotImplementedError(f"{op}: reduces only along axis 0, by a vector of lengths or offsets")
    if not data._dtype.is_floating_point:
        raise NotImplementedError(f"{op}: needs a floating-point dtype, got {data._dtype}")
    counts = given if offsets is None else offsets.diff()
    require(counts >= 0, f"{op}: a segment has a negative length")
    if offsets is not None:
        require((offsets >= 0) & (offsets <= len(data)), f"{op}: the offsets must lie among the {len(data)} rows")
        data = data[int(offsets[0]) : int(offsets[-1])]
    require(counts.sum() == len(data), f"{op}: the lengths must add up to the {len(data)} rows")
    column = -1, *[1] * (data.ndim - 1)
    owners = counts.long().repeat_interleave().view(column).expand(data._shape)
    first = _OF_NOTHING["sum" if how == "mean" else how] if initial is None else initial
    start = data.new_full((len(counts), *data._shape[1:]), first)
    if how != "mean":
        return start.scatter_reduce(0, owners, data, how)
    return start.scatter_add(0, owners, data) / (counts if initial is None else counts.clamp(min=1)).view(column)
