"""``trtlab.compare``: every tensor against the reference, and the node that goes wrong."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from trtlab._base import progress
from trtlab._base.errors import InputError, TrtlabError
from trtlab._base.files import PathLike
from trtlab._base.wording import counted, listing
from trtlab._case.case import Case
from trtlab._case.loading import CaseLike, as_case
from trtlab._formats.compare_functions import CompareFunc, compare_functions
from trtlab._graph.source_lines import innermost_source
from trtlab._graph.weights import Array
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.deployment import caveats
from trtlab._knowledge.findings import Finding, merged
from trtlab._knowledge.quantization.cached import with_cached_scales, without_cache
from trtlab._runtime.metrics import Difference
from trtlab._runtime.reference import ReferenceFailed
from trtlab._runtime.trial import target_of
from trtlab._settings.spelling import parse_bytes
from trtlab._work.compare.backends import (
    Backend,
    Reference,
    Simulation,
    Values,
    backend_for,
    narrow_format,
)
from trtlab._work.compare.comparison import Comparison, TensorRow
from trtlab._work.compare.culprit import find_culprit
from trtlab._work.compare.export import export_findings
from trtlab._work.compare.outputs import random_tensors, wrong_outputs
from trtlab._work.compare.quantized import QUANTIZED_OPS
from trtlab._work.compare.samples import (
    has_nan,
    is_among,
    is_no_reference,
    sample_cases,
    with_hidden_nan,
    with_valid_inputs,
)
from trtlab._work.compare.saved import Saved, saved_subject, saving, saving_command, with_doubts
from trtlab._work.compare.scan import TensorScan, comparable_tensors
from trtlab._work.compare.screening import Screening, screen
from trtlab._work.compare.tolerance import tolerance_for
from trtlab._work.compare.weights import precision_notes
from trtlab._work.judging.choosing import Metric
from trtlab._work.judging.judge import Judge, Task, TaskScore


def compare(
    case: CaseLike,
    *,
    against: CaseLike | None = None,
    against_target: PathLike | None = None,
    against_precision: str | None = None,
    tolerance: float | None = None,
    samples: int | None = None,
    memory: int | str = "2G",
    simulate: bool = False,
    metric: Metric = None,
    min_agreement: float | None = None,
    compare_func: CompareFunc = None,
    outputs: PathLike | None = None,
    save_outputs: PathLike | None = None,
) -> Comparison:
    """Compare every tensor with ONNX Runtime's in FP32, and name the first node that introduces an error.

    With no GPU, FP16 and BF16 rounding is simulated on ONNX Runtime. A case with a ``calibration_cache`` is
    quantized with those scales, and compared with its float model.

    Args:
        case: A case, or a model.
        against: The float original of a model that is already narrow or quantized. Tensors are matched by name.
        against_target: Compare with the engine of another target instead.
        against_precision: Compare with another precision instead.
        tolerance: The relative error that an output may have. By default it follows the precision.
        samples: How many input samples to use. By default all that the case has.
        memory: The budget for tensors, as "512M" or a number of MiB.
        simulate: Simulate even where there is a GPU.
        metric: The task's measure: "top1", "boxes", "masks", "tokens", "cosine", "closeness", or a function of the
            outputs and the reference's that gives an agreement from 0 to 1. By default the outputs' form decides.
        min_agreement: A target on that measure, which then decides the verdict in place of the tolerance.
        compare_func: A comparison function of Polygraphy, whose verdict on each tensor is shown beside ours: its
            object, or its name with its tolerances, as in "simple,atol=1e-3,rtol=1e-2".
        outputs: A file that Polygraphy's ``--save-outputs`` or trtexec's ``--exportOutput`` wrote on another machine,
            to compare in place of an engine here. The case's inputs must be the ones that were fed there.
        save_outputs: A file to write the tensors to, as Polygraphy's ``RunResults``. The inputs go beside it.

    Returns:
        A ``Comparison``. Its ``culprit`` is the node, and its ``tensors`` give the error of each tensor.

    Raises:
        TrtlabError: If ONNX Runtime cannot run the model, so that there is no reference.
    """
    case, budget = as_case(case), parse_bytes(memory, "memory budget")
    if samples is not None and samples < 1:
        raise InputError(f"The number of samples must be at least 1, not {samples}.")
    task, functions, notes = Task.of(metric, min_agreement), compare_functions(compare_func), list[Finding]()
    with progress.shown():
        try:
            subject: Backend
            if case.settings.calibration_cache and outputs is None:
                case, original, notes = with_cached_scales(case)
                against = original if against is None else against
            if outputs is not None:
                subject, notes = saved_subject(without_cache(case), outputs, samples)
                case, chosen = subject.case, []
            else:
                # A stream is first run whole, and only a few of its samples are then compared tensor by tensor.
                chosen = sample_cases(case, min(samples, len(case.samples)) if samples and case.stream else samples)
                subject = backend_for(case, [each.inputs for each in chosen], simulate)
            save = saving(save_outputs, case)
            reference = _reference(case, subject.feeds, against, against_target, against_precision, simulate)
            allowed = tolerance_for([subject, reference], tolerance, against is not None)
            findings = merged([*export_findings(case), *caveats(case, subject.target), *notes])
            more: dict[str, Any] = {"samples_run": len(subject.feeds), "compare_func": functions}
            blank = Comparison(subject.target, findings, case, (), allowed, subject, reference, **more)
            is_plain = against is None and not against_precision and not narrow_format(case)
            if isinstance(subject, Simulation) and is_plain:
                result = _nothing_to_compare(blank, simulate)
            elif not chosen:
                result = _compare(blank, budget, task)
            elif case.stream:
                result = _on_stream(blank, screen(subject, reference, case.stream, samples, task), budget)
            else:
                result = _on_valid_inputs(_compare(blank, budget, task), blank, chosen, budget, task)
            save(result.subject, budget)
        except ReferenceFailed as failure:
            raise TrtlabError(f"ONNX Runtime cannot run the model, so there is no reference: {failure}") from None
    return result if tolerance is None else replace(result, findings=_with_tolerance(result.findings, tolerance))


def _with_tolerance(findings: Sequence[Finding], tolerance: float) -> tuple[Finding, ...]:
    """With the default tolerance, a next step would look for another fault."""
    return tuple(
        finding.changed(next_step=step.with_tolerance(tolerance)) if (step := finding.next_step) else finding
        for finding in findings
    )


def _nothing_to_compare(blank: Comparison, simulate: bool) -> Comparison:
    why = [] if simulate else [str(target_of(blank.case).cannot_run)]
    lines = [
        *why,
        "Or run Polygraphy on a machine with a GPU, and give its outputs.json to --outputs.",
        saving_command(blank.case),
    ]
    finding = rule("nothing-to-simulate").finding("predicted", "\n".join(lines))
    if blank.case.model.op_types & QUANTIZED_OPS:
        finding = finding.changed(
            remedy="Give this quantized model's float original with --against, or run this on a GPU."
        )
    return replace(blank, findings=merged([finding, *blank.findings]))


def _reference(
    case: Case,
    feeds: Sequence[Values],
    original: CaseLike | None,
    target: PathLike | None,
    precision: str | None,
    simulate: bool,
) -> Backend:
    other = case if original is None else as_case(original)
    for what, ours, theirs in (
        ("inputs", case.model.graph.inputs, other.model.graph.inputs),
        ("outputs", case.model.graph.outputs, other.model.graph.outputs),
    ):
        if not theirs.keys() <= ours.keys():
            raise InputError(f"The original's {what} are {listing(theirs)}, but the model's are {listing(ours)}.")
    if target is None and precision is None:
        return Reference(other, feeds)
    changed = case.replace(target=target or case.target, precision=precision or case.precision)
    backend = backend_for(changed.evolve(model=other.model), feeds, simulate)
    if target is not None and isinstance(backend, Simulation):
        raise TrtlabError(f"Two targets can be compared only on a GPU. {target_of(changed).cannot_run or ''}")
    return backend


def _on_stream(blank: Comparison, screening: Screening, budget: int) -> Comparison:
    """The sample that is furthest off comes first, so that the blame is found on it."""
    furthest = blank.case.with_sample(screening.furthest.feed).inputs
    feeds = [furthest, *(feed for feed in blank.subject.feeds if not is_among(feed, [furthest]))]
    subject, reference = (side.on(side.case, feeds) for side in (blank.subject, blank.reference))
    screened = replace(
        blank, subject=subject, reference=reference, score=screening.score, samples_run=screening.samples
    )
    return _compare(screened, budget, None, screening.furthest.label)


def _on_valid_inputs(
    first: Comparison, blank: Comparison, samples: Sequence[Case], budget: int, task: Task
) -> Comparison:
    """Compare again if it was generated inputs that made the reference NaN, and other values do not."""
    rules = {finding.rule for finding in first.findings}
    if "interrupted" in rules or rules.isdisjoint({"nan-in-reference", "no-reference"}):
        return first
    progress.report("Looking for inputs on which the reference is not NaN")
    valid = [with_valid_inputs(sample, blank.reference.case) for sample in samples]
    moved = [(old.inputs, new.inputs) for old, new in zip(samples, valid, strict=True) if new is not old]
    if not moved:
        return first
    before, after = moved[0]
    names = [name for name in after if not np.array_equal(before[name], after[name])]
    detail = listing((f"{name} runs from {after[name].min():.3g} to {after[name].max():.3g}" for name in names), 3)
    note = rule("inputs-moved").finding("simulated", f"Now {detail}.", tensors=names)
    feeds = [sample.inputs for sample in valid]
    subject, reference = (side.on(side.case, feeds) for side in (blank.subject, blank.reference))
    return _compare(
        replace(blank, findings=(*blank.findings, note), subject=subject, reference=reference), budget, task
    )


def _compare(result: Comparison, budget: int, task: Task | None, first_label: str = "") -> Comparison:
    """With no ``task``, the result has its score already."""
    case, subject, reference = result.case, result.subject, result.reference
    findings = [*precision_notes(case), *result.findings]
    outputs = list(reference.case.model.graph.outputs)
    sample, wrong, wanted = 0, dict[str, Difference](), dict[str, Array]()
    without_reference, random = outputs, random_tensors(reference.case.model)
    judge = Judge(task, reference.case.model) if task else None
    progress.report("Running the model untouched")
    with (
        subject.on(case, subject.feeds).probe(outputs) as ours,
        reference.on(reference.case, reference.feeds).probe(outputs) as theirs,
    ):
        layers = ours.layers
        for at in range(len(subject.feeds)):
            got, want = ours.run(at), theirs.run(at)
            if judge:
                judge.add(at, f"sample {at}", subject.feeds[at], got, {n: want[n] for n in want if n not in random})
            if wrong:
                continue
            off, ties = wrong_outputs(subject, reference, at, got, want, result.tolerance)
            findings += [rule("near-tie").finding(subject.evidence, nodes=ties)] * bool(ties)
            shown = with_hidden_nan(reference, at, want)
            findings += _nan_in_reference(reference, at, shown)
            without_reference = [name for name in without_reference if name in shown and is_no_reference(shown[name])]
            if off:
                sample, wrong, wanted = at, off, {name: want[name] for name in off}
    score = judge.score() if judge else result.score
    if without_reference:
        findings = [finding for finding in findings if finding.rule != "nan-in-reference"]
        findings.append(rule("no-reference").finding("simulated", tensors=without_reference))
    scan = TensorScan(subject, reference, result.tolerance, budget, sample, wanted, result.compare_func)
    try:
        scan.run(comparable_tensors(case, reference.case))
        if wrong:
            culprit = find_culprit(scan)
            symptoms = "; ".join(f"{name} has {found}" for name, found in list(wrong.items())[:4])
            place = f"On {first_label}, the" if first_label and not sample else "The"
            culprit = _weighed(culprit.noting(f"{place} output {symptoms}."), wrong, score)
            findings[:0] = with_doubts(culprit, scan) if isinstance(subject, Saved) else [culprit]
    except KeyboardInterrupt:
        findings += [rule("wrong-output").finding(subject.evidence, tensors=wrong)] * bool(wrong)
        findings.append(rule("interrupted").finding(subject.evidence))
    findings += _notes(scan, layers)
    findings += score.findings(subject.evidence, bool(case.samples)) if score else ()
    return replace(result, findings=merged(findings), tensors=tuple(_rows(scan, findings)), sample=sample, score=score)


def _weighed(culprit: Finding, wrong: Mapping[str, Difference], score: TaskScore | None) -> Finding:
    """A target that is met outweighs the tolerance, but only for finite numbers in the outputs that it measures."""
    if score is None or score.target is None or not score.meets(score.target) or score.is_guess:
        return culprit
    is_covered = all(name in score.outputs and not (found.nans or found.infs) for name, found in wrong.items())
    return culprit.changed(severity="warning") if is_covered else culprit


def _nan_in_reference(reference: Backend, sample: int, want: Values) -> Iterator[Finding]:
    """Both sides agree on these, so they pass the comparison; but nobody wants them."""
    broken = [name for name, value in want.items() if has_nan(value)]
    if not broken:
        return
    model = reference.case.model
    graph = model.graph
    for at in sorted(graph.ancestors(broken)):
        stored = {name: model.constant(name) for name in graph.reads[at] if graph.nodes[at].op_type == "Mul"}
        if infinite := [
            name for name, value in stored.items() if value is not None and np.isinf(value.astype(float)).any()
        ]:
            detail = f"Its weight {infinite[0]} is infinite in the file already, and the output {broken[0]} has NaN."
            yield rule("overflow").finding("simulated", detail, graph.names([at]), infinite, op="Mul")
            return
    yield rule("nan-in-reference").finding("simulated", f"On sample {sample}.", tensors=broken)


def _notes(scan: TensorScan, layers: int | None) -> Iterator[Finding]:
    model = scan.subject.case.model
    if scan.hid_the_fault:
        detail = f"{counted(scan.by_value, 'tensor')} matched by value, {len(scan.worst) - scan.by_value} probed."
        yield rule("probing-hides-fault").finding("observed", detail)
    elif layers and scan.layers != layers:
        yield rule("probing-changes-fusion").finding("observed", f"From {layers} layers to {scan.layers}.")
    if random := [name for name in model.graph.outputs if name in random_tensors(model)]:
        yield rule("random-output").finding("predicted", tensors=random)


def _rows(scan: TensorScan, findings: Sequence[Finding]) -> Iterator[TensorRow]:
    graph = scan.subject.case.model.graph
    culprits = {
        at for finding in findings if finding.severity == "error" for node in finding.nodes for at in graph.owners[node]
    }
    inheriting = graph.descendants(graph.written_by(culprits)) & graph.ancestors(scan.wrong)
    for name in sorted(scan.shapes, key=graph.producer.__getitem__):
        found, at = scan.worst[name], graph.producer[name]
        node, source = graph.nodes[at], innermost_source(graph.nodes[at])
        status: Literal["ok", "introduces", "inherits", "harmless"] = "inherits" if at in inheriting else "harmless"
        if at in culprits or found.within(scan.tolerance):
            status = "introduces" if at in culprits else "ok"
        # The measures cover only the finite elements, of which there may be none.
        largest, cosine = (math.inf, math.nan) if math.isinf(found.badness) else (found.max_abs_error, found.cosine)
        yield TensorRow(
            *(name, node.name, node.op_type, scan.shapes[name], status),
            *(largest, found.badness, cosine, found.nans, found.infs),
            *(found.min, found.max, found.reference_min, found.reference_max),
            *(source.module, source.file, source.line),
            *scan.opinions.get(name, (None, None)),
        )
