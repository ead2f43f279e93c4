"""Linear and bilinear maps, and convolutions."""

from __future__ import annotations

from typing import Any

from ..._api import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from ..._core.tensor import Tensor
from ..._dispatch.publishing import checked
from ..._dtypes import DType
from ..._operations import _groups, _losses, _products

__all__ = [
    "bilinear", "conv1d", "conv2d", "conv3d", "conv_tbc", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
    "grouped_mm", "linear", "linear_cross_entropy",
]  # fmt: skip

linear = checked(_products.linear)


@checked
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return ``input1 @ weight[k] @ input2 + bias[k]`` for each output ``k``."""
    if (
        input1._shape[:-1] != input2._shape[:-1]
        or weight.ndim != 3
        or weight._shape[1:] != input1._shape[-1:] + input2._shape[-1:]
        or (bias is not None and bias._shape != weight._shape[:1])
    ):
        raise RuntimeError(
            "bilinear: needs inputs (..., a) and (..., b), a weight (outputs, a, b) and a bias (outputs,); got "
            f"{[x._shape for x in (input1, input2, weight, bias) if x is not None]}"
        )
    halves = _products.linear(input2, weight.flatten(0, 1)).unflatten(-1, weight._shape[:2])
    result = (halves @ input1.unsqueeze(-1)).squeeze(-1)
    return result if bias is None else result + bias


@checked
def grouped_mm(
    mat_a: Tensor, mat_b: Tensor, *, offs: Tensor | None = None, bias: Tensor | None = None,
    out_dtype: DType | None = None,
) -> Tensor:  # fmt: skip
    """Multiply group by group. A 3-D operand lists its groups, and a matrix is cut where ``offs`` says that each ends.

    The first is cut into rows and the second into columns, or both along the dimension that they share. What lies
    after the last group is zero in the result.
    """
    return _groups._grouped_mm(mat_a, mat_b, offs, bias, out_dtype)


@checked
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """Convolve (time, batch, channels) with a weight of shape (width, channels, filters)."""
    return conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad).permute(2, 0, 1).contiguous()


@checked
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """Return ``cross_entropy`` of ``linear``, for a weight (classes, ..., features). ``options`` is a memory hint."""
    if input.ndim not in (1, 2) or linear_weight.ndim < 2:
        raise RuntimeError(
            "linear_cross_entropy: needs a 1-D or 2-D input and a weight (classes, ..., features), "
            f"got {input._shape} and {linear_weight._shape}"
        )
    bias = None if linear_bias is None else linear_bias.flatten()
    logits = _products.linear(input, linear_weight.flatten(0, -2), bias).unflatten(-1, linear_weight._shape[:-1])
    ignored = -100 if ignore_index is None else ignore_index
    return _losses.cross_entropy(logits, target, weight, None, ignored, None, reduction, label_smoothing)
