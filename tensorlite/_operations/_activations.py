"""The activations that are tensor methods too. Their fused gradients are primitives too, and so differentiate."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _shapes
from .._core.tensor import Tensor
from .._dispatch import Pointwise, Primitive, families
from .._dispatch.overwriting import one_pass
from .._dispatch.publishing import export, function
from .._dispatch.shortcuts import planned
from .._dtypes import DType
from ..backends import _kernels
from ._arithmetic import conjugate
from ._common import flat, in_float32

_relu = Pointwise(_kernels.relu, kinds="uif")
_relu_grad = Pointwise(_kernels.relu_grad, "threshold_backward", kinds="f")
_relu.gradients(lambda grad, result: _relu_grad(grad, result))
_relu_grad.gradients(lambda grad, y: _relu_grad(grad, y), flat)


@export(inplace=True, out=False)
@planned
@one_pass
def relu(input: Tensor) -> Tensor:
    """Return ``max(input, 0)``. NaN stays NaN."""
    return _relu(input)


_sigmoid = Pointwise(_kernels.sigmoid, floats=True)
_sigmoid_grad = Pointwise(_kernels.sigmoid_grad, "sigmoid_backward", kinds="fc")
_sigmoid.gradients(lambda grad, result: _sigmoid_grad(grad, result))
# In these rules `outer` is the gradient of the gradient, and `grad` the operand of that name.
_sigmoid_grad.gradients(
    lambda outer, y: _sigmoid_grad(outer, conjugate(y)),
    lambda outer, grad, y: conjugate(outer * (1 - 2 * y)) * grad,
)


@export(inplace=True)
@planned
@one_pass
def sigmoid(input: Tensor) -> Tensor:
    """Return ``1 / (1 + exp(-input))``."""
    return _sigmoid(input)


_tanh = Pointwise(_kernels.tanh, floats=True)
_tanh_grad = Pointwise(_kernels.tanh_grad, "tanh_backward", kinds="fc")
_tanh.gradients(lambda grad, result: _tanh_grad(grad, result))
_tanh_grad.gradients(
    lambda outer, y: _tanh_grad(outer, conjugate(y)), lambda outer, grad, y: conjugate(-2 * outer * y) * grad
)


@export(inplace=True)
@planned
@one_pass
def tanh(input: Tensor) -> Tensor:
    """Return the hyperbolic tangent of each element."""
    return _tanh(input)


@in_float32
def scaled_tanh(input: Tensor, amplitude: float = 1.7159, slope: float = 2 / 3) -> Tensor:
    """Return ``amplitude * tanh(slope * input)``. The defaults map 1 to about 1."""
    return amplitude * _tanh(slope * input)


def _along_dim(kernel: Callable[..., Any]) -> Primitive:
    return Primitive(
        kernel, results=lambda operands, dim: operands[0].shape, batching=families.with_dims("dim"), kinds="f"
    )


_softmax = _along_dim(_kernels.softmax)
_softmax_grad = _along_dim(_kernels.softmax_grad)
_softmax.gradients(lambda grad, result, dim: _softmax_grad(grad, result, dim=dim))
_softmax_grad.gradients(
    lambda outer, y, dim: _softmax_grad(outer, y, dim=dim),
    lambda outer, grad, y, dim: outer * (grad - (grad * y).sum(dim, True)) - grad * (outer * y).sum(dim, True),
)

_log_softmax = _along_dim(_kernels.log_softmax)
_log_softmax_grad = _along_dim(_kernels.log_softmax_grad)
_log_softmax.gradients(lambda grad, result, dim: _log_softmax_grad(grad, result, dim=dim))
_log_softmax_grad.gradients(
    lambda outer, y, dim: outer - (outer * y.exp()).sum(dim, True),
    lambda outer, grad, y, dim: -outer * y.exp() * grad.sum(dim, True),
)


def _normalise(op: Primitive, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    dim = _shapes.wrap_dim(op.name, dim, len(input._shape))
    input = input if dtype is None else input.to(dtype)
    if 0 in input._shape:
        return input.clone()
    return op(input, dim=dim) if input._shape else op(input.view(1), dim=0).view(())


@export()
@planned
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Return ``exp(input)`` scaled to sum to one along ``dim``, without overflow."""
    return _normalise(_softmax, input, dim, dtype)


@export()
@planned
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Return the logarithm of ``softmax``, accurate for tiny probabilities too."""
    return _normalise(_log_softmax, input, dim, dtype)


@function(out=False)
def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: DType) -> Tensor:
    """Return the gradient of the input of a softmax that gave ``output``."""
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)
