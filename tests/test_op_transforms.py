"""Every row of the op table under ``vmap`` and in forward mode, against PyTorch. No row has a test of its own."""

import warnings

import numpy as np
import pytest
import torch
from op_table import all_cases
from reference import assert_same
from test_ops import flat, inputs, rows

import tensorlite as tl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

SIZE = 3


def widest(case):
    return next((name for name in ("float64", "complex128") if name in case.dtypes), case.dtypes[0])


def is_inexact(x):
    return x.is_floating_point() or x.is_complex()


def samples_of(T, x):
    """Different samples that are as valid as ``x``: in its domain, and with its symmetry, zeros and ties."""
    return T.stack([x * (1 - at / 64) for at in range(SIZE)] if is_inexact(x) else [x] * SIZE)


def mixed(T, outputs):
    """A scalar that depends on every element."""
    rng = np.random.default_rng(0)
    parts = [(y * T.tensor(rng.normal(size=tuple(y.shape))).to(y.dtype)).sum() for y in outputs if is_inexact(y)]
    return sum(part.real for part in parts)


def ways_to_map(count):
    """All inputs, and each one alone."""
    return {(0,) * count, *(tuple(0 if at == one else None for at in range(count)) for one in range(count))}


def looped(function, in_dims):
    def run(*xs):
        results = [function(*[x if dim is None else x[at] for x, dim in zip(xs, in_dims)]) for at in range(SIZE)]
        return [torch.stack(each) for each in zip(*results)]

    return run


def under_vmap(T, case, sample, in_dims):
    """The results, their gradients from outside the vmap, and those for each sample from inside it."""
    vmap = tl.vmap if T is tl else looped
    xs = [x if dim is None else samples_of(T, x) for x, dim in zip(inputs(T, case, sample, widest(case)), in_dims)]
    leaves = [x.requires_grad_() for x in xs if is_inexact(x) and widest(case) in ("float64", "complex128")]

    def call(*xs):
        return [y for y in flat(case.call(T, *xs)) if isinstance(y, T.Tensor)]

    def gradients(*xs):
        xs = [x.detach().requires_grad_() if is_inexact(x) else x for x in xs]
        return T.autograd.grad(mixed(T, call(*xs)), [x for x in xs if x.requires_grad], materialize_grads=True)

    results = vmap(call, in_dims)(*xs)
    if not (leaves and any(y.requires_grad for y in results)):
        return results
    return results, T.autograd.grad(mixed(T, results), leaves, materialize_grads=True), vmap(gradients, in_dims)(*xs)


# The rows that vmap cannot run as one batch. Any other row must. ``test_vmap`` has the forms among these that can.
NEED_A_LOOP = {
    # Values decide a shape: through a mask, a count of classes or of repeats, or the rank that gives residuals.
    "argwhere", "index assignment", "index masks", "lstsq", "nonzero", "one_hot", "repeat_interleave",
    "unique_consecutive", "where",
    # The least and the greatest value become the numbers that the bins are made from.
    "histc",
    # Indices and offsets that differ between samples make a sparse matrix for each.
    "embedding_bag mode=mean",
    # Each sample writes its own statistics into running ones that all share. PyTorch refuses that.
    "batch_norm training=True",
}  # fmt: skip


def test_the_rows_that_need_a_loop_exist():
    assert {case.name for _, case in all_cases()} >= NEED_A_LOOP


@rows(lambda case: case.samples and case.samples[0])
def test_vmap(case):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for number, sample in enumerate(case.samples):
            for in_dims in sorted(ways_to_map(len(sample)), key=str)[: 1 if number else None] if sample else ():
                assert_same(under_vmap(tl, case, sample, in_dims), under_vmap(torch, case, sample, in_dims))
    loops = [str(each.message) for each in caught if str(each.message).startswith("vmap: ")]
    assert bool(loops) == (case.name in NEED_A_LOOP), loops[:1]


def in_forward_mode(T, jvp, case, sample, dtype):
    xs, rng = inputs(T, case, sample, dtype), np.random.default_rng(1)
    places = [at for at, x in enumerate(xs) if is_inexact(x)]
    noise = [rng.normal(size=tuple(xs[at].shape)) + 1j * rng.normal(size=tuple(xs[at].shape)) for at in places]
    tangents = tuple(
        T.tensor(each if "complex" in dtype else each.real).to(xs[at].dtype) for at, each in zip(places, noise)
    )

    def call(*primals):
        given = dict(zip(places, primals))
        outputs = flat(case.call(T, *[given.get(at, x) for at, x in enumerate(xs)]))
        return tuple(y for y in outputs if isinstance(y, T.Tensor) and is_inexact(y))

    primals = tuple(xs[at] for at in places)
    if not primals or not call(*primals):
        return ()
    return jvp(call, primals, tangents)


@rows(lambda case: case.samples and {"float64", "complex128"} & set(case.dtypes))
def test_forward_mode(case):
    for dtype in {"float64", "complex128"} & set(case.dtypes):
        for sample in case.samples:
            got = in_forward_mode(tl, tl.func.jvp, case, sample, dtype)
            # PyTorch's own forward mode lacks many ops and is wrong for some, so its backward passes come first.
            # Those start from a gradient of zero, which at some edges is NaN or hides one.
            try:
                assert_same(got, in_forward_mode(torch, torch.autograd.functional.jvp, case, sample, dtype))
            except AssertionError:
                assert_same(got, in_forward_mode(torch, torch.func.jvp, case, sample, dtype))
