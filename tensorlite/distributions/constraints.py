"""The sets that parameters and samples must lie in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _api as ops
from .. import linalg
from .._core.tensor import Tensor
from .._dispatch import Operand
from .._dtypes import finfo
from .._operations._checks import fails

__all__ = [
    "Constraint", "boolean", "dependent", "dependent_property", "greater_than", "greater_than_eq",
    "half_open_interval", "independent", "integer_interval", "interval", "is_dependent", "less_than", "lower_cholesky",
    "lower_triangular", "multinomial", "nonnegative", "nonnegative_integer", "one_hot", "positive",
    "positive_definite", "positive_integer", "positive_semidefinite", "real", "real_vector", "simplex", "square",
    "symmetric", "unit_interval", "cat", "corr_cholesky", "stack",
]  # fmt: skip


class Constraint:
    """A set of values. One value, an event, spans the last ``event_dim`` dimensions."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Return whether each event in ``value`` is in the set."""
        raise NotImplementedError(f"{type(self).__name__} has no check")

    def __repr__(self) -> str:
        name = "".join(word[:1].upper() + word[1:] for word in type(self).__name__.split("_"))
        fields = (f"{field}={getattr(self, field)}" for field in getattr(self, "__match_args__", ()))
        return f"{name}({', '.join(fields)})"


class _Dependent(Constraint):
    """A set that is known only once other parameters are."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **traits: Any) -> _Dependent:
        return _Dependent(**vars(self) | traits)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("check: a dependent constraint cannot be checked")


class dependent_property(property, _Dependent):
    """A property that gives a constraint on an instance, and is ``dependent`` on the class."""

    def __init__(self, fn: Callable[..., Any] | None = None, **traits: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **traits)

    def __call__(self, fn: Callable[..., Any]) -> dependent_property:  # type: ignore[override]
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Constraint) -> bool:
    """Return whether a constraint is a placeholder that cannot be checked."""
    return isinstance(constraint, _Dependent)


@dataclass(eq=False, repr=False)
class independent(Constraint):
    """Events made of further dimensions, every element of which is in ``base_constraint``."""

    base_constraint: Constraint
    reinterpreted_batch_ndims: int

    def __post_init__(self) -> None:
        self.is_discrete = self.base_constraint.is_discrete
        self.event_dim = self.base_constraint.event_dim + self.reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"check: needs at least {self.event_dim} dimensions, got shape {tuple(value.shape)}")
        valid = self.base_constraint.check(value)
        return functools.reduce(lambda x, _: x.all(-1), range(self.reinterpreted_batch_ndims), valid)


class _Real(Constraint):
    def check(self, value: Tensor) -> Tensor:
        return value == value


@dataclass(eq=False, repr=False)
class greater_than(Constraint):
    """The numbers above a bound."""

    lower_bound: Operand

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


@dataclass(eq=False, repr=False)
class greater_than_eq(Constraint):
    """The numbers from a bound up."""

    lower_bound: Operand

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


@dataclass(eq=False, repr=False)
class less_than(Constraint):
    """The numbers below a bound."""

    upper_bound: Operand

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


@dataclass(eq=False, repr=False)
class interval(Constraint):
    """The numbers between two bounds, both included."""

    lower_bound: Operand
    upper_bound: Operand

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class half_open_interval(interval):
    """An ``interval`` without its upper bound."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


def _is_whole(value: Tensor) -> Tensor | bool:
    return value % 1 == 0 if value.is_floating_point() else True


class integer_interval(interval):
    """The whole numbers in an ``interval``."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & _is_whole(value)


class _IntegerGreaterThan(greater_than_eq):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & _is_whole(value)


class _Boolean(Constraint):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value == 0) | (value == 1)


class _OneHot(Constraint):
    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < 1e-6)


@dataclass(eq=False, repr=False)
class multinomial(Constraint):
    """Vectors of counts that add up to at most a bound."""

    upper_bound: Operand
    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _LowerTriangular(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return (value.tril() == value).flatten(-2).all(-1)


class _LowerCholesky(_LowerTriangular):
    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (linalg.diagonal(value) > 0).all(-1)


class _CorrCholesky(_LowerCholesky):
    def check(self, value: Tensor) -> Tensor:
        tolerance = 10 * finfo(value.dtype).eps * value.shape[-1]
        return super().check(value) & ((value.detach().norm(dim=-1) - 1).abs() <= tolerance).all(-1)


class _Square(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return value.new_full(value.shape[:-2], value.shape[-2] == value.shape[-1]).bool()


class _Symmetric(_Square):
    def check(self, value: Tensor) -> Tensor:
        valid = super().check(value)
        return valid if value.shape[-2] != value.shape[-1] else value.isclose(value.mT, atol=1e-6).flatten(-2).all(-1)


class _PositiveSemidefinite(_Symmetric):
    def check(self, value: Tensor) -> Tensor:
        valid = super().check(value)
        return valid if fails(valid) else (linalg.eigvalsh(value.detach()) >= 0).all(-1)


class _PositiveDefinite(_Symmetric):
    def check(self, value: Tensor) -> Tensor:
        valid = super().check(value)
        return valid if fails(valid) else linalg.cholesky_ex(value.detach()).info == 0


class cat(Constraint):
    """One constraint for each stretch of ``lengths`` along ``dim``."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        self.event_dim = max(each.event_dim for each in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        parts = value.split(self.lengths, self.dim)
        return ops.cat([each.check(part) for each, part in zip(self.cseq, parts, strict=True)], self.dim)


class stack(Constraint):
    """One constraint for each index along ``dim``."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(each.is_discrete for each in self.cseq)
        inner = max(each.event_dim for each in self.cseq)
        self.event_dim = inner + (dim + inner < 0)

    def check(self, value: Tensor) -> Tensor:
        parts = value.unbind(self.dim)
        return ops.stack([each.check(part) for each, part in zip(self.cseq, parts, strict=True)], self.dim)


dependent = _Dependent()
real = _Real()
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
boolean = _Boolean()
nonnegative_integer = _IntegerGreaterThan(0)
positive_integer = _IntegerGreaterThan(1)
one_hot = _OneHot()
simplex = _Simplex()
square = _Square()
symmetric = _Symmetric()
lower_triangular = _LowerTriangular()
lower_cholesky = _LowerCholesky()
corr_cholesky = _CorrCholesky()
positive_semidefinite = _PositiveSemidefinite()
positive_definite = _PositiveDefinite()
