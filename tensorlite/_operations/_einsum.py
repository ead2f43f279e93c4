"""Contractions over named dimensions. Every pair of operands becomes one matrix product."""

from __future__ import annotations

import functools
import math
import operator
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _shapes
from .._core.tensor import Tensor
from .._dispatch.publishing import function
from .._shapes import Shape
from ._checks import check_same_dtype

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Plan(NamedTuple):
    """Labels are characters. Dimensions of size 1 have none, which is all that broadcasting needs."""

    terms: list[str]
    output: str
    shape: Shape
    sizes: dict[str, int]
    path: list[tuple[int, ...]]  # which operands to take out and contract; each result joins the end


def unnamed(count: int) -> str:
    """Labels for ``count`` dimensions that no letter names. They line up from the right."""
    return "".join(chr(0x100 + at) for at in reversed(range(count)))


def _split(term: str) -> tuple[str, ...]:
    if not (parts := _TERM.fullmatch(term)):
        raise RuntimeError(f"einsum: subscripts must be letters, with at most one ellipsis, got {term!r}")
    return parts.groups("")


@functools.lru_cache(256)
def _parse(equation: str, shapes: tuple[Shape, ...]) -> _Plan:
    inputs, arrow, wanted = equation.replace(" ", "").partition("->")
    written, terms, spread = inputs.split(","), [], 0
    if len(written) != len(shapes):
        raise RuntimeError(f"einsum: {equation!r} has {len(written)} operands, but {len(shapes)} were given")
    for term, shape in zip(written, shapes):
        before, ellipsis, after = _split(term)
        spare = len(shape) - len(before + after)
        if spare < 0 or (spare and not ellipsis):
            raise RuntimeError(f"einsum: the subscripts {term!r} do not match an operand of shape {shape}")
        terms.append(before + unnamed(spare) + after)
        spread = max(spread, spare)
    before, ellipsis, after = _split(wanted if arrow else "..." + "".join(x for x in _LETTERS if inputs.count(x) == 1))
    output = before + unnamed(spread if ellipsis else 0) + after
    if len(set(output)) < len(output) or not set(output) <= set("".join(terms)):
        raise RuntimeError(f"einsum: each output subscript must appear once, and in some operand, in {equation!r}")
    return _plan(terms, output, shapes)


def _plan(terms: list[str], output: str, shapes: Sequence[Shape]) -> _Plan:
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes):
        for label, size in zip(term, shape):
            if size != shape[term.index(label)] or (size != 1 and sizes.setdefault(label, size) != size):
                name = f"subscript {label}" if label in _LETTERS else "a shared dimension"
                raise RuntimeError(f"einsum: {name} has unequal sizes in shapes {', '.join(map(str, shapes))}")
    terms = ["".join(label for label, size in zip(term, shape) if size != 1) for term, shape in zip(terms, shapes)]
    shape, output = tuple(sizes.get(label, 1) for label in output), "".join(x for x in output if x in sizes)
    path = [tuple(range(len(terms)))]
    if len(terms) > 2:
        import opt_einsum

        distinct = ["".join(dict.fromkeys(term)) for term in terms]
        costs = [[sizes[label] or 1 for label in term] for term in distinct]
        path = opt_einsum.contract_path(f"{','.join(distinct)}->{output}", *costs, shapes=True)[0]
    return _Plan(terms, output, shape, sizes, path)


def _arranged(x: Tensor, labels: str, order: str, shape: Sequence[int]) -> Tensor:
    x = x if order == labels else x.permute([labels.index(label) for label in order])
    return x if x._shape == tuple(shape) else x.reshape(shape)


