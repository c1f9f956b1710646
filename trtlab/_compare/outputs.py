"""Whether an engine's outputs are right."""

from collections.abc import Mapping

from trtlab._case.case import Case
from trtlab._compare.metrics import Difference, difference
from trtlab._graph.model import Model
from trtlab._graph.operands import RANDOM_OPS
from trtlab._graph.weights import Array


def random_tensors(model: Model) -> set[str]:
    graph = model.graph
    drawing = {at for name, node in graph.by_name.items() if node.op_type in RANDOM_OPS for at in graph.owners[name]}
    return set(graph.written_by(drawing | graph.descendants(graph.written_by(drawing))))


def wrong_outputs(
    case: Case, got: Mapping[str, Array], want: Mapping[str, Array], tolerance: float
) -> dict[str, Difference]:
    random = random_tensors(case.model)
    differences = {name: difference(got[name], want[name]) for name in want if name in got and name not in random}
    return {name: found for name, found in differences.items() if not found.within(tolerance)}
