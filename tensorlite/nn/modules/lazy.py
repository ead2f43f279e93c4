"""Layers that learn the size of their input from the first call, or from a checkpoint."""

from __future__ import annotations

from typing import Any, ClassVar

from ..._core.tensor import Tensor
from ..parameter import Parameter, UninitializedBuffer, UninitializedParameter, is_lazy
from .batchnorm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from .conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from .instancenorm import InstanceNorm1d, InstanceNorm2d, InstanceNorm3d
from .linear import Linear

__all__ = [
    "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d", "LazyConv1d", "LazyConv2d", "LazyConv3d",
    "LazyConvTranspose1d", "LazyConvTranspose2d", "LazyConvTranspose3d", "LazyInstanceNorm1d", "LazyInstanceNorm2d",
    "LazyInstanceNorm3d", "LazyLinear",
]  # fmt: skip


def _initialize(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{type(module).__name__}: initialize_parameters has left something uninitialized")
    vars(module).pop("_initialize_hook").remove()
    module.__class__ = module.cls_to_become or type(module)


class LazyModuleMixin:
    """For a module with uninitialized parameters. After its first call, its class is ``cls_to_become`` if given."""

    cls_to_become: ClassVar[type | None] = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(_initialize, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Override this to ``materialize`` the parameters and buffers, given the arguments of the first call."""
        raise NotImplementedError(f"initialize_parameters: {type(self).__name__} does not override it")

    def has_uninitialized_params(self: Any) -> bool:
        """Return whether one of the module's own parameters or buffers has no shape yet."""
        return any(map(is_lazy, (*self._parameters.values(), *self._buffers.values())))


class _SizedByInput(LazyModuleMixin):
    """A layer that is built for an input of size zero. The zeros in its shapes are filled in later."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        members = {**self._parameters, **self._buffers}
        self._shapes = {name: x._shape for name, x in members.items() if x is not None and x._shape}
        for name in self._shapes:
            x = members[name]
            kind = UninitializedParameter if isinstance(x, Parameter) else UninitializedBuffer
            setattr(self, name, kind(device=x.device, dtype=x.dtype))

    def _take_size(self: Any, input: Tensor) -> int:
        """Note the input's size, and return what it makes of the zeros."""
        self.num_features = input._shape[1]
        return self.num_features

    def initialize_parameters(self: Any, input: Tensor) -> None:
        size, fresh = self._take_size(input), self.has_uninitialized_params()
        for name, shape in self._shapes.items():
            if is_lazy(x := getattr(self, name)):
                x.materialize([each or size for each in shape])
        if fresh:
            self.reset_parameters()

    def reset_parameters(self: Any) -> None:
        if "_shapes" in vars(self) and not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]


class LazyLinear(_SizedByInput, Linear):
    """A :class:`Linear` without the argument ``in_features``."""

    cls_to_become = Linear

    def _take_size(self, input: Tensor) -> int:
        self.in_features = input._shape[-1]
        return self.in_features


class _LazyConv(_SizedByInput):
    def _take_size(self: Any, input: Tensor) -> int:
        if input.ndim - self._rank not in (1, 2):
            raise RuntimeError(f"{type(self).__name__}: needs channels and {self._rank} sizes, got {input._shape}")
        if (channels := input._shape[-self._rank - 1]) % self.groups:
            raise ValueError(f"{type(self).__name__}: groups={self.groups} must divide the {channels} channels")
        self.in_channels = channels
        return channels if self.transposed else channels // self.groups


class _LazyInstanceNorm(_SizedByInput):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)

    def _take_size(self: Any, input: Tensor) -> int:
        self._check_input_dim(input)
        self.num_features = input._shape[-self._ranks[0]]
        return self.num_features


class LazyConv1d(_LazyConv, Conv1d):
    """:class:`Conv1d` without the argument ``in_channels``."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    """:class:`Conv2d` without the argument ``in_channels``."""

    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    """:class:`Conv3d` without the argument ``in_channels``."""

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConv, ConvTranspose1d):
    """:class:`ConvTranspose1d` without the argument ``in_channels``."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConv, ConvTranspose2d):
    """:class:`ConvTranspose2d` without the argument ``in_channels``."""

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConv, ConvTranspose3d):
    """:class:`ConvTranspose3d` without the argument ``in_channels``."""

    cls_to_become = ConvTranspose3d


class LazyBatchNorm1d(_SizedByInput, BatchNorm1d):
    """:class:`BatchNorm1d` without the argument ``num_features``."""

    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_SizedByInput, BatchNorm2d):
    """:class:`BatchNorm2d` without the argument ``num_features``."""

    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_SizedByInput, BatchNorm3d):
    """:class:`BatchNorm3d` without the argument ``num_features``."""

    cls_to_become = BatchNorm3d


class LazyInstanceNorm1d(_LazyInstanceNorm, InstanceNorm1d):
    """:class:`InstanceNorm1d` without the argument ``num_features``."""

    cls_to_become = InstanceNorm1d


class LazyInstanceNorm2d(_LazyInstanceNorm, InstanceNorm2d):
    """:class:`InstanceNorm2d` without the argument ``num_features``."""

    cls_to_become = InstanceNorm2d


class LazyInstanceNorm3d(_LazyInstanceNorm, InstanceNorm3d):
    """:class:`InstanceNorm3d` without the argument ``num_features``."""

    cls_to_become = InstanceNorm3d
