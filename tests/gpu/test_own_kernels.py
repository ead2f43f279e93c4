"""Each kernel of the cupy backend, in every dtype, against its portable definition in float64 on the host."""

import sys
import zlib

import cupy
import ml_dtypes
import numpy as np
import pytest
from reference import TOLERANCE

import tensorlite as tl
from tensorlite.backends import Backend, _cupy, _host
from tensorlite.backends._backend import PORTABLE
from tensorlite.backends._formulas import FORMULAS
from tensorlite.backends._kernels import Spans, Window, optim
from tensorlite.backends._kernels.attention import Scoring

GPU, PORTABLE_ONLY = _cupy.backend().on(0), Backend("reference", np)
FLOATS, WIDE = ("float32", "float64", "float16", "bfloat16"), ("float32", "float64")
HALF = FLOATS[2:]
EVERY = tuple(name for name in tl._dtypes.BY_NAME if "float8" not in name)  # CuPy refuses those
CASES = []


class Draw:
    """Makes inputs, whose values half precision holds exactly."""

    def __init__(self, dtype, seed):
        self.dtype, self.rng = np.dtype(dtype), np.random.default_rng(seed)

    def __call__(self, *shape, order=None, shift=0):
        values = np.round(self.rng.normal(size=shape) * 16) / 16 + shift
        values = (
            values * 16 if self.dtype.kind in "iu" else values + 1j * values**2 if self.dtype.kind == "c" else values
        )
        x = np.asarray(np.abs(values) if self.dtype.kind == "u" else values).astype(self.dtype)
        return x if order is None else x.transpose(order).copy().transpose(np.argsort(order))

    def wide(self, *shape, shift=0):
        return self(*shape, shift=shift).astype(np.promote_types(self.dtype, "float32"))

    def odd(self, *shape):
        x = self(*shape)
        x.flat[:6] = np.nan, np.inf, -np.inf, 0, 3, -3
        return x

    def index(self, low, stop, *shape):
        return self.rng.integers(low, stop, shape)


def case(name, call, dtypes=FLOATS):
    """``call(kernel, draw)`` runs the kernel."""
    CASES.extend(pytest.param(name, call, dtype, id=f"{name}-{len(CASES)}-{dtype}") for dtype in dtypes)


LAST = (0, 2, 3, 1)
case(
    "add",
    lambda f, x: (f(x(2, 5, 3, 4, order=LAST), x(5, 1, 1)), f(x(3, 1), x(4)[::-1]), f(x(0, 2), x(2)), f(x(), x())),
)
OPTIONS = {"beta": 1.5, "threshold": 2.0, "slope": 0.2, "depth": 1.5, "rate": 0.7, "low": -0.5, "high": 1.0}
OPTIONS |= {"delta": 0.75, "eps": 0.125, "filler": 7.0}
# Half precision differs only in its loads and stores, so formulas of each form stand for the rest.
IN_HALF = """add subtract multiply divide remainder floor_divide maximum minimum abs negative square sqrt rsqrt exp log
    less signbit huber_loss""".split()
for name in "relu sigmoid tanh silu gelu gelu_tanh leaky_relu elu hardtanh hardswish softplus".split():
    IN_HALF += [name, f"{name}_grad"]
OF_INTEGERS_ALONE = "gcd lcm integer_pow bitwise_left_shift bitwise_right_shift".split()


def formula_case(formula, dtypes):
    options = {name: OPTIONS[name] for name in formula.options}

    def run(f, x):
        *others, last = (x(5, 300) for _ in formula.operands)
        if x.dtype.name in FLOATS:  # the first and the last operand in turn have the special values
            return [f(*others, x.odd(5, 300), **options), f(x.odd(5, 300), *others, **options)]
        return f(*others, np.where(last == 0, np.ones_like(last), last) if formula.requirements else last)

    case(formula.name, run, dtypes)


