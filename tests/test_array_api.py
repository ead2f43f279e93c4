"""tensorlite.array_api against array-api-strict, the standard's reference implementation."""

import array
import inspect
import itertools
from math import inf, nan

import array_api_strict as strict
import numpy as np
import pytest
from reference import to_numpy
from sequence_reference import flattened

import tensorlite as tl
import tensorlite.array_api as xp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:(array_api_strict|numpy)")

DTYPES = list(strict.__array_namespace_info__().dtypes())
STRICT_ONLY = ("array_api_strict", "ArrayAPIStrict", "Device", "__version__")
ELEMENTWISE = {name: getattr(strict, name) for name in strict.__all__ if hasattr(strict._elementwise_functions, name)}
ELEMENTWISE = {name: f for name, f in ELEMENTWISE.items() if inspect.isfunction(f) and hasattr(xp._elementwise, name)}
SPECIAL = [nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5]


def assert_same(ours, theirs):
    if isinstance(theirs, tuple | list):
        assert len(ours) == len(theirs) and getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
        for pair in zip(ours, theirs):
            assert_same(*pair)
    elif hasattr(theirs, "dtype"):
        got, wanted = to_numpy(ours), np.from_dlpack(theirs)
        if wanted.dtype.kind in "fc":
            tolerance = 100 * np.finfo(wanted.dtype).eps
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)
    else:
        assert ours == theirs


@pytest.mark.parametrize(("ours", "theirs"), [(xp, strict), (xp.linalg, strict.linalg), (xp.fft, strict.fft)])
def test_every_name_is_there_with_the_standard_s_parameters(ours, theirs):
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(each.kind, None if each.kind is each.POSITIONAL_ONLY else each.name) for each in found]

    for name in (name for name in theirs.__all__ if not any(word in name for word in STRICT_ONLY)):
        if inspect.isfunction(getattr(theirs, name)) and name not in ("isdtype", "__array_namespace_info__"):
            assert parameters(getattr(ours, name)) == parameters(getattr(theirs, name)), name
        assert hasattr(ours, name)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_functions_in_every_dtype(name):
    count, compared = sum(each.startswith("x") for each in inspect.signature(ELEMENTWISE[name]).parameters), 0
    for dtypes in itertools.product(DTYPES, repeat=count):
        # The second operand is 0-d, which PyTorch's promotion would not count.
        values = [np.array(each).astype(dtype) for each, dtype in zip(([0.25, 1, 2.5, 7], 3), dtypes)]
        for numbers in (False, True)[:count]:
            ours, theirs = ([X.asarray(v) for v in values] for X in (xp, strict))
            if numbers:
                ours[0] = theirs[0] = values[0][-1].item()
            try:
                wanted = ELEMENTWISE[name](*theirs)
            except TypeError:  # the standard leaves these dtypes open
                continue
            if "complex" in dtypes[0] and name.startswith(("less", "greater", "maximum", "minimum")):
                continue  # so it does these, which array-api-strict lets through
            assert_same(getattr(xp, name)(*ours), wanted)
            compared += 1
    assert compared


def test_special_cases_where_other_libraries_differ_from_the_standard():
    x = xp.asarray(SPECIAL, dtype=xp.float64)
    np.testing.assert_array_equal(xp.sign(x).numpy(), np.sign(SPECIAL))
    assert xp.isin(xp.arange(3), 1, invert=True).tolist() == [True, False, True]  # array-api-strict ignores invert
    ends = xp.asarray([complex(inf, 0), complex(-inf, inf), complex(nan, 0), complex(-0.0, 0)])
    assert str(xp.expm1(ends).tolist()) == "[(inf+0j), (-1+0j), (nan+0j), 0j]"
    assert str([xp.tanh(xp.asarray(complex(inf, 2))).item(), xp.sign(-xp.asarray(0j)).item()]) == "[(1+0j), 0j]"
    quotients = xp.floor_divide(xp.asarray([inf, inf, 2.0, -2.0, inf, 7.0]), xp.asarray([2.0, -2, -inf, inf, inf, -2]))
    assert str(quotients.tolist()) == "[inf, -inf, -0.0, -0.0, nan, -4.0]"
    assert xp.isnan(xp.var(xp.asarray([1.0, 2.0]), correction=2)) and xp.isnan(xp.std(xp.zeros(0)))


