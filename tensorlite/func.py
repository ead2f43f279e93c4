"""Transforms of functions whose arguments and results are tensors, nested in tuples, lists and dicts.

They are built on ``autograd.grad``, and compose. ``vmap`` is a loop, so it gives PyTorch's values and no speed.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ._api import stack
from ._core.engine import _ancestors
from ._core.generator import default_states, default_states_kept
from ._core.graph import Leaf
from ._core.modes import enable_grad, is_grad_enabled
from ._core.nested import leaves, mapped
from ._core.tensor import Tensor
from .autograd.functional import _Call
from .nn import Module

__all__ = [
    "functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "stack_module_state", "vjp",
    "vmap",
]  # fmt: skip

Func = Callable[..., Any]
Argnums = int | tuple[int, ...]

_SPENT: weakref.WeakSet[Leaf] = weakref.WeakSet()  # the leaves that transforms made for calls which have returned


def _flat(value: Any) -> tuple[Any, ...]:
    return tuple(leaf for _, leaf in leaves(value))


def _like(model: Any, values: Sequence[Any]) -> Any:
    remaining = iter(values)
    return mapped(lambda _: next(remaining), model)


class _Linearized:
    """One recorded call of ``func(*primals)``."""

    def __init__(self, op: str, func: Func, primals: tuple[Any, ...], has_aux: bool) -> None:
        self.op, self.primals, self.aux, self.records = op, primals, (), is_grad_enabled()

        def flat_func(*xs: Tensor) -> tuple[Tensor, ...]:
            self.output = func(*_like(primals, xs))
            if has_aux:
                if not (isinstance(self.output, tuple) and len(self.output) == 2):
                    raise RuntimeError(f"{op}: with has_aux=True, the function must return (output, aux)")
                self.output, self.aux = self.output[0], self.output[1:]
            return _flat(self.output)

        with enable_grad():
            self.call = _Call(op, flat_func, _flat(primals), self.records, strict=False)
        self.call.tracks_zeros = False
        _SPENT.update(x._node for x in self.call.xs if type(x._node) is Leaf)

    def released(self, value: Any) -> Any:
        """A result stays on the tape only if it depends on something outside this call, as an outer transform does."""
        roots = [node for x in _flat(value) if isinstance(x, Tensor) and (node := x._current_node())]
        if self.records and any(type(node) is Leaf and node not in _SPENT for node in _ancestors(roots, 0)):
            return value
        return mapped(lambda x: x.detach() if isinstance(x, Tensor) else x, value)

    def vector(self, given: Any, model: Any) -> tuple[Tensor, ...]:
        """``given`` in the order of ``model``, whose dicts may have their keys in another."""
        by_path, paths = dict(leaves(given)), [path for path, _ in leaves(model)]
        if by_path.keys() != set(paths):
            raise RuntimeError(f"{self.op}: the vector must nest as {paths}, got {list(by_path)}")
        return self.call.vector(tuple(by_path[path] for path in paths), _flat(model))

    def pull(self, cotangents: Any) -> Any:
        seeds = self.vector(cotangents, self.output)
        return _like(self.primals, self.call.pull(self.call.ys, self.call.xs, seeds, is_grad_enabled()))


def _linearized_at(
    op: str, func: Func, argnums: Argnums, has_aux: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Linearized:
    """Its one primal is the chosen argument, or a tuple of them."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise RuntimeError(f"{op}: got argnums={argnums}, but only {len(args)} positional arguments")
    if len({number % len(args) for number in numbers}) < len(numbers):
        raise RuntimeError(f"{op}: argnums must name each argument once, got {argnums}")

    def of_chosen(chosen: Any) -> Any:
        given = list(args)
        for number, value in zip(numbers, chosen if isinstance(argnums, tuple) else (chosen,)):
            given[number] = value
        return func(*given, **kwargs)

    chosen = tuple(args[number] for number in argnums) if isinstance(argnums, tuple) else args[argnums]
    return _Linearized(op, of_chosen, (chosen,), has_aux)


