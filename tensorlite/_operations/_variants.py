"""Further forms of ops that exist already: in place as functions, copying, over lists of tensors, and outdated."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._core.tensor import Tensor
from .._dispatch.publishing import export, function, named
from .._dtypes import DType, float64, get_default_dtype
from ._checks import warn
from ._creation import arange

_UNARY = "abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac log log10 log1p log2 neg reciprocal round"
_UNARY += " rsqrt sigmoid sin sinh sqrt tan tanh trunc"

for _name in f"""{_UNARY} acosh addmv arccos arccosh arcsin arcsinh arctan arctanh as_strided asinh atanh clamp
        clamp_max clamp_min clip conj_physical deg2rad exp2 fill fix gcd i0 index_put lcm ldexp logit nan_to_num
        negative rad2deg relu resize_as sinc square xlogy zero""".split():
    function(out=False)(getattr(Tensor, f"{_name}_"))


@function(out=False)
def detach_(input: Tensor) -> Tensor:
    """Return ``input.detach_()``."""
    return input.detach_()


@function(out=False)
def _pin_memory(input: Tensor) -> Tensor:
    """Return ``input.pin_memory()``."""
    return input.pin_memory()


def _copying(name: str) -> Callable[..., Any]:
    @functools.wraps(view := getattr(Tensor, name))
    def definition(*args: Any, **kwargs: Any) -> Any:
        result = view(*args, **kwargs)
        if isinstance(result, Tensor):
            return result._copy_in_order(None)
        return tuple(x._copy_in_order(None) for x in result)

    return named(f"{name}_copy", f"Return a copy of ``{name}``.", definition)


export()(_copying("narrow"))
for _name in """as_strided detach diagonal expand permute select split split_with_sizes squeeze t transpose unbind
        unfold unsqueeze view""".split():  # noqa: SIM905
    function()(_copying(_name))


def _for_each(name: str, op: Callable[..., Tensor]) -> None:
    def definition(*args: Any, **kwargs: Any) -> Any:
        count = next((len(arg) for arg in args if isinstance(arg, list | tuple)), 0)

        if name.startswith("addc") and len(args) == 4 and isinstance(args[3], Tensor):  # one value, or one each
            args = (*args[:3], args[3].tolist())

        def spread(arg: Any) -> Any:
            if not isinstance(arg, list | tuple):
                return [arg] * count
            if len(arg) != count:
                raise RuntimeError(f"_foreach_{name}: the lists must be equally long, got {count} and {len(arg)}")
            return arg

        if not count:
            raise RuntimeError(f"_foreach_{name}: needs a list of at least one tensor")
        rows = zip(*map(spread, (*args, *kwargs.values())))
        results = tuple([op(*row[: len(args)], **dict(zip(kwargs, row[len(args) :]))) for row in rows])
        return args[0] if name.endswith("_") else results

    doc = f"Apply ``{name}`` to each tensor of a list. Other lists give each call an element."
    function(out=False)(named(f"_foreach_{name}", doc, definition))


def _with_positional_value(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda input, tensor1, tensor2, value=1, scalars=1: op(input, tensor1, tensor2, value=value * scalars)


for _suffix in ("", "_"):
    for _name in f"{_UNARY} add sub mul div lerp clamp_min clamp_max lgamma sign".split():
        _for_each(_name + _suffix, getattr(Tensor, _name + _suffix))
    for _name in ("addcmul", "addcdiv"):
        _for_each(_name + _suffix, _with_positional_value(getattr(Tensor, _name + _suffix)))
    for _name, _clamp in (("maximum", "clamp_min"), ("minimum", "clamp_max")):
        _for_each(_name + _suffix, getattr(Tensor, _clamp + _suffix))
for _name in ("pow", "pow_", "copy_", "zero_", "max", "clone"):
    _for_each(_name, getattr(Tensor, _name))
_for_each("norm", lambda input, ord=2, dtype=None: input.norm(ord, dtype=dtype))


@function()
def range(
    start: Any, end: Any, step: Any = 1, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """Like ``arange``, with the end included and the default dtype. It is deprecated."""
    warn("range: is deprecated, since unlike Python's it includes the end. Use arange.")
    if not step or (end - start) * step < 0:
        raise RuntimeError(f"range: cannot get from {start} to {end} in steps of {step}")
    stop = start + (int((end - start) / step) + 0.5) * step
    return (
        arange(start, stop, step, dtype=float64, device=device)
        .to(dtype or get_default_dtype())
        .requires_grad_(requires_grad)
    )
