"""From a Python function to machine code that any thread can run.

A compiled function takes a number, and raw pointers and scalars as its annotations say. It allocates nothing and
raises nothing, so its object code stands alone: that is what the cache keeps.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import inspect
import logging
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from . import cache, target
from .frontend import inline, translate
from .threads import COMPILING

# Annotations for array arguments. Each arrives as a pointer to its first element, or null for None.
Floats = Any  # float32 or float64, the same for all in one call
Doubles = Any
Int64s = Any
Words = Any  # uint32
Bools = Any
Scratch = Any  # floats that belong to the running thread. It comes last, and the pool supplies it

_DTYPES = {
    "Doubles": np.dtype(np.float64),
    "Int64s": np.dtype(np.int64),
    "Words": np.dtype(np.uint32),
    "Bools": np.dtype(np.bool),
}

DEFINED: list[Compiled] = []
_C_LIBRARY = {"memcpy", "memmove", "memset", "cos", "exp", "log", "log1p", "pow", "sin", "sqrt", "sqrtf"}
_log = logging.getLogger("tensorlite")


@functools.cache
def fingerprint() -> bytes:
    """Everything that shapes the machine code. Hashing all sources catches edits to callees and constants."""
    here = Path(__file__).parent
    sources = [path.read_bytes() for path in (*sorted(here.rglob("*.py")), here.parent / "_kernels" / "rejection.py")]
    build = (numba.__version__, llvmlite.__version__, llvm.get_process_triple(), target.CPU, target.FEATURES)
    shape = target.VECTOR_BYTES, target.REGISTERS, target.CONVERTS_FLOAT16, target.MASKS_BYTES
    return hashlib.sha256(repr((sources, build, shape)).encode()).digest()


@functools.cache
def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    native = llvm.Target.from_triple(llvm.get_process_triple())
    return native.create_target_machine(target.CPU, target.FEATURES, opt=3, codemodel="jitdefault", jit=True)


@functools.cache
def _loader() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())


def assemble(code: str, entry: str, symbol: str, unrolls: bool = True) -> bytes:
    """An object file of LLVM code, in which only the function ``entry`` can be seen, as ``symbol``."""
    module = llvm.parse_assembly(code)
    module.triple, module.data_layout = _machine().triple, str(_machine().target_data)
    for value in (*module.functions, *module.global_variables):
        if value.name == entry:
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=3 if unrolls else 1)
    tuning.loop_vectorization = tuning.slp_vectorization = False  # the kernels spell their vectors out
    tuning.loop_unrolling = unrolls
    builder = llvm.create_pass_builder(_machine(), tuning)
    passes = builder.getModulePassManager()
    passes.add_ipsccp_pass()  # these find that subroutines never fail, and drop the code that would report it
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, builder)
    outside = {each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")}
    if outside - _C_LIBRARY:  # loading this in a later process would abort it
        raise RuntimeError(f"the kernel {symbol} must not raise or allocate, but calls {sorted(outside)}")
    return _machine().emit_object(module)


_addresses: dict[str, int] = {}


def load(symbol: str, title: str, make: Callable[[str], bytes]) -> int:
    """Where a kernel's code is. Unless the cache has its object file, ``make(symbol)`` gives that."""
    if symbol not in _addresses:
        with COMPILING:
            if symbol not in _addresses:
                if (code := cache.read(symbol)) is None:
                    _log.info("compiling the kernel %s; later runs load it from disk", title)
                    cache.write(symbol, code := make(symbol))
                _loader().add_object_file(llvm.ObjectFileRef.from_data(code))
                _loader().finalize_object()
                _addresses[symbol] = _loader().get_function_address(symbol)
    return _addresses[symbol]