def spd(X, a):
    return X.matmul(a, a.mT) + X.eye(3, dtype=a.dtype)


def whole(X, a, dtype="int64"):
    return X.astype(X.abs(a) * 2, getattr(X, dtype))


CALLS = {
    "arange": lambda X, a: (X.arange(5), X.arange(5, 2), X.arange(2, 5, -1), X.arange(1, 0, -0.25, dtype=X.float32)),
    "linspace": lambda X, a: [X.linspace(1, 2, n, endpoint=False, dtype=X.float64) for n in (0, 1, 4)],
    "eye": lambda X, a: [X.eye(2, 4, k=k, dtype=X.uint16) for k in (-1, 0, 3)],
    "filled": lambda X, a: (X.full(2, 2**64 - 1, dtype=X.uint64), X.ones_like(a), X.full_like(a, 2), X.zeros_like(a)),
    "meshgrid": lambda X, a: X.meshgrid(a[0, 0, :], a[1, 0, :2], a[0, 1, :1]),
    "triangles": lambda X, a: (X.tril(a, k=1), X.triu(a, k=-1)),
    "clip": lambda X, a: (X.clip(a), X.clip(a, max=0.5), X.clip(a, a[0, ...], a[0, ...] + 1)),
    "where": lambda X, a: (X.where(a > 0, a, 1), X.where(a > 0, whole(X, a, "uint16"), X.asarray(1, dtype=X.int8))),
    "joining": lambda X, a: (X.concat([a, a[0, ...]], axis=None), X.stack([a, a], axis=-1), X.unstack(a, axis=1)),
    "axes": lambda X, a: (b := X.expand_dims(a, axis=(-1, 1)), X.squeeze(b, axis=1), X.moveaxis(b, (0, 1), (2, 0))),
    "reshaping": lambda X, a: (X.reshape(X.permute_dims(a, (2, 0, 1)), (-1, 2)), X.broadcast_arrays(a, a[0, :1, :])),
    "flip": lambda X, a: (X.flip(a), X.flip(a, axis=(0, -1)), X.flip(a, axis=()), a[::-1, 2:0:-1, ::-2]),
    "roll": lambda X, a: (X.roll(a, 4), X.roll(a, 1, axis=(0, 2)), X.roll(a, (1, -1), axis=(1, 2))),
    "repeat": lambda X, a: (X.repeat(a, 2), X.repeat(a, X.asarray([0, 2, 1], dtype=X.uint8), axis=1), X.tile(a, (2,))),
    "take": lambda X, a: (X.take(a, X.asarray([-1, 0]), axis=1), X.take(a, X.asarray([1, 1], dtype=X.uint8), axis=0)),
    "take_along_axis": lambda X, a: X.take_along_axis(a, X.asarray([[[-1, 0]]]), axis=-1),
    "sorting": lambda X, a: (X.sort(a, axis=1), X.argsort(whole(X, a), descending=True), X.argmax(a, keepdims=True)),
    "searching": lambda X, a: (X.nonzero(a > 0), X.searchsorted(v := a[0, 0, :], a, sorter=X.argsort(v), side="right")),
    "isin": lambda X, a: (X.isin(whole(X, a), 1), X.isin(whole(X, a, "uint8"), X.asarray([0, 257]))),
    "unique": lambda X, a: (X.unique_all(whole(X, a)), X.unique_counts(a), X.unique_inverse(a[:0, ...])),
    "unique complex": lambda X, a: X.unique_all(X.round(a * (1 + 0.5j)) + 0),
    "diff": lambda X, a: (X.diff(a, n=2), X.diff(a, axis=0, prepend=a, append=a[:1, ...])),
    "unsigned totals": lambda X, a: (X.sum(k := whole(X, a, "uint8")), X.prod(k), X.cumulative_sum(k, axis=0)),
    "running": lambda X, a: [f(a, axis=1, include_initial=True) for f in (X.cumulative_sum, X.cumulative_prod)],
    "correction": lambda X, a: (X.var(a, correction=1.5), X.std(a, axis=1, correction=1)),
    "products": lambda X, a: (X.tensordot(a, a, axes=0), X.tensordot(a, a, axes=((0, 2), (0, 1)))),
    "vectors": lambda X, a: (
        X.vecdot(a * 1j, a[0, ...], axis=-2),
        X.linalg.cross(a, a[0, 0, :]),
        X.matrix_transpose(a),
    ),
    "mixed products": lambda X, a: (X.matmul(k := whole(X, a, "uint8"), whole(X, a, "int8")), X.vecdot(k, k)),
    "diagonals": lambda X, a: (
        X.linalg.diagonal(a, offset=1),
        X.linalg.trace(a),
        X.linalg.outer(a[0, 0, :], a[1, 0, :]),
    ),
    "solve": lambda X, a: [X.linalg.solve(spd(X, a), b) for b in (a[0, 0, :], a[0, :, :2], a)],
    "solve with a square stack": lambda X, a: X.linalg.solve(spd(X, X.concat([a, a[:1, ...]])), a[0, ...]),
    "solve with two batch axes": lambda X, a: X.linalg.solve(spd(X, X.concat([a, a[:1, ...]]))[None, ...], a[0, ...]),
    "inverses": lambda X, a: (X.linalg.inv(b := spd(X, a)), X.linalg.pinv(b, rtol=1e-3), X.linalg.matrix_power(b, -2)),
    "determinants": lambda X, a: (X.linalg.det(a), X.linalg.slogdet(a), X.linalg.matrix_rank(a, rtol=0.4)),
    "factors": lambda X, a: (X.linalg.cholesky(spd(X, a), upper=True), X.abs(X.linalg.qr(a).R), X.linalg.svd(a).S),
    "spectra": lambda X, a: (X.linalg.eigh(spd(X, a)).eigenvalues, X.linalg.svdvals(a), X.linalg.eigvalsh(spd(X, a))),
    "eig": lambda X, a: [X.sort(X.abs(e)) for e in (X.linalg.eigvals(a), X.linalg.eig(a).eigenvalues)],
    "matrix_norm": lambda X, a: [X.linalg.matrix_norm(a, ord=p, keepdims=True) for p in ("fro", "nuc", 1, -inf)],
    "fft": lambda X, a: (z := X.fft.rfft(a, n=4, axis=1), X.fft.irfft(z, norm="ortho"), X.fft.fft(z), X.fft.hfft(z)),
    "fftn": lambda X, a: (z := X.fft.rfftn(a, s=(4, 2), axes=(0, 2)), X.fft.ifftn(z), X.fft.fftshift(a, axes=1)),
    "fftfreq": lambda X, a: (X.fft.fftfreq(5, d=0.5, dtype=X.float64), X.fft.rfftfreq(4, dtype=X.float32)),
}
for name in ("sum", "prod", "mean", "var", "std", "max", "min", "any", "all", "count_nonzero", "vector_norm"):
    CALLS[name] = lambda X, a, name=name: [
        getattr(X.linalg if name == "vector_norm" else X, name)(a, axis=axis, keepdims=keepdims)
        for axis, keepdims in ((None, False), (None, True), (1, False), ((-1, 0), True), ((0, 1), False), ((), True))
    ]
