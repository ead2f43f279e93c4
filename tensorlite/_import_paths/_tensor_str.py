"""The private side of printing, which libraries use to print tensors in their own ways."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tensorlite._core.tensor import Tensor
from tensorlite._operations import _printing
from tensorlite._operations._printing import set_printoptions


class _Options:
    def __init__(self) -> None:
        self.__dict__ = _printing.OPTIONS


PRINT_OPTS = _Options()


def get_printoptions() -> dict[str, Any]:
    """Return the keywords that give ``set_printoptions`` the present settings."""
    return dict(_printing.OPTIONS)


@contextlib.contextmanager
def printoptions(**kwargs: Any) -> Iterator[None]:
    """``set_printoptions`` for a block."""
    outer = get_printoptions()
    set_printoptions(**kwargs)
    try:
        yield
    finally:
        set_printoptions(**outer)


def _tensor_str(self: Tensor, indent: int) -> str:
    return _printing.bare_values(self, " " * indent)[indent:]


def _add_suffixes(tensor_str: str, suffixes: list[str], indent: int, force_newline: bool) -> str:
    return _printing.closed(tensor_str, suffixes, indent, force_newline)
