"""oneDNN, which no backend uses. ``enabled`` is a hint about speed."""

enabled = False


def is_available() -> bool:
    """Return whether a backend uses oneDNN."""
    return False
