"""From the tensors that are off to the node that introduces the error, and why it does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import ml_dtypes
from onnx import NodeProto, helper

from trtlab._base import progress
from trtlab._base.errors import TrtlabError
from trtlab._base.wording import listing
from trtlab._graph import precision, walk
from trtlab._graph.operands import RESHAPING_OPS, op_set
from trtlab._graph.peaks import STANDS_FOR_INFINITY
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.findings import Finding
from trtlab._runtime.cutter import Cutter
from trtlab._runtime.metrics import Difference, difference
from trtlab._work.compare.backends import Backend, Engine, Reference, Simulation, narrow_format
from trtlab._work.compare.failure import WrongOutput
from trtlab._work.compare.outputs import decides
from trtlab._work.compare.quantized import QUANTIZED_OPS, quantized_layer
from trtlab._work.compare.saved import Saved, saving_command
from trtlab._work.compare.scan import FLOOR, TensorScan
from trtlab._work.shrinking.search import computing, locate
from trtlab._work.shrinking.trials import Budget

_LOCATING = Budget(seconds=300, trials=100)
_MOST_NAMED = 16
#: A zero in the input of one of these cannot make its result infinite.
_NEVER_DIVIDING = op_set("Add Conv ConvTranspose Einsum Exp Gemm MatMul ReduceMean ReduceSum Sub Sum")


@dataclass(frozen=True)
class Limits:
    largest: float
    #: Below this, numbers lose digits, and at ``smallest`` they are all lost.
    normal: float
    smallest: float

    @classmethod
    def of(cls, name: str | None) -> "Limits":
        info = ml_dtypes.finfo(helper.tensor_dtype_to_np_dtype(precision.LOW_TYPES.get(name or "", 1)))
        return cls(float(info.max), float(info.smallest_normal), float(info.smallest_subnormal))


def find_culprit(scan: TensorScan) -> Finding:
    progress.report("Telling the node that introduces the error from those that inherit it")
    if not scan.hid_the_fault:
        for name in _harmful(scan):
            if finding := _explain(scan, name):
                return finding
    return _by_reduction(scan)


def _quantized_layer(scan: TensorScan, name: str) -> NodeProto | None:
    """The layer whose quantization first shows in this tensor. None where the reference is quantized too."""
    if scan.reference.case.model.op_types & QUANTIZED_OPS:
        return None
    return quantized_layer(scan.subject.case.model.graph, scan.step(name))


def _harmful(scan: TensorScan) -> Iterator[str]:
    """Tensors where an error starts that, by itself, is enough to make an output wrong.

    Many are off and do no harm: noise around a true zero, or an infinity that a Softmax swallows.
    """
    graph, reference = scan.subject.case.model.graph, scan.reference
    upstream = graph.ancestors(scan.wrong)
    off = [name for name in scan.differences if scan.is_off(name) and graph.producer[name] in upstream]
    starts = [name for name in off if scan.starts_error(name)]
    for name in starts:
        if name not in scan.suspects or not isinstance(reference, Reference):
            yield name
            continue
        try:
            outputs = reference.values(list(scan.wrong), scan.sample, {name: scan.suspects[name]})
        except TrtlabError:  # The wrong value breaks what follows outright.
            yield name
            continue
        if not all(difference(outputs[key], want).within(scan.tolerance) for key, want in scan.wrong.items()):
            yield name
    # Behind a harmless difference, a harmful one still shows as the first NaN or infinity.
    yield from [name for name in off if scan.differences[name].nans or scan.differences[name].infs][:1]


def _explain(scan: TensorScan, name: str) -> Finding | None:
    """Say why the node that makes this tensor goes wrong. None if it is right when it is given right inputs.

    The causes that can be read from the scan come first, since the last one has to run the node again.
    """
    if isinstance(scan.subject, Saved) and len(span := _computing(scan, name)) > 1:
        return _somewhere_in(span, scan, name)
    suspect = _Suspect(scan, name)
    return suspect.weight_overflow() or suspect.result_overflow() or suspect.underflow() or suspect.error_when_alone()


def _computing(scan: TensorScan, name: str) -> list[str]:
    """The nodes that compute a tensor from the compared ones before it."""
    graph = scan.subject.case.model.graph
    known = graph.constants | graph.shape_derived
    nodes = (graph.nodes[at] for at in sorted(scan.step(name)) if not known.issuperset(graph.writes[at]))
    return [node.name for node in nodes if node.op_type not in QUANTIZED_OPS | {"Identity"}]


def _somewhere_in(span: Sequence[str], scan: TensorScan, name: str) -> Finding:
    """An output that is decided from close numbers may differ with no fault, and the file cannot show which it is."""
    found, graph = scan.differences[name], scan.subject.case.model.graph
    ties = [node for node in span if decides(scan.subject.case.model, graph.by_name[node])]
    lines = [
        f"{name} has {found}, after {len(span):,} nodes from {span[0]} to {span[-1]}.",
        saving_command(scan.subject.case),
    ]
    if ties and not found.nans and not found.infs:
        return rule("tie-not-ruled-out").finding(scan.subject.evidence, "\n".join(lines), ties, [name])
    return rule("wrong-between").finding(
        scan.subject.evidence, "\n".join(lines), span if len(span) <= _MOST_NAMED else (), [name]
    )


class _Suspect:
    """A tensor that is off, and the node that makes it. Each public method returns one cause's finding, or None."""

    def __init__(self, scan: TensorScan, tensor: str) -> None:
        case = scan.subject.case
        self._scan = scan
        self._tensor = tensor
        self._difference = scan.differences[tensor]
        self._graph = case.model.graph
        self._node = self._graph.nodes[self._graph.producer[tensor]]
        self._quantized_layer = _quantized_layer(scan, tensor)
        self._narrow_format = narrow_format(case)
        self._format_title = (self._narrow_format or "fp32").upper()
        self._limits = Limits.of(self._narrow_format)
        self._misfits = precision.misfits(case.model, case.precision, case.keep_fp32) if case.narrows else []

    def weight_overflow(self) -> Finding | None:
        """The node reads a weight that is too large for the narrow format."""
        too_large = [each for each in self._misfits if each.fate == "overflow" and each.tensor in self._node.input]
        if not too_large:
            return None
        weight = too_large[0]
        detail = (
            f"Its weight {weight.tensor} holds {weight.value:.3g}, beyond what {self._format_title} can. "
            f"Its result has {self._difference}."
        )
        return self._finding("overflow", detail, [self._node.name], [weight.tensor])

    def result_overflow(self) -> Finding | None:
        """The node's true result is too large for the narrow format."""
        peak, largest = self._difference.reference_peak, self._limits.largest
        if not (self._narrow_format and peak > largest):
            return None
        detail = f"Its result reaches {peak:.3g}, and {self._format_title} ends at {largest:.5g}."
        others = [
            self._graph.producer[name]
            for name, found in self._scan.differences.items()
            if name != self._tensor and largest < found.reference_peak < STANDS_FOR_INFINITY
        ]
        if others:
            detail += f" Also beyond it: {listing(self._graph.names(others), 5)}."
        return self._finding("overflow", detail, [self._node.name])

    def underflow(self) -> Finding | None:
        """A value rounds to zero, in this node or on the way to it."""
        if not self._narrow_format:
            return None
        origin = _underflow_origin(self._scan, self._tensor, self._limits)
        if not origin:
            return None
        maker = self._graph.nodes[self._graph.producer[origin]]
        tiny = [each.tensor for each in self._misfits if each.fate == "underflow" and each.tensor in maker.input]
        if tiny:
            lost = f"{listing(tiny)} rounds to 0"
        else:
            lost = f"{self._scan.differences[origin].flushed:,} of its values round to 0"
        detail = (
            f"In {maker.name}, {lost}: {self._format_title} holds nothing below {self._limits.smallest:.1g}. "
            f"Then {self._node.name} has {self._difference}."
        )
        constants = [self._graph.maker[name].name for name in tiny if name in self._graph.maker]
        return self._finding("underflow", detail, [maker.name, *constants, self._node.name], [origin, *tiny])

    def error_when_alone(self) -> Finding | None:
        """The node is wrong even when it is given the reference's inputs."""
        alone = _alone(self._scan, self._scan.subject, self._tensor)
        if alone is None or alone.within(self._scan.tolerance):
            return None
        whose = "the engine's own" if isinstance(self._scan.subject, Saved) else "the reference's"
        detail = f"Given {whose} inputs, its result has {alone}."
        if self._narrow_format == "fp16" and (alone.infs or alone.nans):
            cause = "overflow"
            detail += f" A value on the way is beyond what {self._format_title} holds."
        elif isinstance(self._scan.subject, Engine | Saved) and not self._rounding_explains_it():
            if isinstance(self._scan.subject, Saved) and alone.same_shape and (maker := self._maker_before_reshaping()):
                detail = (
                    f"The first wrong tensor is that of {self._node.name}, with {alone}. That node only reshapes this "
                    "one's result, so TensorRT has most likely computed this node again, wrongly, in the new shape."
                )
                return self._finding("wrong-kernel", detail, [maker.name])
            cause = "wrong-kernel"
        elif layer := self._quantized_layer:
            if layer.name != self._node.name:
                detail = f"Given the reference's inputs, its quantization leaves {alone} in {self._tensor}."
            return self._finding("quantization-error", detail, [layer.name])
        elif self._narrow_format:
            cause = "cancellation"
        else:
            cause = "quantization-error" if self._scan.subject.case.model.op_types & QUANTIZED_OPS else "models-differ"
        return self._finding(cause, detail, [self._node.name])

    def _maker_before_reshaping(self) -> NodeProto | None:
        """If this node only reshapes: the node whose result it is given."""
        node = self._node
        while node.op_type in RESHAPING_OPS:
            if node.input[0] not in self._graph.producer or node.input[0] in self._graph.constants:
                return None
            node = self._graph.nodes[self._graph.producer[node.input[0]]]
        return None if node is self._node else node

    def _rounding_explains_it(self) -> bool:
        """Whether the node is wrong in the simulation too, which has rounding but none of TensorRT's kernels."""
        if not self._narrow_format and self._quantized_layer is None:
            return False
        subject = self._scan.subject
        rounded = _alone(self._scan, Simulation(subject.case, subject.feeds), self._tensor)
        return rounded is not None and not rounded.within(self._scan.tolerance)

    def _finding(self, rule_id: str, detail: str, nodes: list[str], other_tensors: Sequence[str] = ()) -> Finding:
        """Make the finding. In place of a whole If or Loop, it names the nodes inside that go wrong."""
        if nodes == [self._node.name] and walk.bodies(self._node) and not isinstance(self._scan.subject, Saved):
            nodes = _inside(self._scan, self._tensor) or nodes
        tensors = [self._tensor, *other_tensors]
        op = self._graph.by_name[nodes[0]].op_type
        return rule(rule_id).finding(self._scan.subject.evidence, detail, nodes, tensors, op=op)


