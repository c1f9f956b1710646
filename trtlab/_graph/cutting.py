"""Making a model from some of another's nodes."""

from collections.abc import Callable, Collection, Iterable, Mapping

from onnx import ModelProto, TensorProto, helper, numpy_helper

from trtlab._graph import walk
from trtlab._graph.model import Model
from trtlab._graph.types import TensorType
from trtlab._graph.weights import Array


def boundary(model: Model, keep: Collection[int]) -> list[str]:
    """The tensors that these nodes read, and that nodes outside them compute."""
    graph = model.graph
    needed = dict.fromkeys(name for at in sorted(keep) for name in graph.reads[at])
    return [name for name in needed if name in graph.producer and graph.producer[name] not in keep]


def loose_ends(model: Model, keep: Collection[int]) -> list[str]:
    """The outputs that keep all these nodes alive: the model's own, and what only nodes outside them read."""
    graph, ends = model.graph, []
    for at in sorted(keep):
        made = graph.writes[at]
        wanted = [name for name in made if name in graph.outputs]
        if not wanted and not any(reader in keep for name in made for reader in graph.consumers(name)):
            wanted = [name for name in made if graph.consumers(name)] or list(made[:1])
        ends += wanted
    return ends


def with_known_inputs(model: Model, keep: Iterable[int]) -> set[int]:
    """Add the nodes that compute constants and shapes for these, so that what was known at build time still is."""
    graph, kept = model.graph, set(keep)
    needed = (name for at in kept for name in graph.reads[at])
    return kept | graph.ancestors(needed, through=lambda name: name in graph.constants or name in graph.shape_derived)


def cut(
    model: Model,
    keep: Collection[int],
    outputs: Iterable[str],
    type_of: Callable[[str], TensorType],
    folded: Mapping[str, Array] | None = None,
) -> Model:
    """The kept nodes as a model. What they take from outside becomes an input, unless it is stored or ``folded``."""
    graph, folded = model.graph, folded or {}
    proto = ModelProto(ir_version=max(model.proto.ir_version, 4), opset_import=model.proto.opset_import)
    proto.producer_name = "trtlab"
    proto.graph.name = model.proto.graph.name or "graph"
    order = sorted(keep)
    proto.graph.node.extend(graph.nodes[at] for at in order)
    outputs = list(dict.fromkeys(outputs))
    made = set(graph.written_by(order))
    needed = dict.fromkeys([*(name for at in order for name in graph.reads[at]), *outputs])
    proto.graph.input.extend(value for name, value in graph.inputs.items() if name in needed and name not in folded)
    for name in needed:
        if name in made or (name in graph.inputs and name not in folded):
            continue
        if name in folded:
            proto.graph.initializer.append(numpy_helper.from_array(folded[name], name))
        elif name in graph.sparse_initializers:
            proto.graph.sparse_initializer.append(graph.sparse_initializers[name])
        elif (stored := model.stored(name)) is not None:
            tensor: TensorProto = proto.graph.initializer.add()
            tensor.CopyFrom(stored)
            tensor.name = name
        elif name in graph.producer:
            proto.graph.input.append(type_of(name).declare(name))
    proto.graph.output.extend(graph.outputs.get(name) or type_of(name).declare(name) for name in outputs)
    custom = {name for at in order if not walk.is_standard(graph.nodes[at]) for name in graph.writes[at]}
    if custom:
        proto.graph.value_info.extend(value for value in model.proto.graph.value_info if value.name in custom)
    _copy_called_functions(model.proto, proto)
    return model.derive(proto)


def _copy_called_functions(source: ModelProto, into: ModelProto) -> None:
    unused = {(function.domain, function.name, function.overload): function for function in source.functions}
    pending = list(walk.nested(into.graph.node)) if unused else []
    while pending:
        node = pending.pop()
        if function := unused.pop((node.domain, node.op_type, node.overload), None):
            into.functions.append(function)
            pending.extend(walk.nested(function.node))


def shape_of(name: str) -> str:
    return f"trtlab shape of {name}"


def add_shape_outputs(proto: ModelProto, names: Iterable[str]) -> None:
    """Make the shape of each of these tensors an output, named by ``shape_of``."""
    for name in dict.fromkeys(names):
        proto.graph.node.append(helper.make_node("Shape", [name], [shape_of(name)], shape_of(name)))
        proto.graph.output.add(name=shape_of(name))
