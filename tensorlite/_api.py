"""The functions and tensor methods that ``_operations`` defines, gathered here at import.

``_api.pyi`` shows them to editors and type checkers. ``make stubs`` generates it.
"""

__all__: list[str] = []


class TensorMethods:
    __slots__ = ()
