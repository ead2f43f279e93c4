"""The generated kernels, in every dtype and layout, against NumPy in a wider type."""

import itertools
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.special
import torch
from reference import assert_same, output_of, python

import tensorlite as tl
from tensorlite.backends import Backend
from tensorlite.backends._formulas import FORMULAS, Formula
from tensorlite.backends._formulas import scalar as s
from tensorlite.backends._numba import NUMBA
from tensorlite.backends._numba.generated import decoding, folds, formulas, indexed, maps, thin

PLAIN = Backend("plain", np)
HALVES = ["float16", "bfloat16"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
OPTIONS = {"beta": 1.5, "threshold": 2.0, "slope": 0.2, "depth": 1.5, "rate": 0.7, "low": -0.5, "high": 1.0}
OPTIONS |= {"delta": 0.75, "eps": 0.125, "filler": 7.0}
SPECIAL = [0.0, -0.0, 1, -1, 3, -3, 0.5, 2.5, np.inf, -np.inf, np.nan]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def any_bits(dtype, count, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    return rng.random(count) < 0.5 if dtype.kind == "b" else np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)


def assert_identical(got, wanted):
    """With the signs of zeros."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    bits = f"u{got.itemsize}"
    assert ((got.view(bits) == wanted.view(bits)) | ((got != got) & (wanted != wanted))).all()


def generated_in(kind):
    return [name for name, formula in FORMULAS.items() if formulas.traced(formula, kind) is not None]


@pytest.mark.parametrize("name", generated_in("f"))
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_formulas_of_floats(name, dtype):
    formula, rng = FORMULAS[name], np.random.default_rng(0)
    special = zip(*itertools.product(SPECIAL, repeat=len(formula.operands)))
    arrays = [np.concatenate([each, 3 * rng.normal(size=999)], dtype=dtype) for each in special]
    options = {option: OPTIONS[option] for option in formula.options}
    got, wanted = maps.apply(formula, *arrays, **options), formula.portable(PLAIN, *arrays, **options)
    if dtype == "float64" and formulas.needs_float32(formulas.traced(formula, "f")):
        assert got is NotImplemented
        return
    tolerance = 16 * np.finfo(dtype).eps
    np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)


@pytest.mark.parametrize(
    ("kind", "dtype"), [("i", "int8"), ("i", "int64"), ("u", "uint8"), ("u", "uint32"), ("b", "?")]
)
def test_formulas_of_integers_and_bools(kind, dtype):
    for formula in (FORMULAS[name] for name in generated_in(kind) if not name.endswith("_grad")):
        edges = np.array(list(itertools.product([0, 1, -1, 7, 8, 31, 32, 63, 64, -128], repeat=len(formula.operands))))
        arrays = [np.concatenate([x.astype(dtype), any_bits(dtype, 300, seed)]) for seed, x in enumerate(edges.T)]
        if formula.requirements:  # which refuse a divisor of zero before any kernel runs
            arrays[1][arrays[1] == 0] = 1
        wanted = formula.portable(PLAIN, *arrays)
        if wanted.dtype in (dtype, bool):  # NumPy takes the maximum of bools and 0 in int64, which no op asks for
            np.testing.assert_array_equal(maps.apply(formula, *arrays), wanted, formula.name, strict=True)


EXACT = {"sin": np.sin, "cos": np.cos, "exp2": np.exp2, "log2": np.log2, "tanh": np.tanh, "round": np.rint}
EXACT |= {"tan": np.tan, "sinh": np.sinh, "cosh": np.cosh}
EXACT |= {name: getattr(np, name) for name in ("asinh", "acosh", "atanh")}
EXACT |= {"floor": np.floor, "erf": lambda x: scipy.special.erf(x.astype("float64"))}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", EXACT)
def test_functions_are_accurate_over_the_whole_range(name, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    zeros_of_waves = np.concatenate([np.arange(-999, 999), rng.integers(0, 10**6, 9999)]) * (np.pi / 2)
    near = rng.uniform(-6, 6, 50_000), rng.uniform(-1e6, 1e6, 9999), np.linspace(-1.2, 1.1, 9999) * limits.maxexp
    x = np.concatenate([any_bits(dtype, 50_000), SPECIAL, zeros_of_waves, *near], dtype=dtype)
    got, wanted = maps.apply(FORMULAS[name], x), EXACT[name](x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(got, wanted, 3 * limits.eps, 2 * limits.smallest_subnormal)
    assert_identical(got[x == 0], wanted[x == 0])


ONLY_FLOAT32 = {"erfc": scipy.special.erfc, "erfinv": scipy.special.erfinv, "lgamma": scipy.special.gammaln}
ONLY_FLOAT32 |= {name: getattr(np, name) for name in ("asin", "acos", "atan", "log10")}


@pytest.mark.parametrize("name", ONLY_FLOAT32)
def test_functions_of_float32_alone_are_accurate(name):
    rng = np.random.default_rng(0)
    beside_whole = np.arange(-40, 40, dtype="f4")[:, None] * (1 + np.arange(-9, 10, dtype="f4") * 2**-23)
    near = rng.uniform(-1, 1, 50_000), rng.uniform(-12, 12, 50_000), 1 - np.logspace(-7.3, 0, 999), beside_whole.ravel()
    x = np.concatenate([any_bits("f4", 50_000), SPECIAL, *near], dtype="f4")
    wanted = ONLY_FLOAT32[name](x.astype("f8")).astype("f4")
    wanted[np.isinf(x) & (name == "lgamma")] = np.inf
    limits = np.finfo("f4")
    np.testing.assert_allclose(maps.apply(FORMULAS[name], x), wanted, 2 * limits.eps, 2 * limits.smallest_subnormal)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_two_floats_over_the_whole_range(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    divisors, whole = rng.normal(size=9999).astype(dtype), rng.integers(-(2**21), 2**21, 9999).astype(dtype)
    special = np.array(list(itertools.product(SPECIAL, repeat=2))).T
    a = np.concatenate([any_bits(dtype, 9999), divisors * whole, 50 * rng.normal(size=9999), special[0]], dtype=dtype)
    b = np.concatenate([any_bits(dtype, 9999, 1), divisors, divisors, special[1]], dtype=dtype)
    for name in ("remainder", "floor_divide", "fmod"):
        assert_identical(maps.apply(FORMULAS[name], a, b), getattr(np, name)(a, b))
    wide = [x.astype(np.longdouble) for x in (a, b)]
    wanted = np.hypot(*wide).astype(dtype)
    np.testing.assert_allclose(maps.apply(FORMULAS["hypot"], a, b), wanted, 2 * limits.eps, limits.smallest_subnormal)
    for name in ("atan2", "pow") if dtype == "float32" else ():
        got, wanted = maps.apply(FORMULAS[name], a, b), getattr(np, name)(*wide).astype(dtype)
        np.testing.assert_allclose(got, wanted, 3 * limits.eps, 2 * limits.smallest_subnormal)
        assert (np.signbit(got) == np.signbit(wanted))[wanted == wanted].all()
    wanted = np.logaddexp(*wide).astype(dtype)
    np.testing.assert_allclose(maps.apply(FORMULAS["logaddexp"], a, b), wanted, 2 * limits.eps, 2 * limits.eps)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_of_small_and_large_numbers(dtype):
    limits = np.iinfo(dtype)
    edges = np.array(list(itertools.product([limits.min, limits.max, 1, 3, -1 if limits.min else 2], repeat=2)), dtype)
    for shift in (0, limits.bits // 2, limits.bits // 2 + 1, limits.bits - 4):
        a, b = (np.append(any_bits(dtype, 999, at) >> shift, edges[:, at]) for at in range(2))
        b[b == 0] = 1
        for name in ("remainder", "floor_divide"):
            assert_identical(maps.apply(FORMULAS[name], a, b), getattr(np, name)(a, b))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_of_two_are_exact(dtype):
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    powers = np.ldexp(np.ones((), dtype), exponents)
    assert_identical(maps.apply(FORMULAS["exp2"], exponents.astype(dtype)), powers)
    assert_identical(maps.apply(FORMULAS["log2"], powers), exponents.astype(dtype))


def test_whole_powers_of_float32_are_exact():
    bases, exponents = np.meshgrid(np.arange(-15, 16, dtype="f4"), np.arange(7, dtype="f4"))
    assert_identical(maps.apply(FORMULAS["pow"], bases, exponents), (bases.astype("f8") ** exponents).astype("f4"))
    assert maps.apply(FORMULAS["log10"], np.float32([10**n for n in range(11)])).tolist() == list(range(11))


@pytest.mark.parametrize("half", HALVES)
def test_half_precision_is_widened_exactly_and_rounded_to_even(half):
    every = np.arange(2**16, dtype=np.uint16).view(half)
    assert_identical(maps.convert(every, np.dtype("float32")), wide := every.astype("float32"))
    ties = wide[:-1] / 2 + wide[1:] / 2
    x = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), any_bits("f4", 99_999)])
    x = np.append(x, np.float32([65519.996, 65520, 3.4e38]))
    assert_identical(maps.convert(x, np.dtype(half)), x.astype(half))


@pytest.mark.parametrize("old", ["bool", "int8", "uint8", "int32", "int64", "uint64", "float32", "float64", *HALVES])
def test_casts(old):
    x, taken = any_bits(old, 1001), 0
    for new in map(np.dtype, ["bool", "int16", "uint8", "int32", "int64", "float32", "float64", *HALVES]):
        if (got := maps.convert(x, new)) is not NotImplemented:
            assert_identical(got, x.astype(new))
            taken += 1
    assert taken >= 3


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "complex64"])
def test_other_dtypes_are_only_moved(dtype):
    x = any_bits(dtype, 1001)
    assert maps.convert(x, np.dtype("float32")) is maps.convert(np.ones(9, "f4"), x.dtype) is NotImplemented
    assert maps.apply(FORMULAS["negative"], x) is NotImplemented
    assert maps.fill(np.empty_like(x), x[::-1]).tobytes() == x[::-1].tobytes()


def random_view(rng, shape, dtype, broadcasts):
    """With its dimensions in any order, perhaps with gaps, flips, and an address that is not aligned."""
    shape = [1 if broadcasts and rng.random() < 0.2 else size for size in shape]
    steps, order = rng.choice([1, 1, 1, 1, 2, -1], len(shape)), rng.permutation(len(shape))
    order = order if rng.random() < 0.5 else np.sort(order)
    values = rng.integers(-100, 100, (np.abs(steps) * shape)[order]).astype(dtype)
    memory = np.empty(values.nbytes + 1, np.uint8)[rng.integers(2) :][: values.nbytes].view(dtype)
    memory[:] = values.ravel()
    return memory.reshape(values.shape).transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32", "float64", *HALVES])
def test_any_strides_and_broadcasting(dtype):
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape = rng.choice([1, 2, 3, 17, 64, 150], rng.integers(1, 4)) if rng.random() < 0.9 else [2, 9001]
        shape = shape[:2] if np.prod(shape) > 10**5 else shape
        a, b, holds = (random_view(rng, shape, each, True) for each in (dtype, dtype, "int8"))
        assert_identical(maps.apply(FORMULAS["subtract"], a, b), a - b)
        assert_identical(maps.choose(a, b, condition=holds > 0), np.where(holds > 0, a, b))
        out = random_view(rng, shape, dtype, False)
        wanted = (memory := out.base).copy()
        np.ndarray(out.shape, out.dtype, wanted, out.ctypes.data - memory.ctypes.data, out.strides)[...] = b
        assert maps.fill(out, b) is out and (memory == wanted).all()
        difference = out - a
        was_written = maps.apply_into(FORMULAS["subtract"], out, (out, a), {})
        assert_identical(out, difference if was_written else np.broadcast_to(b, out.shape))


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float32", "float64", "bfloat16"])
def test_reductions_and_scans_in_any_layout(dtype):
    """The values are small whole numbers, so every sum is exact until it is stored."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    wide = np.dtype("int64" if dtype.kind in "bi" else "float64")
    for turn in range(60):
        shape = rng.choice([1, 2, 3, 17, 40], rng.integers(1, 5)) if turn % 6 else rng.permutation([3, 40_001])
        x = random_view(rng, shape[:3] if np.prod(shape) > 2 * 10**5 else shape, dtype, False)
        x = np.broadcast_to(x[..., :1], x.shape) if turn % 7 == 0 else x
        if wide.kind == "f" and turn % 5 == 0 and x.flags.writeable:
            x[tuple(rng.integers(x.shape))] = np.nan
        dims = tuple(np.flatnonzero(rng.random(x.ndim) < 0.6).tolist()) or (0,)
        summed = wide if wide.kind == "i" else dtype
        for combine, ufunc, result in (("sum", np.add, summed), ("maximum", np.maximum, dtype)):
            got = folds.reduce(x, combine, result, dims, keepdim := turn % 2 == 0)
            if got is NotImplemented:
                assert all(x.shape[dim] == 1 for dim in dims)
            else:
                wanted = np.asarray(ufunc.reduce(x.astype(wide), dims, keepdims=keepdim))
                assert_identical(got, wanted.astype(result))
        if dtype.kind != "b":
            assert_identical(folds.scan(x, "sum", dims[0]), x.astype(wide).cumsum(dims[0]).astype(dtype))
        assert_identical(
            folds.scan(x, "minimum", dims[0]), np.minimum.accumulate(x.astype(wide), dims[0]).astype(dtype)
        )
        for largest, position in ((True, np.argmax), (False, np.argmin)):
            assert_identical(folds.position(x, dims[0], largest), position(x.astype(wide), dims[0], keepdims=True))
        if dtype.kind == "f" and (got := folds.reduce(x, "sum", dtype, dims, True, squares=True)) is not NotImplemented:
            assert_identical(got, np.square(x.astype(wide)).sum(dims, keepdims=True).astype(dtype))


def random_index(rng, table):
    """Each part is random, or counts along one dimension. Some are broadcast, and some entries are negative."""
    shape = rng.choice([1, 2, 9, 40], rng.integers(1, 4))
    parts = []
    for size in table.shape[: rng.integers(table.ndim) + 1]:
        dim = rng.integers(len(shape))
        if shape[dim] <= size and rng.random() < 0.5:
            parts.append(np.arange(shape[dim]).reshape(-1, *[1] * (len(shape) - dim - 1)))
        else:
            part = random_view(rng, shape, "int64", True)
            part[...] = rng.integers(-size, size, part.shape)
            parts.append(np.broadcast_to(part, shape) if rng.random() < 0.5 else part)
    return tuple(parts)


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32", "bfloat16"])
def test_gathers_and_scatters_in_any_layout(dtype):
    rng = np.random.default_rng(0)
    for turn in range(80):
        x = random_view(rng, rng.choice([1, 3, 12, 45], rng.integers(1, 4)) if turn % 8 else [9, 2100], dtype, False)
        if (x[index := random_index(rng, x)]).size > 10**6:
            continue
        assert_identical(indexed.gather(x, index), x[index])
        values = random_view(rng, x[index].shape, dtype, True)
        folded = {"put": None, "maximum": np.maximum} | ({} if dtype == "bfloat16" else {"sum": np.add})
        for action, ufunc in folded.items():
            # NumPy goes through row-major arrays in their order.
            wanted, listed = x.copy(), np.broadcast_to(values, x[index].shape).copy()
            dense = tuple(part.copy() for part in np.broadcast_arrays(*index))
            ufunc.at(wanted, dense, listed) if ufunc else wanted.__setitem__(dense, listed)
            assert indexed.scatter(x, index, values, action) is x
            assert_identical(x, wanted)


@pytest.mark.parametrize("wrong", [-6, 5, 1 << 62])
def test_an_index_out_of_range_touches_no_memory(wrong):
    x, rows, columns = np.zeros((3, 5), "f4"), np.arange(90) % 3, np.full(90, wrong)
    with pytest.raises(IndexError):
        indexed.gather(x, (rows, columns))
    with pytest.raises(IndexError):
        indexed.scatter(x, (rows, columns), np.ones(90, "f4"), "put")
    assert not x.any()


def test_large_reductions_give_pytorchs_results():
    values = np.random.default_rng(0).standard_normal((300, 7, 90), np.float32)

    def results(T):
        x = T.tensor(values)
        integers = (x > 0).sum(1), x.count_nonzero(), (x * 40).char().sum((0, 2), True), (x > 3).amin(0)
        return *integers, x.amin((0, 2)), x.half().amax(), x.bfloat16().sum(0), (x / 99 + 1).cumprod(0), x.cumsum(2)

    assert_same(results(tl), results(torch))


def test_a_target_that_has_an_element_twice_is_left_to_numpy():
    windows = np.lib.stride_tricks.sliding_window_view(np.zeros(300, "float32"), 100, writeable=True)
    assert maps.fill(windows, np.ones(100, "float32")) is NotImplemented


def test_a_chain_takes_any_number_of_operands_each_in_its_own_dtype():
    chain = Formula(lambda a, b, c, d, *, weight: s.sigmoid(a + weight * (b - c)) * d)
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(70, 1 + 90 * at % 180)).astype(each) for at, each in enumerate(["f4", "bfloat16"] * 2)]
    a, b, c, d = (x.astype("float64") for x in arrays)
    got = maps.apply(chain, *arrays, weight=0.3)
    assert got.dtype == ml_dtypes.bfloat16
    np.testing.assert_allclose(got.astype("float64"), scipy.special.expit(a + 0.3 * (b - c)) * d, 2.0**-8)


