"""Where in the user's program something happens."""

from __future__ import annotations

import inspect
import os
import sys
import traceback

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OWN_CODE = PACKAGE, "<tensorlite "  # the second is made from templates


def user_stack() -> list[tuple[str, int, str, None]]:
    """The calls in progress outside this package, innermost first, as ``traceback.format_list`` takes them."""
    calls = ((frame.f_code, line) for frame, line in traceback.walk_stack(inspect.currentframe()))
    return [
        (code.co_filename, line, code.co_name, None)
        for code, line in calls
        if not code.co_filename.startswith(_OWN_CODE)
    ]


def user_stacklevel() -> int:
    """The ``stacklevel`` at which a warning from the caller names the user's own line."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_OWN_CODE):
        frame, level = frame.f_back, level + 1
    return level
