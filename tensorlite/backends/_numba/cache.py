"""Compiled kernels on disk. Whatever is wrong with the cache, the cost is a recompile.

numba's own cache is not used: it raises on a damaged or read-only folder, misses edits to callees, and can load
the wrong code after two processes have compiled at once. Here a file is named by a hash of everything that shaped
it, starts with a hash of its name and contents, and appears by an atomic rename.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import uuid
from pathlib import Path

import platformdirs


def folder() -> Path | None:
    """None for a user who has no home folder and has named no other."""
    if chosen := os.environ.get("TENSORLITE_CACHE_DIR"):
        return Path(chosen)
    try:
        usual = Path(platformdirs.user_cache_dir("tensorlite", appauthor=False))
    except RuntimeError:
        return None
    return usual if usual.is_absolute() else None  # older versions of platformdirs leave the "~" in


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    if (place := folder()) is None:
        return None
    try:
        data = (place / key).read_bytes()
    except OSError:
        return None
    return data[32:] if data[:32] == _seal(key, data[32:]) else None


def write(key: str, code: bytes) -> None:
    if (place := folder()) is None:
        return
    draft = place / f"{key}.{uuid.uuid4().hex}.tmp"
    with contextlib.suppress(OSError):
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(_seal(key, code) + code)
            draft.replace(place / key)
        finally:
            draft.unlink(missing_ok=True)
