"""Turning a list of primitive calls into one native program, for the numba backend. ``compile`` is its only user.

``lowering`` says what each primitive becomes: elementwise steps, or the launches of a tuned kernel, which ``capture``
lists. ``scheduling`` puts the steps into ``groups``, each of which is one fused kernel. ``programs`` gives all their
results memory, and runs them.
"""
