"""The defaults of process groups."""

from ._world import DEFAULT_TIMEOUT as default_pg_timeout

__all__ = ["default_pg_timeout"]
