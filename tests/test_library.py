"""``library`` and ``ops``. Each program runs on both libraries."""

import itertools
import pickle
from collections.abc import Sequence

import numpy as np
import pytest
import torch
from reference import assert_same
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

import tensorlite as tl

_numbers = itertools.count()
on_both = pytest.mark.parametrize("T", [tl, torch], ids=["tensorlite", "torch"])


@pytest.fixture
def ns():
    return f"space{next(_numbers)}"


def numpy_sine(T, ns):
    @T.library.custom_op(f"{ns}::sine", mutates_args=())
    def sine(x: T.Tensor, scale: float = 2.0, *, shift: int = 0) -> T.Tensor:
        assert type(scale) is float
        return T.from_numpy(scale * np.sin(x.numpy(force=True) + shift))

    return sine


def test_a_custom_op_has_its_registered_gradient_to_any_order(ns):
    def run(T):
        sine = numpy_sine(T, ns)

        def setup_context(ctx, inputs, keyword_only_inputs, output):
            ctx.save_for_backward(inputs[0])
            ctx.scale, ctx.shift = inputs[1], keyword_only_inputs["shift"]

        def backward(ctx, grad):
            assert ctx.needs_input_grad[0] is True
            return grad * ctx.scale * (ctx.saved_tensors[0] + ctx.shift).cos(), None

        sine.register_autograd(backward, setup_context=setup_context)
        x = T.linspace(0, 2, 5, requires_grad=True)
        y = getattr(T.ops, ns).sine(x, 3, shift=1) + sine(x=x) + getattr(T.ops, ns).sine.default(x)
        (first,) = T.autograd.grad(y.sum(), x, create_graph=True)
        return y, first, T.autograd.grad(first.sum(), x), str(sine._opoverload)

    assert_same(run(tl), run(torch))


def test_lists_of_tensors_are_differentiated(ns):
    def run(T):
        @T.library.custom_op(f"{ns}::scale", mutates_args=())
        def scale(xs: Sequence[T.Tensor], by: list[float], extra: T.Tensor | None) -> list[T.Tensor]:
            return [x * factor for x, factor in zip(xs, by)]

        def backward(ctx, grads):
            needs.append(ctx.needs_input_grad[0])
            return [grad * 7 for grad in grads], None, None

        needs, xs = [], (T.ones(2), T.ones(3, requires_grad=True))
        T.library.register_autograd(f"{ns}::scale", backward)
        ys = scale(xs, (2, 3), None)
        ys[1].sum().backward()
        return ys, type(ys) is list, xs[1].grad, needs

    assert_same(run(tl), run(torch))


@on_both
def test_a_custom_op_refuses_what_it_was_not_told(T, ns):
    sine = numpy_sine(T, ns)
    y = sine(T.ones(2, requires_grad=True))
    with pytest.raises(RuntimeError, match="no autograd formula"):
        y.sum().backward()
    with pytest.raises(RuntimeError, match="fake"):
        sine(T.ones(2, device="meta"))
    sine.register_fake(lambda x, scale=2.0, *, shift=0: x.new_empty(7))
    assert sine(T.ones(2, device="meta")).shape == (7,)
    for args, kwargs in [((), {}), ((1,), {}), ((y, "a"), {}), ((y, 1, 2), {}), ((y,), {"other": 1})]:
        with pytest.raises(RuntimeError):
            sine(*args, **kwargs)
    view = T.library.custom_op(f"{ns}::view", lambda x: x[:1], mutates_args=(), schema="(Tensor x) -> Tensor")
    with pytest.raises(RuntimeError, match="alias"):
        view(T.ones(2))
    with pytest.raises(ValueError, match="annotation"):
        T.library.custom_op(f"{ns}::bare", lambda x: x, mutates_args=())
    assert not hasattr(getattr(T.ops, ns), "absent") and not hasattr(getattr(T.ops, ns).sine, "absent")


