"""The page of ``compare``."""

import math
from collections import Counter
from collections.abc import Sequence

from trtlab._base.wording import counted, listing
from trtlab._front.views.blocks import Badges, Block, Facts, Findings, Fold, Page, Paragraph, Table, Tone, cell
from trtlab._front.views.marks import Mark, Marks, finding_marks, heat
from trtlab._front.views.pages.common import culprits, figure, graph_picture, marks, page, with_sources
from trtlab._front.views.pages.samples import score_blocks
from trtlab._graph.source_lines import Source
from trtlab._settings.spelling import spell
from trtlab._work.compare.comparison import Comparison, TensorRow

#: What tells an overflow comes first, so that it is in view.
COLUMNS: tuple[str, ...] = ("Tensor", "Status", "Rel. error", "Largest", "Operator", "Max abs. error", "Cosine")
_TONES: dict[str, Tone] = {"ok": "good", "introduces": "bad", "inherits": "warn", "harmless": "plain"}
_SHOWN = 8


def table(rows: Sequence[TensorRow]) -> Table:
    sources = [Source(row.node, row.module, row.file, row.line) for row in rows]
    columns, cells = COLUMNS, [_cells(row) for row in rows]
    if any(row.polygraphy is not None for row in rows):
        verdicts = ({True: "passes", False: "fails", None: ""}[row.polygraphy] for row in rows)
        columns = (*columns[:3], "Polygraphy", *columns[3:])
        cells = [(*own[:3], verdict, *own[3:]) for own, verdict in zip(cells, verdicts, strict=True)]
    return with_sources(Table(columns, cells, len(rows)), sources)


def _cells(row: TensorRow) -> tuple[object, ...]:
    error = "NaN" if row.nans and not row.infs else row.relative_error
    largest = max(abs(row.reference_min), abs(row.reference_max))
    return row.name, row.status, error, largest, row.op, row.max_abs_error, row.cosine


def tensor_facts(row: TensorRow) -> Facts:
    """What the table has no room for."""
    broken = [f"{count:,} {kind}" for count, kind in ((row.infs, "Inf"), (row.nans, "NaN")) if count]
    finite = [] if math.isnan(row.min) else [f"{row.min:.4g} to {row.max:.4g}"]
    pairs = {
        "Tensor": f"{row.name}, {spell(row.shape) or 'a scalar'}, from {row.op}",
        "Values": ", ".join([*broken, *finite]),
        "Reference": f"{row.reference_min:.4g} to {row.reference_max:.4g}",
        "Error": "" if broken else f"{row.max_abs_error:.3g} at most, with a cosine of {cell(row.cosine)}",
        "Source": str(Source(row.node, row.module, row.file, row.line)),
    }
    return Facts([pair for pair in pairs.items() if pair[1]])


@marks.register
def _errors(result: Comparison) -> Marks:
    def mark(row: TensorRow) -> Mark:
        broken = "Inf" if row.infs else "NaN" if row.nans else ""
        # The colours are spent between no error and the tolerance.
        return heat(
            1 if broken else 0.6 * min(row.relative_error / max(result.tolerance, 1e-9), 1),
            broken or f"error {row.relative_error:.1e}",
        )

    found = finding_marks(result.errors)
    return found | {row.node: mark(row) for row in result.tensors if row.node not in found}


def summary(result: Comparison) -> Page:
    name = result.case.model.name
    if not result.tensors:
        return Page(f"{name} was not compared", "warn", [Findings(result.findings)])
    counts = Counter(row.status for row in result.tensors)
    badges = [(f"{counts[status]:,} {status}", tone) for status, tone in _TONES.items() if counts[status]]  # type: ignore[index]
    samples, other = counted(result.samples_run, "sample"), result.reference.case.model
    whose = "" if other.digest == result.case.model.digest else f", running {other.name}"
    blocks: list[Block] = [
        Paragraph(
            f"Compared {result.subject.label} with {result.reference.label}{whose}, on {samples}. "
            f"The tolerance is a relative error of {result.tolerance:g}."
        ),
        Badges([(result.subject.evidence, "plain"), *badges]),
        *_second_opinion(result),
        *score_blocks(result.score, result.case.stream),
        Findings(result.findings, "compare", result.case),
    ]
    changes = any(finding.rule == "answers-change" for finding in result.findings)
    tone: Tone = "bad" if result.errors else "good" if result.ok and not changes else "warn"
    return Page(f"{name} {_verdict(result, changes)}", tone, blocks)


def _second_opinion(result: Comparison) -> list[Block]:
    if result.compare_func is None:
        return []
    failing = [row for row in result.tensors if row.polygraphy is False]
    outputs = [row.name for row in failing if row.name in result.case.model.graph.outputs]
    text = f"{len(failing):,} of {len(result.tensors):,} tensors fail Polygraphy's check ({result.compare_func.label})."
    first = f" The first is {failing[0].name}. Failing outputs: {listing(outputs, 4) or 'none'}." if failing else ""
    return [Paragraph(f"{text}{first} That does not decide the verdict.")]


def _verdict(result: Comparison, changes: bool) -> str:
    score = result.score
    if result.ok and score and score.target is not None:
        return f"meets the target, with {score}"
    if result.ok:
        return "is within the tolerance" + (f", but has {score}" if changes else "")
    if result.culprit:
        return f"goes wrong at {result.culprit}"
    if result.errors and result.errors[0].rule == "agreement-below-target":
        return f"misses the target, with {score}"
    return "is not right" if result.errors else "has outputs that could not be compared"


@page.register
def _comparison(result: Comparison) -> Page:
    top, rows = summary(result), result.tensors
    if not rows:
        return top
    first = next((at for at, row in enumerate(rows) if row.status == "introduces"), len(rows))
    near = rows[max(0, min(first - 3, len(rows) - _SHOWN)) :][:_SHOWN]
    where = "around the culprit" if first < len(rows) else "that come last"
    blocks: list[Block] = [
        graph_picture(result.case, marks(result), culprits(result.errors)),
        figure("comparison.errors", result),
        Paragraph(
            f"The {len(near)} tensors {where}, of {len(rows):,}. `--all`, `--json` or `to_frame()` gives them all."
        ),
        table(near),
        Fold("Each tensor's range", [figure("comparison.ranges", result)]),
    ]
    return Page(top.title, top.tone, [*top.blocks, *blocks])


def whole_table(result: Comparison) -> Page:
    top = summary(result)
    return Page(top.title, top.tone, [*top.blocks, table(result.tensors)])
