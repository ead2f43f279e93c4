"""One definition of an op gives its function, method, in-place and ``out=`` forms."""

from __future__ import annotations

import functools
import inspect
import math
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

from .. import _api, _dtypes
from .._core import writes
from .._core.interception import CALL_HOOKS, hook_for
from .._core.modes import LOCAL
from .._core.overriding import INERT, MODES_HOOK, mark_overridable, offer, takes_over
from .._core.tensor import Tensor
from . import overwriting
from .shortcuts import with_shortcuts
from .spellings import NAMED_ERRORS, UNUSUAL, as_error_of, factors_by_position, parameters, respelled

F = TypeVar("F", bound=Callable[..., Any])


class Form(NamedTuple):
    """One public name, as the stub generator needs it."""

    kind: str  # "function", "method" or "property"
    name: str
    definition: Callable[..., Any]
    takes_out: bool = False


FORMS: list[Form] = []
# The running call's ``out``. Its layout decides which element gets which random number.
DESTINATION: ContextVar[Tensor | None] = ContextVar("tensorlite_out", default=None)
_ACCUMULATING = ("sum", "nansum", "mean", "prod", "cumsum", "cumprod")  # these compute in the dtype of out


def export(
    *aliases: str, function: bool = True, method: bool = True, inplace: bool = False, out: bool = True
) -> Callable[[F], F]:
    """Publish an op under its own name and ``aliases``. The decorated name stays the bare definition."""

    def publish(definition: F) -> F:
        for name in (definition.__name__, *aliases):
            if function:
                FORMS.append(Form("function", name, definition, out))
                public = checked(definition, name, out)
                public.__module__ = "tensorlite"
                setattr(_api, name, public)
                _api.__all__.append(name)
            if method:
                attach(name, checked(definition, name), definition)
            if inplace:
                attach(name + "_", checked(in_place(definition), name + "_"), definition)
        return definition

    return publish


def function(*aliases: str, out: bool = True) -> Callable[[F], F]:
    return export(*aliases, method=False, out=out)


def method(*aliases: str, inplace: bool = False) -> Callable[[F], F]:
    return export(*aliases, function=False, inplace=inplace)