@on_both
def test_a_write_through_numpy_is_noticed_by_backward(T, ns):
    @T.library.custom_op(f"{ns}::double_", mutates_args=["x"])
    def double_(x: T.Tensor) -> None:
        x.numpy()[...] *= 2

    x = T.ones(2)
    y = T.ones(2, requires_grad=True) * x
    assert double_(x) is None and x.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=r"in-?place"):
        y.sum().backward()
    with pytest.raises(RuntimeError, match="non-functional"):
        double_.register_autograd(lambda ctx: None)


@on_both
def test_a_custom_op_can_be_defined_again(T, ns):
    numpy_sine(T, ns)
    again = T.library.custom_op(f"{ns}::sine", lambda x: x + 1, mutates_args=(), schema="(Tensor x) -> Tensor")
    assert again(T.ones(1)).item() == 2


def test_schemas_are_inferred_as_in_pytorch():
    def run(T):
        def f(
            a: T.Tensor, b: list[T.Tensor], c: T.Tensor | None, d: Sequence[int] | None = None, e: str = "x", *,
            f: T.dtype = T.float64, g: bool = True, h: float = 1e-3, i: int | float | bool = 2,
        ) -> tuple[T.Tensor, int]: ...  # fmt: skip

        return [T.library.infer_schema(f, mutates_args=each, op_name="f") for each in ((), ["b", "c"], "unknown")]

    assert run(tl) == run(torch)


def test_libraries_overloads_and_keys(ns):
    def run(T):
        with T.library._scoped_library(ns, "DEF") as library:
            library.define("f(Tensor x, int[2] size=1, str how='a,b') -> (Tensor, int[], str)")
            library.define("f.number(float x) -> float")
            library.impl("f", lambda x, size=[1, 1], how="a,b": (x * x, size, how))
            T.library.impl(library, "f.number", "CompositeExplicitAutograd")(lambda x: x / 2)
            T.library.define(f"{ns}::g", "(Tensor x) -> Tensor", lib=library)
            T.library.impl(f"{ns}::g", "cuda", lambda x: x, lib=library)
            space, x = getattr(T.ops, ns), T.full((2,), 3.0, requires_grad=True)
            with pytest.raises(NotImplementedError, match="CPU"):
                space.g(x)
            with pytest.raises(RuntimeError, match="multiple times"):
                library.define("g(Tensor x) -> Tensor")
            results = space.f(x), space.f(x, 4, how="c"), space.f(3), space.f.overloads()
            results[0][0].sum().backward()
        return results, x.grad, hasattr(space, "f")

    assert_same(run(tl), run(torch))


def test_vmap_and_autocast_rules(ns):
    def run(T):
        sine = numpy_sine(T, ns)
        sine.register_vmap(lambda info, in_dims, x, *args, **kwargs: (sine(x, *args, **kwargs), in_dims[0]))
        product = T.library.custom_op(f"{ns}::mm", lambda x: x @ x, mutates_args=(), schema="(Tensor x) -> Tensor")
        x = T.arange(9.0).view(3, 3)
        with T.autocast("cpu"):
            before = product(x)
            T.library.register_autocast(f"{ns}::mm", "cpu", T.float32)
            after = product(x.bfloat16())
        return T.vmap(sine, 1)(x), before, after

    assert_same(run(tl), run(torch))


def test_compiled_extensions_are_refused():
    with pytest.raises(OSError, match="tensorlite"):
        tl.ops.load_library("other/_C.so")
    with pytest.raises(NotImplementedError, match="aten::add"):
        tl.library.Library("aten", "IMPL").impl("add.Tensor", print, "CPU")


