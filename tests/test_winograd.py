"""The error of Winograd's method does not show, in any direction, and ordinary data keeps its speed."""

from math import inf, nan

import numpy as np
import pytest
import torch
from reference import to_numpy

import tensorlite as tl
from tensorlite.backends._numba import winograd

IMAGES, FILTERS = (4, 32, 30, 30), (32, 32, 3, 3)
DIRECTIONS = "output", "input_grad", "weight_grad"


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def operands(images=IMAGES):
    """An input, filters and the output's gradient."""
    return normal(*images), normal(images[1], images[1], 3, 3), normal(*images, seed=1)


def convolved(T, arrays, dtype):
    x, weight, grad = (T.tensor(array, dtype=dtype, requires_grad=True) for array in arrays)
    y = T.conv2d(x, weight, padding=1)
    return [to_numpy(each.detach()) for each in (y, *T.autograd.grad(y, (x, weight), grad))]


def assert_as_good_as_direct(*arrays, tolerance=1e-4):
    """Each result errs by a small share of the sizes of its own terms, so it has no error if they are all zero."""
    sizes = convolved(torch, map(np.abs, arrays), torch.float64)
    ours, exact = convolved(tl, arrays, tl.float32), convolved(torch, arrays, torch.float64)
    for direction, got, wanted, size in zip(DIRECTIONS, ours, exact, sizes):
        assert (np.abs(got - wanted) <= tolerance * size).all(), direction


@pytest.fixture
def answered(monkeypatch):
    """Whether each call that reached the Winograd engine was answered by it."""
    answers, contract = [], winograd._contract

    def watched(*args):
        result = contract(*args)
        answers.append(result is not NotImplemented)
        return result

    monkeypatch.setattr(winograd, "_contract", watched)
    return answers


@pytest.mark.parametrize("images", [IMAGES, (16, 150, 8, 8), (3, 45, 37, 29)])
def test_ordinary_data_keeps_winograd(images, answered):
    x, weight, grad = operands(images)
    x, grad = x.clip(0), grad * (normal(*images, seed=2) > 1) * 1e-7  # as after a ReLU, and behind max pooling
    x[:, 3] = grad[:, 5] = weight[7] = 0  # dead channels
    weight *= np.exp(2 * normal(len(weight), 1, 1, 1))
    assert_as_good_as_direct(x, weight, grad)
    assert answered == [True] * 3


def test_training_keeps_winograd(answered):
    tl.manual_seed(0)
    block = lambda inputs: [tl.nn.Conv2d(inputs, 32, 3, padding=1), tl.nn.BatchNorm2d(32), tl.nn.ReLU()]  # noqa: E731
    model = tl.nn.Sequential(
        *block(3), *block(32), *block(32), tl.nn.MaxPool2d(4), tl.nn.Flatten(), tl.nn.LazyLinear(4)
    )
    x, labels = tl.randn(16, 3, 16, 16), tl.arange(16) % 4
    model(x)
    answered.clear()
    optimizer = tl.optim.Adam(model.parameters())
    for _ in range(10):
        optimizer.zero_grad()
        tl.nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
    assert answered == [True] * 60


@pytest.mark.parametrize("holes", [1, 400])
@pytest.mark.parametrize("which", [0, 2])
def test_a_window_of_zeros_gives_exactly_zero(which, holes, answered):
    arrays, rng = operands(), np.random.default_rng(0)
    for image, top, left in rng.integers((4, 28, 28), size=(holes, 3)):
        arrays[which][image, :, top : top + 3, left : left + 3] = 0
    assert_as_good_as_direct(*arrays)
    assert answered.count(False) == (holes > 1)  # a few results are mended, and many are done again


def test_a_mended_result_has_its_bias(answered):
    (x, weight, _), bias = operands(), normal(32)
    x[1, :, :2, 8:11] = 0
    assert tl.conv2d(*map(tl.tensor, (x, weight, bias)), padding=1)[1, :, 0, 9].tolist() == bias.tolist()
    assert answered == [True]


