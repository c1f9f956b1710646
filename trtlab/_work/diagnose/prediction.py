"""What another release does with a model: this library's real verdict, corrected by the catalog's facts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from trtlab._case.case import Case
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.deployment import Affected, affected_on, limits_of, releases_that_take, where_it_works
from trtlab._knowledge.findings import Finding
from trtlab._knowledge.releases.facts import Fact, facts
from trtlab._knowledge.releases.matching import FormMatch
from trtlab._settings.release import Release
from trtlab._work.diagnose.diagnosis import STAGES, Outlook, ReleaseVerdict, Stage
from trtlab._work.diagnose.tripping import Misread, misread_by

#: These tell of this library's own engine or installation, and say nothing of another.
_OF_THIS_LIBRARY = frozenset(
    {"wrong-output", "int64-binding", "io-type-changed", "tensorrt-warning", "near-tie", "no-tensorrt"}
    | {"release-gets-wrong", "parser-misreads", "float64-external-data"}
)


@dataclass(frozen=True)
class Prediction:
    release: Release
    #: What the catalog adds.
    affected: tuple[Affected, ...] = ()
    #: This library's findings that hold there too, and what the release lacks for the case as a whole.
    carried: tuple[Finding, ...] = ()
    #: Those of them at which it stops, each with the stage.
    failures: tuple[tuple[Finding, str], ...] = ()
    #: The nodes that only this library refuses.
    stepped_over: tuple[str, ...] = ()

    @property
    def findings(self) -> list[Finding]:
        carried = (named_for(finding, self.release) for finding in self.carried)
        return [*(each.finding() for each in self.affected), *carried]

    @property
    def verdict(self) -> ReleaseVerdict:
        stopping = [each.form for each in self.affected if each.stops_the_build]
        errors = [error for error, _ in self.failures]
        if stopping or errors:
            known = [form.fact for form in stopping] + [facts()[error.fact] for error in errors if error.fact]
            nodes = [each.nodes for each in stopping] + [each.nodes for each in errors]
            return self._verdict("fails", nodes + [each.form.nodes for each in self.affected], known)
        if forms := [each.form for each in self.affected]:
            return self._verdict("wrong", [form.nodes for form in forms], [form.fact for form in forms])
        return self._verdict("builds", [], facts().values())

    def _verdict(self, verdict: Outlook, nodes: Sequence[Sequence[str]], grounds: Iterable[Fact]) -> ReleaseVerdict:
        is_measured = any(fact.is_measured_for(self.release) for fact in grounds)
        return ReleaseVerdict(verdict, tuple(dict.fromkeys(chain(*nodes))), "measured" if is_measured else "read")

    def stages(self, seen: Sequence[Stage]) -> tuple[Stage, ...]:
        failing = {stage for _, stage in self.failures}
        failing.update("parse" if each.stops_the_build else "accuracy" for each in self.affected)
        first = min((STAGES.index(name) for name in failing), default=len(STAGES))
        was_tried = seen[1].status not in ("not run", "interrupted")
        detail = f"Predicted for {self.release}."

        def stage(at: int, name: str) -> Stage:
            if at == first:
                return Stage(name, "failed", detail, is_predicted=True)
            if at < first and name in ("parse", "build") and was_tried:
                return Stage(name, "passed", detail, is_predicted=True)
            return Stage(name, "not run", f"{self.release} was not run here.")

        return (seen[0], *(stage(at, name) for at, name in enumerate(STAGES) if at))


def predict(
    release: Release,
    case: Case,
    local: Sequence[Affected],
    findings: Sequence[Finding],
    failed_at: Mapping[tuple[str, ...], str],
    forms: Sequence[FormMatch],
    tripping: Mapping[Misread, str],
) -> Prediction:
    """``local`` is what the catalog says of the library here, and ``findings`` what that library did.

    ``failed_at`` gives, by a finding's identity, the stage at which it failed.
    """
    there = _plainest(affected_on(release, forms))
    faulty_there = {node for each in there for node in each.form.nodes}
    refused_here = [each for each in local if each.stops_the_build]
    shared = [
        each for each in refused_here if any(other.form == each.form and other.stops_the_build for other in there)
    ]
    only_here = [each for each in refused_here if each not in shared]
    limits = list(limits_of(release, case))
    carried, stepped_over = [], list[str]()
    for finding in (finding for finding in findings if finding.rule not in _OF_THIS_LIBRARY):
        left = _without(finding, only_here, shared, case) if finding.severity == "error" else finding
        stepped_over += (node for node in finding.nodes if left is None or node not in left.nodes)
        if left is not None:
            carried.append(left.changed(evidence="predicted") if left.evidence == "observed" else left)
    errors = [finding for finding in carried if finding.severity == "error"]
    failures = [(error, failed_at[error.identity]) for error in errors if error.identity in failed_at]
    failures += [(limit, "build") for limit in limits if limit.severity == "error"]
    # Where both refuse a form, this library's finding has its own words, and the catalog's would repeat it.
    told = {node for error in errors if error.fact for node in error.nodes}
    new = (each for each in there if not (each.stops_the_build and told.issuperset(each.form.nodes)))
    if tripped := tripping.get(misread_by(release, forms)):
        new = (_tripping(each, tripped, case) for each in new)
    taken_there = {node for each in only_here for node in each.form.nodes} - faulty_there
    taken = dict.fromkeys(node for node in stepped_over if node in taken_there)
    return Prediction(release, tuple(new), (*limits, *carried), tuple(failures), tuple(taken))


def _plainest(affected: Sequence[Affected]) -> list[Affected]:
    """Where a release lacks an operator, it does not matter which form of it the nodes have."""
    lacking = [each for each in affected if each.stops_the_build and each.form.fact.is_of_whole_operator]
    nodes = {node for each in lacking for node in each.form.nodes}
    return [each for each in affected if each in lacking or not nodes.issuperset(each.form.nodes)]


def _tripping(each: Affected, tripped: str, case: Case) -> Affected:
    graph = case.model.graph
    upstream = graph.ancestors(graph.written_by(graph.owners.get(tripped, ())))
    is_upstream = any(not upstream.isdisjoint(graph.owners.get(node, ())) for node in each.form.nodes)
    return replace(each, trips=tripped) if each.form.fact.unread and is_upstream else each


def _without(finding: Finding, only_here: Sequence[Affected], shared: Sequence[Affected], case: Case) -> Finding | None:
    """An error of this library, less the nodes that only it refuses. None if nothing is left of it."""
    if finding.evidence != "observed":
        return finding
    if not finding.nodes:
        return None if any(each.form.fact.rule == finding.rule for each in only_here) else finding
    refused_by_both = {node for each in shared for node in each.form.nodes}
    excused = {node for each in only_here for node in each.form.nodes} - refused_by_both
    if excused.isdisjoint(finding.nodes):
        return finding
    # A finding may also name the nodes around those at fault, and they go with them.
    by_name = case.model.graph.by_name
    ops = {by_name[node].op_type for node in finding.nodes if node in excused}
    left = tuple(node for node in finding.nodes if node not in excused and by_name[node].op_type in ops)
    return replace(finding, nodes=left) if left else None


def linked_to_fact(finding: Finding, local: Sequence[Affected]) -> Finding:
    """An error of this library, with the fact that explains it and the releases that have no such error."""
    if finding.severity != "error" or finding.evidence != "observed" or finding.fact:
        return finding
    refusals = [each for each in local if each.stops_the_build and not set(each.form.nodes).isdisjoint(finding.nodes)]
    # A node can be of several forms, and the one that the library's message is about comes first.
    best = min((each.form for each in refusals), key=lambda form: form.fact.rule != finding.rule, default=None)
    if best is None:
        return finding
    return finding.changed(fact=best.fact.id).noting(*([where_it_works(best)] if releases_that_take(best) else []))


def named_for(finding: Finding, release: Release) -> Finding:
    """A finding of this library, told of another release that shares it."""
    entry = rule(finding.rule)
    if "{library}" not in entry.title:
        return finding
    named = entry.finding(finding.evidence, tensors=finding.tensors, op=finding.op, library=str(release))
    if not finding.fact:
        return finding.changed(headline=named.headline)
    # The rule's own text is about every release, and would advise naming one.
    fact = facts()[finding.fact]
    cause, advice = (text.replace("{op}", finding.op) for text in (fact.cause, fact.advice))
    return finding.changed(headline=named.headline, cause=cause, remedy=advice)
