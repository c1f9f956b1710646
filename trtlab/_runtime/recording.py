"""What really flows through a model, asked of ONNX Runtime only when it is needed."""

import threading
from collections.abc import Collection, Iterable

from onnx import helper

from trtlab._case.case import Case
from trtlab._case.spelling import Shape
from trtlab._graph.operands import CONTROL_FLOW_OPS
from trtlab._graph.weights import Array
from trtlab._runtime.reference import evaluate

#: The case's own inputs, then the profile's min, opt and max.
POINTS = (None, 0, 1, 2)
_SHAPE_OF = "trtlab shape of "
_KEPT_BYTES = 1 << 30


class Recording:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._model = case.model
        self._lock = threading.RLock()
        self._values: dict[str, Array | None] = {}
        self._points: dict[int | None, _Point] = {}

    def values(self, names: Iterable[str]) -> dict[str, Array]:
        """The values on the case's own inputs, where ONNX Runtime can get that far."""
        names = list(names)
        with self._lock:
            if sum(value.nbytes for value in self._values.values() if value is not None) > _KEPT_BYTES:
                self._values = {name: self._values[name] for name in names if name in self._values}
            if missing := [name for name in names if name not in self._values]:
                found = evaluate(self._model, self._case.inputs, missing, self._case.options.timeout)
                self._values |= {name: found.get(name) for name in missing}
            return {name: value for name in names if (value := self._values[name]) is not None}

    def shape(self, name: str, point: int | None = None) -> Shape | None:
        sizes = self._observed(name, point).get(_SHAPE_OF + name)
        return None if sizes is None else tuple(sizes.tolist())

    def small_value(self, name: str, point: int | None = None) -> Array | None:
        """The value of a tensor that is, or is made from, a shape."""
        return self._observed(name, point).get(name)

    def _observed(self, name: str, point: int | None) -> dict[str, Array]:
        with self._lock:
            if point not in self._points:
                case = self._case if point is None else self._case.at_corner(point)
                varied = any(span.min != span.max for span in case.shape_values.values())
                twins = (seen for seen in self._points.values() if not varied and seen.case.shapes == case.shapes)
                self._points[point] = next(twins, None) or _Point(case)
            return self._points[point].observe(name)


class _Point:
    def __init__(self, case: Case) -> None:
        self.case = case
        self._covered: set[int] = set()
        self._seen: dict[str, Array] = {}

    def observe(self, name: str) -> dict[str, Array]:
        """The first question runs only what it needs. A second suggests many more, so it runs all."""
        graph = self.case.model.graph
        if name in graph.producer and graph.producer[name] not in self._covered:
            self._covered = set(range(len(graph.nodes))) if self._covered else graph.ancestors([name])
            self._seen = self._run(self._covered)
        return self._seen

    def _run(self, positions: Collection[int]) -> dict[str, Array]:
        model = self.case.model
        graph, types = model.graph, model.quick_types

        def is_tensor(name: str) -> bool:
            op = graph.nodes[graph.producer[name]].op_type
            may_be_a_list = "Sequence" in op or "Optional" in op or op in CONTROL_FLOW_OPS or op == "Identity"
            return not may_be_a_list or (name in types and bool(types[name].element))

        tensors = [name for name in graph.written_by(positions) if model.stored(name) is None and is_tensor(name)]
        proto = model.copy_proto()
        proto.graph.node.extend(
            helper.make_node("Shape", [name], [_SHAPE_OF + name], _SHAPE_OF + name) for name in tensors
        )
        known = graph.shape_derived | graph.constants
        whole = {name for name in tensors if name in types and types[name].is_integer}
        small = [name for name in tensors if name in graph.structural and (name in known or name in whole)]
        wanted = [*small, *(_SHAPE_OF + name for name in tensors)]
        return evaluate(model.derive(proto), self.case.inputs, wanted, self.case.options.timeout)
