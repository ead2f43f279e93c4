"""Importing this gives the real CuPy two devices that are made of host memory.

CuPy's calls to the CUDA runtime go to ``runtime.cpp``. g++ builds each kernel, CuPy's own too, and it runs thread by
thread. Ours are also compiled by NVRTC. ``libraries`` and ``routines`` stand in for what NVIDIA ships only as GPU
code.
"""

import ctypes
import functools
import hashlib
import importlib.util
import mmap
import os
import platform
import re
import struct
import subprocess
from pathlib import Path
from unittest import mock

from cuda.pathfinder import find_nvidia_header_directory
from filelock import FileLock

HERE = Path(__file__).parent
BUILD = HERE.parents[2] / "build" / "stand_in"
CUPY_HEADERS = Path(importlib.util.find_spec("cupy").origin).parent / "_core" / "include"
FLAGS = ["-std=c++17", "-O1", "-w", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE"]
FLAGS += [f"-I{folder}" for folder in (HERE, CUPY_HEADERS, *(CUPY_HEADERS / "cupy" / "_cccl").iterdir())]
FLAGS += [f"-I{find_nvidia_header_directory(name)}" for name in ("cudart", "cudnn", "cublas")]
# A GPU refuses a load that is not aligned, so that stops a kernel here too.
KERNEL_FLAGS = ["-fvisibility=hidden", "-fpermissive", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
DEVICE_HEADER = (HERE / "device.h").read_text()


def _built(source, suffix, *flags):
    """The path of what g++ makes of a source. It is kept, under a name that depends on all that went into it."""
    name = hashlib.sha256(repr((source, FLAGS, flags, DEVICE_HEADER)).encode()).hexdigest()[:24]
    target = BUILD / f"{name}{suffix}"
    if not target.exists():
        with FileLock(BUILD / f"{name}.lock"):
            if not target.exists():
                (text := BUILD / name).write_text(source)
                done = subprocess.run(
                    ["g++", *FLAGS, *flags, text, "-o", f"{text}.new"], capture_output=True, text=True
                )
                assert not done.returncode, done.stderr[:4000]
                os.replace(f"{text}.new", target)
    return target


def _redirect_runtime():
    """CuPy has the runtime linked in, so each function gets a jump to ours as its first instruction."""
    from cupy_backends.cuda.api import runtime as linked

    listing = subprocess.run(["nm", linked.__file__], capture_output=True, text=True, check=True).stdout
    offsets = {name: int(at, 16) for at, name in re.findall(r"^(\w+) [tT] (\w+)$", listing, re.MULTILINE)}
    base = ctypes.cast(ctypes.CDLL(linked.__file__).PyInit_runtime, ctypes.c_void_p).value - offsets["PyInit_runtime"]
    jump = {"x86_64": b"\xff\x25\0\0\0\0", "aarch64": struct.pack("<II", 0x58000050, 0xD61F0200)}[platform.machine()]
    for name, offset in offsets.items():
        if name.startswith("cuda") and hasattr(runtime, name):
            page = (base + offset) // mmap.PAGESIZE * mmap.PAGESIZE
            access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
            assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), 2 * mmap.PAGESIZE, access)
            code = jump + struct.pack("<Q", ctypes.cast(getattr(runtime, name), ctypes.c_void_p).value)
            ctypes.memmove(base + offset, code, len(code))


def _redirect_driver():
    from cupy_backends.cuda.api import driver

    with mock.patch("ctypes.CDLL", return_value=runtime):  # the driver is loaded at the first call
        driver.moduleUnload(0)


def _compile(real, source, options=(), **keywords):
    from cupy.cuda.function import Module

    headers = '#include "device.h"\n'
    if "cupy/carray.cuh" in source:
        headers += "".join(f"#include <cupy/{name}.cuh>\n" for name in ("complex", "carray", "atomics"))
    else:
        real(source, options, **keywords)
    header = _built(headers, ".gch", *KERNEL_FLAGS, "-xc++-header").with_suffix("")
    source = re.sub(r"extern __shared__ (.*)\[\];", r"static \1[4096];", source)
    kernels = re.findall(r'(?:"C"\s+__global__\s+void|KERNEL)\s+(?!__|extern)(\w+)', source)
    source += "".join(f"\nENTRY({name})" for name in kernels)
    module = Module()
    module.load(bytes(_built(source, ".so", *KERNEL_FLAGS, f"-include{header}", "-shared", "-xc++")))
    return module


BUILD.mkdir(parents=True, exist_ok=True)
os.environ.update(CUPY_ACCELERATORS="", CUPY_CACHE_DIR=str(BUILD / "cubins"))  # CUB is GPU code too
_library = _built((HERE / "runtime.cpp").read_text(), ".so", "-shared", "-Wl,-Bsymbolic-functions", "-xc++")
runtime = ctypes.CDLL(str(_library), ctypes.RTLD_GLOBAL)
waits, launches = (ctypes.c_long.in_dll(runtime, name) for name in ("waits", "launches"))
backwards = ctypes.c_bool.in_dll(runtime, "backwards")
orderings = (ctypes.c_long * 2 * 2).in_dll(runtime, "orderings")
capabilities = (ctypes.c_int * 2).in_dll(runtime, "capabilities")

_redirect_runtime()
_redirect_driver()
_compiler = importlib.import_module("cupy.cuda.compiler")
_compiler._compile_module_with_cache = functools.partial(_compile, _compiler._compile_module_with_cache)
importlib.import_module(f"{__name__}.routines")
_failures = importlib.import_module(f"{__name__}.libraries").failures


def pytest_runtest_teardown():
    found, _failures[:] = list(_failures), []
    assert not found, found[0]
