"""The mode behind forward-mode differentiation, which computes each result's *tangent* along with it.

A tangent is the derivative of a tensor along one chosen direction of the inputs. A tensor with none is a constant.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .._core import engine, writes
from .._core.graph import Port
from .._core.interception import Mode, Operands, Options, pushed, without
from .._core.modes import LOCAL, inference_mode
from .._core.saved import Saved
from .._core.storage import replay
from .._core.tensor import Tensor
from .._dispatch import Primitive, ViewPrimitive
from ..autograd import function as functions

Pull = Callable[[list[Tensor]], Sequence[Any]]  # from the gradients of outputs to those of inputs


class Level(Mode):
    """One direction of differentiation. Tensors hold their tangents weakly by level, so they go when it does."""

    transforms = True

    def tangent_of(self, x: Any) -> Tensor | None:
        if not isinstance(x, Tensor):
            return None
        tangent, view = x._notes.tangents and x._notes.tangents.get(self), x._view
        if isinstance(tangent, Tensor):
            return tangent
        # A view that is older than its base's tangent.
        if view is not None and view.steps is not None and (whole := self.tangent_of(view.base)) is not None:
            with without(self):
                return self.keep(x, replay(view.steps, whole))
        return None

    def keep(self, x: Tensor, tangent: Tensor) -> Tensor:
        notes = x._own_notes()
        if notes.tangents is None:
            notes.tangents = weakref.WeakKeyDictionary()
        notes.tangents[self] = tangent
        return tangent

    def attach(self, x: Tensor, tangent: Tensor, is_spare: bool = False) -> None:
        """Give ``x`` a tangent that is laid out like it, so that each view of the one is a view of the other too."""
        tangent = (tangent.to_dense() if tangent._is_sparse else tangent).to(x._dtype)
        is_alike = tangent._shape == x._shape and tangent._strides() == x._strides()
        self.keep(x, tangent if is_alike and is_spare else tangent.expand(x._shape)._copy_in_order(x._dense_order()))

    def dual(self, primal: Tensor, tangent: Tensor) -> Tensor:
        """A tensor on the memory and the tape of ``primal``, with a tangent."""
        with without(self):
            x = primal.view_as(primal)
            x._view = None
            self.attach(x, tangent.view_as(tangent), is_spare=not tangent._description.repeats_elements)
        return x

    def primal(self, x: Tensor) -> Tensor:
        """The reverse of ``dual``."""
        if self.tangent_of(x) is None:
            return x
        with without(self):
            primal = x.view_as(x)
        primal._view = None
        return primal

    # The mode

    def primitive(self, op: Any, operands: Operands, options: Options) -> Any:
        for x in op.inputs(operands, options):
            if isinstance(x, Tensor) and x._is_sparse:  # its op comes down to ops on its values, which we then see
                with pushed(self):
                    return x._description.format.primitive(op, operands, options)
        tangents = [self.tangent_of(x) for x in operands]
        returned = op(*operands, **options)
        if all(each is None for each in tangents):
            return returned
        if op is writes.COPY or op is writes.PUT:
            self._write(op, operands[0], operands[1], tangents[0], tangents[1], options)
        elif isinstance(op, Primitive):
            result = returned[0] if op.extras else returned
            if op.recorder is not None and result._dtype._differentiable:
                extras = dict(zip(op.extras, returned[1:])) if op.extras else {}
                self._push(op, tangents, result, operands, options, extras)
        elif op.name.endswith("_"):
            raise NotImplementedError(f"{op.name}: forward-mode differentiation cannot follow this write")
        return returned

    def _push(
        self, op: Any, tangents: list[Any], result: Tensor, operands: Operands, options: Options, extras: Options
    ) -> None:
        if isinstance(op, ViewPrimitive):
            self.keep(result, op(*tangents, **options))
            return
        tangent = NotImplemented
        if op.tangent_rule is not None:
            tangent = op.tangent_rule(op, tangents, result, *operands, **options)
        if tangent is NotImplemented:
            offered = options | extras
            (tangent,) = transposed(
                lambda grads: op.recorder.pull_back(grads[0], tangents, operands, offered, result), [result], tangents
            )
        if tangent is not None:
            self.attach(result, tangent, is_spare=tangent._view is None and all(tangent is not x for x in tangents))
            _share_with_saved([result])

    def _write(self, op: Any, target: Tensor, value: Tensor, of_target: Any, of_value: Any, options: Options) -> None:
        if not target._dtype._differentiable or (of_value is None and options["accumulate"]):
            return
        if of_target is None:
            base = writes.base_of(target)
            self.attach(base, base.new_zeros(base._shape), is_spare=True)
            of_target = self.tangent_of(target)
        if of_target is None:
            raise RuntimeError(f"{options['op']}: this view cannot be changed in place in forward mode; clone() it")
        op(of_target, value.new_zeros(()) if of_value is None else of_value, **options)

    def function(self, function: Any, args: Operands, kwargs: Options) -> Any:
        tangents = [self.tangent_of(x) for x in args]
        with without(self):
            returned, ctx = functions.call(function, args, kwargs)
            if any(each is not None for each in tangents):
                outputs = returned if isinstance(returned, tuple) else (returned,)
                find = _by_backward if function.jvp is None else _by_own_rule
                for output, tangent in zip(outputs, find(function, ctx, args, tangents, outputs)):
                    if tangent is not None and isinstance(output, Tensor) and output._dtype._differentiable:
                        self._set_output(output, tangent)
                _share_with_saved(outputs)
        return returned, ctx

    def _set_output(self, output: Tensor, tangent: Tensor) -> None:
        if tangent._shape != output._shape:
            raise RuntimeError(f"jvp: an output of shape {output._shape} got a tangent of shape {tangent._shape}")
        if (old := self.tangent_of(output)) is None:
            self.attach(output, tangent)
        elif old is not tangent:  # an input that was changed in place
            old.copy_(tangent)


def _share_with_saved(outputs: Sequence[Any]) -> None:
    """A node saves its outputs before they have tangents, which a backward pass inside forward mode needs."""
    for x in outputs:
        node = getattr(x, "_node", None)
        owner, index = (node.joint, node.index) if isinstance(node, Port) else (node, 0)
        for each in owner.saved or () if owner is not None else ():
            if type(each) is Saved and each.output == index:
                each.tensor._own_notes().tangents = x._notes.tangents


def transposed(pull: Pull, outputs: Sequence[Tensor], tangents: Sequence[Any]) -> Sequence[Any]:
    """The outputs' tangents, from a gradient rule. That is linear in the gradients, so they are its own gradients."""
    was_recording = LOCAL.state.recording
    with inference_mode(False):
        seeds = [y.new_zeros(y._shape).requires_grad_() for y in outputs]
        parts, directions = [], []
        for part, tangent in zip(pull(seeds), tangents):
            if part is not None and tangent is not None and part.requires_grad:
                parts.append((part.to_dense() if part._is_sparse else part).to(tangent._dtype))
                directions.append(tangent.expand(part._shape))
        return engine.run("jvp", parts, directions, seeds, True, was_recording, False) if parts else [None] * len(seeds)


