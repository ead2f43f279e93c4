"""Convolution plans from cuDNN's graph API."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..._device import OutOfMemoryError
from ..._shapes import Shape, channels_last_order, dense_strides
from .libraries import CUDNN, Handle, LibraryError

DATA_TYPES = {
    "float32": CUDNN.DATA_FLOAT, "float64": CUDNN.DATA_DOUBLE,
    "float16": CUDNN.DATA_HALF, "bfloat16": CUDNN.DATA_BFLOAT16,
}  # fmt: skip
_C_TYPES: dict[str, Any] = {"INT64": ctypes.c_int64, "FLOAT": ctypes.c_float, "DOUBLE": ctypes.c_double}
_C_TYPES |= dict.fromkeys(("HANDLE", "VOID_PTR", "BACKEND_DESCRIPTOR"), ctypes.c_void_p)
# By direction: the operation, the prefix of its attributes, and its names for the image, the filter and the output.
_OPERATIONS = {
    "forward": ("FORWARD", "FORWARD", ("X", "W", "Y")),
    "input": ("BACKWARD_DATA", "BWD_DATA", ("DX", "W", "DY")),
    "weight": ("BACKWARD_FILTER", "BWD_FILTER", ("X", "DW", "DY")),
}
_IDS = (1, 2, 3)
_MOST_CONFIGS = 64  # asked of one heuristic


class Descriptor(Handle):
    """With attributes, it is finalized. Each is a pair of cuDNN's name for its type, and a value or several."""

    def __init__(self, kind: str, prefix: str | None = None, **attributes: tuple[str, Any]) -> None:
        number = getattr(CUDNN, f"BACKEND_{kind}_DESCRIPTOR")
        super().__init__(CUDNN.cudnnBackendCreateDescriptor, CUDNN.cudnnBackendDestroyDescriptor, number)
        self.prefix = f"ATTR_{prefix or kind}_"
        for name, (of, given) in attributes.items():
            values = given if isinstance(given, tuple | list) else [given]
            CUDNN.cudnnBackendSetAttribute(self, *self._named(name, of), len(values), _array(of, values))
            if of == "BACKEND_DESCRIPTOR":
                self.kept[name] = values
        if attributes:
            CUDNN.cudnnBackendFinalize(self)

    def _named(self, name: str, of: str) -> tuple[int, int]:
        return getattr(CUDNN, self.prefix + name), getattr(CUDNN, f"TYPE_{of}")

    def get(self, name: str, of: str, room: Sequence[Any]) -> Sequence[Any]:
        """An attribute's values, which fill as much of ``room`` as they need."""
        array, count = _array(of, room), ctypes.c_int64()
        CUDNN.cudnnBackendGetAttribute(self, *self._named(name, of), len(room), ctypes.byref(count), array)
        return (room if of == "BACKEND_DESCRIPTOR" else array)[: count.value]


def _array(of: str, values: Sequence[Any]) -> Any:
    return (_C_TYPES.get(of, ctypes.c_int) * len(values))(*[getattr(x, "_as_parameter_", x) for x in values])


def _part(descriptor: Descriptor) -> tuple[str, Descriptor]:
    return "BACKEND_DESCRIPTOR", descriptor


class Problem(NamedTuple):
    """A convolution with two or three spatial dimensions, on arrays that are dense and 16-byte aligned."""

    direction: str
    shapes: tuple[Shape, ...]  # of the image, the filter and the output
    dtype: str
    channels_last: bool
    stride: Shape
    dilation: Shape
    padding: Shape
    allow_tf32: bool
    deterministic: bool
    workspace: int


class Plan(NamedTuple):
    descriptor: Descriptor
    workspace: int

    def run(self, handle: Handle, pointers: list[int], workspace: int) -> None:
        pack = Descriptor(
            "VARIANT_PACK",
            UNIQUE_IDS=("INT64", _IDS),
            DATA_POINTERS=("VOID_PTR", pointers),
            WORKSPACE=("VOID_PTR", workspace),
        )
        CUDNN.cudnnBackendExecute(handle, self.descriptor, pack)


class Failures:
    """What has gone wrong in the search for a plan."""

    reason = "no engine offers what backends.cudnn's flags ask for"
    may_pass = False  # whether the same search could succeed later

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        """Go on after a block that fails. A failure that may pass explains more than a later refusal does."""
        try:
            yield
        except (LibraryError, OutOfMemoryError) as error:
            if not self.may_pass:
                self.reason, self.may_pass = str(error), not (isinstance(error, LibraryError) and error.is_refusal)


