"""Saving memory by computing part of the forward pass again during backward."""

from __future__ import annotations

import contextlib
import functools
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from .._core import engine
from .._core.generator import default_states, default_states_kept
from .._core.graph import Bundle, Edges, Joint, Node, next_number
from .._core.interception import Mode, is_transformed, pushed
from .._core.modes import LOCAL, enable_grad, no_grad
from .._core.nested import mapped, tensors_in
from .._core.tensor import Tensor
from .._operations import _casting
from ..autograd.graph import saved_tensors_hooks
from ..backends._selection import backend, get_backend
from ..cuda import random as cuda_random

__all__ = [
    "CheckpointError", "checkpoint", "checkpoint_sequential", "get_device_states", "noop_context_fn",
    "set_checkpoint_early_stop", "set_device_states",
]  # fmt: skip

_EARLY_STOP: ContextVar[bool | None] = ContextVar("tensorlite_early_stop", default=None)


class CheckpointError(RuntimeError):
    """A checkpointed function did not do the same when it ran again."""


def noop_context_fn() -> tuple[Any, Any]:
    """The default ``context_fn``."""
    return contextlib.nullcontext(), contextlib.nullcontext()


@contextlib.contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    """Override ``early_stop`` for the calls of ``checkpoint`` in a block."""
    token = _EARLY_STOP.set(enable)
    try:
        yield
    finally:
        _EARLY_STOP.reset(token)


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """Return the numbers of the GPUs that hold tensors among ``args``, and the state of each one's generator."""
    devices = [x.get_device() for x in tensors_in(args) if x.is_cuda]
    return devices, [cuda_random.get_rng_state(index) for index in devices]


def set_device_states(devices: Sequence[int], states: Sequence[Tensor], *, device_type: str | None = None) -> None:
    """Put back what ``get_device_states`` returned. ``device_type`` is only a hint."""
    for index, state in zip(devices, states):
        cuda_random.set_rng_state(state, index)


class _Rerun:
    """A call that can be made again as it was: on the same inputs, backend, autocast settings and random state."""

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, keeps_draws: bool, context: Any) -> None:
        self.function, self.args, self.kwargs, self.context = function, args, kwargs, context
        self.backend, self.autocast = get_backend(), _casting.current()
        self.draws = default_states() if keeps_draws else None
        self.inputs = [_Watched(x) for x in tensors_in([args, kwargs])]

    def __call__(self) -> Any:
        for each in self.inputs:
            each.check_unchanged()
        random = contextlib.nullcontext() if self.draws is None else default_states_kept(self.draws)
        with backend(self.backend), enable_grad(), _casting.using(self.autocast), random, self.context:
            return self.function(*self.args, **self.kwargs)


class _Watched:
    """Tells whether a tensor has been written, without keeping its memory."""

    def __init__(self, x: Tensor) -> None:
        self.description, self.counter, self.version = x._description, x._ensure_counter(), x._version

    def is_unchanged(self) -> bool:
        return self.counter.count == self.version

    def check_unchanged(self) -> None:
        if not self.is_unchanged():
            raise RuntimeError(
                f"checkpoint: a {self.description} that the function needs has been modified by an inplace "
                "operation since the forward pass. Use the out-of-place op, or clone() it first."
            )


class _Slot(_Watched):
    """Stands on the tape for one saved tensor."""

    def __init__(self, x: Tensor) -> None:
        super().__init__(x)
        self.value: Tensor | None = x._reader()
        self.purpose = _purpose(x)


def _purpose(x: Tensor) -> str:
    return f"a {x._describe()} for {LOCAL.state.saving_for}"


class _EnoughRecomputed(BaseException):  # which a function's own `except Exception` must not swallow
    pass


class _Region:
    """One checkpointed call. Its saved tensors are dropped when it ends, and come back when backward needs one."""

    def __init__(self, rerun: _Rerun, stops_early: bool, compares: bool) -> None:
        self.rerun, self.stops_early, self.compares = rerun, stops_early, compares
        self.slots: list[weakref.ref[_Slot]] = []  # a slot dies when its node has run

    def pack(self, x: Tensor) -> _Slot:
        self.slots.append(weakref.ref(slot := _Slot(x)))
        return slot

    def drop_values(self) -> None:
        if all(each.is_unchanged() for each in self.rerun.inputs):  # or the function could not be run again
            for slot in self.live_slots():
                slot.value = None

    def live_slots(self) -> list[_Slot]:
        return [slot for reference in self.slots if (slot := reference()) is not None]

    def unpack(self, slot: _Slot) -> Tensor:
        if slot.value is None:
            for each in self.live_slots():  # such as weights, which an optimizer may have stepped
                each.check_unchanged()
            self.recompute()
        elif slot.value._counter is slot.counter:
            slot.check_unchanged()
        assert slot.value is not None
        return slot.value

    def recompute(self) -> None:
        waiting = self.slots[::-1]

        def refill(x: Tensor) -> Tensor:
            if not waiting and self.compares:
                raise CheckpointError("checkpoint: the function saved more tensors when it was recomputed")
            if waiting and (slot := waiting.pop()()) is not None:
                if self.compares and _purpose(x) != slot.purpose:
                    raise CheckpointError(
                        "checkpoint: the function ran other ops, or on other shapes, when it was recomputed: "
                        f"it saved {_purpose(x)}, in place of {slot.purpose}"
                    )
                slot.value = x._reader()
                slot.counter, slot.version = slot.value._ensure_counter(), x._version
            if not waiting and self.stops_early:
                raise _EnoughRecomputed
            return x._reader()

        with contextlib.suppress(_EnoughRecomputed), saved_tensors_hooks(refill, lambda x: x):
            self.rerun()
        if waiting:
            raise CheckpointError("checkpoint: the function saved fewer tensors when it was recomputed")


