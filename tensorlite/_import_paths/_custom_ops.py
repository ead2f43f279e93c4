"""The older home of two of ``library``'s functions."""

from tensorlite.library import get_ctx, impl_abstract

__all__ = ["get_ctx", "impl_abstract"]
