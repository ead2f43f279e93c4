"""Where tools that are switched on and off at any time, such as the profiler, attach to ops and to the engine."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from .graph import Node
from .modes import LOCAL

Parts = Sequence[Any]

# Each is called as ``watcher(node, run)``, and returns what ``run()`` does: the gradients that the node sends on.
BACKWARD_WATCHERS: list[Callable[[Node, Callable[[], Parts]], Parts]] = []
DENSE_FALLBACKS: Counter[str] = Counter()  # how often each op has made a sparse tensor dense
# Filled when the first sparse tensor is made, so that other programs pay nothing. See ``sparse._routing``.
SPARSE_ROUTER: list[Any] = []


def watched(node: Node, run: Callable[[], Parts]) -> Parts:
    for watcher in BACKWARD_WATCHERS:
        run = functools.partial(watcher, node, run)
    return run()


def set_interceptor(interceptor: Callable[..., Any], on: bool, rewrites: bool = False) -> None:
    """Like ``intercept``, with no need to nest. One that ``rewrites`` ops goes first, so the others see what runs."""
    state = LOCAL.state
    others = tuple(each for each in state.interceptors if each != interceptor)
    state.interceptors = others if not on else (*others, interceptor) if rewrites else (interceptor, *others)
