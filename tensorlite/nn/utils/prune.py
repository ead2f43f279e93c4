"""Setting part of a parameter to zero, and keeping it so.

A pruned parameter ``name`` is kept as ``<name>_orig``, beside a buffer ``<name>_mask``. A hook sets the attribute
``name`` to their product before each forward pass. An ``amount`` is a count if it is an integer, and else a fraction.
Pruning again takes its amount from what is left.
"""

from __future__ import annotations

import abc
import numbers
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from ... import _shapes
from ..._api import cat, ones_like, rand, rand_like
from ..._core.tensor import Tensor
from ..modules.module import Module

__all__ = [
    "BasePruningMethod", "CustomFromMask", "Identity", "L1Unstructured", "LnStructured", "PruningContainer",
    "RandomStructured", "RandomUnstructured", "custom_from_mask", "global_unstructured", "identity", "is_pruned",
    "l1_unstructured", "ln_structured", "random_structured", "random_unstructured", "remove",
]  # fmt: skip

M = TypeVar("M", bound=Module)


class BasePruningMethod(abc.ABC):
    """A way to choose what to prune, and the hook that applies the choice.

    A subclass defines ``compute_mask``. Its ``PRUNING_TYPE`` says what that is shown of a tensor that was pruned
    before: the entries that are left (``"unstructured"``), the slices along its ``dim`` that are left
    (``"structured"``), or everything (``"global"``).
    """

    PRUNING_TYPE: str
    _tensor_name: str

    @abc.abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """Return ``default_mask`` with more zeros, chosen by the scores ``t``."""

    def apply_mask(self, module: Module) -> Tensor:
        """Return the pruned tensor."""
        original = getattr(module, f"{self._tensor_name}_orig")
        return original * getattr(module, f"{self._tensor_name}_mask").to(original.dtype)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> BasePruningMethod:
        """Prune a parameter with ``cls(*args, **kwargs)``, and return the hook. A failure changes nothing."""
        method: BasePruningMethod = cls(*args, **kwargs)
        method._tensor_name = name
        current = getattr(module, name)
        scores = _scores(current, importance_scores)
        if (key := _hook_id(module, name)) is None:
            mask = method.compute_mask(scores, default_mask=ones_like(current))
            module.register_parameter(f"{name}_orig", current)
            del module._parameters[name]
        else:
            mask = _narrowed(method, scores, getattr(module, f"{name}_mask").detach())
            earlier = module._forward_pre_hooks.pop(key)
            container = earlier if isinstance(earlier, PruningContainer) else PruningContainer(earlier)
            container.add_pruning_method(method)
            method = container
        module.register_buffer(f"{name}_mask", mask)
        module.register_forward_pre_hook(method)
        setattr(module, name, method.apply_mask(module))
        return method

    def prune(self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None) -> Tensor:
        """Return a pruned copy of any tensor."""
        mask = ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores(t, importance_scores), default_mask=mask)

    def remove(self, module: Module) -> None:
        """Give the parameter its pruned values and its old name."""
        name = self._tensor_name
        parameter = getattr(module, f"{name}_orig")
        parameter.data = self.apply_mask(module).data
        delattr(module, f"{name}_orig")
        delattr(module, f"{name}_mask")
        setattr(module, name, parameter)


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        if args:
            self._tensor_name = args[0]._tensor_name
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        """Append a method for the same tensor."""
        if not isinstance(method, BasePruningMethod | None):
            raise TypeError(f"add_pruning_method: needs a BasePruningMethod, got {type(method).__name__}")
        if method is not None and method._tensor_name != self._tensor_name:
            raise ValueError(f"add_pruning_method: needs one for {self._tensor_name!r}, not {method._tensor_name!r}")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """Apply the last method to what ``default_mask``, the work of the others, has left."""
        return _narrowed(self[-1], t, default_mask)


def _narrowed(method: Any, scores: Tensor, mask: Tensor) -> Tensor:
    """A copy of ``mask``, after ``method`` has pruned what is left in it."""
    left: Any
    if method.PRUNING_TYPE == "unstructured":
        left = mask == 1
    elif method.PRUNING_TYPE == "structured":
        dim = _shapes.wrap_dim("prune", method.dim, mask.ndim)
        left = (*[slice(None)] * dim, mask.sum(_other_dims(mask, dim)) != 0)
    elif method.PRUNING_TYPE == "global":
        left = ...
    else:
        raise ValueError(f"prune: PRUNING_TYPE must be unstructured, structured or global, got {method.PRUNING_TYPE!r}")
    result = mask.to(scores.dtype, copy=True).contiguous()
    result[left] = method.compute_mask(scores[left], default_mask=mask[left].clone()).to(scores.dtype)
    return result


def _hook_id(module: Module, name: str) -> int | None:
    hooks = module._forward_pre_hooks.items()
    return next((key for key, hook in hooks if isinstance(hook, BasePruningMethod) and hook._tensor_name == name), None)


def _scores(t: Tensor, importance_scores: Tensor | None) -> Tensor:
    if importance_scores is not None and importance_scores.shape != t.shape:
        raise AssertionError(f"prune: importance_scores must have shape {t._shape}, got {importance_scores._shape}")
    return t if importance_scores is None else importance_scores


def _checked_amount(amount: Any) -> float:
    if not isinstance(amount, numbers.Real):
        raise TypeError(f"prune: amount must be an int or a float, got {type(amount).__name__}")
    if float(amount) < 0 or not (isinstance(amount, numbers.Integral) or float(amount) <= 1):
        raise ValueError(f"prune: amount must be a count, or a fraction from 0 to 1, got {amount}")
    return amount  # type: ignore[return-value]


