"""PyTorch's flags for ``einsum``. Both are hints: it always orders its products with opt_einsum."""

enabled = True
strategy = "auto"


def is_available() -> bool:
    """Return True."""
    return True
