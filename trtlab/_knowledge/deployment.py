"""What the catalog's facts mean for one model on one release."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from trtlab._case.case import Case
from trtlab._graph.model import Model
from trtlab._graph.types import TensorType
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.findings import Evidence, Finding
from trtlab._knowledge.releases.facts import Effect, facts
from trtlab._knowledge.releases.matching import FormMatch, matches
from trtlab._knowledge.releases.types import engine_type, has_precision
from trtlab._knowledge.remarks import remark_warnings
from trtlab._runtime.capabilities import TargetInfo
from trtlab._settings.release import Release, known_releases

#: A form that needs a later opset than this may go away when the opset is lowered.
_OPSET_OF_TENSORRT_8 = 17
_RULES: dict[Effect, str] = {"refused": "release-refuses", "crashes": "release-crashes", "wrong": "release-gets-wrong"}


@dataclass(frozen=True)
class Affected:
    """Nodes of one form, and what a release does with them."""

    form: FormMatch
    release: Release
    effect: Effect
    #: The later node that fails because these are misread, if one is known to.
    trips: str = ""

    @property
    def stops_the_build(self) -> bool:
        return self.effect != "wrong" or bool(self.trips)

    @property
    def is_measured(self) -> bool:
        return self.form.fact.is_measured_for(self.release)

    def finding(self, evidence: Evidence = "predicted") -> Finding:
        form, fact = self.form, self.form.fact
        title, cause, advice = (text.replace("{op}", form.op) for text in (fact.title, fact.cause, fact.advice))
        known_by = "Measured on this release." if self.is_measured else f"Read, not run: {fact.source}."
        later = (
            self.trips
            and f"Read that way, the whole model does not fit together: expect an error at or near {self.trips}."
        )
        detail = "\n".join(filter(None, [later, known_by, where_it_works(form)]))
        finding = rule(_RULES[self.effect]).finding(
            evidence, detail, form.nodes, form.tensors, op=title, library=str(self.release)
        )
        return finding.changed(op=form.op, cause=cause, remedy=advice, fact=fact.id, about=(fact.id, form.op))


def affected_on(release: Release, forms: Sequence[FormMatch]) -> list[Affected]:
    return [Affected(form, release, effect) for form in forms if (effect := form.fact.effect_on(release))]


def releases_that_take(form: FormMatch) -> list[Release]:
    """A release that lacks the operator takes no form of it."""
    against = [form.fact, *(fact for fact in facts().values() if form.op in fact.ops and fact.is_of_whole_operator)]
    return [release for release in known_releases() if not any(fact.effect_on(release) for fact in against)]


def where_it_works(form: FormMatch) -> str:
    """A sentence that names the releases which take a form and get it right."""
    taking = releases_that_take(form)
    full = [release for release in known_releases() if not release.is_rtx]
    runs: list[list[Release]] = []
    for before, release in zip([None, *full], full, strict=False):
        if release in taking and before in taking:
            runs[-1].append(release)
        elif release in taking:
            runs.append([release])
    places = [_spelt_run(run, is_open=run[-1] == full[-1]) for run in runs]
    rtx = [release for release in known_releases() if release.is_rtx]
    rtx_taking = [release for release in rtx if release in taking]
    places += ["TensorRT-RTX"] if rtx_taking == rtx else map(str, rtx_taking)
    return f"It works on {', and on '.join(places)}." if places else "It works on no release that trtlab knows."


def _spelt_run(run: Sequence[Release], is_open: bool) -> str:
    if is_open:
        return f"{run[0]} and later"
    return f"{run[0]} to {run[-1].name}" if len(run) > 1 else str(run[0])


def limits_of(release: Release, case: Case) -> Iterator[Finding]:
    """What a release lacks for the case as a whole."""
    if case.precision in ("bf16", "fp8") and not has_precision(release, case.precision):
        detail = f"The case asks for {case.precision.upper()}."
        yield rule("release-lacks-precision").finding("predicted", detail, library=str(release))
    if case.model.opset > release.opset:
        detail = f"The model has opset {case.model.opset}, and the release documents {release.opset}."
        yield rule("release-opset").finding("predicted", detail, library=str(release))


def caveats(case: Case, target: TargetInfo | None) -> list[Finding]:
    """Where an investigation's numbers are not those of the user's own build."""
    return [*remark_warnings(case), *_other_release_notes(case, target)]


def _other_release_notes(case: Case, target: TargetInfo | None) -> list[Finding]:
    """For an investigation whose numbers do not come from the release that the user named."""
    release = case.deployed
    if release is None or (target is not None and target.release == release):
        return []
    source = f"They are from {target.name}." if target else "They are from ONNX Runtime."
    faults = [each.finding() for each in affected_on(release, matches(case.model))]
    detail = "\n".join([source, *(f"{fault.headline}." for fault in faults)])
    nodes = (node for fault in faults for node in fault.nodes)
    return [
        rule("other-release").finding(
            "predicted", detail, nodes, severity="warning" if faults else None, library=str(release)
        )
    ]


def bound_types(release: Release, model: Model) -> dict[str, str]:
    """The type of each numeric input's and output's buffer on that release, by NumPy's name for it."""
    return {name: engine_type(dtype, release) for name, dtype in _numeric_types(model).items()}


def _numeric_types(model: Model) -> dict[str, str]:
    kinds = {name: TensorType.of(value) for name, value in (model.graph.inputs | model.graph.outputs).items()}
    return {name: kind.dtype.name for name, kind in kinds.items() if kind.is_float or kind.is_integer}


def changed_types(model: Model, bound: Mapping[str, str], evidence: Evidence) -> Iterator[Finding]:
    """The inputs and outputs whose buffers have another type than the model declares."""
    graph = model.graph
    changes = {
        name: f"{name} is {dtype} in the model, and {bound[name]} in the engine."
        for name, dtype in _numeric_types(model).items()
        if bound.get(name, dtype) != dtype
    }
    if changes:
        users = ([graph.producer[name]] if name in graph.producer else graph.consumers(name) for name in changes)
        nodes = graph.names(at for places in users for at in places)
        yield rule("io-type-changed").finding(evidence, "\n".join(changes.values()), nodes, changes)


def repairs_for(finding: Finding) -> tuple[str, ...]:
    """The ids of the rewrites that may mend it, in the order in which to try them."""
    own = rule(finding.rule).repairs
    if not finding.fact:
        return own
    fact = facts()[finding.fact]
    lowering = ["lower-opset"] if fact.opset > _OPSET_OF_TENSORRT_8 else []
    return tuple(dict.fromkeys([*lowering, *fact.repairs, *own]))
