"""Stand-ins for cuBLAS and cuDNN, which NVIDIA ships only as GPU code. They use the memory that calls point at.

cuDNN itself makes every descriptor and plan, for a described H100. Only its handle and its execution are replaced.
"""

import ctypes
import functools
import json
import traceback
import types

import cupy
import ml_dtypes
import numpy as np
import torch

from tensorlite.backends._cupy.libraries import CUBLAS, CUDNN

H100 = {
    "deviceVer": 900, "driverVer": 13000, "deviceName": "NVIDIA H100 80GB HBM3", "multiProcessorCount": 132,
    "warpSize": 32, "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
    "reservedSharedMemoryPerBlock": 1024, "oversizedSharedMemoryPerBlock": 0, "maxRegistersPerSM": 65536,
    "regsPerBlock": 65536, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
    "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535], "totalGlobalMem": 85000000000,
    "l2CacheSize": 52428800, "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "memoryBusWidth": 5120,
    "supportCoopLaunch": 1, "pciDeviceId": 0, "cudaDeviceId": 0, "isTccDriver": 0,
}  # fmt: skip
DEVICEPROP, DEVICE_JSON, HEURISTIC_DEVICE, PLAN_DEVICE, CHAR = 38, 2702, 204, 407, 24
CUDA_TYPES = {0: "float32", 1: "float64", 2: "float16", 4: "complex64", 5: "complex128", 14: ml_dtypes.bfloat16}
CUDNN_TYPES = {0: "float32", 1: "float64", 2: "float16", 9: ml_dtypes.bfloat16}
FAILED = 5000

calls = []  # the name of each routine that did arithmetic, with the stream of its handle
failures = []  # of the stand-ins' own checks, which the backend would take for a refusal
streams = {}  # by handle
descriptors = {}  # those that are alive, with their attributes


def memory(address, dtype, shape, strides=None):
    """Strides are in elements."""
    size, strides = np.dtype(dtype).itemsize, strides or np.cumprod([1, *shape[:0:-1]])[::-1]
    assert address % size == 0
    span = 1 + sum((n - 1) * step for n, step in zip(shape, strides))
    data = (ctypes.c_char * (int(span) * size)).from_address(address)
    return np.ndarray(shape, dtype, data, 0, [int(step) * size for step in strides])


def widened(x):
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def in_tf32(x):
    """Tensor cores keep 10 bits of a float32's fraction."""
    bits = np.ascontiguousarray(x).view(np.uint32)
    return np.where(np.isnan(x), x, ((bits + 0x1000) & 0xFFFFE000).view(x.dtype))


def replace(library, **functions):
    """They are called through ctypes, with the types in the library's table."""
    real = library._loaded
    symbols = {name: getattr(real, name) for name in (*library.functions, *library.others)}
    for name, function in functions.items():

        def status(*args, function=function):
            try:
                with np.errstate(all="ignore"):
                    return function(*args) or 0
            except Exception:
                failures.append(traceback.format_exc())
                return FAILED

        symbols[name] = ctypes.CFUNCTYPE(ctypes.c_int, *library.functions[name])(status)
    library._loaded = types.SimpleNamespace(**symbols)


def create_handle(out):
    ctypes.c_void_p.from_address(out).value = handle = len(streams) + 1
    streams[handle] = 0


def set_stream(handle, stream):
    streams[handle] = stream or 0


def gemm(handle, flip_a, flip_b, m, n, k, alpha, *rest):
    a, b, (beta, *c), (count, compute, _) = rest[:4], rest[4:8], rest[8:13], rest[13:]

    def matrices(where, flipped, rows, columns):
        address, kind, lead, between = where
        assert lead >= (columns if flipped else rows) and between >= 0
        return memory(
            address, CUDA_TYPES[kind], (count, rows, columns), (between, *((lead, 1) if flipped else (1, lead)))
        )

    assert min(m, n, k, count) > 0 and a[1] == b[1] and c[1] in (a[1], 0) and (compute == 70) == (a[1] in (1, 5))
    assert compute in (68, 70) or a[1] in (0, 4)
    out = matrices(c, False, m, n)
    alpha, beta = (memory(x, out.dtype if out.itemsize > 2 else "float32", (1,))[0] for x in (alpha, beta))
    a, b = matrices(a, flip_a, m, k), matrices(b, flip_b, k, n)
    product = widened(in_tf32(a)) @ widened(in_tf32(b)) if compute == 77 else widened(a) @ widened(b)
    product = product if alpha == 1 else alpha * product
    out[...] = product + beta * widened(out) if beta else product
    calls.append(("gemm", streams[handle], compute))


