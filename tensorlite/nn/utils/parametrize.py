"""Computing a module's parameter or buffer from others, each time that it is read."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ..modules.container import ModuleDict, ModuleList
from ..modules.module import Module
from ..parameter import Parameter

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization", "remove_parametrizations",
    "transfer_parametrizations_and_params", "type_before_parametrizations",
]  # fmt: skip

M = TypeVar("M", bound=Module)

_CACHE: ContextVar[dict[Module, Tensor] | None] = ContextVar("parametrize.cached", default=None)


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Compute each parametrized tensor only once inside this block."""
    outer = _CACHE.get()
    token = _CACHE.set({} if outer is None else outer)
    try:
        yield
    finally:
        _CACHE.reset(token)


def _inverse_or_same(module: Module, value: Any) -> Any:
    with no_grad(), contextlib.suppress(NotImplementedError):
        return module.right_inverse(value) if hasattr(module, "right_inverse") else value
    return value


def _check_alike(what: str, got: Any, wanted: Tensor, shape: bool = True) -> None:
    if not isinstance(got, Tensor) or got._dtype is not wanted._dtype or (shape and got._shape != wanted._shape):
        described = got._describe() if isinstance(got, Tensor) else type(got).__name__
        raise ValueError(f"parametrize: {what} must be a tensor like {wanted._describe()}, got {described}")


def _store(module: Module, name: str, value: Tensor, trained: bool, requires_grad: bool) -> None:
    if trained:
        module.register_parameter(name, value if isinstance(value, Parameter) else Parameter(value, requires_grad))
    else:
        module.register_buffer(name, value.detach() if value.requires_grad else value)


class ParametrizationList(ModuleList):
    """The parametrizations of one tensor, and what they start from: ``original``, or ``original0``, ``original1``..."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList: needs at least one module")
        super().__init__(modules)
        before, start = original.detach(), original
        for module in reversed(modules):
            start = _inverse_or_same(module, start)
        self.unsafe, self.is_tensor = unsafe, isinstance(start, Tensor)
        parts: Any = [start] if self.is_tensor else start
        if not isinstance(parts, Sequence) or not all(isinstance(part, Tensor) for part in parts):
            raise ValueError(
                f"parametrize: right_inverse must return one tensor or several, got {type(start).__name__}"
            )
        self.ntensors = len(parts)
        if self.is_tensor:  # the same object goes on being trained, so optimizers keep working
            _check_alike("the result of right_inverse", start, original, shape=False)
            original.data, parts = start, [original]
        for name, part in zip(self._original_names(), parts):
            _store(self, name, part, isinstance(original, Parameter), original.requires_grad)
        try:
            if not unsafe:
                _check_alike("without unsafe=True, the parametrization's result", self(), before)
        except Exception:
            original.data = before
            raise

    def _original_names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{at}" for at in range(self.ntensors)]

    def _originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._original_names()]

    @no_grad()
    def right_inverse(self, value: Any) -> None:
        """Set the originals so that the parametrized tensor is ``value``."""
        for module in reversed(list(self)):
            if not hasattr(module, "right_inverse"):
                raise RuntimeError(f"parametrize: {type(module).__name__} does not implement right_inverse")
            value = module.right_inverse(value)
        parts = [value] if self.is_tensor else value
        if not isinstance(parts, Sequence) or len(parts) != self.ntensors:
            raise ValueError(f"parametrize: right_inverse must return a sequence of {self.ntensors} tensors")
        for part, original in zip(parts, self._originals()):
            _check_alike("the result of right_inverse", part, original, shape=False)
        for part, original in zip(parts, self._originals()):
            original.data = part

    def forward(self) -> Tensor:
        first, *others = self
        value = first(*self._originals())
        for module in others:
            value = module(value)
        return value


def _property(name: str) -> property:
    def read(module: Module) -> Tensor:
        steps, cache = module.parametrizations[name], _CACHE.get()
        if cache is not None and steps not in cache:
            cache[steps] = steps()
        return steps() if cache is None else cache[steps]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _blank(base: type, names: Sequence[str]) -> Any:
    return object.__new__(_subclass(base, names))


def _subclass(base: type, names: Sequence[str]) -> type:
    """``base`` with a property for each name. No class is changed once made, so copies of a module may share it."""

    def assign(module: Module, name: str, value: Any) -> None:
        owner: Any = object if name in names else base
        owner.__setattr__(module, name, value)

    def reduce(module: Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (base, names), module.__getstate__()

    members = {name: _property(name) for name in names} | {"__setattr__": assign, "__reduce_ex__": reduce}
    return type(f"Parametrized{base.__name__}", (base,), members)


def _set_parametrizations(module: Module, name: str, steps: ParametrizationList | None) -> None:
    """Add or, with None, remove those of one tensor."""
    base = type_before_parametrizations(module)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    if steps is None:
        del module.parametrizations[name]
    else:
        module.parametrizations[name] = steps
    names = list(module.parametrizations)
    module.__class__ = _subclass(base, names) if names else base
    if not names:
        del module.parametrizations


def register_parametrization(module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> M:
    """Make ``module.<tensor_name>`` give ``parametrization`` of what it gave before, and return the module.

    An optional method ``right_inverse`` finds the starting value, and lets the tensor be assigned to. Unless
    ``unsafe``, the shape and the dtype must stay the same.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        steps = module.parametrizations[tensor_name]
        if not unsafe:
            before = getattr(module, tensor_name)
            _check_alike("without unsafe=True, the parametrization's result", after := parametrization(before), before)
            _check_alike("the result of right_inverse", _inverse_or_same(parametrization, after), before)
        steps.append(parametrization)
        steps.unsafe |= unsafe
    elif tensor_name in module._parameters or tensor_name in module._buffers:
        steps = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
        delattr(module, tensor_name)
        _set_parametrizations(module, tensor_name, steps)
    else:
        raise ValueError(
            f"register_parametrization: {type(module).__name__} has no parameter or buffer {tensor_name!r}"
        )
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Return whether the named tensor of ``module``, or any, is parametrized."""
    table = getattr(module, "parametrizations", None)
    return isinstance(table, ModuleDict) and (len(table) > 0 if tensor_name is None else tensor_name in table)


def type_before_parametrizations(module: Module) -> type:
    """Return the class that ``module`` was made as."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make the tensor a plain one again: with its current value, or else with the original's."""
    op = "remove_parametrizations"
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{op}: {type(module).__name__} has no parametrization of {tensor_name!r}")
    steps = module.parametrizations[tensor_name]
    if not (steps.is_tensor or leave_parametrized):
        raise ValueError(f"{op}: a tensor that has several originals needs leave_parametrized=True")
    value = original = steps._originals()[0]
    if leave_parametrized:
        with no_grad():
            value = getattr(module, tensor_name)
    if steps.is_tensor:
        original.data, value = value, original
    _set_parametrizations(module, tensor_name, None)
    _store(module, tensor_name, value, isinstance(original, Parameter), original.requires_grad)
    return module


def transfer_parametrizations_and_params(from_module: Module, to_module: M, tensor_name: str | None = None) -> M:
    """Give ``to_module`` the parametrizations, and the very originals, of one tensor of ``from_module`` or of all."""
    if is_parametrized(from_module):
        for name in list(from_module.parametrizations) if tensor_name is None else [tensor_name]:
            steps = copy.copy(from_module.parametrizations[name])
            vars(steps).update(
                {key: value.copy() for key, value in vars(steps).items() if isinstance(value, dict | set)}
            )
            if name in to_module._parameters or name in to_module._buffers:
                delattr(to_module, name)
            _set_parametrizations(to_module, name, steps)
    return to_module
