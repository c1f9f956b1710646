"""Wrong numbers, as a failure that a reduction can keep."""

from dataclasses import dataclass

from trtlab._case.case import Case
from trtlab._compare.outputs import wrong_outputs
from trtlab._reduce.failures import Failure, Verdict
from trtlab._runtime.cache import case_key
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.reference import ReferenceFailed, run_reference
from trtlab._runtime.trial import attempt


@dataclass
class WrongOutput(Failure):
    """Each candidate gets the reference's values at its cuts, so one that is wrong is wrong by itself."""

    target: TargetInfo
    tolerance: float
    parallel = True

    def judge(self, case: Case, fresh: bool = False) -> Verdict:
        outcome = attempt(case, "run", fresh)
        if not outcome.passed:
            return "other"
        try:
            want = run_reference(case.model, case.inputs, case.options.timeout)
        except ReferenceFailed:
            return "other"
        return "same" if wrong_outputs(case, outcome.outputs, want, self.tolerance) else "pass"

    def key(self, case: Case) -> str:
        return f"wrong by {self.tolerance} {case_key(case, self.target, with_inputs=True)}"
