"""What can be wrong with a file."""

from __future__ import annotations

import pickle


class BadFile(RuntimeError, pickle.UnpicklingError):
    """The file cannot be loaded. PyTorch raises either base, depending on where the fault is."""


def cut_short(detail: str) -> BadFile:
    return BadFile(f"is cut short, as by an unfinished download or a full disk: {detail}")


def overclaims(detail: str) -> BadFile:
    return BadFile(f"claims more data than it holds: {detail}")


def damaged(detail: object) -> BadFile:
    return BadFile(f"is damaged: {detail}")


_STARTS = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`",
    b"<": "an HTML or XML page, probably an error page that was downloaded in its place",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"\x93NUMPY": "a NumPy array. Use numpy.load",
    b"\x89HDF": "an HDF5 file",
    b"GGUF": "a GGUF file",
    b"\x80": "a plain pickle. Use pickle.load if you trust it",
}


def not_a_checkpoint(head: bytes) -> BadFile:
    """Say what a file is, from its first bytes."""
    if head[257:262] == b"ustar":
        return BadFile("is a tar archive. If the earliest PyTorch wrote it, load it in PyTorch and save it again")
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    found = next((what for magic, what in _STARTS.items() if start.startswith(magic)), None)
    return BadFile(f"is not a checkpoint: it is {found}" if found else f"is not a checkpoint: it starts {head[:40]!r}")