def vjp(func: Func, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return ``func(*primals)``, and a function from cotangents of that to those of the primals."""
    at = _Linearized("vjp", func, primals, has_aux)

    def pull(cotangents: Any) -> Any:
        pulled = at.pull(cotangents)
        return pulled if any(x.requires_grad for x in _flat(cotangents)) else at.released(pulled)

    return at.released(at.output), pull, *at.released(at.aux)


def jvp(func: Func, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> tuple[Any, ...]:
    """Return ``func(*primals)``, and its Jacobian times ``tangents``.

    It takes two backward passes, so what ``func`` computes under ``no_grad`` counts as a constant.
    """
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: primals must be a tuple, got {type(primals).__name__}")
    at = _Linearized("jvp", func, primals, has_aux)
    if strict and not all(y.requires_grad for y in at.call.ys):
        raise RuntimeError("jvp: an output of the function is independent of the inputs (strict=True)")
    with enable_grad():
        pushed = at.call.push(at.call.ys, at.vector(tangents, primals))
    return at.released((at.output, _like(at.output, pushed), *at.aux))


def grad_and_value(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """Like :func:`grad`, but the new function returns the gradient and what ``func`` does."""

    @functools.wraps(func)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        at = _linearized_at("grad", func, argnums, has_aux, args, kwargs)
        if not isinstance(at.output, Tensor) or at.output.ndim:
            raise RuntimeError("grad: the function must return a tensor with no dimensions. Use jacrev or vjp.")
        (gradient,) = at.pull(at.output.new_ones(()))
        return at.released(gradient), at.released((at.output, *at.aux) if has_aux else at.output)

    return differentiated


def grad(func: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """Return a function that gives the gradient of ``func`` for the arguments at ``argnums``.

    With ``has_aux``, ``func`` returns a scalar and something more, which comes back beside the gradient.
    """

    @functools.wraps(func)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradient, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated


def jacrev(func: Func, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None) -> Func:
    """Return a function that gives the Jacobian of ``func``, row by row. ``chunk_size`` is only a hint."""

    @functools.wraps(func)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        at = _linearized_at("jacobian", func, argnums, has_aux, args, kwargs)
        if any(x.is_complex() for x in (*at.call.xs, *at.call.ys)):
            raise RuntimeError("jacobian: needs real inputs and outputs")
        jacobian = at.released(_like(at.output, [_like(at.primals[0], at.call.rows(y)) for y in at.call.ys]))
        return (jacobian, *at.released(at.aux)) if has_aux else jacobian

    return differentiated


def jacfwd(func: Func, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error") -> Func:
    """The same as :func:`jacrev`. The function runs once, so all columns see the same random draws."""
    if randomness == "different":
        raise NotImplementedError("jacfwd: randomness='different' is not supported")
    return jacrev(func, argnums, has_aux=has_aux)


def hessian(func: Func, argnums: Argnums = 0) -> Func:
    """Return a function that gives the Jacobian of the Jacobian of ``func``."""
    return jacrev(jacrev(func, argnums), argnums)


def _spread(what: str, dims: Any, value: Any) -> list[int | None]:
    """A dimension for each leaf of ``value``. One in ``dims`` stands for everything below its place."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(_flat(value))
    if isinstance(dims, Mapping) and isinstance(value, Mapping) and dims.keys() == value.keys():
        return [dim for key in value for dim in _spread(what, dims[key], value[key])]
    if isinstance(dims, tuple | list) and isinstance(value, tuple | list) and len(dims) == len(value):
        return [dim for pair in zip(dims, value) for dim in _spread(what, *pair)]
    raise ValueError(f"vmap: {what} must nest as the values do, got {dims!r}")


def vmap(
    func: Func, in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error", *, chunk_size: int | None = None
) -> Func:
    """Return a function that calls ``func`` on each slice along ``in_dims``, and stacks the results on ``out_dims``.

    ``randomness`` says whether slices get the ``"same"`` draws from the default generators, or ``"different"`` ones.
    """
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(f"vmap: randomness must be 'error', 'same' or 'different', got {randomness!r}")

    @functools.wraps(func)
    def looped(*args: Any, **kwargs: Any) -> Any:
        values, dims = _flat(args), _spread("in_dims", in_dims, args)
        if not all(dim is None or (isinstance(x, Tensor) and -x.ndim <= dim < x.ndim) for x, dim in zip(values, dims)):
            raise ValueError(f"vmap: in_dims={in_dims!r} names a dimension that an argument does not have")
        slices = {at: values[at].unbind(dim) for at, dim in enumerate(dims) if dim is not None}
        if len(sizes := {len(each) for each in slices.values()}) != 1 or 0 in sizes:
            raise ValueError(f"vmap: the mapped dimensions must have one size, above zero, got {sorted(sizes)}")
        states, outputs, count = default_states(), [], sizes.pop()
        for row in range(count):
            given = _like(args, [slices[at][row] if at in slices else x for at, x in enumerate(values)])
            with default_states_kept() if randomness == "same" and row < count - 1 else contextlib.nullcontext():
                outputs.append(func(*given, **kwargs))
        if randomness == "error" and states != default_states():
            raise RuntimeError("vmap: the function draws random numbers. Pass randomness='same' or 'different'.")
        single = isinstance(outputs[0], Tensor) and isinstance(out_dims, tuple)
        places = _spread("out_dims", out_dims, (outputs[0],) if single else outputs[0])
        return _like(outputs[0], list(map(_joined, zip(*map(_flat, outputs)), places)))

    return looped


def _joined(parts: tuple[Any, ...], dim: int | None) -> Any:
    if dim is None and isinstance(parts[0], Tensor) and not all(x is parts[0] or x.equal(parts[0]) for x in parts):
        raise ValueError("vmap: an output whose out_dims is None must not depend on the mapped dimension")
    if dim is not None and not isinstance(parts[0], Tensor):
        raise ValueError(f"vmap: the function must return tensors, got {type(parts[0]).__name__}")
    return parts[0] if dim is None else stack(parts, dim)


@contextlib.contextmanager
def _swapped(module: Module, name: str, value: Tensor) -> Iterator[Callable[[], Tensor]]:
    """Yields a function that reads what stands at ``name`` by then."""
    path, _, attribute = name.rpartition(".")
    owner = module.get_submodule(path)
    tables: list[dict[str, Any]] = [owner._parameters, owner._buffers]
    members = next((table for table in tables if attribute in table), vars(owner))
    before = {attribute: members[attribute]} if attribute in members else {}
    members[attribute] = value
    try:
        yield lambda: members[attribute]
    finally:
        members.update(before) if before else members.pop(attribute)


def functional_call(
    module: Module, parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]], args: Any = None,
    kwargs: dict[str, Any] | None = None, *, tie_weights: bool = True, strict: bool = False,
) -> Any:  # fmt: skip
    """Call ``module`` with other tensors in place of the named parameters and buffers.

    With ``tie_weights``, one name stands for all names of a shared tensor. With ``strict``, every name must be given.
    If the module assigns a new tensor to a name, a single dict gets that tensor.
    """
    dicts = parameter_and_buffer_dicts
    pairs = [pair for each in ([dicts] if isinstance(dicts, Mapping) else dicts) for pair in each.items()]
    if len(given := dict(pairs)) < len(pairs):
        raise ValueError("functional_call: a name appears in more than one dictionary")
    own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    if tie_weights:
        by_tensor = {id(own[name]): value for name, value in given.items() if name in own}
        if any(by_tensor[id(own[name])] is not value for name, value in given.items() if name in own):
            raise ValueError("functional_call: tied weights were given different values. Pass tie_weights=False.")
        given |= {name: by_tensor[id(x)] for name, x in own.items() if id(x) in by_tensor}
    if strict and given.keys() != own.keys():
        raise RuntimeError(f"functional_call: these names are missing or unexpected: {sorted(given.keys() ^ own)}")
    with contextlib.ExitStack() as swaps:
        current = {name: swaps.enter_context(_swapped(module, name, value)) for name, value in given.items()}
        output = module(*(args if isinstance(args, tuple) else () if args is None else (args,)), **kwargs or {})
        if isinstance(dicts, dict):
            dicts.update({name: current[name]() for name in dicts})
        return output


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the parameters and the buffers of like models, stacked by name, for ``vmap`` of ``functional_call``."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: needs at least one model, and all of one class and in one mode")

    def stacked(members: list[dict[str, Any]]) -> dict[str, Tensor]:
        return {
            name: stack([each[name].detach() for each in members]).requires_grad_(x.requires_grad)
            for name, x in members[0].items()
        }

    parameters, buffers = [dict(x.named_parameters()) for x in models], [dict(x.named_buffers()) for x in models]
    return stacked(parameters), stacked(buffers)
