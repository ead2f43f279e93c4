"""The CPU time that control groups allow this process."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_LIMIT_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def cores_allowed(process: Path = Path("/proc/self")) -> int | None:
    """The cores' worth of time under the tightest quota, or None if there is none."""
    limits = []
    with contextlib.suppress(OSError, ValueError):  # other systems have no such files
        for folder, version in _groups(process):
            with contextlib.suppress(OSError, ValueError):  # with no limit, the first number is "max" or -1
                text = " ".join((folder / name).read_text() for name in _LIMIT_FILES[version])
                allowed, period = map(int, text.split())
                if allowed > 0:
                    limits.append(math.ceil(allowed / period))
    return min(limits, default=None)


def _groups(process: Path) -> Iterator[tuple[Path, str]]:
    """The folders of the process's own groups and of those above them, whose quotas bind it too."""
    own = {}
    for line in (process / "cgroup").read_text(errors="surrogateescape").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in (process / "mountinfo").read_text(errors="surrogateescape").splitlines():
        mount, _, filesystem = line.partition(" - ")
        (top, mounted_at), (version, *_, options) = mount.split()[3:5], filesystem.split()
        if version in own and (version == "cgroup2" or "cpu" in options.split(",")):
            # A container sees only the part of the tree from ``top`` down.
            inside = own[version].relative_to(top) if own[version].is_relative_to(top) else PurePosixPath()
            for group in (inside, *inside.parents):
                yield Path(mounted_at, group), version
