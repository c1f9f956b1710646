"""``trtlab.quantize``: explicit INT8 or FP8, calibrated and judged on the user's data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from typing_extensions import Unpack

from trtlab._base import progress
from trtlab._base.errors import InputError, TrtlabError
from trtlab._base.files import PathLike
from trtlab._case.case import Case
from trtlab._case.loading import CaseLike, load
from trtlab._case.saving import output_path, save_result
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.findings import Finding, merged
from trtlab._knowledge.quantization.cached import cached_ranges, without_cache
from trtlab._knowledge.quantization.layers import Format, WeightedLayer, weighted_layers
from trtlab._knowledge.quantization.qdq import FORMATS, ActivationRange, QdqWriter
from trtlab._knowledge.remarks import remark_warnings
from trtlab._runtime.reference import ReferenceFailed
from trtlab._settings.settings import SettingArguments, check_keywords, shows_settings
from trtlab._work.compare.backends import Engine, Simulation, backend_for
from trtlab._work.diagnose.diagnose import examine
from trtlab._work.judging.choosing import Metric
from trtlab._work.judging.judge import Judge, Task, TaskScore
from trtlab._work.quantize.calibrating import calibrate
from trtlab._work.quantize.on_gpu import check_engine
from trtlab._work.quantize.preparing import Prepared, prepare
from trtlab._work.quantize.quantization import Quantization
from trtlab._work.quantize.samples import USUAL_SAMPLES, Halves, split
from trtlab._work.quantize.search import USUAL_TARGET, CurvePoint, affordable, fewest
from trtlab._work.quantize.sensitivity import MOST_SAMPLES, multiply_adds, rank_layers

_FEW_SAMPLES = 32


@shows_settings
def quantize(
    case: CaseLike,
    output: PathLike | None = None,
    *,
    to: str | None = None,
    metric: Metric = None,
    min_agreement: float | None = None,
    samples: int | None = None,
    simulate: bool = False,
    **settings: Unpack[SettingArguments],
) -> Quantization:
    """Write Q/DQ nodes into a float model, and leave in float the fewest layers that keep its answers.

    Half of the samples calibrate, and the others judge. With a ``calibration_cache`` its scales are used instead.
    In a case whose precision is "fp16" or "bf16", the other layers get that precision.

    Args:
        case: A case with real data as its ``inputs``; or a model, with the settings as keywords.
        output: A file to write the quantized model to.
        to: "int8" or "fp8". By default it is "fp8" if that is the case's precision, and otherwise "int8".
        metric: The task's measure, as for ``compare``. By default it is chosen from the outputs' form.
        min_agreement: The agreement that the result must have. By default trtlab aims for 0.99, but keeps 70% of
            the multiply-adds in 8 bits; and with a calibration cache it leaves no layer out.
        samples: How many samples to use, 200 by default.
        simulate: Judge the simulation, and not the engine, even on a GPU. The model is still built.

    Returns:
        A ``Quantization``. Its ``case`` is the quantized model, and its ``metrics`` give the agreement.
    """
    check_keywords(settings)
    case = case.replace(**settings) if isinstance(case, Case) else load(case, **settings)
    path, task = output_path(case, output), Task.of(metric, min_agreement, is_needed=True)
    chosen = _format(case, to)
    if samples is not None and samples < 2:
        raise InputError(f"The number of samples must be at least 2, not {samples}.")
    if not case.samples and not case.settings.calibration_cache:
        raise InputError(
            "Calibration needs real data, since random numbers have other ranges. Give pictures, text, sound or "
            "arrays with --inputs, or the scales with --calibration-cache."
        )
    with progress.shown():
        try:
            result = _quantize(case, chosen, task, samples or USUAL_SAMPLES, simulate)
        except ReferenceFailed as failure:
            raise TrtlabError(f"ONNX Runtime cannot run the model, so it cannot be calibrated: {failure}") from None
        written = save_result(case, [result.case] if result.case else [], path)
    return replace(result, path=path) if written else result


def _format(case: Case, to: str | None) -> Format:
    name = str(to or (case.precision if case.precision in FORMATS else "int8")).strip().lower()
    if name not in FORMATS:
        raise InputError(f"A model is quantized to int8 or fp8, not to {to!r}. For 16 bits, use `trtlab precision`.")
    if name == "fp8" and case.settings.calibration_cache:
        raise InputError("A calibration cache has scales for INT8. For FP8, give --inputs instead.")
    return cast(Format, name)


def _quantize(given: Case, to: Format, task: Task, most: int, simulate: bool) -> Quantization:
    cache, plain = given.settings.calibration_cache, without_cache(given)
    prepared = prepare(plain, to)
    case, layers = prepared.case, weighted_layers(prepared.case, to)
    findings = [*remark_warnings(plain), *prepared.findings]
    if not layers:
        return _nothing(given, to, findings)
    halves = split(case, most, calibrates=not cache)
    # A measure that does not suit the outputs is refused before the long part.
    judge = Judge(task, case.model, task.measure(case.model, halves.judging[0].outputs))
    ranges, notes = cached_ranges(cache, case, layers) if cache else calibrate(case, layers, halves.calibrating, to)
    findings += [*notes, *_data_notes(case, halves)]
    if not any(layer.data in ranges for layer in layers):
        return _nothing(given, to, findings)
    result = _searched(prepared, layers, ranges, halves, judge, to)
    agreement = result.score.agreement if result.score else None
    if task.target is None and not cache and agreement is not None and agreement < USUAL_TARGET:
        findings.append(rule("agreement-costs-speed").finding("simulated"))
    return _verified(replace(result, original=plain, findings=tuple(findings)), case, halves, judge, simulate)


def _nothing(case: Case, to: Format, findings: Sequence[Finding]) -> Quantization:
    return Quantization(None, merged([rule("nothing-quantized").finding("predicted"), *findings]), None, case, to)


def _data_notes(case: Case, halves: Halves) -> Iterator[Finding]:
    if not case.samples:
        yield rule("judged-on-generated-inputs").finding("simulated")
    elif len(halves.judging) < _FEW_SAMPLES:
        detail = f"{len(halves.calibrating)} calibrated, and {len(halves.judging)} judged."
        yield rule("few-samples").finding("simulated", detail)


def _searched(
    prepared: Prepared,
    layers: Sequence[WeightedLayer],
    ranges: Mapping[str, ActivationRange],
    halves: Halves,
    judge: Judge,
    to: Format,
) -> Quantization:
    """With the simulation's score, and no findings yet. ``judge`` has seen no sample, and only copies of it do."""
    case, usable, target = prepared.case, [layer for layer in layers if layer.data in ranges], judge.task.target
    assert judge.measure
    known = halves.calibrating or halves.judging
    feeds = [known[at].feed for at in range(min(len(known), MOST_SAMPLES))]
    writer = QdqWriter(case.model, usable, ranges, to)
    ranking = rank_layers(case, writer, usable, feeds, judge.measure.outputs, multiply_adds(case, feeds[0]))
    if prepared.base is not case.model:
        writer = QdqWriter(prepared.base, usable, ranges, to)
    # With a target, all but the least sensitive layer may stay in float. A cache's scales are otherwise taken whole.
    order = ranking[:-1] if target is not None else affordable(ranking) if halves.calibrating else []

    def with_kept(count: int, folded: bool = False) -> Case:
        model = writer.model([row.node for row in ranking if row not in order[:count]], folded)
        return case.with_model(model).evolve(precision=prepared.precision, keep_fp32=prepared.keep_fp32)

    def score_of(count: int) -> TaskScore:
        own = judge.anew()
        with Simulation(with_kept(count, folded=True), []).running() as run:
            for number, sample in enumerate(halves.judging, 1):
                progress.report(f"With {count:,} in float: sample {number:,} of {len(halves.judging):,}")
                own.add(sample.at, sample.label, sample.feed, run(sample.feed), sample.outputs, sample.row)
        return cast(TaskScore, own.score())

    def share(count: int) -> float:
        return min(sum(row.share for row in ranking if row not in order[:count]), 1.0)

    count, scores = fewest(len(order), score_of, USUAL_TARGET if target is None else target)
    kept = {row.node for row in order[:count]} | {layer.node for layer in layers if layer.data not in ranges}
    return Quantization(
        None,
        (),
        with_kept(count),
        case,
        to,
        scores[count],
        tuple(ranking),
        tuple(layer.node for layer in layers if layer.node in kept),
        share(count),
        tuple(CurvePoint(each, share(each), scores[each].agreement) for each in sorted(scores)),
        len(halves.calibrating),
    )


