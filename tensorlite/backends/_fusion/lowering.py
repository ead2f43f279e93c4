"""What each primitive that can be put off becomes in a program."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._shapes import Shape, can_view, viewed_strides
from .._formulas import FORMULAS
from .._numba import buffers, products, rows
from .._numba.gates import products as product_gates
from .._numba.gates.shared import FEW_ROWS, FLOATS, Least
from .._numba.generated import folds, formulas, maps, thin
from .._numba.generated.conversions import kind_of, working
from .._numba.generated.fused import Step
from .capture import Refused, stand_in
from .groups import is_small
from .places import Layout, Place, constant, dense, new_place
from .scheduling import Schedule

_MOST_COPIED = 1 << 16  # elements. A larger copy has nothing to gain from a program, and kernels of its own
_MOST_SMALL_MATRICES = 64
_FEWEST_CHANNELS = 32  # With channels last, fewer make runs so short that the tuned kernel is much quicker.


class Call(NamedTuple):
    name: str  # of the primitive
    formula: Any
    operands: tuple[Any, ...]  # a ``Place`` or None for each. The options of a formula follow, as 0-d arrays
    options: tuple[tuple[str, Any], ...]
    computed_in: np.dtype
    results: tuple[Layout, ...]  # as users see them
    is_viewed: bool = False  # whether the first result must really be laid out so


Lowering = Callable[..., Sequence[Place]]  # of the schedule, the call, its operands and its options. It may refuse
_LOWERINGS: dict[str, Lowering] = {}


def _lowers(*names: str) -> Callable[[Lowering], Lowering]:
    def add(lowering: Lowering) -> Lowering:
        _LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return add


def _require(holds: Any) -> None:
    if not holds:
        raise Refused


def lower(schedule: Schedule, call: Call) -> Sequence[Place]:
    if call.formula is not None:
        return [_formula(schedule, call)]
    return _LOWERINGS[call.name](schedule, call, *call.operands, **dict(call.options))


def is_known(name: str) -> bool:
    return name in _LOWERINGS


def can_lower(call: Call) -> bool:
    """With row-major operands. Other strides are known only later, and at worst need a copy."""
    layouts = [*[x.layout for x in call.operands if x], *call.results]
    if not all(layout.size and kind_of(layout.dtype) for layout in layouts):
        return False
    try:
        lower(Schedule(), call._replace(operands=tuple([x and _row_major(x) for x in call.operands])))
    except Refused:
        return False
    return True


def _row_major(x: Any) -> Place:
    return new_place(dense(x.layout.shape, x.layout.dtype))


# Elementwise steps


def _check_conversions(operands: Sequence[Place], dtype: np.dtype) -> None:
    _require(all(maps.of_conversion(dtype, x.layout.dtype) for x in operands))


def _formula(schedule: Schedule, call: Call) -> Place:
    formula, dtype, (usual,) = call.formula, call.computed_in, call.results
    result = formulas.traced(formula, kind_of(dtype))
    _require(result is not None and not any(kind_of(dtype) in each.kinds for each in formula.requirements))
    _require(formula.name != "nextafter" and (dtype == np.float32 or not formulas.needs_float32(result)))  # type: ignore[arg-type]
    _check_conversions(call.operands, dtype)
    return schedule.compute(Step("formula", formula, (), dtype, usual.dtype), call.operands, usual, call.is_viewed)


def _apply(schedule: Schedule, name: str, *operands: Place, last_of: Call | None = None) -> Place:
    """A formula as a part of another op. Only the last step of that is rounded to half precision."""
    dtype = working(operands[0].layout.dtype)
    usual = last_of.results[0] if last_of else dense(np.broadcast_shapes(*[x.layout.shape for x in operands]), dtype)
    step = Step("formula", FORMULAS[name], (), dtype, usual.dtype)
    return schedule.compute(step, operands, usual, last_of is not None and last_of.is_viewed)


@_lowers("where")
def _where(schedule: Schedule, call: Call, a: Place, b: Place, condition: Place) -> Sequence[Place]:
    (usual,) = call.results
    _check_conversions((a, b), usual.dtype)
    return [schedule.compute(Step("where", None, (), usual.dtype, usual.dtype), call.operands, usual, call.is_viewed)]


@_lowers("to_copy", "clone")
def _convert(schedule: Schedule, call: Call, x: Place, dtype: Any = None) -> Sequence[Place]:
    (usual,) = call.results
    _check_conversions([x], usual.dtype)
    return [schedule.compute(Step("convert", None, (), x.layout.dtype, usual.dtype), [x], usual, call.is_viewed)]


@_lowers("contiguous")
def _contiguous(schedule: Schedule, call: Call, x: Place) -> Sequence[Place]:
    _require(x.layout.size <= _MOST_COPIED)
    return [schedule.copy(x, call.results[0])]


@_lowers("cat")
def _cat(schedule: Schedule, call: Call, *parts: Place, dim: int) -> Sequence[Place]:
    (usual,), start = call.results, 0
    _require(usual.size <= _MOST_COPIED and usual.shape[dim] > 1)
    _check_conversions(parts, usual.dtype)
    whole = new_place(usual)
    for x in parts:
        schedule.copy_into(whole.seen_as(x.layout.shape, usual.strides, start * usual.strides[dim]), x)
        start += x.layout.shape[dim]
    return [whole]


# Norms and folds


def _normalise(schedule: Schedule, call: Call, x: Place, weight: Any, bias: Any, mean: Place, invstd: Place) -> Place:
    def by_channel(vector: Place) -> Place:
        ones = len(x.layout.shape) - 2
        return vector.seen_as(vector.layout.shape + (1,) * ones, vector.layout.strides + (0,) * ones)

    _require(is_small(x.layout) or x.layout.shape[1] >= _FEWEST_CHANNELS)
    scale = by_channel(_apply(schedule, "multiply", invstd, weight) if weight else invstd)
    centred = _apply(schedule, "subtract", x, by_channel(mean))
    scaled = _apply(schedule, "multiply", centred, scale, last_of=None if bias else call)
    return _apply(schedule, "add", scaled, by_channel(bias), last_of=call) if bias else scaled


@_lowers("native_batch_norm")
def _batch_norm(schedule: Schedule, call: Call, *operands: Any, training: bool) -> Sequence[Place]:
    return [_normalise(schedule, call, *operands)]


@_lowers("batch_norm_eval")
def _batch_norm_eval(schedule: Schedule, call: Call, *operands: Any, eps: float) -> Sequence[Place]:
    x, weight, bias, mean, variance = operands
    invstd = _apply(schedule, "rsqrt", _apply(schedule, "add", variance, constant(eps)))
    return [_normalise(schedule, call, x, weight, bias, mean, invstd)]


def _tuned(schedule: Schedule, kernel: Any, operands: Sequence[Any], work: int, **options: Any) -> list[Place]:
    """The results of a tuned kernel, which is given row-major copies if it cannot take its operands as they lie."""
    if (results := schedule.launch(kernel, operands, options, work)) is None:
        operands = [x and _as(schedule, x, dense(x.layout.shape, x.layout.dtype)) for x in operands]
        _require(results := schedule.launch(kernel, operands, options, work))
    return results  # type: ignore[return-value]


def _as(schedule: Schedule, x: Place, layout: Layout) -> Place:
    return x if x.layout == layout else schedule.copy(x, layout)


def _reshaped(schedule: Schedule, x: Place, shape: Shape) -> Place:
    old, strides, dtype = x.layout
    if not can_view(old, strides, shape):
        return _reshaped(schedule, schedule.copy(x, dense(old, dtype)), shape)
    steps = viewed_strides(old, tuple([stride // dtype.itemsize for stride in strides]), shape)
    return x.seen_as(shape, tuple([step * dtype.itemsize for step in steps]))


def _fold(schedule: Schedule, kind: str, x: Place, usual: Layout, dims: Shape, keepdim: bool) -> Place:
    _require(kind_of(x.layout.dtype) == "f")
    if math.prod([x.layout.shape[dim] for dim in dims]) == 1:
        return schedule.copy(_reshaped(schedule, x, usual.shape), usual)
    if dims == (len(x.layout.shape) - 1,) and (result := schedule.fold_rows(kind, x, usual)):
        return result
    options = {"combine": kind, "dtype": usual.dtype, "dims": dims, "keepdim": keepdim}
    return _as(schedule, _tuned(schedule, folds.reduce, [x], x.layout.size, **options)[0], usual)


@_lowers("sum", "amax", "amin")
def _reduction(schedule: Schedule, call: Call, x: Place, *, dims: Shape, keepdim: bool) -> Sequence[Place]:
    kind = {"sum": "sum", "amax": "maximum", "amin": "minimum"}[call.name]
    return [_fold(schedule, kind, x, call.results[0], dims, keepdim)]


@_lowers("sum_of_squares")
def _sum_of_squares(schedule: Schedule, call: Call, x: Place, *, dims: Shape, keepdim: bool) -> Sequence[Place]:
    _require(x.layout.dtype in FLOATS and dims == (len(x.layout.shape) - 1,))
    return [_fold(schedule, "sum", _apply(schedule, "square", x), call.results[0], dims, keepdim)]


@_lowers("mean")
def _mean(schedule: Schedule, call: Call, x: Place, *, dims: Shape, keepdim: bool) -> Sequence[Place]:
    (usual,) = call.results
    total = _fold(schedule, "sum", x, dense(usual.shape, working(usual.dtype)), dims, keepdim)
    return [_apply(schedule, "divide", total, constant(x.layout.size // usual.size), last_of=call)]


@_lowers("softmax", "softmax_grad", "log_softmax", "log_softmax_grad")
def _softmax(schedule: Schedule, call: Call, *operands: Place, dim: int) -> Sequence[Place]:
    (usual,) = call.results
    _require(usual.dtype in FLOATS and dim == len(usual.shape) - 1 >= 0)
    return [_as(schedule, _tuned(schedule, getattr(rows, call.name), operands, usual.size, dim=dim)[0], usual)]


@_lowers("native_layer_norm")
def _layer_norm(
    schedule: Schedule, call: Call, x: Place, *vectors: Any, shape: Shape, eps: float, with_statistics: bool
) -> Sequence[Place]:
    _require(x.layout.dtype in FLOATS)
    length, size = math.prod(shape), x.layout.size
    operands = [_reshaped(schedule, x, (size // length, length))]
    operands += [each and _reshaped(schedule, each, (length,)) for each in vectors]
    result, *statistics = _tuned(schedule, rows.layer_norm, operands, size, eps=eps)
    return [_reshaped(schedule, result, x.layout.shape), *statistics][: len(call.results)]


# Products


def _thin_product(a: np.ndarray, b: np.ndarray) -> Any:
    product = thin.prepared(a, b)
    return NotImplemented if product is None else product(a, b)


def _tiled_product(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    out = buffers.empty((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)
    _require(bias is None or bias.flags.c_contiguous)
    products.contract(out, a[(None,) * (out.ndim - a.ndim)], b[(None,) * (out.ndim - b.ndim)], bias, out.ndim - 2)
    return out


def _flipped(x: Place) -> Place:
    (*batch, rows, columns), (*moves, down, across) = x.layout.shape, x.layout.strides
    return x.seen_as((*batch, columns, rows), (*moves, across, down))


def _product(schedule: Schedule, a: Place, b: Place, bias: Place | None, size: int) -> tuple[Place, Place | None]:
    """The product in its working dtype and in any layout, and the bias if that has yet to be added.

    It chooses among the kernels as their gate does, but has no NumPy to leave small products to.
    """
    left, right, dtype = stand_in(a.layout), stand_in(b.layout), working(a.layout.dtype)
    (height, depth), width = left.shape[-2:], right.shape[-1]
    _require(kind_of(dtype) == "f" and not product_gates.is_one_long_sum(left, right))
    work = size * depth * Least.elements // Least.products

    def thin_product(few: Place, many: Place) -> list[Place] | None:
        if thin.prepared(stand_in(few.layout), stand_in(many.layout)) is None:
            return None
        few = _as(schedule, few, dense(few.layout.shape, dtype))
        return schedule.launch(_thin_product, [few, many], {}, max(work, many.layout.size))

    if product_gates.has_few_rows(left, right) and (found := thin_product(a, b)):
        return found[0], bias
    has_few_columns = width <= FEW_ROWS < height and product_gates.is_worth_streaming(left)
    if has_few_columns and (found := thin_product(_flipped(b), _flipped(a))):
        return _flipped(found[0]), bias
    if a.layout.dtype != dtype:
        widen = Step("convert", None, (), a.layout.dtype, dtype)
        a, b = (schedule.compute(widen, [x], dense(x.layout.shape, dtype)) for x in (a, b))
        return _tuned(schedule, _tiled_product, [a, b, None], work)[0], bias
    if work >= Least.elements and products.is_better_turned(left, right):
        return _flipped(_tuned(schedule, _tiled_product, [_flipped(b), _flipped(a), None], work)[0]), bias
    return _tuned(schedule, _tiled_product, [a, b, bias], work)[0], None


@_lowers("matmul")
def _matmul(schedule: Schedule, call: Call, a: Place, b: Place, *, flip_a: bool, flip_b: bool) -> Sequence[Place]:
    (usual,), a, b = call.results, _flipped(a) if flip_a else a, _flipped(b) if flip_b else b
    each = math.prod(usual.shape[-2:]) * a.layout.shape[-1]
    _require(math.prod(usual.shape[:-2]) <= _MOST_SMALL_MATRICES or 512 * each >= Least.products)
    return [_as(schedule, _product(schedule, a, b, None, usual.size)[0], usual)]


def packed_weight(weight: np.ndarray) -> np.ndarray:
    return products.panels(weight.T)[0]


def _packed_product(a: np.ndarray, packed: np.ndarray, bias: np.ndarray | None, *, columns: int) -> np.ndarray:
    _require(bias is None or bias.flags.c_contiguous)
    products.contract_panels(out := buffers.empty((len(a), columns), a.dtype), a, packed, bias)
    return out


@_lowers("linear")
def _linear(
    schedule: Schedule, call: Call, x: Place, weight: Place, bias: Place | None, packed: Place | None = None
) -> Sequence[Place]:
    (usual,), depth = call.results, x.layout.shape[-1]
    as_rows = _reshaped(schedule, x, (x.layout.size // depth, depth))
    if packed is None:
        product, bias = _product(schedule, as_rows, _flipped(weight), bias, usual.size)
    else:
        operands, bias = (as_rows, packed, bias), None
        (product,) = _tuned(schedule, _packed_product, operands, packed.layout.size, columns=usual.shape[-1])
    product = _reshaped(schedule, product, usual.shape)
    if bias is None:
        return [_as(schedule, product, usual)]
    return [_apply(schedule, "add", product, bias, last_of=call._replace(is_viewed=True))]
