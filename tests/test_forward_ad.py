"""Forward mode as a transform, against PyTorch. ``test_op_transforms`` has the single ops."""

import contextlib
import threading

import pytest
import torch
from reference import assert_same
from test_vmap import MODELS, agree, assigning, draw, filling_a_new_tensor, leaves, model_and_data

import tensorlite as tl
from tensorlite.autograd import GradcheckError, forward_ad, gradcheck, gradgradcheck

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "error:vmap")


def dual(T, *shape, seed=0, grad=False):
    return T.autograd.forward_ad.make_dual(draw(T, *shape, seed=seed, grad=grad), draw(T, *shape, seed=seed + 10))


def unpacked(T, results):
    return [tuple(T.autograd.forward_ad.unpack_dual(x)) for x in leaves(results)]


def through_an_older_view(T, x, y):
    z = T.zeros(2, 3, dtype=T.float64)
    column, other = z[:, 1], z.view(-1)
    column.copy_(y[:2])
    return z, column, other, other * 2


def overwriting(T, x, y):
    z = x * 1
    view = z[0]
    z.copy_(T.ones(2, 3))
    return z, view, (x * 1).zero_(), (x * 1).masked_fill_(x > 0, 2.0)


def accumulating(T, x, y):
    index = T.tensor([0, 1, 0])
    return T.zeros_like(y).index_add_(0, index, y), (y * 1).index_put_((index,), x[0], accumulate=True)


PROGRAMS = {
    "arithmetic": lambda T, x, y: (x @ y).sin() / x.sum(1) + 2,
    "views": lambda T, x, y: (x.t()[1:], x.view(-1)[::2], y.expand(2, 3), x.diagonal(), x.unbind(1)),
    "no tangent": lambda T, x, y: (x.detach() * 2, x > 0, x.argmax(), x.long(), T.ones_like(x)),
    "casts": lambda T, x, y: (x.float(), x * 1j, T.complex(x, x * y).abs(), x.float() + y),
    "writes": assigning,
    "writes into a new tensor": filling_a_new_tensor,
    "writes through an older view": through_an_older_view,
    "writes of constants": overwriting,
    "writes that accumulate": accumulating,
    "writes into a copy": lambda T, x, y: ((x + 0).mul_(y), x.clone().exp_(), (x + 1).t().add_(y[:2]), x),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("mode", ["plain", "no_grad", "recording"])
def test_tangents(name, mode, backend):
    def run(T):
        with T.autograd.forward_ad.dual_level(), T.no_grad() if mode == "no_grad" else contextlib.nullcontext():
            x, y = dual(T, 2, 3, grad=mode != "plain"), dual(T, 3, seed=1, grad=mode != "plain")
            return unpacked(T, PROGRAMS[name](T, x, y))

    agree(run)


def test_a_tensor_times_itself_in_place():
    def run(T, square):
        return T.func.jvp(lambda x: square(x * 2), (draw(T, 3),), (draw(T, 3, seed=1),))

    assert_same(run(tl, lambda z: z.mul_(z)), run(torch, torch.square))  # PyTorch's own mul_ gets this wrong


def test_a_dual_shares_memory_and_its_tangent_ends_with_the_level():
    primal, tangent = tl.ones(2), tl.full((2,), 3.0)
    with forward_ad.dual_level():
        x = forward_ad.make_dual(primal, tangent).mul_(2)
        assert forward_ad.unpack_dual(primal).tangent is None
    assert (primal.tolist(), tangent.tolist()) == ([2, 2], [6, 6])
    assert forward_ad.unpack_dual(x).tangent is None
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(x * 2).tangent is None


def test_a_level_belongs_to_its_thread():
    tangents = []

    def other():
        with forward_ad.dual_level():
            tangents.append(forward_ad.unpack_dual(forward_ad.make_dual(tl.ones(()), tl.ones(())) * 3).tangent.item())

    with forward_ad.dual_level():
        (thread := threading.Thread(target=other)).start()
        thread.join()
    assert tangents == [3]


def test_backward_through_a_tangent_and_a_tangent_through_backward(backend):
    def run(T):
        with T.autograd.forward_ad.dual_level():
            x, w = dual(T, 2, 3, grad=True), draw(T, 3, seed=1, grad=True)
            y = (x @ w).exp().tanh().sum()
            of_tangent = T.autograd.grad(T.autograd.forward_ad.unpack_dual(y).tangent, w, retain_graph=True)
            return unpacked(T, T.autograd.grad(y, (x, w))), of_tangent[0].detach()

    agree(run)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda T, A, x: A.make_dual(x, x[0]),
        lambda T, A, x: A.make_dual(x.long(), x),
        lambda T, A, x: A.make_dual(x, x.long()),
        lambda T, A, x: A.make_dual(A.make_dual(x, x), x),
        lambda T, A, x: A.enter_dual_level(),
        lambda T, A, x: T.func.jvp(T.exp, x, x),
        lambda T, A, x: T.func.jvp(T.exp, (x,), (x[0],)),
        lambda T, A, x: T.func.jvp(T.exp, (x,), (x, x)),
        lambda T, A, x: T.func.jvp(lambda x: 1.0, (x,), (x,)),
        lambda T, A, x: T.func.jvp(T.ones_like, (x,), (x,), strict=True),
        lambda T, A, x: T.func.jacfwd(T.exp)(x * 1j),
    ],
)
def test_misuse_raises_as_in_pytorch(misuse):
    def run(T):
        with T.autograd.forward_ad.dual_level():
            misuse(T, T.autograd.forward_ad, draw(T, 2, 3))

    with pytest.raises(Exception) as expected:
        run(torch)
    with pytest.raises(expected.type):
        run(tl)


