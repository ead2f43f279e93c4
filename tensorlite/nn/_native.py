"""The functions of ``nn.functional`` that PyTorch has at the top level too, there mostly with other arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.tensor import Tensor
from .._dispatch.publishing import export, function, named
from .._shapes import Ints
from . import functional as F
from .functional import _grids

native = function(out=False)

export(out=False)(F.hardshrink)
export(out=False)(F.prelu)
for _name in (
    "adaptive_avg_pool1d", "avg_pool1d", "bilinear", "celu", "celu_", "channel_shuffle", "conv_tbc",
    "cosine_similarity", "max_pool1d", "max_pool1d_with_indices", "max_pool2d", "max_pool3d", "pairwise_distance",
    "pdist", "pixel_shuffle", "pixel_unshuffle", "rms_norm", "rrelu", "rrelu_", "selu", "selu_", "threshold",
    "threshold_",
):  # fmt: skip
    native(getattr(F, _name))


@native
def adaptive_max_pool1d(input: Tensor, output_size: Ints) -> tuple[Tensor, Tensor]:
    """Return the maxima of ``output_size`` windows that together cover the sequence, and their indices."""
    return F.adaptive_max_pool1d(input, output_size, True)


@native
def layer_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """Return ``nn.functional.layer_norm``. ``cudnn_enable`` is only a hint."""
    return F.layer_norm(input, normalized_shape, weight, bias, eps)


@native
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """Return ``nn.functional.group_norm``. ``cudnn_enabled`` is only a hint."""
    return F.group_norm(input, num_groups, weight, bias, eps)


def _parameters_first(norm: Callable[..., Tensor]) -> None:
    def definition(
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
        cudnn_enabled: bool,
    ) -> Tensor:
        return norm(input, running_mean, running_var, weight, bias, training, momentum, eps)

    doc = f"Return ``nn.functional.{norm.__name__}``, with the parameters first. ``cudnn_enabled`` is only a hint."
    native(named(norm.__name__, doc, definition))


_parameters_first(F.batch_norm)
_parameters_first(F.instance_norm)


@native
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    """Return a convolution or its transpose, over one to three dimensions."""
    if (rank := weight.ndim - 2) not in (1, 2, 3):
        raise RuntimeError(f"convolution: the weight must have 3 to 5 dimensions, got shape {weight._shape}")
    if transposed:
        return getattr(F, f"conv_transpose{rank}d")(
            input, weight, bias, stride, padding, output_padding, groups, dilation
        )
    return getattr(F, f"conv{rank}d")(input, weight, bias, stride, padding, dilation, groups)


@function("grid_sampler_2d", "grid_sampler_3d", out=False)
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """Return ``nn.functional.grid_sample``, with its modes by number."""
    return F.grid_sample(
        input, grid, _grids.MODES[interpolation_mode], _grids.PADDING_MODES[padding_mode], align_corners
    )


def _dropout_forms(name: str, drop: Callable[..., Tensor]) -> None:
    def new(input: Tensor, p: float, train: bool) -> Tensor:
        return drop(input, p, train)

    def in_place(input: Tensor, p: float, train: bool) -> Tensor:
        return drop(input, p, train, True)

    native(named(name, f"Return ``nn.functional.{drop.__name__}``.", new))
    native(named(f"{name}_", f"The in-place form of :func:`{name}`.", in_place))


_dropout_forms("dropout", F.dropout)
_dropout_forms("feature_dropout", F.dropout2d)
_dropout_forms("alpha_dropout", F.alpha_dropout)
_dropout_forms("feature_alpha_dropout", F.feature_alpha_dropout)


def _numbered_reduction(loss: Callable[..., Tensor], parameters: str) -> None:
    def definition(*args: Any, **kwargs: Any) -> Tensor:
        names = parameters.split()
        if len(args) > len(names):
            raise TypeError(f"{loss.__name__}: takes the arguments {', '.join(names)}; got {len(args)} of them")
        given = dict(**dict(zip(names, args)), **kwargs)
        return loss(**given | {"reduction": ("none", "mean", "sum")[given.get("reduction", 1)]})

    doc = f"Return ``nn.functional.{loss.__name__}`` of ``{parameters}``. Reductions 0, 1, 2 are none, mean and sum."
    native(named(loss.__name__, doc, definition))


_numbered_reduction(F.binary_cross_entropy_with_logits, "input target weight pos_weight reduction")
_numbered_reduction(F.cosine_embedding_loss, "input1 input2 target margin reduction")
_numbered_reduction(F.ctc_loss, "log_probs targets input_lengths target_lengths blank reduction zero_infinity")
_numbered_reduction(F.hinge_embedding_loss, "input target margin reduction")
_numbered_reduction(F.kl_div, "input target reduction log_target")
_numbered_reduction(F.margin_ranking_loss, "input1 input2 target margin reduction")
_numbered_reduction(F.poisson_nll_loss, "input target log_input full eps reduction")
_numbered_reduction(F.triplet_margin_loss, "anchor positive negative margin p eps swap reduction")
