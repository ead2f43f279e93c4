"""Objects over a socket. Large arrays go straight into their final memory, and need no shared memory."""

from __future__ import annotations

import io
import pickle
import socket
import struct
from typing import Any

from ...backends._kernels import raw

_LARGE = 1 << 16


def pack(message: Any) -> list[bytes]:
    """Copy a message into the parts that ``receive`` reads, so that it may change before they are sent."""
    large: list[bytes] = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes >= _LARGE:
            large.append(bytes(buffer.raw()))
        return buffer.raw().nbytes < _LARGE

    pickler = pickle.Pickler(file := io.BytesIO(), 5, buffer_callback=is_small)
    pickler.dump(message)
    header, *parts = framed([file.getvalue(), *large])
    return [header + parts[0], *large]


def framed(parts: list[bytes]) -> list[bytes]:
    """A pickle and its buffers, after their count and their lengths."""
    return [struct.pack(f"{len(parts) + 1}Q", len(parts), *map(len, parts)), *parts]


def send(end: socket.socket, parts: list[bytes]) -> None:
    for part in parts:
        end.sendall(part)


def _read(end: socket.socket, size: int) -> Any:
    data = raw.allocate(size)
    left = data.data
    while len(left):
        if not (count := end.recv_into(left)):
            raise EOFError
        left = left[count:]
    return data


def receive(end: socket.socket) -> list[Any]:
    (count,) = struct.unpack("Q", _read(end, 8))
    return [_read(end, size) for size in struct.unpack(f"{count}Q", _read(end, 8 * count))]


def unpack(received: list[Any]) -> Any:
    return pickle.loads(received[0], buffers=received[1:])
