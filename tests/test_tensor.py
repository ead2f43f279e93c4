"""Creation, promotion, conversion and printing."""

import copy
import itertools
import pickle
from math import inf, nan
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from op_table import EVERY
from reference import assert_same, dtype_name

import tensorlite as tl
from tensorlite._commands.stubs import stub

DTYPES = (*EVERY, "int16")


def test_promotion_follows_pytorch():
    def operands(T):
        return [T.ones(shape, dtype=getattr(T, name)) for shape in [(), (2,)] for name in DTYPES] + [True, 2, 2.5, 1j]

    for (a, b), (c, d) in zip(*(itertools.product(operands(T)[:-4], operands(T)) for T in (tl, torch))):
        wanted = str(torch.result_type(c, d)).replace("torch", "tensorlite").replace("complex32", "complex64")
        assert str((a * b).dtype) == str((b + a).dtype) == wanted, (c, d)


@pytest.mark.parametrize("name", DTYPES)
def test_limits_follow_pytorch(name):
    info = "finfo" if "float" in name or "complex" in name else "iinfo"
    fields = ["bits", "min", "max", *(["eps", "tiny", "resolution"] if info == "finfo" else [])]
    if name == "bool":
        with pytest.raises(TypeError):
            tl.iinfo(tl.bool)
    else:
        ours, theirs = ([getattr(getattr(T, info)(getattr(T, name)), field) for field in fields] for T in (tl, torch))
        assert ours == pytest.approx(theirs, rel=1e-15, abs=0)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda T: [T.tensor(data) for data in (1, 1.5, True, 1j, [], [[]], [1, 2.5], [True, 2], range(3), ((1,), [2]))],
        lambda T: [
            T.tensor(data) for data in (np.float64(1), [np.float64(1), 2], [np.int32(1)], np.ones((2, 1), "u1"))
        ],
        lambda T: [T.tensor([np.ones(2), np.zeros(2)]), T.tensor([T.tensor(1), T.tensor([2.0])]), T.tensor(2**62 + 1)],
        lambda T: [
            T.tensor([1.9, -1.9], dtype=T.int32),
            T.as_tensor(np.ones(2), dtype=T.float32),
            T.tensor(np.eye(2).T),
        ],
        lambda T: [T.Tensor([1, 2]), T.Tensor(), T.Tensor(2, 3).zero_(), T.Tensor(np.ones(2))],
        lambda T: [T.zeros(2, 3), T.ones([2], dtype=T.int8), T.zeros(()), T.ones(size=(0, 2)), T.eye(2, 3), T.eye(0)],
        lambda T: [T.full((2,), value) for value in (True, 2, 2.5, 1j, -0.0, inf, T.tensor(3))],
        lambda T: [f(T.ones(2, dtype=T.int32)) for f in (T.zeros_like, T.ones_like, lambda x: T.full_like(x, 2.7))],
        lambda T: [T.ones(1).double().new_zeros(2), T.ones(1).new_full((1,), 2), T.ones(1).long().new_tensor([1.5])],
        lambda T: [
            T.arange(3),
            T.arange(2.5),
            T.arange(5, 0, -2),
            T.arange(0, 1, 0.1),
            T.arange(2**60, 2**60 + 2),
            T.arange(0),
        ],
        lambda T: [T.arange(end=3, dtype=T.float64), T.arange(T.tensor(3)), T.arange(1, 300, 100, dtype=T.int16)],
        lambda T: [T.arange(0.5, 4.1, 1.5, dtype=dtype) for dtype in (T.int64, T.int32)],
        lambda T: [T.linspace(4.3, -2.7, 9, dtype=T.int64)],
        lambda T: [T.linspace(0, 1, n) for n in (0, 1, 2, 7)] + [T.linspace(10, -5, 4, dtype=T.int64)],
        lambda T: [T.ones(2, dtype=T.uint8) - 2, T.ones(2, dtype=T.uint8) * -1, T.tensor([2**53 + 1]) + (2**53 + 2)],
        lambda T: [T.ones(2) * np.float64(2), np.float32(2) * T.ones(2), T.ones(2) + np.ones(2), T.ones(2) * 1e300],
        lambda T: [T.max(T.eye(2), 0, out=(T.empty(0), T.empty(0, dtype=T.int64))), T.arange(3, out=T.empty(3))],
        lambda T: [T.zeros(2, dtype=bool), T.tensor([1], dtype=float), T.ones(2).to(int), T.eye(2).sum(dtype=complex)],
        lambda T: [T.ones(2, 3).sum(axis=0, keepdims=True), T.ones(2).numel(), T.ones(2, 3).size(-1), 1 in T.eye(2)],
        lambda T: [
            float(T.tensor([2])),
            int(T.tensor(2.9)),
            [5, 6][T.tensor(1)],
            f"{T.tensor(1 / 3):.2f}",
            T.ones(1) == None,
        ],
    ],
)
def test_creation_and_conversion(make, backend):
    assert_same(make(tl), make(torch))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda T: T.tensor([[1], [2, 3]]),
        lambda T: T.tensor("12"),
        lambda T: T.tensor(None),
        lambda T: T.tensor([300], dtype=T.uint8),
        lambda T: T.tensor(np.array(["a"])),
        lambda T: T.from_numpy([1]),
        lambda T: T.from_numpy(np.ones(1, ">f4")),
        lambda T: T.zeros(-1),
        lambda T: T.zeros(2.0),
        lambda T: T.zeros(2, dtype="float32"),
        lambda T: T.zeros(2**40, 2**40),
        lambda T: T.zeros(2**25, 2**25),
        lambda T: T.zeros(2, device="gpu"),
        lambda T: T.arange(0, 1, 0),
        lambda T: T.arange(1, 0),
        lambda T: T.full((1,), 300, dtype=T.uint8),
        lambda T: T.ones(1).half().masked_fill(T.tensor(True), -1e9),
        lambda T: T.ones(2).item(),
        lambda T: bool(T.ones(2)),
        lambda T: len(T.ones(())),
        lambda T: list(T.ones(())),
        lambda T: T.ones(2) + "a",
        lambda T: T.ones(2) + [1, 2],
        lambda T: T.sum([1, 2]),
        lambda T: T.exp(1.0),
        lambda T: T.relu(1.0),
        lambda T: T.ones(2).matmul(np.ones(2)),
        lambda T: T.ones(2).sum(0.5),
        lambda T: T.ones(2).sum((0, 0)),
        lambda T: T.ones(2).long().mean(),
        lambda T: T.ones(2).long().div_(2),
        lambda T: T.ones(2).long() ** -1,
        lambda T: T.ones(2).byte() ** 257,
        lambda T: T.where(T.tensor(False), T.ones(2).byte(), 300),
        lambda T: T.where(T.tensor(True), -200, T.ones(2).char()),
        lambda T: T.addcmul(*T.ones(3, 1).bool()),
        lambda T: T.ones(2).long().add(1, alpha=0.5),
        lambda T: 1 - T.ones(2).bool(),
        lambda T: ~T.ones(2),
        lambda T: T.ones(2) & T.ones(2),
        lambda T: T.ones(2)[0.5],
        lambda T: T.ones(2)[::0],
        lambda T: T.ones(2, 2) @ T.ones(2, 2).double(),
        lambda T: T.add(T.ones(2), 1, out=T.ones(2).long()),
        lambda T: T.cat([]),
        lambda T: T.cat(T.ones(2)),
        lambda T: T.randint(3, 3, (1,)),
        lambda T: T.rand(2, dtype=T.int64),
        lambda T: T.bernoulli(T.tensor([1.5])),
        lambda T: T.ones(2).normal_(std=-1),
    ],
)
def test_misuse_raises_as_in_pytorch(misuse):
    with pytest.raises(Exception) as expected:
        misuse(torch)
    with pytest.raises(expected.type):
        misuse(tl)


