"""``trtlab.diagnose``: take a case through every stage that can run here."""

import contextlib
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from trtlab._base import progress
from trtlab._case.case import Case
from trtlab._case.loading import CaseLike, as_case
from trtlab._knowledge.blame import explain_complaint, match_complaint
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.findings import Finding, merged
from trtlab._knowledge.paths import path_findings, value_paths
from trtlab._knowledge.ranges import supplied_ranges
from trtlab._knowledge.releases.matching import FormMatch, matches
from trtlab._runtime import pool
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.cutter import Cutter
from trtlab._runtime.outcome import Interrupted, Outcome
from trtlab._runtime.remote import ConnectionLost
from trtlab._runtime.trial import sharing_builds, target_of
from trtlab._work.diagnose import checks, remembering
from trtlab._work.diagnose.accuracy import check_accuracy
from trtlab._work.diagnose.blockers import BlockerSearch
from trtlab._work.diagnose.cures import cures
from trtlab._work.diagnose.diagnosis import STAGES, Diagnosis, Stage
from trtlab._work.diagnose.misreading import Misreadings
from trtlab._work.diagnose.omens import foretold_severity, omens
from trtlab._work.diagnose.releases import ReleaseView, releases_to_tell
from trtlab._work.diagnose.repairs import with_repairs
from trtlab._work.diagnose.sizes import SizeCheck
from trtlab._work.diagnose.tripping import Misread, tripping_nodes
from trtlab._work.diagnose.trying import Trial, try_case
from trtlab._work.diagnose.witness import Witness, locating_seconds
from trtlab._work.shrinking.failures import LibraryFailure

#: No node is to blame for these, but fewer nodes may still show them.
_BY_SIZE = ("killed", "out-of-memory")


def diagnose(case: CaseLike) -> Diagnosis:
    """Check, parse and build the model; on a GPU also run it, and compare its outputs with ONNX Runtime's.

    Every blocker is reported, not only the first. A crash, a hang or Ctrl-C is a result like any other. If the case
    names a ``release`` other than the library's, the verdict is a prediction for that release. A case that was
    diagnosed before is answered from the cache, unless it has ``no_cache``.

    Args:
        case: A case, or a model.

    Returns:
        A ``Diagnosis``. Its ``stage`` says where the model failed, and its ``findings`` say why.
    """
    case = as_case(case)
    examination = _Examination(case, thorough=True)
    with progress.shown():
        try:
            if earlier := remembering.recall(case):
                return earlier
            examination.run()
            diagnosis = with_repairs(examination.result())
            found = cures(diagnosis.case, diagnosis.errors, diagnosis.target)
            diagnosis = replace(diagnosis, findings=(*diagnosis.findings, *found))
            remembering.keep(case, diagnosis)
            return diagnosis
        except KeyboardInterrupt as interrupt:
            examination.note_interrupt(interrupt)
        except ConnectionLost as loss:
            examination.note_loss(loss)
    return examination.result()


def examine(case: Case, thorough: bool, enough: Collection[str] = ()) -> tuple[Diagnosis, list[Witness]]:
    """A diagnosis, and where each error was seen.

    It ends at the first failure unless it is ``thorough``, and also if that failure's rule is among ``enough``.
    """
    examination = _Examination(case, thorough, enough)
    examination.run()
    return examination.result(), examination.witnesses