def publisher(module: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that makes a definition a function of ``module``, with ``out=``."""

    def publish(definition: Callable[..., Any]) -> Callable[..., Any]:
        public = checked(definition, takes_out=True)
        public.__module__ = module
        return public

    return publish


def attach(name: str, implementation: Callable[..., Any], definition: Callable[..., Any] | None = None) -> None:
    """Make a method of a function, with no wrapper."""
    FORMS.append(Form("method", name, definition or implementation))
    setattr(Tensor, name, implementation)


def hooked(definition: F, name: str | None = None, offered_as: str | None = None) -> F:
    """Let overrides and call hooks see an operator, whose arguments Python itself has put in order.

    ``offered_as`` names the method that ``__torch_function__`` gets in its place, as in PyTorch.
    """
    name = name or definition.__name__

    @functools.wraps(definition)
    def public(*args: Any, **kwargs: Any) -> Any:
        for x in args:
            if type(x) not in INERT and takes_over(x):
                return offer(name, getattr(Tensor, offered_as) if offered_as else public, args, kwargs)
        if CALL_HOOKS and (hook := hook_for(name, args, kwargs)):
            is_renamed = offered_as and hook is MODES_HOOK
            return hook.call(name, getattr(Tensor, str(offered_as)) if is_renamed else public, args, kwargs)
        return definition(*args, **kwargs) if kwargs else definition(*args)

    return mark_overridable(cast(F, public))


def special(definition: F) -> F:
    """Publish a method that Python calls, such as ``__len__``."""
    attach(definition.__name__, hooked(definition), definition)
    return definition


def internal(definition: F) -> F:
    """Make a method for the library's own use, which passes no hook."""
    attach(definition.__name__, definition)
    return definition


def attribute(definition: F) -> F:
    """Publish a read-only property."""
    name = definition.__name__

    @functools.wraps(definition)
    def read(x: Tensor) -> Any:
        if type(x) not in INERT and takes_over(x):
            return offer(name, public.__get__, (x,), {})
        if CALL_HOOKS and (hook := hook_for(name, (x,), {})):
            return hook.call(name, public.__get__, (x,), {})
        return definition(x)

    public = property(read)
    FORMS.append(Form("property", name, definition))
    setattr(Tensor, name, public)
    return definition


def named(name: str, doc: str, definition: F) -> F:
    """Name a function that a factory made."""
    definition.__name__ = definition.__qualname__ = name
    definition.__doc__ = doc
    return definition


def in_place(definition: F) -> F:
    name = definition.__name__ + "_"
    compute = _with_any_shortcuts(definition, definition, name)

    @functools.wraps(definition)
    def update(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return overwriting.update(name, compute, input, *args, **kwargs)

    vars(update).pop("is_planned", None)
    update.__doc__ = f"The in-place form of :meth:`{definition.__name__}`."
    return cast(F, update)


def checked(definition: F, name: str | None = None, takes_out: bool = False) -> F:
    """Wrap a definition for users. Argument types are looked at only after a failure, so this costs one call."""
    name = name or definition.__name__

    @functools.wraps(definition)
    def public(*args: Any, **kwargs: Any) -> Any:
        for x in (*args, *kwargs.values()) if kwargs else args:
            if type(x) not in INERT and takes_over(x):
                return offer(name, published, args, kwargs)
        if CALL_HOOKS and (hook := hook_for(name, args, kwargs)):
            return hook.call(name, published if hook is MODES_HOOK else public, args, kwargs)
        try:
            if not kwargs:
                return definition(*args)
            if not UNUSUAL.isdisjoint(kwargs):
                given, kwargs = kwargs, respelled(name, definition, kwargs)
                if given.get("pin_memory") and "pin_memory" not in kwargs:
                    made = public(*args, **kwargs)
                    return made.detach().pin_memory().requires_grad_(made.requires_grad)
            if "dtype" in kwargs and type(kwargs["dtype"]) is type:
                kwargs["dtype"] = _dtypes.BY_PYTHON_TYPE.get(kwargs["dtype"], kwargs["dtype"])
            if takes_out and "out" in kwargs:
                return _into(name, definition, args, **kwargs)
            return definition(*args, **kwargs)
        except AttributeError:
            _check_types(name, definition, args, kwargs)
            raise
        except MemoryError as error:
            raise as_error_of(name, error) from None
        except NAMED_ERRORS as error:
            if type(error) is TypeError and (factors := factors_by_position(name, definition, args)):
                return public(*factors[0], **factors[1], **kwargs)
            as_error_of(name, error)
            raise

    public.__name__ = public.__qualname__ = name
    published = mark_overridable(cast(F, _with_any_shortcuts(public, definition, name)))
    return published


def _with_any_shortcuts(form: F, definition: Callable[..., Any], name: str) -> F:
    return with_shortcuts(form, name) if getattr(definition, "is_planned", False) else form


def _check_types(op: str, definition: Callable[..., Any], args: Any, kwargs: Any) -> None:
    signature = inspect.signature(definition)
    wanted = {"Tensor": Tensor, "Operand": Tensor | _dtypes.Number, "DType": _dtypes.dtype}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        annotation = str(signature.parameters[name].annotation)
        kind = annotation.removesuffix(" | None")
        if kind in wanted and not isinstance(value, wanted[kind]) and (value is not None or kind == annotation):
            needs = "a tensorlite dtype" if kind == "DType" else "a Tensor"
            raise TypeError(f"{op}: argument {name!r} must be {needs}, not {type(value).__name__}") from None


def _into(op: str, definition: Callable[..., Any], args: Any, /, out: Any, **kwargs: Any) -> Any:
    if out is None:
        return definition(*args, **kwargs)
    targets = tuple(out) if isinstance(out, tuple | list) else (out,)
    if not all(isinstance(target, Tensor) for target in targets):
        raise TypeError(f"{op}: out must be a Tensor or a tuple of them, got {type(out).__name__}")
    if "device" in parameters(definition):  # a creation function makes what out already is
        kwargs = {"dtype": targets[0].dtype, "device": targets[0].device} | kwargs
    elif op in _ACCUMULATING and kwargs.get("dtype") is None:
        kwargs["dtype"] = targets[0].dtype
    token = DESTINATION.set(targets[0] if targets else None)
    try:
        is_single = len(targets) == 1
        returned = (
            overwriting.into(op, definition, targets[0], args, kwargs) if is_single else definition(*args, **kwargs)
        )
    finally:
        DESTINATION.reset(token)
    if getattr(definition, "is_one_pass", False) and is_single and returned is targets[0]:
        return returned
    results = returned if isinstance(returned, tuple) else (returned,)
    if len(results) != len(targets):
        raise TypeError(f"{op}: out must hold {len(results)} tensors, got {len(targets)}")
    if LOCAL.state.recording and any(x.requires_grad for x in (*results, *targets)):
        raise RuntimeError(f"{op}: out= does not support automatic differentiation, but an argument requires grad")
    for result, target in zip(results, targets):  # check every output before writing any
        writes.check_writable(op, target, False)
        writes.check_castable(op, result, target)
    for result, target in zip(results, targets):
        if target._shape != result._shape and not target._is_sparse:
            _resize(op, target, result._shape)
        writes.write(op, target, result)
    return tuple.__new__(type(returned), targets) if isinstance(returned, tuple) else targets[0]


def _resize(op: str, target: Tensor, shape: tuple[int, ...]) -> None:
    if target.numel():
        warnings.warn(f"{op}: an output of shape {target._shape} was resized to {shape}", stacklevel=4)
    count = math.prod(shape)
    fits = target.is_contiguous() and target.numel() >= count
    target.data = target.view(-1)[:count].view(shape) if fits else target.new_empty(shape)