for name in sorted(set(FORMULAS) & set(GPU._tuned)):
    kinds = {"f": FLOATS, "i": ("int8", "int64"), "u": ("uint8",), "b": ("bool",)}
    if name not in IN_HALF:
        kinds["f"] = WIDE
    if name == "nextafter":  # float64 is no reference for another dtype's neighbours, which have their own test
        kinds["f"] = ("float64",)
    if name in OF_INTEGERS_ALONE:
        del kinds["f"]
    if name.endswith("_grad") or name in ("pow", "cube", "conj"):
        kinds = {"f": kinds["f"]}
    if not name.startswith("bitwise"):
        kinds.pop("b", None)
    dtypes = [dtype for kind in kinds if _cupy.formulas.body(FORMULAS[name], kind) for dtype in kinds[kind]]
    formula_case(FORMULAS[name], dtypes)
case("where", lambda f, x: f(x(3, 4), x(4), condition=x.index(0, 2, 2, 1, 4) > 0), EVERY)
# Rows of each length and direction get their own number of threads, and long ones are split.
SUMS = {
    (40, 7): (1,),
    (9, 100): (1,),
    (2, 3000): (1,),
    (70000,): (0,),
    (3000, 33): (0,),
    (5, 3, 41): (0, 2),
    (3, 1): (),
}
for shape, dims in SUMS.items():
    case("sum", lambda f, x, shape=shape, dims=dims: f(x(*shape), dims=dims), FLOATS if shape[0] == 9 else ("float32",))

SPANS = (Spans((0, 1, 4), (3, 6, 11), 2), Spans((0, 2, 2), (3, 5, 9)))
for order, dtypes in ((None, FLOATS), (LAST, ("float32", "bfloat16"))):

    def images(x, shift=0, order=order):
        return x(6, 20, 11, 9, order=order, shift=shift)

    def statistics(x, count):
        return x.wide(count), abs(x.wide(count))

    case("batch_moments", lambda f, x, order=order: f(x(40, 24, 8, 8, order=order)), dtypes)
    case("batch_moments", lambda f, x, images=images: f(images(x, 1e4 if x.dtype.itemsize > 2 else 0)), dtypes)
    case("batch_norm", lambda f, x, images=images: f(images(x), *statistics(x, 20), x.wide(20)), dtypes)
    for training in (True, False):
        case(
            "batch_norm_grad",
            lambda f, x, images=images, training=training: f(
                images(x), images(x), x.wide(20) if training else None, *statistics(x, 20), training=training
            ),
            dtypes,
        )
    wide = [each for each in dtypes if each in WIDE]
    case("group_norm", lambda f, x, images=images: f(images(x, 100), x(20), x(20), groups=4, eps=1e-5), wide)
    case("group_norm_grad", lambda f, x, images=images: f(images(x), images(x), x(20), *statistics(x, 24)), wide)
    case("sum_pool", lambda f, x, images=images: f(images(x), spans=SPANS), dtypes)
    case("max_pool", lambda f, x, images=images: f(images(x), spans=SPANS, with_indices=True), dtypes)
    case(
        "max_pool_grad",
        lambda f, x, order=order: f(
            x(2, 3, 4, 5, order=order), indices=Draw("int64", 0)(2, 3, 4, 5, order=order) % 6, image=(2, 3)
        ),
        dtypes,
    )
    case("dropout", lambda f, x, images=images: f(images(x), p=0.3, key=(2**64 - 1, 7)), dtypes)
case("max_pool", lambda f, x: f(x.odd(1, 2, 11), spans=SPANS[:1], with_indices=True), ["float32"])
case("max_pool", lambda f, x: f(x(1, 2, 11, 9, 9), spans=(*SPANS, SPANS[1]), with_indices=False), ["float32"])
case(
    "batch_summary",
    lambda f, x: [
        f(*statistics(x, 9), old, count=5, momentum=0.1, eps=1e-3) for old in (statistics(x, 9), (None, None))
    ],
    WIDE,
)
for width in (5, 100, 1500):
    case("layer_norm", lambda f, x, n=width: f(x(11, n, shift=1000), x(n), None, eps=1e-5), WIDE)
    case("layer_norm_grad", lambda f, x, n=width: f(x(11, n), x(11, n), x(n), *statistics(x, 11)), WIDE)

