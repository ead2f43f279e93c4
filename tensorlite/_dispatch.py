"""The one path that every op takes: interception, backend choice, promotion, the kernel, and recording."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import _dtypes, _shapes
from ._core.graph import Edges, Node, Saved, next_number
from ._core.modes import LOCAL
from ._core.storage import Step, View
from ._core.tensor import Tensor, as_tuple, wrap
from ._device import CPU
from ._dtypes import Number
from .backends import _host, _kernels
from .backends._backend import Array, Backend
from .backends._selection import CHOSEN, DEFAULT, for_data

Operand = Tensor | Number
Options = dict[str, Any]

_KIND_NAMES = {"b": "bool", "i": "integer", "f": "floating-point", "c": "complex"}
_OPERAND, _RESULT, _OPTION, _SHAPE, _SHAPES = range(5)
_quiet = _host.QUIET.copy


class Primitive:
    """An op with a kernel of its own. Other ops are written in terms of these.

    Call it with operands by position and everything else by keyword. Operands are tensors or ``None``, and for
    pointwise ops numbers too; they reach ``forward(backend, *arrays, **options)`` in one dtype.

    Args:
        kinds: The dtypes that it takes, as letters for bool, unsigned, integer, float and complex.
        pointwise: Operands broadcast and are promoted, and the result follows their layout.
        promotes: Operands of different dtypes are promoted, and not refused.
        floats: Bool and integer operands become the default float.
        widens: "b" computes bools as uint8, and "f" half precision as float32. The result is converted back.
        tensors: Options that are tensors or tuples of them, such as indices. They keep their dtype.
        extras: Names for further results of ``forward``, which have no gradient.
        channels_last: As in PyTorch, a channels-last operand makes the result channels-last.
    """

    def __init__(
        self,
        forward: Callable[..., Any],
        name: str | None = None,
        *,
        kinds: str = "buifc",
        pointwise: bool = False,
        promotes: bool = False,
        floats: bool = False,
        widens: str = "bf",
        tensors: tuple[str, ...] = (),
        extras: tuple[str, ...] = (),
        channels_last: bool = False,
    ) -> None:
        self.forward, self.name = forward, name or forward.__name__.strip("_")
        self.kinds, self.pointwise, self.promotes, self.floats = kinds, pointwise, promotes or pointwise, floats
        self.tensors, self.extras, self.channels_last = tensors, extras, channels_last
        self.widened = {_dtypes.bool_: _dtypes.uint8} if "b" in widens else {}
        self.widened |= dict.fromkeys(_dtypes.HALF_PRECISION, _dtypes.float32) if "f" in widens else {}
        # The dtypes that reach the kernel as they are.
        self.direct = frozenset(
            dtype
            for dtype in _dtypes.BY_NAME.values()
            if dtype._kind in kinds and dtype not in self.widened and (dtype._differentiable or not floats)
            if not tensors and not extras
        )
        self.rules: Sequence[Rule | None] = ()
        self.joint = False

    def gradients(self, *rules: Callable[..., Any] | None) -> None:
        """Give one rule for each operand, written in tensor ops.

        A rule's parameters after ``grad`` say what is saved for it: operands, options and extras by name,
        ``result``, or an operand's shape as ``<name>_shape``. The engine undoes broadcasting and promotion.
        """
        self.rules = [rule and Rule(rule, self) for rule in rules]

    def gradient(self, rule: Callable[..., Sequence[Any]]) -> None:
        """Give one rule that returns the gradients of all operands. It may also ask for their ``shapes``."""
        self.rules, self.joint = [Rule(rule, self)], True

    def __call__(self, *operands: Any, **options: Any) -> Any:
        state, backend = LOCAL.state, CHOSEN.get(DEFAULT[0])
        lead = operands[0] if isinstance(operands[0], Tensor) else operands[-1]
        dtype: Any = getattr(lead, "_plain", None)
        if dtype not in self.direct or lead._backend.device is not backend.device or state.interceptors:
            return self._intercept(operands, options)
        # The usual case has nothing to convert: row-major tensors of one dtype, on the current backend's device.
        arrays, tracked = [], False
        for operand in operands:
            if isinstance(operand, Tensor) and operand._plain is dtype and operand._backend.device is backend.device:
                arrays.append(operand._array)
                tracked = tracked or operand._node is not None or operand._view is not None
            elif self.pointwise and type(operand) in (float, int) and dtype.is_floating_point and -1e4 < operand < 1e4:
                arrays.append(backend.xp.asarray(operand, lead._array.dtype))  # too small to overflow and warn
            elif operand is None and not self.pointwise:
                arrays.append(None)
            else:
                return self._intercept(operands, options)
        try:
            result = wrap(_quiet().run(self.forward, backend, *arrays, **options), backend)
        except ValueError:
            self._result_shape(operands)
            raise
        if tracked and state.recording:
            self._record(result, operands, options)
        return result

    def _intercept(self, operands: Sequence[Any], options: Options) -> Any:
        """Let an interceptor, or an operand with a format of its own, take the op over."""
        state = LOCAL.state
        if interceptors := state.interceptors:
            state.interceptors = interceptors[:-1]
            try:
                return interceptors[-1](self, operands, options)
            finally:
                state.interceptors = interceptors
        for operand in operands:
            if isinstance(operand, Tensor) and operand._handle_op is not None:
                return operand._handle_op(self, operands, options)
        return self._run(operands, options)

    def _run(self, operands: Sequence[Any], options: Options) -> Any:
        operands = [self._checked(operand, self.pointwise and len(operands) > 1) for operand in operands]
        backend, operands = self._choose_backend(operands, options)
        dtype = self._common_dtype(operands)
        order = self._result_order(self._tensors(operands, options))
        arrays = _quiet().run(self._compute, backend, dtype, operands, options)
        result, *extras = (None if array is None else wrap(array, backend, order) for array in arrays)
        if LOCAL.state.recording:
            assert result is not None
            self._record(result, operands, options | dict(zip(self.extras, extras)))
        return (result, *extras) if self.extras else result

    def _checked(self, operand: Any, may_be_number: bool) -> Any:
        if isinstance(operand, Tensor) or (operand is None and not self.pointwise):
            return operand
        if may_be_number and (number := as_number(operand)) is not None:
            if isinstance(number, int) and not -(2**63) <= number < 2**64:
                raise OverflowError(f"{self.name}: the integer {number} does not fit in 64 bits")
            return number
        wanted = "a Tensor or a number" if may_be_number else "a Tensor"
        raise TypeError(f"{self.name}: needs {wanted}, got {type(operand).__name__}")

    def _tensors(self, operands: list[Any], options: Options) -> list[Tensor]:
        tensors = [tensor for name in self.tensors for tensor in as_tuple(options[name])]
        return tensors + [operand for operand in operands if isinstance(operand, Tensor)]

    def _choose_backend(self, operands: list[Any], options: Options) -> tuple[Backend, list[Any]]:
        tensors = self._tensors(operands, options)
        if not tensors:
            return CHOSEN.get(DEFAULT[0]), operands
        lead = next((x for x in tensors if x._backend.device is not CPU), tensors[0])
        backend = for_data(lead._backend)
        for x in tensors:
            if x._backend.device is not backend.device:
                # As in PyTorch, a 0-d operand on the CPU may stand for a number.
                if x._shape or x.device is not CPU or not (self.pointwise and any(x is each for each in operands)):
                    raise RuntimeError(
                        f"{self.name}: expected all tensors to be on the same device, but found {lead.device} and "
                        f"{x.device}. Move one with .to(other.device)."
                    )
                operands = [x.to(backend) if operand is x else operand for operand in operands]
        return backend, operands

    def _common_dtype(self, operands: list[Any]) -> _dtypes.dtype:
        found = list(dict.fromkeys(x._dtype if isinstance(x, Tensor) else None for x in operands if x is not None))
        if len(found) == 1 and found[0] is not None:
            dtype = found[0]
        elif self.pointwise:
            dtype = result_type(*operands)
        elif self.promotes:
            dtype = _dtypes.promote_ranked((2, each) for each in found if each)
        else:
            listed = " and ".join(map(str, found))
            raise RuntimeError(f"{self.name}: needs tensors of the same dtype, but got {listed}. Convert with .to().")
        if self.floats and not dtype._differentiable:
            dtype = _dtypes.get_default_dtype()
        check_kind(self.name, dtype, self.kinds)
        return dtype

    def _result_shape(self, operands: Sequence[Any]) -> _shapes.Shape:
        shapes = [operand._shape for operand in operands if isinstance(operand, Tensor)]
        return _shapes.broadcast(self.name, *shapes) if self.pointwise else ()

    def _result_order(self, tensors: list[Tensor]) -> _shapes.Order | None:
        """The layout that PyTorch would give the result. None is row-major."""
        ndim = len(self._result_shape(tensors))
        if not (self.pointwise or self.channels_last) or all(x._is_row_major() for x in tensors):
            return None
        if self.pointwise:
            return _shapes.pointwise_order(ndim, [(x._shape, x._strides()) for x in tensors])
        order = _shapes.channels_last_order(max(x.ndim for x in tensors))
        return order if len(order) > 3 and any(x._dense_order() == order for x in tensors) else None

    def _compute(self, backend: Backend, dtype: _dtypes.dtype, operands: list[Any], options: Options) -> list[Array]:
        wide = self.widened.get(dtype, dtype)
        arrays = [
            _kernels.cast(backend, x._read(), wide) if isinstance(x, Tensor)
            else None if x is None else _kernels.scalar(backend, x, wide)
            for x in operands
        ]  # fmt: skip
        unwrapped = {name: _each_tensor(Tensor._read, options[name]) for name in self.tensors}
        outputs = self.forward(backend, *arrays, **(options | unwrapped))
        result, *extras = outputs if self.extras else (outputs,)
        if wide is not dtype and result.dtype == backend._native[wide]:
            result = _kernels.cast(backend, result, dtype)
        return [result, *extras]

    def _record(self, result: Tensor, operands: Sequence[Any], options: Options) -> None:
        if not self.rules or not result._dtype._differentiable:
            return
        saved: list[Any] = []
        edges, needed, joint = [], False, self.joint
        for position, operand in enumerate(operands):
            edge = None
            if isinstance(operand, Tensor):
                edge = operand._node if operand._view is None else operand._current_node()
            if edge is None or joint:
                saved.append(None)
            elif (rule := self.rules[position]) is None:
                saved.append(edge := None)
            else:
                saved.append(rule.capture(operands, options, result) if rule.sources else ())
            edges.append(edge)
            needed = needed or edge is not None
        if needed:
            result._node = node = OpNode.__new__(OpNode)  # Node.__init__ written out: this runs for every op
            node.op, node.edges, node.hooks, node.number = self, edges, None, next_number()
            node.shape, node.dtype, node.backend = result._shape, result._dtype, result._backend
            node.saved = [self.rules[0].capture(operands, options, result)] if joint else saved


class ViewPrimitive(Primitive):
    """An op whose result shares the memory of its one operand."""

    def __call__(self, x: Tensor, /, **options: Any) -> Any:  # type: ignore[override]
        if LOCAL.state.interceptors or x._handle_op is not None:
            return self._intercept((x,), options)
        return self._run((x,), options)

    def _run(self, operands: Sequence[Any], options: Options) -> Tensor:
        (x,), recording = operands, LOCAL.state.recording
        x._settle()
        result = x._alias()
        array = self.forward(x._backend, x._read(), **options)
        if x._backend._strided:
            result._point_at(array)
            result._backend = for_data(x._backend)
        else:
            result._path = Step(x._path, self, options)
            result._shape, result._dtype = tuple(array.shape), x._backend._dtype_of[array.dtype]
        parent = x._view or View(x, None, 0, x._epoch, None)
        untracked = parent.untracked or (None if recording else "that was made under no_grad")
        steps = None if parent.untracked and parent.steps is None else Step(parent.steps, self, options)
        result._view = View(parent.base, steps, x._version, parent.epoch, untracked)
        if recording:
            self._record(result, operands, options)
        return result


class Rule:
    """A gradient rule, and where each of its arguments comes from."""

    def __init__(self, function: Callable[..., Any], op: Primitive) -> None:
        self.function = function
        parameters = list(inspect.signature(op.forward).parameters.values())[1:]
        operands = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        known: dict[str, tuple[int, Any]] = {"result": (_RESULT, None), "shapes": (_SHAPES, None)}
        for position, name in enumerate(operands):
            known |= {name: (_OPERAND, position), f"{name}_shape": (_SHAPE, position)}
        names = list(inspect.signature(function).parameters)[1:]
        self.sources = [known.get(name, (_OPTION, name)) for name in names]
        self.holds_tensors = any(kind <= _RESULT or key in op.tensors + op.extras for kind, key in self.sources)

    def capture(self, operands: Sequence[Any], options: Options, result: Tensor) -> list[Any]:
        values: list[Any] = []
        for kind, key in self.sources:
            if kind == _OPERAND:
                values.append(Saved(operand) if isinstance(operand := operands[key], Tensor) else operand)
            elif kind == _RESULT:
                values.append(Saved(result, 0))
            elif kind == _OPTION:
                values.append(_each_tensor(Saved, options[key]) if self.holds_tensors else options[key])
            else:
                values.append(operands[key]._shape if kind == _SHAPE else [operand._shape for operand in operands])
        return values


class _Tensors(tuple[Any, ...]):
    """What ``_each_tensor`` made of a tuple of tensors."""


def _each_tensor(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, tuple) and value and isinstance(value[0], Tensor):
        return _Tensors(map(function, value))
    return function(value) if isinstance(value, Tensor) else value


class OpNode(Node):
    __slots__ = ("op",)
    op: Primitive
    returns_new_tensors = True

    def backward(self, grad: Tensor, edges: Edges) -> Sequence[Any]:
        if self.saved is None:
            raise self.freed()
        parts: list[Any] = []
        joint = self.op.joint
        for rule, values, edge in zip(self.op.rules, self.saved, edges):
            if rule is None or (edge is None and not joint):
                parts.append(None)
                continue
            arguments = [grad]
            for value in values:
                if type(value) is _Tensors:
                    value = tuple(each.unpack(self) for each in value)
                arguments.append(value.unpack(self) if type(value) is Saved else value)
            parts.append(rule.function(*arguments))
        return parts[0] if joint else parts

    def release(self) -> None:
        for rule, values in zip(self.op.rules, self.saved or ()):
            if values and rule is not None and rule.holds_tensors:
                self.saved = None

    def follow_result(self, home: Tensor) -> None:
        for values in filter(None, self.saved):
            values[:] = [Saved(home, 0) if type(each) is Saved and each.output == 0 else each for each in values]

    def name(self) -> str:
        return self.op.name.title().replace("_", "") + "Backward0"


def primitive(name: str | None = None, **traits: Any) -> Callable[[Callable[..., Any]], Primitive]:
    """A decorator that makes a ``Primitive`` of ``forward(backend, *arrays, **options)``."""
    return lambda forward: Primitive(forward, name, **traits)


@contextlib.contextmanager
def intercept(interceptor: Callable[[Primitive, Sequence[Any], Options], Any]) -> Iterator[None]:
    """Send this thread's primitive calls to ``interceptor(op, operands, options)``, as autocast or a profiler would.

    The ops that it calls itself, ``op`` among them, go on to the interceptors outside it.
    """
    state = LOCAL.state
    outer, state.interceptors = state.interceptors, (*state.interceptors, interceptor)
    try:
        yield
    finally:
        state.interceptors = outer


def as_number(value: Any) -> Number | None:
    """A Python or NumPy number as a Python one, and None for anything else."""
    if isinstance(value, _host.SCALAR_TYPE):
        value = value.item()
    return value if isinstance(value, Number) else None


def result_type(*operands: Operand) -> _dtypes.dtype:
    return _dtypes.promote_ranked(
        (1 + bool(x._shape), x._dtype) if isinstance(x, Tensor) else (0, _dtypes.dtype_of_number(x)) for x in operands
    )


def check_kind(op: str, dtype: _dtypes.dtype, kinds: str) -> None:
    if dtype._kind not in kinds:
        # A RuntimeError too, and what PyTorch raises for a dtype that it has no kernel for.
        wanted = " or ".join(name for kind, name in _KIND_NAMES.items() if kind in kinds)
        raise NotImplementedError(f"{op}: not implemented for {dtype}; it needs a {wanted} dtype")