@pytest.mark.parametrize(
    "make",
    [
        lambda T, h: T.addcmul(h(0), h(1e-3), h(1e3), value=1e-5) * 1e4,
        lambda T, h: [T.addcdiv(h(0), h(1e3), h(1e3), value=100), h(0).addcdiv_(h(1e-4), h(1e-4), value=1e-4) * 1e4],
        lambda T, h: [T.lerp(h(-6e4), h(6e4), weight) for weight in (0.3, h(0.7))],
        lambda T, h: [T.addmm(h(0), h([300]), h([300]), alpha=0.01), T.addr(h(0), h(300), h(300), alpha=0.01)],
        lambda T, h: [f(h(0), h([[300]]), h([[300]]), beta=0, alpha=0.01) for f in (T.baddbmm, T.addbmm)],
        lambda T, h: [T.addmv(h(0), h([300]), h(300), alpha=0.01), T.addmm(h(0), h([99]), h([99]), alpha=1e-8) * 1e4],
        lambda T, h: h(300, 400).norm(dtype=T.float16),
        lambda T, h: [T.mean(T.tensor([7e4, 2]), 0, **each) for each in ({"dtype": T.float16}, {"out": h()})],
        lambda T, h: [f(h(6e4, 6e4), 0, out=T.empty(0)) for f in (T.sum, T.nansum, T.cumsum, T.prod, T.cumprod)],
        lambda T, h: [T.nn.functional.cross_entropy(h([0, 64]), p) for p in (h([0.5, 0.5]), T.full((1, 2), 0.5))],
        lambda T, h: T.nn.functional.cross_entropy(h([1, 2], [4, 3]), T.tensor([0, 0])),
    ],
)
def test_half_precision_does_not_overflow_between_the_steps_of_an_op(make):
    def run(T):
        return make(T, lambda *values: T.tensor(values, dtype=T.float16))

    assert_same(run(tl), run(torch))


