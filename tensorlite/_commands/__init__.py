"""The commands of ``python -m tensorlite``, and the generator of ``_api.pyi``."""