def _many_ops():
    F, x, rows = torch.nn.functional, torch.linspace(-2, 3, 24).view(2, 3, 4), torch.tensor([2, 0])
    y = F.linear(x, x[0], x[1, :, 0])[:, 1:, ::2].permute(2, 0, 1).contiguous().softmax(-1).log_softmax(0)
    F.pad(F.gelu(y, approximate="tanh"), (1, 2), value=3).to(torch.float64).sum((0, 1), keepdim=True)
    x[:, rows].max(1), x.var(1, correction=0), x.sort(dim=1, stable=True), x.div(2, rounding_mode="floor"), 1 - x
    x.split(2, 2), x.split([1, 2], 1), x.unbind(1), x.topk(2), x.mean(-1), x.any(0), x.cumsum(1), x[0].t(), x**2, 2**x
    torch.where(x > 0, x, -x), torch.cat([x, x], 1), torch.stack([x, x]), x.masked_fill(x < 0, 1), x[0, 0, 0].item()
    (
        torch.arange(2, 9, 3),
        torch.full((2,), 1.5),
        torch.zeros_like(x),
        x.new_ones(2),
        x.clamp(0),
        x.clone().add_(x, alpha=2),
    )
    F.embedding(rows, x[0], 0), F.conv1d(x, x[:, :, :2], padding=1), F.leaky_relu(x, 0.2), F.avg_pool2d(x, 2), x.flip(0)
    x.gather(1, rows.view(1, 2, 1)), x.scatter(1, rows.view(1, 2, 1), 2.0), x.expand(2, -1, -1, -1), x.squeeze((0, 1))
    torch.linalg.vector_norm(x, 1, 2), torch.special.i0e(x), x.repeat(1, 2, 1), x.index_select(1, rows), x.amax((0, 2))


def test_aten_ops_whose_arguments_differ_from_the_functions():
    def results(T):
        aten, x = T.ops.aten, T.arange(48.0).view(4, 12).sin()
        y, labels, image, runs = x.cos(), T.tensor([1, 0, 3, 3]), x.view(1, 2, 4, 6), T.tensor([1, 1, 2, 1])
        return [
            aten.mse_loss(x, y), aten.l1_loss(x, y, 0), aten.huber_loss(x, y, 2, 0.5),
            aten.smooth_l1_loss(x, y, beta=2), aten.soft_margin_loss(x, y),
            aten.binary_cross_entropy(y, y / 2, y, 2), aten.nll_loss(x, labels, None, 1, 3),
            aten.multi_margin_loss(x, labels, 2, 0.5), aten.elu(x, 2, 3, 0.5), aten.norm(x), aten.norm(x, 1, [1], True),
            aten.tensordot(x, y, [1], [1]), aten.native_channel_shuffle(image, 2), aten.to_sparse(x).values(),
            *aten.adaptive_max_pool2d(image, [2, 2]), *aten.max_pool2d_with_indices(image, [2, 2]),
            aten.stft(x, 4, 2, 4, T.ones(4), True, True, True), aten.stft(x, 4, 2, 4, T.ones(4), return_complex=True),
            aten.stft(x, 4, 2, 4, T.ones(4), True, "constant", False, True, True),
            *aten.unique_consecutive(runs), *aten.unique_consecutive(runs, False, True),
            *aten.unique_consecutive(runs, dim=0), aten.elu_(x.clone(), 2), aten.rrelu(x, 0.2, 0.4),
            aten.rrelu_(x.clone()), aten.max_unpool2d(*aten.max_pool2d_with_indices(image, [2, 2]), [4, 6]),
            aten.max_unpool3d(*aten.max_pool3d_with_indices(image, [1, 2, 2]), [2, 4, 6], [1, 2, 2], [0, 0, 0]),
            *aten.fractional_max_pool2d(image, [2, 2], [2, 3], y[:2, :2].reshape(1, 2, 2) * 0.9),
        ]  # fmt: skip

    assert_same(results(tl), results(torch))


