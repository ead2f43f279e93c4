"""Subclasses of Tensor, other objects and modes take calls over as they do in PyTorch."""

import copy
import importlib
import pickle
import threading

import numpy as np
import pytest
import torch
from reference import assert_same
from test_ops import flat, inputs, rows

import tensorlite as tl
from tensorlite._core import overriding
from tensorlite._core.interception import CALL_HOOKS


def both(run):
    assert run(tl) == run(torch)


def logging_class(T, log):
    class Logged(T.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            log.append(func.__name__.removeprefix("linalg_").removeprefix("fft_"))
            return super().__torch_function__(func, types, args, kwargs)

    return Logged


def classes(value):
    return [classes(each) for each in value] if isinstance(value, list | tuple) else type(value).__name__


OPERATORS = [
    form.format(op)
    for op in "+ - * / // % ** & | ^ << >>".split()
    for form in ("s {} p", "p {} s", "2 {} s", "s.__class__.clone(s) {} 2")
] + [f"s {op} p" for op in "@ == != < <= > >=".split()]
CALLS = """
    -s; +s; abs(s); ~s; reversed(s); len(s); 1 in s; s[0]; p[s]; p[0, s]; s.T; s.data; s.size(0); s.numel(); s.ndim
    s.grad; s._base; s.requires_grad; s.is_cuda; s.new_zeros(2); s.new_tensor([1]); p.new_tensor(s); p.to(s); s.max(0)
    s.split(1); s.tolist(); s.float().requires_grad_(); T.cat([p, s]); T.stack(tensors=(s, p)); T.add(p, other=s)
    T.add(p, p, out=s); T.zeros_like(s); T.tensor(s); T.as_tensor(s); T.as_tensor(s, dtype=T.float32); T.is_tensor(s)
    T.Tensor(s); T.Tensor.add(s, 1); T.nn.functional.linear(p.float(), s.float()); T.nn.functional.relu(s)
    T.linalg.det(s.float()); T.fft.fft(s); T.einsum('ij,jk', p, s); T.where(p > 0, 1, s); T.nn.Parameter(s, False)
"""


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("call", OPERATORS + [each.strip() for each in CALLS.strip().replace("\n", ";").split(";")])
def test_a_subclass_sees_each_call_once_and_keeps_its_class(call):
    def run(T):
        log, p = [], T.tensor([[1, 1], [1, 1]])
        scope = {"T": T, "p": p, "s": p.clone()}
        for _ in range(5):  # what is learnt from plain tensors must not serve the subclass
            eval(call, scope)
        scope["s"] = p.clone().as_subclass(logging_class(T, log))
        results = [classes(eval(call, scope)) for _ in range(5)]
        return results, log

    both(run)


def test_in_place_operators_and_setters_are_offered():
    def run(T):
        log = []
        s = T.ones(2).as_subclass(logging_class(T, log))
        s += 1
        s /= 4
        s[0] = 3
        s.requires_grad = True
        s.data = T.ones(2)
        return list(log), classes(list(s)), s.tolist()

    both(run)


def test_subclasses_are_asked_before_their_bases_and_strangers_do_not_mix():
    def run(T):
        base, other = (type(name, (T.Tensor,), {}) for name in ("Base", "Other"))
        a, b, c = (T.ones(1).as_subclass(cls) for cls in (base, type("Derived", (base,), {}), other))
        with pytest.raises(TypeError):
            T.add(a, c)
        return classes([T.add(a, b), b * a, T.cat([a, b, a])])

    both(run)


@pytest.mark.parametrize(
    "call",
    "T.add(p, o); T.numel(o); T.cat([p, o]); T.matmul(o, p); p @ o; p + o; p[o]; p.mul(o); T.linalg.solve(o, p); "
    "T.nn.functional.conv2d(p, weight=o); T.sum(o, dim=0); T.is_tensor(o); p.view(2, o); T.autograd.grad(o, p)".split(
        "; "
    ),
)
def test_an_object_that_is_no_tensor_takes_calls_over(call):
    def run(T):
        class Wrapper:
            inner = T.ones(2, 2)

            def __getattr__(self, name):  # so that an op which did not ask would seem to work
                return getattr(self.inner, name)

            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                return func.__name__.removeprefix("linalg_"), cls in types

        scope = {"T": T, "p": T.ones(2, 2), "o": Wrapper()}
        return [eval(call, scope) for _ in range(5)]

    both(run)


def test_an_operator_that_is_declined_goes_to_the_reflected_one():
    class Lazy:
        __torch_function__ = classmethod(lambda *args: NotImplemented)

        def __rmatmul__(self, other):
            return "reflected"

    assert tl.ones(1) @ Lazy() == torch.ones(1) @ Lazy() == "reflected"


@rows(lambda case: case.samples)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_op_gives_a_subclass_or_a_mode_its_usual_values_and_gradients(case):
    def run(T, convert):
        T.manual_seed(0)
        leaves = [x.requires_grad_(x.is_floating_point()) for x in inputs(T, case, case.samples[0], case.dtypes[0])]
        results = flat(case.call(T, *map(convert, leaves)))
        if T is torch:  # it tells the classes, and test_ops.py compares with its values
            return classes(results), None
        values = [x.as_subclass(T.Tensor) for x in results if isinstance(x, T.Tensor)]
        for x in values:
            if x.requires_grad:
                x.sum().abs().backward(retain_graph=True)
        return classes(results), [None if x is None else x.tolist() for x in values + [x.grad for x in leaves]]

    def as_subclass(T):
        cls = type("Sub", (T.Tensor,), {})
        return run(T, lambda x: x.as_subclass(cls))

    with tl.backend("numpy"):
        (got_classes, got), (_, wanted) = as_subclass(tl), run(tl, lambda x: x)
        with tl.overrides.BaseTorchFunctionMode():
            _, in_a_mode = run(tl, lambda x: x)
    assert str(got) == str(in_a_mode) == str(wanted)  # as text, so that NaN equals NaN
    assert got_classes == as_subclass(torch)[0]


def test_layers_keep_a_subclass():
    def run(T):
        x = T.ones(2, 4, 4).as_subclass(type("Sub", (T.Tensor,), {}))
        layers = T.nn.GRU(4, 2), T.nn.Conv1d(4, 2, 1), T.nn.BatchNorm1d(4), T.nn.TransformerEncoderLayer(4, 2, 8)
        return classes([layer(x) for layer in layers])

    both(run)


def test_a_subclass_takes_arrays_as_operands():
    both(lambda T: (T.ones(2).as_subclass(type("Sub", (T.Tensor,), {})) + np.ones(2)).tolist())


def test_modes_nest_and_come_before_subclasses_and_autocast():
    def run(T):
        log = []

        class Logging(importlib.import_module(T.__name__ + ".overrides").TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                log.append((self.label, func.__name__))
                return func(*args, **kwargs or {})

        outer, inner, p = Logging(), Logging(), T.ones(2, 2)
        outer.label, inner.label = "outer", "inner"
        with outer, inner, T.autocast("cpu"):
            for _ in range(5):
                made = [T.tensor([1.0]), p @ p, -p, p.T, T.nn.functional.layer_norm(p, (2,)), T.is_tensor(p)]
            thread = threading.Thread(target=p.exp)
            thread.start()
            thread.join()
        p.exp()
        return log, made[1].element_size()

    hooks = list(CALL_HOOKS)
    both(run)
    assert hooks == CALL_HOOKS


def test_functions_of_users_can_be_taken_over():
    def run(T):
        log, overrides = [], T.overrides

        @overrides.wrap_torch_function(lambda x: (x,))
        def double(x):
            return x + x

        s = T.ones(1).as_subclass(logging_class(T, log))
        facts = [overrides.has_torch_function((x,)) for x in (s, T.ones(1), T.nn.Parameter(T.ones(1)), 1)]
        functions = T.add, T.Tensor.add, T.nn.functional.gelu, T.Tensor.T.__get__, T.linalg.solve
        names = [(overrides.resolve_name(f), overrides.is_tensor_method_or_property(f)) for f in functions]
        return classes(double(s)), log, facts, names, T.add in overrides.get_overridable_functions()[T]

    both(run)


def test_overrides_can_be_switched_off():
    s = tl.ones(1).as_subclass(logging_class(tl, log := []))
    with overriding.DisableTorchFunctionSubclass():
        assert type(s + 1) is type(s.data) is tl.Tensor and s.size() == (1,)
    assert not log and type(s + 1) is type(s)


def test_gradients_flow_through_a_subclass_which_does_not_see_the_backward_pass():
    def run(T):
        class Square(T.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(ctx, grad):
                return 2 * grad * ctx.saved_tensors[0]

        log, w = [], T.tensor([1.0, 2.0], requires_grad=True)
        s = (w * 3).as_subclass(logging_class(T, log))
        squared = Square.apply(s)
        loss = (s * w * squared).sum().as_subclass(T.Tensor)
        log.clear()
        loss.backward()
        return w.grad.tolist(), classes([squared, w.grad]), log

    both(run)


class Signal(tl.Tensor):
    def __new__(cls, samples, rate):
        made = tl.Tensor._make_subclass(cls, tl.tensor(samples) * 2)
        made.rate = rate
        return made

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        assert args[0].rate  # so a copy must have its attributes before any call
        return super().__torch_function__(func, types, args, kwargs)


@pytest.mark.parametrize("twin", [lambda x: x, copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_what_a_subclass_makes_in_new_is_kept(twin):
    x = twin(Signal([1.0, 2.0], 8000))
    assert (type(x), x.tolist(), x.rate, repr(x)) == (Signal, [2, 4], 8000, "Signal([2., 4.])")


def test_a_subclass_may_give_its_data_to_init():
    class Tagged(tl.Tensor):
        def __init__(self, tag, data):
            super().__init__(data)
            self.tag = tag

    assert Tagged("a", [1.0]).tolist() == Tagged(3, [1.0]).tolist() == [1]


def test_a_property_of_a_later_base_is_not_hidden():
    class Packed(tl.Tensor):
        shape = "own"

    class Both(type("First", (tl.Tensor,), {}), Packed):
        pass

    assert tl.ones(1).as_subclass(Both).shape == "own"


def test_a_parameter_of_a_subclass_trains():
    def run(T):
        layer = T.nn.Linear(2, 1, bias=False)
        layer.weight = T.nn.Parameter(T.ones(1, 2).as_subclass(type("Sub", (T.Tensor,), {})))
        layer.kept = T.nn.Buffer(layer.weight.detach().clone())
        optimizer = T.optim.Adam(layer.parameters(), 0.1)
        layer(T.tensor([1.0, -2.0])).sum().backward()
        optimizer.step()
        assert list(layer.state_dict()) == ["weight", "kept"] and type(layer.weight).__name__ == "Sub"
        return layer.weight.as_subclass(T.Tensor)

    assert_same(run(tl), run(torch))


class Dispatching(tl.Tensor):
    __torch_function__ = overriding._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError


@pytest.mark.parametrize(
    "make",
    [
        lambda: tl.Tensor._make_wrapper_subclass(Dispatching, (2, 3), dtype=tl.float32),
        lambda: tl.Tensor._make_subclass(Dispatching, tl.ones(2, 3)),
        lambda: tl.ones(2, 3).as_subclass(Dispatching),
        lambda: Dispatching(2, 3),
    ],
)
@pytest.mark.parametrize(
    "use",
    ["x + 1", "x[0]", "x.t()", "x.tolist()", "x.numpy()", "x.add_(1)", "p.copy_(x)", "x.detach() * p", "x.zero_()"],
)
def test_a_tensor_that_needs_torch_dispatch_has_a_description_and_refuses_ops(make, use):
    x = make()
    assert (type(x), x.shape, x.dtype, x.device) == (Dispatching, (2, 3), tl.float32, tl.device("cpu"))
    with pytest.raises(NotImplementedError, match="Dispatching computes in __torch_dispatch__"):
        eval(use, {"x": x, "p": tl.ones(2, 3)})
