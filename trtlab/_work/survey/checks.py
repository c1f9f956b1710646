"""One fact's model, put to a real library."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from trtlab._case.case import Case
from trtlab._case.loading import load
from trtlab._formats.saved_survey import Seen
from trtlab._graph.weights import Array
from trtlab._knowledge.catalog import recognize
from trtlab._knowledge.releases.facts import Fact
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.metrics import difference
from trtlab._runtime.outcome import Outcome
from trtlab._runtime.reference import ReferenceFailed, run_reference
from trtlab._runtime.trial import attempt

#: The models are tiny and in FP32, so a right result is much closer than this, and a wrong one much further.
_TOLERANCE = 1e-2


@dataclass(frozen=True)
class FactCheck:
    """What the catalog says of one form of node on a release, and what the library did with it.

    Attributes:
        id: The fact's id.
        title: The form of node.
        expected: "works", "refused", "crashes" or "wrong".
        basis: Whether that was "measured" on this release, or only "read".
        seen: One of those four; or "builds" where no engine could be run; or "not tried".
        detail: The library's error, or how far off its numbers are.
    """

    id: str
    title: str
    expected: str
    basis: Literal["measured", "read"]
    seen: Seen = "not tried"
    detail: str = ""

    @property
    def agrees(self) -> bool | None:
        """None where too little was seen to tell."""
        if self.seen == "not tried" or (self.seen == "builds" and self.expected in ("works", "wrong")):
            return None
        return self.seen == self.expected


def try_fact(fact: Fact, target: TargetInfo, timeout: float) -> tuple[Seen, str]:
    case = load(fact.example_model(), inputs=fact.example_feed(), target=target.target, timeout=timeout)
    # The facts are about the parser and the layers, so a search for fast kernels would only take time.
    outcome = attempt(case.replace(optimization_level=0).uncached(), "build" if target.cannot_run else "run")
    if not outcome.passed:
        complaint = outcome.complaints[0]
        # A broken installation says nothing of the release. After a crash, the loader's words come last.
        if (match := recognize(complaint.text.splitlines()[-1])) and match.rule.id == "library-file-missing":
            return "not tried", complaint.text
        return "refused" if outcome.status == "failed" else "crashes", complaint.text
    return ("builds", "") if target.cannot_run else _judged(fact, case, outcome)


def _judged(fact: Fact, case: Case, outcome: Outcome) -> tuple[Seen, str]:
    wanted = (fact.example_outputs() or true_outputs(case)) if fact.has_reference else {}
    differences = {name: difference(outcome.outputs[name], value) for name, value in wanted.items()}
    wrong = [f"{name} has {found}" for name, found in differences.items() if not found.within(_TOLERANCE)]
    return ("wrong", "; ".join(wrong)) if wrong else ("works", "")


def true_outputs(case: Case) -> dict[str, Array]:
    try:
        return run_reference(case.model, case.inputs)
    except ReferenceFailed:  # It lacks some types and the newest operators.
        from onnx.reference import ReferenceEvaluator

        values = ReferenceEvaluator(case.model.proto).run(None, dict(case.inputs))
        return dict(zip(case.model.graph.outputs, map(np.asarray, values), strict=True))
