"""Loss layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..._core.tensor import Tensor
from ..._dtypes import DType
from ..._operations._losses import chosen_reduction
from .. import functional as F
from ._function_layer import _FunctionLayer
from .distance import PairwiseDistance
from .linear import Linear

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CTCLoss", "CosineEmbeddingLoss", "CrossEntropyLoss", "GaussianNLLLoss",
    "HingeEmbeddingLoss", "HuberLoss", "KLDivLoss", "L1Loss", "LinearCrossEntropyLoss", "MSELoss",
    "MarginRankingLoss", "MultiLabelMarginLoss", "MultiLabelSoftMarginLoss", "MultiMarginLoss", "NLLLoss", "NLLLoss2d",
    "PoissonNLLLoss", "SmoothL1Loss", "SoftMarginLoss", "TripletMarginLoss", "TripletMarginWithDistanceLoss",
]  # fmt: skip

Flag = bool | None


class _Loss(_FunctionLayer):
    """A loss takes the tensors of its function, by position or by name."""

    def __init__(self, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean") -> None:
        self._keep(reduction=chosen_reduction(size_average, reduce, reduction))

    def forward(self, *tensors: Any, **named: Any) -> Any:
        return self._call(*tensors, **named)

    def extra_repr(self) -> str:
        return ""


class _WeightedLoss(_Loss):
    def __init__(
        self, weight: Tensor | None = None, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.register_buffer("weight", weight)


class MSELoss(_Loss, function=F.mse_loss):
    """The squared error."""


class L1Loss(_Loss, function=F.l1_loss):
    """The absolute error."""


class SmoothL1Loss(_Loss, function=F.smooth_l1_loss):
    """The absolute error, rounded off below ``beta``."""

    def __init__(
        self, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean", beta: float = 1.0
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.beta = beta


class HuberLoss(_Loss, function=F.huber_loss):
    """Half the squared error up to an error of ``delta``, and its tangent beyond."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        self._keep(reduction=reduction, delta=delta)


class BCELoss(_WeightedLoss, function=F.binary_cross_entropy):
    """The cross-entropy between probabilities and their targets."""


class BCEWithLogitsLoss(_WeightedLoss, function=F.binary_cross_entropy_with_logits):
    """:class:`BCELoss` of ``sigmoid(input)``, without overflow."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.register_buffer("pos_weight", pos_weight)


class NLLLoss(_WeightedLoss, function=F.nll_loss):
    """Minus the log-probability of each label."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: Flag = None,
        ignore_index: int = -100,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.ignore_index = ignore_index


class NLLLoss2d(NLLLoss):
    """An older name for :class:`NLLLoss`."""


class CrossEntropyLoss(_WeightedLoss, function=F.cross_entropy):
    """The cross-entropy between logits and class labels or probabilities."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: Flag = None,
        ignore_index: int = -100,
        reduce: Flag = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing


class LinearCrossEntropyLoss(_WeightedLoss, function=F.linear_cross_entropy):
    """:class:`CrossEntropyLoss` of the logits that its own layer, ``linear``, gives. ``options`` is a memory hint."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: Any = None,
        dtype: DType | None = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: Any = None,
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.num_classes, self.out_features = num_classes, out_features
        self.ignore_index, self.label_smoothing, self.options = ignore_index, label_smoothing, options
        self.linear = Linear(in_features, num_classes * math.prod(out_features), bias, device, dtype)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        weight = self.linear.weight.unflatten(0, (self.num_classes, *self.out_features))
        return self._call(input, weight, target, linear_bias=self.linear.bias)

    def extra_repr(self) -> str:
        sizes = f"{self.linear._settings('in_features')}, {self._settings('num_classes', 'out_features')}"
        others = self._settings("reduction", "ignore_index", "label_smoothing", "options")
        return f"{sizes}, bias={self.linear.bias is not None}, {others}"


class CTCLoss(_Loss, function=F.ctc_loss):
    """Connectionist temporal classification. It takes ``(log_probs, targets, input_lengths, target_lengths)``."""

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        self._keep(blank=blank, reduction=reduction, zero_infinity=zero_infinity)


class KLDivLoss(_Loss, function=F.kl_div):
    """``target * (log(target) - input)``. The divergence itself is ``reduction="batchmean"``."""

    def __init__(
        self, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean", log_target: bool = False
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.log_target = log_target


class PoissonNLLLoss(_Loss, function=F.poisson_nll_loss):
    """Minus the log-likelihood of counts."""

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        size_average: Flag = None,
        eps: float = 1e-8,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.log_input, self.full, self.eps = log_input, full, eps

    def forward(self, log_input: Tensor, target: Tensor) -> Tensor:
        return self._call(log_input, target)


class GaussianNLLLoss(_Loss, function=F.gaussian_nll_loss):
    """Minus the log-likelihood under normal distributions. It takes ``(input, target, var)``."""

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        self._keep(full=full, eps=eps, reduction=reduction)


class SoftMarginLoss(_Loss, function=F.soft_margin_loss):
    """``log(1 + exp(-target * input))``, for targets of 1 and -1."""


class MultiLabelSoftMarginLoss(_WeightedLoss, function=F.multilabel_soft_margin_loss):
    """Each sample's mean, over its classes, of the binary cross-entropy of the logits."""


class MultiLabelMarginLoss(_Loss, function=F.multilabel_margin_loss):
    """How far the scores of a sample's labels fail to lead those of its other classes by 1."""


class MultiMarginLoss(_WeightedLoss, function=F.multi_margin_loss):
    """How far the label's score fails to lead each other by ``margin``, to the power ``p``."""

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        self.p, self.margin = p, margin


class _MarginLoss(_Loss):
    def __init__(
        self, margin: float = 0.0, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.margin = margin


class MarginRankingLoss(_MarginLoss, function=F.margin_ranking_loss):
    """The shortfall of ``target * (input1 - input2)`` from ``margin``."""


class CosineEmbeddingLoss(_MarginLoss, function=F.cosine_embedding_loss):
    """One minus the cosine of two inputs where the target is 1, and its excess over ``margin`` where it is -1."""


class HingeEmbeddingLoss(_MarginLoss, function=F.hinge_embedding_loss):
    """A distance where the target is 1, and its shortfall from ``margin`` where it is -1."""

    def __init__(
        self, margin: float = 1.0, size_average: Flag = None, reduce: Flag = None, reduction: str = "mean"
    ) -> None:
        super().__init__(margin, size_average, reduce, reduction)


class TripletMarginLoss(_MarginLoss, function=F.triplet_margin_loss):
    """By how much the negative fails to be ``margin`` further from the anchor than the positive is."""

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        size_average: Flag = None,
        reduce: Flag = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(margin, size_average, reduce, reduction)
        self.p, self.eps, self.swap = p, eps, swap


class TripletMarginWithDistanceLoss(_Loss, function=F.triplet_margin_with_distance_loss):
    """:class:`TripletMarginLoss` for any distance."""

    def __init__(
        self,
        *,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        distance = PairwiseDistance() if distance_function is None else distance_function
        self._keep(distance_function=distance, margin=margin, swap=swap, reduction=reduction)
