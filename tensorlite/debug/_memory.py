"""Predicting the memory of a training step."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import optim
from .._api import arange
from .._core.generator import default_states_kept
from .._core.interception import pushed
from .._core.modes import enable_grad
from .._core.nested import leaves, mapped, tensors_in
from .._core.tensor import Tensor
from .._operations import _casting
from .._operations._conversion import deep_copy
from ..nn import Module
from ._extrapolated_memory import extrapolated_peak
from ._tally import Tally


def _classification_loss(output: Any) -> Tensor:
    """Takes the memory that cross-entropy would."""
    outputs = [x for x in tensors_in(output) if x.requires_grad]
    if not outputs:
        raise ValueError("estimate_memory: the model returns no tensor that requires grad. Pass loss= to find one.")
    losses = [(x.abs() if x.is_complex() else x).log_softmax(-1).mean() for x in outputs]
    return sum(losses[1:], losses[0])


def estimate_memory(
    model: Module,
    example: Any,
    batch_size: int,
    *,
    loss: Callable[[Any], Tensor] = _classification_loss,
    optimizer: Callable[[Iterable[Tensor]], optim.Optimizer] = optim.Adam,
    batch_dim: int = 0,
) -> int:
    """Predict the most bytes that a training step on the CPU holds at once, by running it on the meta device.

    That counts the model, the batch, activations, gradients, the optimizer's state and the kernels' scratch memory.
    The model and the example may be on the meta device themselves. A step that reads values is measured with real
    batches of 2 to 4 instead. The steps train a copy, so the model and the default generator stay as they are.

    Args:
        example: A batch of any size: a tensor, a tuple of arguments, or a dict of keyword arguments.
        loss: Turns the model's output into a scalar. The default costs what cross-entropy does.
        optimizer: Makes the optimizer from the parameters.
        batch_dim: The dimension of the example's tensors that counts the samples.
    """
    if not isinstance(model, Module):
        raise TypeError(f"estimate_memory: needs a Module, got {type(model).__name__}")
    if operator.index(batch_size) < 1:
        raise ValueError(f"estimate_memory: batch_size must be positive, got {batch_size}")
    tensors = [x for _, x in leaves(example) if isinstance(x, Tensor) and x.ndim]
    if not tensors or not tensors[0].size(batch_dim):
        raise ValueError("estimate_memory: the example must hold a tensor with at least one sample")
    given = (*tensors, *model.parameters())
    if away := [x.device for x in given if not (x.is_cpu or x.is_meta)]:
        raise NotImplementedError(f"estimate_memory: can only predict memory on the CPU, not on {away[0]}")

    def resized(x: Any, size: int, device: str) -> Any:
        if not isinstance(x, Tensor):
            return x
        count = tensors[0].size(batch_dim)
        if not -x.ndim <= batch_dim < x.ndim or x.size(batch_dim) != count:  # shared by all samples, as a mask may be
            return x
        return x.detach().to(device).index_select(batch_dim, arange(size, device=device) % count)

    def steps(trained: Module, size: int, device: str) -> Callable[[], None]:
        batch = mapped(lambda x: resized(x, size, device), example)
        args = () if isinstance(batch, Mapping) else batch if isinstance(batch, tuple) else (batch,)
        stepper = optimizer(trained.train().parameters())

        @enable_grad()
        def step() -> None:
            stepper.zero_grad()
            loss(trained(*args, **batch if isinstance(batch, Mapping) else {})).backward()
            stepper.step()

        return step

    has_values = not any(x.is_meta for x in given)
    if not (has_values and _casting.is_on()):  # autocast, whose copies count, does not act on the meta device
        try:
            with default_states_kept(), pushed(tally := Tally()):
                step = steps(_copy_on_meta(model), batch_size, "meta")
                step()
                step()  # by now the optimizer has its state
            return tally.peak
        except Exception:  # it may need values. Any other error is raised again below
            if not has_values:
                raise
    with default_states_kept():
        return extrapolated_peak(lambda size: steps(copy.deepcopy(model), size, "cpu"), batch_size)


def _copy_on_meta(model: Module) -> Module:
    copies: dict[int, Any] = {}
    for x in tensors_in([vars(module) for module in model.modules()]):
        if id(x) not in copies:
            deep_copy(x, copies, lambda x: x.to("meta", copy=True))
    return copy.deepcopy(model, copies)
