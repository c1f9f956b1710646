"""Getting verdicts: from the cache or from trials, side by side where that helps, within a budget."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

from trtlab._base import progress
from trtlab._case.case import Case
from trtlab._runtime.cache import TrialCache
from trtlab._work.shrinking.failures import Failure, Verdict

#: A quicker trial is over before a second worker would have started.
_WORTH_A_SECOND_WORKER = 1.0


class OutOfBudget(Exception):
    pass


@dataclass(frozen=True)
class Budget:
    seconds: float = math.inf
    trials: float = math.inf


class Trials:
    def __init__(self, failure: Failure, budget: Budget, jobs: int | None = None, repeat: int = 1) -> None:
        self.failure = failure
        #: How often a candidate is tried before it counts as not failing.
        self.repeat = repeat
        self.run = self.cached = 0
        self.last_seconds = 0.0
        self._deadline = time.monotonic() + budget.seconds
        self._max_trials = budget.trials
        self._jobs = jobs
        self._cache = TrialCache()
        self._is_at_level_0 = False

    @contextmanager
    def at_level_0(self) -> Iterator[None]:
        """In this block, verdicts are those of builds at optimization level 0."""
        self._is_at_level_0 = True
        try:
            yield
        finally:
            self._is_at_level_0 = False

    @property
    def width(self) -> int:
        """How many candidates are best judged at once."""
        if self._jobs:
            return self._jobs
        return (
            min(os.cpu_count() or 1, 4) if self.failure.parallel and self.last_seconds > _WORTH_A_SECOND_WORKER else 1
        )

    def verdicts(self, cases: Sequence[Case]) -> list[Verdict]:
        if self._is_at_level_0:
            cases = [case.with_options(optimization_level=0) for case in cases]
        keys = [self.failure.key(case) if self.repeat == 1 else None for case in cases]
        wanted = (None if case.settings.no_cache else key for case, key in zip(cases, keys, strict=True))
        known = [cast(Verdict | None, self._cache.get(key)) if key else None for key in wanted]
        self.cached += sum(verdict is not None for verdict in known)
        unknown = [at for at, verdict in enumerate(known) if verdict is None]
        for at, verdict in zip(unknown, self._judge_all([cases[at] for at in unknown]), strict=True):
            known[at] = verdict
            if key := keys[at]:
                self._cache.put(key, verdict)
        return cast(list[Verdict], known)

    def verdict(self, case: Case) -> Verdict:
        return self.verdicts([case])[0]

    def anew(self, case: Case, fresh: bool = False) -> Verdict:
        """One real trial, whatever the cache and the budget say."""
        self.run += 1
        return self.failure.judge(case.uncached(), fresh)

    def close(self) -> None:
        self._cache.close()

    def _judge(self, case: Case, job: progress.Job | None = None) -> Verdict:
        if job:
            with progress.watching(job):
                return self._judge(case)
        if self.repeat == 1 and self.failure.builder:
            # The engine is built anew, but with the timing cache.
            self.run += 1
            return self.failure.judge(case)
        for _ in range(self.repeat):
            if (verdict := self.anew(case)) == "same":
                break
        return verdict

    def _judge_all(self, cases: Sequence[Case]) -> list[Verdict]:
        started = time.monotonic()
        if not cases:
            return []
        if started > self._deadline or self.run >= self._max_trials:
            raise OutOfBudget
        try:
            if len(cases) == 1 and (math.isinf(self._deadline) or not self.failure.parallel):
                return [self._judge(cases[0])]
            return self._in_threads(cases)
        finally:
            self.last_seconds = time.monotonic() - started

    def _in_threads(self, cases: Sequence[Case]) -> list[Verdict]:
        jobs = [progress.Job(lambda _: None) for _ in cases]
        with ThreadPoolExecutor(len(cases)) as threads:
            futures = [threads.submit(self._judge, case, job) for case, job in zip(cases, jobs, strict=True)]
            try:
                while wait(futures, timeout=0.05).not_done:
                    progress.check_cancelled()
                    if time.monotonic() > self._deadline:
                        raise OutOfBudget
            finally:
                for job in jobs:
                    job.cancelled.set()
        return [future.result() for future in futures]
