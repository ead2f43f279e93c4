"""``utils._pytree`` against PyTorch's, and the library's own uses of the same walker."""

import dataclasses
import enum
import os
import pickle
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from types import MappingProxyType

import pytest
import torch
from torch.utils import _pytree as theirs

import tensorlite as tl
from tensorlite._core.nested import leaves, mapped, tensors_in
from tensorlite.utils import _pytree as ours

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
Point = namedtuple("Point", "x y")


class Colour(enum.Enum):
    RED = 1


class Row(list):
    pass


@dataclasses.dataclass
class Pair:
    first: object
    second: object = None


@dataclasses.dataclass(frozen=True)
class Setting:
    name: str


class Box:
    def __init__(self, item):
        self.item = item

    def __eq__(self, other):
        return self.item == other.item


@pytest.fixture(autouse=True)
def _registered():
    for P in (ours, theirs):
        P.register_dataclass(Pair, serialized_type_name="Pair")
        P.register_constant(Setting)
        P.register_pytree_node(Box, lambda box: ([box.item], None), lambda items, _: Box(*items))
        P._register_namedtuple(Point, serialized_type_name="Point")
    yield
    for P in (ours, theirs):
        for cls in (Pair, Setting, Box, Point):
            P.SERIALIZED_TYPE_TO_PYTHON_TYPE.setdefault(P.NO_SERIALIZED_TYPE_NAME_FOUND)
            P._deregister_pytree_node(cls)


TREES = [
    1, None, (), [[], {}], {"b": 1, "a": (2, [3, None])}, Point(1, [2, 3]), OrderedDict(z=1, y=deque([2, 3], 5)),
    defaultdict(list, k=[1]), [Row([1, 2]), UserDict(a=1), "text", {1}], Pair([1, 2]), {Colour.RED: Pair(1, 2)},
    [Setting("a"), 1], (Box([1, 2]),), {frozenset(): 1},
]  # fmt: skip


def outcome(call, P):
    try:
        return call(P)
    except (ValueError, TypeError, NotImplementedError) as error:
        return type(error)


def same(call):
    got, wanted = outcome(call, ours), outcome(call, theirs)
    assert got == wanted and type(got) is type(wanted)


@pytest.mark.parametrize("is_leaf", [None, lambda x: isinstance(x, list)])
@pytest.mark.parametrize("tree", TREES, ids=lambda tree: type(tree).__name__)
def test_every_function_of_one_tree(tree, is_leaf):
    def spec(P):
        return P.tree_structure(tree, is_leaf)

    same(lambda P: (P.tree_flatten(tree, is_leaf)[0], P.tree_leaves(tree, is_leaf), P.tree_is_leaf(tree, is_leaf)))
    same(lambda P: (repr(spec(P)), spec(P).num_nodes, spec(P).num_leaves, spec(P).num_children, spec(P).is_leaf()))
    same(lambda P: (P._get_node_type(tree), isinstance(spec(P), P.LeafSpec), P.arg_tree_leaves(tree, a=tree)))
    same(lambda P: P.tree_map(repr, tree, is_leaf=is_leaf))
    same(lambda P: P.tree_map_only(int | str, lambda x: x * 2, tree, is_leaf))
    same(lambda P: [f(int, lambda x: x > 1, tree, is_leaf) for f in (P.tree_all_only, P.tree_any_only)])
    same(lambda P: P.tree_map_with_path(lambda k, x: (repr(k), P.keystr(k), P.key_get(tree, k)), tree, is_leaf=is_leaf))
    same(lambda P: P.treespec_dumps(spec(P)))
    same(lambda P: P.treespec_loads(theirs.treespec_dumps(spec(theirs))) == spec(P))
    same(lambda P: P.tree_unflatten([0] * (spec(P).num_leaves + 1), spec(P)))
    assert ours.tree_unflatten(*ours.tree_flatten(tree, is_leaf)) == tree
    assert {pickle.loads(pickle.dumps(spec(ours)))} == {spec(ours)}


def test_trees_side_by_side():
    more = [{"a": [2], "b": 1}, OrderedDict(a=0, b=0), (1, 2), Point(0, 0), Pair(0), deque([1]), deque([2], 3), [0, 0]]
    for a in TREES + more:
        for b in TREES + more:
            same(lambda P: P.tree_map(lambda x, y: [x, y], a, b))  # noqa: B023
            same(lambda P: P._broadcast_to_and_flatten(a, P.tree_structure(b)))  # noqa: B023
            same(lambda P: P.tree_structure(a) == P.tree_structure(b))  # noqa: B023


def test_names_and_refusals():
    assert not [name for name in theirs.__all__ if not hasattr(ours, name)]
    same(lambda P: P.register_pytree_node(Box, None, None))
    same(lambda P: P.register_constant(Row))
    same(lambda P: P.register_dataclass(Row))
    same(lambda P: P.tree_unflatten([1], None))
    same(lambda P: P.treespec_dumps(P.treespec_leaf(), 2))
    same(lambda P: P.treespec_pprint(P.treespec_dict(a=P.treespec_tuple([P.LeafSpec()]))))
    for value in (Point, Point(1, 2), (), os.stat("."), os.stat_result):
        same(lambda P: (P.is_namedtuple(value), P.is_structseq(value), P.is_structseq_instance(value)))  # noqa: B023


def test_what_ops_return_is_walked():
    for T, P in ((tl, ours), (torch, theirs)):
        result = P.tree_map(lambda x: x + 1, T.ones(2, 3).max(1))
        assert result.values.tolist() == [2, 2] and P.tree_leaves(T.ones(2, 3).shape) == [2, 3]


def test_the_library_walks_registered_classes_and_every_container():
    x = tl.ones(1)
    tree = [Box(x), Row([x]), UserDict(a=x), MappingProxyType({"b": x}), Pair(x), Point(x, 0)]
    paths = ["[0][0]", "[1][0]", "[2]['a']", "[3]['b']", "[4].first", "[5].x", "[5].y"]
    assert [path for path, _ in leaves(tree)] == paths
    assert len(tensors_in([tree, dataclasses.make_dataclass("Plain", ["x"])(x)])) == 7
    result = mapped(float, tree)
    assert result == [Box(1.0), [1.0], {"a": 1.0}, {"b": 1.0}, Pair(1.0), (1.0, 0.0)]
    assert list(map(type, result)) == [Box, Row, UserDict, dict, Pair, Point]
    gradient = tl.func.grad(lambda box: (box.item * 3).sum())(Box(x))
    assert gradient.item.tolist() == [3]
