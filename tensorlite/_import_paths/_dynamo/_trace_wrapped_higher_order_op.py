"""What transformers puts round the ``vmap`` that makes its attention masks."""

import contextlib


class TransformGetItemToIndex(contextlib.nullcontext[None]):
    """A ``with`` block in which a mapped scalar may be an index. Here one always may."""
