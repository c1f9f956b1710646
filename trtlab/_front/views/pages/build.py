"""The page of ``build``."""

from trtlab._base.wording import command_line, counted, listing
from trtlab._front.views.blocks import Block, Code, Facts, Findings, Page, Paragraph
from trtlab._front.views.pages.common import page, shape_blocks
from trtlab._work.build.build import Build


@page.register
def _build(result: Build) -> Page:
    findings = Findings(result.findings, "build", result.cases[0] if len(result.cases) == 1 else None)
    cached = [Paragraph("The build is from the cache. --no-cache builds it again.")] if result.cached else []
    if result.script is None:
        title = f"No engine was written for {result.cases[0].model.name} on {result.target}"
        return Page(title, "bad", [findings, *cached])
    blocks: list[Block] = [
        Facts([("Good for", result.good_for), ("Checked", _checked(result))]),
        findings,
        *cached,
        *(block for case in result.cases for block in shape_blocks(case)),
        Paragraph("Run the engine with this script, which needs only NumPy and the same TensorRT:"),
        Code(command_line(["python", str(result.script), str(result.inputs), "outputs.npz"])),
    ]
    if any(finding.rule == "engine-for-another-release" for finding in result.findings):
        return Page(
            f"Wrote {listing(result.engines)}, which will not load on the release that you deploy on", "warn", blocks
        )
    return Page(f"Wrote {listing(result.engines)}", "good" if result.check else "plain", blocks)


def _checked(result: Build) -> str:
    if check := result.check:
        runs = counted(check.runs, "run")
        alone = f"Against ONNX Runtime, on {runs}, with a relative error of {check.relative_error:.2g} at most."
        if check.chained_error is not None:
            return f"{alone} With each engine fed by the one before, the error is {check.chained_error:.2g}."
        return f"{alone} Each engine was checked by itself." if len(result.engines) > 1 else alone
    obstacle = result.target and result.target.cannot_run
    return f"Not run. {obstacle}" if obstacle else "Not compared, as ONNX Runtime gave no outputs to compare with."
