"""The base class of optimizers."""

from __future__ import annotations

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from .._core.modes import enable_grad, no_grad
from .._core.tensor import Tensor

__all__ = ["Optimizer"]

Params = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]


class Optimizer:
    """Holds ``param_groups``, whose settings may be edited between steps, and the ``state`` of each parameter."""

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("optimizer: needs an iterable of tensors or of dicts, got one Tensor. Put it in a list.")
        self.defaults = defaults
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError("optimizer got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def _parameters(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add parameters, with any settings that differ from the defaults."""
        if not isinstance(param_group, dict) or isinstance(param_group["params"], set):
            raise TypeError("optimizer: a parameter group must be a dict whose 'params' have an order")
        params = [param_group["params"]] if isinstance(param_group["params"], Tensor) else list(param_group["params"])
        names = {}
        if params and all(isinstance(each, tuple) for each in params):
            names, params = {"param_names": [name for name, _ in params]}, [param for _, param in params]
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"optimizer: can only optimize tensors, got {type(param).__name__}")
            if not (param.is_leaf or param.retains_grad):
                raise ValueError("optimizer: can't optimize a non-leaf tensor")
        if not set(map(id, params)).isdisjoint(map(id, self._parameters())):
            raise ValueError("optimizer: some parameters appear in more than one parameter group")
        param_group.update({name: value for name, value in self.defaults.items() if name not in param_group})
        param_group.update(names, params=params)
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Reset the gradients of all parameters."""
        for param in self._parameters():
            param._clear_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. ``closure`` runs first, and its result is returned."""
        with enable_grad():
            loss = None if closure is None else closure()
        with no_grad():
            for group in self.param_groups:
                for param in group["params"]:
                    if param.grad is not None:
                        self._update(param, -param.grad if group.get("maximize") else param.grad, group)
        return loss

    def _update(self, param: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def state_dict(self) -> dict[str, Any]:
        """Return the settings and the state, with parameters as their numbers."""
        numbers: defaultdict[int, int] = defaultdict(itertools.count().__next__)
        groups = [group | {"params": [numbers[id(param)] for param in group["params"]]} for group in self.param_groups]
        state = {numbers[id(key)] if isinstance(key, Tensor) else key: value for key, value in self.state.items()}
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take the settings and a copy of the state from ``state_dict()``."""
        saved = copy.deepcopy(state_dict)
        sizes = [[len(group["params"]) for group in groups] for groups in (saved["param_groups"], self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"load_state_dict: the saved groups have {sizes[0]} parameters, but ours have {sizes[1]}")
        params = dict(
            zip((number for group in saved["param_groups"] for number in group["params"]), self._parameters())
        )
        self.state = defaultdict(dict)
        for key, state in saved["state"].items():
            if key in params:
                key, state = params[key], {name: _moved(name, value, params[key]) for name, value in state.items()}
            self.state[key] = state
        self.param_groups = [
            self.defaults | new | {"params": old["params"]}
            for old, new in zip(self.param_groups, saved["param_groups"])
        ]

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines += [
                f"Parameter Group {number}",
                *(f"    {key}: {group[key]}" for key in sorted(group) if key != "params"),
            ]
        return "\n".join([*lines, ")"])


def _moved(name: str, value: Any, param: Tensor) -> Any:
    if not isinstance(value, Tensor) or name == "step":
        return value
    return value.to(param.device, param.dtype if param.is_floating_point() else None)


def _check_settings(optimizer: str, differentiable: bool, **settings: Any) -> None:
    """The named settings must not be negative."""
    if differentiable:
        raise NotImplementedError(f"{optimizer}: differentiable=True is not supported")
    for name, value in settings.items():
        if not value >= 0:
            raise ValueError(f"{optimizer}: {name} must not be negative, got {value}")
