"""Writing a traced formula out as source code, in any language."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .scalar import Value

INPUTS = ("operand", "option")

# Python and C spell these alike.
ARITHMETIC = {"add": "({} + {})", "subtract": "({} - {})", "multiply": "({} * {})", "divide": "({} / {})"}
COMPARISONS = {
    "less": "({} < {})", "less_equal": "({} <= {})", "greater": "({} > {})", "greater_equal": "({} >= {})",
    "equal": "({} == {})", "not_equal": "({} != {})",
}  # fmt: skip
BITWISE = {"bitwise_and": "({} & {})", "bitwise_or": "({} | {})", "bitwise_xor": "({} ^ {})"}


class Code(NamedTuple):
    variables: tuple[tuple[str, str], ...]  # a name and an expression for each value that is used more than once
    result: str


def steps(result: Value) -> Iterator[Value]:
    """Each operation that leads to a value, once, and after those that it needs."""
    seen: set[int] = set()

    def visit(value: Any) -> Iterator[Value]:
        if isinstance(value, Value) and value.operation not in INPUTS and id(value) not in seen:
            seen.add(id(value))
            for argument in value.arguments:
                yield from visit(argument)
            yield value

    return visit(result)


def written(result: Value, spell: Callable[[Value, list[str]], str], literal: Callable[[Any], str] = repr) -> Code:
    """``spell(value, arguments)`` gives the expression of one operation, and ``literal`` that of a number.

    What is used only once stays inside its expression, where NumPy can reuse the memory of a temporary array.
    """
    ordered = list(steps(result))
    uses = Counter(id(argument) for value in ordered for argument in value.arguments)
    expressions: dict[int, str] = {}
    variables: list[tuple[str, str]] = []

    def expression(value: Any) -> str:
        if not isinstance(value, Value):
            return literal(value)
        return value.arguments[0] if value.operation in INPUTS else expressions[id(value)]

    for value in ordered:
        text = spell(value, [expression(argument) for argument in value.arguments])
        if uses[id(value)] > 1:
            variables.append((f"v{len(variables)}", text))
            text = variables[-1][0]
        expressions[id(value)] = text
    return Code(tuple(variables), expression(result))


def python_statements(code: Code) -> list[str]:
    return [*(f"{name} = {expression}" for name, expression in code.variables), f"return {code.result}"]
