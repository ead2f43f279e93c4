"""Which backend runs: the registry, the default, and the ``backend`` context manager."""

from __future__ import annotations

import contextlib
import contextvars
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from .._device import CPU, device
from ._backend import Backend
from ._numba import NUMBA
from ._numpy import NUMPY

_GROUP = "tensorlite.backends"
_registry: dict[str, Any] = {
    "numba": NUMBA,
    "numpy": NUMPY,
}
_by_namespace: dict[int, Backend] = {}
_by_device: dict[device, Backend] = {CPU: NUMBA}

CHOSEN: contextvars.ContextVar[Backend] = contextvars.ContextVar("tensorlite_backend")
DEFAULT = [NUMBA]  # a list, so that dispatch reads it without a call


def register(name: str, backend: Backend | Callable[[], Backend] | Any) -> None:
    """Make a backend selectable by ``name``: a ``Backend``, a function that returns one, or a namespace."""
    if not isinstance(name, str):
        raise TypeError(f"register: the name must be a string, got {name!r}")
    if not (isinstance(backend, Backend) or callable(backend) or hasattr(backend, "__array_namespace_info__")):
        raise TypeError(f"register: needs a Backend, a function that returns one, or a namespace, got {backend!r}")
    _registry[name] = backend


def _entry_points() -> Any:
    return importlib.import_module("importlib.metadata").entry_points(group=_GROUP)  # slow to import


def available() -> list[str]:
    """Return the names of the backends that work on this machine."""
    names = []
    for name in dict.fromkeys([*_registry, *sorted(_entry_points().names)]):
        with contextlib.suppress(Exception):  # selecting a broken one shows its error
            resolve(name)
            names.append(name)
    return names


def resolve(choice: Any) -> Backend:
    """Turn a name, a namespace or a ``Backend`` into a ``Backend``."""
    if isinstance(choice, str):
        if choice not in _registry:
            plugins = _entry_points()
            if choice not in plugins.names:
                raise ValueError(f"backend: none is named {choice!r}; available are {', '.join(available())}")
            _registry[choice] = plugins[choice].load()
        found = _registry[choice]
        found = found() if callable(found) else found
        _registry[choice] = choice = found if isinstance(found, Backend) else Backend(choice, found)
    elif not isinstance(choice, Backend):
        if id(choice) not in _by_namespace:
            _by_namespace[id(choice)] = Backend(getattr(choice, "__name__", type(choice).__name__), choice)
        choice = _by_namespace[id(choice)]
    _by_device.setdefault(choice.device, choice._unconfigured)
    return choice


def get_backend() -> Backend:
    """Return the backend of the innermost ``backend`` block, or else the default."""
    return CHOSEN.get(DEFAULT[0])


def set_default_backend(choice: Any, *, conv_engine: str | None = None, conv_workspace: int | None = None) -> None:
    """Set the backend that every thread uses outside ``backend`` blocks."""
    chosen = resolve(choice)._configured(conv_engine, conv_workspace)
    DEFAULT[0] = _by_device[chosen.device] = chosen


def backend(
    choice: Any, *, conv_engine: str | None = None, conv_workspace: int | None = None
) -> contextlib._GeneratorContextManager[Backend]:
    """Use a backend within a ``with`` block or a decorated function, in this thread or asyncio task only.

    Args:
        choice: A name from ``backends.available()``, an array API namespace, or a ``Backend``.
        conv_engine: ``"auto"``, ``"unrolled"``, ``"direct"`` or ``"cudnn"``.
        conv_workspace: The most scratch memory that a convolution may use, in bytes.
    """
    return _using(resolve(choice)._configured(conv_engine, conv_workspace))


@contextlib.contextmanager
def _using(chosen: Backend) -> Iterator[Backend]:
    token = CHOSEN.set(chosen)
    try:
        yield chosen
    finally:
        CHOSEN.reset(token)


def for_data(made_by: Backend) -> Backend:
    """The backend whose kernels run on a tensor: data decides the device, and the context decides the rest."""
    current = CHOSEN.get(DEFAULT[0])
    if current.device is made_by.device:
        return current
    return _by_device[CPU] if made_by.device is CPU else made_by._unconfigured


def names_backend(place: Any) -> bool:
    """Return whether a ``device=`` argument asks for one backend, and not just for a device."""
    if isinstance(place, str):
        return place in _registry
    return isinstance(place, Backend) or hasattr(place, "__array_namespace_info__")


def for_device(place: Any) -> Backend:
    """The backend that makes new tensors for a ``device=`` argument."""
    if place is None:
        return get_backend()
    if names_backend(place):
        return resolve(place)
    wanted = device(place)
    wanted = CPU if wanted.type == "cpu" else wanted
    if (current := get_backend()).device is wanted:
        return current
    if wanted not in _by_device:
        raise RuntimeError(f"no backend serves the device '{wanted}'; available are {', '.join(available())}")
    return _by_device[wanted]
