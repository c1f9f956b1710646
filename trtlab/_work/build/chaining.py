"""The engines of a split, run as the script runs them: each on what the engine before it gave."""

import math
from collections.abc import Sequence

from trtlab._case.case import Case
from trtlab._knowledge.rewrites.probes import conformed, run_all
from trtlab._runtime.metrics import difference
from trtlab._runtime.reference import ReferenceFailed
from trtlab._runtime.trial import Session
from trtlab._work.fix.agreement import Values
from trtlab._work.fix.on_gpu import repeatable_outputs


class Chain:
    def __init__(self, cases: Sequence[Case], feed: Values) -> None:
        handed_on = {name for case in cases for name in case.model.input_types}
        self._ends = [name for case in cases for name in case.model.graph.outputs if name not in handed_on]
        self._got, self._want = dict(feed), dict(feed)
        self._can_compare = True

    def add(self, case: Case, engine: Session) -> str:
        """Run the next engine, and say what went wrong, if anything did."""
        is_fed = self._can_compare and self._got.keys() >= case.model.input_types.keys()
        want = self._reference(case) if is_fed else None
        if want is None:
            self._can_compare = False
            return ""
        ran = engine.run(conformed(case.model, self._got))
        if not ran.passed:
            return f"Fed by the engine before it, {case.model.name} fails: {ran.complaints[0].text}"
        self._got, self._want = {**self._got, **ran.outputs}, self._want | want
        for name in want:
            if (found := difference(ran.outputs[name], want[name])).same_shape and math.isinf(found.badness):
                return f"Fed by the engine before it, {case.model.name} gives {found} in {name}."
        return ""

    def _reference(self, case: Case) -> Values | None:
        """None if ONNX Runtime fails, or if random numbers decide an output."""
        feed = conformed(case.model, self._want)
        try:
            (want,) = run_all(case.model, [feed], case.settings.timeout)
        except ReferenceFailed:
            return None
        return want if want and len(repeatable_outputs(case, feed, want)) == len(want) else None

    @property
    def error(self) -> float | None:
        """Of the final outputs. A size that an engine has rounded the other way leaves nothing to compare."""
        if not self._can_compare or not self._want.keys() >= set(self._ends):
            return None
        found = [difference(self._got[name], self._want[name]) for name in self._ends]
        return max((each.badness for each in found), default=None) if all(each.same_shape for each in found) else None
