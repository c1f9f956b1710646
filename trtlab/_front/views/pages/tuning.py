"""The page of ``tune_precision``."""

from trtlab._base.wording import counted, listing
from trtlab._front.views.blocks import Block, Code, Findings, Page, Paragraph, Table
from trtlab._front.views.marks import Marks, heat
from trtlab._front.views.pages.common import graph_picture, marks, page, written
from trtlab._front.views.pages.samples import score_blocks
from trtlab._work.tune_precision.tuning import Tuning


@marks.register
def _kept(result: Tuning) -> Marks:
    return dict.fromkeys(result.kept_fp32, heat(0.5, "kept in FP32"))


@page.register
def _tuning(result: Tuning) -> Page:
    model, low = result.original.model, result.original.precision.upper()
    if not result.variants:
        return Page(f"{model.name} was not tuned", "bad", [Findings(result.findings)])
    timed = any(variant.latency_ms for variant in result.variants)
    columns = ("Precision", "Evidence", "Rel. error", "Cosine", f"Within {result.tolerance:g}", "Latency (ms)")
    rows = [(v.name, v.evidence, v.relative_error, v.cosine, v.within_tolerance, v.latency_ms) for v in result.variants]
    blocks: list[Block] = [Table(columns[: 5 + timed], [row[: 5 + timed] for row in rows]), Findings(result.findings)]
    checked = Paragraph(f"Checked on {counted(len(result.checked_on), 'input')}: {listing(result.checked_on)}.")
    if result.case is None:
        return Page(f"{model.name}: no mix of {low} and FP32 was found", "bad", [checked, *blocks])
    kept = Table(
        ("Operator", "Kept in FP32"), [(model.graph.by_name[name].op_type, name) for name in result.kept_fp32], 40
    )
    blocks[1:1] = [
        *score_blocks(result.score, result.original.stream),
        kept,
        graph_picture(result.original, marks(result)),
    ]
    blocks += [
        Paragraph("For a weakly typed build of the original model, give trtexec:"),
        Code(result.trtexec_flags),
        *written(result.path),
    ]
    verb = "needs" if result.minimal else "keeps"
    nodes = counted(model.node_count, "node")
    title = f"{model.name} {verb} FP32 in {len(result.kept_fp32)} of {nodes}, and the rest can use {low}"
    return Page(title, "good" if result.ok else "bad", [checked, *blocks])
