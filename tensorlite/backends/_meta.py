"""The meta device, whose tensors have a description and no values. Ops on it run their result rule and no kernel."""

from __future__ import annotations

from .._device import device
from ._backend import Backend
from ._numpy import NUMPY


class _MetaBackend(Backend):
    _has_values = False

    def __init__(self) -> None:
        super().__init__("meta", NUMPY.xp)  # for its dtypes alone
        self._strided = False
        self.device = self._ready_for = device("meta")


META = _MetaBackend()
