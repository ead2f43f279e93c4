"""What libraries ask before they choose a path that is only quick when compiled."""


def is_compile_supported(device_type: str) -> bool:
    """Return False, whatever ``device_type`` is."""
    return False
