"""How the library was built."""

from tensorlite.torch_version import __version__


def show() -> str:
    """Return a description of the build. Libraries search it for the names of native libraries."""
    return f"tensorlite {__version__}, in pure Python. `python -m tensorlite info` tells more.\n"
