"""The order of the passes, and the checks at the end."""

import contextlib
import math
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from trtlab._base import progress
from trtlab._case.case import Case
from trtlab._graph.index import Graph
from trtlab._graph.operands import MOVING_OPS
from trtlab._runtime.cutter import Cutter
from trtlab._work.shrinking import edit_passes, node_passes, size_passes
from trtlab._work.shrinking.failures import Failure, Verdict
from trtlab._work.shrinking.problem import Problem, Step
from trtlab._work.shrinking.trials import Budget, OutOfBudget, Trials
from trtlab._work.shrinking.triggers import find_triggers

#: Edits cost a trial for each node, so a graph that no cut could bring below this is left as it is.
_EDITED_NODES = 300
_REPEATS = 8
_REPEAT_SECONDS = 1.0


@dataclass
class SearchRecord:
    """How a reduction went."""

    best: Case
    steps: list[Step]
    trials: int = 0
    cached: int = 0
    #: No single node can be removed.
    minimal: bool = False
    #: The result failed again, in a process that had done nothing else.
    verified: bool = False
    triggers: list[str] = field(default_factory=list)
    #: "interrupt" or "budget", if it was stopped early.
    stopped: str | None = None
    #: How often the same case failed, of how many tries, if that was not always.
    flaky: tuple[int, int] | None = None
    #: The size of a larger set of nodes that holds the result's and passed, if one was met.
    passing_superset: int | None = None


def computing(graph: Graph, nodes: Collection[str]) -> list[str]:
    """Of nodes that are wrong together, those that compute. The others only move data, and set the scene."""
    return [name for name in nodes if graph.by_name[name].op_type not in MOVING_OPS] or list(nodes)


def locate(
    cutter: Cutter, failure: Failure, budget: Budget, keep: Collection[int] | None, most: float = math.inf
) -> tuple[str, ...] | None:
    """Only the names of the nodes that the failure needs. None if the budget ran out, or they are over ``most``."""

    def cut_roughly(problem: Problem) -> None:
        with contextlib.suppress(node_passes.TooManyNodes):
            _cut_down(problem, most)

    with contextlib.closing(Trials(failure, budget)) as trials:
        problem = Problem(cutter, trials, keep)
        try:
            problem.try_at_level_0(cut_roughly)
            _cut_down(problem, most)
            while edit_passes.open_bodies(problem):
                _cut_down(problem, most)
        except (OutOfBudget, node_passes.TooManyNodes):
            return None
    # Opening a body adds nodes of our own, which are no answer.
    return tuple(node.name for node in problem.best.model.graph.nodes if node.name in cutter.graph.by_name)


def search(cutter: Cutter, trials: Trials, keep: Collection[int] | None = None) -> SearchRecord:
    problem = Problem(cutter, trials, keep)
    found = SearchRecord(problem.best, problem.steps)
    try:
        if not problem.try_at_level_0(_shrink):
            _shrink(problem)
        found.minimal = True
        # The parser and the catalog give the same answer each time.
        if trials.repeat == 1 and not trials.failure.quick and (flaky := _flakiness(problem)):
            # Enough repeats that a failing candidate slips through about once in a thousand.
            found.flaky, found.minimal = flaky, False
            trials.repeat = min(40, round(7 * flaky[1] / max(flaky[0], 1)))
            problem.forget()
            _shrink(problem)
            found.minimal = True
        names = frozenset(node.name for node in problem.best.model.graph.nodes)
        if not found.flaky and len(problem.lineage) > 1:
            found.passing_superset = min((len(group) for group in problem.passing if group > names), default=None)
        for trigger in find_triggers(problem, cutter.case):
            found.triggers.append(trigger)
        size_passes.shrink_sizes(problem)
        # Smaller sizes make another problem, in which a node may have become needless.
        found.minimal = False
        node_passes.remove_single_nodes(problem)
        found.minimal = True
    except OutOfBudget:
        found.stopped = "budget"
    except KeyboardInterrupt:
        found.stopped = "interrupt"
    found.best = problem.best
    if found.stopped != "interrupt":
        try:
            _verify(problem, found)
        except KeyboardInterrupt:
            found.stopped = "interrupt"
    found.trials, found.cached = trials.run, trials.cached
    return found


def _cut_down(problem: Problem, most: float = math.inf) -> None:
    node_passes.near_suspects(problem)
    node_passes.without_repeats(problem)
    node_passes.bisect(problem)
    node_passes.remove_stretches(problem, most)
    node_passes.remove_single_nodes(problem)


def _shrink(problem: Problem) -> None:
    edits = (
        edit_passes.drop_outputs,
        edit_passes.freeze_inputs,
        edit_passes.shrink_bodies,
        edit_passes.bypass_nodes,
        edit_passes.bypass_several,
    )
    while True:
        _cut_down(problem)
        if edit_passes.open_bodies(problem):
            continue
        if problem.best.model.node_count > _EDITED_NODES or not any(edit(problem) for edit in edits):
            return


def _flakiness(problem: Problem) -> tuple[int, int] | None:
    """Try the best case again, as often as is cheap."""
    progress.report("Checking that it fails every time")
    started = time.monotonic()
    verdicts: list[Verdict] = []
    while len(verdicts) < _REPEATS and time.monotonic() - started < _REPEAT_SECONDS:
        verdicts.append(problem.trials.anew(problem.best))
    failures = verdicts.count("same")
    # The trial that made it the best counts too.
    return None if failures == len(verdicts) else (failures + 1, len(verdicts) + 1)


def _verify(problem: Problem, found: SearchRecord) -> None:
    """A failure may have owed something to what the warm worker did before. Then an earlier case is the result."""
    progress.report("Verifying the result in a fresh process")
    for tried, case in enumerate(reversed(problem.lineage), 1):
        if any(problem.trials.anew(case, fresh=True) == "same" for _ in range(max(problem.trials.repeat, 2))):
            found.minimal &= case is problem.best
            found.best, found.verified = case, True
            return
        found.flaky = found.flaky or (1, 3)
        if tried == _REPEATS:
            return
