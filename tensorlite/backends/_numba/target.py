"""The CPU that kernels are compiled for. As in numba, NUMBA_CPU_NAME and NUMBA_CPU_FEATURES choose another."""

from llvmlite import binding as llvm
from numba.core import codegen, config

CPU: str = llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
FEATURES: str = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

_has = set(FEATURES.split(","))
IS_X86 = llvm.get_process_triple().startswith("x86")
VECTOR_BYTES = 64 if "+avx512f" in _has else 32 if "+avx" in _has else 16
CONVERTS_FLOAT16 = "+f16c" in _has if IS_X86 else llvm.get_process_triple().startswith(("aarch64", "arm64"))
REGISTERS = 16 if IS_X86 and "+avx512f" not in _has else 32
MASKS_BYTES = "+avx512bw" in FEATURES.split(",")  # whether a part of a vector of narrow elements moves in one step
