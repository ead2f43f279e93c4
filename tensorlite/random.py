"""The default random generator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from ._core.generator import _defaults, default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__all__ = ["default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextlib.contextmanager
def fork_rng(devices: Iterable[Any] | None = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    """After a ``with`` block, put every default generator back as it was. ``devices`` is a hint about speed."""
    states = {generator: generator.get_state() for generator in _defaults.values()}
    try:
        yield
    finally:
        for place, generator in list(_defaults.items()) if enabled else ():
            if generator in states:
                generator.set_state(states[generator])
            else:  # first used in the block
                del _defaults[place]
