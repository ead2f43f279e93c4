"""The backward pass."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from ..backends._selection import CHOSEN, get_backend
from .graph import Bundle, Hooks, Leaf, Node
from .interception import watched_backward
from .modes import LOCAL, set_grad_enabled

if TYPE_CHECKING:
    from .tensor import Tensor


# ``compile`` puts a function here that runs a walk in its place.
WALKERS: list[Callable[[Walk], None]] = []
_TARGETS: ContextVar[Collection[Node]] = ContextVar("tensorlite_targets", default=())
_AT_END: ContextVar[list[Callable[[], None]] | None] = ContextVar("tensorlite_backward", default=None)


def at_end(callback: Callable[[], None]) -> bool:
    """From a hook, have ``callback`` called once when the whole pass is over. Returns whether it is new."""
    callbacks = _AT_END.get()
    if callbacks is None:
        raise RuntimeError("a callback can be queued only during backward")
    if new := callback not in callbacks:
        callbacks.append(callback)
    return new


def is_watched(node: Node) -> bool:
    """In a backward pass, whether the program can see the gradient that arrives at ``node``."""
    return node.hooks is not None or node in _TARGETS.get()


def run(
    op: str,
    outputs: Sequence[Tensor],
    grads: Sequence[Tensor | None],
    inputs: Sequence[Tensor] | None,
    retain_graph: bool | None,
    create_graph: bool,
    accumulate: bool,
) -> list[Tensor | None]:
    """Send ``grads`` back from ``outputs``: into ``.grad`` if ``accumulate``, and otherwise into the returned list."""
    if len(grads) != len(outputs):
        raise RuntimeError(f"{op}: got {len(outputs)} tensors but {len(grads)} gradients")
    if inputs is not None and not inputs:
        raise RuntimeError(f"{op}: inputs must not be empty")
    roots = [_node_of(op, "tensors", *each) for each in enumerate(outputs)]
    targets = [_node_of(op, "inputs", *each) for each in enumerate(inputs or ())]
    if accumulate:
        for mode in LOCAL.state.modes:
            mode.before_accumulating()
        for tensor in inputs or ():
            tensor.retain_grad()
    token, outermost = CHOSEN.set(get_backend()), _AT_END.get() is None
    targets_token = _TARGETS.set(wanted := set(targets))
    if outermost:
        _AT_END.set([])
    try:
        with set_grad_enabled(create_graph):
            walk = Walk(roots, wanted, accumulate, create_graph if retain_graph is None else retain_graph)
            for root, output, grad in zip(roots, outputs, grads):
                walk.add(root, _seed(op, output, grad))
            if WALKERS:
                WALKERS[0](walk)
            else:
                walk.run(walk.nodes)
            for callback in _AT_END.get() or () if outermost else ():
                callback()
    finally:
        if outermost:
            _AT_END.set(None)
        _TARGETS.reset(targets_token)
        CHOSEN.reset(token)
    return [walk.captured.get(target) for target in targets]


def run_since(start: int, seeds: Sequence[tuple[Tensor, Tensor]]) -> dict[Node, Tensor]:
    """Inside a backward pass, send gradients back from outputs through just the nodes numbered after ``start``.

    Returns the gradients that have reached older nodes, for the outer pass to take on.
    """
    roots = [output._node_for("backward") for output, _ in seeds]
    walk = Walk(roots, set(), True, LOCAL.state.recording, start)
    for root, (_, grad) in zip(roots, seeds):
        walk.add(root, grad)
    token = CHOSEN.set(get_backend())
    try:
        walk.run(walk.nodes)
    finally:
        CHOSEN.reset(token)
    return walk.pending


def release(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
    """Drop what a pass from ``outputs`` to ``inputs`` would have dropped, had it not retained the graph."""
    walk = Walk([x._node_for("grad") for x in outputs], {x._node_for("grad") for x in inputs}, False, False)
    for node in walk.nodes:
        if node.saved and walk.wanted and not walk.wanted.isdisjoint(node.edges):
            node.release()


def _node_of(op: str, name: str, position: int, tensor: Tensor) -> Node:
    if not hasattr(tensor, "_current_node"):
        raise TypeError(f"{op}: {name} must be tensors, got {type(tensor).__name__}")
    node = tensor._current_node()
    if node is None:
        raise RuntimeError(f"{op}: element {position} of {name} does not require grad and does not have a grad_fn")
    return node


def _seed(op: str, output: Tensor, grad: Tensor | None) -> Tensor:
    if grad is None:
        if output.numel() != 1 or output._dtype.is_complex:
            raise RuntimeError(
                f"{op}: a gradient can be implicitly created only for real scalar outputs, "
                f"but got {output._dtype._name} of shape {output._shape}. Reduce it, or pass a gradient."
            )
        return output.new_ones(output._shape)
    if not hasattr(grad, "_shape"):
        raise TypeError(f"{op}: gradients must be tensors or None, got {type(grad).__name__}")
    if (grad._shape, grad._dtype.is_complex, grad.device) != (output._shape, output._dtype.is_complex, output.device):
        raise RuntimeError(f"{op}: the gradient is {grad._describe()}, but must match the output, {output._describe()}")
    return grad.to(output._dtype)


class Walk:
    def __init__(
        self, roots: list[Node], targets: set[Node], accumulate: bool, retain_graph: bool, oldest: int = 0
    ) -> None:
        self.targets, self.accumulate, self.retain_graph = targets, accumulate, retain_graph
        self.pending: dict[Node, Any] = {}
        self.captured: dict[Node, Tensor] = {}
        self.unshared: set[Node] = set()  # leaves whose pending gradient nothing else refers to
        self.nodes = _ancestors(roots, min((target.number for target in targets), default=oldest))
        self.wanted: set[Node] | None = None
        if targets:
            self.wanted = set(targets)
            for node in reversed(self.nodes):
                if not self.wanted.isdisjoint(node.edges):
                    self.wanted.add(node)

    def add(self, node: Node, grad: Tensor) -> None:
        self.pending[node] = self.pending[node]._plus(grad) if node in self.pending else grad

    def run(self, nodes: Sequence[Node]) -> None:
        """Visit nodes from the newest to the oldest, so that all of a gradient has arrived before it is used."""
        pending, wanted, state, backend = self.pending, self.wanted, LOCAL.state, None
        for node in nodes:
            grad = pending.pop(node, None)
            if grad is None or (wanted is not None and node not in wanted):
                continue
            if node.description.backend is not backend:
                CHOSEN.set(backend := node.description.backend)
            hooks, edges, arrived = node.hooks, node.edges, grad
            if hooks is not None:
                self.unshared.discard(node)
                grad = _run_tensor_hooks(hooks, grad)
            if wanted is not None:
                if not wanted.issuperset(filter(None, edges)):
                    edges = [edge if edge in wanted else None for edge in edges]
                if not self.accumulate and node in self.targets:
                    # As in PyTorch, a tensor's hooks change what is returned for it only if the pass ends there.
                    self.captured[node] = arrived if any(edges) else grad
                if type(node) is not Leaf and not any(edges):
                    continue
            if type(node) is Leaf:
                if self.accumulate:
                    _accumulate(node, grad, node in self.unshared)
                continue
            if grad._is_sparse and not node.takes_sparse:
                grad = grad.to_dense()
            if hooks is None and not state.modes:
                parts = node.backward(grad, edges)
            else:
                parts = watched_backward(node, partial(_backward_with_hooks, node, hooks or Hooks(), grad, edges))
            if node.saved and not self.retain_graph:
                node.release()
            for edge, part in zip(edges, parts):
                if edge is None or part is None:
                    continue
                if part._description is not edge.description:
                    part = _conform(node, part, edge)
                if edge in pending:
                    pending[edge] = pending[edge]._plus(part)
                    if type(edge) is Leaf:
                        self.unshared.add(edge)
                else:
                    pending[edge] = part
                    if type(edge) is Leaf and node.returns_new_tensors and hooks is None and part is not grad:
                        self.unshared.add(edge)


def _ancestors(roots: list[Node], oldest: int) -> list[Node]:
    """The nodes that ``roots`` depend on, newest first. None older than ``oldest`` can lead to it."""
    seen = {root for root in roots if root.number >= oldest}
    unvisited = list(seen)
    while unvisited:
        for edge in unvisited.pop().edges:
            if edge is not None and edge not in seen and edge.number >= oldest:
                seen.add(edge)
                unvisited.append(edge)
    return sorted(seen, key=attrgetter("number"), reverse=True)


def _conform(node: Node, grad: Any, edge: Node) -> Any:
    """Undo the forward pass's broadcasting and promotion, once for all ops."""
    if type(grad) is Bundle:
        return grad
    if grad._shape != edge.description.shape:
        try:
            grad = grad.sum_to_size(edge.shape)
        except RuntimeError:
            raise RuntimeError(
                f"backward: {node.name()} returned an invalid gradient: got shape {grad._shape}, "
                f"but it must be {edge.shape}, or a shape which that broadcasts to"
            ) from None
    return grad if grad._dtype is edge.description.dtype else grad.to(edge.dtype)


