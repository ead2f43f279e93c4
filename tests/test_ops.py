"""Every row of the op table, against PyTorch."""

import zlib

import numpy as np
import pytest
import torch
from op_table import SMALL, SPECIAL, all_cases
from reference import assert_same, both, finish, to_numpy

import tensorlite as tl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def rows(wanted=lambda case: True):
    chosen = [pytest.param(case, id=f"{table}:{case.name}") for table, case in all_cases() if wanted(case)]
    return pytest.mark.parametrize("case", chosen)


def draw(case, spec, dtype, rng):
    """An input as a NumPy array, and the dtype to convert it to."""
    if isinstance(spec, np.ndarray):
        if spec.dtype.kind != "f":
            return spec, spec.dtype.name
        return np.abs(spec) if dtype == "uint8" else spec, dtype
    low, high = case.domain
    if dtype == "bool":
        return rng.uniform(size=spec) < (0.5 if low <= 0 else 1), dtype
    if "int" in dtype:
        return rng.integers(max(low, 0) if dtype == "uint8" else low, high + 1, spec), dtype
    values = rng.uniform(low, high, spec)
    return values + 1j * rng.uniform(0.1, 0.5, spec) if "complex" in dtype else values, dtype


def strided(x):
    """The same values, with the dimensions in reverse order in memory, gaps between them, and an offset."""
    if not x.ndim:
        return x.repeat(2)[1]
    backwards = list(range(x.ndim))[::-1]
    holder = x.new_zeros((*x.shape[::-1], 2))[..., 1].permute(backwards)
    return holder.copy_(x).detach()


def inputs(T, case, sample, dtype, layout=lambda x: x):
    rng = np.random.default_rng(zlib.crc32(case.name.encode()))
    drawn = [draw(case, spec, dtype, rng) for spec in sample]
    return [layout(T.tensor(np.asarray(values)).to(getattr(T, name))) for values, name in drawn]


def flat(result):
    return [leaf for item in result for leaf in flat(item)] if isinstance(result, tuple | list) else [result]


def dtypes_of(case, backend):
    return [name for name in case.dtypes if backend.device.type in ("cpu", "cuda") or "float16" not in name]


def judge(case, got, wanted, order=0):
    assert_same(got, wanted, elementwise=case.elementwise, cancels=order >= case.cancels_from)


def compare_values(case, sample, dtype, layout=lambda x: x):
    ours, theirs = (inputs(T, case, sample, dtype, layout) for T in (tl, torch))
    got, wanted = case.call(tl, *ours), case.call(torch, *theirs)
    judge(case, got, wanted)
    assert_same(ours, theirs)
    return ours, theirs, flat(got), flat(wanted)


@rows(lambda case: case.samples)
def test_values(case, backend):
    for dtype in dtypes_of(case, backend):
        for sample in case.samples:
            *_, got, wanted = compare_values(case, sample, dtype)
            assert all(a.is_contiguous() for a, b in zip(got, wanted) if b.is_contiguous()), dtype
    for sample in case.edges:
        compare_values(case, sample, "float32")


@rows(lambda case: case.samples)
def test_strided_inputs(case, backend):
    for sample in case.samples:
        compare_values(case, sample, case.dtypes[0], strided)


@rows(lambda case: case.samples)
def test_results_share_memory_only_where_pytorch_does(case, backend):
    for sample in case.samples:
        ours, theirs, got, wanted = compare_values(case, sample, case.dtypes[0])
        for x in ours + theirs:
            x.zero_()
        assert_same(got, wanted)


def derivatives(T, case, sample, dtype):
    """The gradients of a random mix of the outputs, computed in both modes, and then the gradients of those."""
    xs = [x.requires_grad_() if x.is_floating_point() or x.is_complex() else x for x in inputs(T, case, sample, dtype)]
    leaves, rng = [x for x in xs if x.requires_grad], np.random.default_rng(0)

    def pull_back(ys, wrt, **options):
        noise = [rng.normal(size=y.shape) + 1j * rng.normal(size=y.shape) for y in ys]
        seeds = [T.tensor(each if y.is_complex() else each.real).to(y.dtype) for each, y in zip(noise, ys)]
        pairs = [(y, seed.requires_grad_()) for y, seed in zip(ys, seeds) if y.requires_grad]
        if not pairs:
            return [T.zeros_like(x) for x in wrt], []
        ys, seeds = map(list, zip(*pairs))
        return T.autograd.grad(ys, wrt, seeds, retain_graph=True, materialize_grads=True, **options), seeds

    outputs = flat(case.call(T, *xs))
    plain, _ = pull_back(outputs, leaves)
    first, seeds = pull_back(outputs, leaves, create_graph=True)
    return [y.requires_grad for y in outputs], plain, first, pull_back(first, leaves + seeds)[0]


