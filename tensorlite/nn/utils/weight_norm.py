"""Weight normalisation as a hook. ``parametrizations.weight_norm`` is the newer form."""

from __future__ import annotations

from typing import Any, TypeVar

from ..._core.tensor import Tensor
from ..modules.module import Module
from ..parameter import Parameter
from . import _norms

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]

M = TypeVar("M", bound=Module)


class WeightNorm:
    """The hook that computes the weight before each forward pass."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def compute_weight(self, module: Module) -> Tensor:
        return _norms.rescaled(getattr(module, f"{self.name}_g"), getattr(module, f"{self.name}_v"), self.dim)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Replace a parameter with its direction ``<name>_v`` and the norms ``<name>_g`` of its slices along ``dim``."""
    _norms.check_no_hook("weight_norm", module, WeightNorm, name)
    weight, hook = module.get_parameter(name).detach(), WeightNorm(name, dim)
    module.register_parameter(f"{name}_g", Parameter(_norms.magnitudes(weight, dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    delattr(module, name)
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight a plain parameter again, with its current value."""
    weight = _norms.take_hook("weight_norm", module, WeightNorm, name).compute_weight(module)
    for suffix in ("", "_g", "_v"):
        delattr(module, name + suffix)
    module.register_parameter(name, Parameter(weight))
    return module
