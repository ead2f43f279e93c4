"""What a module knows of having been compiled. It is kept apart from the module, so copies and pickles lack it."""

from __future__ import annotations

import opcode
import sys
import threading
from collections.abc import Callable
from typing import Any

# What ``compiler`` has take over a module's calls, by its id, or under None for all others.
CALLERS: dict[int | None, Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]] = {}

_latest = threading.local()


def has_original(module: Any) -> bool:
    """Whether ``module._orig_mod`` is to answer, with the module itself. In PyTorch that is what a wrapper wraps.

    Libraries unwrap until ``hasattr`` says no, which would never end here. So when the same call asks twice in a row,
    the second answer is no. Reading the attribute by its name always works.
    """
    if id(module) not in CALLERS:
        return False
    frame: Any = sys._getframe(1)
    while frame.f_code.co_name == "__getattr__" and frame.f_back is not None:
        frame = frame.f_back
    if opcode.opname[frame.f_code.co_code[frame.f_lasti]].startswith("LOAD_"):
        return True
    question = id(module), frame.f_code, frame.f_lasti
    is_new = getattr(_latest, "question", None) != question
    _latest.question = question if is_new else None
    return is_new
