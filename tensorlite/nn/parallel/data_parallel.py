"""The wrapper that PyTorch programs put round a model to use several GPUs from one process."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from ..._core.tensor import Tensor
from ..modules.module import Module

__all__ = ["DataParallel"]


def moved(value: Any, device: Any) -> Any:
    if type(value) is dict:
        return {key: moved(item, device) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(moved(item, device) for item in value)
    return value.to(device) if isinstance(value, Tensor) else value


class DataParallel(Module):
    """Run ``module`` on one device, that of its parameters. Its keys in a ``state_dict`` start with ``module.``."""

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module, self.device_ids, self.output_device, self.dim = module, list(device_ids or ()), output_device, dim
        if len(self.device_ids) > 1:
            warnings.warn(f"DataParallel: runs on one device, and not on all of {self.device_ids}", stacklevel=2)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if (param := next(self.module.parameters(), None)) is not None:
            inputs, kwargs = moved((inputs, kwargs), param.device)
        return self.module(*inputs, **kwargs)
