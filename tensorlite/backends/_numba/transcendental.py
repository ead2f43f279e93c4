"""The elementary functions, as instructions for the kernels that numba translates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import types

from .generated import elementary
from .generated.values import Lanes
from .simd import Call, instruction


def _on_vectors(function: Callable[[Lanes], Lanes]) -> Any:
    return instruction(lambda x: x)(lambda call: function(Lanes(call.builder, call.values[0], "f")).value)


exp, log, sigmoid, tanh = map(_on_vectors, (elementary.exp, elementary.log, elementary.sigmoid, elementary.tanh))


@instruction(lambda turns: types.UniTuple(turns, 2))
def turn_cos_and_sin(call: Call) -> Any:
    """``turn_cos_and_sin(turns)``"""
    both = elementary.turn_cos_and_sin(Lanes(call.builder, call.values[0], "f"))
    return call.context.make_tuple(call.builder, call.result, [each.value for each in both])
