"""Forward-mode differentiation: inside ``dual_level``, each op computes its result's tangent too."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from .._core.interception import switch, transforms
from .._core.modes import LOCAL
from .._core.tensor import Tensor
from .._transforms.tangents import Level

__all__ = ["UnpackedDualTensor", "dual_level", "enter_dual_level", "exit_dual_level", "make_dual", "unpack_dual"]


class _UserLevel(Level):
    """The level of ``dual_level``, as against those that ``func.jvp`` makes."""


class UnpackedDualTensor(NamedTuple):
    """What :func:`unpack_dual` returns."""

    primal: Tensor
    tangent: Tensor | None


def _current(op: str, level: int | None) -> Level | None:
    found = [mode for mode in transforms() if isinstance(mode, Level)]
    if found and level not in (None, 0):
        raise RuntimeError(f"{op}: the only level is 0, got {level}")
    return found[-1] if found else None


def enter_dual_level() -> int:
    """Start forward mode in this thread, and return the level's number. Prefer :class:`dual_level`."""
    if any(isinstance(mode, _UserLevel) for mode in transforms()):
        raise RuntimeError("dual_level: nested forward mode AD is not supported here. Nest func.jvp instead.")
    LOCAL.state.modes += (_UserLevel(),)
    return 0


def exit_dual_level(*, level: int | None = None) -> None:
    """End forward mode, and drop all tangents."""
    if not isinstance(current := _current("exit_dual_level", level), _UserLevel):
        raise RuntimeError("exit_dual_level: there is no level to exit, or it is not the last one entered")
    switch(current, False)


class dual_level(contextlib.ContextDecorator):
    """A block in which tensors can have tangents."""

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *error: object) -> None:
        exit_dual_level()


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """Return a tensor on the memory of ``tensor`` that has ``tangent`` as its tangent."""
    if (current := _current("make_dual", level)) is None:
        raise RuntimeError("make_dual: needs a level of forward mode. Call it inside dual_level().")
    for name, x in (("primal", tensor), ("tangent", tangent)):
        if not x._dtype._differentiable:
            raise ValueError(f"make_dual: the {name} must be floating point or complex, got {x._dtype}")
    if tensor._is_sparse or tangent._is_sparse:
        raise NotImplementedError("make_dual: needs dense tensors. Make the sparse tensor from dual values.")
    if (tensor._shape, tensor.device) != (tangent._shape, tangent.device):
        raise RuntimeError(f"make_dual: the tangent is {tangent._describe()}, but the tensor {tensor._describe()}")
    if current.tangent_of(tensor) is not None or current.tangent_of(tangent) is not None:
        raise RuntimeError("make_dual: the tensor or the tangent already has a tangent at this level")
    return current.dual(tensor, tangent)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """Return a tensor without its tangent, and that tangent or None."""
    if (current := _current("unpack_dual", level)) is None:
        return UnpackedDualTensor(tensor, None)
    if tensor._is_sparse:
        if current.tangent_of(tensor._stored_values()) is not None:
            raise NotImplementedError("unpack_dual: needs a dense tensor. Unpack values() or to_dense().")
        return UnpackedDualTensor(tensor, None)
    return UnpackedDualTensor(current.primal(tensor), current.tangent_of(tensor))
