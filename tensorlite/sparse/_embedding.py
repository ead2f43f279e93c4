"""Looking up rows of a table, one at a time or reduced in bags."""

from __future__ import annotations

import math
import operator
from typing import Any

from .. import _dtypes
from .._api import arange
from .._core import writes
from .._core.interception import is_transformed
from .._core.modes import no_grad
from .._core.tensor import Tensor
from .._dispatch import Primitive
from .._dispatch.families import Batch, linear
from .._operations._arithmetic import conjugate
from .._operations._checks import is_readable, require
from .._operations._indexing import within
from .._shapes import Shape
from ..backends import _kernels
from ..backends._backend import Array, Backend
from ._multiply import merged_values, sampled, spmm
from ._pattern import Compressed, Pattern, take
from ._tensor import build


def _table_grad(used: Pattern, sums: Tensor, by_frequency: bool, sparse: bool) -> Tensor:
    """``sums`` has the gradient of each distinct row among those ``used``."""
    distinct = used.merge.pattern
    sums = sums / used.merge.starts.diff().unsqueeze(1) if by_frequency else sums
    if sparse:
        return build(distinct, sums)
    return writes.write("embedding", sums.new_zeros(used.sizes + sums._shape[1:]), sums, distinct.indices)


def _look_up_samples(op: Primitive, batch: Batch, weight: Tensor, *, rows: Tensor, **options: Any) -> Any:
    if not batch.has(weight):
        return op(weight, rows=batch.stacked(rows), **options)
    # The samples' tables become one long table, in which every sample has a padding row of its own.
    tables, rows, padding = batch.stacked(weight), batch.stacked(rows), options["padding_idx"]
    firsts = (arange(batch.size, device=rows.device) * len(weight)).view(-1, *[1] * (rows.ndim - 1))
    found = op(tables.flatten(0, 1), rows=rows + firsts, **options | {"padding_idx": None, "sparse": False})
    return found if padding is None else found.where((rows != padding).unsqueeze(-1), found.detach())


@Primitive.define(
    "embedding",
    results=lambda weight, rows: rows.shape + weight.shape[1:],
    batching=_look_up_samples,
    tangent=linear,
    widens="",
    tensors=("rows",),
)
def _look_up(backend: Backend, weight: Array, *, rows: Array) -> Array:
    return _kernels.gather(backend, weight, index=(rows,))


def _look_up_grad(
    grad: Tensor, weight_shape: Shape, rows: Tensor, padding_idx: int | None, by_frequency: bool, sparse: bool
) -> Tensor:
    rows, grad = rows.reshape(-1), grad.reshape(rows.numel(), weight_shape[1])
    if not sparse or is_transformed():
        table = writes.write("embedding", grad.new_zeros(weight_shape), grad, (rows,), True)
        if padding_idx is not None and len(table):
            table[padding_idx] = 0
        return table / _counts(rows, len(table)).clamp(min=1).unsqueeze(1) if by_frequency else table
    if padding_idx is not None:
        kept = rows != padding_idx
        rows, grad = rows[kept], grad[kept]
    used = Pattern(weight_shape[:1], [rows], False)
    return _table_grad(used, merged_values(used, grad), by_frequency, sparse)


_look_up.gradients(_look_up_grad)


@Primitive.define(
    "embedding_bag",
    results=lambda weight, starts: (starts.shape[0] - 1, weight.shape[1]),
    kinds="fc",
    tensors=("starts", "rows"),
    heavy=True,
)
def _add_up(backend: Backend, weight: Array, factors: Array, *, starts: Array, rows: Array) -> Array:
    return _kernels.spmm(backend, weight, factors, starts, rows)


def _add_up_grad(
    grad: Tensor, factors: Tensor | None, rows: Tensor, bags: Pattern, by_frequency: bool, sparse: bool
) -> Tensor:
    """Multiply by the transpose of ``bags``, less its empty rows, which are most of a large table."""
    if not sparse and not is_readable(rows):
        each = take(grad, bags.indices[0])
        each = each if factors is None else each * conjugate(factors).unsqueeze(1)
        return _look_up_grad(each, (bags.sizes[1], grad._shape[1]), rows, None, by_frequency, False)
    used = Pattern(bags.sizes[1:], [rows], False)
    distinct, order, _ = used.merge
    transposed = Compressed((distinct.count, len(grad)), used.merge.starts, take(bags.indices[0], order))
    sums = spmm(transposed, None if factors is None else take(conjugate(factors), order), grad)
    return _table_grad(used, sums, by_frequency, sparse)


_add_up.gradients(_add_up_grad, lambda grad, weight, rows, bags: sampled(grad, conjugate(weight), pattern=bags))


def _counts(labels: Tensor, size: int) -> Tensor:
    return labels.new_zeros(size).index_put_((labels,), labels.new_ones(()), True)


def _integers(op: str, name: str, x: Tensor) -> Tensor:
    if x._dtype not in (_dtypes.int64, _dtypes.int32):
        raise RuntimeError(f"{op}: the {name} must be int64 or int32, got {x._dtype}")
    return x if x._dtype is _dtypes.int64 else x.to(_dtypes.int64)


def padding_row(op: str, padding_idx: int | None, size: int) -> int | None:
    if padding_idx is None:
        return None
    if padding_idx and not -size <= padding_idx < size:
        raise AssertionError(f"{op}: padding_idx must be within num_embeddings, {size}, got {padding_idx}")
    return operator.index(padding_idx) % max(size, 1)


def _checked_rows(op: str, input: Tensor, weight: Tensor, error: type[Exception]) -> Tensor:
    message = f"{op}: index out of range: got {{}} for a table of {weight._shape[0]} rows"
    return within(_integers(op, "indices", input), 0, weight._shape[0], (error, message))[0]


