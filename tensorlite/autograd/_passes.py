"""The two ways to start a backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Return the gradients of ``outputs`` for each of ``inputs``, and leave ``.grad`` alone.

    An input that the outputs do not depend on is an error. ``allow_unused`` gives None for it, and
    ``materialize_grads`` zeros. ``only_inputs`` has no effect, as in PyTorch.
    """
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True needs allow_unused to be True or left out")
    outputs, inputs = as_tuple(outputs), as_tuple(inputs)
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
