"""Wrong numbers, as a failure that a reduction can keep."""

from dataclasses import dataclass

from trtlab._base.errors import TrtlabError
from trtlab._case.case import Case
from trtlab._runtime.cache import case_key
from trtlab._runtime.capabilities import TargetInfo
from trtlab._work.compare.backends import Backend, Engine, Reference, Simulation
from trtlab._work.compare.outputs import wrong_outputs
from trtlab._work.shrinking.failures import Failure, Verdict


@dataclass
class WrongOutput(Failure):
    """Each candidate gets the reference's values at its cuts, so one that is wrong is wrong by itself."""

    #: None for the simulation.
    target: TargetInfo | None
    tolerance: float
    parallel = True

    def __post_init__(self) -> None:
        self.builder = self.target

    def judge(self, case: Case, fresh: bool = False) -> Verdict:
        case = case.uncached() if fresh else case
        feeds, outputs = [case.inputs], list(case.model.graph.outputs)
        subject: Backend = (
            Engine(case, feeds, "observed", self.target, fresh) if self.target else Simulation(case, feeds)
        )
        reference = Reference(case, feeds)
        try:
            got, want = subject.values(outputs), reference.values(outputs)
        except TrtlabError:
            return "other"
        return "same" if wrong_outputs(subject, reference, 0, got, want, self.tolerance)[0] else "pass"

    def key(self, case: Case) -> str | None:
        return f"wrong by {self.tolerance} {case_key(case, self.target, with_inputs=True)}" if self.target else None