def _unpacker(kinds: list[Any]) -> Any:
    """An intrinsic that reads a block of 8-byte slots as a tuple of arguments."""
    packed = types.Tuple(kinds)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = []
        for position, kind in enumerate(kinds):
            native, slot = context.get_value_type(kind), builder.gep(args[0], [ir.IntType(64)(position)])
            value = builder.load(builder.bitcast(slot, native.as_pointer()))
            if isinstance(kind, types.CPointer):  # the slot points at the array object's data pointer
                value = builder.load(builder.bitcast(value, native.as_pointer()))
            values.append(value)
        return context.make_tuple(builder, packed, values)

    return intrinsic(lambda typing, block: (packed(block), emit))


_NULL = ctypes.c_void_p()
NULL_AT = ctypes.addressof(_NULL)
DATA_AT = object.__basicsize__  # in NumPy's C interface, the data pointer follows the object header


class Compiled:
    """A function ``body(number, *arguments)``, compiled for each float type when first needed."""

    def __init__(self, body: Callable[..., None]) -> None:
        self.body, self.name = body, f"{body.__module__.rpartition('.')[2]}.{body.__name__.strip('_')}"
        self.kinds = [each.annotation for each in inspect.signature(body).parameters.values()][1:]
        self.takes_scratch = self.kinds[-1] == "Scratch"
        del self.kinds[len(self.kinds) - self.takes_scratch :]
        self.layout = struct.Struct("".join("d" if kind == "float" else "q" for kind in self.kinds))
        self.arrays = [(at, _DTYPES.get(kind)) for at, kind in enumerate(self.kinds) if kind not in ("int", "float")]
        self.has_floats = "Floats" in self.kinds
        self.addresses: dict[int, int] = {}
        DEFINED.append(self)

    def itemsizes(self, double: bool) -> tuple[int, ...]:
        """The float sizes that programs need it for. One that has no floats goes by that of its integers."""
        return (8,) if not self.has_floats else (4, 8) if double else (4,)

    def pack(self, *args: Any) -> bytes:
        """The arguments as a block. The caller keeps the arrays alive while the block is in use.

        This is where arrays become pointers, so each must have the dtype that the code will read it as.
        """
        slots, floats = list(args), args[0].dtype
        for position, dtype in self.arrays:
            if (x := args[position]) is None:
                slots[position] = NULL_AT
                continue
            wanted = floats if dtype is None else dtype
            if not isinstance(x, np.ndarray) or (x.dtype is not wanted and x.dtype != wanted):
                got = f"{type(x).__name__} of {getattr(x, 'dtype', 'no dtype')}"
                raise TypeError(f"the kernel {self.name} needs an array of {wanted} as argument {position}, got {got}")
            slots[position] = id(x) + DATA_AT
        return self.layout.pack(*slots)

    def address(self, itemsize: int) -> int:
        """Where the code for ``void(int64 number, void *block, void *scratch)`` is, for floats of this size."""
        if itemsize not in self.addresses:
            make = functools.partial(self._compile, types.float32 if itemsize == 4 else types.float64)
            self.addresses[itemsize] = load(self.symbol(itemsize), f"{self.name}.float{8 * itemsize}", make)
        return self.addresses[itemsize]

    def symbol(self, itemsize: int) -> str:
        return f"{self.name}.float{8 * itemsize}.{fingerprint().hex()[:32]}"

    def _compile(self, floats: Any, symbol: str) -> bytes:
        elements = {"Floats": floats, "Doubles": types.float64, "Int64s": types.int64, "Bools": types.uint8}
        elements["Words"] = types.uint32
        kinds = {"int": types.int64, "float": types.float64} | {name: types.CPointer(t) for name, t in elements.items()}
        body, unpack = inline(self.body), _unpacker([kinds[kind] for kind in self.kinds])

        def entry(number: int, block: Any, scratch: Scratch) -> None:
            body(number, *unpack(block))

        def entry_with_scratch(number: int, block: Any, scratch: Scratch) -> None:
            body(number, *(unpack(block) + (scratch,)))  # noqa: RUF005

        chosen = entry_with_scratch if self.takes_scratch else entry
        return assemble(*translate(chosen, types.int64, types.CPointer(types.int64), kinds["Floats"]), symbol)
