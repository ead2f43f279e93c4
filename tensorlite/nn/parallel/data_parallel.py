"""The wrapper that PyTorch programs put round a model to use several GPUs from one process."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from ..._core.nested import mapped
from ..._core.tensor import Tensor
from ..modules.module import Module
from ..utils.rnn import PackedSequence

__all__ = ["DataParallel"]


def moved(value: Any, device: Any) -> Any:
    """``value`` with its tensors on ``device``. Mappings other than dicts, such as configurations, pass as they are."""
    return mapped(
        lambda x: x.to(device) if isinstance(x, Tensor | PackedSequence) else x,
        value,
        lambda x: isinstance(x, PackedSequence) or not isinstance(x, tuple | list | dict),
    )


class DataParallel(Module):
    """Run ``module`` on one device, that of its parameters. Its keys in a ``state_dict`` start with ``module.``.

    As in PyTorch, ``output_device`` and ``dim`` do nothing on one device.
    """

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
