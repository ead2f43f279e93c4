"""Random generators. A generator only numbers its draws; the kernels turn a seed and a number into values."""

from __future__ import annotations

import contextlib
import operator
import os
import struct
import threading
from collections.abc import Iterator
from typing import Any

from .. import _device, _dtypes
from ..backends import _host
from ..backends._kernels import Key
from ..backends._selection import for_device
from .tensor import Tensor, wrap

_STATE = struct.Struct("<4sQQ")  # format tag, seed, draws so far
_TAG = b"tlg1"
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()  # another thread may have held it at the fork


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Generator:
    """A source of random numbers. Threads that share one never get the same draws."""

    def __init__(self, device: Any = "cpu") -> None:
        self.device = for_device(device).device
        self._seed, self._draws = 0, 0

    def manual_seed(self, seed: int) -> Generator:
        """Start again from ``seed``, and return this generator."""
        if not hasattr(seed, "__index__") or not -(2**63) <= operator.index(seed) < 2**64:
            raise RuntimeError(f"manual_seed: needs an integer in [-2**63, 2**64), got {seed!r}")
        with _lock:
            self._seed, self._draws = operator.index(seed) % 2**64, 0
        return self

    def seed(self) -> int:
        """Start again from an unpredictable seed, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        """Return the state as a uint8 tensor on the CPU."""
        with _lock:
            state = list(_STATE.pack(_TAG, self._seed, self._draws))
        return wrap(_host.from_data("get_state", state, _dtypes.uint8, int), for_device("cpu"))

    def set_state(self, new_state: Tensor) -> Generator:
        """Go back to a state from ``get_state``, and return this generator."""
        if not isinstance(new_state, Tensor) or new_state._dtype is not _dtypes.uint8:
            raise TypeError("set_state: needs a uint8 tensor from get_state()")
        state = new_state._to_host().tobytes()
        if len(state) != _STATE.size or not state.startswith(_TAG):
            raise RuntimeError(f"set_state: these {len(state)} bytes are not the state of a tensorlite generator")
        with _lock:
            _, self._seed, self._draws = _STATE.unpack(state)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.device,), self.get_state()

    def __setstate__(self, state: Tensor) -> None:
        self.set_state(state)


Generator.__module__ = "tensorlite"
default_generator = Generator()
default_generator.seed()
_defaults = {_device.CPU: default_generator}


def default_for(device: _device.device) -> Generator:
    if device not in _defaults:
        generator = Generator().manual_seed(initial_seed())
        generator.device = device
        _defaults.setdefault(device, generator)
    return _defaults[device]


def next_key(op: str, generator: Generator | None, device: _device.device) -> Key:
    """Reserve one draw from ``generator``, or from the device's default one."""
    if generator is None:
        generator = default_for(device)
    elif not isinstance(generator, Generator):
        raise TypeError(f"{op}: generator must be a Generator, got {type(generator).__name__}")
    with _lock:
        generator._draws += 1
        return generator._seed, generator._draws


def default_states() -> dict[Generator, tuple[int, int]]:
    """Where the default generator of each device stands."""
    with _lock:
        return {generator: (generator._seed, generator._draws) for generator in list(_defaults.values())}


@contextlib.contextmanager
def default_states_kept(start: dict[Generator, tuple[int, int]] | None = None) -> Iterator[None]:
    """Undo the block's draws afterwards. It may ``start`` from earlier ``default_states``."""

    def restore(states: dict[Generator, tuple[int, int]]) -> None:
        with _lock:
            for generator in list(_defaults.values()):  # one that was made since had not drawn yet
                generator._seed, generator._draws = states.get(generator, (states[default_generator][0], 0))

    outer = default_states()
    restore(start or outer)
    try:
        yield
    finally:
        restore(outer)


def manual_seed(seed: int) -> Generator:
    """Seed the default generator of every device, and return the CPU's."""
    for generator in list(_defaults.values()):
        generator.manual_seed(int(seed))
    return default_generator


def seed() -> int:
    """Seed the default generators unpredictably, and return the seed."""
    return manual_seed(Generator().seed()).initial_seed()


def initial_seed() -> int:
    """Return the last seed of the default generator."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """Return the state of the CPU's default generator."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restore the state of the CPU's default generator."""
    default_generator.set_state(new_state)
