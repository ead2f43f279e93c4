"""The ops that make new tensors with kernels of their own. All other ops are written in terms of primitives."""

from __future__ import annotations

import enum
import functools
import inspect
import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple, Self

from .. import _dtypes, _shapes
from .._core.description import Description, describe
from .._core.interception import Operands, Options, send_to_newest_mode
from .._core.modes import LOCAL, ThreadState
from .._core.nested import mapped
from .._core.registry import Operation
from .._core.tensor import Tensor
from .._device import CPU, NoValuesError
from .._dtypes import DType, Number
from .._remembered import PLANS, remember
from .._shapes import Order, Shape
from ..backends import _host
from ..backends._backend import Backend
from ..backends._selection import for_data, for_device, get_backend
from . import families, templates
from .operands import as_number, check_kind, promoted
from .overwriting import one_pass
from .plans import Conversion, Handover, Launch, Plan, WithoutValues
from .recording import Gradients, parameter_names

_MOST_KEY_PARTS = 64  # joining thousands of tensors is planned afresh each time, and not remembered
_FLOPS_PER_ELEMENT = 32  # a product of this many times as many flops takes about as long as an elementwise op


class Result(NamedTuple):
    """What a result rule says of one result. A bare shape stands for one with no more to say."""

    shape: Shape
    dtype: DType | None = None  # by default that of the operands. Extras stay in the dtype that they were computed in
    order: Order | None = None  # of the dimensions in memory. By default, that of the primitive's family


class _Unknown(enum.Enum):
    DEPENDS_ON_VALUES = enum.auto()


DEPENDS_ON_VALUES: _Unknown = _Unknown.DEPENDS_ON_VALUES  # a result rule for an op such as nonzero


