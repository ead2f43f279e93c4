"""Views, in-place writes and layouts."""

import random

import numpy as np
import pytest
import torch
from reference import assert_same

import tensorlite as tl
import tensorlite.nn.functional as F


def random_view(rng, shape):
    """A view op that suits ``shape``, as source code."""
    dim = rng.randrange(len(shape)) if shape else 0
    choices = [f"x.unsqueeze({dim})", "x.view(-1)", "x.reshape(-1)", "x.squeeze()", "x.detach()", "x.contiguous()"]
    if shape:
        start, size = rng.randrange(shape[dim]), shape[dim]
        choices += 2 * [
            f"x.select({dim}, {start})",
            f"x[{':, ' * dim}{start}::{rng.choice([1, 2])}]",
            f"x.narrow({dim}, 0, {start + 1})",
            f"x.permute({rng.sample(range(len(shape)), len(shape))})",
            f"x.unflatten({dim}, (-1, {2 - size % 2}))",
            f"x.expand(2, *x.shape)[{rng.randrange(2)}]",
        ]
    return rng.choice(choices)


def random_statement(rng, tensors):
    """One step on ``x``, a tensor of the program so far. ``v`` is a new leaf of its shape, and ``y`` another tensor."""
    shape = tuple(tensors["x"].shape)
    if rng.random() < 0.45:
        return "new = " + random_view(rng, shape)
    choices = [
        "new = x * v", "new = x + y.sum()", "new = x.clone()", "new = x.sin()", "x.mul_(v)", "x.add_(v, alpha=2)",
        "x.copy_(v)", "x.mul_(0.5)", "x.zero_()", "x += y.mean()", "x.relu_()", "x.tanh_()", "x.fill_(v.sum())",
        "x[v > 0] = 1.5", "x.masked_fill_(v < 0, 2)", "x.data.mul_(1)", "x[...] = v",
    ]  # fmt: skip
    if shape:
        choices += ["x[0] = v[-1]", "x[[0]] = v[-1]", "x[-1] += v[0]", "x.index_add_(0, T.tensor([0, 0]), v[[0, -1]])"]
    return rng.choice(choices)


@pytest.mark.parametrize("seed", range(20))
def test_random_programs_of_views_and_writes_agree_with_pytorch(seed, backend):
    rng, differentiated = random.Random(seed), 0
    for _ in range(25):
        differentiated += run_random_program(rng, backend)
    assert differentiated >= 5  # enough programs must get as far as a gradient for this to mean something


def run_random_program(rng, backend):
    values = np.random.default_rng(rng.getrandbits(32))
    start, tracked = values.normal(size=(2, 4, 3)), rng.random() < 0.7
    leaves = {T: [T.tensor(start, requires_grad=True)] for T in (tl, torch)}
    pools = {T: [leaves[T][0] * 1 if tracked else T.tensor(start)] for T in (tl, torch)}
    program = []
    for _ in range(rng.randrange(3, 12)):
        x, y = (rng.randrange(len(pools[tl])) for _ in "xy")
        statement, fresh = random_statement(rng, {"x": pools[tl][x]}), values.normal(size=pools[tl][x].shape)
        program.append(f"x, y = {x}, {y}; {statement}")
        errors = []
        for T in (tl, torch):
            leaves[T].append(T.tensor(fresh, requires_grad=True))
            names = {"T": T, "x": pools[T][x], "y": pools[T][y], "v": leaves[T][-1]}
            try:
                exec(statement, names)
            except RuntimeError as error:
                errors.append(error)
            if "new" in names:  # a backend without strides lays all computed results out row-major
                computed = backend.device.type != "cpu" and statement.startswith(("new = x ", "new = x.sin"))
                pools[T].append(names["new"].contiguous() if computed else names["new"])
        assert len(errors) != 1, "\n".join([*program, str(errors)])
        assert_same(pools[tl], pools[torch])
        tracking = [each.grad_fn is not None for each in pools[torch]]  # until asked, it takes stale views for leaves
    assert [each.requires_grad for each in pools[tl]] == tracking, program
    assert [each.is_contiguous() for each in pools[tl]] == [each.is_contiguous() for each in pools[torch]], program
    weights = [values.normal(size=each.shape) for each in pools[tl]]
    results = {}
    for T in (tl, torch):
        try:
            loss = sum((each * each * T.tensor(weight)).sum() for each, weight in zip(pools[T], weights))
            first = T.autograd.grad(loss, leaves[T], create_graph=True, materialize_grads=True)
            second = T.autograd.grad(sum(each.square().sum() for each in first), leaves[T], materialize_grads=True)
            results[T] = first, second
        except RuntimeError as error:
            assert "inplace" in str(error) or "does not require grad" in str(error), program
    if torch in results:
        assert tl in results, program
        assert_same(results[tl], results[torch], 1e-8)
    else:
        assert tl not in results, program
    return torch in results


def test_a_leaf_and_its_views_are_written_only_under_no_grad(backend):
    w = tl.ones(3, requires_grad=True)
    for target in (w, w[:2]):
        with pytest.raises(RuntimeError, match="leaf"):
            target.add_(1)
    with tl.no_grad():
        w[:2] += 1
        view = w[1:]
    with pytest.raises(RuntimeError, match="leaf"):
        view.mul_(2)
    assert w.tolist() == [2, 2, 1] and w.is_leaf and w.requires_grad


