"""Adds of zeros, which `x + torch.zeros_like(x)` exports to, and on which the compiler's bias fusion fails."""

from collections.abc import Iterator, Sequence

from onnx import NodeProto

from trtlab._case.case import Case
from trtlab._graph import walk, weights
from trtlab._knowledge.rewrites.declined import Unrelated
from trtlab._knowledge.rewrites.editor import Editor
from trtlab._knowledge.rewrites.rewrite import Proposal, Rewrite

_KEEPING_ZEROS = (
    "Identity",
    "Cast",
    "Expand",
    "Reshape",
    "Unsqueeze",
    "Squeeze",
    "Transpose",
    "Slice",
    "Split",
    "Tile",
)


def _is_zeros(e: Editor, name: str) -> bool:
    while (maker := e.graph.maker.get(name)) is not None and maker.op_type in _KEEPING_ZEROS:
        name = maker.input[0]
    if maker is not None and maker.op_type == "ConstantOfShape":
        fill = walk.attribute(maker, "value")
        return fill is None or not weights.to_array(fill).any()
    value = e.model.constant(name)
    return value is not None and not value.any()


def _zeros_and_other(e: Editor, node: NodeProto) -> Sequence[str]:
    orders = (node.input, node.input[::-1]) if len(node.input) == 2 else ()
    return next((pair for pair in orders if pair[0] not in e.graph.constants and _is_zeros(e, pair[0])), ())


def _without_zeros(e: Editor, node: NodeProto) -> str:
    if not (pair := _zeros_and_other(e, node)):
        raise Unrelated("Neither input of the Add is a computed tensor of zeros.")
    (zeros, other), shapes = pair, e.cutter.recording.shapes
    # The zeros may be there to broadcast the other operand.
    same = other in e.graph.producer and None not in shapes(other) and shapes(other) == shapes(node.output[0])
    return other if same else e.op("Expand", other, e.op("Shape", zeros))


def _propose(case: Case, _: Sequence[str]) -> Iterator[Proposal]:
    """All of them at once, since the error names none and finding each would cost a reduction."""
    names = [name for name, node in case.model.graph.by_name.items() if node.op_type == "Add"]
    e = Editor(case, 8, names)
    adds = e.nodes_named(names)
    asked = (name for node in adds if (pair := _zeros_and_other(e, node)) for name in (pair[1], *node.output))
    e.cutter.recording.record([name for name in asked if name in e.graph.producer])
    for node in adds:
        e.attempt(node, _without_zeros)
    e.require_change()
    yield Proposal((e.result(),))


REWRITE = Rewrite(
    "drop-added-zeros", "Remove Adds of zeros", "Leave out `+ torch.zeros_like(x)`.", _propose, whole_model=True
)
