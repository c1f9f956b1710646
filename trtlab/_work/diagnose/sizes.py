"""A diagnosis's short sweep of the profile. With no GPU it needs no engine, so it runs beside the build."""

import contextlib
from concurrent.futures import Future, ThreadPoolExecutor, wait

from trtlab._base import progress
from trtlab._case.case import Case
from trtlab._knowledge.findings import Finding
from trtlab._work.sweep_shapes.emptiness import selections
from trtlab._work.sweep_shapes.profiles import sweep_profiles
from trtlab._work.sweep_shapes.rows import row_findings

#: Behind a blocker, a larger model's sizes can wait: the answer is wanted in seconds.
_SWEPT_WHEN_BLOCKED = 2000
_SECONDS = 8


def _sweep(case: Case, on_engine: bool) -> list[Finding]:
    if not case.space.varies and not case.space.has_several and not selections(case.model):
        return list(row_findings(case, []))
    with contextlib.ExitStack() as stack:
        return [found for found in sweep_profiles(case, stack, on_engine, _SECONDS)[1] if found.rule != "not-swept"]


class SizeCheck:
    def __init__(self, case: Case, ahead: bool) -> None:
        self._case = case
        self._is_small = len(case.model.graph.nodes) <= _SWEPT_WHEN_BLOCKED
        self._job = progress.Job(lambda _: None)
        self._thread = ThreadPoolExecutor(1, "trtlab-sweep")
        self._early: Future[list[Finding]] | None = None
        if ahead and self._is_small and case.space.dynamic_inputs:
            self._early = self._thread.submit(self._aside)

    def _aside(self) -> list[Finding]:
        with progress.watching(self._job):
            return _sweep(self._case, on_engine=False)

    def findings(self, case: Case, builds: bool, on_engine: bool) -> list[Finding]:
        """``case`` is the one that was built in the end, whose ranges may be narrower."""
        if self._early and case.ranges() == self._case.ranges():
            while not wait([self._early], 0.05).done:
                progress.report("Checking other input shapes")
            return self._early.result()
        self.close()
        return _sweep(case, on_engine) if builds or self._is_small else []

    def close(self) -> None:
        self._job.cancelled.set()
        self._thread.shutdown()
