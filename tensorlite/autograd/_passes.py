"""The two ways to start a backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _api
from .._core import engine
from .._core.tensor import Tensor, as_tuple

Tensors = Tensor | Sequence[Tensor]
Gradients = Tensor | Sequence[Tensor | None] | None


def _seeds(grads: Gradients, count: int) -> tuple[Tensor | None, ...]:
    return (None,) * count if grads is None else as_tuple(grads)


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradients of ``tensors`` to the ``.grad`` of the leaves that they depend on, or of ``inputs``."""
    tensors, inputs = as_tuple(tensors), None if inputs is None else as_tuple(inputs)
    engine.run("backward", tensors, _seeds(grad_tensors, len(tensors)), inputs, retain_graph, create_graph, True)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Return the gradients of ``outputs`` for each of ``inputs``, and leave ``.grad`` alone.

    An input that the outputs do not depend on is an error. ``allow_unused`` gives None for it, and
    ``materialize_grads`` zeros. ``only_inputs`` has no effect, as in PyTorch. With ``is_grads_batched``,
    ``grad_outputs`` and the results have a leading dimension, and there is one pass for each of its indices.
    """
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True needs allow_unused to be True or left out")
    outputs, inputs = as_tuple(outputs), as_tuple(inputs)
    if is_grads_batched:
        batches = [() if seed is None else seed.unbind() for seed in _seeds(grad_outputs, 1)]
        if not batches[0] or any(len(batch) != len(batches[0]) for batch in batches):
            raise RuntimeError("grad: is_grads_batched needs grad_outputs that share a first dimension, not empty")
        keeps = [True] * (len(batches[0]) - 1) + [retain_graph]
        passes = [
            grad(outputs, inputs, seeds, keep, create_graph, True, allow_unused, False, materialize_grads)
            for seeds, keep in zip(zip(*batches), keeps)
        ]
        return tuple(None if each[0] is None else _api.stack(each) for each in zip(*passes))
    grads = engine.run("grad", outputs, _seeds(grad_outputs, len(outputs)), inputs, retain_graph, create_graph, False)
    for position, (tensor, found) in enumerate(zip(inputs, grads)):
        if found is None and materialize_grads:
            grads[position] = tensor.new_zeros(tensor.shape, requires_grad=create_graph)
        elif found is None and not allow_unused:
            raise RuntimeError(
                f"grad: input {position} appears to not have been used in the graph. "
                "Set allow_unused=True if that is intended."
            )
    return tuple(grads)
