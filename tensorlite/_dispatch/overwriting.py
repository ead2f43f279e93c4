"""In-place and ``out=`` forms whose kernel writes the target itself, with no temporary."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .._core import writes
from .._core.interception import Mode, Operands, Options, pushed
from .._core.modes import LOCAL
from .._core.registry import Operation
from .._core.tensor import Tensor
from .plans import Launch

F = TypeVar("F", bound=Callable[..., Any])

_LEAST = 1 << 16  # elements. A smaller temporary stays in the cache, and costs less than avoiding it does


def one_pass(definition: F) -> F:
    """Promise that a formula which is given the op's first argument is the op's last step, and gives its result."""
    definition.is_one_pass = True  # type: ignore[attr-defined]
    return definition


class _Overwriting(Mode):
    """Has the formula that reads ``source`` write into ``target``, if the backend can, and then returns that."""

    def __init__(self, source: Tensor, target: Tensor) -> None:
        self.source, self.target = source, target

    def primitive(self, op: Operation, operands: Operands, options: Options) -> Any:
        reads_source = any(x is self.source for x in operands)
        return self.target if reads_source and self.wrote(op, operands, options) else op(*operands, **options)

    def wrote(self, op: Any, operands: Operands, options: Options) -> bool:
        formula, target = getattr(getattr(op, "forward", None), "formula", None), self.target
        if formula is None or formula.requirements or not isinstance(plan := op.plan_for(operands, options)[0], Launch):
            return False
        result = plan.results and plan.results[0]
        wanted = target._shape, target._dtype, target.device
        if not result or (result.shape, result.dtype, result.backend.device) != wanted:
            return False
        if any(isinstance(x, Tensor) and x._dtype is not target._dtype for x in operands):
            return False
        writes.before_write(target)
        arrays = [x._read() if isinstance(x, Tensor) else plan.as_array(x) for x in operands]
        memory = target._array  # which is None in a private layout, and that may be left at any time
        if memory is None or not plan.backend._write_formula(formula, memory, arrays, options):
            return False
        writes.count_write(target)
        return True


def into(op: str, compute: Callable[..., Any], target: Tensor, args: Operands, kwargs: Options) -> Any:
    """Return ``compute(*args, **kwargs)``, which is ``target`` itself if the result is in it already."""
    source, *others = (*args, *kwargs.values()) if args else (None,)
    may_overwrite = (
        target._description.numel >= _LEAST
        and getattr(compute, "is_one_pass", False)
        and target._array is not None
        and not (LOCAL.state.defers and target._owns_memory())  # the op can then be fused, and its result moved in
        and isinstance(source, Tensor)
        and not any(x is source for x in others)
        and writes.is_unobserved(target, source, *others)
    )
    if not may_overwrite:
        return compute(*args, **kwargs)
    writes.check_writable(op, target, False)
    with pushed(_Overwriting(source, target)):
        return compute(*args, **kwargs)


def update(op: str, compute: Callable[..., Tensor], target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """As ``writes.update``."""
    if target._description.numel < _LEAST or not writes.is_unobserved(target, *args, *kwargs.values()):
        return writes.update(op, compute, target, *args, **kwargs)
    return writes.update(op, lambda *args, **kwargs: into(op, compute, target, args, kwargs), target, *args, **kwargs)
