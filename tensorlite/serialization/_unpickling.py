"""Reading a checkpoint's pickle: safely, with full trust, or only to see what it refers to."""

from __future__ import annotations

import collections
import contextlib
import importlib
import io
import pickle
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, ClassVar

from . import _objects
from ._errors import BadFile, cut_short, damaged

_OURS = ("torch", "tensorlite")
_PYTHON_2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}  # protocol 2 still writes these
_PYTHON_2_NAMES = {"xrange": "range", "long": "int", "unicode": "str"}
_trusted: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let ``load`` call these classes and functions. An item may be a pair of one and the name that files use."""
    items = list(safe_globals)
    for item in items:
        _entry(item)
    _trusted.extend(items)


def get_safe_globals() -> list[Any]:
    """Return what ``add_safe_globals`` has added."""
    return list(dict.fromkeys(_trusted))


def clear_safe_globals() -> None:
    """Forget what ``add_safe_globals`` has added."""
    _trusted.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """Like ``add_safe_globals``, within a ``with`` block."""
    add_safe_globals(items := list(safe_globals))
    try:
        yield
    finally:
        for item in items:
            with contextlib.suppress(ValueError):
                _trusted.remove(item)


def _key(path: str) -> str:
    """One spelling of a dotted name. PyTorch and tensorlite keep the same classes in different modules."""
    module, _, name = path.rpartition(".")
    if module.partition(".")[0] in _OURS:
        return f"torch.{name}"
    module = _PYTHON_2_MODULES.get(module, module)
    return f"{module}.{_PYTHON_2_NAMES.get(name, name) if module == 'builtins' else name}"


def _entry(item: Any) -> tuple[str, Any]:
    if isinstance(item, tuple):
        if len(item) != 2 or not isinstance(item[1], str):
            raise ValueError(f"safe_globals: a tuple must hold a class or function and its dotted name, got {item!r}")
        return _key(item[1]), item[0]
    if not hasattr(item, "__qualname__"):
        raise TypeError(f"safe_globals: needs classes and functions, got {item!r}")
    return _key(f"{item.__module__}.{item.__qualname__}"), item


_PYTORCH = {_key(name): value for name, value in reversed(_objects.PYTORCH_NAMES.items())}


def _find_ours(module: str, name: str) -> Any:
    """What stands for a name in PyTorch's modules, if it has to do with tensors."""
    if module.partition(".")[0] not in _OURS:
        return None
    found = _objects.PYTORCH_NAMES.get(f"{module}.{name}", _PYTORCH.get(f"torch.{name}"))
    if found is None and module in ("torch", "torch._utils") and name.startswith(("_rebuild", "Q", "float", "complex")):
        raise BadFile(f"holds a kind of tensor that tensorlite does not have: it needs {module}.{name}")
    return found


class _Bounded:
    """A file that refuses to be read past its end, so that a length in it allocates nothing."""

    def __init__(self, file: IO[bytes]) -> None:
        start = file.tell()
        self.file, self.left = file, file.seek(0, io.SEEK_END) - start
        file.seek(start)

    def read(self, size: int) -> bytes:
        if size > self.left:
            raise cut_short("it ends within its pickle")
        self.left -= size
        return self.file.read(size)

    def readline(self) -> bytes:
        line = self.file.readline()
        self.left -= len(line)
        return line if line.endswith(b"\n") else self.read(self.left + 1)


class Safe(pickle._Unpickler):
    """Calls only what is allowed. It extends the Python unpickler, whose handling of opcodes can be replaced."""

    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, file: IO[bytes], **options: Any) -> None:
        super().__init__(_Bounded(file), **options)
        self.allowed = _objects.PYTHON_NAMES | dict(map(_entry, _trusted))
        classes = (each for each in self.allowed.values() if isinstance(each, type))
        self.settable: tuple[type, ...] = (collections.OrderedDict, *classes)

    def find_class(self, module: str, name: str) -> Any:
        if (found := _find_ours(module, name)) is not None:
            return found
        if (key := _key(f"{module}.{name}")) in self.allowed:
            return self.allowed[key]
        raise pickle.UnpicklingError(
            f"Weights only load failed: the file needs {module}.{name}, which could run any code. If you trust the "
            "file, allow that name with serialization.safe_globals([...]), or pass weights_only=False."
        )

    def load(self) -> Any:
        try:
            return super().load()
        except (LookupError, AttributeError, TypeError, ValueError, OverflowError, struct.error) as error:
            raise damaged(f"its pickle gives {error!r}") from error

    def set_state(self) -> None:
        if not isinstance(self.stack[-2], self.settable):  # it could be a class, a dtype or a tensor
            raise pickle.UnpicklingError(
                f"Weights only load failed: the file sets attributes on a {type(self.stack[-2])}. If you trust the "
                "file, allow that class with serialization.safe_globals([...]), or pass weights_only=False."
            )
        super().load_build()  # type: ignore[misc]

    def read_bytearray(self) -> None:
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    dispatch[pickle.BUILD[0]], dispatch[pickle.BYTEARRAY8[0]] = set_state, read_bytearray


class _Inert:
    """Takes the place of any class or function, and of whatever that makes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    __call__ = __setstate__ = __setitem__ = append = extend = add = __init__


class Survey(Safe):
    """Builds nothing, and notes the storages and the unsafe names that a pickle refers to."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.settable = (_Inert,)
        self.storages: dict[str, Any] = {}
        self.unsafe: dict[str, None] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (found := _find_ours(module, name)) is None and _key(f"{module}.{name}") not in self.allowed:
            self.unsafe[f"{_PYTHON_2_MODULES.get(module, module)}.{name}"] = None
        return found if isinstance(found, _objects.StorageType) else _Inert

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":
            return _Inert
        self.storages[saved[2]] = saved[1].dtype
        return _Inert()


def trusting(file: IO[bytes], pickle_module: Any, **options: Any) -> Any:
    """An unpickler that runs whatever the file says, with tensorlite in the place of PyTorch."""

    class Trusting(pickle_module.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (found := _find_ours(module, name)) is not None:
                return found
            if module.partition(".")[0] != "torch":
                return super().find_class(module, name)
            if name == "_VariableFunctionsClass":  # where PyTorch keeps its top-level functions
                return importlib.import_module("tensorlite")
            parts = ["tensorlite", *module.replace("._C._nn", ".nn.functional").split(".")[1:]]
            while parts:  # the nearest module that tensorlite has, and that has the name
                with contextlib.suppress(ModuleNotFoundError, AttributeError):
                    return getattr(importlib.import_module(".".join(parts)), name)
                parts.pop()
            raise BadFile(f"needs {module}.{name}, which tensorlite does not have")

    return Trusting(file, **options)
