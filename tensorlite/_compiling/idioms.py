"""Softmax and log-softmax as people write them by hand, which overflows where the fused kernels do not.

Each step of such a formula leaves a note on its result, and the last step is then replaced. Nothing is put off for
this, so it holds on every call and every backend.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._core import engine
from .._core.graph import Edges, Node
from .._core.interception import Operands, Options
from .._core.modes import ThreadState
from .._core.registry import PRIMITIVES
from .._core.tensor import Tensor
from .._dispatch.plans import Launch


class _Seen:
    """A tensor as it was at one moment. It keeps neither the tensor nor its memory alive."""

    def __init__(self, x: Tensor) -> None:
        storage = x._storage or x._ensure_storage()
        self.storage, self.writes = weakref.ref(storage), storage.writes
        self.place = x._description, x._notes.path, x._current_node()

    def is_still(self, x: Tensor) -> bool:
        storage = x._storage
        is_unwritten = storage is not None and storage is self.storage() and storage.writes == self.writes
        return is_unwritten and all(
            a is b for a, b in zip(self.place, (x._description, x._notes.path, x._current_node()))
        )


class _Source:
    """The operand of an ``exp``. If it may be written unseen, a copy stands in for it."""

    def __init__(self, x: Tensor) -> None:
        self.is_copy = x._ensure_storage().is_exposed() or _may_change_unseen(x)
        self.original, self.seen = weakref.ref(x), _Seen(x)
        self.values = x.clone() if self.is_copy else x._reader()
        if not self.is_copy:
            self.values._node = x._current_node()

    def is_usable(self) -> bool:
        return self.is_copy or (self.seen.is_still(self.values) and not _may_change_unseen(self.values))

    def is_same(self, x: Tensor | None, values: Tensor) -> bool:
        """Whether this is also ``x``, which had those values."""
        if x is None or x is not self.original() or not self.seen.is_still(x) or not self.is_usable():
            return False
        return not self.is_copy or self.values.equal(values)


def _may_change_unseen(x: Tensor) -> bool:
    return x._storage is not None and x._storage.may_overlap_others()


class _Note(NamedTuple):
    meaning: str  # "exp", "sum", "log of sum" or "softmax"
    source: _Source
    dim: int
    nodes: tuple[Node | None, ...]  # of the steps so far
    recording: bool
    seen: Any = None
    reference: Any = None  # to the tensor, whose end is that of the note


class _Notes(threading.local):
    def __init__(self) -> None:
        self.by_id: dict[int, _Note] = {}


NOTES = _Notes()


def _leave(x: Tensor, note: _Note) -> Tensor:
    notes, key = NOTES.by_id, id(x)
    reference = weakref.ref(x, lambda _: notes.pop(key, None))
    notes[key] = note._replace(nodes=(*note.nodes, x._node), seen=_Seen(x), reference=reference)
    return x


def _note_on(x: Any, meaning: str, state: ThreadState) -> _Note | None:
    note = NOTES.by_id.get(id(x))
    if note is None or (note.meaning, note.recording) != (meaning, state.recording):
        return None
    return note if note.seen.is_still(x) and not _may_change_unseen(x) and note.source.is_usable() else None


class _Either(Node):
    """Sends the gradient through the fused op or, if the program is watching a step, through the formula as written."""

    __slots__ = ("steps",)

    def __init__(self, fused: Node, written: Node, steps: Sequence[Node | None]) -> None:
        self._begin((fused, written), written.description)
        self.steps = steps

    def backward(self, grad: Tensor, edges: Edges) -> Sequence[Any]:
        return (None, grad) if any(step and engine.is_watched(step) for step in self.steps) else (grad, None)

    def name(self) -> str:
        return self.edges[1].name()  # type: ignore[union-attr]


# What takes over the calls of a plan. It gets the arguments of ``run``, and returns None to have that go on as usual.
Taker = Callable[[ThreadState, Operands, Options], Any]
Run = Callable[[], Tensor]  # does the op as it was written


def _instead(name: str, note: _Note, plan: Launch, written: Run) -> Tensor:
    (description,) = plan.results  # type: ignore[misc]
    result = PRIMITIVES[name](note.source.values, dim=note.dim)
    if result._description is not description:
        result = result._copy_in_order(description.dense_order)  # type: ignore[union-attr]
    if result._node is not None:
        result._node = _Either(result._node, written()._node, note.nodes)  # type: ignore[arg-type]
    return result


def _exp(plan: Launch, written: Run, state: ThreadState, x: Tensor) -> Tensor | None:
    if not (x._dtype.is_floating_point and x._shape and x.numel()):
        return None
    note = _Note("exp", _Source(x), 0, (), state.recording)
    return _leave(written(), note)


def _sum(plan: Launch, written: Run, state: ThreadState, x: Tensor, *, dims: Any, keepdim: bool) -> Tensor | None:
    if len(dims) != 1 or not (keepdim or dims == (0,)) or not (note := _note_on(x, "exp", state)):
        return None
    return _leave(written(), note._replace(meaning="sum", dim=dims[0]))


def _div(plan: Launch, written: Run, state: ThreadState, a: Any, b: Any) -> Tensor | None:
    if not (powers := _note_on(a, "exp", state)) or not (total := _note_on(b, "sum", state)):
        return None
    first, second = powers.source, total.source
    if first is not second and not (
        first.is_same(second.original(), second.values) and second.is_same(first.original(), first.values)
    ):
        return None
    note = total._replace(meaning="softmax", nodes=powers.nodes + total.nodes)
    return _leave(_instead("softmax", note, plan, written), note)


def _log(plan: Launch, written: Run, state: ThreadState, x: Tensor) -> Tensor | None:
    if note := _note_on(x, "softmax", state):
        return _instead("log_softmax", note, plan, written)
    return (note := _note_on(x, "sum", state)) and _leave(written(), note._replace(meaning="log of sum"))


def _sub(plan: Launch, written: Run, state: ThreadState, a: Any, b: Any) -> Tensor | None:
    if not (note := _note_on(b, "log of sum", state)) or not note.source.is_same(a, a):
        return None
    return _instead("log_softmax", note, plan, written)


_RULES: dict[str, Callable[..., Tensor | None]] = {"exp": _exp, "sum": _sum, "div": _div, "log": _log, "sub": _sub}


def watching(plan: Launch, take: Taker | None) -> Taker | None:
    """What ``take`` becomes if ``plan`` can be a step of an idiom."""
    if (rule := _RULES.get(plan.op.name)) is None:
        return take
    begins = rule is _exp

    def watch(state: ThreadState, operands: Operands, options: Options) -> Any:
        if not begins and id(operands[-1]) not in NOTES.by_id:
            return take and take(state, operands, options)

        def written() -> Tensor:
            if take and (result := take(state, operands, options)) is not None:
                return result
            compiling = state.compiling
            try:
                state.compiling = None
                return plan.run(state, operands, options)
            finally:
                state.compiling = compiling

        result = rule(plan, written, state, *operands, **options)
        return take(state, operands, options) if result is None and take else result

    return watch
