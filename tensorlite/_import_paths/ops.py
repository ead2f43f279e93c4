"""Operators by namespace and name, as in ``ops.aten.add``. ``library`` defines more."""

import sys as _sys

from tensorlite._operations import _exchange, _storage
from tensorlite.library._namespaces import _OpNamespace, load_library, loaded_libraries
from tensorlite.nn import functional as _functional
from tensorlite.nn import grad as _grad

__all__ = ["load_library", "loaded_libraries"]


def __getattr__(name: str) -> _OpNamespace:
    """As in PyTorch, every namespace exists, and may be empty."""
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, _OpNamespace(name))


# Pickles of format version 1 name some public functions by modules under this one.
_HOMES = {"_conv": _grad, "_exchange": _exchange, "_pooling": _functional, "_storage": _storage}
_sys.modules.update({f"{__name__}.{old}": home for old, home in _HOMES.items()})
