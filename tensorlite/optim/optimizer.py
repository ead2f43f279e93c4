"""The base class of optimizers."""

from __future__ import annotations

import copy
import functools
import inspect
import itertools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from .. import _dtypes
from .._api import tensor
from .._core.graph import RemovableHandle
from .._core.modes import enable_grad, no_grad
from .._core.tensor import Tensor
from ..autograd.profiler import record_function

__all__ = ["Optimizer", "ParamsT", "register_optimizer_step_post_hook", "register_optimizer_step_pre_hook", "required"]

ParamsT = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
Group = dict[str, Any]
Hook = Callable[..., Any]
F = TypeVar("F", bound=Callable[..., Any])

required: Any = object()  # the default of a setting that every group must give
_EVERY_STEP: dict[str, dict[int, Hook]] = {"pre": {}, "post": {}}
_NOT_NEGATIVE = ("lr", "weight_decay", "momentum", "alpha", "lr_decay", "initial_accumulator_value", "momentum_decay")


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """Like ``Optimizer.register_step_pre_hook``, for all optimizers."""
    return RemovableHandle(_EVERY_STEP["pre"], hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """Like ``Optimizer.register_step_post_hook``, for all optimizers."""
    return RemovableHandle(_EVERY_STEP["post"], hook)


def _use_grad_for_differentiable(step: F) -> F:
    """For the optimizers of other libraries: record a step only if the setting ``differentiable`` is on."""

    @functools.wraps(step)
    def stepping(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        with enable_grad() if self.defaults["differentiable"] else no_grad():
            return step(self, *args, **kwargs)

    return cast(F, stepping)


def _default_to_fused_or_foreach(
    params: list[Tensor], differentiable: bool, use_fused: bool = False
) -> tuple[bool, bool]:
    """Whether another library's optimizer should take its fused form, or its form for lists. Neither is quicker."""
    return False, False


def _get_capturable_supported_devices(supports_xla: bool = True) -> list[str]:
    return ["cuda"]


def _with_hooks(step: F) -> F:
    @functools.wraps(step)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        self = args[0]
        self._opt_called = True
        if type(self).step is not hooked:  # called by a subclass's step, which runs the hooks
            return step(*args, **kwargs)
        with record_function(f"Optimizer.step#{type(self).__name__}.step"):
            for hook in (*_EVERY_STEP["pre"].values(), *self._hooks["step_pre"].values()):
                changed = hook(self, args, kwargs)
                if changed is not None and not (isinstance(changed, tuple) and len(changed) == 2):
                    raise RuntimeError(f"step: the hook {hook!r} must return None or (args, kwargs), got {changed!r}")
                args, kwargs = changed or (args, kwargs)
            result = step(*args, **kwargs)
            for hook in (*self._hooks["step_post"].values(), *_EVERY_STEP["post"].values()):
                hook(self, args, kwargs)
        return result

    return cast(F, hooked)


class Optimizer:
    """Holds ``param_groups``, whose settings may be edited between steps, and the ``state`` of each parameter.

    A subclass passes its default settings to this constructor, and defines ``step``.
    """

    _scalar_state: tuple[str, ...] = ()  # the entries of a parameter's state that are tensors of one number

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("optimizer: needs an iterable of tensors or of dicts, got one Tensor. Put it in a list.")
        self.defaults: Group = defaults
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError("optimizer got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        owner = next(kind for kind in cls.__mro__ if "step" in vars(kind))
        if owner is cls or not issubclass(owner, Optimizer):  # a copy of an inherited step would hide a sibling's
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_hooks", "step")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Older files lack the newer settings, and have plain numbers where there are now tensors."""
        vars(self).update(state)
        settings = self._first_settings()
        for group in state.get("param_groups", ()) if settings else ():
            group.update({name: value for name, value in settings.items() if name not in group})
            for kept in filter(None, map(self.state.get, group["params"])):
                plain = [name for name in self._scalar_state if isinstance(kept.get(name), int | float)]
                kept.update({name: _scalar(float(kept[name])) for name in plain})

    def _first_settings(self) -> Group:
        """The default settings of the built-in optimizer that this is, which is how it behaved before it had each."""
        found: Group = {}
        for kind in reversed(type(self).__mro__):
            if kind.__module__.startswith("tensorlite."):
                arguments = inspect.signature(kind).parameters.values()
                found |= {each.name: each.default for each in arguments if each.default is not each.empty}
        return found

    @functools.cached_property
    def _hooks(self) -> defaultdict[str, dict[int, Hook]]:
        """Made on demand, since wrappers of other optimizers often skip this constructor."""
        return defaultdict(dict)

    def _accelerator_graph_capture_health_check(self) -> None:
        """Other libraries' optimizers call this. No graph is ever being captured, so nothing can be wrong."""

    _cuda_graph_capture_health_check = _accelerator_graph_capture_health_check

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
            if not (param.is_leaf or param.retains_grad or self.defaults.get("differentiable")):
                raise ValueError("optimizer: can't optimize a non-leaf tensor")
        if (
            self.param_groups
            and params
            and ("param_names" in param_group | names) != ("param_names" in self.param_groups[0])
        ):
            raise ValueError("optimizer: either all parameter groups have names, or none")
        if missing := [name for name, value in self.defaults.items() if value is required and name not in param_group]:
            raise ValueError(f"optimizer: a parameter group lacks the required settings {missing}")
        if len(set(map(id, params))) < len(params):
            warnings.warn("optimizer: a parameter group has duplicate parameters, which step twice", stacklevel=3)
        if not set(map(id, params)).isdisjoint(map(id, self._parameters())):
            raise ValueError("optimizer: some parameters appear in more than one parameter group")
        param_group.update({name: value for name, value in self.defaults.items() if name not in param_group})
        param_group.update(names, params=params)
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Reset the gradients of all parameters."""
        for param in self._parameters():
            param._clear_grad(set_to_none)

    @_with_hooks
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. ``closure`` runs first, and its result is returned."""
        with enable_grad():
            loss = None if closure is None else closure()
        with no_grad():
            for group in self.param_groups:
                dense = []
                for param in group["params"]:
                    if (grad := param._grad) is not None:
                        grad = -grad if group.get("maximize") else grad
                        if not grad._is_sparse:
                            dense.append((param, grad))
                        else:
                            self._update_sparse(param, grad, group)
                self._update_all(dense, group)
        return loss

    def _update_all(self, dense: list[tuple[Tensor, Tensor]], group: Group) -> None:
        for param, grad in dense:
            self._update(param, grad, group)

    def _update_sparse(self, param: Tensor, grad: Tensor, group: Group) -> None:
        raise RuntimeError(
            f"{type(self).__name__} does not support sparse gradients. Use SGD, Adagrad, Adam, AdamW or SparseAdam."
        )

    def _update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def state_dict(self) -> dict[str, Any]:
        """Return the settings and the state, with parameters as their numbers."""
        for hook in list(self._hooks["save_pre"].values()):
            hook(self)
        numbers: defaultdict[int, int] = defaultdict(itertools.count().__next__)
        groups = [group | {"params": [numbers[id(param)] for param in group["params"]]} for group in self.param_groups]
        state = {numbers[id(key)] if isinstance(key, Tensor) else key: value for key, value in self.state.items()}
        return self._edited_by("save_post", {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take the settings and a copy of the state from ``state_dict()``."""
        saved = self._edited_by("load_pre", dict(state_dict))
        sizes = [[len(group["params"]) for group in groups] for groups in (saved["param_groups"], self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"load_state_dict: the saved groups have {sizes[0]} parameters, but ours have {sizes[1]}")
        numbers = (number for group in saved["param_groups"] for number in group["params"])
        params = dict(zip(numbers, self._parameters()))
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in saved["state"].items():
            state[params.get(key, key)] = _copied_for(params[key], value) if key in params else value
        groups = []
        for old, new in zip(self.param_groups, copy.deepcopy(saved["param_groups"])):
            names = {"param_names": old["param_names"]} if "param_names" in old else {}
            groups.append(names | new | {"params": old["params"]})
        before = self.param_groups
        self.__setstate__({"state": state, "param_groups": groups})
        for old, new in zip(before, self.param_groups):  # a subclass's settings that the file lacks stay as they were
            new.update({name: old[name] for name in getattr(self, "defaults", ()) if name in old and name not in new})
        for hook in list(self._hooks["load_post"].values()):
            hook(self)

    def _edited_by(self, hooks: str, state_dict: dict[str, Any]) -> dict[str, Any]:
        for hook in list(self._hooks[hooks].values()):
            state_dict = state_dict if (edited := hook(self, state_dict)) is None else edited
        return state_dict

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(optimizer, args, kwargs)`` before each step. It may return new ``(args, kwargs)``."""
        return RemovableHandle(self._hooks["step_pre"], hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(optimizer, args, kwargs)`` after each step."""
        return RemovableHandle(self._hooks["step_post"], hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(optimizer)`` before ``state_dict``."""
        return RemovableHandle(self._hooks["save_pre"], hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(optimizer, state_dict)`` after ``state_dict``. It may return another."""
        return RemovableHandle(self._hooks["save_post"], hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(optimizer, state_dict)`` before ``load_state_dict``. It may return another."""
        return RemovableHandle(self._hooks["load_pre"], hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(optimizer)`` after ``load_state_dict``."""
        return RemovableHandle(self._hooks["load_post"], hook, prepend)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines += [
                f"Parameter Group {number}",
                *(f"    {key}: {group[key]}" for key in sorted(group) if key != "params"),
            ]
        return "\n".join([*lines, ")"])


def _copied_for(param: Tensor, value: Any, name: Any = None) -> Any:
    """A copy of saved state, on the parameter's device and in its dtype."""
    if isinstance(value, Tensor):
        if name == "step":
            return value.to("cpu", copy=True)
        return value.detach().to(param.device, param.dtype if param.is_floating_point() else None, copy=True)
    if isinstance(value, dict):
        return {key: _copied_for(param, each, key) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copied_for(param, each) for each in value)
    return copy.deepcopy(value)


def _scalar(value: float = 0.0) -> Tensor:
    """State that is one number, such as the count of steps."""
    return tensor(value, dtype=_dtypes.promote_types(_dtypes.get_default_dtype(), _dtypes.float32), device="cpu")


def _settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """The checked defaults of a built-in optimizer, from the ``locals()`` of its constructor."""
    settings = {name: value for name, value in arguments.items() if name not in ("self", "params", "__class__")}
    optimizer = type(arguments["self"]).__name__
    if settings.get("differentiable"):
        raise NotImplementedError(f"{optimizer}: differentiable=True is not supported")
    for name in (*_NOT_NEGATIVE, "eps"):
        value = settings.get(name, 0)
        if isinstance(value, Tensor) and value.numel() != 1:
            raise ValueError(f"{optimizer}: a tensor {name} must have one element, got shape {tuple(value.shape)}")
        if not all(each is None or each >= 0 for each in (value if isinstance(value, tuple | list) else [value])):
            raise ValueError(f"{optimizer}: {name} must not be negative, got {value}")
    if "betas" in settings:
        settings["betas"] = betas = tuple(settings["betas"])
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"{optimizer}: betas must be two numbers in [0, 1), got {betas}")
    return settings
