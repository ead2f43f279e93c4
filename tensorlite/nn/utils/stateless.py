"""Running a module with other tensors in place of its parameters and buffers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ..._core.tensor import Tensor

if TYPE_CHECKING:
    from ..modules.module import Module

__all__ = ["functional_call"]


@contextlib.contextmanager
def _swapped(module: Module, name: str, value: Tensor) -> Iterator[Callable[[], Tensor]]:
    """Yields a function that reads what stands at ``name`` by then."""
    path, _, attribute = name.rpartition(".")
    owner = module.get_submodule(path)
    tables: list[dict[str, Any]] = [owner._parameters, owner._buffers]
    members = next((table for table in tables if attribute in table), vars(owner))
    before = {attribute: members[attribute]} if attribute in members else {}
    members[attribute] = value
    try:
        yield lambda: members[attribute]
    finally:
        members.update(before) if before else members.pop(attribute)


@contextlib.contextmanager
def _reparametrize_module(
    module: Module, parameters_and_buffers: Mapping[str, Tensor], tie_weights: bool = False, strict: bool = False
) -> Iterator[None]:
    """A block in which ``module`` has the given tensors. Libraries use this too."""
    given = dict(parameters_and_buffers)
    own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    if tie_weights:
        by_tensor = {id(own[name]): value for name, value in given.items() if name in own}
        if any(by_tensor[id(own[name])] is not value for name, value in given.items() if name in own):
            raise ValueError("functional_call: tied weights were given different values. Pass tie_weights=False.")
        given |= {name: by_tensor[id(x)] for name, x in own.items() if id(x) in by_tensor}
    if strict and given.keys() != own.keys():
        raise RuntimeError(f"functional_call: these names are missing or unexpected: {sorted(given.keys() ^ own)}")
    with contextlib.ExitStack() as swaps:
        current = {name: swaps.enter_context(_swapped(module, name, value)) for name, value in given.items()}
        yield
        if isinstance(parameters_and_buffers, dict):
            parameters_and_buffers.update({name: current[name]() for name in parameters_and_buffers})


def functional_call(
    module: Module, parameters_and_buffers: Mapping[str, Tensor], args: Any = None,
    kwargs: dict[str, Any] | None = None, *, tie_weights: bool = True, strict: bool = False,
) -> Any:  # fmt: skip
    """The older home of ``func.functional_call``, which takes just one dict."""
    with _reparametrize_module(module, parameters_and_buffers, tie_weights, strict):
        return module(*(args if isinstance(args, tuple) else () if args is None else (args,)), **kwargs or {})
