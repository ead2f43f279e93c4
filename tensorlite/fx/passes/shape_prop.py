"""Noting the shape and dtype of each node's value."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._core.nested import tensors_in
from ..._core.tensor import Tensor
from ..._device import memory_format
from ..interpreter import Interpreter
from ..node import Node, map_aggregate

__all__ = ["ShapeProp", "TensorMetadata"]

_FORMATS = (memory_format.contiguous_format, memory_format.channels_last, memory_format.channels_last_3d)


class TensorMetadata(NamedTuple):
    shape: Any
    dtype: Any
    requires_grad: bool
    stride: tuple[int, ...]
    memory_format: Any
    is_quantized: bool
    qparams: dict[str, Any]


def _metadata(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    layout = next((each for each in _FORMATS if not x._is_sparse and x.is_contiguous(memory_format=each)), None)
    return TensorMetadata(x.shape, x.dtype, x.requires_grad, () if x._is_sparse else x.stride(), layout, False, {})


class ShapeProp(Interpreter):
    """``ShapeProp(module).propagate(*inputs)`` runs the graph, and sets ``meta["tensor_meta"]`` of its nodes."""

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        if tensors_in(result):
            n.meta["tensor_meta"] = map_aggregate(result, _metadata)
        n.meta["type"] = type(result)
        return result

    def propagate(self, *args: Any) -> Any:
        return self.run(*args)
