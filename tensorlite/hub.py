"""Checkpoints from URLs, kept in the folder that PyTorch uses, so that neither downloads them again."""

from __future__ import annotations

import hashlib
import os
import re
import urllib.request
from typing import Any, NoReturn
from urllib.parse import urlparse

from tqdm import tqdm

from . import serialization
from .serialization._replacing import replacing

__all__ = ["download_url_to_file", "get_dir", "load", "load_state_dict_from_url", "set_dir"]

HASH_REGEX = re.compile(r"-([0-9a-f]*)\.")  # the start of a file's SHA-256, in its name
_folder: str | None = None


def _get_torch_home() -> str:
    return os.path.expanduser(os.getenv("TORCH_HOME", os.path.join(os.getenv("XDG_CACHE_HOME", "~/.cache"), "torch")))


def get_dir() -> str:
    """Return the folder from ``set_dir``, or else ``hub`` in ``$TORCH_HOME`` or in the cache's ``torch``."""
    return _folder or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Choose the folder for downloads."""
    global _folder
    _folder = os.path.expanduser(d)


def download_url_to_file(url: str, dst: str, hash_prefix: str | None = None, progress: bool = True) -> None:
    """Download a file whole or not at all. Its SHA-256 must start with ``hash_prefix``."""
    with replacing(os.path.expanduser(dst)) as temporary:
        with tqdm(disable=not progress, unit="B", unit_scale=True) as bar:

            def show(blocks: int, block_size: int, total: int) -> None:
                bar.total = max(total, 0)
                bar.update(min(blocks * block_size, bar.total or blocks * block_size) - bar.n)

            urllib.request.urlretrieve(url, temporary, show)
        if hash_prefix is not None:
            with open(temporary, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            if not digest.startswith(hash_prefix):
                raise RuntimeError(f"download: invalid hash value: {url} has {digest}, not {hash_prefix}")


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """Load a checkpoint, downloading it if need be. ``check_hash`` holds it to the digits in ``name-<sha256>.ext``."""
    folder = model_dir or os.path.join(get_dir(), "checkpoints")
    name = file_name or os.path.basename(urlparse(url).path)
    if not os.path.exists(path := os.path.join(folder, name)):
        digits = HASH_REGEX.search(name) if check_hash else None
        os.makedirs(folder, exist_ok=True)
        download_url_to_file(url, path, digits[1] if digits else None, progress)
    return serialization.load(path, map_location, weights_only=weights_only)


def load(*args: Any, **kwargs: Any) -> NoReturn:
    """Raise NotImplementedError."""
    raise NotImplementedError("hub.load: tensorlite does not fetch and run code. Use load_state_dict_from_url.")