def _inside(scan: TensorScan, name: str) -> list[str]:
    """The nodes in the bodies of an If or a Loop that go wrong by themselves, if a reduction finds them."""
    subject = scan.subject
    cutter = Cutter(subject.case.with_sample(subject.feeds[scan.sample]))
    at = cutter.graph.producer[name]
    found = locate(cutter, WrongOutput(subject.target, scan.tolerance), _LOCATING, {at}) or ()
    return computing(cutter.graph, [node for node in found if node != cutter.graph.nodes[at].name])


def _underflow_origin(scan: TensorScan, name: str, limits: Limits) -> str | None:
    """The first tensor on the way here that lost values to zero, if that is what went wrong."""
    graph, differences, found = scan.subject.case.model.graph, scan.differences, scan.differences[name]
    if 0 < found.reference_peak < limits.normal:
        return name
    origin, node = None, graph.nodes[graph.producer[name]]
    while (found.nans or found.infs) and node.op_type not in _NEVER_DIVIDING:
        reads = graph.reads[graph.producer[origin or name]]
        flushed = [read for read in reads if read in differences and differences[read].flushed]
        if not flushed:
            break
        origin = flushed[-1]  # A divisor is the last operand.
    return origin


def _alone(scan: TensorScan, backend: Backend, name: str) -> Difference | None:
    """The error of the one node, when it is fed the reference's inputs."""
    case = backend.case.with_sample(backend.feeds[scan.sample])
    try:
        if isinstance(backend, Saved):  # It cannot be fed, so the reference is given what the engine had.
            had = backend.values([name, *scan.sources(name)], scan.sample)
            true = scan.reference.values(scan.sources(name), scan.sample)
            fed = {read: had[read].astype(true[read].dtype) for read in scan.sources(name)}
            given = Reference(scan.reference.case, scan.reference.feeds).values([name], scan.sample, fed)
            return difference(had[name], given[name], FLOOR)
        # Q/DQ nodes come along, so that the node's inputs and weights are quantized, but inherit no error.
        part = Cutter(case).cut(scan.step(name), [name])
        computed = [read for read in part.shapes if read in scan.reference.case.model.graph.producer]
        true = scan.reference.values([*computed, name], scan.sample)
        fed = {read: true[read].astype(part.model.input_types[read].dtype) for read in computed}
        got = backend.on(part, [{**part.inputs, **fed}]).values([name])
    except TrtlabError:
        return None
    return difference(got[name], true[name], FLOOR)


