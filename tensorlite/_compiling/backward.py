"""Backward passes through many small ops, where walking the tape costs more than the arithmetic.

A *stretch* is a run of nodes that only compute. If one comes again with the same rules, edges, descriptions and saved
numbers, its rules are rehearsed once on tensors that stand for any values. From then on it is a single program.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from .._core.description import Description
from .._core.engine import Walk
from .._core.graph import Bundle, Leaf, Node
from .._core.modes import LOCAL
from .._core.registry import PRIMITIVES
from .._core.saved import Saved, save
from .._core.storage import Storage
from .._core.tensor import Tensor, holding, new_tensor
from .._dispatch.plans import Launch
from .._dispatch.primitives import Primitive
from ..backends._backend import Array
from ..backends._fusion import lowering
from ..backends._fusion.programs import Program
from . import deferring
from .idioms import Taker
from .segments import Account, Segment
from .sites import finish

_FEWEST, _MOST = 8, 1024  # nodes in a stretch
_LARGEST = 1 << 16  # elements. Beside more, Python's time is nothing, and saved tensors should be freed one by one
_MOST_STRETCHES, _MOST_ALIKE = 256, 4
_SAVED_ON_A_NODE = 4  # microseconds


def _has_plain_gradient(op: Any) -> bool:
    """Whether its rules can usually be put off. Those of the norms have kernels that programs lack."""
    is_view = op.name in ("view", "permute", "expand", "slice")
    return is_view or hasattr(op.forward, "formula") or (lowering.is_known(op.name) and not op.name.endswith("_norm"))


_UNFIT = {
    None,
    *[op.recorder for op in PRIMITIVES.values() if isinstance(op, Primitive) and not _has_plain_gradient(op)],
}


class _Compiled(NamedTuple):
    program: Program
    constants: list[Array]  # its inputs after the saved tensors and the incoming gradients
    results: list[tuple[int, Description]]  # for each, which of the nodes outside it goes to
    released: list[int]  # the nodes that lose their saved tensors


# By their rules and edges: the rest of what tells stretches apart, and a program, False if none can be made, or None.
STRETCHES: dict[Any, list[list[Any]]] = {}


class _Unrepeatable(Exception):
    """A gradient rule needs values."""


class _Rehearsal(Segment):
    __slots__ = ()

    def run(self) -> None:
        raise _Unrepeatable

    def placeholder(self, description: Description) -> Tensor:
        """A tensor that is pending, so that its views are known by their strides, and is the next input."""
        storage = Storage(None)
        storage.pending, storage.slot = self, ~len(self.inputs)
        self.inputs[storage.slot] = storage.slot, None
        tensor = new_tensor(description, None, storage)
        tensor._counter = None  # it may be saved, even in inference mode
        return tensor


class _Takers(dict[Launch, Taker | None]):
    """Puts off all that can be."""

    def __init__(self, account: Account) -> None:
        self.account = account

    def __missing__(self, plan: Launch) -> Taker:
        def take_first(state: Any, operands: Any, options: Any) -> Any:
            self[plan] = take = deferring.taker_for(plan, operands, options, self.account)
            return take and take(state, operands, options)

        return take_first


def _rehearse(stretch: Sequence[Any], places: dict[Any, int], incoming: dict[int, Tensor], account: Account) -> Any:
    state = LOCAL.state
    segment, outer = _Rehearsal(state, account), state.compiling
    copies: list[Any] = [*map(copy.copy, stretch), None]
    copies += [Node((), (), None, node.backend) for node in list(places)[len(copies) :]]
    for node, stand_in in zip(places, copies):
        if node is not None:
            stand_in.description = node.description
    for node in copies[: len(stretch)]:
        node.edges = [copies[places[edge]] for edge in node.edges]
        node.saved = [save(segment.placeholder(x.description), "") if type(x) is Saved else x for x in node.saved]
    walk = Walk([], set(), False, False)
    walk.pending = {copies[at]: segment.placeholder(grad._description) for at, grad in incoming.items()}
    given = len(segment.inputs)
    try:
        state.compiling, state.segment = _Takers(account), segment
        walk.run(copies[: len(stretch)])
        if Bundle in map(type, walk.pending.values()):
            return False
        grads = {at: walk.pending[node].clone() for at, node in enumerate(copies) if node in walk.pending}
    except _Unrepeatable:
        return False
    finally:
        state.compiling, state.segment = outer, None
    storages: list[Any] = [grad._storage for grad in grads.values() if grad._is_pending()]
    if len(storages) < len(grads) or not grads or segment.trace is None:
        return False
    if (program := segment.trace.compiled([storage.slot for storage in storages])) is None:
        return False
    return _Compiled(
        program,
        [array for _, array in segment.inputs.values()][given:],
        [(at, grad._description) for at, grad in grads.items()],
        [at for at in range(len(stretch)) if copies[at].saved is None],
    )


def _is_dense(grad: Any) -> bool:
    return type(grad) is not Bundle and grad._description.format is None


def _laid_out(x: Tensor) -> Array:
    x._settle()
    return x._array


def _saved_arrays(saved: Sequence[Any], node: Node) -> list[Array] | None:
    """None if a tensor has changed, which is for the engine to report, or is not simply kept."""
    arrays = []
    for each in saved:
        if type(each) is Saved:
            x, memory = each.tensor, each.memory
            if x._description is not each.description or (x._counter is not None and x._counter.count != each.version):
                return None
            if type(memory) is tuple:
                storage = memory[0]
                if storage is None:
                    return None
                is_whole = memory[1] is None and storage.pending is None and not storage.is_private
                memory = storage.array if is_whole else _laid_out(each.unpack(node))
            arrays.append(memory)
        elif isinstance(each, Saved):
            return None
    return arrays


def _entry(stretch: Sequence[Any], places: dict[Any, int], saved: list[Any], incoming: dict[int, Tensor]) -> Any:
    """What is known of stretches like this one, or None if it is the first. It numbers the nodes outside."""
    edges = list(map(attrgetter("edges"), stretch))
    shape = (
        *map(attrgetter("recipe"), stretch),
        *map(len, edges),
        *[places.setdefault(edge, len(places)) for edge in itertools.chain.from_iterable(edges)],
    )
    details = [each.description if type(each) is Saved else each for each in saved]
    details += [repr(each) for each in details if each == 0] if 0 in details else ()  # which tells -0.0 from 0.0
    details += [node and node.description for node in places]
    details += [(at, grad._description) for at, grad in incoming.items()]
    if len(STRETCHES) >= _MOST_STRETCHES:
        STRETCHES.clear()
    alike = STRETCHES.setdefault(shape, [])
    for entry in alike:
        if entry[0] == details:
            return entry
    alike[:] = [details, None], *alike[: _MOST_ALIKE - 1]
    return None


def _run_at_once(walk: Walk, stretch: Sequence[Any], account: Any) -> bool:
    """Returns False, having done nothing, if the engine must walk these nodes."""
    kept = list(map(attrgetter("saved"), stretch))
    if None in kept or any(map(attrgetter("hooks"), stretch)):
        return False
    finish(LOCAL.state)
    saved, places = list(itertools.chain.from_iterable(kept)), dict(zip((*stretch, None), itertools.count()))
    incoming = {at: walk.pending[node] for at, node in enumerate(stretch) if node in walk.pending}
    if (arrays := _saved_arrays(saved, stretch[0])) is None or not all(map(_is_dense, incoming.values())):
        return False
    if (entry := _entry(stretch, places, saved, incoming)) is None:
        return False
    if entry[1] is None:
        entry[1] = _rehearse(stretch, places, incoming, account)
    if not (compiled := entry[1]):
        return False
    results, nodes = compiled.program([*arrays, *map(_laid_out, incoming.values()), *compiled.constants]), list(places)
    for at in incoming:
        del walk.pending[stretch[at]]
    for at in () if walk.retain_graph else compiled.released:
        stretch[at].saved = None
    for array, (at, description) in zip(results, compiled.results):
        walk.add(nodes[at], holding(array, description))
        if type(nodes[at]) is Leaf:
            walk.unshared.add(nodes[at])
    account.gain += _SAVED_ON_A_NODE * len(stretch)
    return True


def _is_plain(node: Any) -> bool:
    return node.recipe not in _UNFIT and node.description.numel <= _LARGEST


def run(walk: Walk, account: Account) -> None:
    """Walk the tape, in a compiled call that puts ops off."""
    state = LOCAL.state
    if state.modes or state.recording or state.saved_hooks is not None or walk.wanted is not None:
        return walk.run(walk.nodes)
    for is_plain, nodes in itertools.groupby(walk.nodes, _is_plain):
        while stretch := list(itertools.islice(nodes, _MOST)):
            is_suitable = is_plain and len(stretch) >= _FEWEST and stretch[0].backend._unconfigured._fuses
            if not (is_suitable and _run_at_once(walk, stretch, account)):
                walk.run(stretch)
