"""The options that every command with a model takes, declared once."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from trtlab._settings.settings import Setting, declared
from trtlab._settings.target import parse_target

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]
Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="An ONNX file, a DeepStream config, or a trtexec command in quotes.", show_default=False
    ),
]
#: Not a Path, which would drop the slash that makes `newdir/` a folder.
Output = Annotated[str, typer.Option("--output", "-o", metavar="PATH", help="The file to write.", show_default=False)]
TARGET_HELP = declared()["target"][1].help
#: These may need no builder, which is slow to start.
_OFTEN_FROM_THE_CACHE = ("diagnose", "profile", "build")


def with_case_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each setting. It gets those that were used as ``settings``, ready for ``load``."""
    signature = inspect.signature(command)
    own = [parameter for name, parameter in signature.parameters.items() if name != "settings"]
    shared = {
        keyword: setting
        for keyword, (_, setting) in declared().items()
        if setting.flags and keyword not in signature.parameters
    }
    parameters = [*own, *(_parameter(keyword, setting) for keyword, setting in shared.items())]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {keyword: value for keyword in shared if (value := arguments.pop(keyword)) not in (None, [])}
        if not (given.get("plugins") or arguments.get("simulate") or arguments.get("load") or arguments.get("target")):
            from trtlab._runtime import pool

            # TensorRT starts in its own process while this one imports ONNX and reads the model.
            pool.warm(parse_target(given.get("target")), builds=command.__name__ not in _OFTEN_FROM_THE_CACHE)
        command(settings=given, **arguments)

    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _parameter(keyword: str, setting: Setting) -> inspect.Parameter:
    option = typer.Option(*setting.flags.split(), help=setting.help, rich_help_panel="The case", show_default=False)
    annotation: Any = Annotated[setting.typed_as | None, option]
    return inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
