"""Running a model on ONNX Runtime a stretch at a time, holding only the tensors that later nodes still need."""

from collections.abc import Iterable, Mapping

from onnx import helper

from trtlab._graph import cutting
from trtlab._graph.model import Model
from trtlab._graph.types import UNKNOWN, TensorType
from trtlab._graph.weights import Array
from trtlab._runtime.kept_values import recall_or_run
from trtlab._runtime.reference import run_reference


class Stepper:
    def __init__(self, model: Model, feed: Mapping[str, Array], timeout: float, is_cached: bool = False) -> None:
        """``feed`` may also hold tensors inside the graph, which then take the place of what the graph computes."""
        self._run = recall_or_run if is_cached else run_reference
        self._model, self._timeout = model, timeout
        self._given = {name: self._as_declared(name, value) for name, value in feed.items()}
        self._live: dict[str, Array] = {}
        self._done: set[int] = set()

    def _as_declared(self, name: str, value: Array) -> Array:
        kind = self._model.input_types.get(name) or self._model.quick_types.get(name, UNKNOWN)
        return value.astype(kind.dtype, copy=False) if kind.element else value

    def force(self, values: Mapping[str, Array]) -> None:
        """From now on, these take the place of what the graph computes."""
        self._given |= values

    def advance(self, names: Iterable[str], last: bool = False) -> dict[str, Array]:
        """The values of these tensors. After the ``last`` call nothing needs to be held."""
        graph, names = self._model.graph, list(names)
        known = self._live | self._given
        wanted = [name for name in names if name not in known and name in graph.producer]
        nodes = graph.ancestors(wanted, through=lambda name: name not in known)
        self._done |= nodes

        def needed_later(name: str) -> bool:
            return not last and (name in graph.outputs or not self._done.issuperset(graph.consumers(name)))

        if nodes:
            carried = [
                n for n in graph.written_by(nodes) if n not in graph.constants and n not in known and needed_later(n)
            ]
            part = cutting.cut(self._model, nodes, wanted + carried, lambda name: _type_of(known.get(name)))
            known |= self._run(_taking(part, self._given), known, self._timeout)
        self._live = {name: value for name, value in known.items() if needed_later(name)}
        return {name: known[name] for name in names if name in known}


def _taking(part: Model, given: Mapping[str, Array]) -> Model:
    """A node that runs for one of its outputs must not write over another that was given."""
    if not (remade := [name for name in given if name in part.graph.producer]):
        return part
    proto = part.copy_proto()
    for node in proto.graph.node:
        node.output[:] = [f"{name} (not used)" if name in remade else name for name in node.output]
    proto.graph.input.extend(_type_of(given[name]).declare(name) for name in remade)
    return part.derive(proto)


def _type_of(value: Array | None) -> TensorType:
    return UNKNOWN if value is None else TensorType(helper.np_dtype_to_tensor_dtype(value.dtype), (None,) * value.ndim)
