"""Compiling CUDA C, and launching it with arguments that are checked against its signature."""

from __future__ import annotations

import re
from typing import Any

import cupy
import numpy as np

THREADS = 256  # in every block

C_TYPES = {
    "bool": "bool", "int8": "signed char", "int16": "short", "int32": "int", "int64": "Long",
    "uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned", "uint64": "Bits",
    "float16": "__half", "bfloat16": "__nv_bfloat16", "float32": "float", "float64": "double",
    "complex64": "float2", "complex128": "double2",
}  # fmt: skip
_NUMBERS = {"Long": int, "Bits": np.uint64, "double": float}  # CuPy passes Python's numbers in 64 bits

_PRELUDE = f"""
typedef long long Long;
typedef unsigned long long Bits;
#define THREADS {THREADS}
#define UNROLLED _Pragma("unroll")
#define INF __int_as_float(0x7f800000)
// Arithmetic on half precision is done in float.
template <class T> __device__ T wide(T x) {{ return x; }}
template <class T> __device__ T sigmoid(T x) {{ return 1 / (1 + exp(-x)); }}
"""
_HEADERS = {
    "__half": "#include <cuda_fp16.h>\n__device__ float wide(__half x) { return __half2float(x); }\n",
    "__nv_bfloat16": "#include <cuda_bf16.h>\n__device__ float wide(__nv_bfloat16 x) { return __bfloat162float(x); }\n",
}


class Kernel:
    """The one ``KERNEL`` in a source. Its parameters are pointers, 64-bit numbers, and structs made by ``packed``."""

    def __init__(self, source: str, resident: int = 0) -> None:
        """With ``resident``, it uses few enough registers that a multiprocessor holds so many blocks."""
        name, parameters = re.findall(r"KERNEL (\w+)\(([^)]*)\)", source)[0]
        self.name, self.types = name, [each.split()[:-1] for each in parameters.replace("__restrict__", "").split(",")]
        self.converters = [self._converter(" ".join(words).removeprefix("const ")) for words in self.types]
        headers = "".join(header for kind, header in _HEADERS.items() if kind in source)  # they are slow to compile
        bounds = f"{THREADS}, {resident}" if resident else THREADS
        start = f'#define KERNEL extern "C" __global__ void __launch_bounds__({bounds})'
        source = start + _PRELUDE + headers + source.replace(f"KERNEL {name}(", f"KERNEL tensorlite_{name}(")
        self.raw = cupy.RawKernel(source, f"tensorlite_{name}", ("--disable-warnings",))

    def _converter(self, kind: str) -> Any:
        if not kind.endswith("*"):
            return _NUMBERS.get(kind, np.asarray)
        (wanted,) = (np.dtype(name) for name in C_TYPES if C_TYPES[name] == kind[:-1])

        def pointer(array: Any) -> Any:
            if array.dtype != wanted:
                raise TypeError(f"the kernel {self.name} needs an array of {wanted}, got {array.dtype}")
            return array

        return pointer

    def __call__(self, grid: tuple[int, ...], *args: Any) -> None:
        self.raw(grid, (THREADS,), tuple([convert(arg) for convert, arg in zip(self.converters, args, strict=True)]))


def packed(numbers: Any, dtype: Any) -> np.ndarray:
    """Integers as a struct, to pass by value."""
    array = np.asarray(numbers, dtype).reshape(-1)
    return array.view(f"V{array.nbytes}")


def blocks(count: int, each: int) -> int:
    return -(-count // each)