def _count(amount: float, available: int) -> int:
    count = int(amount) if isinstance(amount, numbers.Integral) else round(amount * available)
    if count > available:
        raise ValueError(f"prune: amount is {amount}, but there are only {available} to prune")
    return count


def _other_dims(t: Tensor, dim: int) -> list[int]:
    if t.ndim < 2:
        raise ValueError(f"prune: structured pruning needs two or more dimensions, got shape {t._shape}")
    dim = _shapes.wrap_dim("prune", dim, t.ndim)
    return [at for at in range(t.ndim) if at != dim]


def _without_entries(mask: Tensor, positions: Tensor) -> Tensor:
    return mask.flatten().index_fill(0, positions, 0).view(mask.shape)


class Identity(BasePruningMethod):
    """Prunes nothing."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """Return ``default_mask``, whatever ``t`` is."""
        return default_mask


class RandomUnstructured(BasePruningMethod):
    """Prunes entries at random."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = _checked_amount(amount)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if not (count := _count(self.amount, t.numel())):  # nothing is drawn then
            return default_mask.clone()
        return _without_entries(default_mask, rand_like(t).flatten().topk(count).indices)


class L1Unstructured(BasePruningMethod):
    """Prunes the entries of least magnitude."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        self.amount = _checked_amount(amount)

    @classmethod
    def apply(  # type: ignore[override]
        cls, module: Module, name: str, amount: float, importance_scores: Tensor | None = None
    ) -> BasePruningMethod:
        return super().apply(module, name, amount=amount, importance_scores=importance_scores)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        smallest = t.detach().abs().flatten().topk(_count(self.amount, t.numel()), largest=False)
        return _without_entries(default_mask, smallest.indices)


class RandomStructured(BasePruningMethod):
    """Prunes slices along ``dim`` at random."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        self.amount, self.dim = _checked_amount(amount), dim

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        _other_dims(t, self.dim)  # checks the dimensions
        if not (count := _count(self.amount, t.shape[self.dim])):
            return default_mask
        chosen = rand(t.shape[self.dim]).topk(count, largest=False).indices
        return default_mask.to(t.dtype).index_fill(self.dim, chosen.to(default_mask.device), 0)


class LnStructured(BasePruningMethod):
    """Prunes the slices along ``dim`` whose ``n``-norm is least."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, n: float | str, dim: int = -1) -> None:
        self.amount, self.n, self.dim = _checked_amount(amount), n, dim

    @classmethod
    def apply(  # type: ignore[override]
        cls, module: Module, name: str, amount: float, n: float | str, dim: int, importance_scores: Tensor | None = None
    ) -> BasePruningMethod:
        return super().apply(module, name, amount=amount, n=n, dim=dim, importance_scores=importance_scores)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        norms = t.detach().norm(self.n, _other_dims(t, self.dim))
        kept = len(norms) - _count(self.amount, len(norms))
        return default_mask.to(t.dtype).index_fill(self.dim, norms.argsort(descending=True)[kept:], 0)


class CustomFromMask(BasePruningMethod):
    """Prunes where ``mask`` is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """Return the product of the two masks, whatever ``t`` is."""
        if self.mask.shape != default_mask.shape:
            raise AssertionError(f"prune: the mask must have shape {default_mask._shape}, got {self.mask._shape}")
        return default_mask * self.mask.to(default_mask.dtype)


def identity(module: M, name: str) -> M:
    """Give a parameter a mask of ones, so that a pruned module's ``state_dict`` can be loaded."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: M, name: str, amount: float) -> M:
    """Prune entries of a parameter at random."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: M, name: str, amount: float, importance_scores: Tensor | None = None) -> M:
    """Prune the entries of a parameter whose values, or ``importance_scores``, are of least magnitude."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: M, name: str, amount: float, dim: int) -> M:
    """Prune slices of a parameter along ``dim`` at random."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: M, name: str, amount: float, n: float | str, dim: int, importance_scores: Tensor | None = None
) -> M:
    """Prune the slices along ``dim`` whose values, or ``importance_scores``, have the least ``n``-norm."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: M, name: str, mask: Tensor) -> M:
    """Prune a parameter where ``mask`` is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: dict[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune several parameters, given as ``(module, name)``, as if they were one, with ``pruning_method(**kwargs)``."""
    places, method = [(module, name) for module, name in parameters], pruning_method(**kwargs)
    if not isinstance(importance_scores, dict | None):
        raise TypeError(f"global_unstructured: importance_scores must be a dict, got {type(importance_scores)}")
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured: needs an unstructured method, got a {method.PRUNING_TYPE} one")
    tensors = [getattr(module, name) for module, name in places]
    scores = [(importance_scores or {}).get(place, x).flatten() for place, x in zip(places, tensors)]
    masks = [getattr(module, f"{name}_mask", ones_like(x)).flatten() for (module, name), x in zip(places, tensors)]
    parts = _narrowed(method, cat(scores), cat(masks)).split([x.numel() for x in tensors])
    for (module, name), x, part in zip(places, tensors, parts):
        custom_from_mask(module, name, part.view(x.shape))


def remove(module: M, name: str) -> M:
    """Make a pruned tensor a plain parameter again. Its zeros stay, but training may now change them."""
    if (key := _hook_id(module, name)) is None:
        raise ValueError(f"prune.remove: {name!r} of this {type(module).__name__} has not been pruned")
    module._forward_pre_hooks[key].remove(module)
    del module._forward_pre_hooks[key]
    return module


def is_pruned(module: Module) -> bool:
    """Return whether a parameter of this module, or of one below it, is pruned."""
    hooks = (hook for each in module.modules() for hook in each._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