replace(
    CUBLAS, cublasCreate_v2=create_handle, cublasDestroy_v2=lambda handle: 0, cublasSetStream_v2=set_stream,
    cublasSetMathMode=lambda handle, mode: 0, cublasGemmStridedBatchedEx=gemm,
)  # fmt: skip

NAMES = {number: name.removeprefix("CUDNN_ATTR_") for name, number in CUDNN.constants.items() if "_ATTR_" in name}
real = types.SimpleNamespace(**{name: getattr(ctypes.CDLL(CUDNN._loaded._name), name) for name in CUDNN.functions})
for name, function in vars(real).items():
    function.argtypes = CUDNN.functions[name]


@functools.cache
def described_device():
    device, text = ctypes.c_void_p(), json.dumps(H100).encode()
    assert not real.cudnnBackendCreateDescriptor(DEVICEPROP, ctypes.byref(device))
    assert not real.cudnnBackendSetAttribute(device, DEVICE_JSON, CHAR, len(text), text)
    assert not real.cudnnBackendFinalize(device)
    return device


def creating(function):
    def create(*args):
        status = function(*args)
        descriptors[ctypes.c_void_p.from_address(args[-1]).value] = {}
        return status

    return create


def destroying(function):
    return lambda descriptor: (descriptors.pop(descriptor), function(descriptor))[1]


def set_attribute(descriptor, name, kind, count, values):
    dtype = {0: "u8", 3: "i8", 4: "f4", 5: "f8", 6: "u8", 15: "u8"}.get(kind, "i4")
    descriptors[descriptor][NAMES[name]] = memory(values, dtype, (count,)).tolist()
    on_device = {"ENGINEHEUR_MODE": HEURISTIC_DEVICE, "EXECUTION_PLAN_HANDLE": PLAN_DEVICE}.get(NAMES[name])
    if on_device:
        assert not real.cudnnBackendSetAttribute(descriptor, on_device, 15, 1, ctypes.byref(described_device()))
    return 0 if kind == CUDNN.TYPE_HANDLE else real.cudnnBackendSetAttribute(descriptor, name, kind, count, values)


def get_attribute(descriptor, name, kind, room, count, values):
    if NAMES[name] == "ENGINEHEUR_RESULTS":
        for config in memory(values, "u8", (room,)).tolist():
            descriptors[config] = descriptors[descriptor]
    return real.cudnnBackendGetAttribute(descriptor, name, kind, room, count, values)


def uses_tensor_cores(plan):
    (config,), engine = descriptors[plan]["EXECUTION_PLAN_ENGINE_CONFIG"], ctypes.c_void_p()
    notes, count = (ctypes.c_int * 32)(), ctypes.c_int64()
    assert not real.cudnnBackendCreateDescriptor(CUDNN.BACKEND_ENGINE_DESCRIPTOR, ctypes.byref(engine))
    for asked in (
        (config, CUDNN.ATTR_ENGINECFG_ENGINE, CUDNN.TYPE_BACKEND_DESCRIPTOR, 1, ctypes.byref(engine)),
        (engine, CUDNN.ATTR_ENGINE_NUMERICAL_NOTE, CUDNN.TYPE_NUMERICAL_NOTE, len(notes), notes),
    ):
        assert not real.cudnnBackendGetAttribute(*asked[:-1], ctypes.byref(count), asked[-1])
    real.cudnnBackendDestroyDescriptor(engine)
    return CUDNN.NUMERICAL_NOTE_TENSOR_CORE in notes[: count.value]


def check_capability():
    major, minor = (cupy.cuda.runtime.deviceGetAttribute(which, cupy.cuda.runtime.getDevice()) for which in (75, 76))
    assert (major, minor) >= (7, 5), "cuDNN has no code for this GPU"


