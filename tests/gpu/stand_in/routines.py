"""Stand-ins for the GPU code that CuPy calls itself: Thrust, cuSOLVER, cuFFT and NCCL.

Where a library promises less than NumPy does, so does its stand-in.
"""

import atexit
import ctypes
import functools
import importlib
import os
import sys
import types
import weakref

import cupy
import numpy as np
from cupy.linalg._util import _check_cusolver_dev_info_if_synchronization_allowed as report_status

from .libraries import calls, memory


def thrust_order(x):
    """A vector of floats goes to CUB's radix sort, which orders NaNs by their bits, and -0.0 as 0.0."""
    if x.ndim == 1 and x.dtype in (np.float32, np.float64):
        bits = np.where(x == 0, 0, x).view(f"i{x.itemsize}")
        x = np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    return np.argsort(x, stable=True)


def argsort(dtype, out, data, keys, shape):
    memory(out, np.int64, shape)[...] = thrust_order(memory(data, dtype, shape))


def sort(dtype, data, keys, shape):
    x = memory(data, dtype, shape)
    x[...] = np.take_along_axis(x, thrust_order(x), -1)


def through_numpy(function):
    def call(*args, **options):
        result = function(*(x.get() if isinstance(x, cupy.ndarray) else x for x in args), **options)
        return tuple(map(cupy.asarray, result)) if isinstance(result, tuple) else cupy.asarray(result)

    return functools.wraps(function)(call)


def solver(name):
    """cuSOLVER reports a breakdown only in its status, and may leave finite numbers that mean nothing."""

    def solve(a, *others, **options):
        try:
            return getattr(np.linalg, name)(a, *others, **options)
        except np.linalg.LinAlgError:
            report_status(name, cupy.ones(1, np.int32))
            return getattr(np.linalg, name)(np.zeros_like(a) + np.eye(*a.shape[-2:], dtype=a.dtype), *others, **options)

    return through_numpy(functools.wraps(getattr(np.linalg, name))(solve))


def transform(name):
    def run(x, s, axes, norm):
        # CuPy hands a contiguous array to a plan for several dimensions as it is.
        if len(axes) > 1 and x.flags.c_contiguous and x.data.ptr % (x.real.itemsize * 2):
            raise RuntimeError("CUFFT_INVALID_VALUE: the input is not aligned as a complex number")
        result = getattr(np.fft, name)(x := x.get(), s, axes, norm)
        if name == "irfftn":  # the result for a spectrum that is not Hermitian is undefined
            rows = np.fft.ifftn(x, s[:-1], axes[:-1], norm) if len(axes) > 1 else x
            unpaired = np.take(rows, [0] if s[-1] % 2 else [0, s[-1] // 2], axes[-1])
            result = result + unpaired.imag.sum(axes[-1], keepdims=True)
        return cupy.asarray(result)

    return functools.wraps(getattr(np.fft, name))(run)


cupy.cuda.thrust.argsort, cupy.cuda.thrust.sort = argsort, sort
for name in "cholesky det eig eigh eigvalsh qr slogdet solve svd".split():
    setattr(cupy.linalg, name, solver(name))
for name in "fftn ifftn irfftn rfftn".split():
    setattr(cupy.fft, name, transform(name))


COMMUNICATORS = weakref.WeakSet()  # destroying one waits for its work


class Nccl:
    """The collectives, done at once by MPI. They count as queued until the host has waited for their stream."""

    TYPES = ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64")

    def __init__(self, size, identity, rank):
        self.comm = importlib.import_module("mpi4py.MPI").COMM_WORLD.Dup()
        assert (size, rank) == (self.comm.size, self.comm.rank), "only for groups of all ranks"
        assert set(self.comm.allgather(identity)) == {identity}
        self.queued = None
        COMMUNICATORS.add(self)

    def gathered(self, source, count, kind, stream):
        calls.append(("nccl", stream))
        self.queued = stream, ctypes.c_long.from_address(stream).value
        return np.stack(self.comm.allgather(memory(source, self.TYPES[kind], (count,))))

    def combined(self, source, count, kind, op, stream):
        rows = self.gathered(source, count, kind, stream)
        return (np.add, np.multiply, np.maximum, np.minimum)[op].reduce(rows, dtype=rows.dtype)

    def put(self, target, values):
        memory(target, values.dtype, values.shape)[...] = values

    def allReduce(self, source, target, count, kind, op, stream):
        self.put(target, self.combined(source, count, kind, op, stream))

    def reduce(self, source, target, count, kind, op, root, stream):
        total = self.combined(source, count, kind, op, stream)
        if root == self.comm.rank:
            self.put(target, total)

    def reduceScatter(self, source, target, count, kind, op, stream):
        self.put(
            target, self.combined(source, count * self.comm.size, kind, op, stream).reshape(-1, count)[self.comm.rank]
        )

    def broadcast(self, source, target, count, kind, root, stream):
        self.put(target, self.gathered(source, count, kind, stream)[root])

    def allGather(self, source, target, count, kind, stream):
        self.put(target, self.gathered(source, count, kind, stream))

    def abort(self):
        if self.queued and ctypes.c_long.from_address(self.queued[0]).value == self.queued[1]:
            print("NCCL lost queued work", flush=True)
        self.queued = None


atexit.register(lambda: [communicator.abort() for communicator in COMMUNICATORS])


_constants = [*enumerate(Nccl.TYPES), *enumerate(("sum", "prod", "max", "min"))]
cupy.cuda.nccl = sys.modules["cupy.cuda.nccl"] = types.SimpleNamespace(
    available=True, NcclCommunicator=Nccl, get_unique_id=lambda: os.urandom(128),
    **{f"NCCL_{name.upper()}": number for number, name in _constants},
)  # fmt: skip
