"""Batch normalisation layers."""

from __future__ import annotations

from typing import Any, ClassVar

from ... import _dtypes, distributed
from ..._api import ones, zeros
from ..._core.tensor import Tensor
from ..._operations._steps import advance
from .. import functional as F
from ._synced import synced_batch_norm
from .module import Module
from .normalization import _Affine

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm"]


class _NormBase(_Affine):
    """A layer with a scale, a shift and running statistics for each channel."""

    _version = 2  # which added num_batches_tracked
    _ranks: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: _dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        statistics = {
            "running_mean": zeros(num_features, device=device, dtype=dtype),
            "running_var": ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": zeros((), device=device, dtype=_dtypes.int64),
        }
        for name, buffer in statistics.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self._create_parameters(num_features, device, dtype, weight=affine, bias=affine and bias)

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            ranks = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(f"{type(self).__name__}: expected {ranks} input, got shape {tuple(input.shape)}")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *others: Any, **named: Any
    ) -> None:
        if self.track_running_stats and (local_metadata.get("version") or 1) < 2:
            count = self.num_batches_tracked
            is_unknown = count is not None and count.is_meta
            state_dict.setdefault(
                f"{prefix}num_batches_tracked", count.new_zeros((), device="cpu") if is_unknown else count
            )
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *others, **named)

    def extra_repr(self) -> str:
        settings = self._settings("eps", "momentum", "affine")
        return f"{self.num_features}, {settings}, bias={self.bias is not None}, {self._settings('track_running_stats')}"


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        counting = self.training and self.track_running_stats and self.num_batches_tracked is not None
        momentum = self.momentum
        if momentum is None:  # every batch so far weighs the same
            momentum = 1 / (self.num_batches_tracked.item() + 1) if counting and not input.is_meta else 0.0
        frozen = self.training and not self.track_running_stats
        mean, variance = (None, None) if frozen else (self.running_mean, self.running_var)
        output = self._normalise(input, mean, variance, momentum)
        if counting:
            advance(self.num_batches_tracked)
        return output

    def _normalise(self, input: Tensor, mean: Tensor | None, variance: Tensor | None, momentum: float) -> Tensor:
        return F.batch_norm(
            input, mean, variance, self.weight, self.bias, self.training or mean is None, momentum, self.eps
        )


class BatchNorm1d(_BatchNorm):
    """Batch norm over (batch, channels) or (batch, channels, length)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch norm over (batch, channels, height, width)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch norm over (batch, channels, depth, height, width)."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch norm that, in training, takes its statistics over the batches of all ranks in ``process_group``."""

    _ranks = (2, 3, 4, 5)

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, process_group: Any = None, device: Any = None,
        dtype: _dtypes.dtype | None = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _normalise(self, input: Tensor, mean: Tensor | None, variance: Tensor | None, momentum: float) -> Tensor:
        if not (self.training and distributed.is_initialized() and distributed.get_world_size(self.process_group) > 1):
            return super()._normalise(input, mean, variance, momentum)
        if input.shape[1] != self.num_features:
            raise RuntimeError(f"SyncBatchNorm: needs {self.num_features} channels, got shape {tuple(input.shape)}")
        return synced_batch_norm(input, mean, variance, self.weight, self.bias, momentum, self.eps, self.process_group)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """Replace every batch norm in ``module`` with one of these, which has the same parameters and statistics."""
        if isinstance(module, _BatchNorm):
            settings = module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats
            old, module = module, cls(*settings, process_group).train(module.training)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(module, name, getattr(old, name))
        for name, child in list(module._modules.items()):
            module._modules[name] = child if child is None else cls.convert_sync_batchnorm(child, process_group)
        return module
