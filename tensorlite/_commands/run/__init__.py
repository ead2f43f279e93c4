"""Run a program with `torch` and its submodules as names for tensorlite, in its child processes too."""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import sys
import types

from ...backends._selection import set_default_backend
from ...compiler import _compile_all_modules
from ...distributed._launching import inherit_rank
from ...distributed._world import fail_job_at_exit

ALIAS_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "path")  # it holds `torch` and its metadata
_BACKEND = "_TENSORLITE_RUN_BACKEND"  # the environment is all that reaches every kind of child
_COMPILE = "_TENSORLITE_RUN_COMPILE"


def inherit_settings() -> None:
    inherit_rank()
    if _BACKEND in os.environ:
        set_default_backend(os.environ[_BACKEND])
    if _COMPILE in os.environ:
        _compile_all_modules()


def run(argv: list[str], is_module: bool, backend: str | None, compiles: bool = False) -> None:
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [ALIAS_FOLDER, os.environ.get("PYTHONPATH")]))
    if backend is not None:
        os.environ[_BACKEND] = backend
    if compiles:
        os.environ[_COMPILE] = "1"
        _compile_all_modules()
    sys.path.insert(0 if sys.flags.safe_path else 1, ALIAS_FOLDER)  # where PYTHONPATH would have put it
    sys.argv = argv
    try:
        if is_module:
            runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
        else:
            _run_script(argv[0])
    except SystemExit as error:
        fail_job_at_exit(error)
        raise
    except Exception as error:
        _report(error)
        sys.exit(1)


def _run_script(script: str) -> None:
    """Unlike ``runpy``, leave ``argv[0]`` as typed and ``__main__`` in place, as ``python script`` does."""
    if pkgutil.get_importer(script) is not None:  # a folder or a zip file
        runpy.run_path(script, run_name="__main__")
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__file__=(path := os.path.abspath(script)), __builtins__=builtins)
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        print(f"python -m tensorlite run: can't open file {script!r}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
    exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def _report(error: Exception) -> None:
    """Show the program's traceback without our own frames."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)
