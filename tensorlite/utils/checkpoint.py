"""Saving memory by computing part of the forward pass again during backward.

The nodes of a checkpointed call keep their places on the tape, but drop what they saved. When the first of them needs
it, the function runs again, and each node takes over what its twin in that run has saved.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._core.generator import default_states, default_states_kept
from .._core.graph import Node, next_number
from .._core.modes import LOCAL, enable_grad, no_grad
from .._core.nested import tensors_in
from .._core.tensor import Tensor
from .._dispatch import casting
from ..backends._selection import backend, get_backend

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential", "noop_context_fn"]


class CheckpointError(RuntimeError):
    """A checkpointed function did not do the same when it ran again."""


def noop_context_fn() -> tuple[Any, Any]:
    """The default ``context_fn``."""
    return contextlib.nullcontext(), contextlib.nullcontext()


def _recorded(function: Callable[[], Any]) -> tuple[Any, list[Node]]:
    """Call ``function``. Returns its result, and the nodes behind it that were made in the call and hold tensors."""
    start, result = next_number(), function()
    unvisited, seen = [x._current_node() for x in tensors_in(result)], set()
    while unvisited:
        if (node := unvisited.pop()) is not None and node.number > start and node not in seen:
            seen.add(node)
            unvisited += node.edges
    holders = [
        each for each in seen if isinstance(each.saved, _Dropped | list) and getattr(each, "holds_tensors", True)
    ]
    return result, sorted(holders, key=lambda node: node.number)


def _kinds(nodes: list[Node]) -> list[tuple[Any, ...]]:
    return [(node.name(), node.shape, node.dtype) for node in nodes]


class _Region:
    """One checkpointed call."""

    def __init__(self, again: Callable[[], Any], inputs: list[Tensor], nodes: list[Node]) -> None:
        self.again, self.inputs, self.kinds, self.ended = again, inputs, _kinds(nodes), next_number()
        for node in nodes:
            node.saved = _Dropped(self, node)
        self.dropped = [weakref.ref(node.saved) for node in nodes]

    def restore(self) -> None:
        resumed = next_number()
        self._check_unchanged(self.inputs, resumed)
        twins = _recorded(self.again)[1]
        if _kinds(twins) != self.kinds:
            raise CheckpointError("checkpoint: the function ran other ops, or on other shapes, when it was recomputed")
        self._check_unchanged(tensors_in([twin.saved for twin in twins]), resumed)  # such as weights, by an optimizer
        for reference, twin in zip(self.dropped, twins):
            if (dropped := reference()) is not None:
                dropped.region, dropped.values, dropped.saved_at = None, twin.saved, twin.saved_at

    def _check_unchanged(self, tensors: list[Tensor], until: int) -> None:
        for x in tensors:
            if x._counter is not None and self.ended < x._counter[1] < until:
                raise RuntimeError(
                    f"checkpoint: a {x._describe()} that the function needs has been modified by an inplace "
                    "operation since the forward pass. Use the out-of-place op, or clone() it first."
                )


class _Dropped:
    """Stands for a node's saved values, and has them computed again when it is read."""

    values: list[Any] | _Dropped  # dropped once more, if the node is also in an inner checkpoint
    saved_at: int

    def __init__(self, region: _Region, node: Node) -> None:
        self.region: _Region | None = region
        self.node = weakref.ref(node)

    def _restored(self) -> tuple[list[Any], int]:
        if self.region is not None:
            self.region.restore()
        return self.values._restored() if isinstance(self.values, _Dropped) else (self.values, self.saved_at)

    def __iter__(self) -> Iterator[Any]:
        node = self.node()
        assert node is not None
        values, node.saved_at = self._restored()
        return iter(values)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], tuple[Any, Any]] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Return ``function(*args, **kwargs)`` without keeping its intermediate tensors: backward runs it again.

    The second run has the first one's backend, autocast settings and random state. ``context_fn`` gives a context
    manager for each of the two. Pass ``use_reentrant=False``: the older form takes no keywords, and gives no gradients
    at all unless an argument requires grad.
    """
    if determinism_check not in ("default", "none"):
        raise ValueError(f"checkpoint: determinism_check must be 'default' or 'none', got {determinism_check!r}")
    if use_reentrant is None:
        warnings.warn("checkpoint: pass use_reentrant; False is recommended, and True the default", stacklevel=2)
    if use_reentrant is None or use_reentrant:
        if kwargs or context_fn is not noop_context_fn or debug:
            raise ValueError("checkpoint: keyword arguments, context_fn and debug need use_reentrant=False")
        if not any(isinstance(arg, Tensor) and arg.requires_grad for arg in args):
            warnings.warn("checkpoint: none of the inputs requires grad, so the gradients will be None", stacklevel=2)
            with no_grad():
                return function(*args)
    if not LOCAL.state.recording:
        return function(*args, **kwargs)

    first, second = context_fn()
    chosen, autocast, draws = get_backend(), casting.current(), default_states()

    def again() -> Any:
        random = default_states_kept(draws) if preserve_rng_state else contextlib.nullcontext()
        with backend(chosen), enable_grad(), casting.using(autocast), random, second:
            return function(*args, **kwargs)

    inputs = tensors_in([args, kwargs])
    versions = [x._version for x in inputs]
    with first:
        result, nodes = _recorded(functools.partial(function, *args, **kwargs))
    if versions == [x._version for x in inputs]:  # a function that has overwritten its input cannot be run again
        _Region(again, inputs, nodes)
    return result


def checkpoint_sequential(
    functions: Any, segments: int, input: Any, use_reentrant: bool | None = None, *, preserve_rng_state: bool = True
) -> Any:
    """Run a ``Sequential`` or a list of functions in ``segments`` equal parts, checkpointing all but the last."""
    functions = list(functions)
    if not 0 < segments <= len(functions):
        raise ValueError(f"checkpoint_sequential: segments must be between 1 and {len(functions)}, got {segments}")

    def run(part: Sequence[Callable[[Any], Any]], x: Any) -> Any:
        return functools.reduce(lambda value, function: function(value), part, x)

    size = len(functions) // segments
    for start in range(0, size * (segments - 1), size):
        part = functools.partial(run, functions[start : start + size])
        input = checkpoint(part, input, use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state)
    return run(functions[size * (segments - 1) :], input)