class _Sources(Mode):
    """Collects the nodes of the tensors that a function uses, such as the parameters of the modules that it calls."""

    def __init__(self) -> None:
        self.nodes: dict[Node, None] = {}

    def note(self, value: Any) -> None:
        for x in tensors_in(value):
            self.nodes.update((node, None) for each in (x, x._base) if each is not None and (node := each._node))

    def primitive(self, op: Any, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        self.note(list(op.inputs(operands, options)))
        return op(*operands, **options)


class _Reentrant(Joint):
    """The one node of a call that was not recorded. Its backward records the call, and goes through that."""

    __slots__ = ()

    def backward(self, grad: Bundle, edges: Edges) -> Sequence[Any]:
        if self.saved is None:
            raise self.freed()
        start = next_number()
        outputs = tensors_in(self.saved[0]())
        if len(outputs) != len(self.outputs):
            raise CheckpointError("checkpoint: the function returned other tensors when it was recomputed")
        found = engine.run_since(start, [(outputs[at], part) for at, part in grad.items() if outputs[at].requires_grad])
        if not found.keys() <= set(self.edges):
            raise CheckpointError("checkpoint: the function used other tensors when it was recomputed")
        return [edge and found.get(edge) for edge in self.edges]

    def name(self) -> str:
        return "CheckpointFunctionBackward"


def _call_unrecorded(rerun: _Rerun) -> Any:
    sources = _Sources()
    with no_grad(), pushed(sources):
        result = rerun.function(*rerun.args)
    sources.note([rerun.args, result])
    outputs = tensors_in(result)
    node = _Reentrant(list(sources.nodes), outputs, get_backend())
    node.saved, places = [rerun], {id(x): at for at, x in enumerate(outputs)}

    def tracked(x: Any) -> Any:
        if not (isinstance(x, Tensor) and x._dtype._differentiable):
            return x
        alias = x._alias()
        alias._node = node.output(places[id(x)])
        return alias

    return mapped(tracked, result)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], tuple[Any, Any]] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Return ``function(*args, **kwargs)`` without keeping its intermediate tensors: backward runs it again.

    The second run has the first one's backend, autocast settings and random state.

    Args:
        use_reentrant: Pass False. The older form does not record its first run, takes no keywords, and gives no
            gradients at all unless an argument requires grad.
        context_fn: Gives a context manager for each of the two runs.
        determinism_check: With ``"default"``, the second run must save tensors of the same shapes, dtypes and devices.
        debug: Only a hint: the errors always say what differed.
        early_stop: End the second run as soon as it has made all that backward needs.
    """
    if determinism_check not in ("default", "none"):
        raise ValueError(f"checkpoint: determinism_check must be 'default' or 'none', got {determinism_check!r}")
    if use_reentrant is None:
        warnings.warn("checkpoint: pass use_reentrant; False is recommended, and True the default", stacklevel=2)
    if is_reentrant := use_reentrant is None or use_reentrant:
        if kwargs or context_fn is not noop_context_fn or debug:
            raise ValueError("checkpoint: keyword arguments, context_fn and debug need use_reentrant=False")
        if not any(isinstance(arg, Tensor) and arg.requires_grad for arg in args):
            warnings.warn("checkpoint: none of the inputs requires grad, so the gradients will be None", stacklevel=2)
            with no_grad():
                return function(*args)
    if not LOCAL.state.recording or is_transformed():  # by backward, a vmap would have ended
        return function(*args, **kwargs)

    first, second = context_fn()
    rerun = _Rerun(function, args, kwargs, preserve_rng_state, second)
    if is_reentrant:
        return _call_unrecorded(rerun)
    region = _Region(
        rerun, early_stop if _EARLY_STOP.get() is None else bool(_EARLY_STOP.get()), determinism_check != "none"
    )
    with saved_tensors_hooks(region.pack, region.unpack), first:
        result = function(*args, **kwargs)
    region.drop_values()
    return result


def checkpoint_sequential(
    functions: Any, segments: int, input: Any, use_reentrant: bool | None = None, *, preserve_rng_state: bool = True
) -> Any:
    """Run a ``Sequential`` or a list of functions in ``segments`` equal parts, checkpointing all but the last."""
    functions = list(functions)
    if not 0 < segments <= len(functions):
        raise ValueError(f"checkpoint_sequential: segments must be between 1 and {len(functions)}, got {segments}")

    def run(part: Sequence[Callable[[Any], Any]], x: Any) -> Any:
        return functools.reduce(lambda value, function: function(value), part, x)

    size = len(functions) // segments
    for start in range(0, size * (segments - 1), size):
        part = functools.partial(run, functions[start : start + size])
        input = checkpoint(part, input, use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state)
    return run(functions[size * (segments - 1) :], input)
