"""The ops that have kernels of their own. All others are written in terms of these."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from .. import _dtypes, _shapes
from .._core.modes import LOCAL
from .._core.storage import Step, View
from .._core.tensor import Tensor, as_tuple, wrap
from .._device import CPU
from ..backends import _host, _kernels
from ..backends._backend import Array, Backend
from ..backends._selection import CHOSEN, DEFAULT, for_data, for_device
from .operands import as_number, check_kind, result_type
from .recording import Gradients

Operands = tuple[Any, ...]
Options = dict[str, Any]

_quiet = _host.QUIET.copy
_new = object.__new__
_ABSENT: Any = object()
_NO_OPTIONS: Options = {}
_REAL_NUMBERS = (float, int)
_ROW_MAJOR = [tuple(range(ndim)) for ndim in range(_shapes.MAX_DIMS + 1)]


class Primitive:
    """An op that calls ``forward(backend, *arrays, **options)``.

    Call it with operands by position, and everything else by keyword. Operands are tensors or ``None``, and reach
    ``forward`` in one dtype.

    Args:
        kinds: The dtypes that it takes, as letters for bool, unsigned, integer, float and complex.
        promotes: Operands of different dtypes are promoted, and not refused.
        floats: Bool and integer operands become the default float.
        widens: "b" computes bools as uint8, and "f" half precision as float32. The result is converted back.
        tensors: Options that are tensors or tuples of them, such as indices. They keep their dtype.
        extras: Names for further results of ``forward``, which have no gradient.
        channels_last: As in PyTorch, a channels-last operand makes the result channels-last.
        mixes: Beside a first operand in half precision, the others may be float32.
        kernel: The kernel that does the arithmetic, if that is not ``forward``. Some backends give it half precision.
    """

    takes_none = True

    def __init__(
        self,
        forward: Callable[..., Any],
        name: str | None = None,
        *,
        kinds: str = "buifc",
        promotes: bool = False,
        floats: bool = False,
        widens: str = "bf",
        tensors: tuple[str, ...] = (),
        extras: tuple[str, ...] = (),
        channels_last: bool = False,
        mixes: bool = False,
        kernel: str | None = None,
    ) -> None:
        self.forward, self.name = forward, name or forward.__name__.strip("_")
        self.portable = getattr(forward, "__wrapped__", forward)
        self.kinds, self.promotes, self.floats = kinds, promotes, floats
        self.mixes, self.kernel = mixes, kernel or forward.__name__
        self.tensors, self.extras, self.channels_last = tensors, extras, channels_last
        self.widened = {_dtypes.bool_: _dtypes.uint8} if "b" in widens else {}
        self.widened |= dict.fromkeys(_dtypes.HALF_PRECISION, _dtypes.float32) if "f" in widens else {}
        # The dtypes that reach the kernel with nothing to prepare.
        self.direct = frozenset(
            dtype
            for dtype in _dtypes.BY_NAME.values()
            if dtype._kind in kinds and dtype not in self.widened and (dtype._differentiable or not floats)
            if not tensors and not extras
        )
        self.recorder: Gradients | None = None

    @classmethod
    def define(cls, name: str | None = None, **traits: Any) -> Callable[[Callable[..., Any]], Self]:
        """The constructor, as a decorator of ``forward``."""
        return lambda forward: cls(forward, name, **traits)

    def gradients(self, *rules: Callable[..., Any]) -> None:
        """Give one rule for each operand, written in tensor ops.

        A rule's first parameter is the result's gradient. The others say what is saved for it: operands, options
        and extras by name, ``result``, or an operand's shape as ``<name>_shape``. The engine undoes broadcasting
        and promotion.
        """
        self.recorder = Gradients(self.name, self.forward, rules, self.tensors + self.extras, False)

    def on_small_arrays(self, *rules: Callable[..., Any] | None) -> None:
        """Give the rules again as ``rule(backend, grad, saved)`` on real NumPy arrays, for the very commonest ops.

        On small tensors, dispatch costs several times the arithmetic. Each rule may save one thing at most, and None
        passes the gradient on.
        """
        assert self.recorder is not None
        self.recorder.on_arrays = rules

    def gradient(self, rule: Callable[..., Any]) -> None:
        """Give one rule that returns the gradients of all operands. It may also ask for their ``shapes``."""
        self.recorder = Gradients(self.name, self.forward, [rule], self.tensors + self.extras, True)

    def __call__(self, *operands: Any, **options: Any) -> Any:
        """The usual case goes straight to the kernel: row-major tensors of one dtype, on one device."""
        state, backend, arrays = LOCAL.state, CHOSEN.get(DEFAULT[0]), []
        dtype = getattr(operands[0], "_plain", None)
        if dtype not in self.direct or state.interceptors:
            return self._intercept(operands, options)
        if operands[0]._backend.device is not backend._ready_for:
            backend = for_data(operands[0]._backend)
        for operand in operands:
            if isinstance(operand, Tensor) and operand._plain is dtype and operand._backend.device is backend.device:
                arrays.append(operand._array)
            elif operand is None:
                arrays.append(None)
            else:
                return self._intercept(operands, options)
        result = wrap(_quiet().run(self.forward, backend, *arrays, **options), backend)
        if state.recording and self.recorder is not None:
            self.recorder.record(result, operands, options)
        return result

    def _intercept(self, operands: Operands, options: Options) -> Any:
        """Let an interceptor, or an operand with a format of its own, take the op over."""
        state = LOCAL.state
        if interceptors := state.interceptors:
            state.interceptors = interceptors[:-1]
            try:
                return interceptors[-1](self, operands, options)
            finally:
                state.interceptors = interceptors
        for operand in (*operands, options.get("condition")):
            if isinstance(operand, Tensor) and operand._handle_op is not None:
                return operand._handle_op(self, operands, options)
        return self._run(operands, options)

    def _as_they_are(self, operands: Operands) -> list[Array] | None:
        """The arrays of row-major tensors that need nothing prepared, although some have a private layout."""
        lead, arrays = operands[0], list[Array]()
        if getattr(lead, "_dtype", None) not in self.direct:
            return None
        for x in operands:
            if x is None and self.takes_none:
                arrays.append(None)
            elif not isinstance(x, Tensor) or x._dtype is not lead._dtype or x._backend.device is not lead.device:
                return None
            elif x._plain is not None:
                arrays.append(x._array)
            elif x._array is None and x._storage is not None and x._storage.order == _ROW_MAJOR[len(x._shape)]:
                arrays.append(x._storage.array)
            else:
                return None
        return arrays

    def _run(self, operands: Operands, options: Options) -> Any:
        if (arrays := self._as_they_are(operands)) is not None:
            self._check_shapes(operands)
            backend = for_data(operands[0]._backend)
            result = wrap(_quiet().run(self.forward, backend, *arrays, **options), backend)
            if LOCAL.state.recording and self.recorder is not None:
                self.recorder.record(result, operands, options)
            return result
        operands = self._checked(operands)
        tensors = [tensor for name in self.tensors for tensor in as_tuple(options[name])]
        tensors += [operand for operand in operands if isinstance(operand, Tensor)]
        backend = self._backend_for(tensors)
        dtype = self._common_dtype(operands)
        if self.floats and not dtype._differentiable:
            dtype = _dtypes.get_default_dtype()
        check_kind(self.name, dtype, self.kinds)
        order = self._result_order(tensors)
        array, *others = _quiet().run(self._compute, backend, dtype, operands, options)
        result = wrap(array, backend, order)
        extras = [x if x is None else wrap(x, backend, order if x.ndim == result.ndim else None) for x in others]
        if LOCAL.state.recording and self.recorder is not None:
            self.recorder.record(result, operands, options | dict(zip(self.extras, extras)))
        return (result, *extras) if extras else result

    def _checked(self, operands: Operands) -> Operands:
        for position, operand in enumerate(operands):
            if not isinstance(operand, Tensor) and (operand is not None or not position):
                raise TypeError(f"{self.name}: needs a Tensor, got {type(operand).__name__}")
        return operands

    def _check_shapes(self, tensors: Sequence[Tensor]) -> None:
        """Only elementwise ops leave this to dispatch."""

    def _backend_for(self, tensors: list[Tensor]) -> Backend:
        backend = for_data(tensors[0]._backend) if tensors else for_device(None)
        for x in tensors:
            if x._backend.device is not backend.device:
                raise RuntimeError(
                    f"{self.name}: expected all tensors to be on the same device, but found {backend.device} and "
                    f"{x.device}. Move one with .to(other.device)."
                )
        return backend

    def _common_dtype(self, operands: Operands) -> _dtypes.dtype:
        dtype = operands[0]._dtype
        for x in operands:
            if x is not None and x._dtype is not dtype and not (self.mixes and x._dtype is self.widened.get(dtype)):
                if not self.promotes:
                    raise RuntimeError(f"{self.name}: needs tensors of the same dtype, but got {dtype} and {x._dtype}")
                dtype = _dtypes.promote_types(dtype, x._dtype)
        return dtype

    def _result_order(self, tensors: list[Tensor]) -> _shapes.Order | None:
        """The layout that PyTorch would give the result. None is row-major."""
        for x in tensors if self.channels_last else ():
            if x.ndim > 3 and (order := x._dense_order()) == _shapes.channels_last_order(x.ndim):
                return order
        return None

    def _compute(self, backend: Backend, dtype: _dtypes.dtype, operands: Operands, options: Options) -> list[Array]:
        wide, arrays = self.widened.get(dtype, dtype), []
        kept = dtype if self.kernel in backend._takes_half and dtype.is_floating_point else wide
        for x in operands:
            if isinstance(x, Tensor):
                arrays.append(x._read() if x._dtype is kept else _kernels.cast(backend, x._read(), wide))
            else:
                arrays.append(x if x is None else _kernels.scalar(backend, x, wide))
        for name in self.tensors:
            value = options[name]
            options = options | {name: tuple(x._read() for x in value) if type(value) is tuple else value._read()}
        outputs = self.forward(backend, *arrays, **options)
        result, *extras = outputs if self.extras else (outputs,)
        if wide is not dtype and result.dtype == backend._native[wide]:
            result = _kernels.cast(backend, result, dtype)
        return [result, *extras]


class Pointwise(Primitive):
    """An elementwise op on one or two operands. They broadcast, are promoted, and if two may be numbers."""

    takes_none = False

    def __call__(self, a: Any, b: Any = _ABSENT, /, **options: Any) -> Any:
        if options:
            return self._intercept((a,) if b is _ABSENT else (a, b), options)
        return self.of_one(a) if b is _ABSENT else self.of_two(a, b)

    def of_one(self, a: Any) -> Any:
        """The short path of ``Primitive``, unrolled like ``of_two``: small programs spend most of their time here."""
        state, backend = LOCAL.state, CHOSEN.get(DEFAULT[0])
        if getattr(a, "_plain", None) not in self.direct or state.interceptors:
            return self._intercept((a,), {})
        if a._backend.device is not backend._ready_for:
            backend = for_data(a._backend)
        x = a._array
        result = wrap(
            _quiet().run(self.portable if x.size < backend._tuned_from else self.forward, backend, x), backend
        )
        if state.recording and (a._node is not None or a._view is not None) and self.recorder is not None:
            self.recorder.record(result, (a,), _NO_OPTIONS)
        return result

    def of_two(self, a: Any, b: Any) -> Any:
        state, backend = LOCAL.state, CHOSEN.get(DEFAULT[0])
        lead, other = (a, b) if isinstance(a, Tensor) else (b, a)
        dtype: Any = getattr(lead, "_plain", None)
        if dtype not in self.direct or state.interceptors:
            return self._intercept((a, b), {})
        if lead._backend.device is not backend._ready_for:
            backend = for_data(lead._backend)
        x = lead._array
        if isinstance(other, Tensor):
            if other._plain is not dtype or other._backend.device is not backend.device:
                return self._intercept((a, b), {})
            if other._shape != lead._shape:
                _shapes.broadcast(self.name, a._shape, b._shape)
            y = other._array
        elif type(other) in _REAL_NUMBERS and dtype.is_floating_point and -1e4 < other < 1e4:
            on_host = backend.device is CPU  # and too small to overflow, which would warn
            y = backend.xp.asarray(other, dtype=x.dtype) if on_host else _kernels.scalar(backend, other, dtype)
        else:
            return self._intercept((a, b), {})
        forward = self.portable if x.size < backend._tuned_from > y.size else self.forward
        array = _quiet().run(forward, backend, x, y) if lead is a else _quiet().run(forward, backend, y, x)
        if array.dtype is x.dtype and array.ndim and array.flags.c_contiguous:  # what wrap would do
            result = _new(Tensor)
            result._array, result._shape, result._backend, result._counter = (
                array,
                array.shape,
                backend,
                state.first_counter,
            )
            result._plain = result._dtype = dtype
            result._storage = result._node = result._view = None
        else:
            result = wrap(array, backend)
        if state.recording and self.recorder is not None:
            self.recorder.record_two(result, a, b)
        return result

    def _checked(self, operands: Operands) -> Operands:
        away = [x for x in operands if isinstance(x, Tensor) and x._backend.device is not CPU]
        checked: list[Any] = []
        for operand in operands:
            if isinstance(operand, Tensor):  # as in PyTorch, a 0-d tensor on the CPU may stand for a number anywhere
                moves = away and not operand._shape and operand.device is CPU
                checked.append(operand.to(away[0].device) if moves else operand)
            elif len(operands) == 1 or (number := as_number(operand)) is None:
                wanted = "a Tensor" if len(operands) == 1 else "a Tensor or a number"
                raise TypeError(f"{self.name}: needs {wanted}, got {type(operand).__name__}")
            elif isinstance(number, int) and not -(2**63) <= number < 2**64:
                raise OverflowError(f"{self.name}: the integer {number} does not fit in 64 bits")
            else:
                checked.append(number)
        return tuple(checked)

    def _check_shapes(self, tensors: Sequence[Tensor]) -> None:
        if tensors[0]._shape != tensors[-1]._shape:
            _shapes.broadcast(self.name, tensors[0]._shape, tensors[-1]._shape)

    def _common_dtype(self, operands: Operands) -> _dtypes.dtype:
        return result_type(*operands)

    def _result_order(self, tensors: list[Tensor]) -> _shapes.Order | None:
        ndim = len(_shapes.broadcast(self.name, *[x._shape for x in tensors]))
        if all(x._is_row_major() for x in tensors):
            return None
        return _shapes.pointwise_order(ndim, tuple([(x._shape, x._strides()) for x in tensors]))


class ViewPrimitive(Primitive):
    """An op whose result shares the memory of its one operand."""

    def __call__(self, x: Tensor, /, **options: Any) -> Any:
        if LOCAL.state.interceptors or x._handle_op is not None:
            return self._intercept((x,), options)
        return self._run((x,), options)

    def _run(self, operands: Operands, options: Options) -> Tensor:
        (x,), recording = operands, LOCAL.state.recording
        if x._array is None:
            x._settle()
        result = x._alias()
        array = self.forward(x._backend, x._read(), **options)
        if x._backend._strided:
            result._point_at(array)
            result._backend = for_data(x._backend)
        else:
            result._path = Step(x._path, self, options)
            result._shape, result._dtype = tuple(array.shape), x._backend._dtype_of[array.dtype]
        untracked = None if recording else "that was made under no_grad"
        if (parent := x._view) is None:
            result._view = View(x, Step(None, self, options), x._version, x._epoch, untracked)
        else:
            steps = parent.steps and Step(parent.steps, self, options)
            result._view = View(parent.base, steps, x._version, parent.epoch, parent.untracked or untracked)
        if recording and self.recorder is not None and (parent is not None or x._node is not None):
            self.recorder.record(result, operands, options)
        return result


@contextlib.contextmanager
def intercept(interceptor: Callable[[Primitive, Operands, Options], Any]) -> Iterator[None]:
    """Send this thread's primitive calls to ``interceptor(op, operands, options)``, as autocast or a profiler would.

    The ops that it calls itself, ``op`` among them, go on to the interceptors outside it.
    """
    state = LOCAL.state
    outer, state.interceptors = state.interceptors, (*state.interceptors, interceptor)
    try:
        yield
    finally:
        state.interceptors = outer
