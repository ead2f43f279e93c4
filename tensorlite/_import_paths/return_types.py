"""The named tuples that ops return, each under the name of its op."""

from tensorlite._operations._return_types import CLASSES as _CLASSES


def __getattr__(name: str) -> type:
    if name not in _CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _CLASSES[name]


def __dir__() -> list[str]:
    return list(_CLASSES)
