"""The things whose numbers can be compared: an engine, a simulation of one, and the FP32 reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from trtlab._base.errors import TrtlabError
from trtlab._case.case import Case
from trtlab._graph import precision, rounding
from trtlab._graph.model import Model
from trtlab._graph.types import UNKNOWN, TensorType
from trtlab._graph.weights import Array
from trtlab._knowledge.findings import Evidence
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.reference import reference
from trtlab._runtime.stepper import Stepper
from trtlab._runtime.trial import expect_pass, session, target_of
from trtlab._work.compare.quantized import QUANTIZED_OPS

Values = Mapping[str, Array]


@dataclass
class TensorReader:
    """One way of running the model, set up to give some tensors."""

    #: From a sample's number to the tensors. An engine gives the model's outputs too.
    run: Callable[[int], Values]
    #: How many layers the engine has, which tells whether probing changed its fusion.
    layers: int | None = None


@dataclass
class Backend:
    case: Case
    feeds: Sequence[Values]
    evidence: Evidence = "simulated"
    target: TargetInfo | None = None

    @property
    def label(self) -> str:
        raise NotImplementedError

    @contextmanager
    def probe(self, names: Sequence[str]) -> Iterator[TensorReader]:
        raise NotImplementedError

    @property
    def tensors(self) -> set[str] | None:
        """The only tensors that it can give, if it cannot give all."""
        return None

    @contextmanager
    def running(self) -> Iterator[Callable[[Values], Values]]:
        """The untouched model, opened once for any number of feeds."""
        raise NotImplementedError

    def on(self, case: Case, feeds: Sequence[Values] | None = None) -> "Backend":
        """The same kind of back end, for another case."""
        return type(self)(case, [case.inputs] if feeds is None else feeds, self.evidence, self.target)

    def values(self, names: Sequence[str], sample: int = 0) -> Values:
        with self.on(self.case, self.feeds[sample : sample + 1]).probe(names) as probe:
            return probe.run(0)


@dataclass
class Reference(Backend):
    """ONNX Runtime, in FP32 whatever the model's types are."""

    _steppers: dict[int, Stepper] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return "ONNX Runtime in FP32"

    @cached_property
    def model(self) -> Model:
        return rounding.widen(self.case.model)

    @contextmanager
    def probe(self, names: Sequence[str]) -> Iterator[TensorReader]:
        """Probes in graph order each go on from where the last one stopped."""

        def run(sample: int) -> Values:
            if sample not in self._steppers:
                self._steppers[sample] = Stepper(self.model, self.feeds[sample], self.case.settings.timeout)
            return self._steppers[sample].advance(names)

        yield TensorReader(run)

    @contextmanager
    def running(self) -> Iterator[Callable[[Values], Values]]:
        kinds = self.model.input_types
        with reference(self.model, self.case.settings.timeout) as run:
            yield lambda feed: run({name: feed[name].astype(kinds[name].dtype, copy=False) for name in kinds})

    def values(self, names: Sequence[str], sample: int = 0, injected: Values | None = None) -> Values:
        """``injected`` tensors take the place of those that the graph computes."""
        feed = {**self.feeds[sample], **(injected or {})}
        settings = self.case.settings
        return Stepper(self.model, feed, settings.timeout, is_cached=not settings.no_cache).advance(names, last=True)


@dataclass
class Simulation(Reference):
    """ONNX Runtime, rounding each node's result to the type that the engine would hold it in."""

    @property
    def label(self) -> str:
        return f"a simulation of {describe_precision(self.case)}"

    @cached_property
    def model(self) -> Model:
        case = self.case
        if not case.narrows:
            return rounding.widen(case.model, rounding=True)
        return rounding.widen(precision.convert(case.model, case.precision, case.keep_fp32, fold=False), rounding=True)


@dataclass
class Engine(Backend):
    fresh: bool = False

    @property
    def label(self) -> str:
        return f"{self.target} in {describe_precision(self.case)}"

    @contextmanager
    def probe(self, names: Sequence[str], unfused_debug: bool = False) -> Iterator[TensorReader]:
        with session(self.case, self.fresh) as engine:
            expect_pass(engine.build(_exposing(engine.model, names), unfused_debug))

            def run(sample: int) -> Values:
                outcome = engine.run(self.feeds[sample], unfused_debug)
                expect_pass(outcome)
                return outcome.outputs

            yield TensorReader(run, engine.count_layers())

    @contextmanager
    def running(self) -> Iterator[Callable[[Values], Values]]:
        with session(self.case, self.fresh) as engine:
            expect_pass(engine.build())

            def run(feed: Values) -> Values:
                expect_pass(outcome := engine.run(feed))
                return outcome.outputs

            yield run


def _exposing(model: Model, names: Sequence[str]) -> Model:
    extra = [name for name in names if name not in model.graph.outputs and name in model.graph.producer]
    if not extra:
        return model
    proto = model.copy_proto()
    proto.graph.output.extend(
        TensorType(model.quick_types.get(name, UNKNOWN).element, None).declare(name) for name in extra
    )
    return model.derive(proto)


def describe_precision(case: Case) -> str:
    if precision.has_own_precision(case.model):
        narrow = [name.upper() for name in sorted(precision.narrow_types(case.model))]
        return " and ".join(["its Q/DQ types", *narrow] if case.model.op_types & QUANTIZED_OPS else narrow)
    if case.model.op_types & QUANTIZED_OPS and not case.narrows:
        return "its quantized types"
    return case.precision.upper() + (" (mixed)" if case.keep_fp32 and case.narrows else "")


def narrow_format(case: Case) -> str | None:
    """The narrow float type in which the case computes, if there is one."""
    return case.precision if case.narrows else min(precision.narrow_types(case.model), default=None)


def backend_for(case: Case, feeds: Sequence[Values], simulate: bool = False) -> Backend:
    """The real engine where one can run, and else a simulation."""
    target = None if simulate else target_of(case)
    if target is None or target.cannot_run:
        return Simulation(case, feeds)
    if problem := target.lacks(case.precision):
        raise TrtlabError(f"{problem}. Use --simulate, or another target.")
    return Engine(case, feeds, "observed", target)
