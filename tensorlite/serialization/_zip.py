"""PyTorch's format since 1.6: a zip archive of a pickle and of each storage's bytes."""

from __future__ import annotations

import struct
import sys
import zipfile
import zlib
from typing import IO, Any

from .._operations._storage import map_file
from ..backends._kernels import raw
from ._errors import BadFile, cut_short, damaged, overclaims
from ._pickling import Record

MAGIC = b"PK\x03\x04"
_ALIGNMENT = 64  # of each record's bytes in the file, so that they can be mapped
_HEADER = struct.Struct("<26xHH")  # before each record: ends with the lengths of its name and its extra fields
_MOST_DEFLATED = 1032  # deflate cannot shrink data by a greater factor
_CHUNK = 1 << 20


def write(file: IO[bytes], pickled: bytes, records: list[Record]) -> None:
    """Given a file with no ``tell``, zipfile never seeks, and counts offsets from where the archive starts."""
    contents = {"data.pkl": pickled, "byteorder": sys.byteorder.encode()}
    contents |= {f"data/{record.key}": record.data for record in records} | {"version": b"3\n"}
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in contents.items():
            info, large = zipfile.ZipInfo(f"archive/{name}"), len(data) >= 1 << 30
            padding = -(archive.start_dir + _HEADER.size + len(info.filename) + 4 + 20 * large) % _ALIGNMENT
            info.extra = struct.pack(f"<2sH{padding}x", b"FB", padding)
            with archive.open(info, "w", force_zip64=large) as entry:
                for at in range(0, len(data), _CHUNK):
                    entry.write(memoryview(data)[at : at + _CHUNK])


class Reader:
    def __init__(self, file: IO[bytes], size: int, mapped: bool) -> None:
        start = file.tell()
        try:
            self.archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
            if "not a zip file" in str(error):
                raise cut_short("the zip archive's directory, which comes last, is missing") from None
            raise damaged(error) from None
        if min((info.header_offset for info in self.archive.infolist()), default=start) > start:
            raise BadFile("holds several zip archives, as when save appends to a file. Save a list once instead")
        names = self.archive.namelist()
        pickles = [name for name in names if name.rpartition("/")[2] == "data.pkl"]
        if not pickles:
            raise BadFile(f"is not a checkpoint: it is a zip archive of {', '.join(names[:3])} with no data.pkl")
        self.folder = min(pickles, key=len).removesuffix("data.pkl")
        if self.folder + "constants.pkl" in names:
            raise BadFile("is a TorchScript archive, which tensorlite cannot run. Save its state_dict() in PyTorch")
        if (claimed := sum(info.compress_size for info in self.archive.infolist())) > size:
            raise overclaims(f"its records add up to {claimed} bytes, but it has {size}")
        self.mapping = memoryview(map_file(file)) if mapped else None
        if self.folder + "byteorder" in names and (order := bytes(self.read("byteorder"))) != sys.byteorder.encode():
            raise BadFile(f"has the byte order {order!r}, and this machine's is {sys.byteorder}")

    def pickled(self) -> bytes:
        return bytes(self.read("data.pkl"))

    def storage(self, key: str) -> Any:
        return self.read(f"data/{key}", self.mapping)

    def read(self, name: str, mapping: memoryview | None = None) -> Any:
        try:
            info = self.archive.getinfo(self.folder + name)
        except KeyError:
            raise overclaims(f"it has no record {name}") from None
        stored = info.compress_type == zipfile.ZIP_STORED
        if info.file_size > info.compress_size * (1 if stored else _MOST_DEFLATED):
            raise overclaims(f"{name} should have {info.file_size} bytes, but takes {info.compress_size}")
        if not info.CRC:  # PyTorch can be told to write no checksums
            del info.CRC
        try:
            with self.archive.open(info) as entry:
                if mapping is not None and stored:
                    start = info.header_offset + _HEADER.size + sum(_HEADER.unpack_from(mapping, info.header_offset))
                    if start % _ALIGNMENT == 0:
                        return mapping[start : start + info.file_size]
                data = memoryview(raw.allocate(info.file_size))  # type: ignore[arg-type]
                for at in range(0, len(data), _CHUNK):
                    data[at : at + _CHUNK] = entry.read(_CHUNK)
                return data
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError) as error:
            raise damaged(f"{name}: {error}") from None
        finally:
            info.CRC = getattr(info, "CRC", 0)
