"""Tables of learned vectors."""

from __future__ import annotations

from typing import Any, Self

from ..._api import empty
from ..._core.tensor import Tensor
from ..._dtypes import DType
from ...sparse._embedding import padding_row
from .. import init
from ..functional._embedding import embedding, embedding_bag
from ..parameter import Parameter
from .module import Module

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Module):
    num_embeddings: int
    embedding_dim: int
    padding_idx: int | None
    weight: Parameter

    def _create(
        self, shape: tuple[int, int], padding_idx: int | None, given: Tensor | None, frozen: bool, **factory: Any
    ) -> None:
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx = padding_row(type(self).__name__, padding_idx, shape[0])
        if given is not None and given.shape != shape:
            raise AssertionError(f"{type(self).__name__}: the weight must have shape {shape}, got {given._shape}")
        self.weight = Parameter(empty(shape, **factory) if given is None else given, not frozen)
        if given is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    @classmethod
    def _from_table(cls, embeddings: Tensor, freeze: bool, *settings: Any, **more: Any) -> Self:
        if embeddings.ndim != 2:
            raise AssertionError(f"from_pretrained: the embeddings must be 2-D, got shape {embeddings._shape}")
        layer = cls(*embeddings.shape, *settings, _weight=embeddings, **more)
        return layer.requires_grad_(not freeze)

    def _shown(self, *names: str, **unless: Any) -> str:
        settings = self._settings(*names, **unless)
        return f"{self.num_embeddings}, {self.embedding_dim}" + (settings and f", {settings}")


class Embedding(_Table):
    """Look up a learned vector for each index. See :func:`~tensorlite.nn.functional.embedding`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self._create((num_embeddings, embedding_dim), padding_idx, _weight, _freeze, device=device, dtype=dtype)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """Make a layer that shares the memory of ``embeddings``."""
        settings = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        return cls._from_table(embeddings, freeze, *settings, _freeze=freeze)

    def forward(self, input: Tensor) -> Tensor:
        return embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )

    def extra_repr(self) -> str:
        return self._shown(padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, sparse=False)


class EmbeddingBag(_Table):
    """Reduce bags of learned vectors. See :func:`~tensorlite.nn.functional.embedding_bag`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.max_norm, self.norm_type, self.scale_grad_by_freq = max_norm, norm_type, scale_grad_by_freq
        self.mode, self.sparse, self.include_last_offset = mode, sparse, include_last_offset
        self._create((num_embeddings, embedding_dim), padding_idx, _weight, False, device=device, dtype=dtype)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """Make a layer that shares the memory of ``embeddings``."""
        settings = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        return cls._from_table(
            embeddings, freeze, *settings, include_last_offset=include_last_offset, padding_idx=padding_idx
        )

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        settings = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        return embedding_bag(
            input, self.weight, offsets, *settings, per_sample_weights, self.include_last_offset, self.padding_idx
        )

    def extra_repr(self) -> str:
        shown = f"{self._shown(max_norm=None, norm_type=2, scale_grad_by_freq=False)}, mode={self.mode!r}"
        return shown if self.padding_idx is None else f"{shown}, padding_idx={self.padding_idx}"