def execute(handle, plan, pack):
    check_capability()
    found, pack = descriptors[plan], descriptors[pack]
    assert found["EXECUTION_PLAN_HANDLE"] == [handle]
    for link in ("EXECUTION_PLAN_ENGINE_CONFIG", "ENGINEHEUR_OPERATION_GRAPH", "OPERATIONGRAPH_OPS"):
        found = descriptors[found[link][0]]
    operation = {name.rpartition("_")[2]: values[0] for name, values in found.items()}
    assert (operation.pop("ALPHA"), operation.pop("BETA")) == (1, 0)
    how, arrays = descriptors[operation.pop("DESC")], {}
    pointers = dict(zip(pack["VARIANT_PACK_UNIQUE_IDS"], pack["VARIANT_PACK_DATA_POINTERS"]))
    for name, tensor in ((name, descriptors[at]) for name, at in operation.items()):
        address, dtype = pointers[tensor["TENSOR_UNIQUE_ID"][0]], CUDNN_TYPES[tensor["TENSOR_DATA_TYPE"][0]]
        assert address % tensor["TENSOR_BYTE_ALIGNMENT"][0] == 0
        arrays[name] = memory(address, dtype, tensor["TENSOR_DIMENSIONS"], tensor["TENSOR_STRIDES"])
    read = in_tf32 if dtype == "float32" and uses_tensor_cores(plan) else np.asarray
    x, w, y = (torch.tensor(widened(read(arrays.get(name, arrays.get("D" + name))))) for name in "XWY")
    assert how["CONVOLUTION_PRE_PADDINGS"] == how["CONVOLUTION_POST_PADDINGS"]
    window = [how[f"CONVOLUTION_{name}"] for name in ("FILTER_STRIDES", "PRE_PADDINGS", "DILATIONS")]
    window += [False, [0] * (x.ndim - 2), x.shape[1] // w.shape[1]]
    if "Y" in arrays:
        arrays["Y"][...] = torch.convolution(x, w, None, *window).numpy()
    else:
        wanted = ["DX" in arrays, "DW" in arrays, False]
        result = torch.ops.aten.convolution_backward(y, x, w, None, *window, wanted)[wanted.index(True)]
        arrays["DX" if wanted[0] else "DW"][...] = result.numpy()
    calls.append(("convolution", streams[handle]))


def set_tensor(descriptor, layout, kind, *shape):
    descriptors[descriptor] = CUDNN_TYPES[kind], shape
    return real.cudnnSetTensor4dDescriptor(descriptor, layout, kind, *shape)


def softmax(handle, algorithm, mode, alpha, *rest):
    check_capability()
    *given, beta, out_layout, out = rest
    out = memory(out, *descriptors[out_layout])
    factors = [memory(x, "f8" if out.itemsize == 8 else "f4", (1,))[0] for x in (alpha, beta)]
    assert (mode, *factors) == (1, 1, 0) and algorithm in (1, 2)
    first, *grad = (torch.tensor(widened(memory(x, *descriptors[at]))) for at, x in zip(given[::2], given[1::2]))
    if grad:
        backward = torch._softmax_backward_data if algorithm == 1 else torch._log_softmax_backward_data
        out[...] = backward(*grad, first, 1, torch.float64).numpy()
    else:
        out[...] = (torch.softmax if algorithm == 1 else torch.log_softmax)(first, 1).numpy()
    calls.append(("softmax", streams[handle]))


replace(
    CUDNN, cudnnCreate=create_handle, cudnnDestroy=lambda handle: 0, cudnnSetStream=set_stream,
    cudnnBackendCreateDescriptor=creating(real.cudnnBackendCreateDescriptor),
    cudnnBackendDestroyDescriptor=destroying(real.cudnnBackendDestroyDescriptor),
    cudnnCreateTensorDescriptor=creating(real.cudnnCreateTensorDescriptor),
    cudnnDestroyTensorDescriptor=destroying(real.cudnnDestroyTensorDescriptor),
    cudnnBackendSetAttribute=set_attribute, cudnnBackendGetAttribute=get_attribute, cudnnBackendExecute=execute,
    cudnnSetTensor4dDescriptor=set_tensor, cudnnSoftmaxForward=softmax, cudnnSoftmaxBackward=softmax,
)  # fmt: skip
