"""The arithmetic of weight and spectral normalisation, for their two interfaces: hooks and parametrizations."""

from __future__ import annotations

from typing import TypeVar

from ... import _shapes
from ..._api import randn
from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ..modules.module import Module

H = TypeVar("H")


def magnitudes(weight: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along ``dim``. None and, as in PyTorch, -1 stand for the whole tensor."""
    if dim is None or dim == -1:
        return weight.norm()
    dim = _shapes.wrap_dim("weight_norm", dim, weight.ndim)
    others = [at for at in range(weight.ndim) if at != dim]
    return weight.norm(2, others, True) if others else weight.abs()


def rescaled(g: Tensor, v: Tensor, dim: int | None) -> Tensor:
    return v * (g / magnitudes(v, dim))


def output_dim(module: Module, dim: int | None) -> int:
    """A transposed convolution has its outputs second."""
    return int(getattr(module, "transposed", False)) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.size(dim), -1)


def unit(x: Tensor, eps: float) -> Tensor:
    return x / x.norm().clamp(min=eps)


def starting_vectors(matrix: Tensor, iterations: int, eps: float) -> list[Tensor]:
    if iterations <= 0:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, got {iterations}")
    return [unit(randn(size, dtype=matrix.dtype, device=matrix.device), eps) for size in matrix.shape]


@no_grad()
def power_iterate(matrix: Tensor, left: Tensor, right: Tensor, iterations: int, eps: float) -> None:
    """Move two vectors towards the first singular ones, in place, starting from ``right``."""
    for _ in range(iterations):
        left.copy_(unit(matrix @ right, eps))
        right.copy_(unit(matrix.conj().T @ left, eps))


def largest_singular_value(matrix: Tensor, u: Tensor, v: Tensor) -> Tensor:
    return u.conj().clone() @ (matrix @ v.clone())  # a second forward pass may move the vectors before backward


def hook_id(module: Module, kind: type, name: str) -> int | None:
    hooks = module._forward_pre_hooks.items()
    return next((key for key, hook in hooks if isinstance(hook, kind) and vars(hook)["name"] == name), None)


def check_no_hook(op: str, module: Module, kind: type, name: str) -> None:
    if hook_id(module, kind, name) is not None:
        raise RuntimeError(f"{op}: cannot be applied twice to the parameter {name!r}")


def take_hook(op: str, module: Module, kind: type[H], name: str) -> H:
    if (key := hook_id(module, kind, name)) is None:
        raise ValueError(f"remove_{op}: {op} of {name!r} not found in {type(module).__name__}")
    return module._forward_pre_hooks.pop(key)