@pytest.mark.parametrize("padding", [None, 2, -1])
@pytest.mark.parametrize("offsets, has_last", [([0, 2, 2, 5], False), ([0, 2, 2, 6], True)])
@pytest.mark.parametrize("mode", range(3))
def test_aten_embedding_bag(mode, offsets, has_last, padding):
    def results(T):
        weight, indices = T.arange(15.0).view(5, 3).sin(), T.tensor([1, 2, 4, 0, 2, 3])
        arguments = weight, indices, T.tensor(offsets), False, mode, False, None, has_last, padding
        found = T.ops.aten.embedding_bag.padding_idx(*arguments)
        return found if mode else found[0]  # for sums, PyTorch leaves the other results unfilled

    assert_same(results(tl), results(torch))


def test_aten_ops_on_the_parts_of_a_sparse_tensor():
    def results(T):
        aten, x = T.ops.aten, T.sparse_coo_tensor([[0, 2]], [1.0, 2.0], (3,), check_invariants=True)
        return aten._indices(x), aten._values(x), aten._nnz(x), aten._coalesced_(x, True).is_coalesced()

    assert_same(results(tl), results(torch))


def test_aten_ops_take_the_calls_that_pytorch_makes():
    def ours(value):
        if isinstance(value, torch.Tensor):
            return tl.tensor(value.numpy())
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return getattr(tl, str(value).removeprefix("torch."))
        return str(value) if isinstance(value, torch.device) else value

    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args, kwargs=None):
            our_args, our_kwargs = tree_map(ours, (args, kwargs or {}))
            result = op(*args, **kwargs or {})
            calls.append((op.__name__, our_args, our_kwargs, tree_map_only(torch.Tensor, torch.clone, result)))
            return result

    with Recorder():
        _many_ops()
    assert len({name for name, *_ in calls}) > 45
    for name, args, kwargs, result in calls:
        packet, overload = name.split(".")
        op = getattr(getattr(tl.ops.aten, packet), overload)
        assert str(op) == f"aten.{name}" and isinstance(op, tl._ops.OpOverload)
        assert_same(op(*args, **kwargs), result)


@on_both
def test_jit_isinstance_looks_at_items(T):
    x = T.ones(1)
    assert T.jit.isinstance([x], list[T.Tensor]) and T.jit.isinstance({"a": (1, x)}, dict[str, tuple[int, T.Tensor]])
    assert not T.jit.isinstance([x, 1], list[T.Tensor]) and not T.jit.isinstance((1,), tuple[int, int])


def test_a_subclass_takes_over_an_operator(ns):
    def run(T):
        class Watched(T.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                seen.append(str(func))
                return super().__torch_function__(func, types, args, kwargs)

        seen, x = [], T.ones(2).as_subclass(Watched)
        T.library.define(f"{ns}::twice", "(Tensor x) -> Tensor")
        T.library.impl(f"{ns}::twice", "default", lambda x: x * 2)
        results = getattr(T.ops, ns).twice(x), T.ops.aten.neg.default(x)
        return [type(y) is Watched for y in results], seen.copy(), [y.tolist() for y in results]

    assert run(tl) == run(torch)
    assert pickle.loads(pickle.dumps(tl.ops.aten.add.Tensor)) is tl.ops.aten.add.Tensor


@on_both
def test_operators_go_with_their_library(T, ns):
    def run(factor):
        library = T.library.Library(ns, "FRAGMENT")
        library.impl(library.define("scale(Tensor x) -> Tensor"), lambda x: x * factor, "CPU")
        return getattr(T.ops, ns).scale(T.ones(())).item()

    assert [run(2), run(3)] == [2, 3]


def test_a_rule_goes_with_the_library_that_gave_it(ns):
    sine, x = numpy_sine(tl, ns), tl.ones(2, requires_grad=True)
    sine.register_autograd(lambda ctx, grad: (2 * grad, None))
    with tl.library._scoped_library(ns, "FRAGMENT") as lib:
        tl.library.register_autograd(f"{ns}::sine", lambda ctx, grad: (3 * grad, None), lib=lib)
        assert tl.autograd.grad(sine(x).sum(), x)[0].tolist() == [3, 3]
    assert tl.autograd.grad(sine(x).sum(), x)[0].tolist() == [2, 2]
