"""Dispatch keys: the names, such as ``"CPU"`` or ``"Autograd"``, that say when a registered kernel runs."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator
from contextvars import ContextVar

from .._operations import _casting

# PyTorch's device types and how its keys spell them. Kernels for those that we lack are kept, and never run.
DEVICES = {
    name.lower(): name for name in ("CPU", "CUDA", "Meta", "MPS", "XPU", "XLA", "HIP", "HPU", "MTIA", "PrivateUse1")
}
# These serve every device. The first also serves as its own gradient, since its ops are recorded.
COMPOSITE = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_FOR_EACH_DEVICE = ("", "Autograd", "Autocast", "Sparse", "SparseCsr", "Quantized", "NestedTensor")
_OTHERS = ("Autograd", "ADInplaceOrView", "BackendSelect", "Functionalize", "FuncTorchBatched", "Python")

DispatchKey = enum.Enum(  # type: ignore[misc]
    "DispatchKey", [*(kind + name for kind in _FOR_EACH_DEVICE for name in DEVICES.values()), *COMPOSITE, *_OTHERS]
)
EXCLUDED: ContextVar[frozenset[str]] = ContextVar("tensorlite_excluded_keys", default=frozenset())


def key_name(key: str | DispatchKey) -> str:
    name = key if isinstance(key, str) else key.name
    if name not in DispatchKey.__members__:
        raise RuntimeError(f"library: could not parse dispatch key: {name}")
    return name


class DispatchKeySet:
    """A set of dispatch keys."""

    def __init__(self, *keys: str | DispatchKey) -> None:
        self.names = frozenset(map(key_name, keys))

    def has(self, key: DispatchKey) -> bool:
        return key.name in self.names

    def __or__(self, other: DispatchKeySet) -> DispatchKeySet:
        return DispatchKeySet(*self.names | other.names)

    def __and__(self, other: DispatchKeySet) -> DispatchKeySet:
        return DispatchKeySet(*self.names & other.names)

    def __sub__(self, other: DispatchKeySet) -> DispatchKeySet:
        return DispatchKeySet(*self.names - other.names)


@contextlib.contextmanager
def _ExcludeDispatchKeyGuard(keys: DispatchKeySet) -> Iterator[None]:
    """Pass over the kernels of these keys in a block. That is how a kernel calls its own operator."""
    autocast = _casting.current()
    enabled = frozenset(device for device in autocast.enabled if "Autocast" + DEVICES[device] not in keys.names)
    token = EXCLUDED.set(EXCLUDED.get() | {name for name in keys.names if not name.startswith("Autocast")})
    try:
        with _casting.using(autocast._replace(enabled=enabled)):
            yield
    finally:
        EXCLUDED.reset(token)


def _AutoDispatchBelowAutograd() -> contextlib.AbstractContextManager[None]:
    return _ExcludeDispatchKeyGuard(DispatchKeySet("Autograd"))


def _dispatch_has_kernel_for_dispatch_key(name: str, key: str | DispatchKey) -> bool:
    from ._operators import find  # it imports this module

    return find(name).has_kernel_for_dispatch_key(key)
