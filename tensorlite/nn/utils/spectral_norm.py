"""Spectral normalisation as a hook. ``parametrizations.spectral_norm`` is the newer form."""

from __future__ import annotations

from typing import Any, TypeVar

from ... import linalg
from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ..modules.module import Module
from ..parameter import Parameter
from . import _norms

__all__ = ["SpectralNorm", "remove_spectral_norm", "spectral_norm"]

M = TypeVar("M", bound=Module)


class SpectralNorm:
    """The hook that computes the weight before each forward pass."""

    def __init__(self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    def compute_weight(self, module: Module, do_power_iteration: bool) -> Tensor:
        weight, u, v = (getattr(module, f"{self.name}_{suffix}") for suffix in ("orig", "u", "v"))
        matrix = _norms.as_matrix(weight, self.dim)
        if do_power_iteration:
            _norms.power_iterate(matrix.conj().T, v, u, self.n_power_iterations, self.eps)
        return weight / _norms.largest_singular_value(matrix, u, v)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))


class _OldState:
    """Lets a checkpoint load that has the normalised weight in place of ``<name>_v``, as before PyTorch 1.0."""

    def __init__(self, name: str, dim: int) -> None:
        self.name, self.dim = name, dim

    @no_grad()
    def __call__(self, state: dict[str, Any], prefix: str, *_: Any) -> None:
        key = prefix + self.name
        if f"{key}_v" in state or not state.keys() >= {key, f"{key}_orig", f"{key}_u"}:
            return
        original, u = state[f"{key}_orig"], state[f"{key}_u"]
        sigma, matrix = original.norm() / state.pop(key).norm(), _norms.as_matrix(original, self.dim)
        v = linalg.pinv(matrix) @ u
        state[f"{key}_v"] = v * (sigma / _norms.largest_singular_value(matrix, u, v))  # gives the saved weight again


def spectral_norm(
    module: M, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> M:
    """Divide a parameter, kept as ``<name>_orig``, by its largest singular value, which training goes on estimating."""
    _norms.check_no_hook("spectral_norm", module, SpectralNorm, name)
    weight, dim = getattr(module, name), _norms.output_dim(module, dim)
    if not isinstance(weight, Parameter):
        raise ValueError(f"spectral_norm: {name!r} must be a parameter, got {type(weight).__name__}")
    u, v = _norms.starting_vectors(_norms.as_matrix(weight, dim), n_power_iterations, eps)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    setattr(module, name, weight.data)  # initialising this reaches the parameter
    module.register_forward_pre_hook(SpectralNorm(name, n_power_iterations, dim, eps))
    module._register_load_state_dict_pre_hook(_OldState(name, dim))
    return module


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its current value."""
    weight = _norms.take_hook("spectral_norm", module, SpectralNorm, name).compute_weight(module, False)
    for key, hook in list(module._load_state_dict_pre_hooks.items()):
        if isinstance(hook, _OldState) and hook.name == name:
            del module._load_state_dict_pre_hooks[key]
    for suffix in ("", "_orig", "_u", "_v"):
        delattr(module, name + suffix)
    module.register_parameter(name, Parameter(weight))
    return module
