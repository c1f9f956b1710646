"""``trtlab.report``: pack a failure so that a stranger can replay it."""

import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trtlab._base import progress
from trtlab._base.errors import InputError, TrtlabError
from trtlab._base.files import PathLike, companion, scratch_folder
from trtlab._base.result import views
from trtlab._base.writing import checked_output, writing
from trtlab._case.case import Case
from trtlab._case.loading import CaseLike, as_case
from trtlab._formats import bundle
from trtlab._formats.bundle import Expected, Manifest
from trtlab._formats.stored import StoredCase, npz_bytes
from trtlab._graph.saving import save_model
from trtlab._knowledge.blame import explain_complaint
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.findings import Finding, Result
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.trial import attempt, target_of
from trtlab._settings.flags import pinned_nodes, wants_strong_typing, weak_flags
from trtlab._work.compare.backends import Reference
from trtlab._work.compare.failure import WrongOutput
from trtlab._work.diagnose.witness import Witness
from trtlab._work.reduce.reduce import confirm, reduce_confirmed
from trtlab._work.reduce.reduction import Reduction
from trtlab._work.replay.expectation import environment
from trtlab._work.replay.replay import replay
from trtlab._work.report import privacy, simulated
from trtlab._work.report.values import anonymous_values
from trtlab._work.scripts.runner import runner_text
from trtlab._work.shrinking.failures import Failure, LibraryFailure

_TEMPLATES = Path(__file__).parent / "templates"


