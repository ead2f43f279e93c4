"""Random generators, and the two kinds of stream that one can hold.

On the CPU it is a Mersenne Twister, whose numbers are PyTorch's. Elsewhere it is a counter: a seed and the number of a
draw make a *key*, from which kernels work out all elements at once. A ``tlg1`` state is a counter on the CPU too.
"""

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
from ..backends._twister import STATE_BYTES, Twister
from .tensor import Tensor, wrap

_COUNTER_STATE = struct.Struct("<4sQQ")  # format tag, seed, draws so far
_TAG = b"tlg1"
_FIRST_SEED = 67280421310721  # PyTorch's
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()  # another thread may have held it at the fork


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Counter:
    def __init__(self, seed: int, draws: int = 0) -> None:
        self.seed, self.draws = seed, draws

    def next_key(self) -> Key:
        with _lock:
            self.draws += 1
            return self.seed, self.draws

    def position(self) -> int:
        return self.draws

    def move_to(self, position: Any) -> None:
        self.draws = position

    def to_bytes(self) -> bytes:
        return _COUNTER_STATE.pack(_TAG, self.seed, self.draws)


Stream = Twister | Counter


def _first_stream(device: _device.device, seed: int) -> Stream:
    return Twister(seed) if device is _device.CPU else Counter(seed)


class Generator:
    """A source of random numbers. Threads that share one never get the same draws."""

    def __init__(self, device: Any = "cpu") -> None:
        self.device = for_device(device).device
        self._stream = _first_stream(self.device, _FIRST_SEED if self.device is _device.CPU else 0)

    def manual_seed(self, seed: int) -> Generator:
        """Start again from ``seed``, and return this generator."""
        if not hasattr(seed, "__index__") or not -(2**63) <= operator.index(seed) < 2**64:
            raise RuntimeError(f"manual_seed: needs an integer in [-2**63, 2**64), got {seed!r}")
        self._stream = _first_stream(self.device, operator.index(seed) % 2**64)
        return self

    def seed(self) -> int:
        """Start again from an unpredictable seed, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        return self._stream.seed

    def get_state(self) -> Tensor:
        """Return the state as a uint8 tensor on the CPU. PyTorch can load that of a CPU generator."""
        state = list(self._stream.to_bytes())
        return wrap(_host.from_data("get_state", state, _dtypes.uint8, int), for_device("cpu"))

    def set_state(self, new_state: Tensor) -> Generator:
        """Go back to a state from ``get_state``, here or in PyTorch on the CPU, and return this generator."""
        if not isinstance(new_state, Tensor) or new_state._dtype is not _dtypes.uint8:
            raise TypeError("set_state: needs a uint8 tensor from get_state()")
        state = new_state._to_host().tobytes()
        if len(state) == _COUNTER_STATE.size and state.startswith(_TAG):
            self._stream = Counter(*_COUNTER_STATE.unpack(state)[1:])
        elif len(state) == STATE_BYTES and self.device is _device.CPU:
            self._stream = Twister.from_bytes(state)
        else:
            raise RuntimeError(f"set_state: these {len(state)} bytes are not the state of a generator on {self.device}")
        return self

    def clone_state(self) -> Generator:
        """Return a new generator that goes on from where this one stands."""
        return Generator(self.device).set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.device,), self.get_state()

    def __setstate__(self, state: Tensor) -> None:
        self.set_state(state)


Generator.__module__ = "tensorlite"
default_generator: Generator = Generator()
default_generator.seed()
_defaults = {_device.CPU: default_generator}


def default_for(device: _device.device) -> Generator:
    if device not in _defaults:
        generator = Generator()
        generator.device = device
        _defaults.setdefault(device, generator.manual_seed(initial_seed()))
    return _defaults[device]


def stream_for(op: str, generator: Generator | None, device: _device.device) -> Stream:
    """That of ``generator``, or of the device's default one."""
    if generator is not None and not isinstance(generator, Generator):
        raise TypeError(f"{op}: generator must be a Generator, got {type(generator).__name__}")
    # Nothing is drawn on the meta device, so the caller's generator must not move.
    return (default_for(device) if generator is None or device.type == "meta" else generator)._stream


def follows_pytorch(generator: Generator | None, device: _device.device = _device.CPU) -> bool:
    """Whether draws must be made in PyTorch's way. A counter goes on in its own, so that its numbers stay the same."""
    return isinstance(stream_for("sampling", generator, device), Twister)


States = dict[Generator, tuple[Stream, Any]]


def default_states() -> States:
    """Where the default generator of each device stands."""
    return {each: (stream := each._stream, stream.position()) for each in list(_defaults.values())}


def restore_default_states(states: States) -> None:
    for generator in list(_defaults.values()):
        if generator in states:
            generator._stream, position = states[generator]
            generator._stream.move_to(position)
        else:  # it was made since, and so had not drawn yet
            generator.manual_seed(states[default_generator][0].seed)


@contextlib.contextmanager
def default_states_kept(start: States | None = None) -> Iterator[None]:
    """Undo the block's draws afterwards. It may ``start`` from earlier ``default_states``."""
    outer = default_states()
    if start is not None:
        restore_default_states(start)
    try:
        yield
    finally:
        restore_default_states(outer)


def manual_seed(seed: int) -> Generator:
    """Seed the default generator of every device, and return the CPU's."""
    for generator in list(_defaults.values()):
        generator.manual_seed(int(seed))
    return default_generator


def seed_as_counters(seed: int) -> None:
    """``manual_seed``, but the CPU gets the kind of stream that the other devices have."""
    manual_seed(seed)._stream = Counter(seed)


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
