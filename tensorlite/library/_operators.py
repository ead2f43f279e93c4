"""Registered operators, and how a call finds its kernel.

An operator is no primitive: its kernels are written in ops, or leave for NumPy and come back. A call passes autocast,
then the gradient, then reaches the kernel for its device.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from typing import Any

from .._core.interception import Operands, Options, is_transformed
from .._core.modes import LOCAL
from .._core.nested import tensors_in
from .._core.overriding import _is_torch_function_mode_enabled, offer, takes_over
from .._device import device, layout
from .._operations import _casting
from ..backends._selection import get_backend
from ._gradients import Rules, call_with_rules
from ._keys import COMPOSITE, DEVICES, EXCLUDED, DispatchKey, DispatchKeySet, _ExcludeDispatchKeyGuard, key_name
from ._schema import Schema

Kernel = Callable[..., Any]
PACKETS: dict[str, OpOverloadPacket] = {}  # by "namespace::name"


class OperatorBase:
    """Something in ``ops``. It is one object for good, so it can be compared and be a key."""

    namespace: str
    __name__: str

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_torch_function_mode_enabled() or any(map(takes_over, (*args, *kwargs.values()))):
            return offer(str(self), self, args, kwargs)
        return self._run(args, kwargs)

    def _run(self, args: Operands, kwargs: Options) -> Any:
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{self.namespace}.{self.__name__}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"tensorlite.ops:{self}",)


class OpOverload(OperatorBase):
    """One signature of an operator, such as ``ops.mylib.scale.default``, with its kernels."""

    def __init__(self, packet: OpOverloadPacket, overload: str) -> None:
        self.overloadpacket, self.namespace, self._overloadname = packet, packet.namespace, overload
        self._opname, self.__name__ = packet.__name__, f"{packet.__name__}.{overload}"
        self.tags: list[Any] = []
        self.kernels: dict[str, Kernel] = {}
        self.rules = Rules()

    _schema: Schema

    def name(self) -> str:
        return f"{self.namespace}::{self.__name__.removesuffix('.default')}"

    def has_kernel_for_dispatch_key(self, key: str | DispatchKey) -> bool:
        return key_name(key) in self.kernels

    def _run(self, args: Operands, kwargs: Options) -> Any:
        args, kwargs = self._schema.bind(args, kwargs)
        values = (*args, *kwargs.values())
        tensors = tensors_in(values)
        devices = [x.device for x in tensors] or [x for x in values if isinstance(x, device)] or [get_backend().device]
        device_type = next((each.type for each in devices if each.type != "cpu"), "cpu")
        key = DEVICES.get(device_type, "CPU")  # the arrays of other libraries are served as the CPU's are

        if device_type in _casting.current().enabled and (kernel := self.kernels.get("Autocast" + key)):
            with _ExcludeDispatchKeyGuard(DispatchKeySet("Autocast" + key)):
                return kernel(*args, **kwargs)
        if "Autograd" in EXCLUDED.get():
            return self._kernel(key, tensors)(*args, **kwargs)
        if kernel := self.kernels.get("Autograd" + key) or self.kernels.get("Autograd"):
            return kernel(*args, **kwargs)
        is_recorded = LOCAL.state.recording and any(x.requires_grad for x in tensors)
        if self.rules.are_given and (is_recorded or is_transformed()):
            return call_with_rules(self.rules, self._kernel(key, tensors), args, kwargs)
        return self._kernel(key, tensors)(*args, **kwargs)

    def _kernel(self, key: str, tensors: list[Any]) -> Kernel:
        if layouts := {x.layout for x in tensors if x._is_sparse}:
            key = ("Sparse" if layouts == {layout.sparse_coo} else "SparseCsr") + key
        for each in (key, *reversed(COMPOSITE)):
            if each in self.kernels:
                return self.kernels[each]
        hint = " Give it one with library.register_fake." if key == "Meta" else ""
        raise NotImplementedError(
            f"Could not run {self.name()!r} with arguments from the {key!r} backend: it has kernels only for "
            f"{sorted(self.kernels)}.{hint}"
        )


class OpOverloadPacket(OperatorBase):
    """All the overloads of one name. A call goes to the first that takes its arguments."""

    def __init__(self, namespace: str, name: str) -> None:
        self.namespace, self.__name__, self._qualified_op_name = namespace, name, f"{namespace}::{name}"
        self._overloads: dict[str, OpOverload] = {}

    def overloads(self) -> list[str]:
        return list(self._overloads)

    def __getattr__(self, name: str) -> OpOverload:
        if name.startswith("_") or name not in self._overloads:
            raise AttributeError(f"the operator {vars(self).get('_qualified_op_name')} has no overload {name!r}")
        return self._overloads[name]

    def _run(self, args: Operands, kwargs: Options) -> Any:
        if len(self._overloads) == 1:
            return next(iter(self._overloads.values()))._run(args, kwargs)
        refusals = []
        for overload in self._overloads.values():
            try:
                overload._schema.bind(args, kwargs)
            except RuntimeError as error:
                refusals.append(str(error))
            else:
                return overload._run(args, kwargs)
        raise RuntimeError("\n".join([f"{self}: the arguments match no overload.", *refusals]))


def add(schema: Schema) -> OpOverload:
    packet = PACKETS.setdefault(schema.name, OpOverloadPacket(*schema.name.split("::")))
    overload = schema.overload_name or "default"
    if overload in packet._overloads:
        raise RuntimeError(f"library: tried to register the operator {schema.full_name} multiple times")
    packet._overloads[overload] = op = OpOverload(packet, overload)
    op._schema = schema
    return op


def remove(op: OpOverload) -> None:
    packet = op.overloadpacket
    if packet._overloads.get(op._overloadname) is op:
        del packet._overloads[op._overloadname]
        if not packet._overloads:
            del PACKETS[packet._qualified_op_name]


def find(full_name: str) -> OpOverload:
    """The overload that ``"namespace::name"`` or ``"namespace::name.overload"`` names."""
    name, _, overload = full_name.partition(".")
    if name.startswith("aten::"):
        raise NotImplementedError(f"library: tensorlite's own op {full_name} cannot be changed. Write a backend.")
    if name not in PACKETS or (overload or "default") not in PACKETS[name]._overloads:
        raise RuntimeError(f"operator {full_name} does not exist")
    return PACKETS[name]._overloads[overload or "default"]