def _run_tensor_hooks(hooks: Hooks, grad: Tensor) -> Tensor:
    for hook in list(hooks.tensor.values()):
        grad = _checked(hook, grad, hook(grad))
    for reference in list(hooks.retained.values()):
        if (tensor := reference()) is not None:
            tensor._grad = grad.clone() if tensor._grad is None else tensor._grad._plus(grad)
    return grad


def _checked(hook: Callable[..., Any], grad: Tensor, returned: Any) -> Tensor:
    if returned is None:
        return grad
    if not hasattr(returned, "_describe"):
        raise TypeError(f"backward: the hook {hook!r} must return a tensor or None, got {type(returned).__name__}")
    if returned._describe() != grad._describe():
        raise RuntimeError(f"backward: the hook {hook!r} returned {returned._describe()} for {grad._describe()}")
    return returned


def _backward_with_hooks(node: Node, hooks: Hooks, grad: Tensor, edges: Sequence[Node | None]) -> Sequence[Any]:
    for hook in list(hooks.before.values()):
        grad = _checked(hook, grad, (hook((grad,)) or (None,))[0])
    parts = node.backward(grad, edges)
    for hook in list(hooks.after.values()):
        parts = hook(tuple(parts), (grad,)) or parts
    return parts


def _accumulate(leaf: Leaf, grad: Tensor, unshared: bool) -> None:
    tensor = leaf.variable
    if tensor is None or tensor._node is not leaf:
        return
    if leaf.hooks is not None:
        for hook in list(leaf.hooks.before.values()):
            grad = _checked(hook, grad, (hook((grad,)) or (None,))[0])
    if tensor._is_sparse:
        grad = grad.sparse_mask(tensor)
    with leaf.lock:
        if tensor._grad is None:
            order = tensor._dense_order()
            keep = unshared and grad._owns_memory() and grad._dense_order() == order
            tensor._grad = grad if keep else grad._copy_in_order(order)
        elif LOCAL.state.recording or (tensor._grad._is_sparse and not grad._is_sparse):
            tensor._grad = tensor._grad._plus(grad)
        else:
            tensor._grad.add_(grad)
    if leaf.hooks is not None:
        for hook in list(leaf.hooks.accumulated.values()):
            hook(tensor)
        for hook in list(leaf.hooks.after.values()):
            hook((), (grad,))
