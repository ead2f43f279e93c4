"""The ops of one call of a model, as a TensorBoard graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorboardX.proto.graph_pb2 import GraphDef

from ..._core.interception import Watcher, pushed
from ..._core.modes import no_grad
from ..._core.nested import tensors_in
from ..._core.tensor import Tensor
from ...nn import Module
from .._following import following


def traced(model: Module, args: tuple[Any, ...]) -> Any:
    graph, scopes = GraphDef(versions={"producer": 22}), [type(model).__name__]
    members = {id(x): name.rpartition(".")[2] for name, x in (*model.named_parameters(), *model.named_buffers())}
    sources: dict[int, tuple[str, Tensor]] = {}  # holding each tensor keeps its id from being reused

    def add(scope: str, op: str, operands: Iterable[Tensor], results: list[Tensor]) -> str:
        inputs = [sources[id(x)][0] if id(x) in sources else add(scope, members.get(id(x), "constant"), (), [x])
                  for x in operands]  # fmt: skip
        node = graph.node.add(name=f"{scope}/{op}.{len(graph.node)}", op=op, input=inputs)
        for x in results:
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in x.shape])
            sources[id(x)] = node.name, x
        return node.name

    def on_op(op: Any, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        returned = op(*operands, **options)
        results = [operands[0]] if op.name.endswith("_") else tensors_in(returned)  # a write makes its target anew
        if results:
            add("/".join(scopes), op.name, tensors_in((operands, options)), results)
        return returned

    def before(layer: Module, name: str, *call: Any) -> None:
        if layer is not model:
            scopes.append(f"{type(layer).__name__}[{name.rpartition('.')[2]}]")

    def after(layer: Module, *call: Any) -> None:
        if layer is not model:
            scopes.pop()

    for x in tensors_in(args):
        add("input", "input", (), [x])
    modes = [(layer, layer.training) for layer in model.modules()]
    try:
        with following(model.eval(), before, after), pushed(Watcher(on_op)), no_grad():
            output = model(*args)
    finally:
        for layer, training in modes:
            layer.training = training
    for x in tensors_in(output):
        add("output", "output", [x], [x])
    return graph
