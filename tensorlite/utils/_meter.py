"""Running loss and accuracy."""

from __future__ import annotations

import math
import operator

from .._core.tensor import Tensor
from ..nn import functional as F


class ClassificationMeter:
    """The mean loss and top-``k`` accuracy over all samples so far. Both are NaN before the first."""

    def __init__(self, k: int = 1) -> None:
        if operator.index(k) < 1:
            raise ValueError(f"ClassificationMeter: k must be at least 1, got {k}")
        self.k = k
        self.reset()

    def reset(self) -> None:
        """Forget all batches."""
        self.count, self._right, self._loss = 0, 0, 0.0

    def update(self, logits: Tensor, target: Tensor, loss: Tensor | float | None = None) -> None:
        """Add a batch. ``loss`` is its mean loss, and by default its cross-entropy."""
        accuracy, count = F.topk_accuracy(logits, target, self.k).item(), target.numel()
        if count:
            self._loss += count * float(F.cross_entropy(logits.detach(), target) if loss is None else loss)
            self._right += round(count * accuracy)
            self.count += count

    @property
    def loss(self) -> float:
        return self._loss / (self.count or math.nan)

    @property
    def accuracy(self) -> float:
        return self._right / (self.count or math.nan)

    def __repr__(self) -> str:
        return (
            f"ClassificationMeter(k={self.k}, count={self.count}, loss={self.loss:.4f}, accuracy={self.accuracy:.4f})"
        )