CUBE = np.random.default_rng(0).normal(size=(2, 3, 3))


@pytest.mark.parametrize("name", CALLS)
def test_values(name, backend):
    assert_same(CALLS[name](xp, xp.asarray(CUBE)), CALLS[name](strict, strict.asarray(CUBE)))


@pytest.mark.parametrize("name", [*CALLS, *ELEMENTWISE])
def test_gradients_match_finite_differences(name):
    def total(a):
        if name in CALLS:
            results = flattened(CALLS[name](xp, a))
        else:
            x = xp.abs(a) / 3 + (1.1 if name == "acosh" else 0.05)
            operands = (x * 1j,) if name == "imag" else (x > 0.3,) * 2 if "bitwise" in name else (x, xp.flip(x))
            operands = [xp.astype(each, xp.int8) if "shift" in name else each for each in operands]
            results = [
                getattr(xp, name)(*operands[: 2 if "x2" in inspect.signature(ELEMENTWISE[name]).parameters else 1])
            ]
        return sum(((y + 0.3).abs().double().flatten() * tl.arange(1, y.size + 1)).sum() for y in results) + 0 * a.sum()

    a, direction = tl.tensor(CUBE, requires_grad=True), tl.randn(2, 3, 3, dtype=tl.float64)
    (gradient,) = tl.autograd.grad(total(a), a)
    slope = (total(a + 1e-6 * direction) - total(a - 1e-6 * direction)) / 2e-6
    assert (gradient * direction).sum().item() == pytest.approx(slope.item(), rel=1e-5, abs=1e-5)


