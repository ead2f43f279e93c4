"""Where in the user's program something happens."""

from __future__ import annotations

import inspect
import os
import traceback

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def user_stack() -> list[tuple[str, int, str, None]]:
    """The calls in progress outside this package, innermost first, as ``traceback.format_list`` takes them."""
    calls = ((frame.f_code, line) for frame, line in traceback.walk_stack(inspect.currentframe()))
    return [
        (code.co_filename, line, code.co_name, None) for code, line in calls if not code.co_filename.startswith(PACKAGE)
    ]
