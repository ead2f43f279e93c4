"""Helpers for users' tests."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from . import _api, _dtypes
from ._core.tensor import Tensor
from ._dispatch import as_number
from ._dtypes import DType

__all__ = ["assert_allclose", "assert_close", "make_tensor"]

_TOLERANCES = {  # relative and absolute, by the dtype of a real part. Other dtypes must match exactly
    _dtypes.float16: (1e-3, 1e-5),
    _dtypes.bfloat16: (1.6e-2, 1e-5),
    _dtypes.float32: (1.3e-6, 1e-5),
    _dtypes.float64: (1e-7, 1e-7),
}


def assert_close(
    actual: Any, expected: Any, *, allow_subclasses: bool = True, rtol: float | None = None, atol: float | None = None,
    equal_nan: bool = False, check_device: bool = True, check_dtype: bool = True, check_layout: bool = True,
    check_stride: bool = False, msg: str | Callable[[str], str] | None = None,
) -> None:  # fmt: skip
    """Raise ``AssertionError`` unless ``|actual - expected| <= atol + rtol * |expected|`` everywhere.

    Both are tensors, NumPy arrays or numbers, or sequences and mappings of them. Give both tolerances, or neither for
    those that suit the dtype. ``msg`` replaces the message, or as a function rewrites it.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    checks = {
        "shape": True,
        "layout": check_layout,
        "stride": check_stride,
        "device": check_device,
        "dtype": check_dtype,
    }
    for path, a, b, fault in _pairs(actual, expected, "", allow_subclasses):
        if fault is None and a is not None:
            if (rtol is None) != (atol is None):
                raise ValueError("assert_close: give both rtol and atol, or neither")
            fault = _attribute_fault(a, b, checks) or _value_fault(a, b, rtol, atol, equal_nan)
        if fault:
            fault += f"\n\nThe failure occurred for item {path}" if path else ""
            raise AssertionError(fault if msg is None else msg(fault) if callable(msg) else msg)


def assert_allclose(
    actual: Any, expected: Any, rtol: float | None = None, atol: float | None = None, equal_nan: bool = True,
    msg: str = "",
) -> None:  # fmt: skip
    """The older, looser :func:`assert_close`, which takes any data and lets dtypes differ."""
    actual = _api.as_tensor(actual)
    expected = expected if isinstance(expected, Tensor) else _api.as_tensor(expected, dtype=actual.dtype)
    if rtol is None and atol is None:
        loose = {_dtypes.float16: (1e-3, 1e-3), _dtypes.float32: (1e-4, 1e-5), _dtypes.float64: (1e-5, 1e-8)}
        rtol, atol = map(max, zip(*(loose.get(x.dtype, (0.0, 0.0)) for x in (actual, expected))))
    assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=False, msg=msg or None)


def _pairs(a: Any, b: Any, path: str, subclasses: bool) -> Iterator[tuple[str, Any, Any, str | None]]:
    """The corresponding leaves as tensors, each with its path and any fault in the structure."""
    keys: Any = None
    numbers = as_number(a), as_number(b)
    if all(isinstance(x, Sequence) and not isinstance(x, str) for x in (a, b)):
        keys = range(len(a))
        if len(a) != len(b):
            yield path, None, None, f"The length of the sequences mismatch: {len(a)} != {len(b)}"
    elif isinstance(a, Mapping) and isinstance(b, Mapping):
        keys = list(a)
        if odd := set(a) ^ set(b):
            yield path, None, None, f"The keys of the mappings do not match: only one has {sorted(odd, key=repr)}"
    if keys is not None:
        for key in keys:
            yield from _pairs(a[key], b[key], f"{path}[{key!r}]", subclasses)
    elif a is None or b is None:
        yield path, None, None, None if a is b else f"None mismatch: {a} is not {b}"
    elif all(type(x) is bool for x in numbers):
        yield path, None, None, None if a == b else f"Booleans mismatch: {a} is not {b}"
    elif all(x is not None and type(x) is not bool for x in numbers):
        kinds = [next(dtype for kind, dtype in _dtypes.BY_PYTHON_TYPE.items() if isinstance(x, kind)) for x in numbers]
        first, second = (_api.tensor(x, dtype=dtype, device="cpu") for x, dtype in zip(numbers, kinds))
        yield path, first, second, None
    elif hasattr(a, "shape") and (type(a) is type(b) or (subclasses and _are_related(a, b))):
        yield path, _api.as_tensor(a), _api.as_tensor(b), None
    else:
        raise TypeError(
            f"assert_close: cannot compare {type(a).__name__} with {type(b).__name__}{path and ' at '}{path}"
        )