case("assign", lambda f, x: f(x(4, 6), (slice(1, 3), slice(None, None, -2)), x(3)), EVERY)
case(
    "convert",
    lambda f, x: [f(x(9), np.dtype(to)) for to in (*FLOATS, "int8", "int64", "bool", "complex64")],
    (*FLOATS, "int64", "uint8", "bool"),
)
case("gather", lambda f, x: f(x(5, 7), index=(x.index(-5, 5, 2, 9),)), EVERY)
case(
    "gather",
    lambda f, x: f(x(5, 4, 3, order=(2, 0, 1))[::-1], index=(x.index(-5, 5, 6, 1), x.index(-4, 4, 2))),
    ["int64"],
)
case("scatter", lambda f, x: f(x(5, 7), (np.array([4, -3]),), x(7), False), EVERY)
case(
    "scatter",
    lambda f, x: f(x(5, 4, 3), (x.index(-5, 5, 30), x.index(0, 4, 30)), x(30, 3), True),
    (*FLOATS, "int32", "int64", "uint32", "uint64", "int8", "complex64"),
)
case("checked_index", lambda f, x: f(x.index(-1, 5, 4, 9), 0, 5, -1, (IndexError, "{}")), ["int64"])
case("argsort", lambda f, x: [f(-x.odd(*shape), dim=0, descending=False) for shape in ((9,), (9, 3))], WIDE)
case("fft", lambda f, x: f(x(4, 6), name="rfftn", sizes=(4, 6), dims=(0, 1), norm="ortho"), WIDE)
for masks in (0, 1):

    def labels(x, masks=masks):
        return (x.index(0, 7, 50), x.index(0, 2, 50) > 0)[: 1 + masks]

    case("label_total", lambda f, x, labels=labels: f(x(50, 7), labels=labels(x), divisor=-50))
    case("label_spread", lambda f, x, labels=labels: f(x(), labels=labels(x), divisor=-2, shape=(50, 7)))

case("lstm_cell", lambda f, x: f(x(3, 20), x(3, 20), x(3, 10)[:, ::2]), WIDE)
case("lstm_cell_grad", lambda f, x: f(x(3, 5), x(3, 5), x(3, 20, order=(1, 0)), x(3, 5)), WIDE)
case("gru_cell", lambda f, x: f(x(3, 15), x(3, 15), x(3, 5)), WIDE)
case("gru_cell_grad", lambda f, x: f(x(3, 5), x(3, 15), x(3, 5), x(3, 5)), WIDE)

STARTS = np.array([0, 0, 70, 71, 200])
case("spmm", lambda f, x: [f(x(9, n), v, STARTS, x.index(0, 9, 200)) for n, v in ((1, x(200)), (40, None))], WIDE)
case("sampled_product", lambda f, x: [f(x(5, n), x(6, n), x.index(0, 5, 30), x.index(0, 6, 30)) for n in (3, 70)], WIDE)

SGD = {"lr": 0.1, "momentum": 0.9, "dampening": 0.1, "weight_decay": 0.01, "nesterov": True}
ADAM = {"step_size": 0.1, "square_correction": 0.5, "beta1": 0.9, "beta2": 0.99, "eps": 1e-3, "weight_decay": 0.1}
ADAM |= {"shrink": 0.99, "step": optim.adam_step}
SIZES = [5000, 0, *range(1, 60)]  # more than one launch takes
case("step_all", lambda f, x: f([[x(n), x(n) if n % 2 else None, x(n)] for n in SIZES], step=optim.sgd_step, **SGD))
case("step_all", lambda f, x: f([[x(n), x(n), abs(x(n)), abs(x(n)) if n % 2 else None, x(n)] for n in SIZES], **ADAM))
case("step_all", lambda f, x: f([[x(3, 4, order=(1, 0)), None, x(3, 4)]], step=optim.sgd_step, **SGD), ["float32"])
case(
    "step_all",
    lambda f, x: f([[x(9, 4), x(9, 4), abs(x(9, 4)), None, x(3, 4)]], rows=np.array([1, 5, 8]), **ADAM),
    WIDE,
)

