"""The closed set of primitives. Whatever computes, writes or reads values does so in one, so a mode misses nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from .._device import OutOfMemoryError
from ..backends._host import QUIET
from .interception import Operands, Options, send_to_newest_mode
from .modes import LOCAL

PRIMITIVES: dict[str, Operation] = {}


class Operation:
    """What every primitive has. It is called with its *operands* by position, and its *options* by keyword.

    Args:
        tensors: The options that are tensors, or tuples of them, such as indices.
        batching: How ``vmap`` runs it on all samples at once. See ``_dispatch.families``. With none, it loops.
        draws: It makes random numbers.
    """

    is_closed: ClassVar[bool] = False  # set once the package is imported

    def __init__(
        self, name: str, tensors: tuple[str, ...] = (), batching: Callable[..., Any] | None = None, draws: bool = False
    ) -> None:
        if Operation.is_closed or name in PRIMITIVES:
            raise RuntimeError(f"the primitive {name!r} must be defined once, while tensorlite is being imported")
        PRIMITIVES[name] = self
        self.name, self.tensors, self.batching_rule, self.draws = name, tensors, batching, draws

    def __call__(self, *operands: Any, **options: Any) -> Any:
        raise NotImplementedError

    def inputs(self, operands: Operands, options: Options) -> Iterator[Any]:
        """The operands, and then the tensors among the options."""
        yield from operands
        for name in self.tensors:
            value = options[name]
            yield from value if type(value) is tuple else (value,)

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"


class Effect(Operation):
    """A primitive that makes no new tensor: it writes, checks or reads values. ``run`` gets the tensors themselves.

    On tensors that have no values, ``run`` does as much as needs none, or raises.
    """

    def __init__(self, run: Callable[..., Any], name: str, **traits: Any) -> None:
        super().__init__(name, **traits)
        self.run = run

    @classmethod
    def define(cls, name: str, **traits: Any) -> Callable[[Callable[..., Any]], Effect]:
        """The constructor, as a decorator of ``run``."""
        return lambda run: cls(run, name, **traits)

    def __call__(self, *operands: Any, **options: Any) -> Any:
        state = LOCAL.state
        if state.modes:
            return send_to_newest_mode(state, self, operands, options)
        for x in operands:
            if x is not None and x._description.format is not None:
                return x._description.format.primitive(self, operands, options)
        try:
            return self.run(*operands, **options)
        except MemoryError as error:
            raise OutOfMemoryError(f"{self.name}: {error}") from None


def quietly(kernel: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call a kernel without NumPy's warnings of overflow and the like, which PyTorch never gives."""
    return QUIET.copy().run(kernel, *args, **options)
