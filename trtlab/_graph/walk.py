"""Walking the nested parts of a model."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

_HOLDERS = frozenset({"If", "Loop", "Scan", "SequenceMap", "FlexAttention"})


def bodies(node: NodeProto) -> list[GraphProto]:
    """The graphs that an If, Loop or Scan holds."""
    found: list[GraphProto] = []
    if node.op_type not in _HOLDERS and not node.domain:  # Looking through attributes is what a walk would cost most.
        return found
    for attr in node.attribute:
        if attr.type == AttributeProto.GRAPH:
            found.append(attr.g)
        elif attr.type == AttributeProto.GRAPHS:
            found.extend(attr.graphs)
    return found


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes and all those in their bodies. Protobuf bounds the nesting, and so the recursion."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from nested(body.node)


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    yield from nested(model.graph.node)
    for function in model.functions:
        yield from nested(function.node)


def all_graphs(model: ModelProto) -> Iterator[GraphProto]:
    yield model.graph
    for node in all_nodes(model):
        yield from bodies(node)


def named_tensors(model: ModelProto) -> Iterator[tuple[str, TensorProto]]:
    """Every stored tensor, under the name by which nodes read it."""
    for tensor in model.graph.initializer:
        yield tensor.name, tensor
    for node in all_nodes(model):
        for attr in node.attribute:
            if attr.type == AttributeProto.TENSOR:
                yield (node.output[0] if node.output else node.name), attr.t
        for body in bodies(node):
            for tensor in body.initializer:
                yield tensor.name, tensor


def reads(node: NodeProto) -> tuple[str, ...]:
    """The tensors that a node needs: its inputs, and what its bodies take from outside."""
    names = [name for name in node.input if name]
    for body in bodies(node):
        own = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
        own.update(name for inner in body.node for name in inner.output)
        used = [name for inner in body.node for name in reads(inner)] + [value.name for value in body.output]
        names += [name for name in used if name not in own]
    return tuple(dict.fromkeys(names))


def rename_reads(node: NodeProto, renames: dict[str, str]) -> None:
    for inner in nested([node]):
        inner.input[:] = [renames.get(name, name) for name in inner.input]


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    for attr in node.attribute:
        if attr.name == name:
            value = onnx.helper.get_attribute_value(attr)
            return value.decode(errors="replace") if isinstance(value, bytes) else value
    return default


def operand(node: NodeProto, position: int) -> str:
    """The name of an input, or '' where an optional one is left out."""
    return node.input[position] if position < len(node.input) else ""


def is_standard(node: NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")