for how in (Scoring(0.3, True), Scoring(0.3, False, 0.25, (5, 1))):

    def attended(x, how=how):
        mask = np.where(np.arange(140)[:, None] == 3, -np.inf, x.wide(140, 37)).astype(x.wide(1).dtype)
        return x(2, 140, 8, order=(1, 0, 2)), x(2, 37, 8), x(2, 37, 5), None if how.causal else mask

    case("attention", lambda f, x, how=how, attended=attended: f(*attended(x), how=how))
    case("attention_grad", lambda f, x, how=how, attended=attended: f(x(2, 140, 5), *attended(x), how=how))

# Widths that the fused kernel takes: the batch, the numbers of queries and keys, the two widths, and the mask's shape.
for how, batch, queries, keys, width, value_width, mask_shape in [
    (Scoring(0.2, True), (2, 2), 150, 150, 16, 16, None),
    (Scoring(-0.2, True, 0.25, (5, 1)), (1,), 70, 200, 24, 72, None),
    (Scoring(0.1, False), (), 130, 67, 128, 8, (130, 67)),
    (Scoring(0.2, False), (2, 3), 1, 33, 64, 64, (2, 1, 1, 33)),
]:

    def fused(x, batch=batch, lengths=(queries, keys, keys), widths=(width, width, value_width), shape=mask_shape):
        mask = shape and x.wide(*shape)
        if shape:
            mask[..., 5::7] = -np.inf
            mask[..., 3:4, :], mask[..., 4:5, :] = -np.inf, np.finfo("float32").min
        order = (0, 2, 1, 3) if len(batch) == 2 else None
        return *(x(*batch, length, width, order=order) for length, width in zip(lengths, widths)), mask

    def backward(f, x, how=how, fused=fused, shape=(*batch, queries, value_width)):
        return f(x(*shape), *fused(x), how=how)

    case("attention", lambda f, x, how=how, fused=fused: f(*fused(x), how=how), HALF)
    case("attention_grad", backward, HALF)

case(
    "matmul",
    lambda f, x: [
        f(x(5, 7), x(3, 7).T, x(3)),
        f(x(2, 3, 5, 7, order=(0, 1, 3, 2)), x(7, 4)),
        f(x(2, 1, 5, 7), x(3, 7, 1)),
        f(x(2, 5, 3, 7).transpose(0, 2, 1, 3), x(2, 3, 7, 8)[..., ::2]),
        f(x(1, 7), x(7, 2)[::-1]),
        f(x(3, 0), x(0, 2)),
    ],
    (*FLOATS, "complex64", "complex128", "int64", "int8", "uint8"),
)
for name in ("softmax", "log_softmax"):
    case(name, lambda f, x: [f(x(3, 4, 5, order=(2, 0, 1)), dim=dim) for dim in range(3)])
    case(f"{name}_grad", lambda f, x: f(x(3, 4, 5), -abs(x(3, 4, 5)), dim=1))
WINDOW = Window((3, 2), (2, 1), (1, 2), (1, 0), (1, 1))
case("conv_piece", lambda f, x: f(x(2, 4, 7, 6), x(6, 2, 3, 2), x(6), WINDOW, 2))
case("conv_input_grad_piece", lambda f, x: f(x(2, 6, 4, 5), x(6, 2, 3, 2), (7, 6), WINDOW, 2))
case("conv_weight_grad_piece", lambda f, x: f(x(2, 4, 7, 6), x(2, 6, 4, 5), WINDOW, 2))
# Those that do no arithmetic, and the samplers, which have a reference of their own.
TESTED_ELSEWHERE = """conv_scratch from_host to_host transfer scalar restride reinterpret span view_bytes require
    uniform normal integers permutation"""


def each_array(function, value):
    if type(value) in (list, tuple):
        return type(value)(each_array(function, item) for item in value)
    return function(value) if hasattr(value, "dtype") else value


