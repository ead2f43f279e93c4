"""Adding up the memory that tensors on the meta device would take on the CPU."""

from __future__ import annotations

import math
import weakref
from typing import Any

from .._core.interception import Mode, Operands, Options
from .._core.nested import mapped, tensors_in
from .._core.storage import Storage
from .._core.tensor import Tensor
from .._dispatch import Creation, Pointwise
from ..backends._kernels.attention import _MOST_SCORES
from ..backends._meta import META
from ..backends._numba import NUMBA
from ..backends._selection import for_device

_MOST_REAL_ELEMENTS = 1024

# About how many copies of its largest tensor a kernel holds while it runs. The others hold too little to matter.
_COPIES_IF_COMPILED = dict.fromkeys(
    ("convolution", "conv_input_grad", "conv_weight_grad", "batch_norm_grad", "log_softmax_grad"), 1
)
_COPIES_IF_PORTABLE = _COPIES_IF_COMPILED | {
    "linear": 1, "softmax": 1, "softmax_grad": 1, "log_softmax": 1, "native_batch_norm": 1, "recurrent_grad": 1,
    "batch_moments": 2, "native_layer_norm": 2, "dropout": 2, "dropout_grad": 2, "recurrent": 2,
    "batch_norm_grad": 3, "layer_norm_grad": 3, "max_pool": 4, "adam_step_": 5,
}  # fmt: skip
_COPIES_OF_SCORES = {"scaled_dot_product_attention": 5, "attention_grad": 6}  # in the portable kernels


class Tally(Mode):
    """Counts each storage from the op that makes it until it is freed, and remembers the ``peak`` of their sum.

    A program may also make tensors without saying where. Small ones stay real, so that it can still draw a number and
    branch on it, and they move to the meta device when they meet a tensor there.
    """

    def __init__(self) -> None:
        self.backend = for_device("cpu")
        self.held = self.peak = 0
        self._counted: weakref.WeakSet[Storage] = weakref.WeakSet()

    def primitive(self, op: Any, operands: Operands, options: Options) -> Any:
        if isinstance(op, Creation):
            operands = (META,) if math.prod(options["shape"]) > _MOST_REAL_ELEMENTS else operands
        elif any(isinstance(x, Tensor) and x.is_meta for x in op.inputs(operands, options)):
            operands = mapped(lambda x: x.to(META) if isinstance(x, Tensor) else x, operands)
        returned = op(*operands, **options)
        for x in tensors_in(returned):
            self._count(x)
        self.peak = max(self.peak, self.held + self._scratch(op, tensors_in((operands, returned)), options))
        return returned

    def _count(self, x: Tensor) -> None:
        if x.is_meta and (storage := x._ensure_storage()) not in self._counted:
            size = storage.array.numel * storage.array.dtype.itemsize
            self._counted.add(storage)
            self.held += size
            weakref.finalize(storage, self._free, size)

    def _free(self, size: int) -> None:
        self.held -= size

    def _scratch(self, op: Any, tensors: list[Tensor], options: Options) -> int:
        """The bytes that the op's kernel would need besides its operands and its results."""
        largest = max((x.nbytes for x in tensors), default=0)
        is_compiled = self.backend._unconfigured is NUMBA
        copies = (_COPIES_IF_COMPILED if is_compiled else _COPIES_IF_PORTABLE).get(op.name, 0)
        if op.name.startswith("conv") and (not is_compiled or self.backend.conv_engine == "unrolled"):
            return largest + min(_unrolled_bytes(op.name, tensors, options), self.backend.conv_workspace)
        if not is_compiled and op.name in _COPIES_OF_SCORES:
            query, key = tensors[1:3] if op.name == "attention_grad" else tensors[:2]
            scores = query.numel() // query.shape[-1] * key.shape[-2]
            at_once = scores if options["how"].p else min(scores, _MOST_SCORES)
            return _COPIES_OF_SCORES[op.name] * at_once * query.itemsize
        if not is_compiled and isinstance(op, Pointwise) and op.name.endswith("_backward"):
            return largest
        return copies * largest


def _unrolled_bytes(name: str, tensors: list[Tensor], options: Options) -> int:
    """The size of a convolution's input when each of its windows is a column."""
    image, window = tensors[-1] if name == "conv_input_grad" else tensors[0], options["window"]
    columns = image.shape[0] * math.prod(window.output(image._shape[2:]))
    return columns * image.shape[1] * math.prod(window.size) * image.itemsize
