"""Many programs import this module and use it only on request. There is no graph to export."""

from __future__ import annotations

from typing import Any, NoReturn

from tensorlite._lazy import submodules_of
from tensorlite.compiler import is_exporting as is_in_onnx_export

__all__ = ["export", "is_in_onnx_export"]
__getattr__ = submodules_of(__name__)


def export(*args: Any, **kwargs: Any) -> NoReturn:
    """Raise NotImplementedError."""
    raise NotImplementedError("tensorlite cannot export to ONNX. Save a state_dict(), and export it in PyTorch.")
