"""Pages and parts of pages that every investigation uses."""

import functools
import importlib
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from trtlab._base.wording import counted, listing
from trtlab._case.case import Case
from trtlab._formats.sidecar import inputs_path, settings_path
from trtlab._front.views.blocks import Block, Facts, Findings, Page, Paragraph, Picture, Table
from trtlab._front.views.marks import Marks, finding_marks
from trtlab._front.views.pages.samples import data_blocks
from trtlab._graph.source_lines import Source
from trtlab._knowledge.findings import Finding, Result
from trtlab._knowledge.remarks import remark_findings
from trtlab._runtime.capabilities import TargetInfo
from trtlab._settings.settings import declared
from trtlab._settings.space import ShapeProfile
from trtlab._settings.spelling import spell

_ORIGINS = {"imported": "(from the command or config)", "saved": "(saved with the model)"}


@functools.singledispatch
def page(subject: object) -> Page:
    raise TypeError(f"There is no page for a {type(subject).__name__}.")


@page.register
def _finding(finding: Finding) -> Page:
    return Page("", "plain", [Findings([finding], "")])


@page.register
def _case(case: Case) -> Page:
    settings = case.settings
    shown = {"precision": case.precision, "target": str(case.target)} | settings.arguments("trial", "build", "program")
    facts = []
    for keyword, value in shown.items():
        origin = _ORIGINS.get(settings.origin(keyword), "")
        text = "yes" if value is True else listing(value) if isinstance(value, list) else str(value)
        facts.append((declared()[keyword][1].label, f"{text} {origin}".strip()))
    title = f"{case.model.name}: {counted(case.model.node_count, 'node')}, opset {case.model.opset}"
    return Page(
        title,
        "plain",
        [*shape_blocks(case), Facts(facts), *data_blocks(case.stream), Findings(remark_findings(case), "show")],
    )


def shape_blocks(case: Case) -> list[Block]:
    """The inputs with their range in each profile, and what else is known of the axes."""
    space = case.space
    rows = []
    for name, kind in case.model.input_types.items():
        shape = spell(case.shapes[name]) if name in case.shapes else ""
        rows.append((name, str(kind), shape, *(_range_cell(name, profile) for profile in space.profiles)))
    ranges = [f"Profile {at + 1}" for at in range(len(space.profiles))] if space.has_several else ["Range"]
    facts = {
        "Strides": listing(f"{axis} {stride}" for axis, stride in space.strides.items()),
        "Related axes": "\n".join(str(each) for each in space.relations.values() if not each.is_its_name),
    }
    known = [pair for pair in facts.items() if pair[1]]
    return [Table(("Input", "Type", "Run at", *ranges), rows), *([Facts(known)] if known else [])]


def _range_cell(name: str, profile: ShapeProfile) -> str:
    parts = [str(profile.ranges[name])] if name in profile.ranges else []
    if name in profile.values:
        parts.append(f"values {profile.values[name]}")
    if not parts:
        return "fixed"
    return "; ".join(parts) + (", chosen by trtlab" if name in profile.guessed else "")


def other_release(case: Case, target: TargetInfo | None) -> str:
    """The name of the release that the verdict is predicted for. Empty if the library here gave it."""
    release = case.deployed
    if release is None or (target is not None and target.release == release):
        return ""
    return f"{release} ({release.platform})" if release.platform else str(release)


def plotter(name: str) -> Callable[..., None]:
    """Plots go by name, so that showing a result as text never loads matplotlib."""
    module, function = name.split(".")
    return cast(Callable[..., None], getattr(importlib.import_module(f"trtlab._front.views.plots.{module}"), function))


def figure(name: str, *arguments: Any, **options: Any) -> Picture:
    def draw(is_narrow: bool) -> str:
        from trtlab._front.views.plots.style import as_image

        return as_image(lambda ax: plotter(name)(ax, *arguments, **options), name, is_narrow)

    return Picture(draw)


def written(path: Path | None) -> list[Block]:
    if path is None:
        return []
    beside = f"{settings_path(path).name} and {inputs_path(path).name}"
    return [Paragraph(f"Wrote {path}. Its shapes, options and inputs are in {beside}, which trtlab reads with it.")]


@functools.singledispatch
def marks(result: Result) -> Marks:
    """How a result colours the nodes. The first is the one to look at."""
    return finding_marks(result.findings)


def graph_picture(case: Case | None, colours: Marks, around: Sequence[str] | None = None) -> Picture:
    def draw(is_narrow: bool) -> str:
        from trtlab._front.views.drawing import drawing

        return drawing(case.model, colours, list(colours) if around is None else around, is_narrow) if case else ""

    return Picture(draw)


def culprits(findings: Sequence[Finding]) -> list[str]:
    """One node of each finding first, so that a few boxes show every cause."""
    grave = [finding for finding in findings if finding.severity == "error"] or [
        f for f in findings if f.severity == "warning"
    ]
    ranks = itertools.zip_longest(*(finding.nodes for finding in grave))
    return list(dict.fromkeys(node for rank in ranks for node in rank if node))


def with_sources(table: Table, sources: Sequence[Source]) -> Table:
    """With a last column for the source of each row, unless the nodes' names say as much."""
    if not any(source.file or (source.module and not source.node.startswith("/")) for source in sources):
        return table
    rows = [(*row, f"{each.module} {each.place}".strip()) for row, each in zip(table.rows, sources, strict=True)]
    return Table((*table.columns, "Source"), rows, table.limit)
