"""Tracing a failure in the backward pass to the forward line behind it."""

from __future__ import annotations

import traceback
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from .._core.frames import user_stack
from .._core.graph import Node
from .._core.interception import Mode, switch, switch_for_new_threads
from .._core.tensor import Tensor

__all__ = [
    "detect_anomaly", "is_anomaly_check_nan_enabled", "is_anomaly_enabled", "set_anomaly_enabled", "set_detect_anomaly",
]  # fmt: skip

# For each node, the stack that made it. If a backward pass did, the stacks of the node that was running come first.
_origins: weakref.WeakKeyDictionary[Node, tuple[Any, ...]] = weakref.WeakKeyDictionary()
_running: ContextVar[tuple[Any, ...]] = ContextVar("origins of the running node", default=())
_is_on, _checks_nan = False, True


def is_anomaly_enabled() -> bool:
    """Return whether anomaly detection is on."""
    return _is_on


def is_anomaly_check_nan_enabled() -> bool:
    """Return whether anomaly detection treats a NaN gradient as an error."""
    return _checks_nan


def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
    """Turn anomaly detection on or off, for the calling thread and those that start later."""
    global _is_on, _checks_nan
    _is_on, _checks_nan = bool(enabled), check_nan
    switch(_DETECTOR, _is_on)
    switch_for_new_threads(_DETECTOR, _is_on)


def _note_origin(node: Node) -> None:
    if is_anomaly_enabled():
        _origins[node] = (*_running.get(), user_stack())


class _Detector(Mode):
    def primitive(self, op: Any, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        returned = op(*operands, **options)
        result = returned[0] if isinstance(returned, tuple) else returned
        if isinstance(result, Tensor) and result._node is not None and result._node not in _origins:
            _note_origin(result._node)
        return returned

    def backward(self, node: Node, run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        return _check_backward(node, run) if _is_on else run()  # another thread may have turned it off


_DETECTOR = _Detector()


def _check_backward(node: Node, run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
    token = _running.set(origins := _origins.get(node, ()))
    try:
        parts = run()
        for position, (edge, part) in enumerate(zip(node.edges, parts) if _checks_nan else ()):
            if edge is not None and isinstance(part, Tensor) and part.isnan().any():
                line = "".join(traceback.format_list(origins[0][:1])).rstrip() if origins else ""
                raise RuntimeError(
                    f"Function '{node.name()}' returned nan values in its {position}th output."
                    + (line and f" Its forward call was at\n{line}")
                )
        return parts
    except Exception:
        stacks = "It was differentiated at:\n".join("".join(traceback.format_list(each[::-1])) for each in origins)
        found = (
            f"Traceback of forward call that caused the error:\n{stacks}" if stacks else "No forward line was noted."
        )
        warnings.warn(f"Error detected in {node.name()}. {found}", stacklevel=2)
        raise
    finally:
        _running.reset(token)


class set_detect_anomaly:
    """Turn anomaly detection on or off: for good when called, or for a block. It slows every op while it is on.

    A NaN gradient then raises, unless ``check_nan`` is False, and any error in ``backward`` comes with a warning
    that shows the forward call behind it.
    """

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._outer = is_anomaly_enabled(), is_anomaly_check_nan_enabled()
        set_anomaly_enabled(mode, check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        set_anomaly_enabled(*self._outer)


class detect_anomaly(set_detect_anomaly):
    """:class:`set_detect_anomaly` for a block."""

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan = check_nan
        warnings.warn("Anomaly Detection has been enabled. It is slow, so use it only for debugging.", stacklevel=2)

    def __enter__(self) -> None:
        super().__init__(True, self._check_nan)