def test_the_gradient_of_one_pixel_reaches_only_its_window():
    x, weight, grad = operands()
    grad[:] = 0
    grad[2, 5, 13, 14] = 1
    assert_as_good_as_direct(x.clip(0), weight, grad)


@pytest.mark.parametrize("images", [IMAGES, (16, 64, 32, 32), (16, 150, 8, 8)])
def test_a_tap_that_meets_only_zeros_gets_no_gradient(images, answered):
    x, weight, grad = operands(images)
    x[:, 4, 1::2] = grad[:, 9, 1::2] = 0
    assert_as_good_as_direct(x, weight, grad)
    assert answered == [True] * 3


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("density", [0.001, 0.05, 1])
def test_sums_of_one_sign_keep_it(density, sign):
    x, weight, grad = (np.exp(3 * each) for each in operands())
    x, grad = (each * (np.random.default_rng(seed).random(IMAGES) < density) for seed, each in enumerate((x, grad)))
    assert_as_good_as_direct(sign * x, weight, grad, tolerance=1e-3)


def masked(weight):
    weight[:, :, 2] = weight[:, :, 1, 1:] = 0


def one_box(weight):
    weight[20] = weight[:, 20] = 1 / 9


def whole(weight):
    np.round(weight, out=weight)


@pytest.mark.parametrize("change", [masked, one_box, whole])
def test_special_filters_take_the_direct_path(change, answered):
    x, weight, grad = operands()
    change(weight)
    assert_as_good_as_direct(x, weight, grad)
    assert sorted(answered) == [False, False, True]


def test_pruned_filters_on_sparse_data():
    x, weight, grad = (each * (np.abs(each) > 1.8) for each in operands())
    assert_as_good_as_direct(x, weight, grad)


@pytest.mark.parametrize("box", [True, False])
def test_whole_numbers_count_exactly(box):
    x, weight, grad = (np.round(3 * each) for each in operands())
    assert_as_good_as_direct(x, np.ones(FILTERS, np.float32) if box else weight, grad, tolerance=0)


@pytest.mark.parametrize("huge", [1e3, 1e4, 1e5, 1e6, -1e9, 1e30])
@pytest.mark.parametrize("place", [np.s_[1, :, 17, 17], np.s_[0, 3, 0, 29], np.s_[2, :, :, 14:], np.s_[3, 7, 5:9, 6]])
@pytest.mark.parametrize("which", [0, 2])
def test_huge_values_spoil_nothing_that_does_not_see_them(which, place, huge):
    arrays = list(operands())
    arrays[2 - which] = arrays[2 - which].clip(0)
    marked = list(map(np.abs, arrays))
    marked[which] = np.zeros_like(marked[which])
    marked[which][place] = 1
    before = convolved(torch, map(np.abs, arrays), torch.float64)
    arrays[which][place] *= huge
    ours, exact = convolved(tl, arrays, tl.float32), convolved(torch, arrays, torch.float64)
    for got, wanted, size, sees in zip(ours, exact, before, convolved(torch, marked, torch.float64)):
        assert (np.abs(got - wanted) <= np.where(sees, 1e-5 * np.abs(wanted).max(), 0) + 1e-4 * size).all()


@pytest.mark.parametrize("value", [inf, nan])
@pytest.mark.parametrize("which", range(3))
def test_what_is_not_finite_does_not_spread(which, value):
    arrays = operands()
    arrays[which][1, 2, 1, 1] = value
    for got, wanted in zip(convolved(tl, arrays, tl.float32), convolved(torch, arrays, torch.float64)):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-3)


def test_deterministic_algorithms_turn_it_off(answered):
    tl.use_deterministic_algorithms(True)
    try:
        assert_as_good_as_direct(*operands())
    finally:
        tl.use_deterministic_algorithms(False)
    assert not answered
