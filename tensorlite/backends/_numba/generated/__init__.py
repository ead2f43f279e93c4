"""Kernels that are written straight in LLVM's language, each for the dtypes that it first meets.

``values`` and ``routines`` are the means of writing. The other modules are patterns, which work out a walk over their
operands in Python, and have machine code that depends on no size or stride.
"""
