"""Formulas: an elementwise op is written once, for one element, and every backend's code is made from that.

A formula is a function of its operands and its keyword-only options, in Python's operators and the functions of
``scalar``. It is *traced*: called with stand-ins that remember what is done to them. So it may branch on the kind of
its dtype, but not on a value; ``scalar.where`` chooses by value. ::

    @formula
    def leaky_relu(x: Value, *, slope: Value) -> Value:
        return s.where(x > 0, x, x * slope)

That makes the named kernel ``leaky_relu(backend, x, *, slope)``, whose attribute ``formula`` is the ``Formula``.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, cast

from .._backend import PORTABLE, Array, Backend, Kernel, kernel
from . import scalar
from .scalar import Value

FORMULAS: dict[str, Formula] = {}

_FIRST_CALL = compile("lambda *arguments, **options: generate()(*arguments, **options)", "<formula>", "eval")


class Requirement(NamedTuple):
    """What every element must satisfy in the given kinds of dtype. Otherwise a RuntimeError has the message."""

    holds: Formula  # of the same operands as the formula that requires it
    message: str
    kinds: str


class Formula:
    """A function of scalars. Calling it with the values of another formula makes it a part of that one."""

    def __init__(self, function: Callable[..., Value], requirements: tuple[Requirement, ...] = ()) -> None:
        self.function, self.name, self.requirements = function, function.__name__, requirements
        code = function.__code__
        self.operands = code.co_varnames[: code.co_argcount]
        self.options = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        self.portable = self._lazy_portable()

    def __call__(self, *operands: Value, **options: Value | float) -> Value:
        return self.function(*operands, **options)

    def trace(self, kind: str) -> Value:
        """The result for operands of one kind: "b", "u", "i", "f" or "c". Its ``kind`` is the result's."""
        operands = [Value("operand", (name,), kind) for name in self.operands]
        return self.function(*operands, **{name: Value("option", (name,), None) for name in self.options})

    def _lazy_portable(self) -> Kernel:
        """The formula in array API calls.

        Writing the code of all formulas would slow the import down, and a wrapper would slow each call down. So the
        function's first call replaces its own code.
        """

        def generate() -> Kernel:
            from . import portable

            namespace.update(portable.HELPERS)
            function.__code__ = portable.compiled(self)
            return function

        namespace: dict[str, Any] = {"generate": generate}
        function = eval(_FIRST_CALL, namespace)
        function.__name__ = function.__qualname__ = self.name
        function.__module__, function.__doc__ = self.function.__module__, self.function.__doc__
        function.__signature__ = _signature(self.operands, self.options)
        return function


class FormulaKernel(Protocol):
    __name__: str
    formula: Formula

    def __call__(self, backend: Backend, /, *arrays: Array, **options: Any) -> Array: ...


@functools.cache
def _signature(operands: tuple[str, ...], options: tuple[str, ...]) -> inspect.Signature:
    parameter = inspect.Parameter
    by_position = [parameter(name, parameter.POSITIONAL_OR_KEYWORD) for name in ("backend", *operands)]
    return inspect.Signature(by_position + [parameter(name, parameter.KEYWORD_ONLY) for name in options])


def formula(function: Callable[..., Value], *requirements: Requirement) -> FormulaKernel:
    """Make the named kernel of a formula. Its requirements are checked before any version of the kernel runs."""
    made = Formula(function, requirements)
    if made.name in PORTABLE:
        raise ValueError(f"formula: there is a kernel named {made.name!r} already")
    FORMULAS[made.name] = made
    run: Any = kernel(made.portable)
    if requirements:
        run = _checked(run, requirements)
        run.__wrapped__ = _checked(made.portable, requirements)
    run.formula = made
    return cast(FormulaKernel, run)


def requiring(*requirements: Requirement) -> Callable[[Callable[..., Value]], FormulaKernel]:
    """``formula`` with requirements, as a decorator."""
    return lambda function: formula(function, *requirements)


def _checked(compute: Kernel, requirements: tuple[Requirement, ...]) -> Kernel:
    from .._kernels.checks import require

    @functools.wraps(compute)
    def checked(backend: Backend, *arrays: Array, **options: Any) -> Array:
        for holds, message, kinds in requirements:
            if backend._dtype_of[arrays[0].dtype]._kind in kinds and not any(0 in x.shape for x in arrays):
                require(backend, holds.portable(backend, *arrays), (RuntimeError, message))
        return compute(backend, *arrays, **options)

    return checked
