"""Maps from all the real numbers onto a constraint, so that constrained parameters can be optimised freely."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import constraints, transforms
from .transforms import AffineTransform, ComposeTransform, ExpTransform, SigmoidTransform, Transform

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]


class ConstraintRegistry:
    """Call it with a constraint to get a ``Transform`` onto that."""

    def __init__(self) -> None:
        self._factories: dict[type, Callable[[Any], Transform]] = {}

    def register(self, constraint: Any, factory: Callable[[Any], Transform] | None = None) -> Any:
        """Use ``factory(constraint)`` for constraints of this class. Without ``factory``, it is a decorator."""
        if factory is None:
            return lambda factory: self.register(constraint, factory)
        kind = constraint if isinstance(constraint, type) else type(constraint)
        if not issubclass(kind, constraints.Constraint):
            raise TypeError(f"register: needs a Constraint or a subclass of it, got {constraint!r}")
        self._factories[kind] = factory
        return factory

    def __call__(self, constraint: constraints.Constraint) -> Transform:
        if type(constraint) not in self._factories:
            raise NotImplementedError(f"no transform onto {type(constraint).__name__} constraints is registered")
        return self._factories[type(constraint)](constraint)


def _above(constraint: Any) -> Transform:
    return ComposeTransform([ExpTransform(), AffineTransform(constraint.lower_bound, 1)])


def _between(constraint: Any) -> Transform:
    low, high = constraint.lower_bound, constraint.upper_bound
    return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])


def _with_bijections() -> ConstraintRegistry:
    registry = ConstraintRegistry()
    registry._factories = {
        type(constraints.real): lambda _: transforms.identity_transform,
        constraints.greater_than: _above,
        constraints.greater_than_eq: _above,
        constraints.less_than: lambda each: ComposeTransform([ExpTransform(), AffineTransform(each.upper_bound, -1)]),
        constraints.interval: _between,
        constraints.half_open_interval: _between,
        type(constraints.simplex): lambda _: transforms.StickBreakingTransform(),
        type(constraints.corr_cholesky): lambda _: transforms.CorrCholeskyTransform(),
        constraints.cat: lambda each: transforms.CatTransform(list(map(registry, each.cseq)), each.dim, each.lengths),
        constraints.stack: lambda each: transforms.StackTransform(list(map(registry, each.cseq)), each.dim),
        constraints.independent: lambda each: transforms.IndependentTransform(
            registry(each.base_constraint), each.reinterpreted_batch_ndims
        ),
    }
    return registry


biject_to = _with_bijections()
transform_to = _with_bijections()  # need not be one to one, and so can be cheaper and better conditioned
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
transform_to.register(constraints.positive_definite, lambda _: transforms.PositiveDefiniteTransform())
transform_to.register(constraints.positive_semidefinite, lambda _: transforms.PositiveDefiniteTransform())
