"""The Mersenne Twister, seeded and saved as PyTorch does it on the CPU. NumPy's ``MT19937`` does the twisting."""

from __future__ import annotations

import ctypes
import os
import struct
import threading
import weakref
from typing import Any

import numpy as np

BLOCK = 624  # words, which are renewed together

# The seed, how many words are left plus one, whether it is seeded, and the next word's place. Then the words, widened
# to 64 bits. Then a normal sample that waits for its turn, among fields that are no longer used.
_HEAD, _TAIL = struct.Struct("<QiiQ"), struct.Struct("<8xd8xi12x")
STATE_BYTES = _HEAD.size + 8 * BLOCK + _TAIL.size

Position = tuple[bytes, float | None]


class Twister:
    """A stream of 32-bit words. Hold ``lock`` while drawing, so that threads never get the same ones."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.spare: float | None = None  # normal samples come in pairs, and the second waits here
        self.lock = threading.RLock()
        self._engine: Any = None  # made when first needed, since importing numpy.random is slow
        self._state: Any = None
        _LIVE.add(self)

    @property
    def state(self) -> np.ndarray:
        """The engine's own memory: a block of words, and then how many of them have been used."""
        if self._engine is None:
            engine = np.random.MT19937(0)
            np.random.RandomState(engine).seed(self.seed % 2**32)
            words = (ctypes.c_uint32 * (BLOCK + 1)).from_address(engine.ctypes.state_address)
            self._state, self._engine = np.ctypeslib.as_array(words), engine
        return self._state

    def words(self, count: int) -> np.ndarray:
        if self._engine is None:
            self.state  # noqa: B018 (reading it starts the engine)
        return self._engine.random_raw(count).astype(np.uint32)

    def position(self) -> Position:
        with self.lock:
            return self.state.tobytes(), self.spare

    def move_to(self, position: Position) -> None:
        with self.lock:
            self.state[:], self.spare = np.frombuffer(position[0], np.uint32), position[1]

    def to_bytes(self) -> bytes:
        raw, spare = self.position()
        state = np.frombuffer(raw, np.uint32)
        used = int(state[BLOCK])
        is_fresh = used == BLOCK and state[0] == self.seed % 2**32
        head = _HEAD.pack(self.seed, BLOCK + 1 - used, 1, 0 if is_fresh else used)
        return head + state[:BLOCK].astype("<u8").tobytes() + _TAIL.pack(spare or 0.0, spare is not None)

    @classmethod
    def from_bytes(cls, data: bytes) -> Twister:
        (seed, left, is_seeded, _), (spare, has_spare) = _HEAD.unpack_from(data), _TAIL.unpack(data[-_TAIL.size :])
        words = np.frombuffer(data, "<u8", BLOCK, _HEAD.size)
        if not (is_seeded and 1 <= left <= BLOCK and words[1:].astype(np.uint32).any()):
            raise RuntimeError("set_state: these bytes are not a valid state of the Mersenne Twister")
        twister = cls(seed)
        twister.move_to((np.append(words, np.uint64(BLOCK + 1 - left)).astype(np.uint32).tobytes(), None))
        twister.spare = spare if has_spare else None
        return twister

    def _after_fork(self) -> None:
        """Another thread may have held this lock, and with it the engine's own."""
        if self.lock.acquire(blocking=False):
            return self.lock.release()
        self.lock = threading.RLock()
        position, self._engine = self.position(), None
        self.move_to(position)


_LIVE: weakref.WeakSet[Twister] = weakref.WeakSet()


def _renew_locks() -> None:
    for twister in _LIVE:
        twister._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
