"""``trtlab.reduce``: confirm a failure, then hand it to the search."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from trtlab._base import progress
from trtlab._base.errors import InputError, TrtlabError
from trtlab._base.files import PathLike
from trtlab._base.wording import listing
from trtlab._case.case import Case
from trtlab._case.loading import CaseLike, as_case
from trtlab._case.saving import output_path, save_result
from trtlab._knowledge.blame import explain_complaint
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.findings import Finding
from trtlab._runtime import pool
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.cutter import Cutter
from trtlab._runtime.polygraphy_tools import is_polygraphy
from trtlab._runtime.trial import attempt
from trtlab._work.compare.backends import Backend, Simulation, backend_for, narrow_format
from trtlab._work.compare.failure import WrongOutput
from trtlab._work.compare.tolerance import tolerance_for
from trtlab._work.diagnose.diagnose import examine
from trtlab._work.diagnose.witness import Witness
from trtlab._work.reduce.by_polygraphy import PolygraphyReduction
from trtlab._work.reduce.reduction import Reduction
from trtlab._work.shrinking.failures import CommandFailure, FunctionFailure, LibraryFailure
from trtlab._work.shrinking.search import SearchRecord, search
from trtlab._work.shrinking.trials import Budget, Trials


def reduce(
    case: CaseLike,
    output: PathLike | None = None,
    *,
    finding: Finding | str | None = None,
    predicate: Callable[[Case], object] | str | None = None,
    budget: float | None = None,
    jobs: int | None = None,
    repeat: int = 1,
    method: str = "trtlab",
    tolerance: float | None = None,
) -> Reduction:
    """Shrink a failing model to the few nodes that fail in the same way.

    Args:
        case: A case, or a model.
        output: A file to write the result to, with its inputs and profile beside it.
        finding: The error to keep: the finding, its rule, or one of its nodes. By default the first.
        predicate: A failure of your own instead. A function takes a case and returns true while it fails. A shell
            command gets the model's path for ``{}``, and exits with anything but 0 while it fails.
        budget: Seconds after which to stop with the best so far. Run again to resume.
        jobs: How many trials to run side by side. By default up to 4, where they are slow.
        repeat: How often to try a candidate before it counts as passing, for a failure that comes only sometimes.
        method: "trtlab", or "polygraphy" to let ``polygraphy debug reduce`` do the cutting.
        tolerance: Keep a relative error beyond this as the failure, as ``compare`` finds it with this tolerance.

    Returns:
        A ``Reduction``. Its ``case`` is the smallest one that was found to fail.

    Raises:
        TrtlabError: If the model does not fail.
    """
    started, case = time.monotonic(), as_case(case)
    path = output_path(case, output)
    if predicate is not None and (finding is not None or tolerance is not None):
        raise InputError(f"Give a {'finding' if tolerance is None else 'tolerance'} or a check of your own, not both.")
    for name, value in (("budget", budget), ("number of jobs", jobs), ("number of repeats", repeat)):
        if value is not None and not value > 0:
            raise InputError(f"The {name} must be above 0, not {value}.")
    if (by_polygraphy := is_polygraphy(method)) and jobs not in (None, 1):
        raise InputError("Polygraphy tries one candidate at a time, so it takes no --jobs.")
    pool.warm(pool.REFERENCE)
    with progress.shown():
        if predicate is None:
            target, witness = confirm(case, finding, repeat, tolerance)
        else:
            target, witness = None, _own(case, predicate, repeat)
        seconds = math.inf if budget is None else budget - (time.monotonic() - started)
        result = reduce_confirmed(case, target, witness, seconds, jobs, repeat, by_polygraphy)
    save_result(case, [result.case], path)
    return replace(result, path=path, seconds=time.monotonic() - started)


def reduce_confirmed(
    case: Case,
    target: TargetInfo | None,
    witness: Witness,
    seconds: float = math.inf,
    jobs: int | None = None,
    repeat: int = 1,
    by_polygraphy: bool = False,
) -> Reduction:
    """Shrink a case whose failure has been seen already, for at most this many seconds."""
    started, commands, notes = time.monotonic(), list[str](), list[Finding]()
    if witness.failure.parallel:  # The fresh process that verifies the result starts while the search runs.
        pool.warm(case.target, case.settings.plugins, count=2)
    if by_polygraphy:
        (driver := PolygraphyReduction(witness, repeat)).run(seconds)
        found, commands, notes = driver.record, driver.commands, _obstacles(driver, case)
    else:
        with contextlib.closing(Trials(witness.failure, Budget(seconds), jobs, repeat)) as trials:
            found = search(witness.cutter, trials, witness.keep)
    findings = (_restated(witness, found), *_remarks(found), *notes)
    counts = (found.trials + 1, found.cached, tuple(found.steps), time.monotonic() - started)
    result = Reduction(
        target, findings, found.best, case, tuple(found.triggers), found.minimal, found.verified, *counts
    )
    return replace(result, commands=tuple(commands))


def _obstacles(driver: PolygraphyReduction, case: Case) -> list[Finding]:
    is_unchanged = driver.record.best.model.node_count >= case.model.node_count > 1 and not driver.record.stopped
    if not is_unchanged and not driver.obstacles:
        return []
    name = "polygraphy-cannot-reduce" if is_unchanged else "polygraphy-hindered"
    return [rule(name).finding("observed", "\n".join(dict.fromkeys(driver.obstacles)))]


def _own(case: Case, predicate: Callable[[Case], object] | str, repeat: int) -> Witness:
    failure = CommandFailure(predicate) if isinstance(predicate, str) else FunctionFailure(predicate)
    if not any(failure.judge(case.uncached()) == "same" for _ in range(max(repeat, 3))):
        raise TrtlabError(f"{case.model.name} does not fail your check, so there is nothing to reduce.")
    return Witness(rule("own-check").finding("observed"), failure, Cutter(case))


def _wrong_numbers(subject: Backend, tolerance: float | None) -> Witness | None:
    case = subject.case
    failure = WrongOutput(subject.target, tolerance_for([subject], tolerance))
    if failure.judge(case) != "same":
        return None
    finding = rule("wrong-output").finding(subject.evidence)
    if subject.target is None:
        cause = "No engine was run. Rounding to this precision is enough to make the output wrong."
        finding = finding.changed(headline="The simulated output differs from ONNX Runtime's in FP32", cause=cause)
    return Witness(finding, failure, Cutter(case))


def _beyond(tolerance: float, case: Case, wanted: Finding | str | None) -> tuple[TargetInfo | None, Witness]:
    if wanted is not None:
        raise InputError("Give a finding or a tolerance, not both.")
    subject = backend_for(case, (), simulate=False)
    if wrong := _wrong_numbers(subject, tolerance):
        return subject.target, wrong
    raise TrtlabError(f"{case.model.name} shows no relative error beyond {tolerance:g}, so there is nothing to reduce.")


def confirm(
    case: Case, wanted: Finding | str | None, repeat: int, tolerance: float | None = None
) -> tuple[TargetInfo | None, Witness]:
    if tolerance is not None:
        return _beyond(tolerance, case, wanted)
    for _ in range(repeat):
        diagnosis, witnesses = examine(case.uncached() if repeat > 1 else case, thorough=wanted is not None)
        if any(error.rule == "interrupted" for error in diagnosis.errors):
            raise KeyboardInterrupt
        if witnesses:
            break
    can_be_simulated = "run" in diagnosis.not_run and narrow_format(case) and not diagnosis.errors
    if not witnesses and can_be_simulated and (wrong := _wrong_numbers(Simulation(case, ()), None)):
        return None, wrong
    if not witnesses:
        if diagnosis.errors:
            raise TrtlabError(f"There is nothing to reduce: {' '.join(diagnosis.errors[0].message.splitlines())}")
        skipped = f" The stages that could not run here: {listing(diagnosis.not_run)}." if diagnosis.not_run else ""
        if case.space.guesses_shapes and any(rule(each.rule).by_size for each in diagnosis.findings):
            skipped += (
                " It fails at some sizes in the range that trtlab guessed. To reduce that, give the range yourself."
            )
        raise TrtlabError(
            f"{case.model.name} does not fail on {diagnosis.target}, so there is nothing to reduce.{skipped}"
        )
    return diagnosis.target, _chosen(witnesses, wanted)


def _chosen(witnesses: Sequence[Witness], wanted: Finding | str | None) -> Witness:
    for witness in witnesses:
        seen = witness.finding
        # A finding that a program has built itself is known by its rule alone.
        if isinstance(wanted, Finding) and seen.identity[: len(wanted.identity)] == wanted.identity:
            return witness
        if wanted is None or wanted == seen.rule or wanted in seen.nodes:
            return witness
    name = wanted.rule if isinstance(wanted, Finding) else wanted
    rules = listing(dict.fromkeys(witness.finding.rule for witness in witnesses))
    raise InputError(f"The diagnosis has no error with the rule or node {name!r}. Its errors are: {rules}.")


def _restated(witness: Witness, found: SearchRecord) -> Finding:
    """The failure, in the words that the reduced model gets."""
    finding, failure, model = witness.finding, witness.failure, found.best.model
    gone = not all(name in model.graph.by_name for name in finding.nodes)
    if gone and isinstance(failure, LibraryFailure) and not found.stopped:
        complaint = failure.found_in(attempt(found.best, failure.stage))
        finding = (
            replace(explain_complaint(complaint, model, failure.target), severity="error") if complaint else finding
        )
    nodes = tuple(name for name in finding.nodes if name in model.graph.by_name)
    tensors = tuple(name for name in finding.tensors if model.graph.has_tensor(name))
    return replace(finding, nodes=nodes or (tuple(model.graph.by_name) if found.minimal else ()), tensors=tensors)


def _remarks(found: SearchRecord) -> Iterator[Finding]:
    if found.flaky:
        yield rule("flaky-failure").finding("observed", "The same case failed in {} of {} tries.".format(*found.flaky))
    if found.passing_superset:
        detail = f"A candidate of {found.passing_superset} nodes, which holds all of these, passed."
        yield rule("not-monotonic").finding("observed", detail)
    if found.stopped:
        yield rule("reduction-stopped").finding("observed", f"It was stopped by the {found.stopped}.")
