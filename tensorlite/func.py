"""Transforms of functions whose arguments and results are tensors, nested in tuples, lists and dicts.

They compose in any order.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ._api import arange, stack
from ._core.engine import _ancestors
from ._core.graph import Leaf
from ._core.interception import pushed, transforms
from ._core.modes import enable_grad, is_grad_enabled
from ._core.nested import leaves, mapped
from ._core.tensor import Tensor
from ._transforms.batched import layers
from ._transforms.mapping import map_samples
from ._transforms.tangents import Level
from .autograd.functional import _Call, unit
from .nn import Module
from .nn.utils import stateless
from .sparse._tensor import build, values_at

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


def _in_order_of(op: str, model: Any, given: Any) -> tuple[Any, ...]:
    """The leaves of ``given`` in the order of ``model``, whose dicts may have their keys in another."""
    by_path, paths = dict(leaves(given)), [path for path, _ in leaves(model)]
    if by_path.keys() != set(paths):
        raise RuntimeError(f"{op}: the vector must nest as {paths}, got {list(by_path)}")
    return tuple(by_path[path] for path in paths)


def _tangents_of(x: Tensor) -> list[tuple[Level, Tensor]]:
    levels = [mode for mode in transforms() if isinstance(mode, Level)]
    return [(level, tangent) for level in levels if (tangent := level.tangent_of(x)) is not None]


def _nodes_within(x: Tensor) -> Iterator[Any]:
    """The node of ``x``, and those of the samples and the tangents that outer transforms have put in it."""
    for layer in layers(x):
        yield from filter(None, [layer._current_node()])
        for _, tangent in _tangents_of(layer):
            yield from _nodes_within(tangent)


def _without_history(x: Tensor) -> Tensor:
    if x._is_sparse or not transforms():
        return x._off_the_tape()
    result = x.detach() if len(layers(x)) == 1 else x._notes.batch.batched(_without_history(x._notes.stacked))
    for level, tangent in _tangents_of(x):
        level.keep(result, _without_history(tangent))
    return result


def _split_aux(op: str, returned: Any, has_aux: bool) -> tuple[Any, tuple[Any, ...]]:
    if has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
        raise RuntimeError(f"{op}: with has_aux=True, the function must return (output, aux)")
    return (returned[0], returned[1:]) if has_aux else (returned, ())


class _Linearized:
    """One recorded call of ``func(*primals)``."""

    def __init__(self, op: str, func: Func, primals: tuple[Any, ...], has_aux: bool) -> None:
        self.op, self.primals, self.records = op, primals, is_grad_enabled()

        def flat_func(*xs: Tensor) -> tuple[Tensor, ...]:
            self.output, self.aux = _split_aux(op, func(*_like(primals, xs)), has_aux)
            return _flat(self.output)

        with enable_grad():
            self.call = _Call(op, flat_func, _flat(primals), self.records, strict=False)
        self.call.tracks_zeros = False
        _SPENT.update(x._node for x in self.call.xs if type(x._node) is Leaf)

    def released(self, value: Any) -> Any:
        """A result stays on the tape only if it depends on something outside this call, as an outer transform does."""
        roots = [node for x in _flat(value) if isinstance(x, Tensor) for node in _nodes_within(x)]
        if self.records and any(type(node) is Leaf and node not in _SPENT for node in _ancestors(roots, 0)):
            return value
        return mapped(lambda x: _without_history(x) if isinstance(x, Tensor) else x, value)

    def vector(self, given: Any, model: Any) -> tuple[Tensor, ...]:
        return self.call.vector(_in_order_of(self.op, model, given), _flat(model))

    def pull(self, cotangents: Any) -> Any:
        seeds = self.vector(cotangents, self.output)
        return _like(self.primals, self.call.pull(self.call.ys, self.call.xs, seeds, is_grad_enabled()))


def _chosen(op: str, func: Func, argnums: Argnums, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Func, Any]:
    """``func`` as a function of just the argument at ``argnums``, or of a tuple of them; and that argument."""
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

    return of_chosen, tuple(args[number] for number in argnums) if isinstance(argnums, tuple) else args[argnums]


def _linearized_at(
    op: str, func: Func, argnums: Argnums, has_aux: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Linearized:
    of_chosen, chosen = _chosen(op, func, argnums, args, kwargs)
    return _Linearized(op, of_chosen, (chosen,), has_aux)


def vjp(func: Func, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return ``func(*primals)``, and a function from cotangents of that to those of the primals."""
    at = _Linearized("vjp", func, primals, has_aux)

    def pull(cotangents: Any) -> Any:
        pulled = at.pull(cotangents)
        return pulled if any(x.requires_grad for x in _flat(cotangents)) else at.released(pulled)

    return at.released(at.output), pull, *at.released(at.aux)


