"""A whole diagnosis, kept until anything that it rests on changes. One that may end otherwise next time is not kept."""

from dataclasses import asdict
from typing import Any

from trtlab._case.case import Case
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.findings import Finding
from trtlab._runtime.cache import (
    can_be_kept,
    content_of,
    feed_key,
    is_of_the_moment,
    keep_record,
    package_stamps,
    recall_record,
    surroundings,
)
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.trial import target_of
from trtlab._work.diagnose.diagnosis import Diagnosis, ReleaseVerdict, Stage

_PASSING_TROUBLE = {"timeout", "killed", "out-of-memory", "external-data-missing", "cuda-does-not-start"}


def is_passing_trouble(finding: Finding) -> bool:
    """Whether it comes from the state of the machine, and may be gone next time."""
    is_unexplained = finding.rule == "unknown" or not rule(finding.rule).in_graph
    return finding.rule in _PASSING_TROUBLE or bool(
        is_unexplained and finding.quote and is_of_the_moment(finding.quote.text)
    )


def recall(case: Case) -> Diagnosis | None:
    """The library is asked what it is only once there is something to recall, since it may still be starting."""
    if case.settings.no_cache or not _can_be_kept(case) or (stored := recall_record(_key(case))) is None:
        return None
    target = target_of(case, builds=False)
    if target.cannot_build or stored["target"] != _described(target):
        return None
    findings = tuple(map(Finding.from_record, stored["findings"]))
    stages = tuple(Stage(**stage) for stage in stored["stages"])
    releases = {
        name: ReleaseVerdict(each["verdict"], tuple(each["nodes"]), each["basis"])
        for name, each in stored["releases"].items()
    }
    return Diagnosis(target, findings, case, stages, stored["log"], stored["repairs"], releases, cached=True)


def keep(given: Case, diagnosis: Diagnosis) -> None:
    """In place of any earlier one. One that had to correct trtlab's guesses holds another case, and is not kept."""
    case = diagnosis.case
    is_as_given = (case.space.profiles, case.shapes) == (given.space.profiles, given.shapes)
    if _can_be_kept(given):
        keep_record(_key(given), _record(diagnosis) if is_as_given and _is_repeatable(diagnosis) else None)


def _record(diagnosis: Diagnosis) -> dict[str, Any] | None:
    if diagnosis.target is None or diagnosis.target.cannot_build:
        return None
    return {
        "target": _described(diagnosis.target),
        "findings": list(map(asdict, diagnosis.findings)),
        "stages": list(map(asdict, diagnosis.stages)),
        "log": diagnosis.log,
        "repairs": diagnosis.repairs,
        "releases": {name: asdict(verdict) for name, verdict in diagnosis.releases.items()},
    }


def _described(target: TargetInfo) -> dict[str, Any]:
    return target.to_dict() | {"polygraphy": target.facts.get("polygraphy"), "can_run": not target.cannot_run}


def _can_be_kept(case: Case) -> bool:
    return can_be_kept(case) and not case.model.missing and not case.model.recorded_runs


def _is_repeatable(diagnosis: Diagnosis) -> bool:
    """A crash, a hang and any failure of a running engine are the ones that come only sometimes."""
    has_run = diagnosis.target and not diagnosis.target.cannot_run and diagnosis.stage not in ("parse", "build")
    # ONNX Runtime too can be killed or run out of time, and then the outputs have not been compared.
    if has_run and (diagnosis.not_run or any(error.evidence == "observed" for error in diagnosis.errors)):
        return False
    return not any(
        is_passing_trouble(each) or each.rule == "crash" or rule(each.rule).exhausts for each in diagnosis.findings
    ) and all(stage.status not in ("crashed", "timeout") for stage in diagnosis.stages)


def _key(case: Case) -> str:
    """Findings also tell where a setting came from, and which ranges were guessed."""
    settings, space = case.settings, case.space
    guesses = [(sorted(each.guessed), sorted(each.pinned), each.stated_ends, each.run) for each in space.profiles]
    origins = sorted(item for item in settings.origins.items() if item[0] != "no_cache")
    said = [origins, settings.remarks, settings.calibration_cache, str(case.target)]
    facts = [
        [content_of(case.model), case.ranges(), settings.to_dict()],
        [case.model.name, case.path, case.shapes, space.strides, guesses, said, case.deployed],
        list(map(feed_key, case.samples)),
        sorted(case.sources.items()),
        [package_stamps(), surroundings()],
    ]
    return f"diagnosis {facts!r}"
