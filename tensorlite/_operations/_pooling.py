"""Max, average and adaptive pooling. All come down to two kernels over spans of each dimension."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import _dtypes
from .._core.description import Description
from .._core.interception import is_transformed
from .._core.tensor import Tensor
from .._dispatch import Primitive, Result, check_kind, families
from .._dispatch.publishing import checked, named
from .._dispatch.shortcuts import not_planned, planned
from .._shapes import Ints, Shape
from ..backends import _kernels
from ..backends._kernels.spans import Slide, Spans, adaptive_spans, as_vector, common_value, sliding_spans, transposed
from ._common import in_float32
from ._conv import batched, check_rank, per_dimension
from ._padding import pad

_LEAST_VIEWED, _FEWEST_CHANNELS = 1 << 14, 8
_LONGEST_REPLAYED = 256  # A replay keeps its spans, which are as long as the signal.


def _over_spans(forward: Callable[..., Any], **traits: Any) -> Primitive:
    """Spans can be as long as a signal, so a plan depends on just their number, and does not keep them."""

    def key(options: dict[str, Any]) -> tuple[Any, ...]:
        return *[len(each.starts) for each in options["spans"]], options.get("with_indices")

    return Primitive(forward, batching=families.as_more_samples, kinds="uif", channels_last=True, key=key, **traits)


def _pooled_shape(x: Description, spans: tuple[Spans, ...]) -> Shape:
    return *x.shape[:2], *[len(each.starts) for each in spans]


def _maxima_and_indices(x: Description, spans: tuple[Spans, ...], with_indices: bool) -> list[Any]:
    return [_pooled_shape(x, spans), Result(_pooled_shape(x, spans), _dtypes.int64) if with_indices else None]


_max_pool = _over_spans(_kernels.max_pool, results=_maxima_and_indices, extras=("indices",))
_max_pool_grad = Primitive(
    _kernels.max_pool_grad,
    results=lambda grad, image: (*grad.shape[:2], *image),
    batching=families.as_more_samples,
    tangent=families.linear,
    kinds="f",
    tensors=("indices",),
    channels_last=True,
)
_max_pool.gradients(lambda grad, indices, x_shape: _max_pool_grad(grad, indices=indices, image=x_shape[2:]))
_max_pool_grad.gradients(lambda outer, indices: outer.flatten(2).gather(2, indices.flatten(2)).view(indices._shape))


_sum_pool = _over_spans(_kernels.sum_pool, results=_pooled_shape, tangent=families.linear)
_sum_pool.gradients(lambda grad, spans, x_shape: _sum_pool(grad, spans=tuple(map(transposed, spans, x_shape[2:]))))


def _check_input(op: str, rank: int, input: Tensor) -> None:
    check_rank(op, input._shape, rank)
    if max(input._shape[-rank:]) > _LONGEST_REPLAYED:
        not_planned()
    if 0 in input._shape[-rank - 1 :]:
        raise RuntimeError(f"{op}: only the batch may be empty, got shape {input._shape}")


def _slides(
    op: str, rank: int, input: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Slide]:
    _check_input(op, rank, input)
    sizes = per_dimension(op, "kernel_size", size, rank, 1)
    strides = sizes if stride is None or stride in ((), []) else per_dimension(op, "stride", stride, rank, 1)
    paddings, dilations = (
        per_dimension(op, "padding", padding, rank, 0),
        per_dimension(op, "dilation", dilation, rank, 1),
    )
    if any(2 * each > taps for each, taps in zip(paddings, sizes)):
        raise RuntimeError(f"{op}: padding {paddings} must be at most half of the kernel size {sizes}")
    return [Slide(*each, bool(ceil_mode)) for each in zip(sizes, strides, paddings, dilations)]


def _sliding(op: str, input: Tensor, slides: list[Slide]) -> Any:
    image = input._shape[-len(slides) :]
    spans, lengths = zip(*map(sliding_spans, slides, image))
    if not all(lengths):
        sizes = tuple([each.taps for each in slides])
        raise RuntimeError(f"{op}: the output would be empty: kernel size {sizes} does not fit in the image {image}")
    return spans, lengths


def _suits_views(input: Tensor, slides: list[Slide]) -> bool:
    """The kernels have vectors across the channels, and a table of the windows. With few channels, both are slow."""
    x, rank = input._description, len(slides)
    is_large = x.numel >= _LEAST_VIEWED and x.shape[-rank - 1] < _FEWEST_CHANNELS and x.shape[-1] > _LONGEST_REPLAYED
    is_plain = x.is_row_major and x.format is None and x.dtype in (_dtypes.float32, _dtypes.float64)
    if not (is_large and is_plain and input.is_cpu) or is_transformed():
        return False
    fits = (each.taps <= size and each.dilation == 1 for each, size in zip(slides, x.shape[-rank:]))
    return all(fits) and not slides[0].ceil_mode


def _through_views(input: Tensor, slides: list[Slide], reduce: Callable[..., Tensor], filler: float) -> Tensor:
    """Pool one dimension at a time, by reducing a view of its windows."""
    if any(each.padding for each in slides):
        input = pad(input, [each.padding for each in slides[::-1] for _ in range(2)], value=filler)
    for dim, each in enumerate(slides, -len(slides)):
        input = reduce(input.unfold(dim, each.taps, each.stride), -1)
    return input.contiguous()


def _adaptive(op: str, rank: int, input: Tensor, output_size: Any) -> tuple[Spans, ...]:
    _check_input(op, rank, input)
    image = input._shape[-rank:]
    if isinstance(output_size, tuple | list) and len(output_size) == rank:
        output_size = [size if count is None else count for size, count in zip(image, output_size)]
    return tuple(map(adaptive_spans, per_dimension(op, "output_size", output_size, rank, 0), image))


def _lengths(spans: Sequence[Spans]) -> list[Sequence[int]]:
    return [each.lengths() for each in spans]


def _for_each_window(input: Tensor, values: Sequence[Sequence[int]]) -> Any:
    """The product of one value from each dimension: a number if it is the same for all windows."""
    return math.prod(
        input.new_tensor(as_vector(each)).view((-1,) + (1,) * (len(values) - dim - 1))
        if (common := common_value(each)) is None
        else common
        for dim, each in enumerate(values)
    )


def _maximum(input: Tensor, spans: tuple[Spans, ...], return_indices: bool) -> Any:
    # A dilated window can miss a small image altogether. It pools any element, and is masked afterwards.
    is_dilated = any(each.step > 1 for each in spans)
    hits = [tuple(int(length > 0) for length in each) for each in _lengths(spans)] if is_dilated else []
    if missed := any(0 in each for each in hits):
        spans = tuple(
            Spans(tuple(map(math.prod, zip(each.starts, hit))), tuple(max(stop, 1) for stop in each.stops), each.step)
            for each, hit in zip(spans, hits)
        )

    def pool(x: Tensor) -> Any:
        values, indices = _max_pool(x, spans=spans, with_indices=return_indices or x.requires_grad or is_transformed())
        if missed:
            values = values.masked_fill(values.new_ones(()) * _for_each_window(values, hits) == 0, -math.inf)
        return (values, indices) if return_indices else values

    return batched(len(spans), pool, input)


@in_float32
def _average(input: Tensor, spans: tuple[Spans, ...], counts: Sequence[Sequence[int]]) -> Tensor:
    totals = batched(len(spans), lambda x: _sum_pool(x, spans=spans), input)
    totals = totals.contiguous() if len(spans) == 3 else totals  # PyTorch's are never channels-last
    return totals.div(
        _for_each_window(input, counts), rounding_mode=None if input._dtype.is_floating_point else "trunc"
    )


def _define(rank: int) -> list[Callable[..., Any]]:
    def max_pool(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """Return the maximum of each window. The first of equal maxima gets the index and the gradient."""
        slides = _slides(op := f"max_pool{rank}d", rank, input, kernel_size, stride, padding, dilation, ceil_mode)
        if not (return_indices or input.requires_grad) and _suits_views(input, slides):
            return _through_views(input, slides, Tensor.amax, -math.inf)
        return _maximum(input, _sliding(op, input, slides)[0], return_indices)

    def avg_pool(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """Return the mean of each window."""
        slides = _slides(op := f"avg_pool{rank}d", rank, input, kernel_size, stride, padding, 1, ceil_mode)
        if divisor_override == 0:
            raise RuntimeError(f"{op}: divisor_override must not be zero")
        if (count_include_pad or not any(each.padding for each in slides)) and _suits_views(input, slides):
            count = divisor_override or math.prod([each.taps for each in slides])
            return _through_views(input, slides, Tensor.sum, 0) / count
        spans, padded = _sliding(op, input, slides)
        counts = padded if count_include_pad else _lengths(spans)
        return _average(input, spans, [(divisor_override,)] if divisor_override else counts)

    def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        """Return the maximum of each of ``output_size`` windows that together cover the image."""
        return _maximum(input, _adaptive(f"adaptive_max_pool{rank}d", rank, input, output_size), return_indices)

    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Tensor:
        """Return the mean of each of ``output_size`` windows that together cover the image."""
        spans = _adaptive(f"adaptive_avg_pool{rank}d", rank, input, output_size)
        check_kind(f"adaptive_avg_pool{rank}d", input._dtype, "f")
        if all(len(each.starts) == 1 for each in spans):
            return input.mean(range(-rank, 0), keepdim=True)
        return _average(input, spans, _lengths(spans))

    forms: list[Callable[..., Any]] = [max_pool, avg_pool, adaptive_max_pool, adaptive_avg_pool]
    return [checked(planned(named(f"{form.__name__}{rank}d", form.__doc__ or "", form))) for form in forms]


max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d = _define(1)
max_pool2d, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d = _define(2)
max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d = _define(3)
