"""What the CPU can do."""

from importlib import import_module as _import_module


def get_cpu_capability() -> str:
    """Return ``"AVX512"``, ``"AVX2"`` or ``"DEFAULT"``: the widest vector instructions, in PyTorch's words."""
    has = _import_module("numpy._core._multiarray_umath").__cpu_features__
    return "AVX512" if has.get("AVX512_SKX") else "AVX2" if has.get("AVX2") else "DEFAULT"
