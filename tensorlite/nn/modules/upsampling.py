"""Layers that resize images."""

from __future__ import annotations

from ..._shapes import Ints
from .. import functional as F
from ..functional._interpolation import Scales
from ._function_layer import _FunctionLayer

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]


class Upsample(_FunctionLayer, function=F.interpolate):
    """Resize (batch, channels, ...) to ``size`` or by ``scale_factor``, as ``nn.functional.interpolate`` does."""

    _added_settings = (("recompute_scale_factor", True),)

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: Scales | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self._keep(size=size, mode=mode, align_corners=align_corners, recompute_scale_factor=recompute_scale_factor)
        self.scale_factor: Scales | None = None
        if scale_factor is not None:
            several = isinstance(scale_factor, tuple | list)
            self.scale_factor = tuple(map(float, scale_factor)) if several else float(scale_factor)  # type: ignore[arg-type]

    def extra_repr(self) -> str:
        return f"{self._settings('size' if self.scale_factor is None else 'scale_factor')}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """:class:`Upsample` with ``mode="nearest"``."""

    def __init__(self, size: Ints | None = None, scale_factor: Scales | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """:class:`Upsample` with ``mode="bilinear"`` and ``align_corners=True``."""

    def __init__(self, size: Ints | None = None, scale_factor: Scales | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)
