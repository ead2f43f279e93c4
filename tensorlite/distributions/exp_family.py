"""A base for distributions whose entropy and divergence follow from their log-normaliser."""

from __future__ import annotations

from typing import Any

from .._core.modes import enable_grad
from .._core.tensor import Tensor
from ..autograd import grad
from .distribution import Distribution, _undefined

__all__ = ["ExponentialFamily"]


class ExponentialFamily(Distribution):
    """A subclass gives ``_natural_params``, ``_log_normalizer(*params)`` and ``_mean_carrier_measure``."""

    _natural_params: Any = _undefined("_natural_params")
    _mean_carrier_measure: Any = _undefined("_mean_carrier_measure")
    _log_normalizer: Any

    def _log_normalizer_along(self, params: Any) -> Tensor:
        """The tangent plane of the log-normaliser at this distribution's natural parameters, at ``params``."""
        own = [x.view_as(x) if x.requires_grad else x for x in self._natural_params]
        with enable_grad():
            free = [x if x.grad_fn is not None else x.detach().requires_grad_() for x in own]
            height = self._log_normalizer(*free)
            slopes = grad(height.sum(), free, create_graph=True)
        plane = height
        for slope, start, end in zip(slopes, own, params):
            rise = slope * (end - start)
            plane = plane + (rise.flatten(height.ndim - slope.ndim).sum(-1) if slope.ndim > height.ndim else rise)
        return plane

    def entropy(self) -> Tensor:
        return self._log_normalizer_along([0] * len(self._natural_params)) - self._mean_carrier_measure
