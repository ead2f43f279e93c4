"""Defining operators, and giving them kernels and rules."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

from .._core import writes
from .._core.modes import no_grad
from .._core.nested import tensors_in
from .._dtypes import DType
from .._operations import _casting
from . import _operators
from ._keys import COMPOSITE, DEVICES, key_name
from ._operators import Kernel, OpOverload, OpOverloadPacket
from ._schema import Schema, infer_schema

DeviceTypes = str | Sequence[str] | None


def _overload(op: Any) -> OpOverload:
    if isinstance(op, CustomOpDef):
        return op._opoverload
    if isinstance(op, OpOverload):
        return _operators.find(op.name())
    if not isinstance(op, str):
        raise ValueError(f"library: needs an operator's overload or its name, as in 'mylib::scale', got {op!r}")
    return _operators.find(op)


def _decorating(register: Callable[[Any], Any], function: Any) -> Any:
    """Register ``function`` and return it, or with none return a decorator that does."""
    if function is None:
        return functools.partial(_decorating, register)
    if not callable(function):
        raise TypeError(f"library: needs a function, got {type(function).__name__}")
    register(function)
    return function


def _keys_for(types: DeviceTypes) -> list[str]:
    """The dispatch keys for device types. None and ``"default"`` mean all of them."""
    names = ["default"] if types is None else [types] if isinstance(types, str) else types
    return ["CompositeExplicitAutograd" if name == "default" else key_name(DEVICES.get(name, name)) for name in names]


class Library:
    """Defines operators in the namespace ``ns`` and gives them kernels. They last as long as the library does.

    Args:
        kind: ``"DEF"`` or ``"FRAGMENT"``, or ``"IMPL"`` for one that only gives kernels.
        dispatch_key: The key of the kernels that are given none.
    """

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("IMPL", "DEF", "FRAGMENT"):
            raise ValueError(f"Library: kind must be 'DEF', 'FRAGMENT' or 'IMPL', got {kind!r}")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._undo = contextlib.ExitStack()
        weakref.finalize(self, self._undo.close).atexit = False

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})"

    def define(self, schema: str, alias_analysis: str = "", *, tags: Any = ()) -> str:
        """Define an operator, and return its name. ``alias_analysis`` and ``tags`` are hints."""
        if self.kind == "IMPL":
            raise RuntimeError(f"Library.define: an 'IMPL' library cannot define {schema!r}. Use 'FRAGMENT'.")
        op = _operators.add(Schema(schema, self.ns))
        op.tags = list(tags) if isinstance(tags, Iterable) else [tags] * (tags is not None)
        self._undo.callback(_operators.remove, op)
        return op.name().partition("::")[2]

    def impl(
        self, op_name: str | OpOverload, fn: Kernel, dispatch_key: str = "", *, with_keyset: bool = False,
        allow_override: bool = False,
    ) -> None:  # fmt: skip
        """Make ``fn`` the kernel for a dispatch key, such as ``"CPU"``. With none, it serves for all."""
        if not callable(fn):
            raise TypeError(f"Library.impl: needs a function, got {type(fn).__name__}")
        if with_keyset:
            raise NotImplementedError("Library.impl: tensorlite does not support with_keyset")
        op = _overload(f"{self.ns}::{op_name}" if isinstance(op_name, str) and "::" not in op_name else op_name)
        key = key_name(dispatch_key or self.dispatch_key or COMPOSITE[0])
        if key not in op.kernels:
            self._undo.callback(op.kernels.pop, key, None)
        elif allow_override:
            self._undo.callback(op.kernels.__setitem__, key, op.kernels[key])
        else:
            raise RuntimeError(f"Library.impl: {op.name()} already has a kernel for {key}. Pass allow_override=True.")
        op.kernels[key] = fn

    def _register_fake(self, op_name: str, fn: Kernel, _stacklevel: int = 1, *, allow_override: bool = False) -> None:
        self.impl(op_name, fn, "Meta", allow_override=allow_override)

    def _destroy(self) -> None:
        """Take back all that this library has registered."""
        self._undo.close()


@contextlib.contextmanager
def _scoped_library(ns: str, kind: str, dispatch_key: str = "") -> Iterator[Library]:
    library = Library(ns, kind, dispatch_key)
    with library._undo:
        yield library


def _library(qualname: str, lib: Library | None) -> Library:
    namespace, _, name = qualname.partition("::")
    if not namespace or not name or "::" in name:
        raise ValueError(f"library: an operator's name looks like 'namespace::name', got {qualname!r}")
    return lib or _lasting_library(namespace)


@functools.cache
def _lasting_library(namespace: str) -> Library:
    return Library(namespace, "FRAGMENT")


def define(qualname: str, schema: str, *, lib: Library | None = None, tags: Any = ()) -> None:
    """Define the operator ``"namespace::name"``, with a schema such as ``"(Tensor x, int n) -> Tensor"``."""
    if not schema.lstrip().startswith("("):
        raise ValueError(f"library.define: the schema must have no name, as in '(Tensor x) -> Tensor', got {schema!r}")
    _library(qualname, lib).define(qualname + schema, tags=tags)


def impl(qualname: Any, types: Any, func: Any = None, *, lib: Library | None = None) -> Any:
    """Give an operator its kernel for device ``types``, or for all with ``"default"``. It is also a decorator.

    The older form ``impl(library, name, dispatch_key)`` is a decorator too.
    """
    if isinstance(qualname, Library):
        return _decorating(lambda kernel: qualname.impl(types, kernel, func or ""), None)
    library = _library(qualname, lib)

    def register(kernel: Kernel) -> None:
        for key in _keys_for(types):
            library.impl(qualname, kernel, key)

    return _decorating(register, func)


def register_kernel(op: Any, device_types: DeviceTypes, func: Any = None, /, *, lib: Library | None = None) -> Any:
    """Give an operator its kernel for ``device_types``, or for all with None. It is also a decorator."""
    overload = _overload(op)
    if (definition := _CUSTOM_OPS.get(overload)) is not None:
        return definition.register_kernel(device_types, func)
    return impl(overload.name(), device_types, func, lib=lib)


def register_fake(
    op: Any, func: Any = None, /, *, lib: Library | None = None, _stacklevel: int = 1, allow_override: bool = True
) -> Any:
    """Say what an operator returns on the meta device, where tensors have no values. It is also a decorator."""
    name = _overload(op).name()
    return _decorating(lambda fake: _library(name, lib).impl(name, fake, "Meta", allow_override=allow_override), func)


def _set_rule(overload: Any, lib: Library | None, name: str, rule: Any) -> None:
    """A rule that is given through a library goes when the library does."""
    if lib is not None:
        lib._undo.callback(setattr, overload.rules, name, getattr(overload.rules, name))
    setattr(overload.rules, name, rule)


def register_autograd(
    op: Any, backward: Callable[..., Any], /, *, setup_context: Any = None, lib: Library | None = None
) -> None:
    """Give an operator its gradient, ``backward(ctx, *grads)``, as for an ``autograd.Function``.

    ``setup_context(ctx, inputs, output)`` saves what that needs. It also gets any ``keyword_only_inputs``.
    """
    overload = _overload(op)
    schema = overload._schema
    if schema.is_mutable or any(each.is_aliased for each in schema.returns):
        raise RuntimeError(f"register_autograd: cannot register a formula for the non-functional operator {schema}")
    _refuse_keyword_tensors("register_autograd", schema)
    _set_rule(overload, lib, "backward", backward)
    _set_rule(overload, lib, "setup_context", setup_context)


def register_vmap(op: Any, func: Any = None, /, *, lib: Library | None = None) -> Any:
    """Say how ``vmap`` runs an operator: ``func(info, in_dims, *args)`` returns the result and its ``out_dims``."""
    overload = _overload(op)
    _refuse_keyword_tensors("register_vmap", overload._schema)
    return _decorating(functools.partial(_set_rule, overload, lib, "vmap"), func)


def register_autocast(op: Any, device_type: str, cast_inputs: DType, /, *, lib: Library | None = None) -> None:
    """Under autocast, convert an operator's floating-point arguments to ``cast_inputs``, and turn autocast off."""
    if device_type not in ("cpu", "cuda"):
        raise ValueError(f"register_autocast: device_type must be 'cpu' or 'cuda', got {device_type!r}")
    overload = _overload(op)

    def with_casts(*args: Any, **kwargs: Any) -> Any:
        return overload._run(*_casting.cast((args, kwargs), device_type, cast_inputs))

    _library(overload.name(), lib).impl(overload, with_casts, "Autocast" + DEVICES[device_type], allow_override=True)


