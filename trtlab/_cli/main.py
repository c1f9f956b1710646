"""The commands. Each turns arguments into one call of the package, and prints the result."""

import io
import json
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import trtlab
from trtlab._base.errors import InputError, TrtlabError
from trtlab._base.result import SCHEMA
from trtlab._cli.options import TARGET_HELP, Json, Model, Output, with_case_options
from trtlab._cli.printing import finish

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Find out why TensorRT rejects, crashes on, gets wrong or runs slowly an ONNX model."""
    if version:
        print(f"trtlab {trtlab.__version__}")
        raise typer.Exit


@app.command()
@with_case_options
def diagnose(
    settings: dict[str, Any],
    model: Model,
    target: Annotated[list[str] | None, typer.Option(help=f"{TARGET_HELP} Repeat it for a matrix.")] = None,
    precision: Annotated[
        list[str] | None, typer.Option(help="fp32, tf32, fp16 or bf16. Repeat it for a matrix.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check, parse, build and run a model, and report every blocker."""
    targets, precisions = target or [], precision or []
    case = trtlab.load(model, **settings, target=next(iter(targets), None), precision=next(iter(precisions), None))
    several = len(targets) > 1 or len(precisions) > 1
    finish(trtlab.matrix(case, targets, precisions) if several else trtlab.diagnose(case), as_json)


@app.command()
@with_case_options
def reduce(
    settings: dict[str, Any],
    model: Model,
    output: Output,
    finding: Annotated[str | None, typer.Option(help="The error to keep, by its rule or one of its nodes.")] = None,
    check: Annotated[
        str | None,
        typer.Option(help="Your own command; it gets the model for {}, and exits non-zero while that fails."),
    ] = None,
    budget: Annotated[float | None, typer.Option(help="Seconds after which to stop with the best so far.")] = None,
    jobs: Annotated[int | None, typer.Option(help="Trials side by side.")] = None,
    repeat: Annotated[int, typer.Option(help="Tries for each candidate, for a flaky failure.")] = 1,
    as_json: Json = False,
) -> None:
    """Shrink a failing model to the few nodes that fail in the same way."""
    case = trtlab.load(model, **settings)
    finish(
        trtlab.reduce(case, output, finding=finding, predicate=check, budget=budget, jobs=jobs, repeat=repeat), as_json
    )


@app.command()
@with_case_options
def extract(
    settings: dict[str, Any],
    model: Model,
    output: Output,
    start: Annotated[list[str] | None, typer.Option("--from", help="A tensor at which to begin.")] = None,
    end: Annotated[list[str] | None, typer.Option("--to", help="A tensor at which to stop.")] = None,
    around: Annotated[list[str] | None, typer.Option(help="A node to take, with its neighbours.")] = None,
    depth: Annotated[int, typer.Option(help="How many edges away the neighbours may be.")] = 1,
    prefix: Annotated[list[str] | None, typer.Option(help="Take the nodes whose names begin with this.")] = None,
    as_json: Json = False,
) -> None:
    """Cut out a runnable part of a model, with the real values at its inputs."""
    case = trtlab.load(model, **settings)
    finish(trtlab.extract(case, output, start=start, end=end, around=around, depth=depth, prefix=prefix), as_json)


