"""Counting the floating-point operations of products, convolutions and attention, as PyTorch counts them."""

from __future__ import annotations

import bisect
import contextlib
import math
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from .. import _shapes, _tables
from .._core.graph import Node, next_number
from .._core.interception import Mode, Operands, Options, switch
from .._core.modes import LOCAL
from .._core.registry import PRIMITIVES
from .._core.tensor import Tensor
from .._dispatch import Pointwise
from ..nn.modules.module import Module, register_module_forward_hook, register_module_forward_pre_hook

__all__ = ["FlopCounterMode"]

_GLOBAL = "Global"
_PRODUCTS = ("aten.mm", "aten.bmm", "aten.addmm")
_NAMES = {
    "scaled_dot_product_attention": "aten.bmm",
    "attention_grad": "aten.bmm",
    "recurrent": "aten.addmm",
    "recurrent_grad": "aten.mm",
}


class FlopCounterMode:
    """Counts the multiplications and additions in a ``with`` block, in all and for each module that runs.

    Only shapes matter, so the model may be on the meta device. The backward pass of an op counts for the modules that
    ran the op.

    Args:
        mods: Not needed, since every module is followed.
        depth: How many levels of modules the table shows.
        display: Whether to print the table at the end of the block.
        custom_mapping: Formulas by op, for ``"aten.mm"``, ``"aten.bmm"``, ``"aten.addmm"`` and elementwise ops. Each
            gets the operands' shapes, and the result's as ``out_shape``.
    """

    def __init__(
        self,
        mods: Module | list[Module] | None = None,
        depth: int | None = 2,
        display: bool = True,
        custom_mapping: dict[Any, Callable[..., int]] | None = None,
    ) -> None:
        if mods is not None:
            warnings.warn("FlopCounterMode: the argument mods is not needed", stacklevel=2)
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        self._formulas = {str(op): formula for op, formula in (custom_mapping or {}).items()}
        for name in self._formulas:
            if name not in _PRODUCTS and not isinstance(PRIMITIVES.get(name.removeprefix("aten.")), Pointwise):
                raise NotImplementedError(
                    f"FlopCounterMode: custom_mapping takes {', '.join(_PRODUCTS)} and elementwise ops, got {name}"
                )

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        mode = _Counting(self.flop_counts, self._formulas)
        self._undo = undo = contextlib.ExitStack()
        undo.enter_context(register_module_forward_pre_hook(mode.enter_module))
        undo.enter_context(register_module_forward_hook(mode.leave_module, always_call=True))
        undo.callback(switch, mode, False)
        switch(mode, True)
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()
        if self.display:
            print(self.get_table())

    def get_total_flops(self) -> int:
        """Return the count of the whole block."""
        return sum(self.flop_counts[_GLOBAL].values())

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        """Return the counts by module and then by op. Those of the whole block are under ``"Global"``."""
        return {module: dict(counts) for module, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        """Return the counts as text, down to modules that are nested ``depth`` deep."""
        depth = self.depth if depth is None else depth
        total = self.get_total_flops()
        thousands = min(max(len(str(total)) - 2, 0) // 3, 4)
        modules = sorted(name for name in self.flop_counts if name != _GLOBAL)
        levels = {name: name.count(".") for name in modules if depth is None or name.count(".") < depth}
        if all(sum(self.flop_counts[name].values()) < total for name in levels):  # no one module did everything
            levels = {_GLOBAL: 0} | {name: level + 1 for name, level in levels.items()}

        def row(label: str, count: int) -> tuple[str, str, str]:
            shown = f"{count / 1000**thousands:.3f}{['', *'KMBT'][thousands]}"
            return label, shown, f"{count / total:.2%}" if total else "0%"

        rows = []
        for name, level in levels.items():
            rows.append(row(" " * level + name, sum(self.flop_counts[name].values())))
            rows += [row(f"{' ' * level} - {op}", count) for op, count in self.flop_counts[name].items()]
        return _tables.table(("Module", "FLOP", "% Total"), rows, left={"Module"})


class _Counting(Mode):
    """Nodes are numbered in the order of their making, so a node's number tells which modules were running then."""

    def __init__(self, counts: dict[str, dict[str, int]], formulas: dict[str, Callable[..., int]]) -> None:
        self.counts, self.formulas, self.is_in_backward = counts, formulas, False
        self.names: weakref.WeakKeyDictionary[Module, str] = weakref.WeakKeyDictionary()
        self.history: list[tuple[int, tuple[str, ...]]] = [(0, (_GLOBAL,))]  # from which node on, who was running

    @property
    def running(self) -> tuple[str, ...]:
        return self.history[-1][1]

    def _now_running(self, names: tuple[str, ...]) -> None:
        if names != self.running:
            self.history.append((next_number(), names))

    def enter_module(self, module: Module, args: Any) -> None:
        if self in LOCAL.state.modes:  # the hooks are called in every thread
            if module not in self.names:
                self.names.update({layer: name for name, layer in module.named_modules(prefix=type(module).__name__)})
            self._now_running((*self.running, self.names[module]))

    def leave_module(self, module: Module, args: Any, output: Any) -> None:
        if self in LOCAL.state.modes and self.running[-1] == self.names.get(module):
            self._now_running(self.running[:-1])

    def backward(self, node: Node, run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        outer, was_in_backward = self.running, self.is_in_backward
        self.is_in_backward = True
        self._now_running(self.history[bisect.bisect(self.history, node.number, key=lambda each: each[0]) - 1][1])
        try:
            return run()
        finally:
            self._now_running(outer)
            self.is_in_backward = was_in_backward

    def primitive(self, op: Any, operands: Operands, options: Options) -> Any:
        returned = op(*operands, **options)
        if not any(isinstance(x, Tensor) and x._is_sparse for x in operands):
            for name, count in self._counted(op, operands, options, returned):
                for module in dict.fromkeys(self.running):
                    self.counts[module][name] += count
        return returned

    def _counted(self, op: Any, operands: Operands, options: Options, returned: Any) -> Iterator[tuple[str, int]]:
        name = _pytorch_name(op.name, operands, self.is_in_backward)
        if name in self.formulas and op.name not in _NAMES:
            shapes = _pytorch_shapes(op.name, operands, options)
            yield name, self.formulas[name](*shapes, out_shape=returned.shape)
        elif getattr(op, "flop_rule", None) is not None:
            count = op.count_flops(operands, options, returned[0] if op.extras else returned)
            # For this gradient, PyTorch counts every pair of channels, whatever the groups.
            yield name, count * options["groups"] if op.name.endswith("weight_grad") else count


def _pytorch_name(primitive: str, operands: Operands, is_backward: bool) -> str:
    if primitive == "matmul":
        return "aten.mm" if operands[1].ndim == 2 else "aten.bmm"
    if primitive == "linear":
        return "aten.mm" if operands[2] is None else "aten.addmm"
    if primitive.startswith("conv"):  # a transposed convolution has the same primitives, in the other pass
        return "aten.convolution_backward" if is_backward else "aten.convolution"
    return _NAMES.get(primitive, f"aten.{primitive}")


def _pytorch_shapes(primitive: str, operands: Operands, options: Options) -> list[Any]:
    """The shapes that PyTorch's op gets. Its products take matrices, or one batch of them, that are already flipped."""
    if primitive == "linear":
        x, weight, bias = operands
        return [*([] if bias is None else [bias.shape]), (x.shape[:-1].numel(), x.shape[-1]), weight.shape[::-1]]
    if primitive == "matmul":
        a, b = (x.mT.shape if options[flip] else x.shape for x, flip in zip(operands, ("flip_a", "flip_b")))
        if len(b) == 2:
            return [(a[:-1].numel(), a[-1]), b]
        batch = math.prod(_shapes.broadcast("matmul", a[:-2], b[:-2]))
        return [(batch, *a[-2:]), (batch, *b[-2:])]
    return [x.shape if isinstance(x, Tensor) else x for x in operands]
