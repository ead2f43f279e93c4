"""What all distributions share: shapes, validation and expansion."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from typing import Any, Self

from .._core.modes import no_grad
from .._core.tensor import Tensor
from .._dispatch import Operand
from .._operations._checks import fails, is_readable
from .._shapes import Size
from . import constraints
from .utils import broadcast_all, lazy_property

__all__ = ["Distribution"]


def _lacks(distribution: Distribution, name: str) -> NotImplementedError:
    return NotImplementedError(f"{type(distribution).__name__} does not implement {name}")


def _undefined(name: str) -> Any:
    def refuse(self: Distribution) -> Any:
        raise _lacks(self, name)

    return property(refuse)


def _alias(name: str) -> Any:
    """A property that reads another attribute, such as ``"base_dist.loc"``."""
    return property(operator.attrgetter(name))


class Distribution:
    """A batch of probability distributions. Samples have the shape ``sample_shape + batch_shape + event_shape``.

    Unless ``validate_args`` is False, parameters must satisfy ``arg_constraints``, and values ``support``.
    """

    has_rsample: Any = False
    has_enumerate_support: Any = False
    arg_constraints = _undefined("arg_constraints")
    support = _undefined("support")
    mean = _undefined("mean")
    mode = _undefined("mode")
    variance = _undefined("variance")
    batch_shape = _alias("_batch_shape")
    event_shape = _alias("_event_shape")
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if not self._validate_args:
            return
        for name, constraint in (self._declared("arg_constraints") or {}).items():
            derived = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not derived and not constraints.is_dependent(constraint):
                self._require(f"parameter {name}", getattr(self, name), "to satisfy the constraint", constraint)

    def _init_from(self, validate_args: bool | None, **parameters: Operand) -> None:
        """Set up a distribution of scalars: its parameters broadcast to the batch shape, and become attributes."""
        tensors = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, tensors))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turn validation on or off for every distribution that is not given ``validate_args``."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: needs True or False, got {value!r}")
        Distribution._validate_args = value

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples that no gradient passes through."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples that are differentiable in the parameters."""
        raise _lacks(self, "rsample")

    def sample_n(self, n: int) -> Tensor:
        """Return ``sample((n,))``."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density, or of the probability, at each event in ``value``."""
        raise _lacks(self, "log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """Return the probability of a sample no greater than ``value``."""
        raise _lacks(self, "cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """Return the quantiles at the probabilities ``value``."""
        raise _lacks(self, "icdf")

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch, in nats."""
        raise _lacks(self, "entropy")

    def perplexity(self) -> Tensor:
        """Return ``exp(entropy())``."""
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Return every possible value, along a new first dimension. Without ``expand``, batch dimensions are 1."""
        values = self._all_values()
        values = values.view(len(values), *[1] * len(self._batch_shape), *self._event_shape)
        return values.expand(self._extended_shape((-1,))) if expand else values

    def _all_values(self) -> Tensor:
        raise _lacks(self, "enumerate_support")

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        """Return the distribution with its parameters broadcast to ``batch_shape``, as views.

        A subclass with its own ``__init__`` overrides this, and passes the instance that it began as ``_instance``.
        """
        built_in = next(kind for kind in type(self).__mro__ if kind.__module__.startswith(f"{__package__}."))
        new, rank = self._get_checked_instance(built_in, _instance), len(self._batch_shape)
        inherited = built_in.arg_constraints  # type: ignore[attr-defined]  # a subclass may declare others
        parameters = inherited if isinstance(inherited, dict) else {}
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                value = value.expand((*batch_shape, *value._batch_shape[rank:]))
            elif isinstance(value, Tensor) and (name in parameters or name in self.arg_constraints):
                value = value.expand((*batch_shape, *value.shape[rank:]))
            elif isinstance(getattr(type(self), name, None), lazy_property):
                continue
            vars(new).setdefault(name, value)
        new._batch_shape = Size(batch_shape)
        return new

    # Subclasses written for PyTorch call the next three by these names.

    def _get_checked_instance(self, cls: Any, _instance: Self | None = None) -> Self:
        if _instance is None and type(self).__init__ is not cls.__init__:
            raise _lacks(self, "expand, which a subclass with its own __init__ must do")
        return self.__new__(type(self)) if _instance is None else _instance

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"{type(self).__name__}: the value must be a Tensor, got {type(value).__name__}")
        shape, own = value._shape, (*self._batch_shape, *self._event_shape)
        broadcasts = all(1 in (a, b) or a == b for a, b in zip(shape[::-1], own[::-1]))
        if not broadcasts or shape[max(len(shape) - len(self._event_shape), 0) :] != self._event_shape:
            raise ValueError(
                f"{type(self).__name__}: a value of shape {shape} must end in the event shape "
                f"{tuple(self._event_shape)}, and broadcast with the batch shape {tuple(self._batch_shape)}"
            )
        if (support := self._declared("support")) is not None:
            self._require("value argument", value, "to be within the support", support)

    def _checked(self, value: Any) -> Tensor:
        """``value`` as a tensor, validated if that is on."""
        if self._validate_args:
            self._validate_sample(value)
        return value if isinstance(value, Tensor) else self._from_number(value)

    def _from_number(self, value: Any) -> Tensor:
        """A float takes the precision of the parameters."""
        like = [getattr(self, name).new_zeros(()) for name in self.arg_constraints if isinstance(value, float)]
        return broadcast_all(*like, value)[-1]

    def _declared(self, name: str) -> Any:
        try:
            return getattr(self, name)
        except NotImplementedError:
            warnings.warn(f"{type(self).__name__} has no {name} to validate; pass validate_args=False", stacklevel=3)
            return None

    def _require(self, what: str, value: Tensor, verb: str, constraint: constraints.Constraint) -> None:
        if fails(constraint.check(value)):
            raise ValueError(
                f"Expected {what} (Tensor of shape {tuple(value.shape)}) of distribution {self!r} "
                f"{verb} {constraint}, but found invalid values:\n{value}"
            )

    def __repr__(self) -> str:
        try:
            held = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        except NotImplementedError:
            held = {}
        shown = (f"{name}: {x.item() if x.numel() == 1 and is_readable(x) else x.shape}" for name, x in held.items())
        return f"{type(self).__name__}({', '.join(shown)})"