@app.command()
@with_case_options
def fix(
    settings: dict[str, Any],
    model: Model,
    output: Output,
    allow: Annotated[
        list[str] | None, typer.Option(help="A rewrite that may change the interface or the numbers, or all.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Rewrite a model until it builds, proving each change against the original."""
    finish(trtlab.fix(trtlab.load(model, **settings), output, allow=allow or ()), as_json)


Tolerance = Annotated[float | None, typer.Option(help="The relative error that an output may have.")]
Samples = Annotated[int | None, typer.Option(help="How many input samples to use.")]
Simulate = Annotated[bool, typer.Option("--simulate", help="Simulate the rounding even where there is a GPU.")]


@app.command()
@with_case_options
def compare(
    settings: dict[str, Any],
    model: Model,
    against: Annotated[Path | None, typer.Option(help="The float original of a narrow or quantized model.")] = None,
    against_target: Annotated[str | None, typer.Option(help="Compare with this target's engine.")] = None,
    against_precision: Annotated[str | None, typer.Option(help="Compare with this precision.")] = None,
    tolerance: Tolerance = None,
    samples: Samples = None,
    memory: Annotated[str, typer.Option(help="The budget for tensors.")] = "2G",
    simulate: Simulate = False,
    every_row: Annotated[bool, typer.Option("--all", help="Print every tensor.")] = False,
    as_json: Json = False,
) -> None:
    """Compare every tensor with ONNX Runtime's, and name the node that goes wrong."""
    from trtlab._views.pages.comparison import whole_table

    sides: dict[str, Any] = {
        "against": against,
        "against_target": against_target,
        "against_precision": against_precision,
    }
    case = trtlab.load(model, **settings)
    result = trtlab.compare(case, **sides, tolerance=tolerance, samples=samples, memory=memory, simulate=simulate)
    finish(result, as_json, page=whole_table(result) if every_row else None)


@app.command("precision")
@with_case_options
def tune(
    settings: dict[str, Any],
    model: Model,
    output: Output,
    tolerance: Tolerance = None,
    samples: Samples = None,
    simulate: Simulate = False,
    as_json: Json = False,
) -> None:
    """Find the fewest nodes to keep in FP32, and write the mixed model."""
    case = trtlab.load(model, **settings)
    finish(trtlab.tune_precision(case, output, tolerance=tolerance, samples=samples, simulate=simulate), as_json)


@app.command()
@with_case_options
def profile(
    settings: dict[str, Any],
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[MODEL]", help="An ONNX file.", show_default=False)
    ] = None,
    load: Annotated[
        list[Path] | None, typer.Option(help="trtexec's export or log, a saved profile, or a folder.")
    ] = None,
    engine: Annotated[Path | None, typer.Option(help="A ready engine that you trust, to measure as it is.")] = None,
    versus: Annotated[list[Path] | None, typer.Option(help="Another engine's saved profile, or its folder.")] = None,
    sweep: Annotated[str | None, typer.Option(help="A dynamic axis along which to measure the latency.")] = None,
    runs: Annotated[int, typer.Option(help="How many runs to time.")] = 500,
    output: Annotated[
        list[Path] | None, typer.Option("--output", "-o", help="NAME.json, NAME.csv or NAME.trace.json.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say which ONNX nodes an engine's time goes to."""
    # After --load, further files need no flag of their own.
    models = [file for file in files or () if not load or file.suffix.lower() == ".onnx"]
    loaded = [*(load or ()), *(file for file in files or () if file not in models)]
    if len(models) > 1:
        raise InputError("Give one model. To compare engines, use --versus.")
    for path in output or ():
        if any(path.exists() and file.exists() and path.samefile(file) for file in (*models, *loaded, *(versus or ()))):
            raise InputError(f"{path} is one of the files to read, which trtlab never changes.")
    case = trtlab.load(models[0], **({} if engine else settings)) if models else None
    result = trtlab.profile(case, load=loaded, engine=engine, sweep=sweep, runs=runs, **(settings if engine else {}))
    for path in output or ():
        print(f"Wrote {result.save(path)}", file=sys.stderr)
    finish(result.versus(*(trtlab.profile(case, load=other) for other in versus)) if versus else result, as_json)


@app.command()
@with_case_options
def shapes(
    settings: dict[str, Any],
    model: Model,
    buffers: Annotated[
        list[str] | None, typer.Option(help="The bytes that your program allocates: output0:175104.")
    ] = None,
    simulate: Annotated[bool, typer.Option("--simulate", help="Use ONNX Runtime even where there is a GPU.")] = False,
    several_engines: Annotated[bool, typer.Option(help="On a GPU, also run three engines in one process.")] = True,
    as_json: Json = False,
) -> None:
    """Find the shapes and inputs at which a model fails, and size its buffers."""
    case, sizes = trtlab.load(model, **settings), ",".join(buffers or ())
    finish(trtlab.sweep_shapes(case, buffers=sizes, simulate=simulate, several_engines=several_engines), as_json)


@app.command()
def explain(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A file, the text itself, or - for standard input.")] = "-",
    model: Annotated[str | None, typer.Option(help="The model that the log is about.")] = None,
    as_json: Json = False,
) -> None:
    """Say what a log of trtexec, Polygraphy, DeepStream, ONNX Runtime or gdb means."""
    finish(trtlab.explain(sys.stdin.buffer if log == "-" else log, model), as_json)


@app.command()
@with_case_options
def show(settings: dict[str, Any], model: Model, as_json: Json = False) -> None:
    """Print a case, and the same as a trtexec and a Polygraphy command."""
    case = trtlab.load(model, **settings)
    commands = {"trtexec": case.to_trtexec(), "polygraphy": case.to_polygraphy()}
    whole = {"schema": SCHEMA, "target": None, "findings": [], **case.to_dict(), **commands}
    print(json.dumps(whole, indent=2) if as_json else "\n\n".join([str(case), *commands.values()]))


@app.command()
@with_case_options
def report(
    settings: dict[str, Any],
    model: Model,
    output: Output,
    anonymize: Annotated[bool, typer.Option("--anonymize", help="Replace every name, weight and input.")] = False,
    reduce: Annotated[bool, typer.Option(help="Shrink the model first.")] = True,
    finding: Annotated[str | None, typer.Option(help="The error to report, by its rule or one of its nodes.")] = None,
    as_json: Json = False,
) -> None:
    """Pack a failure as a zip file that a stranger can replay."""
    case = trtlab.load(model, **settings)
    finish(trtlab.report(case, output, reduce=reduce, anonymize=anonymize, finding=finding), as_json)


@app.command()
def replay(
    bundle: Annotated[Path, typer.Argument(metavar="ZIP", help="A report.", show_default=False)],
    target: Annotated[str | None, typer.Option(help=TARGET_HELP)] = None,
    plugins: Annotated[list[Path] | None, typer.Option(help="Your own plugin library.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds for the trial.")] = None,
    as_json: Json = False,
) -> None:
    """Say whether a report's failure is reproduced here, fixed, or different."""
    finish(trtlab.replay(bundle, target=target, plugins=plugins or (), timeout=timeout), as_json)


@app.command()
def cache(clear: Annotated[bool, typer.Option("--clear", help="Delete it.")] = False) -> None:
    """Show where the verdicts of trials are cached, or delete them."""
    from trtlab._runtime import cache as trials

    file = trials.cache_file()
    print(
        f"Freed {trials.clear():,} bytes."
        if clear
        else f"{file}: {file.stat().st_size if file.exists() else 0:,} bytes"
    )


@app.command()
def doctor(target: Annotated[str | None, typer.Option(help=TARGET_HELP)] = None, as_json: Json = False) -> None:
    """Say what is installed, which stages can run here, and how to get the rest."""
    finish(trtlab.doctor(target), as_json)


@app.command()
def demo(as_json: Json = False) -> None:
    """Diagnose a failing model that ships with trtlab."""
    print("Diagnosing an example with three faults. For your own model: trtlab diagnose MODEL.onnx\n", file=sys.stderr)
    result = trtlab.diagnose(trtlab.example("detector"))
    finish(result, as_json, ok="parse" not in result.not_run)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(
    context: typer.Context,
    folder: Annotated[Path, typer.Option(help="Where your copies of the notebooks go.")] = Path("trtlab-notebooks"),
) -> None:
    """Copy the notebooks to a working folder and open the first. Other options go to JupyterLab."""
    from trtlab._cli.lab import open_lab

    raise typer.Exit(open_lab(folder, context.args))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A node's name need not fit the console's code page.
            stream.reconfigure(errors="backslashreplace")
    try:
        status = app(prog_name="trtlab")
    except TrtlabError as error:
        _fail(str(error), 2 if isinstance(error, InputError) else 1)
    sys.exit(status)


def _fail(message: str, status: int) -> NoReturn:
    from trtlab._views.text import printable

    print(f"error: {printable(message)}", file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"schema": SCHEMA, "target": None, "findings": [], "error": message}))
    sys.exit(status)