def _limit_norms(weight: Tensor, rows: Tensor, max_norm: float, norm_type: float) -> None:
    with no_grad():
        rows = rows.reshape(-1)
        values = weight[rows]
        norms = values.norm(norm_type, 1, True)
        weight[rows] = (values * (max_norm / (norms + 1e-7))).where(norms > max_norm, values)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Return the rows of ``weight`` that ``input`` lists.

    Row ``padding_idx`` gets no gradient. With ``max_norm``, longer rows are first scaled down, in ``weight`` itself.
    With ``sparse``, the gradient is row-sparse.
    """
    if len(weight._shape) != 2:
        raise RuntimeError(f"embedding: the weight must be 2-D, got shape {weight._shape}")
    padding_idx = padding_row("embedding", padding_idx, weight._shape[0])
    rows = _checked_rows("embedding", input, weight, IndexError)
    if max_norm is not None:
        _limit_norms(weight, rows, max_norm, norm_type)
    if not rows._shape:  # a 0-d index may be taken for a number, which would give a view
        return embedding(rows.view(1), weight, padding_idx, None, norm_type, scale_grad_by_freq, sparse)[0]
    return _look_up(weight, rows=rows, padding_idx=padding_idx, by_frequency=scale_grad_by_freq, sparse=sparse)


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index, in order, and the number of bags. Indices after a given last offset have none."""
    op = "embedding_bag"
    if input.ndim == 2:
        if offsets is not None:
            raise ValueError(f"{op}: each row of a 2-D input is a bag, so offsets must be None")
        return arange(len(input), device=input.device).unsqueeze(1).expand(input._shape).reshape(-1), len(input)
    if input.ndim != 1:
        raise ValueError(f"{op}: the input must be 1-D or 2-D, got shape {input._shape}")
    if offsets is None or offsets.ndim != 1:
        raise ValueError(f"{op}: a 1-D input needs a 1-D tensor of offsets")
    offsets, count = _integers(op, "offsets", offsets), len(offsets) - include_last_offset
    if count < 0:
        raise RuntimeError(f"{op}: include_last_offset needs at least one offset")
    if not len(offsets):
        return offsets, 0
    require(
        (offsets[0] == 0) & (offsets[-1] <= len(input)) & (offsets[1:] >= offsets[:-1]).all(),
        f"{op}: the offsets must start at 0, never fall, and be at most the length, {len(input)}",
    )
    end = int(offsets[-1]) if include_last_offset and not offsets.is_meta else len(input)
    return _counts(offsets, end + 1)[:end].cumsum(0) - 1, count


def _largest_of_bags(values: Tensor, bags: Tensor, sizes: Tensor) -> Tensor:
    """The first maximum of a bag gets all of the gradient."""
    plain, shape, last = values.detach(), (len(sizes), values._shape[1]), len(bags) - 1
    largest = plain.new_full(shape, -math.inf).index_reduce_(0, bags, plain, "amax")
    if values.requires_grad or is_transformed():
        places = arange(len(bags), device=bags.device).unsqueeze(1)
        places = places.where((plain == largest[bags]) | plain.isnan(), last)
        largest = values.gather(0, places.new_full(shape, last).index_reduce_(0, bags, places, "amin"))
    return largest.masked_fill((sizes == 0).unsqueeze(1), 0)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """Return the ``"sum"``, ``"mean"`` or ``"max"`` of each bag of rows. An empty bag gives zeros.

    The bags are the rows of a 2-D ``input``, or the parts of a 1-D one that start at ``offsets``.
    """
    op, factors = "embedding_bag", per_sample_weights
    if weight.ndim != 2:
        raise ValueError(f"{op}: the weight must be 2-D, got shape {weight._shape}")
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"{op}: the mode must be 'sum', 'mean' or 'max', got {mode!r}")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError(f"{op}: mode='max' supports neither scale_grad_by_freq nor sparse")
    if factors is not None:
        if factors._shape != input._shape:
            raise ValueError(f"{op}: per_sample_weights {factors._shape} must have the input's shape {input._shape}")
        if mode != "sum":
            raise NotImplementedError(f"{op}: per_sample_weights needs mode='sum', got {mode!r}")
        if factors._dtype is not weight._dtype:
            raise RuntimeError(f"{op}: per_sample_weights must be {weight._dtype}, got {factors._dtype}")
    if padding_idx is not None and not -len(weight) <= padding_idx < len(weight):
        raise RuntimeError(f"{op}: padding_idx must be within num_embeddings, {len(weight)}, got {padding_idx}")
    bags, count = _bags(input, offsets, include_last_offset)
    rows = _checked_rows(op, input, weight, RuntimeError).reshape(-1)
    if max_norm is not None:
        _limit_norms(weight, rows, max_norm, norm_type)
    kept: slice | Tensor = slice(len(bags))
    if padding_idx is not None and not rows.is_meta:  # the result's shape is the same with the padding left in
        kept = (rows[kept] != padding_idx % len(weight)).nonzero()[:, 0]
    rows, bags = rows[kept], bags[kept]
    if mode == "max" and len(bags):
        values = _look_up(weight, rows=rows, padding_idx=None, by_frequency=False, sparse=False)
        return _largest_of_bags(values, bags, _counts(bags, count))
    pattern = Pattern((count, len(weight)), [bags, rows], False)
    totals = _add_up(
        weight, None if factors is None else factors.reshape(-1)[kept], starts=pattern.starts, rows=rows, bags=pattern,
        by_frequency=scale_grad_by_freq, sparse=sparse,
    )  # fmt: skip
    return totals / pattern.starts.diff().clamp(min=1).unsqueeze(1) if mode == "mean" else totals
