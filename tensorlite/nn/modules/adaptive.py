"""The adaptive softmax of Grave et al. (2017), for many classes of very unequal frequency."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._api import cat
from ..._core.tensor import Tensor
from ..._dtypes import DType
from ..._operations._checks import fails, is_readable
from ..._operations._indexing import span_of
from ..._operations._losses import at_labels
from .container import ModuleList, Sequential
from .linear import Linear
from .module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """A head scores the classes below the first cutoff, and one cluster for each later range of classes.

    Each cluster scores its own classes, from ``div_value`` times fewer features than the one before.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if len(self.cutoffs) < 2 or any(not a < b == int(b) for a, b in itertools.pairwise([0, *self.cutoffs])):
            raise ValueError(
                f"AdaptiveLogSoftmaxWithLoss: cutoffs must be rising integers from 1 to {n_classes - 1}, got {cutoffs}"
            )
        self.in_features, self.n_classes, self.div_value, self.head_bias = in_features, n_classes, div_value, head_bias
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(self.cutoffs) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head, self.tail = Linear(in_features, self.head_size, head_bias, device, dtype), ModuleList()
        for level, (first, stop) in enumerate(itertools.pairwise(self.cutoffs), 1):
            sizes = in_features, int(in_features // div_value**level), stop - first
            self.tail.append(Sequential(*(Linear(a, b, False, device, dtype) for a, b in itertools.pairwise(sizes))))

    def reset_parameters(self) -> None:
        for layer in (self.head, *itertools.chain(*self.tail)):
            layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """Return the log-probability of each target, and minus their mean."""
        is_label = (target_ >= 0) & (target_ < self.n_classes)
        if input_.ndim > 2 or input_._shape[:-1] != target_._shape or fails(is_label):
            raise RuntimeError(
                f"AdaptiveLogSoftmaxWithLoss: needs (batch, features) and (batch,) labels below {self.n_classes}; "
                f"got {input_._shape} and {target_._shape}{span_of(target_)}"
            )
        x, labels = input_.reshape(-1, input_._shape[-1]), target_.reshape(-1)
        if not is_readable(labels):  # every cluster must then be computed for every row
            output = at_labels(self.log_prob(x), labels)
            return _ASMoutput(output.view(target_._shape), -output.mean())
        in_head, output = labels.clone(), x.new_zeros(len(x))
        for number, (first, stop) in enumerate(itertools.pairwise(self.cutoffs)):
            (rows,) = ((labels >= first) & (labels < stop)).nonzero(as_tuple=True)
            if len(rows):
                in_head[rows] = self.shortlist_size + number
                output[rows] = at_labels(self.tail[number](x[rows]).log_softmax(1), labels[rows] - first)
        output = output + at_labels(self.head(x).log_softmax(1), in_head)
        return _ASMoutput(output.view(target_._shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """Return the log-probabilities of all classes."""
        head, *shares = self.head(input).log_softmax(1).split([self.shortlist_size] + [1] * self.n_clusters, 1)
        return cat([head, *(cluster(input).log_softmax(1) + share for cluster, share in zip(self.tail, shares))], 1)

    def predict(self, input: Tensor) -> Tensor:
        """Return the likeliest class of each row."""
        if not is_readable(input):
            return self.log_prob(input).argmax(1)
        best = self.head(input).argmax(1)
        rare = best >= self.shortlist_size
        best[rare] = self.log_prob(input[rare]).argmax(1)
        return best
