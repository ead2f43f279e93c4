"""Checks and small matrix ops that the rest of linear algebra shares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import _dtypes
from ..._core.description import Description
from ..._core.tensor import Tensor
from ..._dispatch import Primitive, Result, check_kind, families
from ..._shapes import Shape
from ...autograd.function import Function
from ...backends._kernels.linalg import LinAlgError
from .._checks import fails


def check_matrices(op: str, A: Tensor, square: bool = False) -> None:
    if A.ndim < 2 or (square and A._shape[-1] != A._shape[-2]):
        raise RuntimeError(f"{op}: needs a {'square ' * square}matrix or a batch of them, got shape {A._shape}")


def check_factorable(op: str, A: Tensor, square: bool = False) -> None:
    check_matrices(op, A, square)
    check_kind(op, A._dtype, "fc")
    if A._dtype in _dtypes.HALF_PRECISION:
        raise NotImplementedError(f"{op}: not implemented for {A._dtype}. Use .float() first.")


def check_info(op: str, info: Tensor, problem: str) -> None:
    """Raise for the first matrix whose ``info`` is not zero. ``problem`` has a place for that number."""
    if fails(info == 0):
        at = int(info.reshape(-1).nonzero()[0])
        where = f"(Batch element {at}): " if info.ndim else ""
        raise LinAlgError(f"{op}: {where}{problem.format(int(info.reshape(-1)[at]))}")


def adjoint(A: Tensor) -> Tensor:
    return A.mT.conj()


def identity(like: Tensor, rows: int, columns: int | None = None) -> Tensor:
    return like.new_ones(rows, rows if columns is None else columns).tril().triu()


def diagonal_of(A: Tensor) -> Tensor:
    return A.diagonal(0, -2, -1)


def hermitian_from_lower(A: Tensor) -> Tensor:
    below = A.tril(-1)
    return below + adjoint(below) + diagonal_of(A).real.diag_embed()


def factorisation(name: str, factor: Callable[..., Any], rule: Callable[..., Tensor], reads_input: bool = False) -> Any:
    """Make ``factor(A, *options)``, which has several results, differentiable in all of them.

    ``rule`` gets their gradients (None for an unused one), then the results, then ``A`` if it reads it.
    """

    def forward(ctx: Any, A: Tensor, *options: Any) -> Any:
        results = factor(A, *options)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*results, *[A] * reads_input)
        return results

    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        return rule(*grads, *ctx.saved_tensors), *[None] * (len(ctx.needs_input_grad) - 1)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    recorded: Any = type(name, (Function,), methods)
    return recorded.apply


def on_matrices(forward: Callable[..., Any], name: str, results: Callable[..., Any], **traits: Any) -> Primitive:
    """A primitive on stacks of matrices, whose batch shapes are equal."""
    return Primitive(forward, name, results=results, batching=families.leading, **traits)


def info_for(a: Description) -> Result:
    """The number for each matrix that says where its factorisation broke down."""
    return Result(a.shape[:-2], _dtypes.int32)


def diagonal_shape(a: Description) -> Shape:
    return *a.shape[:-2], min(a.shape[-2:])