def test_an_edited_formula_does_not_load_the_old_machine_code():
    x = np.arange(40, dtype=np.float32)
    for factor in (2.0, 3.0):

        def scaled(x):
            return x * factor  # noqa: B023

        np.testing.assert_array_equal(maps.apply(Formula(scaled), x), x * factor)


@pytest.mark.parametrize("dtype", ["float32", "float64", *HALVES])
def test_thin_products(dtype):
    rng, wide = np.random.default_rng(0), np.promote_types(dtype, "float32")
    sizes = itertools.product([1, 3, 8], [(16, 17), (131, 1050), (1031, 37)], [((), ()), ((2, 1), (3,))])
    for rows, (depth, columns), (a_batch, b_batch) in sizes:
        a, b = rng.normal(size=(*a_batch, rows, depth)).astype(wide), rng.normal(size=(*b_batch, depth, columns))
        b = b.astype(dtype)
        wanted = a.astype("float64") @ b.astype("float64")
        for laid_out in (b, b.mT.copy().mT, np.concatenate([b, b * np.nan], -1, dtype=dtype)[..., :columns]):
            got = thin.prepared(a, laid_out)(a, laid_out)
            assert got.dtype == wide
            np.testing.assert_allclose(got, wanted, 0, 16 * np.finfo(wide).eps * np.abs(wanted).max())


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("rows", [1, 5, 27, 40])
def test_layers_in_half_precision_round_once_as_pytorch_does(rows, dtype):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in ((rows, 300), (2222, 300), (2222,))]

    def results(T):
        x, weight, bias = (T.tensor(each).to(getattr(T, dtype)) for each in arrays)
        functional = T.nn.functional
        maps = weight * 0.1, weight + weight.float(), weight.long() * x[0], functional.silu(weight), weight.tan()
        return functional.linear(x, weight, bias), x @ weight.T.contiguous(), weight > 0.1, *maps

    assert_same(results(tl), results(torch))


