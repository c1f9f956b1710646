"""The pages of ``reduce`` and ``extract``."""

from collections.abc import Sequence

from trtlab._base.wording import counted, listing
from trtlab._case.case import Case
from trtlab._front.views.blocks import Badges, Block, Code, Facts, Findings, Fold, Page, Paragraph, Table, Tone
from trtlab._front.views.pages.common import figure, graph_picture, marks, page, shape_blocks, with_sources, written
from trtlab._graph.source_lines import innermost_source
from trtlab._work.extract.extract import Extraction
from trtlab._work.reduce.reduction import Reduction


def nodes_table(case: Case) -> Table:
    nodes = case.model.graph.by_name.values()
    table = Table(("Operator", "Node"), [(node.op_type, node.name) for node in nodes])
    return with_sources(table, [innermost_source(node) for node in nodes])


def _commands(commands: Sequence[str]) -> list[Block]:
    if not commands:
        return []
    asks = any("debug reduce" in command for command in commands)
    answer = " It told `debug reduce` whether each candidate failed, so there is no `--check`." if asks else ""
    return [Paragraph(f"trtlab ran these commands in a temporary folder.{answer}"), Code("\n".join(commands))]


@page.register
def _reduction(result: Reduction) -> Page:
    before, after = result.original.model.node_count, result.case.model.node_count
    cached = f", {result.cached} from the cache" if result.cached else ""
    is_predicted = any(error.rule.startswith("release-") and error.evidence == "predicted" for error in result.findings)
    verified: tuple[str, Tone] = (
        ("verified in a fresh process", "good") if result.verified else ("not verified", "warn")
    )
    accepted = [
        (at, step.move, step.nodes, listing(step.removed, 3))
        for at, step in enumerate(result.steps, 1)
        if step.accepted
    ]
    blocks: list[Block] = [
        Badges(
            [
                ("minimal: every node is needed", "good")
                if result.minimal
                else ("may not be minimal" if result.commands else "not minimal", "warn"),
                ("predicted: that release was not run", "warn") if is_predicted else verified,
                (f"{counted(result.trials, 'trial')}{cached}, {result.seconds:.1f} s", "plain"),
            ]
        ),
        Facts([("It fails", "; ".join(result.triggers))] if result.triggers else []),
        graph_picture(result.case, marks(result), result.nodes),
        nodes_table(result.case),
        Findings(result.findings),
        *shape_blocks(result.case),
        *written(result.path),
        *_commands(result.commands),
        *([Paragraph("Without --method, trtlab may get further.")] if result.commands and not result.minimal else []),
        Fold(
            "The search",
            [figure("reduction.search", result), Table(("Trial", "Step", "Nodes left", "Removed"), accepted, 200)],
        ),
    ]
    where = f" on {result.target}" if result.target else ""
    if is_predicted:
        where = f" that is predicted for {result.original.deployed or result.target}"
    return Page(
        f"{result.original.model.name}: {after:,} of {counted(before, 'node')} show the failure{where}", "good", blocks
    )


@page.register
def _extraction(result: Extraction) -> Page:
    before, graph = result.original.model.node_count, result.case.model.graph
    title = f"{result.original.model.name}: extracted {result.case.model.node_count:,} of {counted(before, 'node')}"
    outputs = Facts([("Outputs", listing(graph.outputs))])
    blocks = [
        Findings(result.findings),
        nodes_table(result.case),
        *shape_blocks(result.case),
        outputs,
        *written(result.path),
        *_commands(result.commands),
    ]
    return Page(title, "good", blocks)
