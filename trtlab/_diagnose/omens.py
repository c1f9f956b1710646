"""What a build that succeeded says about faults to come."""

import re
from collections.abc import Iterator
from dataclasses import replace

from trtlab._case.case import Case
from trtlab._graph.types import TensorType
from trtlab._knowledge.blame import explain_complaint
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.findings import Finding
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.outcome import Outcome

_HARMLESS = re.compile(
    r"cudaError 35|driver version is insufficient|CUDA lazy loading|logger passed into|Unable to determine GPU memory"
    r"|kFASTER_DYNAMIC_SHAPES|timing cache|was linked against|used only at compile-time",
    re.IGNORECASE,
)
_ENGINE_TYPES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16"}


def omens(case: Case, outcome: Outcome, target: TargetInfo) -> Iterator[Finding]:
    for complaint in outcome.foretold:
        finding = explain_complaint(complaint, case.model, target)
        # A size at which the model must fail is an error if the user asked for that size, and a hazard if we did.
        yield replace(finding, severity="warning" if case.supplied.intersection(case.profile) else "error")
    for complaint in outcome.warnings:
        if not _HARMLESS.search(complaint.text):
            finding = explain_complaint(complaint, case.model, target)
            if finding.rule == "unknown":
                yield rule("tensorrt-warning").finding("observed", complaint.text, complaint.nodes)
            else:
                yield replace(finding, severity="warning") if finding.severity == "error" else finding
    yield from _changed_types(case, outcome)


def _changed_types(case: Case, outcome: Outcome) -> Iterator[Finding]:
    graph, changes = case.model.graph, {}
    for name, value in (graph.inputs | graph.outputs).items():
        kind, engine_type = TensorType.of(value), outcome.network.get("types", {}).get(name)
        if engine_type and (kind.is_float or kind.is_integer):
            built = _ENGINE_TYPES.get(engine_type, engine_type.lower())
            if built != kind.dtype.name:
                changes[name] = f"{name} is {kind.dtype.name} in the model, and {built} in the engine."
    if changes:
        nodes = [
            at
            for name in changes
            for at in ([graph.producer[name]] if name in graph.producer else graph.consumers(name))
        ]
        yield rule("io-type-changed").finding("observed", "\n".join(changes.values()), graph.names(nodes), changes)
