"""The state of a reduction: the smallest failing case so far, and the two ways of proposing a smaller one.

Invariant: ``best`` has been seen to fail in the same way, and ``keep`` is its nodes' places in ``cutter``'s model.
"""

import copy
import itertools
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from trtlab._base import progress
from trtlab._base.wording import counted
from trtlab._case.case import Case
from trtlab._graph import editing
from trtlab._graph.index import Graph
from trtlab._runtime.cutter import Cutter
from trtlab._runtime.reference import ReferenceFailed, run_reference
from trtlab._work.shrinking.failures import Verdict
from trtlab._work.shrinking.trials import OutOfBudget, Trials

#: With fewer, the two extra trials of a search at optimization level 0 cost what it saves.
_FEW_NODES = 4


@dataclass(frozen=True)
class Step:
    """One candidate, and what came of it."""

    move: str
    nodes: int
    verdict: Verdict
    accepted: bool = False
    removed: tuple[str, ...] = ()


class Problem:
    def __init__(self, cutter: Cutter, trials: Trials, keep: Collection[int] | None = None) -> None:
        self.cutter = cutter
        self.trials = trials
        self.keep = frozenset(range(len(cutter.graph.nodes)) if keep is None else keep)
        self.best = cutter.case if keep is None else cutter.cut(keep)
        self.steps: list[Step] = []
        #: Each case that was the best, to fall back on if the last does not fail again.
        self.lineage = [self.best]
        #: The node names of candidates that passed, by which a failure shows itself not to be monotonic.
        self.passing: list[frozenset[str]] = []
        self._seen: set[frozenset[int]] = set()

    @property
    def graph(self) -> Graph:
        return self.cutter.graph

    def forget(self) -> None:
        """Allow candidates to be tried again, since a flaky failure may have been missed in them."""
        self._seen.clear()
        self.passing.clear()

    def try_at_level_0(self, shrink: Callable[["Problem"], None]) -> bool:
        """Shrink with quick builds, and keep the result only if it fails at the case's own level. Says if it did."""
        trials, builder, level = self.trials, self.trials.failure.builder, self.best.settings.optimization_level
        if not (builder and builder.builds_faster_at_level_0) or level == 0 or self.best.model.node_count < _FEW_NODES:
            return False
        quick = copy.copy(self)
        quick.lineage, quick.passing, quick._seen = [], [], set()
        self._report("trying optimization level 0")
        try:
            with trials.at_level_0():
                if trials.verdict(self.best) == "same":
                    shrink(quick)
        except (OutOfBudget, KeyboardInterrupt):
            self._take_over(quick)
            raise
        return self._take_over(quick)

    def _take_over(self, quick: "Problem") -> bool:
        if quick.best is self.best:
            return False
        if self.trials.anew(quick.best) != "same":
            self.steps.append(Step("start again at the case's own level", self.best.model.node_count, "same", True))
            return False
        self.cutter, self.keep, self.best = quick.cutter, quick.keep, quick.best
        self.lineage.append(self.best)
        return True

    def try_subsets(self, subsets: Iterable[Collection[int]], move: str) -> bool:
        """Adopt the first of these sets of nodes that still fails. Says whether one did."""
        candidates = self._candidates(subsets)
        while batch := list(itertools.islice(candidates, self.trials.width)):
            self._report(move)
            adopted = False
            for (keep, case), verdict in zip(batch, self.trials.verdicts([case for _, case in batch]), strict=True):
                if verdict == "same" and not adopted:
                    self._adopt(case, move)
                    self.keep, adopted = keep, True
                    continue
                self.steps.append(Step(move, case.model.node_count, verdict))
                if verdict == "same":
                    self._seen.discard(keep)
                elif verdict == "pass":
                    self.passing.append(frozenset(self.graph.names(keep)))
            if adopted:
                return True
        return False

    def _candidates(self, subsets: Iterable[Collection[int]]) -> Iterator[tuple[frozenset[int], Case]]:
        for subset in map(frozenset, subsets):
            if not subset or not subset < self.keep or subset in self._seen:
                continue
            self._seen.add(subset)
            case = self.cutter.cut(subset)
            # A cut brings back the makers of what it cannot type or fold, and may then be no smaller.
            keep = frozenset(self.graph.owners[node.name][0] for node in case.model.proto.graph.node)
            if keep == subset or (keep < self.keep and keep not in self._seen):
                self._seen.add(keep)
                yield keep, case

    def try_case(self, case: Case, move: str) -> bool:
        """Adopt an edited case if it still fails. The caller sees to it that the edit is a step towards an end."""
        # An edit may break the model, and a broken model can fail in the same words for another reason.
        if self._checks and editing.checker_error(case.model, with_types=True):
            return False
        self._report(move)
        verdict = self.trials.verdict(case)
        if (
            verdict == "same"
            and self._runs_in is not None
            and _reference_seconds(case, 0.5 + 5 * self._runs_in) is None
        ):
            verdict = "other"
        if verdict != "same":
            self.steps.append(Step(move, case.model.node_count, verdict))
            return False
        self._adopt(case, move)
        self.cutter = Cutter(case)
        self.keep = frozenset(range(len(self.graph.nodes)))
        self._seen.clear()
        return True

    @cached_property
    def _checks(self) -> bool:
        return editing.checker_error(self.best.model, with_types=True) is None

    @cached_property
    def _runs_in(self) -> float | None:
        return _reference_seconds(self.best, min(self.best.settings.timeout, 3))

    def _adopt(self, case: Case, move: str) -> None:
        left = case.model.graph.by_name
        removed = tuple(name for name in self.best.model.graph.by_name if name not in left)
        self.steps.append(Step(move, case.model.node_count, "same", True, removed))
        self.best = case
        self.lineage.append(case)

    def _report(self, move: str) -> None:
        progress.report(f"Trial {len(self.steps) + 1}: {counted(self.best.model.node_count, 'node')} left; {move}")


def _reference_seconds(case: Case, limit: float) -> float | None:
    """How long ONNX Runtime takes, or None if it fails. An edit can turn a Loop into one that never ends."""
    started = time.monotonic()
    try:
        run_reference(case.model, case.inputs, limit)
    except ReferenceFailed:
        return None
    return time.monotonic() - started
