"""The home of ``torchrun``'s errors."""