def on_gpu(x):
    """With the same strides."""
    if not x.size or not x.ndim:
        return cupy.asarray(x)
    low, _ = np.lib.array_utils.byte_bounds(x)
    data = cupy.asarray(tl.backends._kernels.raw.span(x))
    return cupy.ndarray(x.shape, x.dtype, data.data + (x.ctypes.data - low), x.strides)


def widest(x):
    return x.astype("complex128" if x.dtype.kind == "c" else "float64" if x.dtype.name in FLOATS else x.dtype)


def compare(got, wanted, dtype):
    if isinstance(wanted, list | tuple):
        assert len(got) == len(wanted)
        for pair in zip(got, wanted):
            compare(*pair, dtype)
    elif wanted is None:
        assert got is None
    else:
        tolerance = max(TOLERANCE.get(name, 0) for name in (dtype, got.dtype.name))
        got, wanted = widest(got.get()), widest(np.asarray(wanted))
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        scale = np.abs(wanted[np.isfinite(wanted)].astype(complex)).max(initial=1)
        np.testing.assert_allclose(got * 1, wanted * 1, tolerance, tolerance * min(scale, 10))


@pytest.mark.parametrize(("name", "call", "dtype"), CASES)
def test_kernel(name, call, dtype, monkeypatch):
    monkeypatch.setattr(_cupy.attention, "_MOST_SCORES", 1)
    GPU._for_new_tensors()

    def tuned(*args, **options):
        args, options = each_array(on_gpu, args), {key: each_array(on_gpu, x) for key, x in options.items()}
        own = (each for each in GPU._tuned[name] if getattr(each, "func", None) is not _cupy.gpu.in_float32)
        return next(result for each in own if (result := each(GPU, *args, **options)) is not NotImplemented)

    def portable(*args, **options):
        return _host.QUIET.copy().run(PORTABLE[name], PORTABLE_ONLY, *each_array(widest, args), **options)

    seed, stand_in = zlib.crc32(name.encode()), sys.modules.get("stand_in")
    wanted = call(portable, Draw(dtype, seed))
    for backwards in (True, False):
        if stand_in:
            stand_in.backwards.value = backwards
        compare(call(tuned, Draw(dtype, seed)), wanted, dtype)


def test_no_kernel_is_left_out():
    assert {case.values[0] for case in CASES} == set(GPU._tuned) - set(TESTED_ELSEWHERE.split())


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_nextafter_takes_one_step_of_its_own_dtype(dtype):
    draw = Draw(dtype, 0)
    a, b = draw.odd(99), draw(99)
    got = tl.backends._kernels.elementwise.nextafter(GPU._for_new_tensors(), on_gpu(a), on_gpu(b))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(widest(got.get()), widest(np.nextafter(a, b)))


def philox(key, count):
    """NumPy's generator moves its counter on before each block of four words."""
    generator = np.random.Philox(counter=2**256 - 1, key=np.array(key, np.uint64))
    return generator.random_raw(4 * count).reshape(count, 4).T


@pytest.mark.parametrize("dtype", [tl.float32, tl.float64])
def test_samplers_use_philox(dtype):
    key, bits = (2**64 - 5, 3), 24 if dtype is tl.float32 else 53
    first, second = ((words >> (64 - bits)) / 2**bits for words in philox(key, 1200)[:2])
    kernels, backend = tl.backends._kernels, GPU._for_new_tensors()
    np.testing.assert_array_equal(kernels.uniform(backend, (3, 400), dtype, key).get().ravel(), first)
    normal = np.sqrt(-2 * np.log(1 - first)) * np.cos(2 * np.pi * second)
    compare(kernels.normal(backend, (1200,), dtype, key), normal, dtype._name)


@pytest.mark.parametrize(("low", "high"), [(-3, 4), (-(2**62), 2**63 - 1)])
def test_integers_are_an_exact_share_of_two_words(low, high):
    wanted = [low + ((int(a) << 64 | int(b)) * (high - low) >> 128) for a, b in zip(*philox((1, 2), 500)[:2])]
    assert tl.backends._kernels.integers(GPU._for_new_tensors(), (500,), low, high, (1, 2)).tolist() == wanted


