"""Single calls without gradients: those of text generation, maps, reductions, selections and image ops."""

from collections.abc import Callable

import torch
from harness import WORKLOADS, Step, floats, integers
from torch import Tensor, nn

SQUARE, WEIGHT, CACHE, IMAGES = (2048, 2048), (8192, 2048), (1, 4, 4096, 64), (8, 16, 64, 64)


def _add(name: str, call: Callable[..., Tensor], dtype: torch.dtype, *shapes: tuple[int, ...]) -> None:
    def build() -> Step:
        inputs = [(floats(*shape) if dtype.is_floating_point else integers(256, *shape)).to(dtype) for shape in shapes]
        return lambda: call(*inputs).flatten()[:256].float().norm().item()

    WORKLOADS[name] = build


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return nn.functional.scaled_dot_product_attention(query, key, value, enable_gqa=True)


def _largest_of_groups(x: Tensor) -> Tensor:
    groups = (torch.arange(len(x)) % 100).unsqueeze(1).expand_as(x)
    return x.new_zeros(100, x.shape[1]).scatter_reduce(0, groups, x, "amax")


def _thumbnail(x: Tensor) -> Tensor:
    return nn.functional.interpolate(x, (180, 320), mode="bilinear", antialias=True)


_add("linear_1_row", nn.functional.linear, torch.float32, (1, 2048), WEIGHT)
_add("linear_8_rows", nn.functional.linear, torch.float32, (8, 2048), WEIGHT)
_add("linear_1_row_bfloat16", nn.functional.linear, torch.bfloat16, (1, 2048), WEIGHT)
_add("linear_8_rows_bfloat16", nn.functional.linear, torch.bfloat16, (8, 2048), WEIGHT)
_add("row_times_matrix", torch.matmul, torch.float32, (1, 8192), WEIGHT)
_add("attention_1_query", _attend, torch.float32, (1, 16, 1, 64), CACHE, CACHE)
_add("add_bfloat16", torch.add, torch.bfloat16, SQUARE, SQUARE)
_add("to_float16", Tensor.half, torch.float32, SQUARE)
_add("sin", torch.sin, torch.float32, SQUARE)
_add("erf", torch.erf, torch.float32, SQUARE)
_add("column_sums", lambda x: x.sum(0), torch.float32, SQUARE)
_add("row_maxima", lambda x: x.amax(1), torch.float32, SQUARE)
_add("count_positive", lambda x: (x > 0).sum(1), torch.float32, SQUARE)
_add("cumsum", lambda x: x.cumsum(1), torch.float32, SQUARE)
_add("addcmul", lambda x, y: x.addcmul(x, y, value=0.5), torch.float32, SQUARE, SQUARE)
_add("remainder", lambda x: x % 0.7, torch.float32, SQUARE)
_add("norm", lambda x: x.norm(dim=1), torch.float32, SQUARE)
_add("topk", lambda x: x.topk(8).values, torch.float32, SQUARE)
_add("median", lambda x: x.median(1).values, torch.float32, SQUARE)
_add("sort", lambda x: x.sort(1).values, torch.float32, SQUARE)
_add("masked_select", lambda x: x[x > 0], torch.float32, SQUARE)
_add("gather", lambda x, y: x.gather(1, (y.sigmoid() * 2047).long()), torch.float32, SQUARE, SQUARE)
_add("scatter_maxima", _largest_of_groups, torch.float32, SQUARE)
_add("pool_a_signal", lambda x: nn.functional.max_pool1d(x, 4), torch.float32, (8, 1, 160_000))
_add("grid_sample", lambda x, grid: nn.functional.grid_sample(x, grid.tanh()), torch.float32, IMAGES, (8, 64, 64, 2))
_add("resize_bytes", _thumbnail, torch.uint8, (1, 3, 720, 1280))
