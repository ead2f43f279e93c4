"""The ctypes binding to cuDNN and cuBLAS: tables that a test compares with NVIDIA's headers, and checked calls."""

from __future__ import annotations

import ctypes
import functools
import threading
import warnings
import weakref
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from ..._device import device
from .. import cudnn
from . import INSTALL, TURING, capability, index_of


class LibraryError(RuntimeError):
    """A call returned a status other than success."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """Whether cuDNN declined the request itself. Other failures, such as a lack of memory, may pass."""
        return self.status // 1000 * 1000 in (CUDNN.STATUS_BAD_PARAM, CUDNN.STATUS_NOT_SUPPORTED)


class Library:
    """Its attributes are the library's constants, less their prefix, and its functions, which raise on failure.

    ``functions`` has the argument types of those that return a status, and ``others`` the result type first.
    """

    def __init__(self, name: str, constants: dict[str, int], functions: dict[str, Any], others: dict[str, Any]) -> None:
        self.name, self.constants, self.functions, self.others = name, constants, functions, others
        self._handles = threading.local()
        vars(self).update({key.removeprefix(name.upper() + "_"): value for key, value in constants.items()})

    @functools.cached_property
    def _loaded(self) -> Any:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        load_nvidia_dynamic_lib("cublasLt")  # cuDNN aborts the process if it cannot find this itself
        return ctypes.CDLL(load_nvidia_dynamic_lib(self.name).abs_path)

    @functools.cached_property
    def problem(self) -> str | None:
        """Why it cannot be used."""
        try:
            for name in (*self.functions, *self.others):
                getattr(self._loaded, name)
        except (ImportError, OSError, RuntimeError, AttributeError) as error:
            return f"{self.name} is missing or too old ({str(error).splitlines()[0]}). {INSTALL}"
        return None

    def __getattr__(self, name: str) -> Any:
        if name not in self.functions and name not in self.others:
            raise AttributeError(name)
        if self.problem:
            raise RuntimeError(self.problem)
        function = getattr(self._loaded, name)
        function.restype, *function.argtypes = self.others.get(name) or (c_int, *self.functions[name])
        if name in self.functions:
            function.errcheck = lambda status, *_: self._check(name, status)
        setattr(self, name, function)
        return function

    def _check(self, name: str, status: int) -> None:
        if not status:
            return
        if self.name == "cublas":
            raise LibraryError(f"{name} failed: {self.cublasGetStatusString(status).decode()}", status)
        self.cudnnGetLastErrorString(reason := ctypes.create_string_buffer(1024), len(reason))
        details = reason.value.decode(errors="replace")
        raise LibraryError(f"{name} failed: {self.cudnnGetErrorString(status).decode()} {details}".strip(), status)

    def handle(self) -> Handle:
        """This thread's handle for the current device, set to the current stream."""
        import cupy

        index, handles, suffix = cupy.cuda.runtime.getDevice(), vars(self._handles), "_v2" * (self.name == "cublas")
        if index not in handles:
            try:
                handles[index] = self._new_handle(suffix)
            except LibraryError:  # a handle needs device memory of its own, and the pool may be keeping it all
                cupy.get_default_memory_pool().free_all_blocks()
                handles[index] = self._new_handle(suffix)
        handle = handles[index]
        if handle.stream != (stream := cupy.cuda.get_current_stream().ptr):
            getattr(self, f"{self.name}SetStream{suffix}")(handle, stream)
            handle.stream = stream
        return handle

    def _new_handle(self, suffix: str) -> Handle:
        handle = Handle(*(getattr(self, f"{self.name}{verb}{suffix}") for verb in ("Create", "Destroy")))
        if self.name == "cublas":  # sums of half precision stay in float32
            self.cublasSetMathMode(handle, self.MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
        return handle


class Handle:
    """Something that a library made, which is destroyed along with this object. Calls accept it as a pointer."""

    def __init__(self, create: Any, destroy: Any, *args: Any) -> None:
        self._as_parameter_ = c_void_p()
        self.stream = 0
        self.kept: dict[Any, Any] = {}  # what must live as long as this does
        create(*args, ctypes.byref(self._as_parameter_))
        weakref.finalize(self, destroy, self._as_parameter_).atexit = False  # the driver may be gone by then


def _numbered(prefix: str, **values: int) -> dict[str, int]:
    return {f"{prefix}_{name}": value for name, value in values.items()}


_P = c_void_p
CUDNN = Library(
    "cudnn",
    _numbered("CUDNN", CROSS_CORRELATION=1, TENSOR_NCHW=0, STATUS_BAD_PARAM=2000, STATUS_NOT_SUPPORTED=3000)
    | _numbered("CUDNN_DATA", FLOAT=0, DOUBLE=1, HALF=2, BFLOAT16=9)
    | _numbered("CUDNN_SOFTMAX", ACCURATE=1, LOG=2, MODE_CHANNEL=1)
    | _numbered("CUDNN_HEUR_MODE", FALLBACK=2, A=3)
    | _numbered("CUDNN_NUMERICAL_NOTE", TENSOR_CORE=0, DOWN_CONVERT_INPUTS=1, NONDETERMINISTIC=4)
    | _numbered(
        "CUDNN_TYPE", HANDLE=0, DATA_TYPE=1, INT64=3, FLOAT=4, DOUBLE=5, VOID_PTR=6, CONVOLUTION_MODE=7, HEUR_MODE=8,
        NUMERICAL_NOTE=11, BACKEND_DESCRIPTOR=15,
    )
    | _numbered(
        "CUDNN_BACKEND", CONVOLUTION_DESCRIPTOR=1, ENGINE_DESCRIPTOR=2, ENGINECFG_DESCRIPTOR=3, ENGINEHEUR_DESCRIPTOR=4,
        EXECUTION_PLAN_DESCRIPTOR=5, OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR=10,
        OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR=11, OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR=12,
        OPERATIONGRAPH_DESCRIPTOR=15, VARIANT_PACK_DESCRIPTOR=16, TENSOR_DESCRIPTOR=17,
    )
    | _numbered(
        "CUDNN_ATTR_CONVOLUTION", COMP_TYPE=100, CONV_MODE=101, DILATIONS=102, FILTER_STRIDES=103, POST_PADDINGS=104,
        PRE_PADDINGS=105, SPATIAL_DIMS=106,
    )
    | _numbered("CUDNN_ATTR_ENGINEHEUR", MODE=200, OPERATION_GRAPH=201, RESULTS=202)
    | _numbered("CUDNN_ATTR", ENGINECFG_ENGINE=300, ENGINE_NUMERICAL_NOTE=1303)
    | _numbered("CUDNN_ATTR_EXECUTION_PLAN", HANDLE=400, ENGINE_CONFIG=401, WORKSPACE_SIZE=402)
    | _numbered("CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD", ALPHA=700, BETA=701, CONV_DESC=702, W=703, X=704, Y=705)
    | _numbered("CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA", ALPHA=706, BETA=707, CONV_DESC=708, W=709, DX=710, DY=711)
    | _numbered(
        "CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER", ALPHA=712, BETA=713, CONV_DESC=714, DW=715, X=716, DY=717
    )
    | _numbered("CUDNN_ATTR_OPERATIONGRAPH", HANDLE=800, OPS=801)
    | _numbered("CUDNN_ATTR_TENSOR", BYTE_ALIGNMENT=900, DATA_TYPE=901, DIMENSIONS=902, STRIDES=903, UNIQUE_ID=906)
    | _numbered("CUDNN_ATTR_VARIANT_PACK", UNIQUE_IDS=1000, DATA_POINTERS=1001, WORKSPACE=1003),
    {
        "cudnnCreate": [_P],
        "cudnnDestroy": [_P],
        "cudnnSetStream": [_P, _P],
        "cudnnBackendCreateDescriptor": [c_int, _P],
        "cudnnBackendDestroyDescriptor": [_P],
        "cudnnBackendSetAttribute": [_P, c_int, c_int, c_int64, _P],
        "cudnnBackendGetAttribute": [_P, c_int, c_int, c_int64, _P, _P],
        "cudnnBackendFinalize": [_P],
        "cudnnBackendExecute": [_P, _P, _P],
        "cudnnCreateTensorDescriptor": [_P],
        "cudnnDestroyTensorDescriptor": [_P],
        "cudnnSetTensor4dDescriptor": [_P, *[c_int] * 6],
        "cudnnSoftmaxForward": [_P, c_int, c_int, *[_P] * 6],
        "cudnnSoftmaxBackward": [_P, c_int, c_int, *[_P] * 8],
    },
    {
        "cudnnGetVersion": [c_size_t],
        "cudnnGetErrorString": [c_char_p, c_int],
        "cudnnGetLastErrorString": [None, _P, c_size_t],
    },
)  # fmt: skip


def why_not_cudnn(place: device) -> str | None:
    """Why cuDNN is not to be used on a GPU."""
    if CUDNN.problem or not cudnn.enabled:
        return CUDNN.problem or "backends.cudnn.enabled is off"
    if (found := capability(index := index_of(place))) >= TURING or CUDNN.cudnnGetVersion() < 91100:
        return None
    reason = f"GPU {index} has compute capability {found[0]}.{found[1]}, and cuDNN 9.11 or later needs 7.5"
    warnings.warn(f"{reason}. Convolution and softmax run without it.", stacklevel=1)
    return reason


_MATRICES = [_P, c_int, c_int, c_int64]  # where, of which type, and the strides of columns and of whole matrices
CUBLAS = Library(
    "cublas",
    _numbered("CUBLAS", OP_N=0, OP_T=1, GEMM_DEFAULT=-1, MATH_DISALLOW_REDUCED_PRECISION_REDUCTION=16)
    | {"CUBLAS_COMPUTE_32F": 68, "CUBLAS_COMPUTE_64F": 70, "CUBLAS_COMPUTE_32F_FAST_TF32": 77}
    | _numbered("CUDA", R_32F=0, R_64F=1, R_16F=2, C_32F=4, C_64F=5, R_16BF=14),
    {
        "cublasCreate_v2": [_P],
        "cublasDestroy_v2": [_P],
        "cublasSetStream_v2": [_P, _P],
        "cublasSetMathMode": [_P, c_int],
        "cublasGemmStridedBatchedEx": [_P, *[c_int] * 5, _P, *_MATRICES, *_MATRICES, _P, *_MATRICES, *[c_int] * 3],
    },
    {"cublasGetStatusString": [c_char_p, c_int]},
)
