"""A model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from ..._api import cat
from ..._core.tensor import Tensor

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Return the parameters flattened and joined."""
    return cat([param.reshape(-1) for param in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Point the parameters at consecutive parts of ``vec``."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: vec must be a Tensor, got {type(vec).__name__}")
    parameters = list(parameters)
    sizes = [param.numel() for param in parameters]
    for param, part in zip(parameters, vec.detach()[: sum(sizes)].split(sizes)):
        param.data = part.view(param.shape)
