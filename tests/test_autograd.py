"""The tape: passes, modes, hooks, custom functions and the life of a graph."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from reference import assert_same

import tensorlite as tl
from tensorlite.autograd import GradcheckError, grad, gradcheck, gradgradcheck
from tensorlite.autograd.function import once_differentiable


def leaf(values, T=tl):
    return T.tensor(values, dtype=T.float64, requires_grad=True)


def test_derivatives_of_any_order(backend):
    x = leaf(0.7)
    y, derivatives = (2 * x).sin() * x.exp(), []
    for _ in range(5):
        (y,) = grad(y, x, create_graph=True)
        derivatives.append(y.item())
    assert derivatives == pytest.approx([((1 + 2j) ** n * np.exp((1 + 2j) * 0.7)).imag for n in range(1, 6)])


def test_gradients_accumulate_into_buffers_of_their_own(backend):
    a, b, seed = leaf([1, 2]), leaf([3, 4]), tl.tensor([5.0, 7.0], dtype=tl.float64)
    (a + b).backward(seed)
    first = a.grad
    a.sum().backward()
    assert a.grad is first and (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([6, 8], [5, 7], [5, 7])


def test_a_gradient_has_the_layout_of_its_leaf(backend):
    w = tl.zeros(2, 3).t().requires_grad_()
    (w.contiguous() * 2).sum().backward()
    assert w.grad.stride() == w.stride() == (1, 3)


def test_a_second_pass_needs_retain_graph():
    x = leaf([3])
    y = (x * x).sum()
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.tolist() == [12]
    with pytest.raises(RuntimeError, match="second time"):
        y.backward()


def test_only_tensors_that_a_needed_rule_reads_are_checked(backend):
    x, w = leaf([1, 2]), leaf([3, 4])
    h = x * 1
    product, grown = (h * w).sum(), x.exp()
    h.add_(1)
    grown.add_(1)
    assert grad(product, x, retain_graph=True)[0].tolist() == [3, 4]
    for output in (product, grown.sum(), (x * 1).exp_().add_(1).sum()):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            output.backward()


def test_inputs_limit_where_gradients_go():
    a, b = leaf(2), leaf(3)
    h = a * b
    (h * b).backward(inputs=[b, h])
    assert (a.grad, b.grad.item(), h.grad.item()) == (None, 12, 3)
    with pytest.raises(RuntimeError, match="not have been used"):
        grad(a * 2, b)
    assert grad(a * 2, b, allow_unused=True) == (None,) and a.grad is None


@pytest.mark.parametrize(
    "misuse",
    [
        lambda T, x: (x * 2).backward(),
        lambda T, x: x.detach().sum().backward(),
        lambda T, x: (x * 2).backward(T.ones(3)),
        lambda T, x: (x.sum() * 1j).backward(),
        lambda T, x: T.autograd.grad(x.sum(), x.detach()),
        lambda T, x: T.ones(2, dtype=T.int64).requires_grad_(),
        lambda T, x: (x * 2).requires_grad_(False),
        lambda T, x: setattr(x, "grad", T.ones(3)),
        lambda T, x: setattr(x, "grad", 1),
        lambda T, x: x.detach().register_hook(print),
        lambda T, x: x.numpy(),
        lambda T, x: T.add(x, 1, out=x.detach().clone()),
    ],
)
def test_misuse_raises_as_in_pytorch(misuse):
    with pytest.raises(Exception) as expected:
        misuse(torch, leaf([1, 2], torch))
    with pytest.raises(expected.type):
        misuse(tl, leaf([1, 2]))


def test_hooks_run_as_in_pytorch(backend):
    def run(T):
        x, seen = leaf([1, 2], T), []
        h = x * 3
        h.retain_grad()
        h.register_hook(lambda g: g * 10)
        h.register_hook(lambda g: seen.append("removed")).remove()
        h.grad_fn.register_prehook(lambda gs: (gs[0] + 1,))
        h.grad_fn.register_hook(lambda inputs, outputs: seen.append(outputs[0].tolist()))
        x.register_hook(lambda g: seen.append(g.tolist()))
        x.register_post_accumulate_grad_hook(lambda t: seen.append(t.grad.tolist()))
        h.mul_(2)
        (h.square().sum() + x.sum()).backward()
        return x.grad, h.grad, seen

    assert_same(run(tl), run(torch))


def test_modes_nest_decorate_and_stay_in_their_thread():
    x = leaf(1)

    @tl.no_grad()
    def steps():
        yield (x * 2).requires_grad
        yield (x * 2).requires_grad

    assert [(inside, tl.is_grad_enabled()) for inside in steps()] == [(False, True)] * 2
    assert not tl.no_grad(lambda: x * 2)().requires_grad
    assert not tl.set_grad_enabled(False)(lambda: x * 2)().requires_grad and tl.is_grad_enabled()
    with pytest.raises(KeyError), tl.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (x * 2).requires_grad).result()
        with tl.enable_grad():
            assert (x * 2).requires_grad
        assert not (x * 2).requires_grad
        raise KeyError
    assert tl.is_grad_enabled()


def test_inference_tensors_stay_out_of_graphs():
    x = leaf([1])
    with tl.inference_mode():
        y = (x * 2).add_(1)
    assert y.is_inference() and y[0].is_inference() and not y.requires_grad and not (y + 1).is_inference()
    for misuse in (lambda: y * x, lambda: y.add_(1), y.requires_grad_):
        with pytest.raises(RuntimeError, match="inference"):
            misuse()


def test_custom_functions_agree_with_pytorch(backend):
    def run(T):
        class Parts(T.autograd.Function):
            @staticmethod
            def forward(ctx, x, scale, w):
                grown, rank = (x * scale).exp(), x.argsort().double()
                ctx.save_for_backward(grown, w, None)
                ctx.mark_non_differentiable(rank)
                ctx.scale = scale
                return grown, rank, "text", grown * w

            @staticmethod
            def backward(ctx, first, rank, text, second):
                grown, w, nothing = ctx.saved_tensors
                assert ctx.needs_input_grad == (True, False, True) and nothing is text is None
                return (first + second * w) * grown * ctx.scale, None, second * grown

        class Double(T.autograd.Function):
            @staticmethod
            def forward(x):
                return x.mul_(2)

            @staticmethod
            def setup_context(ctx, inputs, output):
                ctx.mark_dirty(*inputs)

            @staticmethod
            def backward(ctx, grad):
                return grad * 2

        x, w = leaf([[0.1, 0.3], [0.2, -1]], T), leaf(2, T)
        h = x * 1
        Double.apply(h[0])
        _, rank, text, product = Parts.apply(Double.apply(h), 0.5, w)
        first = T.autograd.grad(product.sum(), (x, w), create_graph=True)
        return rank.requires_grad, text, first, T.autograd.grad(first[0].square().sum(), (x, w))

    assert_same(run(tl), run(torch))


def function_with(backward, forward=lambda ctx, x: x * 2, T=tl):
    return type(
        "Custom", (T.autograd.Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    )


def test_an_output_kept_on_ctx_has_a_second_derivative(backend):
    def forward(ctx, x):
        ctx.kept = (x.exp(),)
        return ctx.kept[0]

    def run(T):
        x = leaf([1, 2], T)
        y = function_with(lambda ctx, g: g * ctx.kept[0], forward, T).apply(x)
        (first,) = T.autograd.grad((y * x).sum(), x, create_graph=True)
        return first, T.autograd.grad(first.sum(), x)

    assert_same(run(tl), run(torch))


def test_outputs_without_a_gradient_bring_no_history_out_of_a_function():
    def overwrite(ctx, x):
        ctx.mark_dirty(x.mul_(2))
        ctx.mark_non_differentiable(x)
        return x

    def run(T):
        x, constant, same = leaf([1, 2], T), T.ones(2), function_with(None, lambda ctx, x: x, T).apply
        inner_graph = function_with(None, T.enable_grad()(lambda ctx, y: y * x), T).apply
        same(constant).requires_grad_()
        outputs = constant, T.no_grad()(same)(x), inner_graph(constant), function_with(None, overwrite, T).apply(x * 1)
        return outputs, [y.requires_grad for y in outputs]

    assert_same(run(tl), run(torch))


def test_faulty_custom_functions_raise():
    for backward, message in [
        (lambda ctx, g: (g, g), "number of gradients"),
        (lambda ctx, g: g[:2], "invalid gradient"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            function_with(backward).apply(leaf([1, 2, 3])).sum().backward()
    x = leaf([1, 2])
    (first,) = grad(
        function_with(once_differentiable(lambda ctx, g: g * 2)).apply(x).square().sum(), x, create_graph=True
    )
    with pytest.raises(RuntimeError, match="once_differentiable"):
        first.sum().backward()
    with pytest.raises(RuntimeError, match="custom Function"):
        function_with(lambda ctx, g: -g, lambda ctx, x: x).apply(x * 1).add_(1)


def test_gradcheck_tells_right_from_wrong(backend):
    x, z = leaf([[0.3, -1.2]]), tl.tensor([1 + 2j], dtype=tl.complex128, requires_grad=True)
    assert gradcheck(lambda x, z: (x.softmax(1), (z * x).exp()), (x, z))
    assert gradgradcheck(lambda x: x.tanh() @ x.t(), x)
    wrong = function_with(lambda ctx, g: g * 2.01).apply
    assert not gradcheck(wrong, x, raise_exception=False) and not gradcheck(
        lambda x: x.detach(), x, raise_exception=False
    )
    with pytest.raises(GradcheckError, match="numerical"):
        gradcheck(wrong, x)
    assert x.tolist() == [[0.3, -1.2]]


def test_a_long_chain_is_walked_and_freed_without_recursion():
    x = leaf([1])
    y, view = x, tl.zeros(30_001)
    for _ in range(30_000):
        y, view = y * 1.0, view[1:]
    y.backward()
    del y, view
    assert x.grad.tolist() == [1]


def test_graphs_are_freed_without_the_cycle_collector():
    w = tl.ones(4, 4, requires_grad=True)
    keep = function_with(lambda ctx, g: g, lambda ctx, x: ctx.save_for_backward(y := x + 1) or y).apply

    def forward():
        batch = np.ones((4, 4), np.float32)
        h = tl.from_numpy(batch) @ w
        h[0].mul_(2)
        return weakref.ref(batch), keep(h.relu_().softmax(1)).unbind()[0].sum()

    gc.disable()
    try:
        batch, loss = forward()
        del loss
        assert batch() is None
        batch, loss = forward()
        loss.backward()
        assert batch() is None
    finally:
        gc.enable()


def test_threads_accumulate_into_one_leaf():
    w = leaf([1.0] * 100)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (w * 2).sum().backward(), range(400)))
    assert w.grad.tolist() == [800] * 100


def test_mvlgamma_against_finite_differences(backend):
    """PyTorch's own second derivative is good to only nine digits, so it cannot be the reference."""
    x = tl.tensor([1.6, 2.5, 7.0], dtype=tl.float64, requires_grad=True)
    assert tl.autograd.gradcheck(lambda x: x.mvlgamma(3), x) and tl.autograd.gradgradcheck(lambda x: x.mvlgamma(3), x)


def test_a_hook_changes_the_returned_gradient_only_where_the_pass_ends():
    def gradients(T):
        x = T.ones(1, requires_grad=True)
        (hidden := x * 3).register_hook(lambda grad: grad * 2)
        return [T.autograd.grad(hidden.sum(), inputs, retain_graph=True) for inputs in ([hidden, x], [hidden])]

    assert_same(gradients(tl), gradients(torch))