def _are_related(a: Any, b: Any) -> bool:
    return isinstance(a, type(b)) or isinstance(b, type(a)) or (isinstance(a, Tensor) and isinstance(b, Tensor))


def _attribute_fault(a: Tensor, b: Tensor, checks: dict[str, bool]) -> str | None:
    for name in filter(checks.get, checks):
        if name == "stride" and (a._is_sparse or b._is_sparse):
            continue
        first, second = (x.stride() if name == "stride" else getattr(x, name) for x in (a, b))
        if first != second:
            return f"The values for attribute '{name}' do not match: {first} != {second}."
    return None


def _value_fault(a: Tensor, b: Tensor, rtol: float | None, atol: float | None, equal_nan: bool) -> str | None:
    if a.is_meta or b.is_meta:  # as in PyTorch, there is then nothing more to compare
        return None
    if rtol is None or atol is None:
        rtol, atol = map(max, zip(*(_TOLERANCES.get(x.dtype.to_real(), (0, 0)) for x in (a, b))))
    dtype = _dtypes.promote_types(a.dtype, b.dtype)
    a, b = (x.detach().to_dense().to("cpu", dtype) for x in (a, b))
    wrong = ~a.isclose(b, rtol, atol, equal_nan) if rtol or atol or dtype._differentiable else a != b
    if not wrong.any():
        return None
    # Python's numbers keep the difference of large integers exact.
    pairs = list(zip(a[wrong].tolist(), b[wrong].tolist()))
    gaps = [abs(x - y) for x, y in pairs]
    ratios = [gap / abs(y) if y else gap * math.inf for gap, (_, y) in zip(gaps, pairs)]
    verdict = "close" if rtol or atol else "equal"
    lines = [
        f"Tensor-likes are not {verdict}!\n",
        f"Mismatched elements: {len(gaps)} / {a.numel()} ({len(gaps) / a.numel():.1%})",
    ]
    if not a.ndim:
        lines = [f"Scalars are not {verdict}!\n", f"Expected {b.item()} but got {a.item()}."]
    for kind, values, allowed in (("absolute", gaps, atol), ("relative", ratios, rtol)):
        worst = max(range(len(values)), key=lambda at: (math.isnan(values[at]), values[at]))
        line = f"{kind.title()} difference: {values[worst]}"
        if a.ndim:
            line = f"Greatest {line.lower()} at index {tuple(wrong.nonzero()[worst].tolist())}"
        lines.append(line + (f" (up to {allowed} allowed)" if rtol or atol else ""))
    return "\n".join(lines)


def make_tensor(
    *shape: Any, dtype: DType, device: Any, low: float | None = None, high: float | None = None,
    requires_grad: bool = False, noncontiguous: bool = False, exclude_zero: bool = False, memory_format: Any = None,
) -> Tensor:  # fmt: skip
    """Return a tensor of values drawn evenly from ``[low, high)``, which are by default about -9 and 9."""
    shape = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
    if noncontiguous and memory_format is not None:
        raise ValueError("make_tensor: noncontiguous and memory_format cannot both be given")
    if requires_grad and not dtype._differentiable:
        raise ValueError(f"make_tensor: requires_grad=True needs a floating-point or complex dtype, got {dtype}")
    info: Any = (
        _dtypes.finfo(dtype) if dtype._differentiable else None if dtype is _dtypes.bool_ else _dtypes.iinfo(dtype)
    )
    least, most = (0, 2) if info is None else (info.min, info.max)
    bounds: list[Any] = [-9 if low is None else low, (9 if dtype._differentiable else 10) if high is None else high]
    if not (bounds[0] < bounds[1] or (bounds[0] == bounds[1] and dtype._differentiable)) or not (
        bounds[1] >= least and bounds[0] <= most
    ):
        raise ValueError(f"make_tensor: [{bounds[0]}, {bounds[1]}) holds no value of {dtype}")
    start, stop = (min(max(bound, least), most) for bound in bounds)
    if dtype._differentiable:  # halved, since the widest range overflows
        result = _api.empty(shape, dtype=dtype, device=device)
        (_api.view_as_real(result) if dtype.is_complex else result).uniform_(start / 2, stop / 2).mul_(2)
    else:
        result = _api.randint(math.ceil(start), math.ceil(stop), shape, dtype=dtype, device=device)
    if exclude_zero:
        result[result == 0] = info.tiny if dtype._differentiable else 1
    if noncontiguous and result.numel() > 1:
        result = _api.stack([result, result], -1)[..., 0].detach()
    elif memory_format is not None:
        result = result.clone(memory_format=memory_format)
    return result.requires_grad_(requires_grad)