def _by_reduction(scan: TensorScan) -> Finding:
    """No node is wrong by itself, so find the fewest that are wrong together."""
    subject, graph = scan.subject, scan.subject.case.model.graph
    cutter = Cutter(subject.case.with_sample(subject.feeds[scan.sample]))
    plain = type(scan.reference) is Reference and scan.reference.case.model is subject.case.model
    plain &= not isinstance(subject, Saved)
    nodes = locate(cutter, WrongOutput(subject.target, scan.tolerance), _LOCATING, None) if plain else None
    if nodes and len(nodes) <= _MOST_NAMED and (scan.hid_the_fault or not narrow_format(subject.case)):
        detail = f"Given the reference's inputs, no fewer nodes than these are wrong together: {listing(nodes, 16)}."
        guilty = computing(graph, nodes)
        cause = rule("wrong-kernel" if len(guilty) == 1 else "wrong-fusion")
        return cause.finding(subject.evidence, detail, guilty, scan.wrong, op=graph.by_name[guilty[0]].op_type)

    def growth(name: str) -> float:
        inherited = [scan.differences[source].badness for source in scan.sources(name)]
        return min(scan.differences[name].badness, 1.0) - max(inherited, default=0.0)

    upstream = graph.ancestors(scan.wrong)
    on_the_way = [name for name in scan.differences if graph.producer[name] in upstream]
    if layers := {name: layer for name in on_the_way if (layer := _quantized_layer(scan, name))}:
        # A float node may make an error larger, but only a quantized layer can be calibrated or left in float.
        name = max(layers, key=growth)
        detail = (
            "No one layer was found to make the output wrong by itself. "
            f"The error grows most through this one, to {scan.differences[name]} in {name}."
        )
        return rule("quantization-error").finding(
            subject.evidence, detail, [layers[name].name], [name], op=layers[name].op_type
        )
    steepest = max(on_the_way, key=growth, default=None)
    if steepest is None:
        return rule("wrong-output").finding(subject.evidence, tensors=scan.wrong)
    detail = f"The error grows most here, to {scan.differences[steepest]}."
    return rule("accumulated-error").finding(
        subject.evidence, detail, graph.names([graph.producer[steepest]]), [steepest]
    )
