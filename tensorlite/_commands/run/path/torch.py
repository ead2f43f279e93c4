"""Makes ``torch`` a name for tensorlite. ``run`` puts this folder on the path, and ``install-as-torch`` copies it."""

import importlib.util
import os
import sys

_project, _is_under_run, _ = __file__.rpartition(os.path.join("tensorlite", "_commands", "run", "path"))
if _is_under_run and importlib.util.find_spec("tensorlite") is None:  # the parent found it in its working directory
    sys.path.append(_project)

from tensorlite._commands.run import alias  # noqa: E402

alias.install(is_installed=not _is_under_run)
