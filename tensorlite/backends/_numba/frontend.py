"""numba as a front end alone: from Python functions to LLVM code that is not yet optimised.

Left to itself, numba optimises and assembles every function, and then again inside each caller. Kernels are nested
several calls deep, so doing both once, on the finished kernel, compiles them several times sooner.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba.core import codegen, compiler, config


class _Unoptimised(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Pipeline(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), function.__name__)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        result.library.finalize()
        key = object().__sizeof__  # callers look a function up by its entry point, which must be a built-in
        self.state.targetctx.insert_user_function(key, result.fndesc, [result.library])
        return result._replace(entry_point=key)


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging a program's own functions. Kernels have no form that Python could run."""
    config.reload_config()  # or numba would do so later, and might undo this
    disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
    try:
        yield
    finally:
        config.DISABLE_JIT = disabled


@_jit_enabled()
def _translated(function: Callable[..., Any], *signature: Any, **options: bool) -> Any:
    fixed = {"pipeline_class": _Pipeline, "error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True}
    return numba.njit(*signature, **fixed, **options)(function)


# These make a function callable from compiled code. A subroutine is for what is large and called from several places.
subroutine: Any = functools.partial(_translated, no_cfunc_wrapper=True)
inline: Any = functools.partial(subroutine, forceinline=True)


def with_helpers(function: Callable[..., Any], *helpers: Callable[..., Any]) -> Any:
    """``inline``, for plain Python code that calls the ``helpers`` of its own module."""
    names = function.__globals__ | {helper.__name__: inline(helper) for helper in helpers}
    return inline(types.FunctionType(function.__code__, names))


def translate(function: Callable[..., None], *kinds: Any) -> tuple[str, str]:
    """The LLVM code of a function and all that it calls, and the name by which C would call it."""
    translated = _translated(function, numba.types.void(*kinds), no_cfunc_wrapper=False, forceinline=True)
    (result,) = translated.overloads.values()
    return result.library.get_llvm_str(), result.fndesc.llvm_cfunc_wrapper_name
