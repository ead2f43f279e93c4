"""Intel's Math Kernel Library, which no backend calls."""


def is_available() -> bool:
    """Return whether a backend calls MKL."""
    return False
