"""Convolution and its two gradients, which differentiate into one another. One of those is its transpose."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import _shapes
from .._core.description import Description
from .._core.tensor import Tensor
from .._dispatch import Primitive
from .._dispatch.families import Batch, apart, as_more_samples, bilinear, side_by_side
from .._dispatch.publishing import checked, function, named
from .._dispatch.shortcuts import planned
from .._shapes import Ints, Shape
from ..backends import _kernels
from ..backends._kernels import Window
from ._arithmetic import conjugate as c
from ._padding import pad


def _flops(image: Description, weight: Description) -> int:
    """``image`` is the convolution's output, or its gradient."""
    return 2 * image.numel * math.prod(weight.shape[1:])


def _own_filters(batch: Batch, weight: Tensor) -> Tensor:
    """Samples with filters of their own become groups of one convolution."""
    return batch.stacked(weight).flatten(0, 1)


def _conv_samples(
    op: Primitive, batch: Batch, x: Tensor, weight: Tensor, bias: Any, *, window: Window, groups: int
) -> Any:
    if not (batch.has(weight) or batch.has(bias)):
        return as_more_samples(op, batch, x, weight, bias, window=window, groups=groups)
    operands = side_by_side(batch, x), _own_filters(batch, weight), side_by_side(batch, bias)
    return apart(batch, op(*operands, window=window, groups=groups * batch.size))


def _input_grad_samples(
    op: Primitive, batch: Batch, grad: Tensor, weight: Tensor, *, shape: Shape, window: Window, groups: int
) -> Any:
    if not batch.has(weight):
        shape = (batch.size * shape[0], *shape[1:])
        return as_more_samples(op, batch, grad, weight, shape=shape, window=window, groups=groups)
    operands, shape = (
        (side_by_side(batch, grad), _own_filters(batch, weight)),
        _shapes.with_size(shape, 1, batch.size * shape[1]),
    )
    return apart(batch, op(*operands, shape=shape, window=window, groups=groups * batch.size))


def _weight_grad_samples(op: Primitive, batch: Batch, x: Tensor, grad: Tensor, *, window: Window, groups: int) -> Any:
    joined = op(side_by_side(batch, x), side_by_side(batch, grad), window=window, groups=groups * batch.size)
    return joined.unflatten(0, (batch.size, grad._shape[1]))


