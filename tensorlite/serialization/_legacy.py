"""PyTorch's format before 1.6: three pickles of header, the object, the storages' keys, then their bytes."""

from __future__ import annotations

import pickle
import sys
from typing import IO, Any

from ..backends._kernels import raw
from ._errors import BadFile, damaged
from ._pickling import Record
from ._unpickling import Safe, Survey

_NUMBER, _VERSION = 0x1950A86A20F9469CFC6C, 1001
MAGICS = tuple(pickle.dumps(_NUMBER, protocol) for protocol in range(pickle.HIGHEST_PROTOCOL + 1))


def write(file: IO[bytes], pickled: bytes, records: list[Record]) -> None:
    sizes = {"short": 2, "int": 4, "long": 4}
    machine = {"protocol_version": _VERSION, "little_endian": sys.byteorder == "little", "type_sizes": sizes}
    file.write(b"".join(pickle.dumps(part, 2) for part in (_NUMBER, _VERSION, machine)) + pickled)
    file.write(pickle.dumps([record.key for record in records], 2))
    for record in records:
        file.write(record.count.to_bytes(8, "little"))
        file.write(record.data.data)


class Reader:
    """Reads the bytes first, since tensors are built from their values. Only the pickle tells their dtypes."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        end = file.tell() + size
        _, version, _ = (Safe(file).load() for _ in range(3))
        if version != _VERSION:
            raise BadFile(f"has version {version!r} of the old format, and only {_VERSION} is known")
        start, survey = file.tell(), Survey(file)
        survey.load()
        length = file.tell() - start
        file.seek(start)
        self.data = file.read(length)
        self.storages: dict[str, Any] = {}
        keys = Safe(file).load()
        if not isinstance(keys, list) or sorted(map(str, keys)) != sorted(map(str, survey.storages)):
            raise damaged("its list of storages is not that of its tensors")
        for key in keys:
            left = end - file.tell() - 8
            wanted = int.from_bytes(file.read(8), "little") * survey.storages[key].itemsize
            if wanted > left:
                raise BadFile(
                    f"is cut short, or claims more data than it holds: a storage lacks {wanted - left} of its bytes"
                )
            self.storages[key] = data = memoryview(raw.allocate(wanted))  # type: ignore[arg-type]
            for at in range(0, wanted, 1 << 20):
                data[at : at + (1 << 20)] = file.read(min(1 << 20, wanted - at))

    def pickled(self) -> bytes:
        return self.data

    def storage(self, key: str) -> Any:
        return self.storages[key]