class _Examination:
    """The stages in order. It holds what has been found so far, so that an interrupt loses none of it."""

    def __init__(self, case: Case, thorough: bool, enough: Collection[str] = ()) -> None:
        self._case, self._thorough, self._enough = case, thorough, enough
        self._reading_forms: Future[list[FormMatch]] | None = None
        self._tripping: dict[Misread, str] = {}
        self._target: TargetInfo | None = None
        self._stages: dict[str, Stage] = {}
        self._findings: list[Finding] = []
        self._witnesses: list[Witness] = []
        self._search: BlockerSearch | None = None
        self._why_not_run = ""
        self._log = ""
        self._is_build_cached = False

    def run(self) -> None:
        pool.warm(self._case.target, self._case.settings.plugins)
        self._check()
        if self._thorough or self._case.deployed:
            self._read_forms()
        if not (target := self._start_tensorrt()):
            return
        if self._case.deployed not in (None, target.release):
            # The first failure here may be none there, so the rest has to be looked at.
            self._thorough, self._enough = True, ()
        if not target.cannot_run:  # The reference starts while the engine is built.
            pool.warm(pool.REFERENCE)
        sweeps_ahead = self._thorough and bool(target.cannot_run)
        with sharing_builds(), contextlib.closing(SizeCheck(self._case, ahead=sweeps_ahead)) as sizes:
            trial = self._try(target)
            if trial.outcome.passed:
                self._check_accuracy(trial, target)
            else:
                self._explain_failure(trial, target)
            if self._thorough:
                self._check_shapes(trial.outcome, target, sizes)
                self._follow_misreadings()
        self._witness_foretold(trial.outcome, target)

    def _check(self) -> None:
        progress.report("Checking the model")
        if self._thorough:
            self._findings += checks.check(self._case)
        has_errors = any(finding.severity == "error" for finding in self._findings)
        self._stages["check"] = Stage("check", "failed" if has_errors else "passed")

    def _read_forms(self) -> None:
        """Look for the nodes that some release is known to refuse or to get wrong, while TensorRT builds."""
        if self._reading_forms is None:
            thread = ThreadPoolExecutor(1, "trtlab-forms")
            self._reading_forms = thread.submit(matches, self._case.model)
            thread.shutdown(wait=False)

    @property
    def _forms(self) -> list[FormMatch]:
        return self._reading_forms.result() if self._reading_forms else []

    def _start_tensorrt(self) -> TargetInfo | None:
        """None if the target cannot build this case."""
        progress.report("Starting TensorRT")
        target = self._target = target_of(self._case)
        if problem := target.cannot_build or target.lacks(self._case.precision):
            self._why_not_run = str(problem)
            self._findings.append(rule("no-tensorrt").finding("observed", str(problem)))
            return None
        return target

    def _try(self, target: TargetInfo) -> Trial:
        trial = try_case(self._case, target)
        self._case, outcome = trial.case, trial.outcome
        self._note_stages(outcome)
        self._findings += [*trial.hazards, *omens(self._case, outcome, target)]
        if any(match_complaint(found, target.library).rule.id in self._enough for found in outcome.complaints):
            self._thorough = False
        return trial

    def _note_stages(self, outcome: Outcome) -> None:
        self._log = outcome.log_text
        for name in STAGES[1 : STAGES.index(outcome.stage)]:
            self._stages[name] = Stage(name, "passed")
        self._stages[outcome.stage] = Stage(outcome.stage, outcome.status)
        self._is_build_cached = outcome.is_cached
        if not outcome.passed:
            self._why_not_run = f"The {outcome.stage} stage did not pass."

    def _explain_failure(self, trial: Trial, target: TargetInfo) -> None:
        outcome = trial.outcome
        witnesses = [
            Witness(
                explain_complaint(complaint, self._case.model, target),
                LibraryFailure(target, complaint, outcome.stage),
                Cutter(trial.last_run),
            )
            for complaint in outcome.complaints
        ]
        misreadings = Misreadings(self._case, target, self._forms)
        if self._thorough and (causes := misreadings.in_place_of(witnesses[0])):
            # Behind a misread node, each cut would only meet the same wrong shape again.
            witnesses = causes
        elif self._thorough and outcome.stage != "run":
            self._search = BlockerSearch(self._case, target, misreadings)
            self._search.run(outcome)
            self._witnesses += self._search.witnesses
            return
        for witness in witnesses:
            self._add_error(witness, outcome)

    def _check_accuracy(self, trial: Trial, target: TargetInfo) -> None:
        if target.cannot_run:
            self._why_not_run = str(target.cannot_run)
            return
        accuracy = check_accuracy(trial.runs, target)
        self._stages["accuracy"] = accuracy.stage
        self._findings += accuracy.notes
        if accuracy.witness:
            self._read_forms()
            self._add_error(accuracy.witness, trial.outcome)

    def _add_error(self, witness: Witness, outcome: Outcome) -> None:
        """It is noted before its nodes are looked for, since that can take long and be interrupted."""
        self._witnesses.append(witness)
        self._findings.append(witness.finding)
        if self._thorough and witness.lacks_nodes and witness.finding.rule not in self._enough:
            nodes = witness.locate(locating_seconds(outcome.seconds))
            self._findings.append(replace(witness.finding, nodes=nodes))

    def _check_shapes(self, outcome: Outcome, target: TargetInfo, sizes: SizeCheck) -> None:
        self._findings += path_findings(value_paths(self._case.model))
        errors = [finding for finding in self._findings if finding.severity == "error"]
        blamed_for = {node: error.rule for error in errors for node in error.nodes}

        def is_second_opinion(finding: Finding) -> bool:
            """Whether TensorRT has blamed the same node for something else."""
            is_about_a_node = finding.severity == "error" and bool(finding.nodes)
            return is_about_a_node and blamed_for.get(finding.nodes[0], finding.rule) != finding.rule

        found = sizes.findings(self._case, outcome.passed, on_engine=outcome.passed and not target.cannot_run)
        # They go first, so that where both tell of one fault, the text that names a failing size is the one kept.
        self._findings = [*(finding for finding in found if not is_second_opinion(finding)), *self._findings]

    def _follow_misreadings(self) -> None:
        refused = {node for witness in self._witnesses for node in witness.finding.nodes}
        self._tripping = tripping_nodes(self._case, self._forms, releases_to_tell(self._case.deployed), refused)

    def _witness_foretold(self, outcome: Outcome, target: TargetInfo) -> None:
        if foretold_severity(self._case) == "error":
            for complaint in outcome.foretold:
                finding = explain_complaint(complaint, self._case.model, target)
                failure = LibraryFailure(target, complaint, "build")
                self._witnesses.append(Witness(finding, failure, Cutter(self._case)))

    @property
    def witnesses(self) -> list[Witness]:
        """Those of the errors that fewer nodes could show."""
        witnesses = self._view().witnesses()
        return [each for each in witnesses if rule(each.finding.rule).in_graph or each.finding.rule in _BY_SIZE]

    def note_interrupt(self, interrupt: KeyboardInterrupt) -> None:
        if isinstance(interrupt, Interrupted) and "parse" not in self._stages:
            self._note_stages(interrupt.outcome)
        self._why_not_run = "It was interrupted."
        self._findings.append(rule("interrupted").finding("observed"))

    def note_loss(self, loss: ConnectionLost) -> None:
        self._why_not_run = str(loss)
        self._findings.append(rule("connection-lost").finding("observed", str(loss)))

    def result(self) -> Diagnosis:
        return self._view().diagnosis()

    def _view(self) -> ReleaseView:
        stages = tuple(self._stages.get(name) or Stage(name, "not run", self._why_not_run) for name in STAGES)
        findings = [
            *self._findings,
            *(self._search.findings if self._search else ()),
            *supplied_ranges(self._case, "build" in self._stages),
        ]
        seen = Diagnosis(
            self._target, merged(findings), self._case, stages, self._log, cached_build=self._is_build_cached
        )
        return ReleaseView(seen, self._witnesses, self._forms, self._tripping)
