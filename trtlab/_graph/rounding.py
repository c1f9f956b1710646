"""Narrow types as ONNX Runtime can compute them: in FP32, with or without their rounding.

On a CPU it computes FP16 graphs in FP32 anyway, and BF16 graphs not at all. So a faithful simulation must write
the rounding out, as a Cast there and back after each node.
"""

from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from trtlab._graph import walk, weights
from trtlab._graph.bodies import inline_functions
from trtlab._graph.model import Model
from trtlab._graph.operands import MOVING_OPS
from trtlab._graph.precision import LOW_TYPES, narrow_types
from trtlab._graph.types import UNKNOWN, TensorType

_FLOAT = TensorProto.FLOAT
_NARROW = frozenset(LOW_TYPES.values())
_CASTS_TO_BF16 = 13


def widen(model: Model, rounding: bool = False) -> Model:
    """The model with FP32 in place of FP16 and BF16, its inputs and outputs included. All names stay."""
    if not narrow_types(model):
        return model
    model = inline_functions(model)
    proto = model.copy_proto()
    for _, tensor in walk.named_tensors(proto):
        if tensor.data_type in _NARROW:
            tensor.CopyFrom(numpy_helper.from_array(weights.to_array(tensor).astype(np.float32), tensor.name))
            weights.spill([tensor])
    for node in walk.all_nodes(proto):
        for attribute in node.attribute:
            if attribute.name in ("to", "dtype", "output_dtype") and attribute.i in _NARROW:
                attribute.i = _FLOAT
    # Bodies first, since replacing a graph's nodes copies the bodies in them.
    for graph in reversed(list(walk.all_graphs(proto))):
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type in _NARROW:
                value.type.tensor_type.elem_type = _FLOAT
        if rounding:
            _round_outputs(graph, model.quick_types, model.opset)
    return model.derive(ModelProto.FromString(proto.SerializeToString()))


def _round_outputs(graph: GraphProto, types: Mapping[str, TensorType], opset: int) -> None:
    nodes = []
    for node in graph.node:
        nodes.append(node)
        for at, name in enumerate(node.output if node.op_type not in MOVING_OPS | {"Constant"} else ()):
            if (element := types.get(name, UNKNOWN).element) in _NARROW:
                node.output[at] = f"{name}/exact"
                by_casts = element == TensorProto.FLOAT16 or opset >= _CASTS_TO_BF16
                nodes += _there_and_back(name, element) if by_casts else _split_to_bf16(name, graph)
    del graph.node[:]
    graph.node.extend(nodes)


def _step(op: str, inputs: list[str], output: str, **attributes: int) -> NodeProto:
    node = helper.make_node(op, inputs, [output], f"{output}/rounding")
    node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
    return node


def _there_and_back(name: str, element: int) -> list[NodeProto]:
    return [
        _step("Cast", [f"{name}/exact"], f"{name}/narrow", to=element),
        _step("Cast", [f"{name}/narrow"], name, to=_FLOAT),
    ]


def _split_to_bf16(name: str, graph: GraphProto) -> list[NodeProto]:
    """Veltkamp's split, which rounds to the top 8 bits. What is so large that it would overflow is left as it is."""
    x, factor, limit, scaled, low, high, size, safe = (
        f"{name}/{part}" for part in ("exact", "factor", "limit", "scaled", "low", "high", "size", "safe")
    )
    graph.initializer.append(numpy_helper.from_array(np.array(2**16 + 1, np.float32), factor))
    graph.initializer.append(numpy_helper.from_array(np.array(1e33, np.float32), limit))
    return [
        _step("Mul", [x, factor], scaled),
        _step("Sub", [scaled, x], low),
        _step("Sub", [scaled, low], high),
        _step("Abs", [x], size),
        _step("Less", [size, limit], safe),
        _step("Where", [safe, high, x], name),
    ]