def random_view(draw, shape, spoilt):
    """In any order, with some dimensions broadcast. A ``spoilt`` one has gaps, or starts at an odd address."""
    shape = [size if draw.rng.random() < 0.8 or not spoilt else 1 for size in shape]
    x = draw(*(size + 8 for size in shape), order=draw.rng.permutation(len(shape)) if spoilt else None)
    return x[tuple(slice(start := int(draw.rng.choice([0, 0, 1, 8])) * spoilt, start + size) for size in shape)]


@pytest.mark.parametrize("dtype", FLOATS)
def test_packs_of_neighbours_in_any_layout(dtype):
    draw, backend, kernels = Draw(dtype, 1), GPU._for_new_tensors(), tl.backends._kernels
    for turn in range(6):
        shape = draw.rng.permutation([3, 40, 64]).tolist()
        a, b, out = random_view(draw, shape, False), random_view(draw, shape, True), random_view(draw, shape, False)
        compare(kernels.add(backend, on_gpu(a), on_gpu(b)), widest(a) + widest(b), dtype)
        _cupy.layout.COPY(target := on_gpu(out), on_gpu(b))
        compare(target, np.broadcast_to(b, shape), dtype)
        dims = [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2)][turn]
        for x in (a, b):
            compare(kernels.sum(backend, on_gpu(x), dims=dims), widest(x).sum(dims), dtype)


def test_offsets_beyond_32_bits():
    """The memory between the two rows is never touched, so it need not exist."""
    rows, out = [cupy.asarray(np.arange(4.0) + shift) for shift in (0, 10)], cupy.empty((2, 4))
    far = _cupy.walks.Counter((2, 4), (1 << 40, 1))
    x = cupy.ndarray((2, 4), "float64", rows[0].data, (rows[1].data.ptr - rows[0].data.ptr, 8))
    _cupy.sweeps.Map("far", "out", "x far", "", "out = x + far;")(out, x, far)
    assert out.tolist() == [[0, 2, 4, 6], [2**40 + 10 + 2 * at for at in range(4)]]


def test_the_launcher_checks_its_arguments():
    kernel = _cupy.launch.Kernel("KERNEL fill(float* out, double value) { if (!threadIdx.x) *out = value; }")
    kernel((1,), out := cupy.empty(1, "float32"), 3)
    assert out.tolist() == [3]
    with pytest.raises(TypeError, match="float32"):
        kernel((1,), cupy.empty(1, ml_dtypes.bfloat16), 3)
    with pytest.raises(ValueError, match="shorter"):
        kernel((1,), out)


def spoilt_versions(x, dtype_matters):
    """With one element less along each dimension in turn, and perhaps in another dtype."""
    yield from (x[(slice(None),) * dim + (slice(1, None),)] for dim in range(x.ndim) if x.shape[dim] > 2)
    yield from [x.astype("float16")] * dtype_matters


def ones(*shapes):
    return [np.ones(shape, "float32") for shape in shapes]


