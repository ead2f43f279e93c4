"""``save`` and ``load``."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import warnings
from collections.abc import Iterator, Mapping
from typing import IO, Any

from .._operations._creation import empty
from .._operations._storage import UntypedStorage, own_flat
from ..backends._selection import for_device
from . import _legacy, _pickling, _safetensors, _unpickling, _zip
from ._errors import BadFile, cut_short, damaged, not_a_checkpoint, overclaims
from ._objects import LoadedStorage, StorageType
from ._replacing import replacing

FileLike = str | os.PathLike[str] | IO[bytes]


def save(
    obj: object,
    f: FileLike,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write tensors, and any objects that hold them, to a path or a binary file, in PyTorch's format.

    A path that ends in ``.safetensors`` gets that format. A path keeps its previous file until the new one is whole.
    """
    path = _path_of("save", f, "write")
    write: Any
    contents: tuple[Any, ...]
    if path is not None and path.endswith(".safetensors"):
        write, contents = _safetensors.write, (obj,)
    else:
        legacy = not _use_new_zipfile_serialization
        write = _legacy.write if legacy else _zip.write
        contents = _pickling.dump(obj, pickle_module, pickle_protocol, legacy)
    with contextlib.ExitStack() as stack:
        file: Any = f if path is None else stack.enter_context(open(stack.enter_context(replacing(path)), "wb"))
        write(_WholeWrites(file), *contents)
        file.flush()


class _WholeWrites:
    """Writes all that it is given. An unbuffered file may take only a part, and raises only if asked again."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def write(self, data: Any) -> int:
        left = data
        while len(left):
            taken = self.file.write(left)
            if taken == 0 or (taken is None and isinstance(self.file, io.RawIOBase)):
                raise OSError(f"save: the file takes no more bytes, with {len(left)} waiting to be written")
            left = memoryview(left)[taken:] if type(taken) is int else b""  # a program's own class may not count
        return len(data)

    def flush(self) -> None:
        """``save`` flushes once, at the end."""


def _path_of(op: str, f: Any, method: str) -> str | None:
    if isinstance(f, str | os.PathLike):
        return os.fsdecode(f)
    if not hasattr(f, method):
        raise AttributeError(f"{op}: needs a path or a file with a {method}() method, got {type(f).__name__}")
    if isinstance(f, io.TextIOBase):
        raise TypeError(f"{op}: the file must be opened in binary mode")
    return None


@contextlib.contextmanager
def _opened(f: Any) -> Iterator[IO[bytes]]:
    """Open a file for reading, and put its name in the errors about it."""
    path = _path_of("load", f, "read")
    with contextlib.nullcontext(f) if path is None else open(path, "rb") as file:
        try:
            yield file
        except BadFile as error:
            error.args = (f"load: {'the file' if path is None else repr(path)} {error}",)
            raise


def _reader(file: IO[bytes], mapped: bool = False) -> _zip.Reader | _legacy.Reader | None:
    """Tell the format from the first bytes. None stands for safetensors."""
    try:
        start = file.tell()
        head, size = file.read(512), file.seek(0, io.SEEK_END) - start
        file.seek(start)
    except (OSError, AttributeError) as error:
        raise io.UnsupportedOperation(f"load: needs a file that can seek ({error}). Read it into BytesIO.") from None
    if not head:
        advice = "no bytes follow its position. After writing to it, call seek(0)" if start else "it is empty"
        raise EOFError(f"load: the file {getattr(file, 'name', 'object')} is cut short: {advice}")
    if head.startswith(_zip.MAGIC):
        return _zip.Reader(file, size, mapped)
    if head.startswith(_legacy.MAGICS):
        return _legacy.Reader(file, size)
    if _safetensors.recognises(head):
        return None
    if any(magic.startswith(head) for magic in (_zip.MAGIC, *_legacy.MAGICS)):
        raise cut_short(f"it has only {size} bytes")
    raise not_a_checkpoint(head)


def load(
    f: FileLike,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read a checkpoint that PyTorch or ``save`` wrote, or a safetensors file.

    Args:
        f: A path, or a binary file that can seek.
        map_location: The device or backend for all tensors, a dict from saved devices to new ones, or a function of a
            storage and its saved device that returns the storage on the new one, or None.
        pickle_module: Another module to unpickle with. It needs ``weights_only=False``.
        weights_only: Unless this is False, the file can hold only tensors, plain data and ``safe_globals``.
            The variable ``TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD`` changes the default, and ``TORCH_FORCE_WEIGHTS_ONLY_LOAD``
            overrules the argument.
        mmap: Whether to read the tensors of a zip checkpoint only when they are used. Their checksums go unchecked.
        pickle_load_args: For the unpickler, such as ``encoding="latin1"`` for files from Python 2.
    """
    safe = _is_weights_only(weights_only)
    if safe and pickle_module is not None:
        raise RuntimeError("load: a pickle_module can run any code in the file, so it needs weights_only=False")
    if mmap and _path_of("load", f, "read") is None:
        raise ValueError("load: mmap=True needs a path, not a file object")
    if not (map_location is None or isinstance(map_location, Mapping) or callable(map_location)):
        for_device(map_location)  # so that a bad argument is not blamed on the file
    with _opened(f) as file:
        if (reader := _reader(file, bool(mmap))) is None:
            tensors = _safetensors.read(file).items()
            return {name: x.to(_target(x.untyped_storage(), "cpu", map_location)) for name, x in tensors}
        pickled, options = io.BytesIO(reader.pickled()), {"encoding": "utf-8"} | pickle_load_args
        unpickler = (
            _unpickling.Safe(pickled, **options)
            if safe
            else _unpickling.trusting(pickled, pickle_module or pickle, **options)
        )
        unpickler.persistent_load = _Storages(reader, map_location).find  # type: ignore[method-assign]
        return unpickler.load()


