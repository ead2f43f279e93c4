"""Print the versions, backends, CPU features, threads and cache folder that a bug report needs."""

from __future__ import annotations

import os
import platform

from .. import backends, cuda
from ..backends import _cupy
from ..backends._numba import cache, threads
from ..backends._selection import get_backend
from ..torch_version import __version__

_LIBRARIES = ("numpy", "numba", "llvmlite", "scipy", "ml_dtypes")
_VECTOR_FEATURES = ("sse4", "avx", "fma", "f16c", "amx", "neon", "sve")


def _version(library: str) -> str:
    from importlib import metadata  # slow to import

    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "not installed"


def _cpu() -> dict[str, object]:
    try:
        from ..backends._numba import target
    except ImportError as error:  # which is the very thing to report
        return {"CPU": f"{platform.machine()}; numba cannot be imported: {error}"}
    features = (each[1:] for each in target.FEATURES.split(",") if each.startswith("+"))
    return {
        "CPU": f"{target.CPU}, {8 * target.VECTOR_BYTES}-bit vectors",
        "CPU features": " ".join(each for each in features if each.startswith(_VECTOR_FEATURES)),
    }


def _gpus() -> str:
    count, why = _cupy.survey()
    names = ", ".join(map(cuda.get_device_name, range(count)))
    return f"{names} (CUDA {_cupy.toolkit_version()}, cuDNN {backends.cudnn.version()})" if count else f"none: {why}"


def report() -> str:
    facts = {
        "tensorlite": __version__,
        "Python": f"{platform.python_version()} ({platform.python_implementation()})",
        "system": platform.platform(),
        **{library: _version(library) for library in _LIBRARIES},
        "backends": ", ".join(name + " (default)" * (name == get_backend().name) for name in backends.available()),
        **_cpu(),
        "GPUs": _gpus(),
        "threads": f"{threads.get_num_threads()} (the machine has {os.cpu_count()} CPUs)",
        "cache folder": cache.folder() or "none, as there is no home folder. Set TENSORLITE_CACHE_DIR.",
    }
    return "\n".join(f"{name + ':':14}{value}" for name, value in facts.items())
