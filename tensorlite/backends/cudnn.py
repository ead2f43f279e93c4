"""PyTorch's cuDNN flags. As in PyTorch, they have no bearing on the CPU."""

from __future__ import annotations

import contextlib as _contextlib
from collections.abc import Iterator

enabled = True
deterministic = False
benchmark = False
allow_tf32 = True


def is_available() -> bool:
    """Return whether there is a GPU, and cuDNN to run on it."""
    return version() is not None


def version() -> int | None:
    """Return cuDNN's version, such as 91900 for 9.19.0, or None if it cannot be used."""
    from ._cupy import devices
    from ._cupy.libraries import CUDNN

    return None if not devices() or CUDNN.problem else CUDNN.cudnnGetVersion()


@_contextlib.contextmanager
def flags(
    enabled: bool = False,
    benchmark: bool = False,
    benchmark_limit: int = 10,
    deterministic: bool = False,
    allow_tf32: bool = True,
) -> Iterator[None]:
    """Set the flags within a ``with`` block. ``benchmark_limit`` is only a hint."""
    wanted = {"enabled": enabled, "benchmark": benchmark, "deterministic": deterministic, "allow_tf32": allow_tf32}
    before = {name: globals()[name] for name in wanted}
    globals().update(wanted)
    try:
        yield
    finally:
        globals().update(before)
