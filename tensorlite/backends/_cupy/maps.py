"""Formulas, choices and sums. Unlike CuPy's own, they keep a layout and take half precision in one pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._shapes import Shape
from .._backend import Array, Backend
from .._formulas import FORMULAS, Formula
from .._formulas.writing import steps
from . import formulas
from .gpu import CUPY, FLOATS, HALVES, tuned
from .layout import like, new
from .sweeps import SUM, Map

_WHERE = Map("where", "out", "a b condition", "", "out = condition ? *a_at : *b_at;")


def _result_for(arrays: tuple[Array, ...], is_bool: bool) -> Array:
    """A number beside half precision comes as float32, so the narrowest dtype is the result's."""
    lead, dtype, shape = arrays[0], arrays[0].dtype, arrays[0].shape
    for x in arrays[1:]:
        lead, dtype = x if x.size > lead.size else lead, x.dtype if x.itemsize < dtype.itemsize else dtype
        shape = shape if x.shape == shape else np.broadcast_shapes(shape, x.shape)
    dtype = np.dtype(bool) if is_bool else dtype
    return like(lead, dtype) if lead.shape == shape else new(shape, dtype)


def _add_formula(formula: Formula) -> None:
    """Give it a kernel for each kind of dtype in which C can compute it."""
    inputs, numbers = " ".join(formula.operands), ",".join(f"A {each}" for each in formula.options)
    maps = {
        kind: (Map(formula.name, "out", inputs, numbers, body, formulas.HELPERS), formula.trace(kind).kind == "b")
        for kind in "buif"
        if (body := formulas.body(formula, kind))
    }
    # The neighbour of a number in half precision is not that of the same number in float32.
    takes_half = "f" in maps and all(step.operation != "nextafter" for step in steps(formula.trace("f")))

    def compute(backend: Backend, *arrays: Array, **options: float) -> Any:
        dtype = arrays[0].dtype
        kind = "f" if dtype in FLOATS else dtype.kind
        alike = all(x.dtype == dtype or (kind == "f" and x.dtype in FLOATS) for x in arrays)
        if kind not in maps or not alike or (dtype in HALVES and not takes_half):
            return NotImplemented
        kernel, is_bool = maps[kind]
        kernel(out := _result_for(arrays, is_bool), *arrays, *[options[each] for each in formula.options])
        return out

    if maps:
        (tuned if takes_half else CUPY.kernel)(formula.name)(compute)


for _formula in FORMULAS.values():
    _add_formula(_formula)


_NEXT_HALF = Map(
    "next_half", "out", "a b a_bits b_bits", "",
    """out = a != a ? a_bits : b != b || a == b ? b_bits : a == 0 ? (b_bits & 0x8000) | 1
        : (a < b) == (a > 0) ? a_bits + 1 : a_bits - 1;""",
)  # fmt: skip


@CUPY.kernel("nextafter")
def _nextafter_in_half_precision(backend: Backend, a: Array, b: Array) -> Any:
    """A step is one in the bits. CuPy's own goes from infinity to NaN."""
    if a.dtype not in HALVES:
        return NotImplemented
    out = _result_for((a, b), False)
    _NEXT_HALF(out.view(np.uint16), a, b, a.view(np.uint16), b.view(np.uint16))
    return out


@CUPY.kernel("where")
def _where(backend: Backend, a: Array, b: Array, *, condition: Array) -> Array:
    shape = np.broadcast_shapes(a.shape, b.shape, condition.shape)
    whole = [x for x in (a, b, condition) if x.shape == shape]
    _WHERE(out := like(whole[0], a.dtype) if whole else new(shape, a.dtype), a, b, condition)
    return out


@tuned("sum")
def _sum(backend: Backend, x: Array, *, dims: Shape, keepdim: bool = False) -> Any:
    if x.dtype not in FLOATS or not x.size:
        return NotImplemented
    total = SUM.of(dims, x.dtype, x)[0]
    return total if keepdim else total.reshape([size for dim, size in enumerate(x.shape) if dim not in dims])