def _refuse_keyword_tensors(caller: str, schema: Schema) -> None:
    if any(each.kwarg_only and each.type.startswith("Tensor") for each in schema.arguments):
        raise NotImplementedError(f"{caller}: tensors cannot be keyword-only arguments, as in {schema}")


class _FakeContext:
    def new_dynamic_size(self, *, min: int = 0, max: int | None = None) -> NoReturn:
        raise RuntimeError("library: the shape of this operator's result depends on values, which meta tensors lack")

    create_unbacked_symint = new_dynamic_size


def get_ctx() -> Any:
    """Return the context of a fake kernel. Sizes are never symbolic, so its ``new_dynamic_size`` raises."""
    return _FakeContext()


class CustomOpDef:
    """What ``custom_op`` returns. Call it as the function was called. Its methods are this module's functions."""

    def __init__(self, name: str, schema: str, function: Kernel, tags: Any) -> None:
        library = _library(name, None)
        parsed = Schema(name + schema, library.ns)
        _refuse_keyword_tensors("custom_op", parsed)
        earlier = _operators.PACKETS.get(parsed.name, OpOverloadPacket("", ""))._overloads
        if (replaced := earlier.get(parsed.overload_name or "default")) in _CUSTOM_OPS:  # a notebook's cell ran again
            _operators.remove(_CUSTOM_OPS.pop(replaced)._opoverload)
        library.define(name + schema, tags=tags)
        self._qualname, self._schema, self._init_fn = name, schema, function
        self._opoverload: OpOverload = _operators.find(name)
        self._opoverload.rules.backward = self._no_gradient
        self._opoverload.kernels["Meta"] = self._no_fake
        functools.update_wrapper(self, function, updated=())
        _CUSTOM_OPS[self._opoverload] = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._opoverload(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._qualname})>"

    def _no_gradient(self, ctx: Any, *grads: Any) -> NoReturn:
        raise RuntimeError(
            f"Trying to backward through {self._opoverload} but no autograd formula was registered. "
            "Give it one with register_autograd."
        )

    def _no_fake(self, *args: Any, **kwargs: Any) -> None:
        if self._opoverload._schema.returns:
            raise RuntimeError(f"{self._qualname} has no fake impl for meta tensors. Give it one with register_fake.")

    def _guarded(self, kernel: Kernel, /, *args: Any, **kwargs: Any) -> Any:
        """Keep a kernel's insides off the tape, and hold it to what the schema says of memory."""
        with no_grad():
            returned = kernel(*args, **kwargs)
        storages = {id(x._storage or x) for x in tensors_in(args)}
        for x in tensors_in(returned):
            if id(x._storage or x) in storages:
                raise RuntimeError(
                    f"{self._qualname}: an output may not be an input or alias one, or another output. Return a clone."
                )
            storages.add(id(x._storage or x))
        for argument, value in zip(self._opoverload._schema.arguments, args):
            for x in tensors_in(value) if argument.is_write else ():
                writes.count_write(x)  # the kernel may have written through NumPy
        return returned

    def register_kernel(self, device_types: DeviceTypes, fn: Any = None, /) -> Any:
        keys, kernels = _keys_for(device_types), self._opoverload.kernels
        return _decorating(lambda fn: kernels.update(dict.fromkeys(keys, functools.partial(self._guarded, fn))), fn)

    def register_fake(self, fn: Any, /) -> Any:
        return register_fake(self, fn)

    def register_autograd(self, backward: Callable[..., Any], /, *, setup_context: Any = None) -> None:
        register_autograd(self, backward, setup_context=setup_context)

    def register_vmap(self, func: Any = None) -> Any:
        return register_vmap(self, func)

    def register_autocast(self, device_type: str, cast_inputs: DType) -> None:
        register_autocast(self, device_type, cast_inputs)


_CUSTOM_OPS: dict[Any, CustomOpDef] = {}  # by their overloads


def custom_op(
    name: str, fn: Any = None, /, *, mutates_args: Iterable[str] | str, device_types: DeviceTypes = None,
    schema: str | None = None, tags: Any = None,
) -> Any:  # fmt: skip
    """Make a function the operator ``"namespace::name"``, whose insides autograd does not see. It is also a decorator.

    Args:
        mutates_args: The names of the arguments that it writes, or ``"unknown"``.
        device_types: The devices that the function serves. With None, all.
        schema: Its signature, as for ``define``. With None, it comes from the function's annotations.
    """
    if fn is None:
        return functools.partial(
            custom_op, name, mutates_args=mutates_args, device_types=device_types, schema=schema, tags=tags
        )
    if schema is not None and mutates_args != "unknown":
        written = {each.name for each in Schema("op" + schema, "").arguments if each.is_write}
        if written != set(mutates_args):
            raise ValueError(f"custom_op: the schema writes {sorted(written)}, but mutates_args is {mutates_args}")
    definition = CustomOpDef(name, schema or infer_schema(fn, mutates_args=mutates_args), fn, tags)
    definition.register_kernel(device_types, fn)
    return definition
