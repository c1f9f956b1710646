"""The commands about trtlab and this machine, and about a case as it is."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import trtlab
from trtlab._base.result import SCHEMA
from trtlab._front.cli.options import TARGET_HELP, Json, Model, with_case_options
from trtlab._front.cli.printing import finish


@with_case_options
def show(settings: dict[str, Any], model: Model, as_json: Json = False) -> None:
    """Print a case, and the same as a trtexec and a Polygraphy command."""
    from trtlab._formats.commands import command_notes
    from trtlab._knowledge.remarks import remark_findings

    case = trtlab.load(model, **settings)
    commands = {"trtexec": case.to_trtexec(), "polygraphy": case.to_polygraphy()}
    whole = {
        "schema": SCHEMA,
        "target": None,
        "findings": [finding.to_dict() for finding in remark_findings(case)],
        **case.to_dict(),
        **commands,
    }
    print(
        json.dumps(whole, indent=2)
        if as_json
        else "\n\n".join([str(case), *commands.values(), command_notes(case, case.deployed)]).strip()
    )


def cache(clear: Annotated[bool, typer.Option("--clear", help="Delete everything in the cache.")] = False) -> None:
    """Show where verdicts and engines are cached, or delete them."""
    from trtlab._runtime import cache as verdicts
    from trtlab._runtime import file_store

    if clear:
        print(f"Freed {verdicts.clear() + file_store.clear():,} bytes.")
        return
    file, size = verdicts.cache_file(), sum(each.stat().st_size for each in file_store.files())
    print(f"{file}: {file.stat().st_size if file.exists() else 0:,} bytes")
    print(f"{file_store.folder()}: {size:,} bytes, of at most {file_store.room():,}")


def doctor(target: Annotated[str | None, typer.Option(help=TARGET_HELP)] = None, as_json: Json = False) -> None:
    """Say what is installed, which stages can run here, and how to get the rest."""
    finish(trtlab.doctor(target), as_json)


def survey(
    target: Annotated[str | None, typer.Option(help=TARGET_HELP)] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="PATH", help="The file to write, for --release.")
    ] = None,
    jobs: Annotated[int, typer.Option(help="Models at once. Each needs the library's memory.")] = 1,
    as_json: Json = False,
) -> None:
    """Try on a real library what trtlab knows of its release, and save what it does."""
    finish(trtlab.survey(target, output, jobs=jobs), as_json)


def demo(as_json: Json = False) -> None:
    """Diagnose a failing model that ships with trtlab."""
    print("Diagnosing an example with three faults. For your own model: trtlab diagnose MODEL.onnx\n", file=sys.stderr)
    result = trtlab.diagnose(trtlab.example("detector"))
    finish(result, as_json, ok="parse" not in result.not_run)


def lab(
    context: typer.Context,
    folder: Annotated[Path, typer.Option(help="Where your copies of the notebooks go.")] = Path("trtlab-notebooks"),
) -> None:
    """Copy the notebooks to a working folder and open the first. Other options go to JupyterLab."""
    from trtlab._front.cli.lab import open_lab

    raise typer.Exit(open_lab(folder, context.args))
