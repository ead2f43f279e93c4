"""Checks of arguments that several families of ops share."""

from __future__ import annotations

import warnings

from .. import _dtypes
from .._core.frames import user_stacklevel
from .._core.interception import is_transformed
from .._core.registry import Effect
from .._core.tensor import Tensor
from .._dispatch import families
from .._dispatch.shortcuts import not_planned
from ..backends import _host, _kernels


def warn(message: str) -> None:
    """Warn at the user's own line, on every call."""
    not_planned()
    warnings.warn(message, stacklevel=user_stacklevel())


def check_same_dtype(op: str, a: Tensor, b: Tensor) -> None:
    if a._dtype is not b._dtype:
        raise RuntimeError(f"{op}: needs tensors of the same dtype, but got {a._dtype} and {b._dtype}")


def check_mask(op: str, mask: Tensor) -> None:
    if mask._dtype is not _dtypes.bool_:
        raise RuntimeError(f"{op}: the mask must be a bool tensor, got {mask._dtype}")


def _is_all_true(holds: Tensor) -> bool:
    return _host.is_all_true(holds._to_host())


@Effect.define("assert", batching=families.leading)
def _assert_all(holds: Tensor, *, complaint: _kernels.Complaint) -> None:
    if holds._backend._has_values and not _is_all_true(holds):
        raise complaint[0](complaint[1])


def require(holds: Tensor | bool, message: str, error: type[Exception] = RuntimeError) -> None:
    """Raise unless all of a bool tensor is true. Unlike ``if``, this also works under ``vmap`` and on ``meta``."""
    if isinstance(holds, Tensor):
        _assert_all(holds, complaint=(error, message))
    elif not holds:
        raise error(message)


@Effect.define("is_all_true", batching=families.leading)
def surely(holds: Tensor) -> bool:
    """Whether all of a bool tensor is known to be true, for choosing a quick method over one that always works."""
    return holds._backend._has_values and _is_all_true(holds)


def fails(holds: Tensor) -> bool:
    """Whether some of a bool tensor is known to be false. It stands for ``require`` where the message needs values."""
    return holds._backend._has_values and not surely(holds)


def is_readable(x: Tensor) -> bool:
    """Whether the values of ``x`` may decide a shape, as they do in methods that skip what a mask leaves out."""
    return x._backend._has_values and not is_transformed()
