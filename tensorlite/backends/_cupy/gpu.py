"""One backend for each GPU, which all share a table of kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import array_api_compat.cupy
import cupy
import cupyx
import numpy as np

from ... import _dtypes
from ..._device import device
from .. import _host
from .._backend import PORTABLE, Array, Backend, K, kernel_names
from .._kernels import cast
from . import CURRENT, pool, survey

HALVES = tuple(_host.NATIVE_DTYPES[dtype] for dtype in _dtypes.HALF_PRECISION)
FLOATS: tuple[np.dtype, ...] = (np.dtype(np.float32), np.dtype(np.float64), *HALVES)
_SEVERAL = survey()[0] > 1


class _CheckedLinalg:
    """CuPy's ``linalg``, made to raise when cuSOLVER reports a breakdown. By default it returns what was left."""

    def __getattr__(self, name: str) -> Any:
        return cupyx.errstate(linalg="raise")(getattr(array_api_compat.cupy.linalg, name))


class GpuBackend(Backend):
    """Tensors belong to one whose device has a number. The one without stands for whichever GPU is current."""

    _takes_half: set[str]

    def __init__(self) -> None:
        self.name, self.xp, self.device = "cupy", array_api_compat.cupy, device("cuda")
        self._conv_engines, self._unconfigured = {"auto", "unrolled", "cudnn"}, self
        self._array_type, self._strided, self._ready_for = cupy.ndarray, True, None
        self._native, self._dtype_of = _host.NATIVE_DTYPES, _host.DTYPE_OF
        self._tuned, self._takes_half = {}, set()
        self._siblings: dict[int, GpuBackend] = {}

    def __copy__(self) -> GpuBackend:
        twin = object.__new__(GpuBackend)
        vars(twin).update(vars(self), _siblings={})
        return twin

    def on(self, index: int) -> Any:
        """The backend with these options on a GPU."""
        if index == self.device.index:
            return self
        if index not in self._siblings:
            sibling, plain = self.__copy__(), self._unconfigured
            assert isinstance(plain, GpuBackend)
            sibling.device = device("cuda", index)
            sibling._unconfigured = sibling if plain is self else plain.on(index)
            self._siblings.setdefault(index, sibling)
        return self._siblings[index]

    def _for_new_tensors(self) -> Any:
        index = CURRENT.index if self.device.index is None else self.device.index
        if _SEVERAL:  # CuPy works on its current device, wherever the arrays are
            cupy.cuda.runtime.setDevice(index)
        return self.on(index)

    def _for_own_tensors(self, chosen: Backend) -> Backend:
        runner: Any = chosen if isinstance(chosen, GpuBackend) else self._unconfigured
        return runner.on(self.device.index)._for_new_tensors()

    def _extension(self, name: str) -> Any:
        return _CheckedLinalg() if name == "linalg" else super()._extension(name)

    @staticmethod
    def _address(array: Array) -> int:
        return array.data.ptr


CUPY = GpuBackend()
cupy.cuda.set_allocator(pool.allocate)
kernel_names()  # loads the portable kernels


def working(x: Array) -> np.dtype:
    """The dtype in which the arithmetic on ``x`` is done."""
    return FLOATS[0] if x.dtype in HALVES else x.dtype


def tuned(name: str, engine: str = "tuned") -> Callable[[K], K]:
    """Add a kernel that takes half precision as it is. If it declines that, the portable one gets float32."""

    def add(function: K) -> K:
        function.engine = engine  # type: ignore[attr-defined]
        if name not in CUPY._takes_half:
            CUPY._takes_half.add(name)
            CUPY.kernel(name)(functools.partial(in_float32, PORTABLE[name]))
        return CUPY.kernel(name)(function)

    return add


def in_float32(compute: Callable[..., Any], backend: Backend, *args: Any, **options: Any) -> Any:
    """Widen the arrays that are in half precision, and narrow the first result. With none, decline."""
    narrow = [x.dtype for x in args if isinstance(x, cupy.ndarray) and x.dtype in HALVES]
    if not narrow:
        return NotImplemented
    wide = [cast(backend, x, _dtypes.float32) if isinstance(x, cupy.ndarray) and x.dtype in HALVES else x for x in args]
    result = compute(backend, *wide, **options)
    return result if isinstance(result, tuple) else cast(backend, result, backend._dtype_of[narrow[0]])