def curve(x, y):
    return (x @ y).tanh() * x.sum(1).exp()


FUNC = {
    "jvp": lambda f, x, y: f.jvp(curve, (x, y), (x.cos(), y * 2)),
    "aux": lambda f, x, y: f.jvp(lambda x: (curve(x, y), x * 2), (x,), (x,), has_aux=True),
    "an unused input": lambda f, x, y: f.jvp(lambda a, b: (a * 2, y * 2), (x, y), (x, y)),
    "one tensor twice": lambda f, x, y: f.jvp(lambda a, b: a * b.exp(), (y, y), (x[0], x[1])),
    "jvp of jvp": lambda f, x, y: f.jvp(lambda b: f.jvp(lambda a: curve(a, b) * b[0], (x,), (x * b,))[1], (y,), (y,)),
    "levels stay apart": lambda f, x, y: f.jvp(lambda a: a * f.jvp(lambda b: a + b, (y,), (y,))[1], (y,), (x[0],)),
    "jvp of grad": lambda f, x, y: f.jvp(f.grad(lambda y: curve(x, y).sum()), (y,), (x[0],)),
    "grad of jvp": lambda f, x, y: f.grad(lambda y: f.jvp(curve, (x, y), (x, y))[1].sum())(y),
    "jvp of vmap": lambda f, x, y: f.jvp(f.vmap(lambda a: (a * y).cumsum(0).sin()), (x,), (x.cos(),)),
    "vmap of jvp": lambda f, x, y: f.vmap(lambda v: f.jvp(lambda y: curve(x, y), (y,), (v,)))(x),
    "jacfwd": lambda f, x, y: f.jacfwd(curve, (0, 1))(x, y),
    "jacfwd with aux": lambda f, x, y: f.jacfwd(lambda y: (curve(x, y), y * 2), has_aux=True)(y),
    "jacfwd of writes": lambda f, x, y: f.jacfwd(lambda x, y: assigning(None, x, y), (0, 1))(x, y),
    "jacfwd of jacfwd": lambda f, x, y: f.jacfwd(f.jacfwd(curve, 1), 0)(x, y),
    "jacrev of jacfwd": lambda f, x, y: f.jacrev(f.jacfwd(curve, 1), 1)(x, y),
    "hessian": lambda f, x, y: f.hessian(lambda x, y: curve(x, y).prod(), (0, 1))(x, y),
}


@pytest.mark.parametrize("name", FUNC)
@pytest.mark.parametrize("records", [False, True])
def test_transforms(name, records, backend):
    def run(T):
        with T.set_grad_enabled(records):
            return FUNC[name](T.func, draw(T, 2, 3, grad=records), draw(T, 3, seed=1, grad=records))

    agree(run)


@pytest.mark.parametrize("name", MODELS)
def test_the_hessian_of_a_model_times_a_vector(name):
    def problem(T):
        model, x, labels = model_and_data(T, name)
        model[0].padding_idx = None  # its row has a tangent but no gradient, so the Hessian would not be symmetric
        names, params = zip(*[(key, p.detach()) for key, p in model.named_parameters()])

        def loss(*params):
            return T.nn.functional.cross_entropy(T.func.functional_call(model, dict(zip(names, params)), x), labels)

        return loss, params, tuple(p.cos() for p in params)

    loss, params, vector = problem(tl)
    got = tl.func.jvp(tl.func.grad(loss, tuple(range(len(params)))), params, vector)[1]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        assert_same(got, torch.autograd.functional.vhp(*problem(torch))[1])


def product(T, slope=1, **members):
    """``x * y``, and a second result with no gradient. Its tangent is right if ``slope`` is 1."""

    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)
        ctx.mark_non_differentiable(output[1])

    def jvp(ctx, of_x, of_y):
        x, y = ctx.saved_tensors
        return slope * of_x * y + x * of_y, None

    methods = {
        "forward": lambda x, y: (x * y, (x * y).sign()),
        "backward": lambda ctx, grad, _: (grad * ctx.saved_tensors[1], grad * ctx.saved_tensors[0]),
        "setup_context": setup_context,
        "jvp": jvp,
    } | members
    statics = {name: staticmethod(method) for name, method in methods.items() if method}
    return type("Product", (T.autograd.Function,), statics | {"generate_vmap_rule": True}).apply


