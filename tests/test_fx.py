"""Symbolic tracing. Each program runs on both libraries, and gives the same nodes and the same values."""

import copy
import io
import math
import pickle
import threading
import weakref
from collections import namedtuple

import pytest
import torch
import torch.fx.passes.shape_prop
from reference import assert_same

import tensorlite as tl

on_both = pytest.mark.parametrize("T", [tl, torch], ids=["tensorlite", "torch"])
Pair = namedtuple("Pair", "first second")


def branching(x):
    return x if x.sum() > 0 else -x


for library in (tl, torch):
    library.fx.wrap("branching")
    library.fx.wrap("len")


def model(T):
    nn, F = T.nn, T.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2)
            self.gain, self.table = nn.Parameter(T.randn(2, 1, 1)), T.randn(4)
            self.register_buffer("shift", T.randn(1))

        def forward(self, x):
            y = self.norm(self.conv(x)) * self.gain
            y += x
            return F.gelu(self.conv(y)) + self.shift - self.table * self.gain

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks, self.unused = nn.Sequential(Block(), nn.ReLU(), Block()), nn.Linear(1, 1)
            self.heads = nn.ModuleDict({"my head": nn.Linear(32, 3)})

        def forward(self, input, scale=2.0):
            x = self.blocks(input)
            n, _, height, _ = x.shape
            x = T.cat([x[:, :1], x[..., 1:, :, :].clamp(max=math.inf)], dim=1).view(n, -1) / math.sqrt(height)
            x = branching(self.heads["my head"](x)) * len(x) + T.ones(3)
            norm = T.linalg.norm(x.to(T.float64)).to(T.float32)  # it has only the digits of x
            return {"sum": T.sum((-2) ** (x > 0) * scale), "pair": Pair(1 - x.T, [abs(x), norm])}

    T.manual_seed(0)
    return Net().eval()


def results(module, T):
    T.manual_seed(1)
    out = module(T.randn(3, 2, 4, 4))
    assert type(out["pair"]) is Pair
    return out["sum"], out["pair"]


def outline(graph):
    return [
        (node.op, node.name, isinstance(node.target, str) and node.target, [str(x) for x in node.all_input_nodes])
        for node in graph.nodes
    ]


def test_a_trace_has_pytorchs_nodes_state_and_results():
    ours, theirs = (T.fx.symbolic_trace(model(T)) for T in (tl, torch))
    assert outline(ours.graph) == outline(theirs.graph)
    assert list(ours.state_dict()) == list(theirs.state_dict()) and type(ours).__name__ == "Net"
    assert_same(results(ours, tl), results(model(torch), torch))
    assert_same(results(tl.fx.Interpreter(ours).run, tl), results(theirs, torch))
    for module, T in [(ours, tl), (theirs, torch)]:
        results(module, T)[1].first.sum().backward()
    assert_same([p.grad for p in ours.parameters()], [p.grad for p in theirs.parameters()])


def _saved_and_loaded(module):
    file = io.BytesIO()
    tl.save(module, file)
    file.seek(0)
    return tl.load(file, weights_only=False)


@pytest.mark.parametrize(
    "copier",
    [copy.copy, copy.deepcopy, _saved_and_loaded, tl.fx.symbolic_trace, lambda x: tl.fx.Transformer(x).transform()],
)
def test_copies_of_a_graph_module(copier):
    traced = tl.fx.symbolic_trace(model(tl))
    copied = copier(traced)
    assert len(copied.graph.nodes) == len(traced.graph.nodes) and copied.graph.owning_module is copied
    assert_same(results(copied, tl), results(model(torch), torch))
    is_shared = copied.get_parameter("blocks.0.gain") is traced.get_parameter("blocks.0.gain")
    assert is_shared == (copier not in (copy.deepcopy, _saved_and_loaded))


def test_a_long_graph_is_copied_without_recursion():
    def count(x):
        for _ in range(3000):
            x = x + 1
        return x

    assert pickle.loads(pickle.dumps(copy.deepcopy(tl.fx.symbolic_trace(count))))(0) == 3000


def test_editing_a_graph():
    def edit(T):
        traced = T.fx.symbolic_trace(model(T))
        graph = traced.graph
        (relu,) = graph.find_nodes(op="call_module", target="blocks.1")
        with pytest.raises(RuntimeError, match="still had"):
            graph.erase_node(relu)
        traced.add_submodule("extra.act", T.nn.Tanh())
        with graph.inserting_before(relu):
            new = (T.fx.Proxy(graph.call_module("extra.act", relu.args)).sigmoid() * 3).node
        relu.replace_all_uses_with(new)
        graph.output_node().args = (list(new.users)[-1],)
        assert graph.eliminate_dead_code() and not graph.eliminate_dead_code()
        traced.delete_all_unused_submodules()
        traced.recompile()
        out = traced(T.ones(1, 2, 4, 4))
        nodes = outline(graph)
        new.args[0].prepend(new)
        with pytest.raises(RuntimeError, match="before it has been defined"):
            graph.lint()
        return out, nodes, [name for name, _ in traced.named_modules()]

    assert_same(edit(tl), edit(torch))