def test_a_plug_in_still_gets_float32(monkeypatch):
    monkeypatch.setitem(NUMBA._tuned, "relu", list(NUMBA._tuned["relu"]))
    monkeypatch.setattr(NUMBA, "_tuned_from", NUMBA._tuned_from)
    seen = []
    NUMBA.kernel("relu")(lambda backend, x: seen.append(x.dtype) or NotImplemented)
    assert tl.ones(1 << 15, dtype=tl.bfloat16).relu().dtype is tl.bfloat16 and seen == [np.float32]
    tl._remembered.forget_plans()


@pytest.mark.parametrize("features", ["", "+avx,+avx2,+fma,+f16c"], ids=["generic", "avx2"])
def test_other_targets(features):
    from tensorlite.backends._numba import target

    if features and not set(features.split(",")) <= set(target.FEATURES.split(",")):
        pytest.skip("this CPU cannot run AVX2")
    program = f"""
    import sys
    sys.path.insert(0, {str(Path(__file__).parent)!r})
    import test_generated as tests
    for dtype in ("float32", "float64"):
        for name in tests.EXACT:
            tests.test_functions_are_accurate_over_the_whole_range(name, dtype)
    for dtype in tests.HALVES:
        tests.test_half_precision_is_widened_exactly_and_rounded_to_even(dtype)
    tests.test_any_strides_and_broadcasting("float32")
    tests.test_thin_products("float16")
    tests.test_functions_of_two_floats_over_the_whole_range("float32")
    tests.test_integer_division_of_small_and_large_numbers("int64")
    tests.test_gathers_and_scatters_in_any_layout("float32")
    tests.test_attention_of_few_queries("bfloat16")
    tests.test_reductions_and_scans_in_any_layout("float32")
    """
    output_of(python(program, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features))


