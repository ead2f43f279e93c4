"""Jacobians, Hessians and their products with vectors, for functions of tensors.

``inputs`` is a tensor or a tuple of them, as is what ``func`` returns, and the results nest the same way. With
``create_graph`` the results can be differentiated. With ``strict``, an input that an output does not depend on is an
error and not a zero. ``vectorize`` makes all rows of a Jacobian in one pass, and the strategies are only hints.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import _api
from .._core.modes import enable_grad
from .._core.tensor import Tensor
from .._transforms.mapping import map_samples
from ._passes import grad

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Func = Callable[..., Any]
Tensors = tuple[Tensor, ...]


def _tensors(op: str, what: str, value: Any) -> Tensors:
    values = value if isinstance(value, tuple) else (value,)
    for each in values:
        if not isinstance(each, Tensor):
            raise TypeError(f"{op}: {what} must be a Tensor or a tuple of them, got {type(each).__name__}")
    return values


def _nested_like(model: Any, values: Sequence[Any]) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


def unit(place: Tensor, like: Tensor) -> Tensor:
    """Zeros like ``like``, with a one at a position that counts its elements row by row."""
    return (_api.arange(like.numel(), device=like.device).view(like._shape) == place).to(like._dtype)


class _Call:
    """One recorded call of the user's function, on stand-ins for its inputs. Make and use it with grad enabled."""

    tracks_zeros = True  # whether a derivative that is zero everywhere requires grad under ``create_graph``

    def __init__(self, op: str, func: Func, inputs: Any, create_graph: bool, strict: bool) -> None:
        self.op, self.create_graph, self.strict = op, create_graph, strict
        self.xs = tuple(
            x.view_as(x) if create_graph and x.requires_grad else x._off_the_tape().requires_grad_()
            for x in _tensors(op, "inputs", inputs)
        )
        self.returned = func(*self.xs)
        self.ys = _tensors(op, "what func returns", self.returned)

    def vector(self, v: Any, like: Tensors) -> Tensors:
        if v is None:
            if len(like) != 1 or like[0].numel() != 1:
                raise RuntimeError(f"{self.op}: v can be left out only if it would be one tensor of one element")
            return (like[0].new_ones(like[0].shape),)
        got, wanted = ([tuple(x.shape) for x in each] for each in (_tensors(self.op, "v", v), like))
        if got != wanted:
            raise RuntimeError(f"{self.op}: v has invalid sizes: it needs {wanted}, got {got}")
        return _tensors(self.op, "v", v)

    def pull(self, ys: Tensors, xs: Tensors, seeds: Tensors, create_graph: bool) -> Tensors:
        """The vector-Jacobian product, with zeros where there is no dependence."""
        tracked = [(y, seed) for y, seed in zip(ys, seeds) if y.requires_grad]
        found: Sequence[Any] = [None] * len(xs)
        if tracked:
            outputs, vectors = zip(*tracked)
            found = grad(outputs, xs, vectors, retain_graph=True, create_graph=create_graph, allow_unused=True)
        if self.strict and (len(tracked) < len(ys) or any(each is None for each in found)):
            raise RuntimeError(
                f"{self.op}: an output of func, or a derivative, is independent of an input (strict=True)"
            )
        if self.strict and create_graph and not all(each.requires_grad for each in found):
            raise RuntimeError(f"{self.op}: a derivative of func is independent of the inputs (strict=True)")
        tracks = create_graph and self.tracks_zeros
        return tuple(x.new_zeros(x.shape, requires_grad=tracks) if each is None else each for x, each in zip(xs, found))

    def push(self, ys: Tensors, vs: Tensors) -> Tensors:
        """The Jacobian-vector product. ``pull`` is linear in its seeds, so this is its own ``pull``."""
        seeds = tuple(y.new_zeros(y.shape, requires_grad=True) for y in ys)
        return self.pull(self.pull(ys, self.xs, seeds, True), seeds, vs, self.create_graph)

    def gradient(self) -> Tensors:
        if not isinstance(self.returned, Tensor) or self.returned.numel() != 1:
            raise RuntimeError(f"{self.op}: func must return a single Tensor of one element")
        return self.pull(self.ys, self.xs, self.vector(None, self.ys), True)

    def rows(self, y: Tensor, at_once: bool, chunk_size: int | None = None) -> list[Tensor]:
        """The Jacobian of ``y`` for each input. ``at_once`` maps the backward pass over its rows."""

        def row(place: Tensor) -> Tensors:
            return self.pull((y,), self.xs, (unit(place, y),), self.create_graph)

        places = _api.arange(y.numel(), device=y.device)
        if not y.numel():
            blocks = [x.new_zeros(0) for x in self.xs]
        elif at_once:
            blocks = map_samples(row, [places], [0], randomness="same", chunk_size=chunk_size)
        else:
            blocks = [_api.stack(each) for each in zip(*map(row, places))]
        return [block.view(y.shape + x.shape) for x, block in zip(self.xs, blocks)]

    def beside_value(self, model: Any, products: Tensors) -> tuple[Any, Any]:
        ys, others = ([x if self.create_graph else x.detach() for x in each] for each in (self.ys, products))
        return _nested_like(self.returned, ys), _nested_like(model, others)


@enable_grad()
def vjp(func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> tuple[Any, Any]:
    """Return ``func(*inputs)``, and ``v`` times its Jacobian."""
    call = _Call("vjp", func, inputs, create_graph, strict)
    return call.beside_value(inputs, call.pull(call.ys, call.xs, call.vector(v, call.ys), create_graph))


@enable_grad()
def jvp(func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> tuple[Any, Any]:
    """Return ``func(*inputs)``, and its Jacobian times ``v``."""
    call = _Call("jvp", func, inputs, create_graph, strict)
    return call.beside_value(call.returned, call.push(call.ys, call.vector(v, call.xs)))


@enable_grad()
def vhp(func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> tuple[Any, Any]:
    """Return the scalar ``func(*inputs)``, and ``v`` times its Hessian."""
    call = _Call("vhp", func, inputs, create_graph, strict)
    return call.beside_value(inputs, call.pull(call.gradient(), call.xs, call.vector(v, call.xs), create_graph))


@enable_grad()
def hvp(func: Func, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> tuple[Any, Any]:
    """Return the scalar ``func(*inputs)``, and its Hessian times ``v``. :func:`vhp` is quicker."""
    call = _Call("hvp", func, inputs, create_graph, strict)
    return call.beside_value(inputs, call.push(call.gradient(), call.vector(v, call.xs)))


def _check_strategy(op: str, strategy: str, vectorize: bool, strict: bool) -> None:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise AssertionError(f"{op}: the strategy must be 'reverse-mode' or 'forward-mode', got {strategy!r}")
    if vectorize and strict:
        raise RuntimeError(f"{op}: strict=True cannot be used with vectorize=True")


@enable_grad()
def jacobian(
    func: Func, inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:  # fmt: skip
    """Return, for each output and within it for each input, a tensor of shape ``output.shape + input.shape``."""
    _check_strategy("jacobian", strategy, vectorize, strict)
    call = _Call("jacobian", func, inputs, create_graph, strict)
    return _nested_like(call.returned, [_nested_like(inputs, call.rows(y, vectorize)) for y in call.ys])


@enable_grad()
def hessian(
    func: Func, inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:  # fmt: skip
    """Return the Jacobian of the gradient of a scalar function."""
    _check_strategy("hessian", outer_jacobian_strategy, vectorize, strict)
    call = _Call("hessian", func, inputs, create_graph, strict)
    return _nested_like(inputs, [_nested_like(inputs, call.rows(y, vectorize)) for y in call.gradient()])