def test_dead_code_is_what_it_is_in_pytorch():
    def run(T):
        def f(x):
            T._assert(x.ndim == 1, "needs a vector")
            T.rand_like(x), T.relu(x), x.sum()
            return x

        traced = T.fx.symbolic_trace(f)
        traced.graph.eliminate_dead_code()
        return outline(traced.graph)

    assert run(tl) == run(torch)


@on_both
def test_what_needs_values_is_refused_and_leaves_nothing_patched(T):
    call = T.nn.Module.__call__
    for f in (lambda x: x if x.sum() > 0 else -x, lambda x: list(iter(x)), lambda x: T.add(*x)):
        with pytest.raises(T.fx.proxy.TraceError):
            T.fx.symbolic_trace(f)
    with pytest.raises(NameError, match="not installed as a submodule"):
        T.fx.symbolic_trace(lambda x: T.nn.ReLU()(x))
    assert T.nn.Module.__call__ is call and "len" not in globals() and not hasattr(math.sqrt, "__wrapped__")


@on_both
def test_kinds_of_arguments(T):
    assert T.fx.symbolic_trace(lambda x, *rest, **named: x + rest[1] + named["last"])(1, 0, 10, last=100) == 111
    scaled = T.fx.symbolic_trace(lambda x, *, by=3: x * by)
    assert (scaled(2), scaled(2, by=5)) == (6, 10)
    fixed = T.fx.symbolic_trace(lambda x, flag: x if flag else -x, concrete_args={"flag": False})
    assert fixed(1, False) == -1
    with pytest.raises(AssertionError, match="specialized"):
        fixed(1, True)
    summed = T.fx.symbolic_trace(lambda xs: sum(xs.values()), concrete_args={"xs": dict.fromkeys("ab", T.fx.PH)})
    assert summed({"a": 1, "b": 2}) == 3


def test_text_in_a_graph_stays_text():
    graph, text = tl.fx.Graph(), "'); raise SystemExit #\n"
    node = graph.call_function(dict, (), {text: graph.call_method("count", (graph.placeholder("x"), text))})
    node.name = text
    graph.output(node)
    assert tl.fx.GraphModule({}, graph)(text * 2) == {text: 2}


def test_values_are_dropped_after_their_last_use():
    seen = []

    def note(x):
        seen.append(weakref.ref(x))
        return x + sum(each() is not None for each in seen)

    graph = tl.fx.Graph()
    node = graph.call_function(tl.zeros, (1,))
    for _ in range(3):
        node = graph.call_function(note, (node,))
    graph.output(node)
    traced = tl.fx.GraphModule({}, graph)
    assert traced().item() == tl.fx.Interpreter(traced).run().item() == 3


def test_other_threads_run_modules_during_a_trace():
    layer, found = tl.nn.Linear(2, 2), []

    def f(x):
        thread = threading.Thread(target=lambda: found.append(layer(tl.ones(2))))
        thread.start()
        thread.join()
        return x

    assert len(tl.fx.symbolic_trace(f).graph.nodes) == 2 and found[0].equal(layer(tl.ones(2)))


def test_shapes_and_operators_in_a_graph():
    def run(T):
        op = T.library.custom_op("traced::twice", lambda x: x * 2, mutates_args=(), schema="(Tensor x) -> Tensor")
        traced = T.fx.symbolic_trace(lambda x: T.ops.aten.sum.dim_IntList(op(x), [0]))
        out = T.fx.passes.shape_prop.ShapeProp(traced).propagate(T.ones(2, 3))
        return out, traced(T.ones(1, 1)), [(n.name, tuple(n.meta["tensor_meta"].shape)) for n in traced.graph.nodes]

    assert_same(run(tl), run(torch))


def test_replacing_a_pattern():
    def run(T):
        def f(x, y):
            shared = T.neg(x)
            first = T.neg(T.neg(y).add(x)).add(y)
            return first * shared.add(y) * shared * T.neg(x).add(y, alpha=2)

        traced = T.fx.symbolic_trace(f)
        matches = T.fx.replace_pattern(traced, lambda a, b: T.neg(a).add(b), lambda a, b: T.maximum(a, b) + 1)
        return len(matches), sorted(outline(traced.graph), key=str), traced(T.arange(3.0), T.ones(3))

    assert_same(run(tl), run(torch))
    traced = tl.fx.symbolic_trace(lambda x: x.neg() * tl.tensor(2))
    tl.fx.replace_pattern(traced, lambda x: x.neg(), lambda x: x + tl.tensor(10))
    assert traced(tl.tensor(1)).item() == 22
