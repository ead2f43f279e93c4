"""A backend: an array API namespace, and tuned versions of named kernels."""

from __future__ import annotations

import copy
import functools
import importlib
import numbers
from collections.abc import Callable, Container, Mapping
from typing import Any, TypeVar, cast

from .. import _device, _dtypes
from .._remembered import DESCRIPTIONS, forget_plans, remember
from . import _host

Array = Any  # an array of the backend's own library
Kernel = Callable[..., Any]
K = TypeVar("K", bound=Kernel)

PORTABLE: dict[str, Kernel] = {}
_ENGINE_NEEDS = {"direct": "the numba backend", "cudnn": "the cupy backend with cuDNN"}


class Backend:
    """An array API namespace, with optional tuned kernels.

    Args:
        name: What ``x.backend.name`` and error messages call it.
        xp: The namespace. Alone, it makes a complete backend.
        kernels: Tuned kernels by name; see :meth:`kernel`.
    """

    conv_engine = "auto"
    conv_workspace = 256 << 20
    _has_values = True  # false for the meta device, on which no kernel ever runs
    _for_small_arrays: Backend | None = None  # what this one comes down to below ``_tuned_from`` elements
    _tuned_from = 0
    _planners: Mapping[str, Callable[..., Any]] = {}  # by primitive. See ``_small``
    _takes_half: Container[str] = ()  # the kernels that get half precision as it is, and not as float32
    _one_queue = True  # work runs in the order given, so memory may be let go as soon as its last use is queued
    _fuses = False  # whether ``compile`` may replace its kernels. One that a program has overridden must be called
    _address = staticmethod(_host.address)

    def __init__(self, name: str, xp: Any, kernels: Mapping[str, Kernel] | None = None) -> None:
        if not hasattr(xp, "__array_namespace_info__"):
            raise TypeError(f"Backend: needs an array API namespace (2024.12 or later), got {xp!r}")
        self.name, self.xp = name, xp
        self._conv_engines = {"auto", "unrolled"}
        self._unconfigured = self
        self._tuned: dict[str, list[Kernel]] = {}
        self._array_type = type(xp.empty(0))
        if hasattr(self._array_type, "_backend"):
            raise TypeError(f"Backend: the arrays of {name!r} are tensors, which need a backend themselves")
        # Views of a strided array share its memory. Other arrays are never written, and their views are replayed.
        self._strided = self._array_type is _host.ARRAY_TYPE
        self._native = _host.NATIVE_DTYPES if self._strided else _native_dtypes(xp)
        self._dtype_of = _host.DTYPE_OF if self._strided else {native: dtype for dtype, native in self._native.items()}
        device_type = "cpu" if self._strided else getattr(xp, "__name__", name)
        _device.TYPES.add(device_type)
        self.device = _device.device(device_type)
        self._ready_for: _device.device | None = self.device  # where its kernels run with nothing to prepare
        for kernel_name, function in (kernels or {}).items():
            self.kernel(kernel_name)(function)

    def kernel(self, name: str) -> Callable[[K], K]:
        """Return a decorator that adds a tuned version of the kernel ``name``.

        It takes the portable kernel's arguments. It may return ``NotImplemented``, and the version added before
        it, or else the portable one, then runs.
        """
        if name not in PORTABLE and name not in kernel_names():
            raise ValueError(f"Backend: no kernel is named {name!r}; the names are {', '.join(kernel_names())}")

        def add(function: K) -> K:
            self._tuned.setdefault(name, []).insert(0, function)
            self._tuned_from, self._fuses = 0, False
            forget_plans()
            return function

        return add

    def _for_new_tensors(self) -> Backend:
        """This backend, ready to make arrays."""
        return self

    def _for_own_tensors(self, chosen: Backend) -> Backend:
        """What runs on this backend's arrays when the context's ``chosen`` is not ready for them."""
        return self._unconfigured

    def _configured(self, conv_engine: str | None, conv_workspace: int | None) -> Backend:
        if conv_engine is None and conv_workspace is None:
            return self
        configured = copy.copy(self)
        if conv_engine is not None:
            if conv_engine not in self._conv_engines:
                if conv_engine in _ENGINE_NEEDS:
                    raise RuntimeError(
                        f"backend: conv_engine={conv_engine!r} needs {_ENGINE_NEEDS[conv_engine]}, "
                        f"but {self.name!r} has only {sorted(self._conv_engines)}"
                    )
                raise ValueError(f"backend: conv_engine must be auto, unrolled, direct or cudnn, got {conv_engine!r}")
            configured.conv_engine = conv_engine
        if conv_workspace is not None:
            if not isinstance(conv_workspace, numbers.Integral):
                raise TypeError(f"backend: conv_workspace must be a whole number of bytes, got {conv_workspace!r}")
            if conv_workspace <= 0:
                raise ValueError(f"backend: conv_workspace must be positive, got {conv_workspace}")
            configured.conv_workspace = int(conv_workspace)
        # Equal options give one backend, so that a `with` block in a loop finds the plans of its last turn.
        key = self, configured.conv_engine, configured.conv_workspace
        return DESCRIPTIONS.get(key) or remember(DESCRIPTIONS, key, configured)

    def _release_idle_memory(self) -> bool:
        """Give back the memory that is being kept for reuse, and return whether there was any."""
        return False

    def _write_formula(self, formula: Any, target: Array, arrays: list[Array], options: dict[str, Any]) -> bool:
        """Put a formula's result straight into ``target``, which may be an operand, and return whether it did."""
        return False

    def _runner(self, work: float) -> Backend:
        """The backend to hand to a kernel on so many elements. Small arrays skip the gates that would decline them."""
        small = self._for_small_arrays
        return small if small is not None and work < self._unconfigured._tuned_from else self

    def _version_of(self, function: Kernel, dtype: _dtypes.dtype) -> Kernel:
        """``function``, or if it is a named kernel that this backend does not tune, a direct way to its definition."""
        portable = getattr(function, "__wrapped__", None)
        is_named = portable is not None and PORTABLE.get(function.__name__) is portable
        return PORTABLE[function.__name__] if is_named and function.__name__ not in self._tuned else function

    def _native_dtype(self, dtype: _dtypes.dtype) -> Any:
        if not isinstance(dtype, _dtypes.dtype):
            raise TypeError(f"dtype must be a tensorlite dtype such as tensorlite.float32, got {dtype!r}")
        if dtype not in self._native:
            raise TypeError(f"the backend {self.name!r} has no {dtype._name}")
        return self._native[dtype]

    def _extension(self, name: str) -> Any:
        """The namespace's ``linalg`` or ``fft``, which the standard makes optional."""
        if not hasattr(self.xp, name):
            raise NotImplementedError(f"the backend {self.name!r} has no {name} extension. Use .cpu() first.")
        return getattr(self.xp, name)

    def __repr__(self) -> str:
        return f"Backend({self.name!r}, conv_engine={self.conv_engine!r}, conv_workspace={self.conv_workspace})"


def _native_dtypes(xp: Any) -> dict[_dtypes.dtype, Any]:
    listed = dict(xp.__array_namespace_info__().dtypes())
    listed |= {name: getattr(xp, name) for name in ("float16", "bfloat16") if hasattr(xp, name)}  # not in the standard
    return {dtype: xp.empty(0, dtype=listed[name]).dtype for name, dtype in _dtypes.BY_NAME.items() if name in listed}


def kernel_names() -> list[str]:
    """The names of all kernels, those of the modules that load on first use among them."""
    package = importlib.import_module(f"{__package__}._kernels")
    for module in importlib.import_module("pkgutil").iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return sorted(PORTABLE)


def kernel(portable: K) -> K:
    """Name a portable kernel. Calling the result tries the backend's tuned versions first.

    Kernels get validated arguments, accept any strides, and return new arrays in any layout.
    They write to an argument only where their docstring says so.
    """
    name = portable.__name__
    PORTABLE[name] = portable

    @functools.wraps(portable)
    def run(backend: Backend, *args: Any, **options: Any) -> Any:
        for tuned in backend._tuned.get(name, ()):
            result = tuned(backend, *args, **options)
            if result is not NotImplemented:
                return result
        return portable(backend, *args, **options)

    return cast(K, run)