def uses_of(T, function):
    x, y = draw(T, 2, 3), draw(T, 2, 3, seed=1)
    with T.autograd.forward_ad.dual_level():
        tangents = unpacked(T, function(dual(T, 2, 3, grad=True), y))
        with T.no_grad():
            tangents += unpacked(T, function(dual(T, 2, 3), dual(T, 2, 3, seed=1)))

    def first(x, y):
        return function(x, y)[0]

    rows = tl.vmap(first) if T is tl else first  # PyTorch's vmap fails on a tangent that is None
    return tangents, T.func.jacfwd(first, (0, 1))(x, y), T.func.jvp(rows, (x, y), (y, x))


def test_a_functions_own_jvp_is_used(backend):
    agree(lambda T: uses_of(T, product(T, slope=7)))


def test_a_function_with_no_jvp_has_its_backward_differentiated(backend):
    assert_same(uses_of(tl, product(tl, jvp=None)), uses_of(torch, product(torch)))


def test_a_backward_that_cannot_be_differentiated_is_an_error_and_no_zero():
    function = product(tl, jvp=None, backward=lambda ctx, grad, _: (grad.detach(), grad.detach()))
    with pytest.raises(NotImplementedError, match="needs a jvp method"):
        tl.func.jvp(function, (tl.ones(2), tl.ones(2)), (tl.ones(2), tl.ones(2)))


def test_a_function_that_works_in_place():
    def run(T):
        class Double(T.autograd.Function):
            forward = staticmethod(lambda ctx, x: ctx.mark_dirty(x) or x.mul_(2))
            jvp = staticmethod(lambda ctx, tangent: tangent.mul_(2))

        with T.autograd.forward_ad.dual_level():
            x = dual(T, 2, 3) * 1
            return unpacked(T, [Double.apply(x[0]), x])

    agree(run)


def reads_values(x):
    return x * (1 + 0 * x.sum().item())


CHECKS = {
    "right": ({}, {"check_forward_ad": True, "check_batched_grad": True, "check_batched_forward_grad": True}, True),
    "wrong jvp": ({"slope": 2}, {"check_forward_ad": True}, False),
    "wrong jvp, not asked": ({"slope": 2}, {}, True),
    "wrong backward": ({"backward": lambda ctx, grad, _: (grad, grad)}, {"check_forward_ad": True}, False),
    "wrong backward, not asked": (
        {"backward": lambda ctx, grad, _: (grad, grad)}, {"check_forward_ad": True, "check_backward_ad": False}, True
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize("T", [tl, torch])
def test_gradcheck(name, T):
    members, options, passes = CHECKS[name]
    function, inputs = product(T, **members), (draw(T, 2, grad=True), draw(T, 2, seed=1, grad=True))
    assert T.autograd.gradcheck(lambda *xs: function(*xs)[0], inputs, raise_exception=False, **options) is passes


def test_gradcheck_in_forward_mode_takes_complex_numbers_and_second_derivatives():
    z = (draw(tl, 2) + 1j * draw(tl, 2, seed=1)).requires_grad_()
    everything = {"check_forward_ad": True, "check_batched_grad": True, "check_batched_forward_grad": True}
    assert gradcheck(lambda z, n: (z.abs(), z.conj() * z.exp() * n, z.real > 0, tl.ones(1)), (z, 2), **everything)
    x, y = draw(tl, 2, grad=True), draw(tl, 2, seed=1, grad=True)
    assert gradgradcheck(lambda x, y: (x * y).sin(), (x, y), check_fwd_over_rev=True, check_rev_over_rev=False)
    wrong = product(tl, slope=2)
    function = product(tl, backward=lambda ctx, grad, _: [wrong(grad, x)[0] for x in ctx.saved_tensors[::-1]])
    assert gradgradcheck(function, (x, y))
    with pytest.raises(GradcheckError, match="forward mode"):
        gradgradcheck(function, (x, y), check_fwd_over_rev=True)


@pytest.mark.filterwarnings("ignore:vmap")
def test_gradcheck_notices_rules_that_cannot_be_batched():
    inputs = draw(tl, 2, grad=True), draw(tl, 2, seed=1, grad=True)
    function = product(
        tl,
        backward=lambda ctx, grad, _: [reads_values(grad) * x for x in ctx.saved_tensors[::-1]],
        jvp=lambda ctx, a, b: (reads_values(a * ctx.saved_tensors[1] + b * ctx.saved_tensors[0]), None),
    )
    assert gradcheck(lambda *xs: function(*xs)[0], inputs, check_forward_ad=True)
    for option in ("check_batched_grad", "check_batched_forward_grad"):
        with pytest.raises(GradcheckError, match="batch"):
            gradcheck(lambda *xs: function(*xs)[0], inputs, check_forward_ad=True, **{option: True})


@pytest.mark.parametrize(
    "options",
    [{"check_backward_ad": False}, {"check_batched_forward_grad": True},
     {"check_backward_ad": False, "check_forward_ad": True, "check_batched_grad": True}],
)  # fmt: skip
@pytest.mark.parametrize("T", [tl, torch])
def test_gradcheck_refuses_options_that_contradict_each_other(T, options):
    with pytest.raises(AssertionError):
        T.autograd.gradcheck(T.sin, draw(T, 2, grad=True), **options)