INDEX, HOW = np.zeros(4, "int64"), {"how": Scoring(0.5, False)}
IMAGES, FILTERS, OUTPUTS = (3, 4, 7, 6), (6, 2, 3, 2), (3, 6, 4, 5)
# The kernel, its arrays, how it is called with them, which of them to spoil, and whether it reads one dtype alone.
CALLS = [
    ("matmul", ones((4, 4), (4, 3), (3,)), lambda f, *x: f(*x), [1], True),
    ("matmul", ones((4, 4), (4, 3), (3,)), lambda f, *x: f(*x), [2], False),
    ("conv_piece", ones(IMAGES, FILTERS, (6,)), lambda f, *x: f(*x, WINDOW, 2), [1], True),
    ("conv_input_grad_piece", ones((1, *OUTPUTS[1:]), FILTERS), lambda f, *x: f(*x, (7, 6), WINDOW, 2), [0, 1], True),
    ("conv_weight_grad_piece", ones(IMAGES, OUTPUTS), lambda f, *x: f(*x, WINDOW, 2), [1], True),
    ("softmax_grad", ones((3, 4), (3, 4)), lambda f, *x: f(*x, dim=1), [0, 1], True),
    ("log_softmax_grad", ones((3, 4), (3, 4)), lambda f, *x: f(*x, dim=1), [0, 1], True),
    ("attention", ones((3, 5, 8), (3, 4, 8), (3, 4, 2), (5, 4)), lambda f, *x: f(*x, **HOW), [0, 1, 2, 3], True),
    ("attention_grad", ones(*[(3, 5, 8)] * 4), lambda f, *x: f(*x, None, **HOW), [0, 1, 2, 3], True),
    ("lstm_cell", ones((3, 20), (3, 20), (3, 5)), lambda f, *x: f(*x), [0, 1, 2], False),
    ("lstm_cell_grad", ones((3, 5), (3, 5), (3, 20), (3, 5)), lambda f, *x: f(*x), [0, 1, 2, 3], False),
    ("gru_cell", ones((3, 15), (3, 15), (3, 5)), lambda f, *x: f(*x), [0, 1, 2], False),
    ("gru_cell_grad", ones((3, 5), (3, 15), (3, 5), (3, 5)), lambda f, *x: f(*x), [0, 1, 2, 3], False),
    ("batch_norm", ones((3, 4), (4,), (4,), (4,)), lambda f, *x: f(*x), [1, 2, 3], False),
    ("layer_norm", ones((3, 4), (4,), (4,)), lambda f, *x: f(*x, eps=0.1), [1, 2], False),
    ("layer_norm_grad", ones((3, 4), (3, 4), (4,), (3,), (3,)), lambda f, *x: f(*x), [0, 1, 2, 3, 4], False),
    ("sum_pool", ones((1, 2, 11, 9)), lambda f, x: f(x, spans=SPANS), [0], False),
    ("max_pool_grad", [*ones((1, 1, 4)), INDEX[None, None]], lambda f, x, at: f(x, indices=at, image=(5,)), [1], True),
    ("label_total", [*ones((4, 2)), INDEX], lambda f, x, at: f(x, labels=(at,), divisor=1), [0, 1], False),
    ("scatter", [*ones((5, 3), (4, 3)), INDEX], lambda f, x, new, at: f(x, (at,), new, True), [1, 2], False),
    ("spmm", [*ones((3, 3), (4,)), INDEX], lambda f, x, v, at: f(x, v, cupy.asarray([0, 4]), at), [1, 2], False),
    ("sampled_product", [*ones((2, 3), (2, 3)), INDEX, INDEX], lambda f, *x: f(*x), [0, 1, 2, 3], False),
    ("step_all", ones(*[(3, 4)] * 3), lambda f, *x: f([list(x)], step=optim.sgd_step, **SGD), [0, 1, 2], True),
]


@pytest.mark.parametrize(("name", "arrays", "call", "spoil", "typed"), CALLS, ids=[each[0] for each in CALLS])
def test_kernels_do_not_trust_their_caller(name, arrays, call, spoil, typed):
    def kernel(*args, **options):
        results = (each(GPU._for_new_tensors(), *args, **options) for each in GPU._tuned[name])
        return next(result for result in results if result is not NotImplemented)

    GPU._for_new_tensors()
    good = [cupy.asarray(x) for x in arrays]
    call(kernel, *good)
    for at in spoil:
        for bad in (*map(cupy.asarray, spoilt_versions(arrays[at], typed)), arrays[at]):
            with pytest.raises(RuntimeError, match=r"must be .* but is|not on cuda:0|arrays on a GPU"):
                call(kernel, *good[:at], bad, *good[at + 1 :])


def test_a_map_refuses_an_output_that_would_be_broadcast():
    with pytest.raises(RuntimeError, match=r"\(3, 4\) do not fit a result of \(1, 4\)"):
        _cupy.layout.COPY(cupy.empty((1, 4)), cupy.empty((3, 4)))
