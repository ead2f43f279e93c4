"""Steps that touch only the entries that a sparse gradient has."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from .._api import zeros_like
from .._core import writes
from .._core.tensor import Tensor
from .._dtypes import float32, float64
from ..sparse._pattern import take
from ..sparse._tensor import SparseTensor, entries, values_at


def zero_state(param: Tensor) -> Tensor:
    """A sparse parameter has state for its stored values."""
    return zeros_like(param._stored_values())


@contextlib.contextmanager
def stored_part(
    param: Tensor, grad: Tensor, state: dict[str, Any], takes_rows: bool = False
) -> Iterator[tuple[Tensor, Tensor, dict[str, Any]]]:
    """Give the three as dense tensors of the gradient's entries alone, and write them back afterwards.

    A step that ``takes_rows`` does that itself for a row-sparse gradient, in one pass.
    """
    if isinstance(param, SparseTensor):
        yield param._stored_values(), values_at(grad, param._pattern), state
        return
    if takes_rows and grad.sparse_dim() == 1 and param._dtype in (float32, float64):
        yield param, grad.coalesce(), state
        return
    pattern, values = entries(grad)
    whole = {name: x for name, x in state.items() if getattr(x, "_shape", None) == param._shape} | {"": param}
    parts = {name: take(x, *pattern.indices) for name, x in whole.items()}
    yield parts[""], values, (given := state | parts)
    state.update({name: x for name, x in given.items() if name not in whole})  # an older file's step is a number
    for name, x in whole.items():
        writes.write("step", x, parts[name], pattern.indices)