def test_writes_that_collide_raise_and_change_nothing(backend):
    x = tl.arange(5.0)
    for write in (lambda: x[1:].add_(x[:-1]), lambda: x[1:].copy_(x[:-1]), lambda: x.expand(2, 5).add_(1)):
        with pytest.raises(RuntimeError, match="single memory location"):
            write()
    for write in (lambda: x.add_(tl.ones(2, 5)), lambda: x.add_(1j), lambda: x.index_add_(0, tl.tensor([0, 5]), x[:2])):
        with pytest.raises((RuntimeError, IndexError)):
            write().tolist()
    assert x.tolist() == [0, 1, 2, 3, 4] and x._version == x.is_cuda  # there the bad index shows after the write
    x.expand(2, 5).fill_(7)
    assert x.tolist() == [7] * 5


def test_negative_steps_are_views(backend):
    leaf = tl.arange(6.0, requires_grad=True)
    x = leaf * 1
    x[::-2].mul_(tl.tensor([10.0, 20.0, 30.0]))
    x.sum().backward()
    assert x.tolist() == [0, 30, 2, 60, 4, 50] and leaf.grad.tolist() == [1, 30, 1, 20, 1, 10]
    assert x[4:0:-3].tolist() == [4, 30] and x[-9::-1].tolist() == []


def test_real_and_imaginary_parts_are_views(backend):
    def run(T):
        leaf = T.tensor([[1 + 2j, 3 - 4j], [5j, 6]], requires_grad=True)
        z = leaf * 1
        z.t().imag[0].mul_(3)
        z.real[1] = 7
        return z, T.autograd.grad(z.abs().sum(), leaf)

    assert_same(run(tl), run(torch))


def test_data_shares_memory_but_not_the_version(backend):
    w = tl.tensor([1.0, 2.0], requires_grad=True)
    loss, old_view = (w * w).sum(), w.detach()[:1]
    w.data.mul_(2)
    loss.backward()
    assert w.grad.tolist() == [4, 8] and old_view.tolist() == [2] and w._version == 0
    w.data, w.grad = tl.zeros(3, dtype=tl.float64), None
    (w + 1).sum().backward()
    assert old_view.tolist() == [2] and w.grad.tolist() == [1, 1, 1] and w.grad.dtype == tl.float64


def test_shapes_change_in_place(backend):
    def run(T):
        leaf = T.arange(6.0, requires_grad=True)
        x = leaf.view(2, 3) * 2
        x.t_().unsqueeze_(0)[0, 1].mul_(5)
        return x, x.stride()[1:], T.autograd.grad(x.squeeze_().square().sum(), leaf)

    assert_same(run(tl), run(torch))


def test_numpy_shares_memory_in_both_directions():
    array = np.zeros((2, 4), np.float32)
    tl.from_numpy(array[:, ::-2]).add_(tl.tensor([1, 2]))
    assert array.tolist() == [[0, 2, 0, 1]] * 2
    x = tl.ones(3)
    shared, address = x.numpy(), x.data_ptr()
    x += 1
    shared[0] = 5
    assert x.tolist() == shared.tolist() == np.asarray(x).tolist() == [5, 2, 2] and x.data_ptr() == address
    array.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        tl.from_numpy(array).zero_()


@pytest.mark.parametrize("memory_format", ["contiguous_format", "channels_last"])
def test_the_private_layout_cannot_be_observed(memory_format):
    image, weight = np.random.default_rng(0).normal(size=(2, 16, 16, 12, 3))[..., 0], np.ones((32, 16, 3, 3)) / 9

    def run(T):
        x = T.tensor(image).contiguous(memory_format=getattr(T, memory_format))
        y = T.nn.functional.conv2d(
            x.repeat(4, 1, 1, 1).contiguous(memory_format=getattr(T, memory_format)), T.tensor(weight), padding=1
        )
        z = T.nn.functional.max_pool2d(T.nn.functional.batch_norm(y, None, None, training=True).relu_(), 1) + y
        alias, strides = z.detach(), (y.stride(), z.stride(), (z.transpose(2, 3) * 2).stride())
        z[1, 2].zero_()
        alias.numpy()[0, 1] = 3
        return z, alias, strides, alias.numpy().strides

    assert_same(run(tl), run(torch))
    assert F.conv2d(tl.ones(8, 16, 16, 16), tl.ones(32, 16, 3, 3))._array is None  # or this would test nothing


def test_elementwise_results_follow_the_layout_of_the_first_operand():
    def run(T):
        x, y = T.ones(2, 3, 4).permute(2, 0, 1), T.ones(4, 2, 3)
        return [
            z.stride() for z in (x + y, y + x, y[0] * x, x.clone(), x.double(), T.zeros_like(x), x[::2].exp(), x.sum(0))
        ]

    assert run(tl) == run(torch)


@pytest.mark.parametrize("dim", [0, 1, 3])
@pytest.mark.parametrize("last", [(True, True), (True, False), (False, False)])
def test_joining_keeps_a_layout_that_all_parts_have(last, dim):
    def strides(T):
        formats = [T.channels_last if each else T.contiguous_format for each in last]
        return T.cat([T.ones(2, 3, 4, 5).contiguous(memory_format=each) for each in formats], dim).stride()

    assert strides(tl) == strides(torch)


def test_a_gradient_in_the_private_layout_is_split_among_joined_parts(backend):
    def run(T):
        x, weight = T.arange(96.0).sin().view(2, 3, 4, 4).requires_grad_(), T.arange(180.0).cos().view(4, 5, 3, 3)
        return T.autograd.grad(T.nn.functional.conv2d(T.cat([x, x[:, 1:] * 2], 1), weight).square().sum(), x)

    assert_same(run(tl), run(torch))
