"""Pickles of format version 1 name some public functions by modules under ``tensorlite.ops``. These lead to them."""

import sys

from tensorlite._operations import _exchange, _storage
from tensorlite.nn import functional, grad

_HOMES = {"_conv": grad, "_exchange": _exchange, "_pooling": functional, "_storage": _storage}

sys.modules.update({f"{__name__}.{old}": home for old, home in _HOMES.items()})
