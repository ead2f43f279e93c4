"""Which backend runs: the registry, the default, and the ``backend`` context manager."""

from __future__ import annotations

import contextlib
import contextvars
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from .._device import CPU, TYPES, device
from .._remembered import forget_plans
from . import _cupy
from ._backend import Backend
from ._meta import META
from ._numba import NUMBA
from ._numpy import NUMPY

_GROUP = "tensorlite.backends"
_registry: dict[str, Any] = {
    "numba": NUMBA,
    "numpy": NUMPY,
    "cupy": _cupy.backend,
}
_by_namespace: dict[int, Backend] = {}
_by_device: dict[device, Backend] = {CPU: NUMBA, META.device: META}

CHOSEN: contextvars.ContextVar[Backend] = contextvars.ContextVar("tensorlite_backend")
DEFAULT = [NUMBA]  # a list, so that dispatch reads it without a call


def register(name: str, backend: Backend | Callable[[], Backend] | Any) -> None:
    """Make a backend selectable by ``name``: a ``Backend``, a function that returns one, or a namespace."""
    if not isinstance(name, str):
        raise TypeError(f"register: the name must be a string, got {name!r}")
    if not (isinstance(backend, Backend) or callable(backend) or hasattr(backend, "__array_namespace_info__")):
        raise TypeError(f"register: needs a Backend, a function that returns one, or a namespace, got {backend!r}")
    _registry[name] = backend
    forget_plans()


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


def devices() -> tuple[device, ...]:
    """The devices of the named backends that work, and of the others that have been used."""
    available()
    return (*(each for each in _by_device if each.type not in ("cuda", "meta")), *_cupy.devices())


def _load(name: str) -> Backend:
    if name not in _registry and name not in _entry_points().names:
        raise ValueError(f"backend: none is named {name!r}; available are {', '.join(available())}")
    try:
        found = _registry[name] if name in _registry else _entry_points()[name].load()
        found = found() if callable(found) else found
        _registry[name] = found if isinstance(found, Backend) else Backend(name, found)
    except SystemExit as error:
        raise RuntimeError(f"backend: {name!r} tried to exit while loading: {error}") from error
    except Exception as error:
        error.add_note(f"raised while loading the backend {name!r}")
        raise
    return _registry[name]


def resolve(choice: Any) -> Backend:
    """Turn a name, a namespace or a ``Backend`` into a ``Backend``."""
    if isinstance(choice, str):
        choice = _registry[choice] if isinstance(_registry.get(choice), Backend) else _load(choice)
    elif getattr(choice, "__name__", None) in ("cupy", "array_api_compat.cupy"):
        choice = resolve("cupy")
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
    forget_plans()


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
    if current._ready_for is made_by.device:
        return current
    return _by_device[CPU] if made_by.device is CPU else made_by._for_own_tensors(current)


def names_backend(place: Any) -> bool:
    """Return whether a ``device=`` argument asks for one backend, and not just for a device."""
    if isinstance(place, str):
        return place in _registry or (place.partition(":")[0] not in TYPES and place in _entry_points().names)
    return isinstance(place, Backend) or hasattr(place, "__array_namespace_info__")


def for_device(place: Any) -> Backend:
    """The backend that makes new tensors for a ``device=`` argument."""
    if place is None:
        return CHOSEN.get(DEFAULT[0])._for_new_tensors()
    if type(place) is Backend and place.device is CPU:  # as ``x.new_zeros`` and the like give
        return place
    if names_backend(place):
        return resolve(place)._for_new_tensors()
    if (wanted := device(place)).type == "cuda":
        return for_data(_cupy.backend().on(_cupy.index_of(wanted)))
    wanted = CPU if wanted.type == "cpu" else META.device if wanted.type == "meta" else wanted
    if (current := get_backend()).device is wanted:
        return current
    if wanted not in _by_device:
        raise RuntimeError(f"no backend serves the device '{wanted}'; available are {', '.join(available())}")
    return _by_device[wanted]


def serving(place: Any) -> Backend:
    """Like ``for_device``, to make the default. With no number, "cuda" goes on following the current GPU."""
    return resolve("cupy") if str(place) == "cuda" else for_device(place)
