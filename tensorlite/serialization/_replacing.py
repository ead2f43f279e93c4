"""Giving a path new contents, so that it holds a whole file whenever the writer fails or is killed.

The contents go to a draft, which a rename then puts in place. A rename makes the path name another file, though, so
where the old file can be reached in some other way, that file is given the new contents too and keeps the path.
"""

from __future__ import annotations

import contextlib
import errno
import os
import platform
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator

from .._operations._storage import is_mapped

_DRAFT_NAME = re.compile(r"\.tensorlite-([0-9a-f]{8})-([0-9]{1,9})-[0-9a-f]{12}\.tmp")  # a host, a process, a token
_ABANDONED_AFTER = 24 * 3600  # seconds; whether another host's process still runs cannot be asked
_CROWDED = 1000  # entries
_crowded_folders: set[str] = set()  # tidied only once, or filling a folder would take quadratic time


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yield the path of an empty file to write into. Its contents become those of ``path`` if the block succeeds."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device cannot be replaced
        yield path
        return
    folder = os.path.dirname(target := os.path.realpath(path))
    if not os.path.isdir(folder):
        raise RuntimeError(f"save: the parent directory {folder} does not exist")
    exists = os.path.exists(path)
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    # A descriptor's path, such as /dev/fd/3, may lead to a file that has no name.
    if exists and not (os.path.exists(target) and os.access(folder, os.W_OK)):
        with _draft(tempfile.gettempdir(), 0o600) as draft:
            yield draft
            _overwrite(path, draft)
        return
    with _draft(folder, os.stat(target).st_mode & 0o777 if exists else 0o666) as draft:
        yield draft
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())
        _put_in_place(draft, target)


@contextlib.contextmanager
def _draft(folder: str, mode: int) -> Iterator[str]:
    """A new file. Where the system allows, it has no name, and so vanishes with a process that is killed."""
    _remove_abandoned_drafts(folder)
    mode |= 0o600
    with contextlib.ExitStack() as stack:
        if (descriptor := _open_unnamed(folder, mode)) is not None:
            stack.callback(os.close, descriptor)
            yield f"/proc/self/fd/{descriptor}"
        else:
            name = stack.enter_context(_spare_name(folder))
            os.close(os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode))
            yield name


def _open_unnamed(folder: str, mode: int) -> int | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # not every file system can
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, mode)
    return None


@contextlib.contextmanager
def _spare_name(folder: str) -> Iterator[str]:
    """An unused path, whose file is removed after the block."""
    name = os.path.join(folder, f".tensorlite-{_host()}-{os.getpid()}-{os.urandom(6).hex()}.tmp")
    try:
        yield name
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(name)


def _put_in_place(draft: str, target: str) -> None:
    folder = os.path.dirname(target)
    with _spare_name(folder) as old_file, _spare_name(folder) as new_file:
        if os.path.islink(draft):
            # With a dir_fd, which an absolute path does not use, Python follows the link to the unnamed file.
            os.link(draft, new_file, src_dir_fd=0, follow_symlinks=True)
            draft = new_file
        if not os.path.exists(target):
            return os.replace(draft, target)
        old, new = os.stat(target), os.stat(draft)
        keeps_file = _must_stay_the_same_file(old, new)
        try:
            if old.st_mode != new.st_mode:  # file systems that have one mode for all files refuse any change
                os.chmod(draft, old.st_mode)
            if keeps_file:
                os.link(target, old_file)
            os.replace(draft, target)
        except OSError as error:  # the file is a mount point, say, or the file system has no links
            if is_mapped(old) or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
                raise
            return _overwrite(target, draft)
        if keeps_file:  # meanwhile the path names the finished draft
            _overwrite(old_file, target)
            os.replace(old_file, target)


def _must_stay_the_same_file(old: os.stat_result, new: os.stat_result) -> bool:
    if is_mapped(old):  # new contents would change the tensors that were loaded from it
        return False
    is_placeholder = not old.st_size  # most likely a temporary file, which another process may hold open
    return is_placeholder or old.st_nlink > 1 or (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid) or _is_open(old)


def _is_open(file: os.stat_result) -> bool:
    """Whether this process has the file open."""
    for descriptor in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ():
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(int(descriptor)), file):
                return True
    return False


def _overwrite(path: str, source: str) -> None:
    """Copy one file into another. The part that needs more room goes first, so that a full disk changes nothing."""
    if is_mapped(os.stat(path)):
        raise RuntimeError(f"save: {path} can only be rewritten in place, which would change tensors mapped from it")
    old_size = os.path.getsize(path)
    with open(source, "rb") as new:
        try:
            with open(path, "ab") as old:
                new.seek(old_size)
                shutil.copyfileobj(new, old)
        except BaseException:
            os.truncate(path, old_size)
            raise
        with open(path, "r+b") as old:
            new.seek(0)
            shutil.copyfileobj(new, old)
            old.truncate()
            os.fsync(old.fileno())


def _host() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"


def _remove_abandoned_drafts(folder: str) -> None:
    if folder in _crowded_folders or not os.access(folder, os.R_OK):
        return
    if len(names := os.listdir(folder)) > _CROWDED:
        _crowded_folders.add(folder)
    for match in filter(None, map(_DRAFT_NAME.fullmatch, names)):
        path = os.path.join(folder, match[0])
        with contextlib.suppress(OSError):  # it is another user's, or has just gone
            is_old = time.time() - os.stat(path).st_ctime > _ABANDONED_AFTER
            if is_old or (match[1] == _host() and _has_ended(int(match[2]))):
                os.remove(path)


def _has_ended(process: int) -> bool:
    try:
        if os.name == "posix":
            os.kill(process, 0)  # sends nothing
    except ProcessLookupError:
        return True
    return False