def _by_own_rule(function: Any, ctx: Any, args: Operands, tangents: list[Any], outputs: Any) -> Sequence[Any]:
    if ctx._materialize:
        tangents = [
            x.new_zeros(x._shape) if tangent is None and isinstance(x, Tensor) and x._dtype._differentiable else tangent
            for x, tangent in zip(args, tangents)
        ]
    ctx._in_jvp = True
    try:
        returned = function.jvp(ctx, *tangents)
    finally:
        ctx._in_jvp = False
    found = returned if isinstance(returned, tuple) else (returned,)
    if len(found) != len(outputs):
        raise RuntimeError(f"{function.__name__}.jvp returned {len(found)} tangents for {len(outputs)} outputs")
    return found


def _by_backward(function: Any, ctx: Any, args: Operands, tangents: list[Any], outputs: Any) -> Sequence[Any]:
    places = [at for at, x in enumerate(outputs) if functions.is_differentiable(x, ctx)]

    def run(seeds: Sequence[Tensor]) -> Sequence[Any]:
        given = dict(zip(places, seeds))
        grads = [given.get(at, x.new_zeros(x._shape) if ctx._materialize else None) if isinstance(x, Tensor) else None
                 for at, x in enumerate(outputs)]  # fmt: skip
        return functions.run_backward(function, ctx, grads)

    def pull(seeds: list[Tensor]) -> Sequence[Any]:
        parts = run(seeds)
        untracked = [
            at for at, (x, t) in enumerate(zip(parts, tangents)) if not (x is None or t is None or x.requires_grad)
        ]
        if untracked and any(run([seed + 1 for seed in seeds])[at].any() for at in untracked):  # it is not just zero
            raise NotImplementedError(
                f"{function.__name__} needs a jvp method for forward mode, since its backward cannot be differentiated"
            )
        return parts

    needed, ctx.needs_input_grad = ctx.needs_input_grad, tuple(each is not None for each in tangents)
    try:
        found = dict(zip(places, transposed(pull, [outputs[at] for at in places], tangents)))
    finally:
        ctx.needs_input_grad = needed
    return [found.get(at) for at in range(len(outputs))]