class Primitive(Operation):
    """An op that calls ``forward(backend, *arrays, **options)``. Its operands are tensors or ``None``.

    A *rule* is a function whose parameters name what it needs: operands, options, or ``operands`` for all of them.
    It gets a tensor's description, and never its values.

    Args:
        results: The result rule. It returns a shape or a ``Result``; with extras, a list of them, or of None for one
            that is absent. A plan depends on the options that it names, and the others may change with every call.
        flops: A rule that counts the multiplications and additions of a product. It may also name ``result``.
        batching, tangent: Its rules for ``vmap`` and forward mode, as a rule from ``families``. With no tangent rule,
            forward mode derives one from the gradient rules.
        kinds: The dtypes that it takes, as letters for bool, unsigned, integer, float and complex.
        promotes: Operands of different dtypes are promoted, and not refused. Either way ``forward`` gets one dtype.
        floats: Bool and integer operands become the default float.
        widens: "b" computes bools as uint8, and "f" half precision as float32. The result is converted back.
        tensors: Options that are tensors or tuples of them, such as indices. They keep their dtype.
        extras: Names for further results of ``forward``, which have no gradient.
        channels_last: As in PyTorch, a channels-last operand makes the result channels-last.
        mixes: Beside a first operand in half precision, the others may be float32.
        kernel: The kernel that does the arithmetic, if that is not ``forward``. Some backends give it half precision.
        heavy: It can be much work although its tensors are small, so a backend always offers it its tuned kernels.
        draws: It makes random numbers.
        key: Tells what a plan depends on among the options, where that is less than all that the rules name.
    """

    __slots__ = ("__call__",)  # each has a function of its own, from ``templates``

    def __init__(
        self,
        forward: Callable[..., Any],
        name: str | None = None,
        *,
        results: Callable[..., Any] | _Unknown | None,
        flops: Callable[..., int] | None = None,
        batching: families.Rule | None = None,
        tangent: families.Rule | None = None,
        kinds: str = "buifc",
        promotes: bool = False,
        floats: bool = False,
        widens: str = "bf",
        tensors: tuple[str, ...] = (),
        extras: tuple[str, ...] = (),
        channels_last: bool = False,
        mixes: bool = False,
        kernel: str | None = None,
        heavy: bool = False,
        draws: bool = False,
        key: Callable[[Options], Any] | None = None,
    ) -> None:
        super().__init__(name or forward.__name__.strip("_"), tensors, batching, draws)
        self.forward, self.kernel_name = forward, kernel or forward.__name__
        self.kinds, self.promotes, self.floats, self.mixes = kinds, promotes, floats, mixes
        self.extras, self.channels_last, self.heavy = extras, channels_last, heavy
        self.widened = {_dtypes.bool_: _dtypes.uint8} if "b" in widens else {}
        self.widened |= dict.fromkeys(_dtypes.HALF_PRECISION + _dtypes.FLOAT8, _dtypes.float32) if "f" in widens else {}
        self.recorder: Gradients | None = None
        self.result_rule: Any = results
        self.flop_rule, self.tangent_rule = flops, tangent
        self.operand_names, self.option_names = _parameters(forward)
        named = [name for rule in (results, flops) if callable(rule) for name in parameter_names(rule)]
        self.deciding = [name for name in named if name not in (*self.operand_names, *tensors, "operands", "result")]
        self.key_of: Callable[[Options], Any] | None = None  # what a plan depends on among the options
        if tensors or self.deciding or key:
            self.key_of = key or (self._key_with_tensors if tensors else itemgetter(*self.deciding))
        self.__call__ = self._call_function()  # type: ignore[method-assign]

    def _call_function(self) -> Callable[..., Any]:
        return templates.call_maker(len(self.operand_names), self.key_of is not None)(self)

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
        self.recorder = Gradients(self, rules, is_joint=False)

    def gradient(self, rule: Callable[..., Any]) -> None:
        """Give one rule that returns the gradients of all operands. It may also ask for their ``shapes``."""
        self.recorder = Gradients(self, [rule], is_joint=True)

    def _key_with_tensors(self, options: Options) -> Any:
        key = []
        for name in self.deciding:
            key.append(options[name])
        for name in self.tensors:
            value = options[name]
            if type(value) is tuple:
                for x in value:
                    key.append(x._description)
            else:
                key.append(value._description)
        return tuple(key)

    def new_plan(self, key: tuple[Any, ...], operands: Operands, options: Options) -> Plan:
        plan = self.plan(operands, options)
        return remember(PLANS, key, plan) if len(key) <= _MOST_KEY_PARTS else plan

    def plan_for(self, operands: Operands, options: Options) -> tuple[Plan, Operands]:
        """The plan that a call uses, and the operands that it is run with."""
        described = [x._description if isinstance(x, Tensor) else type(x) for x in operands]
        key = self, get_backend(), *described, *([self.key_of(options)] if self.key_of else [])
        return PLANS.get(key) or self.new_plan(key, operands, options), operands

    def finish(self, state: ThreadState, results: list[Any], operands: Operands, options: Options) -> Any:
        """Record the op, and return what its caller gets."""
        if state.recording and self.recorder is not None:
            for x in operands:
                if isinstance(x, Tensor) and (x._node is not None or x._view is not None):
                    self.recorder.record(results[0], operands, options | dict(zip(self.extras, results[1:])))
                    break
        return tuple(results) if self.extras else results[0]

    # Planning, which reads no values and raises the op's errors

    def plan(self, operands: Operands, options: Options) -> Plan:
        tensors = [x._description for x in self.inputs(operands, options) if isinstance(x, Tensor)]
        for each in tensors:
            if each.format is not None:
                return Handover(self, each.format)
        return self._converting(operands, tensors) or self._launch(operands, options, tensors)

    def _converting(self, operands: Operands, tensors: list[Description]) -> Plan | None:
        for position, x in enumerate(operands):
            if not isinstance(x, Tensor) and (x is not None or not position):
                raise TypeError(f"{self.name}: needs a Tensor, got {type(x).__name__}")
        if tensors and not tensors[0].backend._has_values and any(map(_is_cpu_index, tensors)):
            return Conversion(self, functools.partial(mapped, _index_on_meta))
        return None

    def _launch(self, operands: Operands, options: Options, tensors: list[Description]) -> Plan:
        backend = self._backend_for(tensors, options)
        dtype = self._common_dtype(operands, options)
        if self.floats and not dtype._differentiable:
            dtype = _dtypes.get_default_dtype()
        check_kind(self.name, dtype, self.kinds)
        if self.result_rule is DEPENDS_ON_VALUES:
            if not backend._has_values:
                raise NoValuesError(f"{self.name}: the result's shape depends on values, and a meta tensor has none")
            return Launch(self, backend, operands, options, dtype, None, math.inf)
        results = self._described_results(backend, dtype, operands, options, tensors)
        if not backend._has_values:
            return WithoutValues(self, results)
        work = max([each.numel for each in (*tensors, *results) if each is not None])
        work = max(work, self.count_flops(operands, options, results[0]) // _FLOPS_PER_ELEMENT)
        return Launch(self, backend, operands, options, dtype, results, math.inf if self.heavy else work)

    def _backend_for(self, tensors: list[Description], options: Options) -> Backend:
        backend = for_data(tensors[0].backend) if tensors else for_device(None)
        for each in tensors:
            if each.backend.device is not backend.device:
                raise RuntimeError(
                    f"{self.name}: expected all tensors to be on the same device, but found {backend.device} and "
                    f"{each.backend.device}. Move one with .to(other.device)."
                )
        return backend

    def _common_dtype(self, operands: Operands, options: Options) -> DType:
        dtype = operands[0]._dtype
        for x in operands:
            if x is not None and x._dtype is not dtype and not (self.mixes and x._dtype is self.widened.get(dtype)):
                if not self.promotes:
                    raise RuntimeError(f"{self.name}: needs tensors of the same dtype, but got {dtype} and {x._dtype}")
                dtype = _dtypes.promote_types(dtype, x._dtype)
        return dtype

    def _say(self, dtype: DType, operands: Operands, options: Options, tensors: list[Description]) -> Any:
        return self.apply_rule(self.result_rule, operands, options)

    def _described_results(
        self, backend: Backend, dtype: DType, operands: Operands, options: Options, tensors: list[Description]
    ) -> list[Description | None]:
        said = self._say(dtype, operands, options, tensors)
        results: list[Description | None] = []
        for each in said if self.extras else [said]:
            if each is None:
                results.append(None)
                continue
            shape, own_dtype, order = each if type(each) is Result else Result(each)
            own_dtype = own_dtype or (self.widened.get(dtype, dtype) if results else dtype)
            backend._native_dtype(own_dtype)
            is_laid_out = backend._strided or not backend._has_values
            order = order or self._family_order(len(shape), tensors) if is_laid_out else None
            results.append(describe(tuple(shape), own_dtype, backend, _shapes.dense_strides(tuple(shape), order)))
        return results

    def _family_order(self, ndim: int, tensors: list[Description]) -> Order | None:
        """The layout that PyTorch would give a result. None is row-major."""
        if self.channels_last and ndim > 3:
            order = _shapes.channels_last_order(ndim)
            return order if any(each.dense_order == order for each in tensors) else None
        return None

    def apply_rule(self, rule: Callable[..., Any], operands: Operands, options: Options, result: Any = None) -> Any:
        """Call a rule with what its parameters name, and descriptions in place of tensors."""
        offered = {**options, **dict(zip(self.operand_names, operands)), "operands": operands, "result": result}
        return rule(*[_without_values(offered.get(name)) for name in parameter_names(rule)])

    def count_flops(self, operands: Operands, options: Options, result: Any) -> int:
        return 0 if self.flop_rule is None else self.apply_rule(self.flop_rule, operands, options, result)


def _is_cpu_index(x: Description) -> bool:
    """As in PyTorch, such a tensor may index one on the meta device."""
    return x.dtype._is_integer and x.backend.device is CPU


def _index_on_meta(x: Any) -> Any:
    return x.to("meta") if isinstance(x, Tensor) and _is_cpu_index(x._description) else x


def _parameters(forward: Callable[..., Any]) -> tuple[list[str], list[str]]:
    """The names of its operands, and of the options that it takes. Any others are for the gradient rules."""
    if formula := getattr(forward, "formula", None):
        return list(formula.operands), list(formula.options)
    code = inspect.unwrap(forward).__code__
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return list(names[1 : code.co_argcount]), list(names[code.co_argcount :])


def _without_values(value: Any) -> Any:
    if type(value) is tuple:
        return tuple([x._description if isinstance(x, Tensor) else x for x in value])
    return value._description if isinstance(value, Tensor) else value


class Pointwise(Primitive):
    """An elementwise op. Its operands broadcast and are promoted, and beside a tensor they may be numbers.

    ``forward`` is the kernel of a formula, which tells the result's dtype too.
    """

    def __init__(self, forward: Callable[..., Any], name: str | None = None, **traits: Any) -> None:
        usual: dict[str, Any] = {"results": None, "batching": families.elementwise, "tangent": families.derivative}
        super().__init__(forward, name, **usual | traits)
        one_pass(self)
        one_pass(self.__call__)

    def _say(self, dtype: DType, operands: Operands, options: Options, tensors: list[Description]) -> Any:
        if self.result_rule is not None:
            return super()._say(dtype, operands, options, tensors)
        shape = _shapes.broadcast(self.name, *[each.shape for each in tensors])
        return Result(shape, _result_dtype(self.forward, self.widened.get(dtype, dtype), dtype))

    def _family_order(self, ndim: int, tensors: list[Description]) -> Order | None:
        if all(each.is_row_major for each in tensors):
            return None
        return _shapes.pointwise_order(ndim, tuple([(each.shape, each.strides) for each in tensors]))

    def _converting(self, operands: Operands, tensors: list[Description]) -> Plan | None:
        for x in operands:
            if not isinstance(x, Tensor) and (len(operands) == 1 or as_number(x) is None):
                wanted = "a Tensor" if len(operands) == 1 else "a Tensor or a number"
                raise TypeError(f"{self.name}: needs {wanted}, got {type(x).__name__}")
        if any(isinstance(x, _host.SCALAR_TYPE) for x in operands):
            return Conversion(self, lambda x: as_number(x) if isinstance(x, _host.SCALAR_TYPE) else x)
        away = [each.backend.device for each in tensors if each.backend.device is not CPU]
        if away and any(map(_stands_for_a_number, operands)):
            return Conversion(self, lambda x: x.to(away[0]) if _stands_for_a_number(x) else x)
        return None

    def _common_dtype(self, operands: Operands, options: Options) -> DType:
        return promoted(operands)


@functools.cache
def _result_dtype(kernel: Any, computed_in: DType, dtype: DType) -> DType:
    kind = kernel.formula.trace(computed_in._kind).kind if hasattr(kernel, "formula") else computed_in._kind
    if kind == computed_in._kind:
        return dtype
    return {"b": _dtypes.bool_, "f": dtype.to_real(), "c": dtype.to_complex()}[kind]


def _stands_for_a_number(x: Tensor | Number) -> bool:
    """As in PyTorch, a 0-d tensor on the CPU may be an operand on any device."""
    return isinstance(x, Tensor) and not x._shape and x._backend.device is CPU


class Creation(Primitive):
    """An op that makes a tensor of nothing. Call it as ``op(backend, shape=..., dtype=..., **options)``."""

    def __init__(self, forward: Callable[..., Any], name: str | None = None, **traits: Any) -> None:
        super().__init__(forward, name, results=lambda shape, dtype: Result(shape, dtype), widens="", **traits)

    def _call_function(self) -> Callable[..., Any]:
        return self._create

    def _create(self, backend: Backend, /, **options: Any) -> Any:
        state = LOCAL.state
        if state.modes:
            return send_to_newest_mode(state, self, (backend,), options)
        plan = PLANS.get((self, backend, options["shape"], options["dtype"])) or self.plan_for((backend,), options)[0]
        return plan.run(state, (), options)

    def plan_for(self, operands: Operands, options: Options) -> tuple[Plan, Operands]:
        key = self, operands[0], options["shape"], options["dtype"]
        return PLANS.get(key) or remember(PLANS, key, self._launch((), options | {"backend": operands[0]}, [])), ()

    def _backend_for(self, tensors: list[Description], options: Options) -> Backend:
        return options["backend"]

    def _common_dtype(self, operands: Operands, options: Options) -> DType:
        options["backend"]._native_dtype(options["dtype"])
        return options["dtype"]
