"""A Reshape's -1, worked out so that it also has a value when the tensor is empty."""

from onnx import NodeProto

from trtlab._graph import walk
from trtlab._graph.operands import op_set
from trtlab._rewrites import idioms
from trtlab._rewrites.editor import Declined, Editor
from trtlab._rewrites.rewrite import Rewrite, each_node

_MOST_AXES = 8


def _written_out(e: Editor, node: NodeProto) -> str:
    """Where another size is 0, the -1 is what it would be if each 0 were a 1."""
    data, target = node.input
    if (known := e.known(target)) is not None and -1 not in known:
        raise Declined
    shape, wild, resolved = e.op("Shape", data), e.op("Equal", target, -1), target
    if not walk.attribute(node, "allowzero", 0):
        copied = e.op("Slice", idioms.joined(e, shape, [1] * _MOST_AXES), [0], e.op("Shape", target))
        resolved = e.op("Where", e.op("Equal", target, 0), copied, target)
    others = e.op("Where", wild, 1, resolved)
    meets_nothing = e.op("Equal", idioms.volume(e, others), 0)
    total = idioms.volume(e, e.op("Where", meets_nothing, e.op("Max", shape, 1), shape))
    size = e.op("Div", total, idioms.volume(e, e.op("Max", others, 1)))
    return e.op("Reshape", data, e.op("Where", wild, size, resolved), allowzero=1)


REWRITE = Rewrite(
    "write-out-wildcard",
    "Write out the -1 of a Reshape that can meet an empty tensor",
    "Give `reshape` the size itself instead of -1, or use `flatten(1)`.",
    each_node(_written_out, opset=14),
    ops=op_set("Reshape"),
)