@rows(lambda case: case.samples and {"float64", "complex128"} & set(case.dtypes))
def test_first_and_second_derivatives(case, backend):
    for dtype in {"float64", "complex128"} & set(case.dtypes):
        for sample in case.samples:
            got, wanted = (derivatives(T, case, sample, dtype) for T in (tl, torch))
            for order, *pair in zip((0, 1, 1, 2), got, wanted, strict=True):
                judge(case, *pair, order)


def at_special_values(T, case, dtype):
    """The results, and the gradients of each, for every combination of special values.

    Operands have the whole shape, so that no sum hides an element. They are strided, since PyTorch's vector code
    treats NaN otherwise than its scalar code, and which elements each gets depends on the CPU.
    """
    values = [x for x in SPECIAL if not np.isclose(x, case.undefined_at, atol=0, equal_nan=True).any()]
    grid = np.meshgrid(*[values] * len(case.samples[0]))
    xs = [strided(T.tensor(each.reshape(-1, 1)).to(getattr(T, dtype))).requires_grad_() for each in grid]
    results = flat(case.call(T, *xs))
    tracked = [y for y in results if y.requires_grad]
    options = {"retain_graph": True, "materialize_grads": True}
    return results, [T.autograd.grad(y, xs, strided(T.full_like(y, 1.5)), **options) for y in tracked]


def takes_floats(case):
    arrays = [spec for spec in case.samples[0] if isinstance(spec, np.ndarray)]
    return "float32" in case.dtypes and all(x.dtype.kind == "f" for x in arrays)


@rows(lambda case: case.elementwise and takes_floats(case))
def test_gradients_at_special_values(case, backend):
    for dtype in {"float32", "float64"} & set(case.dtypes):
        got, wanted = (at_special_values(T, case, dtype) for T in (tl, torch))
        for order, pair in enumerate(zip(got, wanted)):
            judge(case, *pair, order)


@rows(lambda case: case.errors)
def test_errors(case, backend):
    for sample in case.errors:
        ours, theirs = (inputs(T, case, sample, "float32") for T in (tl, torch))
        with pytest.raises(Exception) as expected:
            case.call(torch, *theirs)
        with pytest.raises(expected.type, match=case.name.split()[0]):
            case.call(tl, *ours)
            finish()
        assert_same(ours, inputs(torch, case, sample, "float32"))


@rows(lambda case: case.forms)
def test_in_place_and_out_forms(case, backend):
    def run(T):
        xs = inputs(T, case, case.samples[0], case.dtypes[0])
        out = strided(T.zeros_like(xs[0]))
        assert case.call(T, *xs, out=out) is out
        leaves = [x.requires_grad_() for x in xs if x.is_floating_point()]
        whole, base = xs[0].clone(), T.stack([xs[0], xs[0]])
        for target in (whole, base[1]):
            if T is torch:  # some of its in-place forms have no derivative
                target.copy_(case.call(T, target.clone(), *xs[1:]))
            else:
                assert getattr(target, case.name + "_")(*xs[1:]) is target
        return out, whole, base, T.autograd.grad((whole * 2 + base).sum(), leaves) if leaves else ()

    assert_same(run(tl), run(torch))


@pytest.mark.parametrize("cancels", [False, True])
def test_a_large_element_does_not_excuse_the_others(cancels):
    ours, theirs = both(SPECIAL.astype("float32"))
    assert_same(ours.abs(), theirs.abs(), elementwise=True, cancels=cancels)
    with pytest.raises(AssertionError):
        assert_same(ours.abs() + 0.015, theirs.abs(), elementwise=True, cancels=cancels)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_small_element_must_have_its_digits(dtype):
    ours, theirs = both(SMALL.astype(dtype))
    assert_same(ours.expm1(), theirs.expm1(), elementwise=True)
    with pytest.raises(AssertionError):
        assert_same(ours.exp() - 1, theirs.expm1(), elementwise=True)


def test_the_comparison_notices_differences():
    for other in (
        torch.tensor([1.001, 2.0]),
        torch.tensor([[1.0, 2.0]]),
        torch.tensor([1, 2]),
        torch.tensor([np.nan, 2]),
    ):
        with pytest.raises(AssertionError):
            assert_same(tl.tensor([1.0, 2.0]), other)
    assert to_numpy(strided(tl.ones(2, 3))).strides == (8, 16)
