"""A plan: all that a primitive decides from its operands' descriptions, so that a call is a lookup and a launch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._core.description import Description
from .._core.interception import Mode, Operands, Options
from .._core.modes import ThreadState
from .._core.storage import Storage
from .._core.tensor import Tensor, holding, new_tensor, wrap
from .._device import CPU, OutOfMemoryError
from .._dtypes import FLOAT8, HALF_PRECISION, DType, Number
from ..backends import _host, _kernels
from ..backends._backend import Array, Backend
from . import templates

if TYPE_CHECKING:
    from .primitives import Primitive

_quiet = _host.QUIET.copy


class Plan:
    """How a primitive runs on operands of given descriptions."""

    __slots__ = ("op",)

    def __init__(self, op: Primitive) -> None:
        self.op = op

    def run(self, state: ThreadState, operands: Operands, options: Options) -> Any:
        raise NotImplementedError


class Handover(Plan):
    """An operand has a format, such as a sparse one, which takes the op over."""

    __slots__ = ("format",)

    def __init__(self, op: Primitive, format: Mode) -> None:
        self.op, self.format = op, format

    def run(self, state: ThreadState, operands: Operands, options: Options) -> Any:
        return self.format.primitive(self.op, operands, options)


class Conversion(Plan):
    """Some operands must first become what a kernel can take, as a NumPy scalar becomes a Python number."""

    __slots__ = ("convert",)

    def __init__(self, op: Primitive, convert: Callable[[Any], Any]) -> None:
        self.op, self.convert = op, convert

    def run(self, state: ThreadState, operands: Operands, options: Options) -> Any:
        converted = {name: self.convert(options[name]) for name in self.op.tensors}
        return self.op(*map(self.convert, operands), **options | converted)


class WithoutValues(Plan):
    """On the meta device, the result rule is all that there is to an op."""

    __slots__ = ("results",)

    def __init__(self, op: Primitive, results: list[Description | None]) -> None:
        self.op, self.results = op, results

    def run(self, state: ThreadState, operands: Operands, options: Options) -> Any:
        # With no array to hold, a storage holds the description of one.
        results = [each and new_tensor(each, None, Storage(each)) for each in self.results]
        return self.op.finish(state, results, operands, options)


class Launch(Plan):
    """A call of a kernel. Its ``run`` comes from ``templates``, and leaves all but the usual result to ``finish``."""

    __slots__ = ("run", "backend", "runner", "results", "usual_type", "computed_in", "kernel", "as_array")

    def __init__(
        self, op: Primitive, backend: Backend, operands: Operands, options: Options, dtype: DType,
        results: list[Description | None] | None, work: float,
    ) -> None:  # fmt: skip
        """``dtype`` is the operands' common one, and ``work`` counts elements. ``results`` is None if not known."""
        self.op, self.backend, self.results, self.runner = op, backend, results, backend._runner(work)
        self.computed_in = op.widened.get(dtype, dtype)
        self.usual_type: Any = None  # of the kernel's result, once that has been seen to need nothing more
        takes_half = op.kernel_name in self.runner._takes_half and dtype.is_floating_point
        kept = dtype if takes_half else self.computed_in
        cast_at = [at for at, x in enumerate(operands) if isinstance(x, Tensor) and x._dtype is not kept]
        planner = self.runner._planners.get(op.name)
        kernel = planner and op.apply_rule(planner, operands, options)
        kernel = kernel or self.runner._version_of(op.forward, self.computed_in)
        first = results[0] if results else None
        if cast_at and self.runner is not backend and _casts_plainly(self.computed_in, operands):
            rounded_to = first.dtype if first and first.dtype in HALF_PRECISION and not op.extras else None
            kernel = _with_small_casts(kernel, cast_at, self.computed_in, rounded_to)
        elif cast_at or backend._ready_for is None:
            kernel = _prepared(kernel, cast_at, self.computed_in)
        kinds = tuple(["tensor" if isinstance(x, Tensor) else "absent" if x is None else "number" for x in operands])
        as_array: Any = _number_converter(op.name, backend, self.computed_in, operands) if "number" in kinds else None
        self.kernel, self.as_array = kernel, as_array
        forms = tuple([(name, _form_of(options[name]) if name in op.tensors else "plain") for name in op.option_names])
        is_scalar = first is not None and not first.shape and backend.device is CPU
        make = templates.run_maker(kinds if len(kinds) <= templates.MOST_NAMED else None, forms, is_scalar, bool(forms))
        self.run = make(self, kernel, self.runner, as_array, op.recorder, first)  # type: ignore[method-assign]

    def can_run_bare(self) -> bool:
        """Whether the kernel is one for small arrays, whose result has been seen to need no conversion."""
        return self.runner is not self.backend and self.usual_type is not None and not self.op.draws

    def with_all_memory(self, launch: Callable[[], Any]) -> Any:
        """Try again after the backend has given back the memory that it keeps for reuse."""
        self.backend._release_idle_memory()
        try:
            return launch()
        except MemoryError as error:
            raise OutOfMemoryError(f"{self.op.name}: {error}") from None

    def finish(self, state: ThreadState, returned: Any, operands: Operands, options: Options) -> Any:
        op, arrays = self.op, returned if self.op.extras else (returned,)
        if self.results is None:
            return op.finish(state, [wrap(array, self.backend) for array in arrays], operands, options)
        tensors: list[Any] = []
        for array, description in zip(arrays, self.results):
            tensors.append(None if array is None else self.checked(array, description))
        first = tensors[0]
        if not op.extras and first._array is not None and first._description.is_row_major:
            self.usual_type = type(returned) if returned.dtype == first._array.dtype else None
        return op.finish(state, tensors, operands, options)

    def checked(self, array: Array, description: Any) -> Tensor:
        """A tensor of one result, which must be what the rule said: all that comes later relies on that."""
        backend = self.backend
        if type(array) is not backend._array_type:  # NumPy turns 0-d results into scalars
            array = backend.xp.asarray(array)
        dtype = backend._dtype_of[array.dtype]
        if description is not None and array.shape == description.shape:
            if dtype is description.dtype:
                return holding(array, description)
            if dtype is self.computed_in:
                runner = backend._runner(description.numel)  # a large product may have a small result
                return holding(_quiet().run(_kernels.cast, runner, array, description.dtype), description)
        raise RuntimeError(
            f"{self.op.name}: the result from the backend {backend.name!r} is {dtype._name} of shape "
            f"{tuple(array.shape)}, but must be {description}"
        )


