"""The default random generator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from tensorlite._core.generator import (
    default_generator,
    default_states_kept,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)

__all__ = ["default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextlib.contextmanager
def fork_rng(devices: Iterable[Any] | None = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    """After a ``with`` block, put every default generator back as it was. ``devices`` and ``device_type`` are hints."""
    with default_states_kept() if enabled else contextlib.nullcontext():
        yield