def test_half_precision_is_rounded_once_when_it_is_asked_for_by_name():
    factor = 1 + 2**-7
    assert tl.full((300,), factor).prod(dtype=tl.bfloat16).item() == pytest.approx(factor**300, 2**-8)
    assert tl.tensor([6e4, nan, 6e4]).nanmean(dtype=tl.float16).item() == 6e4


def test_many_half_precision_values_add_up_in_one_place():
    def run(T):
        x, index = T.ones(2, dtype=T.bfloat16, requires_grad=True), T.zeros(1000, dtype=T.int64)
        picked = x.gather(0, index)
        totals = [x.scatter_reduce(0, index, picked, how) for how in ("sum", "mean")]
        return totals, x.scatter_add(0, index, picked), T.autograd.grad(picked.sum(), x)

    assert_same(run(tl), run(torch))


def test_any_false_value_turns_a_flag_off():
    x = tl.tensor([1.0, 2.0, 4.0, 9.0])
    assert [x.var(unbiased=flag).item() for flag in (0, np.False_)] == [9.5, 9.5]
    assert len(x.stft(4, window=tl.ones(4), onesided=0, return_complex=True)) == 4


def test_numbers_are_compared_by_value(backend):
    small = tl.tensor([0, 44, 255], dtype=tl.uint8)
    assert [(small > 300).any(), (small == 300).any(), (small < -1).any(), (small.long() > 2**63).any()] == [False] * 4
    assert (tl.tensor([2**53, 2**53 + 1]) == 2**53 + 1).tolist() == [False, True]
    assert small.clamp(-5, 300).tolist() == [0, 44, 255]


def test_nesting_has_a_limit():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="more than 64 dimensions"):
        tl.tensor(endless)


def test_numpy_keeps_its_own_warnings():
    assert (tl.tensor([1.0, 0.0]) / 0).tolist() == pytest.approx([inf, nan], nan_ok=True)
    with pytest.warns(RuntimeWarning):
        np.ones(1) / 0


def test_bfloat16_is_that_of_ml_dtypes():
    x = tl.from_numpy(np.array([1.0, 256.0], ml_dtypes.bfloat16))
    assert dtype_name(x) == "bfloat16" and (x + 1).numpy().dtype == ml_dtypes.bfloat16 and (x + 1).tolist() == [2, 256]


def test_size_is_a_count_and_a_method():
    x = tl.ones(2, 3)
    assert (x.size, x.size(), x.size(1), x.shape[1:].numel(), repr(x.shape)) == (
        6,
        (2, 3),
        3,
        3,
        "tensorlite.Size([2, 3])",
    )


def test_the_default_dtype_can_change():
    tl.set_default_dtype(tl.float64)
    try:
        assert {x.dtype for x in (tl.tensor(0.1), tl.ones(1), tl.arange(2) / 2, tl.nn.Linear(1, 1).weight)} == {
            tl.float64
        }
    finally:
        tl.set_default_dtype(tl.float32)


@pytest.mark.parametrize(
    "make",
    [
        lambda T: T.tensor([[1.5, -20.25], [0, 3]]),
        lambda T: T.tensor([1.0, nan, -inf, 10]),
        lambda T: T.tensor([1e-6, 1.0]),
        lambda T: T.tensor([1e9]),
        lambda T: T.tensor(2.0, requires_grad=True) * 3,
        lambda T: T.tensor([True, False]),
        lambda T: T.tensor([1 + 2j, -3.5 - 1j]),
        lambda T: T.arange(24, dtype=T.int32).view(2, 3, 4),
        lambda T: T.arange(40.0).double() / 7,
        lambda T: T.arange(2000).view(20, 100),
        lambda T: T.zeros(0, 3, dtype=T.int64),
        lambda T: T.zeros(2, dtype=T.bfloat16),
        lambda T: T.nn.Parameter(T.ones(2)),
    ],
)
def test_printing_follows_pytorch(make):
    assert repr(make(tl)).replace("tensorlite", "torch") == repr(make(torch))


def test_copies_and_pickles_are_independent(backend):
    x = tl.nn.Parameter(tl.arange(6.0).view(2, 3).t())
    x.note, x.grad = "kept", tl.ones(3, 2)
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (type(twin), twin.device, twin.requires_grad, twin.note) == (type(x), x.device, True, "kept")
        assert twin.equal(x) and not twin.detach().zero_().equal(x)


