"""The two ways to start a backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core import engine
from .._core.overriding import overridable
from .._core.tensor import Tensor, as_tuple
from .._transforms.mapping import map_samples

Tensors = Tensor | Sequence[Tensor]
Gradients = Tensor | Sequence[Tensor | None] | None


def _seeds(grads: Gradients, count: int) -> tuple[Tensor | None, ...]:
    return (None,) * count if grads is None else as_tuple(grads)


@overridable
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


@overridable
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
    ``grad_outputs`` and the results have a leading dimension, over which the pass is mapped.
    """
    if materialize_grads and allow_unused is False:
        raise ValueError("grad: materialize_grads=True needs allow_unused to be True or left out")
    outputs, inputs = as_tuple(outputs), as_tuple(inputs)
    if is_grads_batched:
        seeds = _seeds(grad_outputs, 1)
        sizes = {seed._shape[0] if seed is not None and seed._shape else 0 for seed in seeds}
        if len(sizes) != 1 or 0 in sizes:
            raise RuntimeError("grad: is_grads_batched needs grad_outputs that share a first dimension, not empty")

        def pull(*vectors: Tensor) -> tuple[Any, ...]:
            return grad(outputs, inputs, vectors, True, create_graph, True, allow_unused, False, materialize_grads)

        grads = map_samples(pull, seeds, [0] * len(seeds))
        if not (create_graph if retain_graph is None else retain_graph):
            engine.release(outputs, inputs)
        return tuple(grads)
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