def _form_of(tensor_option: Any) -> int | str:
    return len(tensor_option) if type(tensor_option) is tuple else "tensor"


def _prepared(kernel: Callable[..., Any], cast_at: list[int], dtype: DType) -> Callable[..., Any]:
    def run(backend: Backend, *given: Array, **options: Any) -> Any:
        if backend._ready_for is None:  # a GPU must be made the current one
            backend._for_new_tensors()
        arrays = list(given)
        for at in cast_at:
            arrays[at] = _kernels.cast(backend, arrays[at], dtype)
        return kernel(backend, *arrays, **options)

    return run


def _casts_plainly(dtype: DType, operands: Operands) -> bool:
    """Whether ``cast`` would come down to the method ``astype``."""
    return dtype not in FLOAT8 and not any(isinstance(x, Tensor) and x._dtype.is_complex for x in operands)


def _with_small_casts(
    kernel: Callable[..., Any], cast_at: list[int], dtype: DType, rounded_to: DType | None
) -> Callable[..., Any]:
    """As ``_prepared``, for small NumPy arrays. It rounds the result too, which then needs nothing more."""
    wide, narrow = _host.NATIVE_DTYPES[dtype], rounded_to and _host.NATIVE_DTYPES[rounded_to]

    def run(backend: Backend, *given: Array, **options: Any) -> Any:
        arrays = list(given)
        for at in cast_at:
            arrays[at] = arrays[at].astype(wide, copy=False)
        result = kernel(backend, *arrays, **options)
        return result if narrow is None else result.astype(narrow, copy=False)

    return run


def _number_converter(op: str, backend: Backend, dtype: DType, operands: Operands) -> Callable[[Number], Array]:
    """Return a function that makes a 0-d array of an operand that is a number."""

    def convert(number: Number) -> Array:
        if isinstance(number, int) and not -(2**63) <= number < 2**64:
            raise OverflowError(f"{op}: the integer {number} does not fit in 64 bits")
        return _quiet().run(_kernels.scalar, backend._for_new_tensors(), number, dtype)

    if backend.device is not CPU or not dtype.is_floating_point or any(isinstance(x, complex) for x in operands):
        return convert
    asarray, native = backend.xp.asarray, backend._native[dtype]
    latest: tuple[Any, Array] = None, None

    def convert_quickly(number: Any) -> Array:
        """A loop gives the very same number again and again. One that may overflow would make NumPy warn."""
        nonlocal latest
        known, array = latest
        if number is not known:
            array = asarray(number, dtype=native) if -6e4 < number < 6e4 else convert(number)
            latest = number, array
        return array

    return convert_quickly
