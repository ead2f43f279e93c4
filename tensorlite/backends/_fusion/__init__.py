"""Turning a list of primitive calls into one native program, for the numba backend. ``compile`` is its only user.

``lowering`` says what each primitive becomes: elementwise steps, which ``grouping`` fuses, or the launches of a tuned
kernel, which ``capture`` lists. ``programs`` gives their results memory, and runs them.
"""
