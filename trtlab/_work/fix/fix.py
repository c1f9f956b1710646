"""``trtlab.fix``: repair a model, and write what was checked."""

from collections.abc import Collection, Iterator

from trtlab._base import progress
from trtlab._base.errors import InputError
from trtlab._base.files import PathLike
from trtlab._base.wording import listing
from trtlab._case.case import Case
from trtlab._case.loading import CaseLike, as_case
from trtlab._case.saving import output_path, save_result
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.findings import Finding, merged
from trtlab._knowledge.rewrites.catalog import rewrites
from trtlab._runtime import pool
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.trial import require_target, sharing_builds, tell_of_cached_error
from trtlab._settings.release import known_releases
from trtlab._work.diagnose.cures import cures
from trtlab._work.fix.repair import Repair
from trtlab._work.fix.search import RepairSearch, State
from trtlab._work.scripts.host import host_code


def fix(case: CaseLike, output: PathLike | None = None, *, allow: str | Collection[str] = ()) -> Repair:
    """Rewrite a model until it builds, keeping only changes after which it still matches the original.

    If the case names a ``release``, the model is rewritten for that one, at an opset that it documents.

    Args:
        case: A case, or a model.
        output: A file to write the result to, with its inputs and profile beside it. After a split, OUT.onnx
            becomes OUT.1.onnx, OUT.2.onnx and so on. Nothing is written if nothing could be mended.
        allow: The rewrites that may change the interface or the numbers, by id; or "all". Exact ones are always
            allowed, unless no input exercised them.
    """
    case, asked = as_case(case), _asked(allow)
    allowed = set(rewrites()) if "all" in asked else asked
    path = output_path(case, output)
    pool.warm(pool.REFERENCE)
    with progress.shown(), sharing_builds():
        target = require_target(case)
        search, stopped = RepairSearch(_for_release(case, target), asked), False
        state = further = search.start()
        settings: list[Finding] = []
        try:
            settings = cures(state.diagnoses[0].case, state.errors, target)
            if not case.model.missing:
                state = further = search.run(state, allowed)
                if state.targets and not allowed >= rewrites().keys():
                    further = search.run(state, rewrites(), record=False)
        except KeyboardInterrupt:
            state = further = search.best or state
            stopped = True
        findings = merged([*state.errors, *_remarks(search, state, further, stopped), *_hazards(state), *settings])
        for diagnosis in (each for each in state.diagnoses if each.cached_build and each.stage == "build"):
            tell_of_cached_error(diagnosis.case)
    cases = tuple(each.case.with_options(release=case.settings.release) for each in state.diagnoses)
    paths = save_result(case, cases if state.changes or not state.errors else (), path)
    code = host_code(cases, list(case.model.graph.outputs), state.tables)
    offered = further.changes[len(state.changes) :]
    return Repair(target, findings, case, cases, state.changes, offered, not further.errors, state.engines, code, paths)


def _for_release(case: Case, target: TargetInfo) -> Case:
    """Whoever repairs against a full TensorRT deploys on it, so the model is lowered to what that release takes."""
    release = target.release
    if case.deployed is None and release and release in known_releases() and not release.is_rtx:
        return case.with_options(release=release.name)
    return case


def _asked(allow: str | Collection[str]) -> set[str]:
    texts = [allow] if isinstance(allow, str) else allow or ()
    names = {name.strip().lower() for text in texts for name in text.split(",")} - {""}
    if unknown := sorted(names - {"all", *rewrites()}):
        choices = listing((rewrite.id for rewrite in rewrites().values() if rewrite.cost), 30)
        raise InputError(f"There is no rewrite named {listing(map(repr, unknown))}. Allow any of {choices}, or all.")
    return names


def _hazards(state: State) -> Iterator[Finding]:
    return (finding for diagnosis in state.diagnoses for finding in diagnosis.findings if finding.severity == "warning")


def _remarks(search: RepairSearch, state: State, further: State, stopped: bool) -> Iterator[Finding]:
    if stopped:
        yield rule("interrupted").finding("observed")
    if state.obstacle:
        yield rule("repair-unproved").finding("predicted", state.obstacle)
    if further.unexercised:
        yield rule("repair-unexercised").finding("simulated", "\n".join(further.unexercised))
    left = [finding for _, finding in further.targets]
    if further.errors and (refusals := search.refusals.lines(left)):
        yield rule("repair-declined").finding("observed", "\n".join(refusals))
    elif refusals := search.refusals.lines_of(set(search.asked) - {change.rewrite for change in state.changes}):
        yield rule("repair-declined").finding("observed", "\n".join(refusals), severity="warning")