@pytest.mark.parametrize("dtype", ["float32", "float64", *HALVES])
def test_attention_of_few_queries(dtype):
    rng, wide = np.random.default_rng(0), np.promote_types(dtype, "float32")
    for queries, keys, (width, v_width) in itertools.product([1, 3], [1, 17, 700], [(5, 70), (64, 64), (90, 3)]):
        q = rng.normal(size=(2, 3, queries, width)).astype(wide)
        k, v = (rng.normal(size=(2, keys, 3, size)).astype(dtype).swapaxes(1, 2) for size in (width, v_width))
        mask = np.where(rng.random((2, 1, queries, keys)) < 0.3, -np.inf, 0.5).astype(wide)
        mask[1, :, 0], q[0, 2, -1, 0] = -np.inf, np.nan
        scores = q.astype("f8") @ k.astype("f8").mT * 0.3 + mask
        weights = np.where((scores == -np.inf).all(-1, keepdims=True), 0, scipy.special.softmax(scores, -1))
        got = decoding.attend(q, k, v, mask, 0.3)
        np.testing.assert_allclose(got, weights @ v.astype("f8"), 0, 64 * np.finfo(wide).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("mask_shape", [None, (300,), (2, 1, 1, 300), (12, 1, 300)])
@pytest.mark.parametrize("key_heads", [1, 3, 12])
def test_attention_of_one_query(key_heads, mask_shape, dtype):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in ((2, 12, 1, 120), *[(2, key_heads, 300, 120)] * 2)]
    mask = mask_shape and rng.random(mask_shape) < 0.7

    def results(T):
        inputs = [T.tensor(each).to(getattr(T, dtype)).requires_grad_() for each in arrays]
        visible = None if mask is None else T.tensor(mask).expand(1, 300) if mask.ndim == 1 else T.tensor(mask)
        result = T.nn.functional.scaled_dot_product_attention(*inputs, visible, enable_gqa=True)
        return result, *T.autograd.grad(result, inputs, inputs[0].detach())

    assert_same(results(tl), results(torch))


@pytest.mark.parametrize("mask_shape", [(200, 100), (200, 100, 3)])
def test_a_number_is_assigned_through_a_large_mask(mask_shape):
    rng = np.random.default_rng(0)
    values, mask = rng.normal(size=(200, 100, 3)), rng.random(mask_shape) < 0.3

    def results(T):
        x, number = T.tensor(values, requires_grad=True), T.tensor(2.5, requires_grad=True)
        y, whole = x * 2, x.long()
        y[T.tensor(mask)], whole[T.tensor(mask)] = number, 7.9
        return y, whole, *T.autograd.grad(y, (x, number), x.detach().sign())

    assert_same(results(tl), results(torch))
