"""Random operators replaced by stored noise, so that a model gives the same outputs each time that it is run.

A seed is not enough for that: ONNX Runtime's generators move on with each run, and a new session takes long to open.
The stored noise is what a new session would draw, so a model in which it cannot be used still gets the same numbers.
"""

import functools
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from trtlab._graph import walk
from trtlab._graph.model import Model
from trtlab._graph.names import Names
from trtlab._graph.operands import RANDOM_OPS, op_set
from trtlab._graph.types import UNKNOWN
from trtlab._graph.weights import Array
from trtlab._runtime.reference import ReferenceFailed, run_reference

_COVERED = op_set("RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
#: A run that needs more values for one node fails.
_VALUES = 1 << 20
_MOST_NODES = 4
_OPSET_OF_SLICE_INPUTS = 10


def with_stored_noise(model: Model) -> Model | None:
    """None if it has a random node that cannot be replaced, such as one in the body of a Loop."""
    if model.opset < _OPSET_OF_SLICE_INPUTS:
        return None
    graph = model.graph
    drawing = [node for node in graph.by_name.values() if node.op_type in RANDOM_OPS]
    noise = {node.name: _noise_of(model, node) for node in drawing} if len(drawing) <= _MOST_NODES else {}
    if not noise or any(values is None for values in noise.values()):
        return None
    proto, names = model.copy_proto(), Names([*graph.maker, *graph.by_name, *graph.initializers, *graph.inputs])
    del proto.graph.node[:]
    for node in graph.nodes:
        values = noise.get(node.name)
        proto.graph.node.extend([node] if values is None else _looked_up(node, values, names))
    return model.derive(proto)


def _noise_of(model: Model, node: NodeProto) -> Array | None:
    if node.op_type not in _COVERED or not walk.is_standard(node) or node.output[0] not in model.graph.producer:
        return None
    attributes: dict[str, Any] = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    attributes["shape"] = [_VALUES]
    if node.input and "dtype" not in attributes:
        attributes["dtype"] = model.quick_types.get(node.input[0], UNKNOWN).element
    alone = helper.make_node(node.op_type.removesuffix("Like"), [], ["noise"], node.name, **attributes)
    return _drawn(alone.SerializeToString())


@functools.lru_cache(_MOST_NODES)
def _drawn(node: bytes) -> Array | None:
    graph = helper.make_graph([NodeProto.FromString(node)], "noise", [], [ValueInfoProto(name="noise")])
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET_OF_SLICE_INPUTS)])
    try:
        return run_reference(Model(proto, "noise"), {})["noise"]
    except ReferenceFailed:
        return None


def _looked_up(node: NodeProto, noise: Array, names: Names) -> list[NodeProto]:
    nodes: list[NodeProto] = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        name = names.fresh(f"{node.name}/{op}")
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(value: int | list[int]) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(value, np.int64)))

    shape = add("Shape", node.input[0]) if node.input else constant(walk.attribute(node, "shape"))
    # To Reshape a size of 0 means "as before", so such an axis is made with a size of 1, and then expanded to 0.
    filled = add("Add", shape, add("Cast", add("Equal", shape, constant(0)), to=TensorProto.INT64))
    count = add("Reshape", add("ReduceProd", filled), constant([1]))
    table = add("Constant", value=numpy_helper.from_array(noise))
    values = add("Slice", table, constant([0]), count)
    add("Expand", add("Reshape", values, filled), shape)
    nodes[-1].name, nodes[-1].output[0] = node.name, node.output[0]
    return nodes
