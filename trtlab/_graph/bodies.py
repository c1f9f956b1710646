"""Bringing the nodes inside If, Loop, Scan and local functions into the main graph."""

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from trtlab._graph import walk
from trtlab._graph.loading import name_nodes
from trtlab._graph.model import Model
from trtlab._graph.weights import Array

_ORIGIN = "trtlab:inlined:"


def inline_functions(model: Model) -> Model:
    """Replace calls of local functions by their nodes, which keep their names."""
    if not model.proto.functions:
        return model
    import onnx.inliner

    proto = model.copy_proto()
    # The inliner adds a number to each name. The doc string, which it copies, carries the real one through.
    for function in proto.functions:
        for node in walk.nested(function.node):
            node.doc_string = _ORIGIN + node.name
    proto = onnx.inliner.inline_local_functions(proto)
    for node in walk.all_nodes(proto):
        if node.doc_string.startswith(_ORIGIN):
            node.name, node.doc_string = node.doc_string.removeprefix(_ORIGIN), ""
    name_nodes(proto)
    return model.derive(proto)


def hoist(model: Model, at: int, branch: str | None = None) -> Model:
    """Replace a control-flow node by one pass through its body.

    For an If, ``branch`` names the one to keep. Without it both are kept, and the first gives the outputs.
    """
    owner = model.graph.nodes[at]
    proto = model.copy_proto()
    hoister = _Hoister(model, proto, owner)
    if owner.op_type == "If":
        for position, name in enumerate([branch] if branch else ["then_branch", "else_branch"]):
            results = hoister.splice(walk.attribute(owner, name), [])
            if position == 0:
                hoister.connect(results, len(results))
    else:
        body: GraphProto = walk.attribute(owner, "body")
        if owner.op_type == "Loop":
            states = list(owner.input[2:])
            fed = [hoister.constant(np.array(0, np.int64)), hoister.constant(np.array(True)), *states]
            results = hoister.splice(body, fed)[1:]
        else:
            states = list(owner.input[: len(owner.input) - walk.attribute(owner, "num_scan_inputs")])
            scanned = owner.input[len(states) :]
            axes = walk.attribute(owner, "scan_input_axes", [0] * len(scanned))
            first = hoister.constant(np.array(0, np.int64))
            slices = [
                hoister.add("Gather", [name, first], axis=axis) for name, axis in zip(scanned, axes, strict=False)
            ]
            results = hoister.splice(body, states + slices)
        hoister.connect(results, len(states))
    del proto.graph.node[:]
    proto.graph.node.extend([*model.graph.nodes[:at], *hoister.nodes, *model.graph.nodes[at + 1 :]])
    proto.ir_version = max(proto.ir_version, 4)
    name_nodes(proto)
    return model.derive(proto)


class _Hoister:
    def __init__(self, model: Model, proto: ModelProto, owner: NodeProto) -> None:
        self._opset, self._proto, self._owner = model.opset, proto, owner
        self._taken = {*model.graph.producer, *model.graph.inputs, *model.graph.initializers}
        self.nodes: list[NodeProto] = []

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def constant(self, value: Array) -> str:
        name = self._fresh(f"{self._owner.name}/constant")
        self._proto.graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def add(self, op: str, inputs: list[str], output: str = "", **attributes: object) -> str:
        output = output or self._fresh(f"{self._owner.name}/{op}")
        node = helper.make_node(op, inputs, [output], name=f"{self._owner.name}/{op}")
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.nodes.append(node)
        return output

    def splice(self, body: GraphProto, fed: list[str]) -> list[str]:
        renames = dict(zip((value.name for value in body.input), fed, strict=False))
        for tensor in body.initializer:
            copy = self._proto.graph.initializer.add()
            copy.CopyFrom(tensor)
            copy.name = renames[tensor.name] = self._fresh(tensor.name)
        for original in body.node:
            node = NodeProto()
            node.CopyFrom(original)
            walk.rename_reads(node, renames)
            renames |= {name: self._fresh(name) for name in node.output if name}
            node.output[:] = [renames.get(name, name) for name in node.output]
            self.nodes.append(node)
        return [renames.get(value.name, value.name) for value in body.output]

    def connect(self, results: list[str], states: int) -> None:
        """The results past the carried states are stacked, so one pass gives them a leading axis of 1."""
        for position, (result, output) in enumerate(zip(results, self._owner.output, strict=False)):
            if not output:
                continue
            if position < states:
                self.add("Identity", [result], output)
            elif self._opset >= 13:
                self.add("Unsqueeze", [result, self.constant(np.array([0], np.int64))], output)
            else:
                self.add("Unsqueeze", [result], output, axes=[0])