def _alone(x: Tensor, labels: str, needed: str) -> tuple[Tensor, str]:
    """Do what needs no other operand: diagonals, and sums over labels that nothing else has."""
    for label in dict.fromkeys(labels):
        while (first := labels.index(label)) != (last := labels.rindex(label)):
            x = x.diagonal(0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    if summed := [dim for dim, label in enumerate(labels) if label not in needed]:
        x = x.sum(summed)
    return x, "".join(label for label in labels if label in needed)


def _pair(a: Tensor, left: str, b: Tensor, right: str, kept: str, sizes: dict[str, int]) -> tuple[Tensor, str]:
    """Multiply two operands, and sum over the labels that are not in ``kept``."""

    def extents(labels: str) -> list[int]:
        return [sizes[label] for label in labels]

    def operand(x: Tensor, labels: str, *groups: str) -> Tensor:
        return _arranged(x, labels, batch + "".join(groups), extents(batch) + [math.prod(extents(g)) for g in groups])

    inner = "".join(label for label in left if label not in kept)
    if not inner:
        a, b = (
            _arranged(x, own, "".join(k for k in kept if k in own), [sizes[k] if k in own else 1 for k in kept])
            for x, own in ((a, left), (b, right))
        )
        return a * b, kept
    batch = "".join(label for label in kept if label in left and label in right)
    rows, columns = ("".join(label for label in kept if label not in other) for other in (right, left))
    if rows and columns and kept.index(columns[-1]) < kept.index(rows[0]):  # the result is then laid out as asked
        a, left, rows, b, right, columns = b, right, columns, a, left, rows
    if a._dtype is not b._dtype and not (a._dtype._differentiable or b._dtype._differentiable):
        a, b = a.long(), b.long()  # an earlier sum widened one of them
    labels = batch + rows + columns
    product = operand(a, left, rows, inner) @ operand(b, right, inner, columns)
    return _arranged(product, labels, labels, extents(labels)), labels


def _contract(plan: _Plan, operands: Sequence[Tensor]) -> Tensor:
    pending = []
    for at, (x, term) in enumerate(zip(operands, plan.terms)):
        elsewhere = "".join([plan.output, *plan.terms[:at], *plan.terms[at + 1 :]])
        pending.append(_alone(x.squeeze() if 1 in x._shape else x, term, elsewhere))
    for step in plan.path:
        chosen = [pending.pop(at) for at in sorted(step, reverse=True)]
        x, labels = chosen.pop()
        while chosen:
            y, others = chosen.pop()
            needed = dict.fromkeys(plan.output + "".join(term for _, term in pending + chosen))
            x, labels = _pair(x, labels, y, others, "".join(k for k in needed if k in labels + others), plan.sizes)
        pending.append((x, labels))
    result = _arranged(*pending[0], plan.output, plan.shape)
    return result.view(plan.shape) if result is operands[0] else result


def contracted(operands: Sequence[Tensor], terms: list[str], output: str) -> Tensor:
    """Like ``einsum``, for labels from ``unnamed``, with a row-major result."""
    return _contract(_plan(terms, output, [x._shape for x in operands]), operands).contiguous()


def _subscripts(sublist: Any) -> str:
    if not isinstance(sublist, list | tuple):
        raise TypeError(f"einsum: needs an equation, or a list of subscripts after each operand, got {sublist!r}")
    if not all(x is ... or 0 <= operator.index(x) < len(_LETTERS) for x in sublist):
        raise ValueError(f"einsum: subscripts in a list must be in [0, {len(_LETTERS)}) or Ellipsis, got {sublist}")
    return "".join("..." if x is ... else _LETTERS[x] for x in sublist)


@function(out=False)
def einsum(*args: Any) -> Tensor:
    """Return the sum of products that an equation such as ``"bij,bjk->bik"`` describes.

    Call it as ``einsum(equation, *operands)``, or as ``einsum(a, [0, 1], b, [1, 2], [0, 2])``.
    """
    if len(args) < 2:
        raise ValueError("einsum: needs an equation and at least one operand, or an operand and its subscripts")
    equation, *operands = args
    if not isinstance(equation, str):
        equation = ",".join(map(_subscripts, args[1::2])) + (f"->{_subscripts(args[-1])}" if len(args) % 2 else "")
        operands = list(args[:-1:2])
    elif len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = list(operands[0])
    for x in operands:
        if not isinstance(x, Tensor):
            raise TypeError(f"einsum: operands must be tensors, got {type(x).__name__}")
    return _contract(_parse(equation, tuple(x._shape for x in operands)), operands)


@function()
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sum products over the last ``dims`` dimensions of ``a`` and the first of ``b``, or over two lists of them."""
    if isinstance(dims, Tensor):
        dims = int(dims) if dims.numel() == 1 else dims.tolist()
    if isinstance(dims, int) and 0 <= dims <= min(a.ndim, b.ndim):
        dims = (range(-dims, 0), range(dims))
    if not isinstance(dims, list | tuple) or len(dims) != 2:
        raise RuntimeError(f"tensordot: dims must be two lists, or a count up to {min(a.ndim, b.ndim)}, got {dims!r}")
    of_a, of_b = (_shapes.wrap_dims("tensordot", each, x.ndim) for each, x in zip(dims, (a, b)))
    if len(of_a) != len(of_b) or (of_a and not (a.ndim and b.ndim)):
        raise RuntimeError(f"tensordot: dims {dims} must name as many dimensions of {a._shape} as of {b._shape}")
    check_same_dtype("tensordot", a, b)
    labels = unnamed(a.ndim + b.ndim)
    left = labels[: a.ndim]
    right = "".join(left[of_a[of_b.index(dim)]] if dim in of_b else labels[a.ndim + dim] for dim in range(b.ndim))
    output = "".join(label for label in left + right if (label in left) != (label in right))
    return contracted((a, b), [left, right], output)
