"""What happens in a compiled call. Its Python runs as ever, but ops return tensors whose values are *pending*.

The ops that have been put off make a *segment*, which runs when a value is needed, or before a write. A segment follows
a tree of the *traces* seen before, and one that comes again runs as a native program. Only ops that cannot fail, draw
or write are put off, so when they run makes no difference.
"""
