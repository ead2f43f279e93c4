"""``testing.assert_close`` passes and fails where PyTorch's does, and says the same."""

from math import inf, nan

import numpy as np
import pytest
import torch

import tensorlite as tl

PAIRS = [
    lambda t: (t([1.0, 2.0]), t([1.0, 2.00001])),
    lambda t: (t([1.0, 2.0]), t([1.0, 2.0001])),
    lambda t: (t([1.0]).double(), t([1.000001]).double()),
    lambda t: (t([1.0]).half(), t([1.0009]).half()),
    lambda t: (t([1.0]).bfloat16(), t([1.03]).bfloat16()),
    lambda t: (t([1.0]), t([1.0]).double()),
    lambda t: (t([1]), t([1.0])),
    lambda t: (t([1.0]), t([[1.0]])),
    lambda t: (t([nan, 1.0]), t([nan, 1.0])),
    lambda t: (t([inf, -inf]), t([inf, -inf])),
    lambda t: (t([inf]), t([-inf])),
    lambda t: (t([2**62]), t([2**62 + 1])),
    lambda t: (t([True, False]), t([True, True])),
    lambda t: (t([1 + 1j]), t([1 + 1.001j])),
    lambda t: (t([]), t([])),
    lambda t: (t([[1.0, 1.0], [1.0, 1.0]]), t([[1.0, 1.0], [1.0, 1.0]]).t()),
    lambda t: (t([1.0], requires_grad=True), t([1.0])),
    lambda t: (t([1.0]), [1.0]),
    lambda t: (t(1.0), 1.0),
    lambda t: (t([1.0]), np.ones(1, np.float32)),
    lambda t: (np.ones(2), np.ones(2) + 1e-6),
    lambda t: (1.0, 1.0 + 1e-8),
    lambda t: (1.0, 1.0 + 1e-6),
    lambda t: (1, 1.0),
    lambda t: (True, True),
    lambda t: (True, False),
    lambda t: (np.float32(1), np.float32(1.000001)),
    lambda t: (None, None),
    lambda t: (None, t(1)),
    lambda t: ("a", "a"),
    lambda t: ([t(1), (t(2.0), 3)], (t(1), [t(2.0), 3])),
    lambda t: ([t(1)], [t(1), t(1)]),
    lambda t: ({"a": t(1), "b": 2}, {"b": 2, "a": t(1)}),
    lambda t: ({"a": t(1)}, {"b": t(1)}),
]
OPTIONS = [
    {},
    {"rtol": 0, "atol": 0},
    {"rtol": 1e-2, "atol": 0, "equal_nan": True},
    {"check_dtype": False, "check_stride": True},
    {"rtol": 1e-3},
]


def outcome(T, pair, name="assert_close", **options):
    try:
        getattr(T.testing, name)(*pair(T.tensor), **options)
    except Exception as error:
        return error


@pytest.mark.parametrize("pair", PAIRS)
def test_the_verdict_is_pytorchs(pair):
    ours, theirs = ([type(outcome(T, pair, **options)) for options in OPTIONS] for T in (tl, torch))
    assert ours == theirs


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "pair",
    [
        lambda t: (t([1]), t([1.5])),
        lambda t: (t([1]), t([1.0])),
        lambda t: (t([1.0]).double(), t([1.00005])),
        lambda t: (t([1.0]).bfloat16(), t([1.001])),
        lambda t: (t([1.0]), [1.00005]),
    ],
)
def test_the_older_assertion_compares_dtypes_by_value(pair):
    ours, theirs = (type(outcome(T, pair, "assert_allclose")) for T in (tl, torch))
    assert ours is theirs


def test_a_bool_is_not_compared_with_a_number():
    assert isinstance(outcome(tl, lambda t: (True, 1)), TypeError)  # PyTorch fails on an internal KeyError here


@pytest.mark.parametrize("options", [{}, {"msg": "mine"}, {"msg": lambda text: f"<{text}>"}])
@pytest.mark.parametrize(
    "pair",
    [
        lambda t: ({"x": [t([[1.0, 8.0], [0.5, 3.0]])]}, {"x": [t([[1.0, 4.0], [0.125, 3.0]])]}),
        lambda t: (t([1, 2]), t([1, 4])),
        lambda t: (1.0, 2.0),
    ],
)
def test_the_message_locates_the_worst_difference(pair, options, backend):
    assert str(outcome(tl, pair, **options)) == str(outcome(torch, pair, **options))


@pytest.mark.parametrize("dtype", [tl.float32, tl.complex64, tl.uint8, tl.int64, tl.bool])
def test_make_tensor_keeps_to_its_range(dtype):
    x = tl.testing.make_tensor(20, 30, dtype=dtype, device="cpu", low=-1, high=3, noncontiguous=True, exclude_zero=True)
    parts = (tl.view_as_real(x) if dtype.is_complex else x).float()
    assert (x.shape, x.dtype, x.is_contiguous()) == ((20, 30), dtype, False)
    assert -1 <= parts.min() <= 1 <= parts.max() < 3 and (x != 0).all()
