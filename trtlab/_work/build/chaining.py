"""The engines of a split, run as the script runs them: each on what the engine before it gave."""

from trtlab._case.case import Case
from trtlab._knowledge.rewrites.probes import conformed, run_all
from trtlab._runtime.metrics import difference
from trtlab._runtime.reference import ReferenceFailed
from trtlab._runtime.trial import Session
from trtlab._work.fix.agreement import Values
from trtlab._work.fix.on_gpu import is_within_profile, repeatable_outputs


class Chain:
    def __init__(self, feed: Values) -> None:
        self._got, self._want = dict(feed), dict(feed)
        self._is_broken = False
        #: Of the outputs of the last engine that was added. None if they cannot be compared with ONNX Runtime's.
        self.error: float | None = None

    def add(self, case: Case, engine: Session) -> None:
        self.error = None if self._is_broken else self._error_after(case, engine)
        self._is_broken = self.error is None

    def _error_after(self, case: Case, engine: Session) -> float | None:
        if not self._got.keys() >= case.model.input_types.keys() or not is_within_profile(case, self._got):
            return None
        feed = conformed(case.model, self._want)
        try:
            (want,) = run_all(case.model, [feed], case.settings.timeout)
        except ReferenceFailed:
            return None
        if not want or len(repeatable_outputs(case, feed, want)) < len(want):
            return None
        if not (ran := engine.run(conformed(case.model, self._got))).passed:
            return None
        self._got, self._want = {**self._got, **ran.outputs}, self._want | want
        found = [difference(ran.outputs[name], want[name]) for name in want]
        return max(each.badness for each in found) if all(each.same_shape for each in found) else None
