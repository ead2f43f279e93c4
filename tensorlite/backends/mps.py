"""Apple's GPUs, for which there is no backend."""


def is_available() -> bool:
    """Return whether tensors can be made on the ``mps`` device."""
    return False


is_built = is_available