def jvp(func: Func, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> tuple[Any, ...]:
    """Return ``func(*primals)``, and its Jacobian times ``tangents``, from one pass in forward mode."""
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: primals must be a tuple, got {type(primals).__name__}")
    level = Level()
    duals = [_dual(level, *pair) for pair in zip(_flat(primals), _in_order_of("jvp", primals, tangents))]
    with pushed(level):
        output, aux = _split_aux("jvp", func(*_like(primals, duals)), has_aux)
    results, pushed_on = zip(*[_unpacked(level, y, strict) for y in _flat(output)])
    return _like(output, results), _like(output, pushed_on), *aux


def _dual(level: Level, x: Any, tangent: Any) -> Tensor:
    if not (isinstance(x, Tensor) and isinstance(tangent, Tensor)):
        raise RuntimeError(
            f"jvp: needs tensors, got a {type(x).__name__} and a {type(tangent).__name__} as its tangent"
        )
    if not x._dtype._differentiable:
        raise ValueError(f"jvp: the primals must be floating point or complex, got {x._dtype}")
    if x._shape != tangent._shape:
        raise RuntimeError(f"jvp: a primal of shape {x._shape} needs a tangent of that shape, got {tangent._shape}")
    if not x._is_sparse:
        return level.dual(x, tangent.to_dense())
    pattern, values = x._entries()  # type: ignore[attr-defined]
    with pushed(level):
        return build(pattern, level.dual(values, values_at(tangent, pattern)), x.layout)


def _unpacked(level: Level, y: Any, strict: bool) -> tuple[Tensor, Tensor]:
    if not isinstance(y, Tensor):
        raise RuntimeError(f"jvp: the function must return tensors, got {type(y).__name__}")
    if y._is_sparse:
        with pushed(level):
            pattern, values = y._entries()  # type: ignore[attr-defined]
        return y, build(pattern, _unpacked(level, values, strict)[1], y.layout)
    tangent = level.tangent_of(y)
    if tangent is None and strict:
        raise RuntimeError("jvp: an output of the function is independent of the inputs (strict=True)")
    return y, y.new_zeros(y._shape) if tangent is None else tangent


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
    """Return a function that gives the Jacobian of ``func``, from one backward pass for ``chunk_size`` rows or all."""
    _check_chunk_size("jacrev", chunk_size)

    @functools.wraps(func)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        at = _linearized_at("jacrev", func, argnums, has_aux, args, kwargs)
        _check_real("jacrev", (*at.call.xs, *at.call.ys))
        blocks = [_like(at.primals[0], at.call.rows(y, True, chunk_size)) for y in at.call.ys]
        jacobian = at.released(_like(at.output, blocks))
        return (jacobian, *at.released(at.aux)) if has_aux else jacobian

    return differentiated


def jacfwd(func: Func, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error") -> Func:
    """Like :func:`jacrev`, in one pass of forward mode, which suits few inputs. ``randomness`` is that of ``vmap``."""
    _check_randomness("jacfwd", randomness)

    @functools.wraps(func)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        of_chosen, chosen = _chosen("jacfwd", func, argnums, args, kwargs)
        xs = _flat(chosen)
        seen: list[Any] = []
        _check_real("jacfwd", xs)
        starts = list(itertools.accumulate((x.numel() for x in xs), initial=0))

        def column(place: Tensor) -> tuple[Any, ...]:
            direction = _like(chosen, [unit(place - start if start else place, x) for x, start in zip(xs, starts)])
            output, pushed_on, *aux = jvp(of_chosen, (chosen,), (direction,), has_aux=has_aux)
            _check_real("jacfwd", _flat(output))
            seen[:] = output, aux
            return *_flat(pushed_on), *[x for x in _flat(aux) if isinstance(x, Tensor)]

        places = arange(max(starts[-1], 1), device=xs[0].device)
        stacks, (output, aux) = iter(map_samples(column, [places], [0], randomness=randomness)), seen

        def blocks(columns: Tensor) -> Any:
            parts = (columns[start:stop].movedim(0, -1) for start, stop in itertools.pairwise(starts))
            return _like(chosen, [part.reshape(part._shape[:-1] + x._shape).contiguous() for part, x in zip(parts, xs)])

        jacobian = mapped(lambda _: blocks(next(stacks)), output)
        aux = mapped(lambda x: next(stacks)[0] if isinstance(x, Tensor) else x, aux)
        return (jacobian, *aux) if has_aux else jacobian

    return differentiated


def hessian(func: Func, argnums: Argnums = 0) -> Func:
    """Return a function that gives the Jacobian of the Jacobian of ``func``."""
    return jacfwd(jacrev(func, argnums), argnums, randomness="same")


def _check_real(op: str, values: Sequence[Any]) -> None:
    if not all(isinstance(x, Tensor) and not x.is_complex() for x in values):
        raise RuntimeError(f"{op}: needs inputs and outputs that are real tensors")


def _check_chunk_size(op: str, chunk_size: int | None) -> None:
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"{op}: chunk_size must be None or positive, got {chunk_size}")


def _check_randomness(op: str, randomness: str) -> None:
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(f"{op}: randomness must be 'error', 'same' or 'different', got {randomness!r}")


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
    """Return a function that applies ``func`` to each slice along ``in_dims``, and stacks the results on ``out_dims``.

    ``func`` is called once, or once for every ``chunk_size`` slices, on tensors that each stand for all of them.
    ``randomness`` says whether slices get the ``"same"`` random draws or ``"different"`` ones.
    """
    _check_randomness("vmap", randomness)
    _check_chunk_size("vmap", chunk_size)

    @functools.wraps(func)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        values, dims, seen = _flat(args), _spread("in_dims", in_dims, args), [None]
        if not all(dim is None or (isinstance(x, Tensor) and -x.ndim <= dim < x.ndim) for x, dim in zip(values, dims)):
            raise ValueError(f"vmap: in_dims={in_dims!r} names a dimension that an argument does not have")
        if len(sizes := {x._shape[dim] for x, dim in zip(values, dims) if dim is not None}) != 1:
            raise ValueError(f"vmap: the mapped dimensions must have one size, got {sorted(sizes)}")

        def on_leaves(*given: Any) -> tuple[Any, ...]:
            seen[0] = func(*_like(args, given), **kwargs)
            return _flat(seen[0])

        def places() -> list[int | None]:
            is_single = isinstance(seen[0], Tensor) and isinstance(out_dims, tuple)
            return _spread("out_dims", out_dims, (seen[0],) if is_single else seen[0])

        results = map_samples(on_leaves, values, dims, places, randomness, chunk_size)
        return _like(seen[0], results)

    return vectorized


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
    tensors = dicts if isinstance(dicts, dict) else given
    return stateless.functional_call(module, tensors, args, kwargs, tie_weights=tie_weights, strict=strict)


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