@dataclass(frozen=True, repr=False, eq=False)
class Report(Result):
    """The result of ``trtlab.report``: a bug report that was written, and replayed once.

    Attributes:
        target: The library that gave the verdict.
        findings: The one error that is reported.
        case: The case as it is in the zip file.
        path: The zip file.
        environment: The versions and the hardware that the report names.
        log: What TensorRT logged, without your folders and names.
        reference_error: ONNX Runtime's error on the model. None if it runs the model.
        reduction: The ``Reduction`` that made the model small. None if it was not reduced.
        names_path: After anonymizing, the file that maps the new names back to yours. Keep it to yourself.
        kept: After anonymizing, what of the original had to stay in the report.
    """

    case: Case
    path: Path
    environment: dict[str, str | None]
    log: str
    reference_error: str | None
    reduction: Reduction | None
    names_path: Path | None = None
    kept: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Always true: a report that cannot be written raises TrtlabError instead."""
        return True

    def details(self) -> dict[str, Any]:
        """The keys that ``to_dict()`` has besides the schema, the target and the findings."""
        # A report is made only once it has been replayed.
        files = {"output": str(self.path), "names": self.names_path and str(self.names_path)}
        return {"reproduced": True, **files, "kept": self.kept, "environment": self.environment, **self.case.ranges()}


def report(
    case: CaseLike,
    output: PathLike,
    *,
    reduce: bool = True,
    anonymize: bool = False,
    finding: Finding | str | None = None,
    tolerance: float | None = None,
) -> Report:
    """Write a bug report as a zip file, and replay it from a clean folder before calling it done.

    Args:
        case: A case, or a model.
        output: The zip file to write.
        reduce: Shrink the model first.
        anonymize: Replace every name, weight and input that the failure does not need.
        finding: Which error to report, as for ``reduce``.
        tolerance: Report a relative error beyond this, as for ``reduce``.

    Returns:
        A ``Report``. Its ``path`` is the zip file.

    Raises:
        TrtlabError: If the model does not fail, or the report does not replay. Nothing is written then.
    """
    original = as_case(case)
    path = checked_output(output, original.files)
    names_path = companion(path, ".zip", ".names.json")
    if anonymize:
        checked_output(names_path, original.files)
    privacy.refuse_outside_data(original.model)
    scrub, target = privacy.scrubber(original), target_of(original)
    if original.deployed not in (None, target.release):
        raise InputError(
            f"A report holds what a real library did, and the one here is {target.name}, not {original.deployed}. "
            "Give that library with --target, or leave out --release."
        )
    # The path of a survey would mean nothing to the reader.
    original = original.with_options(release=None)
    with progress.shown():
        failure, confirmed, original = _failure(original, target, finding, tolerance)
        reduction = reduce_confirmed(original, *confirmed) if reduce and confirmed else None
        # With no budget, only the user stops a reduction, and they did not ask for a half-reduced report.
        if reduction and any(each.rule == "reduction-stopped" for each in reduction.findings):
            raise KeyboardInterrupt
        case, names = reduction.case if reduction else original, dict[str, str]()
        case, names = privacy.anonymous_names(case) if anonymize else (privacy.without_user(case, scrub), names)
        # Under its new names the same failure has other words.
        before, failure = failure, _failure(case, target, None, tolerance)[0]
        if _cause(before, original) != _cause(failure, case):
            raise TrtlabError(
                "The model for the report fails first with another error than the chosen one. "
                "Let it be reduced, or choose the first finding."
            )
        kept = list[str]()
        if anonymize:
            progress.report("Replacing the weights and the inputs")
            made_up, kept = anonymous_values(case, failure)
            if made_up is None:
                raise TrtlabError("The failure did not survive anonymizing, so nothing was written.")
            case, kept = made_up, [*kept, *privacy.plugin_names(case)]
        with writing(original.files) as writer:
            if anonymize:
                writer.write(names_path, json.dumps(names, indent=2))
            writer.remove_stale(names_path)
            result = _pack(case, failure, target, writer.partial(path), scrub, reduction, anonymize)
    return replace(result, path=path, names_path=names_path if anonymize else None, kept=tuple(kept))


def _failure(
    case: Case, target: TargetInfo, finding: Finding | str | None, tolerance: float | None
) -> tuple[Failure, tuple[TargetInfo | None, Witness] | None, Case]:
    """The failure; where it was seen, if fewer nodes could show it; and the case, in the profile in which it fails."""
    try:
        _, witness = confirmed = confirm(case, finding, 1, tolerance)
    except TrtlabError as error:
        is_chosen = finding is not None or tolerance is not None
        outcome = None if target.cannot_build or is_chosen else attempt(case, "build" if target.cannot_run else "run")
        if outcome is None or outcome.passed:
            raise type(error)(str(error).replace("to reduce", "to report")) from None
        return LibraryFailure(target, outcome.complaints[0], outcome.stage), None, case
    return witness.failure, confirmed, witness.cutter.case if witness.failure.runs and case.space.has_several else case


def _cause(failure: Failure, case: Case) -> str:
    if not isinstance(failure, LibraryFailure):
        return "wrong-output"
    return explain_complaint(replace(failure.complaint, nodes=()), case.model, failure.target).rule.replace(
        "shape-analysis-fails", "shape-from-control-flow"
    )


def _observe(case: Case, failure: Failure, scrub: Callable[[str], str]) -> tuple[Expected, Finding, str]:
    if isinstance(failure, WrongOutput):
        text = f"The outputs differ from ONNX Runtime's by a relative error of more than {failure.tolerance:g}."
        text = text if failure.target else f"{simulated.NOTICE} {text}"
        finding = rule("wrong-output").finding(
            "observed" if failure.target else "simulated", text, case.model.graph.by_name
        )
        status: Any = "wrong" if failure.target else "simulated"
        return (
            Expected(
                rule=finding.rule, stage="accuracy", status=status, text=text, nodes=[], tolerance=failure.tolerance
            ),
            finding,
            text,
        )
    assert isinstance(failure, LibraryFailure)
    outcome = attempt(case.uncached(), failure.stage)
    complaint = failure.found_in(outcome)
    if complaint is None:
        raise TrtlabError(
            "The failure did not come again, so nothing was written. It may be flaky: see `trtlab reduce --repeat`."
        )
    complaint = replace(complaint, text=scrub(complaint.text))
    finding = replace(explain_complaint(complaint, case.model, failure.target), severity="error")
    status = outcome.status if complaint.signature in [found.signature for found in outcome.complaints] else "foretold"
    stage: Any = failure.stage
    expected = Expected(rule=finding.rule, stage=stage, status=status, text=complaint.text, nodes=list(complaint.nodes))
    return expected, finding, scrub(outcome.log_text or complaint.text)


def _pack(
    case: Case,
    failure: Failure,
    target: TargetInfo,
    path: Path,
    scrub: Callable[[str], str],
    reduction: Reduction | None,
    anonymized: bool,
) -> Report:
    progress.report("Writing the report")
    expected, finding, log = _observe(case, failure, scrub)
    try:
        wanted, reference_error = Reference(case, [case.inputs]).values(list(case.model.graph.outputs)), None
    except TrtlabError as error:
        wanted, reference_error = {}, scrub(str(error))
    if case.model.missing:  # Every message about it holds the name that the file had.
        log = expected.text = f"Failed to open file: {case.model.missing[0].file}"
        finding, reference_error = (
            finding.changed(particulars=(log,), quote=None),
            "The external data is missing.",
        )
    result = Report(target, (finding,), case, path, environment(target), log, reference_error, reduction)
    manifest = Manifest(
        format_version=1,
        case=StoredCase.of(case),
        expected=expected,
        environment=result.environment,
        anonymized=anonymized,
        needs_plugins=bool(case.settings.plugins),
        weak_typing_flags=weak_flags(case),
        fp32_nodes=pinned_nodes(case),
        strong_typing=wants_strong_typing(case),
        run_in=case.own_profile,
        files={},
    )
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as name:
        folder = Path(name)
        save_model(case.model, folder / bundle.MODEL)
        if case.narrows:
            save_model(case.typed_model, folder / bundle.TYPED_MODEL)
        (folder / bundle.INPUTS).write_bytes(npz_bytes(case.inputs))
        if expected.stage == "accuracy":
            (folder / "reference.npz").write_bytes(npz_bytes(wanted))
        for template in ("repro.py", "open.ipynb"):
            shutil.copyfile(_TEMPLATES / template, folder / template)
        for file, text in {"log.txt": log, "runner.py": runner_text(), **views().report_files(result)}.items():
            (folder / file).write_bytes(text.encode(errors="replace"))
        if expected.status == "simulated":
            simulated.label_files(folder)
        bundle.write_bundle(folder, manifest, path)
        progress.report("Replaying it from a clean folder")
        replayed = replay(path, target=case.target, plugins=case.settings.plugins)
        if not replayed.reproduced:
            raise TrtlabError(f"The report did not replay ({replayed.status}), so nothing was written.")
    return result