def _verified(result: Quantization, original: Case, halves: Halves, judge: Judge, simulate: bool) -> Quantization:
    """With what TensorRT makes of the model. On a GPU, the engine's own agreement replaces the simulation's."""
    assert result.case and result.score
    progress.report("Building the quantized model")
    diagnosis = examine(result.case, thorough=True, enough=["wrong-output"])[0]
    # The rounding that the user asked for is judged below, by their measure.
    stopping = diagnosis.stage in ("check", "parse", "build", "run")
    findings = [*(diagnosis.errors if stopping or result.case.deployed else ()), *result.findings]
    target, score, figures = diagnosis.target, result.score, None
    if target and not stopping and result.case.deployed in (None, target.release):
        engine = backend_for(result.case, [], simulate)
        if isinstance(engine, Engine):
            own = judge.anew()
            figures, notes = check_engine(engine, original, halves.judging, own)
            findings, score = [*findings, *notes], cast(TaskScore, own.score())
    verdicts = score.findings("observed" if figures else "simulated", bool(original.samples))
    # After a search, the usual target has had its say on the answers that change.
    findings += [finding for finding in verdicts if finding.rule != "answers-change" or not result.calibrated_on]
    builds = None if "build" in diagnosis.not_run and not stopping else not stopping
    return replace(result, target=target, findings=merged(findings), score=score, on_gpu=figures, builds=builds)
