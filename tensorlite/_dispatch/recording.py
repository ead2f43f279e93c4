"""Putting an op on the tape, with just what its gradient rules ask for."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from .. import _dtypes
from .._core.graph import LAST_WRITE, Edges, Node, check_savable, next_number
from .._core.modes import INFERENCE_COUNTER, LOCAL
from .._core.tensor import Tensor, wrap
from ..backends._backend import Array

Fetch = Callable[[Sequence[Any], dict[str, Any], Tensor], Any]  # from the operands, the options and the result

_NOTHING = ((), ())
_ARRAY_RULE_DTYPES = (_dtypes.float32, _dtypes.float64)


class Rule:
    """A gradient rule, and how to pick its arguments from what a call has to offer."""

    def __init__(self, function: Callable[..., Any], names: list[str], offered: list[str], tensors: set[str]) -> None:
        self.function = function
        places = [offered.index(name) for name in names]
        first = places[0] if places else 0
        # itemgetter gives a tuple only for two places or more, and a slice does for fewer.
        self.pick = itemgetter(*places) if len(places) > 1 else itemgetter(slice(first, first + len(places)))
        self.tensors_at = [at for at, name in enumerate(names) if name in tensors]
        self.result_at = names.index("result") if "result" in names else None


class Gradients:
    """The rules of one op. ``joint`` says that a single rule gives the gradients of all operands."""

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        functions: Sequence[Any],
        tensor_options: Sequence[str],
        joint: bool,
    ) -> None:
        self.name, self.joint = name.title().replace("_", "") + "Backward0", joint
        parameters = list(inspect.signature(forward).parameters.values())[1:]
        operands = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        wanted = [list(inspect.signature(function).parameters)[1:] for function in functions]
        others = list(dict.fromkeys(name for names in wanted for name in names if name not in operands))
        self.fetchers = [_fetcher(name, operands) for name in reversed(others)]
        tensors = {*operands, *tensor_options, "result"}
        self.rules = [Rule(function, names, others + operands, tensors) for function, names in zip(functions, wanted)]
        self.on_arrays: Sequence[Any] = ()
        self.saves = any(wanted)
        self.on_two_operands = len(self.rules) == 2 and not others

    def record(self, result: Tensor, operands: tuple[Any, ...], options: dict[str, Any]) -> None:
        edges, needed, risky = [], False, False
        for operand in operands:
            edge = None
            if isinstance(operand, Tensor):
                edge = operand._node if operand._view is None else operand._current_node()
                needed = needed or edge is not None
                risky = risky or operand._counter is INFERENCE_COUNTER
            edges.append(edge)
        if not needed or not result._dtype._differentiable:
            return
        offered = operands
        for fetch in self.fetchers:
            offered = (fetch(operands, options, result), *offered)
        node = _new_node(OpNode)  # Node.__init__ is written out here, since this runs for every op
        node.gradients, node.edges, node.hooks, node.saved, node.holds_tensors = self, edges, None, [], False
        node.shape, node.dtype, node.backend = result._shape, result._dtype, result._backend
        node.number = node.saved_at = next_number()
        for rule, edge in zip(self.rules, edges):
            if edge is None and not self.joint:
                node.saved.append(None)
                continue
            node.saved.append(arguments := rule.pick(offered))
            if rule.tensors_at:
                node.holds_tensors = True
                if risky or options:
                    check_savable(*_tensors(rule, arguments))
        result._node = node

    def record_two(self, result: Tensor, a: Any, b: Any) -> None:
        """``record``, unrolled for the commonest op: one of two operands, whose rules need nothing else."""
        first = second = None
        usual = self.on_two_operands
        if isinstance(a, Tensor):
            first = a._node if a._view is None else a._current_node()
            usual = usual and a._counter is not INFERENCE_COUNTER
        if isinstance(b, Tensor):
            second = b._node if b._view is None else b._current_node()
            usual = usual and b._counter is not INFERENCE_COUNTER
        if not usual:
            self.record(result, (a, b), {})
        elif (first or second) and result._dtype._differentiable:
            of_a, of_b = self.rules
            result._node = node = _new_node(OpNode)
            node.gradients, node.edges, node.hooks = self, (first, second), None
            node.shape, node.dtype, node.backend = result._shape, result._dtype, result._backend
            node.number = node.saved_at = next_number()
            operands = a, b
            node.saved = [first and of_a.pick(operands), second and of_b.pick(operands)] if self.saves else _NOTHING
            node.holds_tensors = (first and of_a.tensors_at) or (second and of_b.tensors_at)


def _fetcher(name: str, operands: list[str]) -> Fetch:
    if name == "result":  # without its node, or the two would keep each other alive
        return lambda operands, options, result: result._reader()
    if name == "shapes":
        return lambda operands, options, result: [operand._shape for operand in operands]
    if name.removesuffix("_shape") in operands:
        position = operands.index(name.removesuffix("_shape"))
        return lambda operands, options, result: operands[position]._shape
    return lambda operands, options, result: options[name]


def _tensors(rule: Rule, arguments: Sequence[Any]) -> list[Tensor]:
    found = [arguments[at] for at in rule.tensors_at]
    return [x for each in found for x in (each if type(each) is tuple else (each,)) if isinstance(x, Tensor)]


class OpNode(Node):
    __slots__ = ("gradients", "holds_tensors")
    gradients: Gradients
    holds_tensors: Any  # by its truth
    returns_new_tensors = True

    def backward(self, grad: Tensor, edges: Edges) -> Sequence[Any]:
        if self.saved is None:
            raise self.freed()
        parts: list[Any] = []
        joint = self.gradients.joint
        for rule, arguments, edge in zip(self.gradients.rules, self.saved, edges):
            if edge is None and not joint:
                parts.append(None)
            elif not arguments:
                parts.append(rule.function(grad))
            else:
                for at in rule.tensors_at if LAST_WRITE[0] > self.saved_at else ():
                    if type(value := arguments[at]) is tuple:
                        self.check_unchanged(*value)
                    elif isinstance(value, Tensor) and value._counter is not None:
                        self.check_unchanged(value)
                if rule.result_at is not None and LOCAL.state.recording:
                    arguments = list(arguments)
                    arguments[rule.result_at] = self.as_output(arguments[rule.result_at], 0)
                parts.append(rule.function(grad, *arguments))
        return parts[0] if joint else parts

    def backward_on_arrays(self, grad: Array, waiting: dict[Node, Array], odd: list[Any]) -> bool:
        rules, backend, saved = self.gradients.on_arrays, self.backend, self.saved
        if not rules or grad.size >= backend._tuned_from or saved is None or self.dtype not in _ARRAY_RULE_DTYPES:
            return False
        if self.holds_tensors and LAST_WRITE[0] > self.saved_at:
            self.check_unchanged(*[x for arguments in saved for x in arguments or () if isinstance(x, Tensor)])
        for rule, arguments, edge in zip(rules, saved, self.edges):
            if edge is None:
                continue
            if not arguments:
                part = grad if rule is None else rule(backend, grad)
            else:
                (x,) = arguments
                part = rule(backend, grad, x._read() if isinstance(x, Tensor) else x)
            if part.shape != edge.shape or part.dtype is not grad.dtype or edge.dtype is not self.dtype:
                odd.append((edge, wrap(part, backend)))
            else:
                waiting[edge] = waiting[edge] + part if edge in waiting else part
        return True

    def release(self) -> None:
        if self.holds_tensors:
            self.saved = None

    def follow_result(self, home: Tensor) -> None:
        saved = [(rule, arguments) for rule, arguments in zip(self.gradients.rules, self.saved) if arguments]
        if any(x._counter is home._counter for each in saved for x in _tensors(*each)):
            return  # the write also hit a saved operand, and backward must say so
        for rule, arguments in saved:
            if rule.result_at is not None:
                arguments[rule.result_at]._take_memory(home._reader())
                arguments[rule.result_at]._counter, self.saved_at = home._counter, next_number()

    def name(self) -> str:
        return self.gradients.name


_new_node = OpNode.__new__
