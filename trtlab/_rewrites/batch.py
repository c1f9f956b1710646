"""Reshapes whose target holds the batch size at which the model was exported."""

import contextlib
import math
from collections.abc import Iterator, Sequence

from onnx import NodeProto

from trtlab._case.case import Case
from trtlab._case.ranges import input_axes, shapes_at
from trtlab._case.spelling import Shape
from trtlab._graph.operands import MEASURING_OPS
from trtlab._rewrites import idioms
from trtlab._rewrites.editor import Declined, Editor
from trtlab._rewrites.probes import run_all
from trtlab._rewrites.rewrite import Proposal, Rewrite
from trtlab._runtime.recording import Recording
from trtlab._runtime.reference import ReferenceFailed

_EXPORTED_AT = (1, 2, 3, 4, 8, 10, 16, 32)


def at_batch(case: Case, size: int) -> Case:
    batches = {axes[0]: size for axes in input_axes(case.model).values() if axes and isinstance(axes[0], str)}
    return case.at(shapes_at(case.model, case.shapes, batches))


def exported_batch(case: Case) -> int | None:
    """The smallest usual batch at which the model runs."""
    for size in _EXPORTED_AT:
        with contextlib.suppress(ReferenceFailed):
            if run_all(case.model, [at_batch(case, size).inputs], case.options.timeout)[0] is not None:
                return size
    return None


def _place_of_batch(before: Shape, axis: int, after: Shape) -> int:
    """The axis of the result that holds this axis of the input, judged by how many elements lie in front of it."""
    in_front = math.prod(before[:axis])
    place = max(at for at in range(len(after)) if math.prod(after[:at]) <= in_front)
    starts = [at for at in range(len(after)) if math.prod(after[:at]) == in_front]
    if not starts:
        return place
    has_vanished = before[axis] == 1 and axis and after[starts[0] :] == before[axis + 1 :]
    return starts[0] - 1 if has_vanished and starts[0] else starts[0]


def _freed(case: Case, node: NodeProto, exported: Recording, batch: int) -> Case:
    data = node.input[0]
    usual, larger = at_batch(case, batch), at_batch(case, 2 * batch)
    before, after = (
        usual.shapes.get(data) or exported.shapes(data, [None])[0],
        exported.shapes(node.output[0], [None])[0],
    )
    now = Recording(larger)
    grown = larger.shapes.get(data) or now.shapes(data, [None])[0]
    if not (before and after and grown) or len(axes := [at for at, n in enumerate(before) if grown[at] != n]) != 1:
        raise Declined
    place, editor = _place_of_batch(before, axes[0], after), Editor(case, 10)
    if now.shapes(node.output[0], [None])[0] == (*after[:place], 2 * after[place], *after[place + 1 :]):
        raise Declined

    def follow_the_batch(e: Editor, node: NodeProto) -> str:
        target = node.input[1]
        size = e.op("Div", e.op("Mul", idioms.sizes(e, data, axes[0], axes[0] + 1), after[place]), before[axes[0]])
        ends = (e.op("Slice", target, [start], [stop]) for start, stop in ((0, place), (place + 1, len(after))))
        return e.again(node, data, idioms.joined(e, next(ends), size, next(ends)))[0]

    editor.replace(node, follow_the_batch)
    proto = editor.edited()
    behind = set(editor.graph.written_by(editor.graph.descendants([data])))
    for value in (value for value in proto.graph.output if value.name in behind):
        for dim in value.type.tensor_type.shape.dim:
            dim.ClearField("dim_value")
    return editor.result(proto)


def _holds_a_batch(case: Case, names: Sequence[str]) -> bool:
    batches = (span for name, span in case.profile.items() if span.min[:1] != span.max[:1] or name in case.supplied)
    return any(batches) and any(case.model.graph.by_name[name].op_type == "Reshape" for name in names)


def _propose(case: Case, _: Sequence[str]) -> Iterator[Proposal]:
    """Every Reshape is looked at, in order: one with a -1 gives a wrong shape, and only a later node fails."""
    graph = case.model.graph
    if not case.profile or (batch := exported_batch(case)) is None:
        raise Declined
    exported, result = Recording(at_batch(case, batch)), case
    batched = graph.descendants(case.profile, through=lambda node: node.op_type not in MEASURING_OPS)
    for node in (graph.nodes[at] for at in sorted(batched)):
        if node.op_type == "Reshape" and len(node.input) == 2:
            with contextlib.suppress(Declined):
                result = _freed(result, node, exported, batch)
    if result is case:
        raise Declined
    yield Proposal((result,), f"The model was fixed to a batch of {batch}.", guesses=True)


REWRITE = Rewrite(
    "free-the-batch",
    "Let a Reshape follow the batch size",
    "Take the size from the tensor, as in `x.reshape(x.shape[0], ...)`, never from a literal or `int(...)`.",
    _propose,
    fits=_holds_a_batch,
)
