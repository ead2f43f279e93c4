"""``ops.aten``: our own ops under the names, and with the arguments, that PyTorch's operators have."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from .. import _api, _dtypes, fft, linalg, special
from .._core.interception import Operands, Options
from .._core.tensor import Tensor
from ..nn import functional as F
from ._operators import OpOverload, OpOverloadPacket

# An op tells its overloads apart by their arguments, so each of these names is the op itself.
_OVERLOADS = """
    default out Tensor Scalar self other input int float dim dims dim_IntList dim_int dtype device dtype_layout size
    sizes Tensor_Tensor Tensor_Scalar Scalar_Tensor Scalar_Scalar Tensor_mode Scalar_mode Tensor_float float_Tensor
    float_float List ScalarList ScalarSelf ScalarOther ScalarOpt_dim self_int self_Tensor start start_step correction
    stable src value reduce value_reduce two using_ints low low_dtype generator m decimals indices sections p periodic
    memory_format padding indexing int_Scalar int_Tensor bin_ct bins_tensor sparse_dim padding_idx"""
_SAME_AS_FUNCTIONAL = """
    adaptive_avg_pool2d adaptive_avg_pool3d avg_pool2d avg_pool3d gelu glu hardsigmoid hardswish hardtanh hardtanh_
    leaky_relu leaky_relu_ linear mish one_hot pad relu6 scaled_dot_product_attention silu softplus softshrink"""
# Our functions of these names take or return something else than the operators do.
_UNLIKE = {"lstm", "gru"}
_PREFIXES = {"linalg_": linalg, "fft_": fft, "special_": special}


def _slice(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    return input[(slice(None),) * range(input.ndim)[dim] + (slice(start, end, step),)]


def _index(indices: list[Tensor | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if each is None else each for each in indices)


def _to_copy(
    input: Tensor, *, dtype: Any = None, device: Any = None, layout: Any = None, pin_memory: Any = None, **options: Any
) -> Tensor:
    if layout not in (None, input.layout):
        raise RuntimeError(f"_to_copy: cannot change the layout from {input.layout} to {layout}")
    return input.to(device or input.device, dtype or input.dtype, copy=True, **options)


def _embedding(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    padding = None if padding_idx < 0 else padding_idx
    return F.embedding(indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)


def _embedding_bag(
    weight: Tensor, indices: Tensor, offsets: Tensor, scale_grad_by_freq: bool = False, mode: int = 0,
    sparse: bool = False, per_sample_weights: Tensor | None = None, include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """Return the bags' values, the bag of each index, the bags' sizes, and for the largest values their rows."""
    name = ("sum", "mean", "max")[mode]
    output = F.embedding_bag(
        indices, weight, offsets, None, 2, scale_grad_by_freq, name, sparse, per_sample_weights, include_last_offset,
        padding_idx,
    )  # fmt: skip
    places = _api.arange(len(indices), dtype=indices.dtype, device=indices.device)
    bags = _api.searchsorted(offsets[: len(output)], places, right=True) - 1
    counts = indices >= 0 if padding_idx is None else indices != padding_idx % len(weight)
    sizes = indices.new_zeros(len(output)).index_add(0, bags, counts.to(indices.dtype))
    if name != "max":
        return output, bags.to(indices.dtype), sizes, sizes.clone()
    is_largest = (weight.detach()[indices] == output.detach()[bags]) & counts[:, None]
    candidates = places[:, None].where(is_largest, len(places))
    first = places.new_full(output.shape, len(places))
    first.scatter_reduce_(0, bags[:, None].expand_as(candidates), candidates, "amin")
    return output, bags.to(indices.dtype), sizes, F.pad(indices, (0, 1))[first]  # an empty bag names row 0


def _softmax(softmax: Callable[..., Tensor], input: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return softmax(input, dim, dtype=_dtypes.float32 if half_to_float else None)


def _loss(function: Callable[..., Tensor], *parameters: str) -> Callable[..., Tensor]:
    """The operator of a loss has other parameters by position, and its reduction as a number."""

    def loss(input: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        options = dict(zip(parameters[: len(args)], args, strict=True), **kwargs)
        return function(input, target, reduction=("none", "mean", "sum")[options.pop("reduction", 1)], **options)

    return loss


def _elu(input: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return input.where(input > 0, F.elu(input * input_scale, alpha)) * scale


def _stft(
    input: Tensor, n_fft: int, hop_length: int | None = None, win_length: int | None = None, window: Any = None,
    *args: Any, **kwargs: Any,
) -> Tensor:  # fmt: skip
    """Only the overload that has ``pad_mode`` centres its frames."""
    is_centring = {"center", "pad_mode"} & kwargs.keys() or any(isinstance(each, str) for each in args)
    return _api.stft(
        input, n_fft, hop_length, win_length, window, *(args if is_centring else (False, "reflect", *args)), **kwargs
    )


def _unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, ...]:
    """What is not asked for is empty."""
    values, inverse, counts = _api.unique_consecutive(input, True, True, dim)
    wanted = (return_inverse, inverse), (return_counts, counts)
    return values, *[x if is_asked else x.new_empty(0) for is_asked, x in wanted]


def _fractional_pool(pool: Any, input: Tensor, kernel_size: Any, output_size: Any, random_samples: Tensor) -> Any:
    return pool(input, kernel_size, output_size, return_indices=True, _random_samples=random_samples)


def _unpool(rank: int, input: Tensor, indices: Tensor, output_size: Any, stride: Any = 1, padding: Any = 0) -> Tensor:
    """The indices alone say where each value goes."""
    planes = input.new_zeros(*input.shape[:-rank], math.prod(output_size))
    return planes.scatter(-1, indices.flatten(-rank), input.flatten(-rank)).unflatten(-1, output_size)


_LOSSES = {
    **dict.fromkeys(("l1_loss", "mse_loss", "multilabel_margin_loss", "soft_margin_loss"), "reduction"),
    "binary_cross_entropy": "weight reduction",
    "huber_loss": "reduction delta",
    "multi_margin_loss": "p margin weight reduction",
    "nll_loss": "weight reduction ignore_index",
    "smooth_l1_loss": "reduction beta",
}
_OWN_SPELLINGS: dict[str, Callable[..., Any]] = {
    "_local_scalar_dense": Tensor.item,
    "_log_softmax": functools.partial(_softmax, _api.log_softmax),
    "_softmax": functools.partial(_softmax, _api.softmax),
    "_to_copy": _to_copy,
    "_unsafe_view": Tensor.reshape,
    "alias": lambda input: input.view(input.shape),
    "block_diag": lambda tensors: _api.block_diag(*tensors),
    "constant_pad_nd": lambda input, pad, value=0: F.pad(input, pad, value=value),
    "elu": _elu,
    "elu_": lambda input, *args, **kwargs: input.copy_(_elu(input.clone(), *args, **kwargs)),
    "embedding": _embedding,
    "embedding_bag": _embedding_bag,
    "fractional_max_pool2d": functools.partial(_fractional_pool, F.fractional_max_pool2d),
    "fractional_max_pool3d": functools.partial(_fractional_pool, F.fractional_max_pool3d),
    "index": lambda input, indices: input[_index(indices)],
    "lift_fresh": lambda input: input,
    "log_sigmoid": F.logsigmoid,
    "max_unpool2d": functools.partial(_unpool, 2),
    "max_unpool3d": functools.partial(_unpool, 3),
    "native_channel_shuffle": F.channel_shuffle,
    "size": lambda input, dim=None: list(input.shape) if dim is None else input.size(dim),
    "slice": _slice,
    "stft": _stft,
    "sym_size": lambda input, dim=None: list(input.shape) if dim is None else input.size(dim),
    "tensordot": lambda input, other, dims_self, dims_other: _api.tensordot(input, other, (dims_self, dims_other)),
    "unique_consecutive": _unique_consecutive,
    **{name: _loss(getattr(F, name), *parameters.split()) for name, parameters in _LOSSES.items()},
    **{
        name: functools.partial(getattr(F, name.removesuffix("_with_indices")), return_indices=True)
        for name in ("adaptive_max_pool2d", "adaptive_max_pool3d", "max_pool2d_with_indices", "max_pool3d_with_indices")
    },
    **{name: getattr(Tensor, name) for name in ("_coalesced_", "_indices", "_nnz", "_values")},
    **{name: getattr(F, name) for name in _SAME_AS_FUNCTIONAL.split()},
}


def _function(name: str) -> Callable[..., Any] | None:
    if name in _OWN_SPELLINGS or name in _UNLIKE:
        return _OWN_SPELLINGS.get(name)
    for prefix, module in _PREFIXES.items():
        if name.startswith(prefix):
            return getattr(module, name.removeprefix(prefix), None)
    if name in _api.__all__:
        return getattr(_api, name)
    method = None if name.startswith("_") else getattr(Tensor, name, None)
    return method if callable(method) else None


class _Overload(OpOverload):
    def _run(self, args: Operands, kwargs: Options) -> Any:
        return self.overloadpacket._run(args, kwargs)


class _Packet(OpOverloadPacket):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__("aten", name)
        self._function = function
        self._overloads = {overload: _Overload(self, overload) for overload in _OVERLOADS.split()}

    def _run(self, args: Operands, kwargs: Options) -> Any:
        return self._function(*args, **{"input" if name == "self" else name: x for name, x in kwargs.items()})


@functools.cache
def packet(name: str) -> OpOverloadPacket | None:
    function = _function(name)
    return None if function is None else _Packet(name, function)