def _is_weights_only(argument: bool | None) -> bool:
    names = "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"
    always, not_by_default = (os.environ.get(name, "").lower() in ("1", "y", "yes", "true") for name in names)
    if always and not_by_default:
        raise RuntimeError(f"load: {' and '.join(names)} are both set, and contradict each other")
    if not_by_default and argument is None:
        warnings.warn(f"load: {names[1]} is set, so the file may run any code", stacklevel=3)
        return False
    return always or argument is None or bool(argument)


class _Storages:
    """Reads each storage once, however many tensors refer to it."""

    def __init__(self, reader: _zip.Reader | _legacy.Reader, map_location: Any) -> None:
        self.reader, self.map_location = reader, map_location
        self.found: dict[str, LoadedStorage] = {}

    def find(self, saved: Any) -> Any:
        saved = [each.decode() if isinstance(each, bytes) else each for each in saved]  # from Python 2
        if saved[0] == "module":  # the old format adds a class's source text
            return saved[1]
        _, kind, key, location, count, *old = saved
        if not isinstance(kind, StorageType) or type(count) is not int or count < 0:
            raise damaged(f"it refers to a storage as {saved}")
        if key not in self.found and _goes_to_meta(location, self.map_location):
            self.found[key] = storage = LoadedStorage(empty(count, dtype=kind.dtype, device="meta"))
            storage.target = "meta"
        elif key not in self.found:
            data, size = self.reader.storage(key), count * kind.dtype.itemsize
            if size > len(data):
                raise overclaims(f"storage {key} should have {size} bytes, but has {len(data)}")
            self.found[key] = storage = LoadedStorage(own_flat(data[:size], kind.dtype))
            storage.target = _target(storage, location, self.map_location)
        whole = self.found[key]
        if not old or old[0] is None:
            return whole
        _, start, length = old[0]  # before 0.4, a storage could be a part of another
        part = LoadedStorage(whole._flat[start : start + length].data)
        part.target = whole.target
        return part


def _goes_to_meta(location: str, map_location: Any) -> bool:
    """Whether a storage's bytes need not be read. A function must be shown them."""
    wanted = map_location.get(location) if isinstance(map_location, Mapping) else map_location
    return wanted is not None and not callable(wanted) and not for_device(wanted)._has_values


def _target(storage: UntypedStorage, location: str, map_location: Any) -> Any:
    """The backend for the tensors on a storage that was saved on ``location``."""
    wanted = map_location
    if isinstance(map_location, Mapping):
        wanted = map_location.get(location)
    elif callable(map_location):
        wanted = getattr(map_location(storage, location), "device", None)
    if wanted is not None:
        return for_device(wanted)
    try:
        return for_device(location)
    except RuntimeError:
        raise RuntimeError(
            f"load: the file's tensors were saved on {location!r}, which is not available. Pass map_location='cpu'."
        ) from None


def get_unsafe_globals_in_checkpoint(f: FileLike) -> list[str]:
    """Return the names in a checkpoint that ``load`` would refuse. Nothing in the file is run."""
    with _opened(f) as file:
        if (reader := _reader(file)) is None:
            return []
        survey = _unpickling.Survey(io.BytesIO(reader.pickled()))
        survey.load()
        return list(survey.unsafe)
