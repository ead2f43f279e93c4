"""Printing tensors as PyTorch does."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .. import _device, _dtypes
from .._core.tensor import Tensor
from .._dispatch.publishing import function, special

_PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "linewidth": 80},
    "full": {"precision": 4, "threshold": math.inf, "edgeitems": 3, "linewidth": 80},
}
OPTIONS: dict[str, Any] = _PROFILES["default"] | {"sci_mode": None}


@function(out=False)
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors print. Above ``threshold`` elements, only ``edgeitems`` show at each end of a dimension."""
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: profile must be one of {', '.join(_PROFILES)}, got {profile!r}")
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    OPTIONS.update(_PROFILES.get(profile or "", {}), sci_mode=sci_mode)
    OPTIONS.update({name: value for name, value in given.items() if value is not None})


def _edges(x: Tensor) -> Any:
    """Nested lists of the values at the ends of each dimension, with ``...`` for those between."""
    edge = OPTIONS["edgeitems"]
    if not x._shape:
        return x.item()
    places = range(len(x)) if len(x) <= 2 * edge else [*range(edge), None, *range(-edge, 0)]
    return [... if place is None else _edges(x[place]) for place in places]


def _numbers(values: Any) -> Iterator[Any]:
    if isinstance(values, list):
        for each in values:
            yield from _numbers(each)
    elif values is not ...:
        yield values


def _real_style(numbers: list[float]) -> tuple[Callable[[float], str], int]:
    """One notation that suits all the numbers, and the width that aligns them."""
    ordinary = [value for value in numbers if value and math.isfinite(value)]
    sizes = [abs(value) for value in ordinary] or [1.0]
    whole = all(size == int(size) for size in sizes)
    scientific = OPTIONS["sci_mode"]
    if scientific is None:
        scientific = max(sizes) > min(1000 * min(sizes), 1e8) or min(sizes) < 1e-4
    spec = f".{OPTIONS['precision']}e" if scientific else "#.0f" if whole else f".{OPTIONS['precision']}f"
    return (lambda value: format(value, spec)), max((len(format(value, spec)) for value in ordinary), default=1)


def _style(numbers: list[Any], dtype: _dtypes.dtype) -> tuple[Callable[[Any], str], int]:
    if not dtype._differentiable:
        width = max(len(str(value)) for value in numbers)
        return (lambda value: str(value).rjust(width)), width
    real, width = _real_style([value.real for value in numbers])
    if not dtype.is_complex:
        return (lambda value: real(value).rjust(width)), width
    imag, imag_width = _real_style([value.imag for value in numbers])

    def show(value: complex) -> str:
        part = imag(value.imag)
        return f"{real(value.real):>{width}}{'' if part.startswith('-') else '+'}{part}j"

    return show, width + imag_width + 1


def _laid_out(values: Any, ndim: int, indent: int, show: Callable[[Any], str], width: int) -> str:
    if not ndim:
        return show(values)
    if ndim == 1:
        cells = [" ..." if value is ... else show(value) for value in values]
        per_line = max((OPTIONS["linewidth"] - indent) // (width + 2), 1)
        parts = [", ".join(cells[start : start + per_line]) for start in range(0, len(cells), per_line)]
    else:
        parts = ["..." if each is ... else _laid_out(each, ndim - 1, indent + 1, show, width) for each in values]
    return "[" + ("," + "\n" * max(ndim - 1, 1) + " " * (indent + 1)).join(parts) + "]"


def notes(x: Tensor) -> Iterator[str]:
    """What the values alone do not tell."""
    default = _dtypes.get_default_dtype()
    implied = (default, default.to_complex(), _dtypes.int64, _dtypes.bool_) if x.numel() else (default,)
    if not x._backend._has_values:
        implied = (default,)
    if x.device is not _device.CPU:
        yield f"device='{x.device}'"
    if not x._backend._has_values or (not x.numel() and x.ndim != 1 and not x._is_sparse):
        yield f"size={x._shape}"
    if x._dtype not in implied:
        yield f"dtype={x._dtype}"
    if x.layout is not _device.layout.strided:
        yield f"layout={x.layout}"
    if x.grad_fn is not None:
        yield f"grad_fn=<{x.grad_fn.name()}>"
    elif x.requires_grad:
        yield "requires_grad=True"


def bare_values(input: Tensor, opening: str = "tensor(") -> str:
    """The text up to the notes."""
    if not input._backend._has_values:
        return opening + "..."
    if not input.numel():
        return opening + "[]"
    values = _edges(input.detach()) if input.numel() > OPTIONS["threshold"] else input.tolist()
    return opening + _laid_out(values, input.ndim, len(opening), *_style(list(_numbers(values)) or [0], input._dtype))


def closed(text: str, remarks: Iterable[str], indent: int, on_a_new_line: bool = False) -> str:
    """``text``, then the remarks, and the last bracket."""
    for at, remark in enumerate(remarks):
        fits = len(text) - text.rfind("\n") + len(remark) + 3 <= OPTIONS["linewidth"]
        text += (", " if fits and (at or not on_a_new_line) else ",\n" + " " * indent) + remark
    return text + ")"


@special
def __repr__(input: Tensor) -> str:
    is_ours = type(input).__module__.partition(".")[0] == "tensorlite"
    opening = "tensor(" if is_ours else f"{type(input).__name__}("
    text = closed(bare_values(input, opening), notes(input), len(opening))
    return f"Parameter({text})" if not is_ours and hasattr(input, "_is_param") else text


@special
def __format__(input: Tensor, spec: str) -> str:
    is_number = not input._shape and input._backend._has_values
    return format(input.item(), spec) if is_number else object.__format__(input, spec)