def _graph(handle: Handle, problem: Problem) -> Descriptor:
    order = channels_last_order(len(problem.shapes[0])) if problem.channels_last else None
    kind, prefix, names = _OPERATIONS[problem.direction]
    tensors = {
        name: _part(Descriptor(
            "TENSOR", DATA_TYPE=("DATA_TYPE", DATA_TYPES[problem.dtype]), DIMENSIONS=("INT64", shape),
            STRIDES=("INT64", dense_strides(shape, order)), UNIQUE_ID=("INT64", number), BYTE_ALIGNMENT=("INT64", 16),
        ))
        for name, shape, number in zip(names, problem.shapes, _IDS)
    }  # fmt: skip
    working = "DOUBLE" if problem.dtype == "float64" else "FLOAT"
    convolution = Descriptor(
        "CONVOLUTION", COMP_TYPE=("DATA_TYPE", getattr(CUDNN, f"DATA_{working}")),
        CONV_MODE=("CONVOLUTION_MODE", CUDNN.CROSS_CORRELATION), SPATIAL_DIMS=("INT64", len(problem.stride)),
        PRE_PADDINGS=("INT64", problem.padding), POST_PADDINGS=("INT64", problem.padding),
        DILATIONS=("INT64", problem.dilation), FILTER_STRIDES=("INT64", problem.stride),
    )  # fmt: skip
    operation = Descriptor(
        f"OPERATION_CONVOLUTION_{kind}", f"OPERATION_CONVOLUTION_{prefix}", **tensors, CONV_DESC=_part(convolution),
        ALPHA=(working, 1.0), BETA=(working, 0.0),
    )  # fmt: skip
    return Descriptor("OPERATIONGRAPH", OPS=_part(operation), HANDLE=("HANDLE", handle))


def _refused_notes(problem: Problem) -> set[int]:
    notes = {CUDNN.NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}
    if problem.dtype == "float32" and not problem.allow_tf32:
        notes.add(CUDNN.NUMERICAL_NOTE_TENSOR_CORE)
    if problem.deterministic:
        notes.add(CUDNN.NUMERICAL_NOTE_NONDETERMINISTIC)
    return notes


def _configs(graph: Descriptor, mode: int) -> Sequence[Descriptor]:
    heuristic = Descriptor("ENGINEHEUR", OPERATION_GRAPH=_part(graph), MODE=("HEUR_MODE", mode))
    configs = heuristic.get("RESULTS", "BACKEND_DESCRIPTOR", [Descriptor("ENGINECFG") for _ in range(_MOST_CONFIGS)])
    for config in configs:
        config.kept["heuristic"] = heuristic
    return configs


def _plan(handle: Handle, config: Descriptor, problem: Problem) -> Plan | None:
    """None if the flags rule the engine out."""
    (engine,) = config.get("ENGINE", "BACKEND_DESCRIPTOR", [Descriptor("ENGINE")])
    if not _refused_notes(problem).isdisjoint(engine.get("NUMERICAL_NOTE", "NUMERICAL_NOTE", [0] * 32)):
        return None
    plan = Descriptor("EXECUTION_PLAN", ENGINE_CONFIG=_part(config), HANDLE=("HANDLE", handle))
    if (size := plan.get("WORKSPACE_SIZE", "INT64", [0])[0]) > problem.workspace:
        reason = f"an engine needs {size} bytes, but conv_workspace is {problem.workspace}"
        raise LibraryError(reason, CUDNN.STATUS_NOT_SUPPORTED)
    return Plan(plan, size)


def candidates(handle: Handle, problem: Problem, failures: Failures | None = None) -> Iterator[Plan]:
    """The plans that the flags and the workspace allow, best first. If there is none, raises with the reason."""
    graph, failures, found = _graph(handle, problem), failures or Failures(), False
    for mode in (CUDNN.HEUR_MODE_A, CUDNN.HEUR_MODE_FALLBACK):
        configs: Sequence[Descriptor] = ()
        with failures.noted():
            configs = _configs(graph, mode)
        for config in configs:
            plan = None
            with failures.noted():
                plan = _plan(handle, config, problem)
            if plan is not None:
                found = True
                yield plan
    if not found:
        raise LibraryError(failures.reason, CUDNN.STATUS_NOT_SUPPORTED)
