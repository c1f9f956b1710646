"""The pages of ``diagnose``, ``matrix`` and ``doctor``."""

from trtlab._base.wording import counted
from trtlab._front.views.blocks import Badges, Block, Code, Facts, Findings, Fold, Page, Paragraph, Table, Tone
from trtlab._front.views.pages.common import culprits, graph_picture, marks, other_release, page, shape_blocks
from trtlab._work.diagnose.diagnosis import Diagnosis, Stage
from trtlab._work.doctor.doctor import Checkup
from trtlab._work.matrix.matrix import Matrix

_TONES: dict[str, Tone] = {"passed": "good", "not run": "plain", "interrupted": "warn"}


def verdict(result: Diagnosis) -> str:
    statuses = {stage.name: stage.status for stage in result.stages}
    if result.stage == "accuracy":
        return "runs, but gives wrong numbers"
    if result.stage:
        how = {"crashed": "crashes at", "timeout": "times out at"}.get(statuses[result.stage], "fails to")
        return f"{how} {result.stage}"
    if statuses["build"] != "passed":
        return "was not built"
    reached = "builds" if statuses["run"] != "passed" else "runs" if result.not_run else "passes every stage"
    return f"{reached}, but has {counted(len(result.errors), 'error')}" if result.errors else reached


def _outcome(result: Diagnosis) -> str:
    target = result.target if result.target and not result.target.cannot_build else None
    if not (release := other_release(result.case, target)):
        return f"{verdict(result)} on {target}" if target else verdict(result)
    if result.stage:
        fate = "give wrong numbers" if result.stage == "accuracy" else f"fail to {result.stage}"
        return f"is predicted to {fate} on {release}"
    if "build" in result.not_run:
        return f"was not built, and nothing is known against it on {release}"
    errors = f", but has {counted(len(result.errors), 'error')}" if result.errors else ""
    return f"is predicted to build on {release}{errors}"


def _stage_badge(stage: Stage) -> tuple[str, Tone]:
    status = {"passed": "should pass", "failed": "would fail"}[stage.status] if stage.is_predicted else stage.status
    return f"{stage.name}: {status}", _TONES.get(stage.status, "bad")


def _release_row(result: Diagnosis) -> list[Block]:
    badges: list[tuple[str, Tone]] = [
        (f"{name} {each.verdict}", "good" if each.verdict == "builds" else "bad")
        for name, each in result.releases.items()
        if each.basis != "observed" and not name.startswith("rtx")
    ]
    is_unexplained = result.ok and any(tone == "bad" for _, tone in badges)
    hint = [Paragraph("Give a release with --release to see why.")] if is_unexplained else []
    return [Badges(badges, "Predicted:"), *hint] if badges else []


def _cache_note(result: Diagnosis) -> list[Block]:
    if result.cached:
        return [Paragraph("This verdict is from the cache: nothing has changed since. --no-cache tries it again.")]
    if result.cached_build:
        return [Paragraph("The build is from the cache. --no-cache builds it again.")]
    return []


@page.register
def _diagnosis(result: Diagnosis) -> Page:
    case = result.case
    blocks: list[Block] = [
        Badges(list(map(_stage_badge, result.stages))),
        *_release_row(result),
        Findings(result.findings, "diagnose", case),
        graph_picture(case, marks(result), culprits(result.errors)),
    ]
    skipped = [stage for stage in result.stages if stage.status == "not run"]
    if skipped and not result.stage:
        blocks.append(Paragraph(f"Not run: {', '.join(stage.name for stage in skipped)}. {skipped[0].detail}"))
    blocks += [*_cache_note(result), *shape_blocks(case)]
    if result.log:
        blocks.append(Fold("TensorRT's log", [Code(result.log[-50_000:])]))
    return Page(f"{case.model.name} ({case.precision}) {_outcome(result)}", "good" if result.ok else "bad", blocks)


@page.register
def _checkup(result: Checkup) -> Page:
    chosen = result.libraries[0]
    facts = chosen.facts
    machine = {
        "GPU": f"{facts['gpu']}, compute capability {facts['compute_capability']}" if facts.get("gpu") else "none",
        "Driver": f"{result.driver or 'present'} (CUDA {facts['driver_cuda']})" if facts.get("driver_cuda") else "none",
        "CUDA runtime": facts.get("cuda_runtime") or "none",
        "Packages": ", ".join(f"{name} {version or 'missing'}" for name, version in result.packages.items()),
    }
    libraries = [(info.name, str(info.cannot_run or "Every stage can run.")) for info in result.libraries]
    title = "No TensorRT can be used here" if chosen.cannot_build else f"trtlab will use {chosen}"
    badges = Badges(
        [(f"{name}: {'no' if why else 'yes'}", "plain" if why else "good") for name, why in result.stages.items()]
    )
    tone: Tone = "bad" if chosen.cannot_build else "warn" if chosen.cannot_run else "good"
    return Page(title, tone, [badges, Facts(libraries), Facts(list(machine.items()))])


@page.register
def _matrix(result: Matrix) -> Page:
    rows, first = result.rows(), result.first_difference
    table = Table(
        [key.capitalize() for key in rows[0]],
        [(*list(row.values())[:-1], ", ".join(row["rules"])) for row in rows],
        100,
    )
    title = (
        f"The first that differs is {first.target}, in {first.case.precision}"
        if first
        else "No release that was tried differs"
    )
    blocks: list[Block] = [table, Findings(result.findings, "diagnose")]
    if cached := sum(each.cached for each in result.diagnoses):
        blocks.append(Paragraph(f"From the cache: {cached} of {len(rows)} verdicts. --no-cache tries them again."))
    return Page(title, "good" if result.ok else "bad", blocks)