def test_stored_pickles_keep_opening():
    stored = pickle.loads((Path(__file__).parent / "data" / "pickle_v1.pkl").read_bytes())
    assert (stored["tensor"].tolist(), stored["tensor"].dtype) == ([[1.5, -2]], tl.bfloat16)
    assert stored["plain"] == (tl.int8, tl.device("cpu"), (2, 3), tl.channels_last)
    assert stored["model"].eval()(tl.ones(1, 2)).tolist() == [[pytest.approx(3.5, 1e-4)]]
    assert stored["generator"].get_state().equal(tl.Generator().set_state(stored["generator_state"]).get_state())
    assert tl.rand(2, generator=stored["generator"]).tolist() == stored["next_draws"]


def test_the_stub_is_fresh():
    assert (Path(tl.__file__).parent / "_api.pyi").read_text() == stub() + "\n", "run `make stubs`"


@pytest.mark.parametrize("dtype", ["float32", "int64", "bfloat16", "complex64"])
def test_deepcopy_keeps_memory_shared_except_in_parameters(dtype):
    def program(T):
        base = T.arange(12).to(getattr(T, dtype)).view(3, 4).clone()
        parameters = [T.nn.Parameter(base[1], requires_grad=False) for _ in range(2)]
        whole, *rest = copy.deepcopy([base, base[1:, ::2], base.t(), base[0].expand(2, 4), base[2, 3], *parameters])
        whole += 100
        rest[-1] += 1
        return base, whole, rest, [(x.stride(), x.storage_offset()) for x in rest]

    assert_same(program(tl), program(torch))


def test_deepcopy_of_flipped_and_channels_last_memory():
    flipped = tl.from_numpy(np.arange(6.0)[::-1])
    assert copy.deepcopy([flipped, flipped[1:]])[1].tolist() == [4, 3, 2, 1, 0]
    images = tl.nn.functional.conv2d(tl.randn(4, 8, 40, 40), tl.randn(8, 8, 3, 3))
    for copied in copy.deepcopy([images, images.detach()]):
        assert copied.equal(images) and copied.is_contiguous() and copied.data_ptr() != images.data_ptr()


@pytest.mark.parametrize("scale", [1e-25, 1e-20, 1e19, 1e30, 1e38])
def test_deviations_near_the_ends_of_float32(scale):
    values = np.array([[1.0, 3.0, 2.5], [-3.0, 3.0, 0.0]], np.float32) * np.float32(scale)
    np.testing.assert_allclose(tl.tensor(values).std(1), values.astype(np.float64).std(1, ddof=1), 1e-6)
    assert tl.tensor(values).var(1).dtype is tl.tensor(values).std(1).dtype is tl.float32


@pytest.mark.parametrize("factor", [1.0001, 0.9999])
def test_a_long_product_of_like_factors(factor):
    np.testing.assert_allclose(tl.full((100_000,), factor).prod(), float(np.float32(factor)) ** 100_000, 1e-7)


@pytest.mark.parametrize(
    "program",
    [
        lambda T: T.full((2, 3000), 0.9999).prod(1, keepdim=True),
        lambda T: T.addmm(T.full((1, 1), -6e4).half(), *[T.full((1, 1), 300.0).half()] * 2),
        lambda T: T.addmm(T.full((1,), -6e4).half(), *[T.full((1, 1), 300.0).half()] * 2),
        lambda T: T.where(T.tensor([1, 0], dtype=T.uint8), 1.0, 2.0),
        lambda T: T.empty(2).uniform_(**{"from": 2, "to": 2}),
        lambda T: T.empty(2).random_(**{"from": 2, "to": 3}),
        lambda T: T._foreach_addcdiv(*[[T.ones(1), T.ones(2)]] * 3, scalars=[2.0, 3.0]),
        lambda T: (x := T.zeros(2)).__setitem__(x == 0, T.tensor([1])) or x,
    ],
)
@pytest.mark.filterwarnings("ignore:where")
def test_rare_values_and_spellings(program):
    assert_same(program(tl), program(torch))


@pytest.mark.parametrize("name", ["inv_ex", "cholesky_ex", "lu_factor", "lu", "slogdet", "qr", "svd", "eig", "eigh"])
def test_factorisations_return_their_own_types(name):
    ours, theirs = (getattr(T.linalg, name)(T.eye(2)) for T in (tl, torch))
    assert type(ours) is getattr(tl.return_types, type(theirs).__name__)
    assert ours._fields == theirs.__match_args__
    assert type(pickle.loads(pickle.dumps(ours))) is type(ours)


def test_the_airy_function_far_from_zero():
    far = [-1e7, -3e6, 2e6, 1e30]
    ours, theirs = (T.special.airy_ai(T.tensor(far, dtype=T.float64)) for T in (tl, torch))
    assert_same(ours, theirs, 1e-5)  # the phase is in the billions, so rounding leaves it six digits