_PRODUCT: dict[str, Any] = {"tangent": bilinear, "kinds": "uifc", "heavy": True}
_conv = Primitive(
    _kernels.conv,
    "convolution",
    results=lambda x, weight, window: (x.shape[0], weight.shape[0], *window.output(x.shape[2:])),
    flops=lambda result, weight: _flops(result, weight),
    batching=_conv_samples,
    channels_last=True,
    **_PRODUCT,
)
_input_grad = Primitive(
    _kernels.conv_input_grad,
    results=lambda shape: shape,
    flops=lambda grad, weight: _flops(grad, weight),
    batching=_input_grad_samples,
    channels_last=True,
    **_PRODUCT,
)
_weight_grad = Primitive(
    _kernels.conv_weight_grad,
    results=lambda x, grad, window, groups: (grad.shape[1], x.shape[1] // groups, *window.size),
    flops=lambda grad, result: _flops(grad, result),
    batching=_weight_grad_samples,
    **_PRODUCT,
)

_conv.gradients(
    lambda grad, weight, x_shape, window, groups: _input_grad(
        grad, c(weight), shape=x_shape, window=window, groups=groups
    ),
    lambda grad, x, window, groups: _weight_grad(c(x), grad, window=window, groups=groups),
    lambda grad: grad.sum((0, *range(2, grad.ndim))),
)
_input_grad.gradients(
    lambda outer, weight, window, groups: _conv(outer, c(weight), None, window=window, groups=groups),
    lambda outer, grad, window, groups: _weight_grad(outer, c(grad), window=window, groups=groups),
)
_weight_grad.gradients(
    lambda outer, grad, x_shape, window, groups: _input_grad(
        c(grad), outer, shape=x_shape, window=window, groups=groups
    ),
    lambda outer, x, window, groups: _conv(c(x), outer, None, window=window, groups=groups),
)


def per_dimension(op: str, name: str, value: Any, rank: int, least: int) -> Shape:
    """Read an argument that is one integer, or one for each spatial dimension."""
    values = _shapes.as_ints(op, name, value)
    if len(values) not in (1, rank) or min(values) < least:
        raise RuntimeError(f"{op}: {name} must be one integer or {rank} of them, each at least {least}, got {value}")
    return values * rank if len(values) == 1 else values


def check_rank(op: str, shape: Shape, rank: int) -> None:
    if len(shape) not in (rank + 1, rank + 2):
        raise RuntimeError(f"{op}: needs a {rank + 1}-D (unbatched) or {rank + 2}-D (batched) input, got shape {shape}")


def _window(
    op: str, rank: int, input: Shape, weight: Shape, stride: Any, padding: Any, dilation: Any, groups: int
) -> Window:
    """Check the shapes and the arguments of a convolution."""
    check_rank(op, input, rank)
    if len(weight) != rank + 2 or 0 in (weight[0], *weight[2:]):
        raise RuntimeError(f"{op}: the weight must be (filters, channels, {rank} sizes), none zero, got shape {weight}")
    if per_dimension(op, "groups", groups, 1, 1) and weight[0] % groups:
        raise RuntimeError(f"{op}: the {weight[0]} filters of weight {weight} must be divisible by groups={groups}")
    if (channels := input[-rank - 1]) != weight[1] * groups:
        raise RuntimeError(
            f"{op}: weight {weight} with groups={groups} needs {weight[1] * groups} input channels, "
            f"but input {input} has {channels}"
        )
    strides, dilations = per_dimension(op, "stride", stride, rank, 1), per_dimension(op, "dilation", dilation, rank, 1)
    if padding == "same":
        if max(strides) > 1:
            raise RuntimeError(f"{op}: padding='same' needs stride 1, got {stride}")
        before, after = same_padding(weight[2:], dilations)
    elif isinstance(padding, str) and padding != "valid":
        raise RuntimeError(f"{op}: padding must be 'same', 'valid' or integers, got {padding!r}")
    else:
        before = after = per_dimension(op, "padding", 0 if padding == "valid" else padding, rank, 0)
    window, image = Window(weight[2:], strides, dilations, before, after), input[-rank:]
    if min(window.output(image)) < 1 or (0 in image and 0 not in input[:-rank]):
        raise RuntimeError(
            f"{op}: the kernel reaches over {window.reach()}, which must fit in the padded input, "
            f"{window.padded(image)}, of a non-empty image"
        )
    _shapes.as_shape(op, (*input[:-rank], *window.padded(image)))
    return window


def same_padding(size: Shape, dilation: Shape) -> tuple[Shape, Shape]:
    """The padding before and after that keeps an image's size. An odd amount has its extra after."""
    totals = [(taps - 1) * gap for taps, gap in zip(size, dilation)]
    return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)


def batched(rank: int, compute: Callable[..., Any], *tensors: Tensor) -> Any:
    """Call ``compute`` on batches, giving unbatched tensors a batch of one and taking it from the results."""
    if len(tensors[0]._shape) == rank + 2:
        return compute(*tensors)
    results = compute(*(x.unsqueeze(0) for x in tensors))
    return results[0] if isinstance(results, Tensor) else tuple(x[0] for x in results)