def test_promotion_and_inspection():
    for a, b in itertools.product(DTYPES, repeat=2):
        ours, theirs = ([getattr(X, name) for name in (a, b)] for X in (xp, strict))
        assert xp.can_cast(*ours) == strict.can_cast(*theirs), (a, b)
    info = xp.__array_namespace_info__()
    for kind in (None, "bool", "integral", "numeric", ("unsigned integer", "complex floating")):
        assert set(info.dtypes(kind=kind)) == set(strict.__array_namespace_info__().dtypes(kind=kind))
    assert xp.result_type(xp.float32, 1j, 2) is xp.complex64 is info.default_dtypes()["complex floating"]
    assert (xp.finfo(xp.asarray(1j)).dtype, xp.iinfo(xp.uint64).max) == (xp.float32, 2**64 - 1)
    with tl.backend(strict):
        assert xp.ones(1).device == xp.asarray(CUBE).device == info.default_device() in info.devices()
    assert tl.ones(1).__array_namespace__(api_version="2023.12") is xp


def test_asarray_shares_memory_and_keeps_the_graph():
    source, buffer = np.arange(4.0), array.array("H", [1, 2])
    xp.asarray(source[::-1], copy=False)[0] = xp.asarray(buffer)[0] = 9
    xp.asarray(source, copy=True)[1] = xp.asarray(source, dtype=xp.float32)[2] = 8
    assert (source.tolist(), buffer.tolist()) == ([0, 1, 2, 9], [9, 2])
    x = tl.tensor([1.0, 2.0], requires_grad=True)
    assert xp.asarray(x) is x and xp.asarray(np.float64(1)).dtype is xp.float64
    (xp.asarray([[x[0], 5.0], x * 2], dtype=xp.float64).sum() + xp.asarray(x, copy=True)[1]).backward()
    assert x.grad.tolist() == [3, 3]


def test_a_negative_step_is_a_view(backend):
    x = xp.zeros((2, 3))
    x[::-1, ::-2][0, ...] = xp.asarray([1.0, 2.0])
    assert x.tolist() == [[0, 0, 0], [2, 0, 1]]


def test_uint64_is_compared_by_value():
    x = xp.asarray([0, 2**63, 2**64 - 1], dtype=xp.uint64)
    assert ((x == -1).tolist(), (x >= 2**63).tolist()) == ([False] * 3, [False, True, True])


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: xp.asarray([1], copy=False), ValueError, "needs a copy"),
        (lambda: xp.asarray(CUBE, dtype=xp.float32, copy=False), ValueError, "needs a copy"),
        (lambda: xp.reshape(xp.ones((2, 3)).T, (6,), copy=False), ValueError, "no view"),
        (lambda: xp.squeeze(xp.ones((2, 1)), 0), ValueError, "size 1"),
        (lambda: xp.expand_dims(xp.ones(2), 2), IndexError, "out of range"),
        (lambda: xp.reshape(CUBE, (-1,)), TypeError, "asarray"),
        (lambda: xp.broadcast_shapes((2,), (3,)), ValueError, "do not broadcast"),
        (lambda: xp.add(1, 2), TypeError, "needs a Tensor"),
        (lambda: xp.add(xp.ones(1), CUBE), TypeError, "ndarray"),
        (lambda: xp.result_type(xp.uint64, xp.int8), TypeError, "no integer dtype"),
        (lambda: xp.isdtype(xp.int8, "integer"), ValueError, "integral"),
        (lambda: xp.take(xp.ones(2), xp.asarray([2**64 - 1], dtype=xp.uint64)), IndexError, "limit"),
        (lambda: xp.take(xp.ones((2, 2)), xp.asarray([0])), ValueError, "needs an axis"),
        (lambda: xp.cumulative_sum(xp.ones((2, 2))), ValueError, "needs an axis"),
        (lambda: xp.vecdot(xp.ones(3), xp.ones(1)), ValueError, "one size"),
        (lambda: xp.nonzero(xp.asarray(1)), ValueError, "0-d"),
        (lambda: tl.backend(xp), TypeError, "are tensors"),
    ],
)
def test_misuse_says_why(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()
