"""The page of ``quantize``."""

import math

from trtlab._base.wording import counted
from trtlab._front.views.blocks import Badges, Block, Facts, Findings, Fold, Page, Paragraph, Table, Tone
from trtlab._front.views.marks import Marks, finding_marks, heat
from trtlab._front.views.pages.common import figure, marks, other_release, page, with_sources, written
from trtlab._front.views.pages.samples import score_blocks
from trtlab._graph.source_lines import Source
from trtlab._work.quantize.quantization import Quantization

_LAYERS_SHOWN = 8


@marks.register
def _sensitivities(result: Quantization) -> Marks:
    worst = max((row.error for row in result.sensitivity), default=0) or 1
    measured = {
        row.node: heat(
            0.7 * row.error / worst, "in float" if row.node in result.kept_float else f"error {row.error:.1e}"
        )
        for row in result.sensitivity
    }
    return measured | finding_marks(result.errors)


@page.register
def _quantization(result: Quantization) -> Page:
    name, to = result.original.model.name, result.to.upper()
    if result.case is None:
        return Page(f"{name} was not quantized", "bad", [Findings(result.findings)])
    blocks: list[Block] = [
        Badges([("simulated" if result.simulated else "observed", "plain"), _build_badge(result)]),
        Facts(_facts(result)),
        *score_blocks(result.score, result.original.stream),
        Findings(result.findings, "quantize", result.case),
        figure("quantization.sensitivity", result),
        _layers(result),
        *written(result.path),
    ]
    if len(result.curve) > 1:
        blocks.append(Fold("Agreement by layers in float", [figure("quantization.curve", result)]))
    if result.simulated:
        blocks.append(
            Paragraph("The agreement is simulated on ONNX Runtime. On a GPU the engine is checked and timed.")
        )
    percent = math.floor(round(100 * result.quantized_share, 6))
    has_warning = any(finding.severity == "warning" for finding in result.findings)
    tone: Tone = "bad" if result.errors else "warn" if has_warning else "good"
    return Page(
        f"{name} has {percent}% of its multiply-adds in {to}, with {result.score}",
        tone,
        blocks,
    )


def _build_badge(result: Quantization) -> tuple[str, Tone]:
    if result.builds is None:
        return "not built", "warn"
    if release := other_release(result.original, result.target):
        return (
            (f"predicted to build on {release}", "good")
            if result.builds
            else (f"predicted to fail on {release}", "bad")
        )
    return (f"builds on {result.target}", "good") if result.builds else (f"fails on {result.target}", "bad")


def _facts(result: Quantization) -> list[tuple[str, str]]:
    stream, layers = result.original.stream, {row.node for row in result.sensitivity}.union(result.kept_float)
    source = (
        f"{counted(result.calibrated_on, 'sample')}. Others were used to judge the result."
        if result.calibrated_on
        else "The cache"
    )
    facts = [("Data", stream.description)] if stream else []
    facts += [
        ("Scales from", source),
        ("Left in float", f"{len(result.kept_float):,} of {counted(len(layers), 'layer')}"),
    ]
    if gpu := result.on_gpu:
        times = ((gpu.latency_ms, result.to.upper()), (gpu.fp16_latency_ms, "FP16"))
        facts.append(("Latency", ", ".join(f"{ms:.3g} ms in {label}" for ms, label in times if ms)))
        facts.append(("Against its simulation", f"A relative error of {gpu.error_to_simulation:.2g} at most"))
    return facts


def _layers(result: Quantization) -> Table:
    rows = [
        (
            row.node,
            row.op,
            row.error,
            f"{row.share:.1%}",
            "float" if row.node in result.kept_float else result.to.upper(),
        )
        for row in result.sensitivity
    ]
    table = Table(("Most sensitive", "Operator", "Error by itself", "Multiply-adds", "Runs in"), rows, _LAYERS_SHOWN)
    return with_sources(table, [Source(row.node, row.module, row.file, row.line) for row in result.sensitivity])