def _without_idle_taps(weight: Tensor, window: Window, image: Shape) -> tuple[Tensor, Window]:
    """Drop the outer taps that meet only padding. A wide dilation would pad an image to many times its size."""
    sizes, befores, afters = [], [], []
    for dim, (length, size, gap, before, after) in enumerate(zip(image, window.size, *window[2:]), 2):
        spare = before + length + after - (size - 1) * gap - 1  # how far each tap moves
        first = min(max((before - spare + gap - 1) // gap, 0), before // gap, size - 1)
        dropped = min(max((after - spare + gap - 1) // gap, 0), after // gap, size - 1 - first)
        weight = weight.narrow(dim, first, size - first - dropped).contiguous() if first or dropped else weight
        sizes.append(size - first - dropped)
        befores.append(before - first * gap)
        afters.append(after - dropped * gap)
    return weight, window._replace(size=tuple(sizes), before=tuple(befores), after=tuple(afters))


def _check_grad(op: str, grad: Tensor, input: Shape, filters: int, window: Window) -> None:
    rank = len(window.size)
    wanted = (*input[: -rank - 1], filters, *window.output(input[-rank:]))
    if grad._shape != wanted:
        raise RuntimeError(f"{op}: grad_output must have the output's shape, {wanted}, got {grad._shape}")


def _check_bias(op: str, bias: Tensor | None, filters: int) -> None:
    if bias is not None and bias._shape != (filters,):
        raise RuntimeError(f"{op}: {filters} filters need a bias of shape ({filters},), got {bias._shape}")


def _define_transposed(rank: int) -> None:
    op = f"conv_transpose{rank}d"

    @planned
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
    ) -> Tensor:
        check_rank(op, input._shape, rank)
        channels, image = input._shape[-rank - 1], input._shape[-rank:]
        per_dimension(op, "groups", groups, 1, 1)
        if weight.ndim != rank + 2 or weight._shape[0] != channels or channels % groups or 0 in weight._shape + image:
            raise RuntimeError(
                f"{op}: needs a non-empty image and weight, of shape (channels, filters / groups, {rank} sizes), with "
                f"channels divisible by groups={groups}; got input {input._shape} and weight {weight._shape}"
            )
        _check_bias(op, bias, filters := weight._shape[1] * groups)
        strides, dilations = (
            per_dimension(op, "stride", stride, rank, 1),
            per_dimension(op, "dilation", dilation, rank, 1),
        )
        ends = per_dimension(op, "padding", padding, rank, 0)
        extras = per_dimension(op, "output_padding", output_padding, rank, 0)
        if any(extra >= max(step, gap) for extra, step, gap in zip(extras, strides, dilations)):
            raise RuntimeError(f"{op}: output_padding {extras} must be smaller than the stride or the dilation")
        window = Window(weight._shape[2:], strides, dilations, ends, ends)
        dims = zip(image, strides, window.reach(), ends, extras)
        output = tuple((size - 1) * step + reach - 2 * end + extra for size, step, reach, end, extra in dims)
        if min(output) < 1:
            raise RuntimeError(f"{op}: padding {ends} leaves an output of size {output}, which is too small")
        # Output padding of a stride or more makes room for windows that no input belongs to.
        if any(spare := [extra // step for extra, step in zip(extras, strides)]):
            input = pad(input, [amount for count in spare[::-1] for amount in (0, count)])

        def spread(x: Tensor) -> Tensor:
            shape = _shapes.as_shape(op, (x._shape[0], filters, *output))
            result = _input_grad(x, weight, shape=shape, window=window, groups=groups)
            return result if bias is None else result + bias.to(result._dtype).view(filters, *[1] * rank)

        return batched(rank, spread, input)

    doc = f"Apply the transpose of ``conv{rank}d``, which spreads each element over a window."
    function(out=False)(named(op, doc, conv_transpose))


def _define(rank: int) -> tuple[Callable[..., Tensor], ...]:
    op = f"conv{rank}d"

    @planned
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        window = _window(op, rank, input._shape, weight._shape, stride, padding, dilation, groups)
        _check_bias(op, bias, weight._shape[0])
        if max(window.dilation) > 1:
            weight, window = _without_idle_taps(weight, window, input._shape[-rank:])
        return batched(rank, lambda x: _conv(x, weight, bias, window=window, groups=groups), input)

    def input_grad(
        input_size: Ints,
        weight: Tensor,
        grad_output: Tensor,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        shape = _shapes.as_shape(f"{op}_input", input_size)
        window = _window(f"{op}_input", rank, shape, weight._shape, stride, padding, dilation, groups)
        _check_grad(f"{op}_input", grad_output, shape, weight._shape[0], window)
        shape = (1, *shape)[-rank - 2 :]
        return batched(
            rank, lambda grad: _input_grad(grad, weight, shape=shape, window=window, groups=groups), grad_output
        )

    def weight_grad(
        input: Tensor,
        weight_size: Ints,
        grad_output: Tensor,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> Tensor:
        shape = _shapes.as_shape(f"{op}_weight", weight_size)
        window = _window(f"{op}_weight", rank, input._shape, shape, stride, padding, dilation, groups)
        _check_grad(f"{op}_weight", grad_output, input._shape, shape[0], window)
        x, grad = (each if each.ndim == rank + 2 else each.unsqueeze(0) for each in (input, grad_output))
        return _weight_grad(x, grad, window=window, groups=groups)

    function(out=False)(named(op, f"Slide filters over a {rank}-D image, as cross-correlation.", conv))
    named(f"{op}_input", f"Return the gradient of ``{op}`` for its input.", input_grad)
    named(f"{op}_weight", f"Return the gradient of ``{op}`` for its weight.", weight_grad)
    return checked(input_grad), checked(weight_grad)


conv1d_input, conv1d_weight = _define(1)
conv2d_input, conv2d_weight = _define(2)
conv3d_input, conv3d_weight = _define(3)
for _rank in (1, 2, 3):
    _define_transposed(_rank)
