"""Whether the engines of repaired models compute what ONNX Runtime does."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtlab._base import progress
from trtlab._case.case import Case
from trtlab._knowledge.rewrites.probes import Probe, conformed
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.metrics import difference
from trtlab._runtime.reference import ReferenceFailed, reference
from trtlab._runtime.trial import Session, session
from trtlab._work.compare.backends import Engine, Reference
from trtlab._work.compare.outputs import random_tensors, wrong_outputs
from trtlab._work.compare.tolerance import tolerance_for
from trtlab._work.fix.agreement import Values, chain


@dataclass(frozen=True)
class EngineCheck:
    #: The worst relative error of an output, on how many runs. Outputs that near ties explain are left out.
    relative_error: float = 0.0
    runs: int = 0
    problem: str = ""
    #: For the parts of a split: the error of the final outputs, when each is fed by the engine before it.
    chained_error: float | None = None


def check_engines(cases: Sequence[Case], probes: Sequence[Probe], target: TargetInfo) -> EngineCheck:
    """Each engine gets ONNX Runtime's values, so that a size which is rounded the other way upsets no later one."""
    try:
        flows = [flow for flow in chain(cases, [probe.feed for probe in probes if probe.usual]) if flow]
    except ReferenceFailed:
        return EngineCheck()
    checks = []
    for case in cases:
        progress.report(f"Running {case.model.name} on the GPU")
        with session(case) as engine:
            if not (built := engine.build()).passed:
                return EngineCheck(problem=built.complaints[0].text)
            checks.append(check_engine(case, engine, flows, target))
        if checks[-1].problem:
            break
    return joined(checks)


def joined(checks: Sequence[EngineCheck]) -> EngineCheck:
    if problem := next((check.problem for check in checks if check.problem), ""):
        return EngineCheck(problem=problem)
    return EngineCheck(
        max((check.relative_error for check in checks), default=0.0), sum(check.runs for check in checks)
    )


def check_engine(case: Case, engine: Session, flows: Sequence[Values], target: TargetInfo) -> EngineCheck:
    """Each flow holds ONNX Runtime's values of the inputs and the outputs."""
    worst, runs = 0.0, 0
    for flow in (flow for flow in flows if _within_profile(case, flow)):
        feed = conformed(case.model, flow)
        if not (ran := engine.run(feed)).passed:
            return EngineCheck(problem=ran.complaints[0].text)
        fed = case.with_sample(feed)
        subject = Engine(fed, [feed], "observed", target)
        tolerance = tolerance_for([subject])
        want = {name: flow[name] for name in repeatable_outputs(case, feed, flow)}
        wrong, _ = wrong_outputs(subject, Reference(fed, [feed]), 0, ran.outputs, want, tolerance)
        found = {name: difference(ran.outputs[name], want[name]) for name in want}
        # Outputs behind random numbers are not looked at above, even where the noise is off.
        wrong |= {n: found[n] for n in random_tensors(case.model) & found.keys() if not found[n].within(tolerance)}
        if wrong:
            return EngineCheck(problem="\n".join(f"{name}: {each}" for name, each in wrong.items()))
        worst = max([worst, *(each.relative_error for each in found.values() if each.within(tolerance))])
        runs += bool(want)
    return EngineCheck(worst, runs)


def _within_profile(case: Case, flow: Values) -> bool:
    shapes = {name: value.shape for name, value in flow.items()}
    return any(profile.holds(shapes, case.values_of(flow)) for profile in case.space.profiles)


def repeatable_outputs(case: Case, feed: Values, flow: Values) -> list[str]:
    """The outputs that come out the same with other random numbers."""
    outputs = [name for name in case.model.graph.outputs if name in flow]
    if not random_tensors(case.model):
        return outputs
    try:
        with reference(case.model, case.settings.timeout) as run:
            first, second = run(feed), run(feed)
    except ReferenceFailed:
        return []
    return [name for name in outputs if difference(first[name], second[name]).changed == 0]
