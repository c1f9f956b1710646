"""A result on standard output, and the exit status that goes with it."""

import json
import sys
from typing import TYPE_CHECKING, NoReturn

import typer

if TYPE_CHECKING:
    from trtlab._knowledge.findings import Result


def finish(result: "Result", as_json: bool, ok: bool | None = None) -> NoReturn:
    if as_json:
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    elif sys.stdout.isatty():
        from rich.console import Console

        from trtlab._views import display, text

        console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
        for line, style in text.lines(display.page_of(result)):
            console.print(line, style=style.strip() or None)
    else:
        print(result)
    raise typer.Exit(0 if (result.ok if ok is None else ok) else 1)
