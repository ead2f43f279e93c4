"""Install a tiny distribution named torch, whose one module makes `torch` a name for tensorlite.

Packages that depend on torch then install without PyTorch. `pip uninstall torch` undoes it.
"""

from __future__ import annotations

import base64
import hashlib
import importlib.util
import os
import shlex
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from ..torch_version import __version__
from .run import ALIAS_FOLDER

_WHEEL = b"Wheel-Version: 1.0\nGenerator: tensorlite\nRoot-Is-Purelib: true\nTag: py3-none-any\n"

# It imports neither library. Ours is the only distribution named torch whose version has our name in it.
_PROBE = """
import importlib.metadata, importlib.util
spec = importlib.util.find_spec("torch")
others = [each for each in importlib.metadata.distributions(name="torch") if "tensorlite" not in each.version]
if others:
    print(others[0].locate_file("torch"))
elif spec and spec.origin and spec.submodule_search_locations:
    print(spec.submodule_search_locations[0])
"""


def write_wheel(folder: Path) -> Path:
    """Write the distribution as a wheel. It holds the same files that ``run`` puts on the path."""
    info = f"torch-{__version__}.dist-info"
    files = {"torch.py": Path(ALIAS_FOLDER, "torch.py").read_bytes(), f"{info}/WHEEL": _WHEEL}
    for path in sorted(Path(ALIAS_FOLDER, "torch.dist-info").iterdir()):
        files[f"{info}/{path.name}"] = path.read_bytes()
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"torch-{__version__}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # its date is fixed, so the wheel's hash in a lock file stays right
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data)
    return wheel


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def _python(*arguments: str, capture: bool = False) -> subprocess.CompletedProcess[str]:
    """Run this environment's Python as a user would from another folder, and without what ``run`` adds."""
    path = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each and each != ALIAS_FOLDER]
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(path)}
    return subprocess.run([sys.executable, "-P", *arguments], env=settings, capture_output=capture, text=True)


def _obstacle() -> str | None:
    if pytorch := _python("-c", _PROBE, capture=True).stdout.strip():
        return (
            f"PyTorch is installed here, at {pytorch}. Use a new environment, or run programs on tensorlite beside it: "
            "python -m tensorlite run SCRIPT"
        )
    if _python("-c", "import importlib.util as u, sys; sys.exit(not u.find_spec('tensorlite'))").returncode:
        return "tensorlite itself is not installed in this environment. In the project folder, run: pip install ."
    if importlib.util.find_spec("pip") is None:
        return "this environment has no pip. Add --wheel FOLDER, and install that wheel with your own installer."
    return None


def install() -> None:
    if obstacle := _obstacle():
        sys.exit(f"install-as-torch changed nothing: {obstacle}")
    with tempfile.TemporaryDirectory() as folder:
        wheel = str(write_wheel(Path(folder)))
        if status := _python("-m", "pip", "install", "--quiet", "--disable-pip-version-check", wheel).returncode:
            sys.exit(status)
    print(f"torch is now tensorlite. To undo this, run: {shlex.quote(sys.executable)} -m pip uninstall torch")
