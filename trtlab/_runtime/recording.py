"""What really flows through a model, asked of ONNX Runtime only when it is needed."""

import threading
from collections.abc import Collection, Iterable, Sequence

from trtlab._case.case import Case
from trtlab._graph import cutting
from trtlab._graph.operands import CONTROL_FLOW_OPS
from trtlab._graph.types import UNKNOWN
from trtlab._graph.weights import Array
from trtlab._runtime.reference import evaluate, evaluate_each
from trtlab._settings.spelling import Shape

#: A corner and its profile, as ``ShapeSpace.corners`` gives them; or None for the case's own inputs.
Where = tuple[int, int] | None
_KEPT_BYTES = 1 << 30
#: So many questions are answered by running only what they need. More suggest many more, so then all is run.
_NARROW_QUESTIONS = 2


class Recording:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._model = case.model
        #: Where values are looked at unless the caller says otherwise.
        self.points: list[Where] = [None, *case.space.corners]
        self._lock = threading.RLock()
        self._values: dict[str, Array | None] = {}
        self._asked: dict[Where, set[str]] = {point: set() for point in self.points}
        self._seen: dict[Where, dict[str, Array]] = {point: {} for point in self.points}

    def values(self, names: Iterable[str]) -> dict[str, Array]:
        """The values on the case's own inputs, where ONNX Runtime can get that far."""
        names = list(names)
        with self._lock:
            if sum(value.nbytes for value in self._values.values() if value is not None) > _KEPT_BYTES:
                self._values = {name: self._values[name] for name in names if name in self._values}
            if missing := [name for name in names if name not in self._values]:
                found = evaluate(self._model, self._case.inputs, missing, self._case.settings.timeout)
                self._values |= {name: found.get(name) for name in missing}
            return {name: value for name in names if (value := self._values[name]) is not None}

    def shapes(self, name: str, points: Sequence[Where] = ()) -> list[Shape | None]:
        found = (seen.get(cutting.shape_of(name)) for seen in self._observe(name, points or self.points))
        return [None if sizes is None else tuple(sizes.tolist()) for sizes in found]

    def small_values(self, name: str, points: Sequence[Where] = ()) -> list[Array | None]:
        """The values of a tensor that is, or is made from, a shape."""
        return [seen.get(name) for seen in self._observe(name, points or self.points)]

    def _observe(self, name: str, points: Sequence[Where]) -> list[dict[str, Array]]:
        graph = self._model.graph
        with self._lock:
            if name in graph.producer and (missing := [point for point in points if name not in self._asked[point]]):
                narrow = len(self._asked[missing[0]]) < _NARROW_QUESTIONS
                self.record([name] if narrow else list(graph.producer), missing)
            return [self._seen[point] for point in points]

    def record(self, names: Collection[str], points: Sequence[Where] = ()) -> None:
        """For a caller that knows all its questions ahead: only the nodes that make these tensors are run."""
        graph, points = self._model.graph, points or self.points
        with self._lock:
            for point, seen in zip(points, self._run(names, points), strict=True):
                self._asked[point].update(names)
                self._seen[point] |= seen
            if None in points:
                self._values |= {key: value for key, value in self._seen[None].items() if key in graph.producer}

    def _run(self, names: Collection[str], points: Sequence[Where]) -> list[dict[str, Array]]:
        model, graph, types = self._model, self._model.graph, self._model.quick_types

        def is_tensor(name: str) -> bool:
            op = graph.nodes[graph.producer[name]].op_type
            may_be_a_list = "Sequence" in op or "Optional" in op or op in CONTROL_FLOW_OPS or op == "Identity"
            return not may_be_a_list or bool(types.get(name, UNKNOWN).element)

        def is_small(name: str) -> bool:
            known = name in graph.shape_derived or name in graph.constants
            return name in graph.structural and (known or types.get(name, UNKNOWN).is_integer)

        tensors = [name for name in names if model.stored(name) is None and is_tensor(name)]
        # One question brings the value too, as whoever cuts there will want it next.
        valued = tensors if len(names) == 1 and None in points else list(filter(is_small, tensors))
        proto = cutting.cut(model, graph.ancestors(tensors), valued, lambda _: UNKNOWN).proto
        cutting.add_shape_outputs(proto, tensors)
        feeds = [(self._case if point is None else self._case.at_corner(*point)).inputs for point in points]
        return (
            evaluate_each(model.derive(proto), feeds, self._case.settings.timeout) if tensors else [{} for _ in feeds]
        )
