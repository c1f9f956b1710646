"""Polygraphy's JSON files of inputs and of results, and trtexec's exported outputs.

They may come from a stranger. Polygraphy's own loader is not used, since it unpickles PyTorch's tensors.
"""

import base64
import io
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trtlab._base.errors import InputError
from trtlab._base.files import PathLike, existing_file, expanded, read_text
from trtlab._base.sources import note_source
from trtlab._formats.numpy_files import read_arrays
from trtlab._graph.weights import Array

Tensors = Mapping[str, Array]
_MOST_BYTES = 4 << 30
_RESULT_CLASSES = ("RunResults", "IterationResult", "LazyArray", "LazyNumpyArray")
_OLD_MARKER = "__polygraphy_encoded_"
#: C++ prints these where JSON has no number.
_NOT_FINITE = re.compile(r"(?<=[\[,] )(-?)(nan|inf)(?:\(\w+\))?(?=\s*[,\]])")


class SavedRun(NamedTuple):
    #: Polygraphy's name for the runner, such as "trt-runner-N0-...", or "trtexec".
    runner: str
    samples: Sequence[Tensors]


def read_polygraphy_json(path: Path, what: str, classes: Collection[str] = (), text: str | None = None) -> Any:
    """With its arrays decoded. An object of one of these ``classes`` stays a dict, and any other is refused."""

    def decode(item: dict[str, Any]) -> Any:
        old = (key.removeprefix(_OLD_MARKER) for key in item if key.startswith(_OLD_MARKER))
        kind = item.get("polygraphy_class") or next(old, None)
        if kind == "ndarray":
            [array] = read_arrays(io.BytesIO(base64.b64decode(item["array"])), "array").values()
            return array
        if kind == "Tensor":
            raise ValueError("it holds tensors of PyTorch, which only an unpickler can read. Save NumPy arrays")
        if kind is not None and kind not in classes:
            raise ValueError(f"it holds a Polygraphy {kind}")
        return item

    try:
        return json.loads(read_text(path) if text is None else text, object_hook=decode)
    except (ValueError, KeyError, TypeError, EOFError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as {what}: {error}.") from None


def read_runs(source: PathLike) -> list[SavedRun]:
    """From Polygraphy's ``--save-outputs``, as a file or a folder, or from trtexec's ``--exportOutput``."""
    path = expanded(source)
    if os.path.isdir(path):
        note_source(path)
        files = sorted(path.glob("*.json"), key=lambda file: (len(file.name), file.name))
    else:
        files = [existing_file(path, "saved outputs")]
    if sum(file.stat().st_size for file in files) > _MOST_BYTES:
        raise InputError(
            f"{path} is over the limit of {_MOST_BYTES >> 30} GiB. Save fewer tensors, or a smaller batch."
        )
    runs: dict[str, list[Tensors]] = {}
    for runner, samples in (run for file in files for run in _runs_in(file)):
        runs.setdefault(runner, []).extend(samples)
    if not any(map(any, runs.values())):
        raise InputError(f"{path} holds no outputs.")
    return [SavedRun(runner, samples) for runner, samples in runs.items() if any(samples)]


def _runs_in(path: Path) -> list[SavedRun]:
    text = read_text(path)
    if text.lstrip().startswith("["):
        text = _NOT_FINITE.sub(lambda found: "NaN" if found[2] == "nan" else f"{found[1]}Infinity", text)
    content = read_polygraphy_json(path, "saved outputs", _RESULT_CLASSES, text)
    try:
        if isinstance(content, list):
            return [SavedRun("trtexec", [{entry["name"]: _exported(entry) for entry in content}])]
        return [SavedRun(str(runner), [_outputs(each) for each in samples]) for runner, samples in content["lst"]]
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path} is not what Polygraphy's --save-outputs or trtexec's --exportOutput writes "
            f"({f'it lacks {error}' if isinstance(error, KeyError) else error}). "
            "A file of --save-inputs goes with --inputs."
        ) from None


def _outputs(sample: dict[str, Any]) -> Tensors:
    values = {name: lazy["values"] for name, lazy in sample["outputs"].items()}
    if odd := [name for name, value in values.items() if getattr(value, "dtype", np.dtype(object)).kind not in "fiub"]:
        raise ValueError(f"{odd[0]} is no array of numbers")
    return values


def _exported(entry: dict[str, Any]) -> Array:
    shape = [int(size) for size in re.findall(r"\d+", entry["dimensions"])]
    return np.array(entry["values"], np.float64).reshape(shape)


def results_json(run: SavedRun) -> str:
    from polygraphy.comparator import RunResults

    results = RunResults()
    results.add([_in_numpy_types(sample) for sample in run.samples], runner_name=run.runner)
    return str(results.to_json())


def inputs_json(feeds: Sequence[Tensors]) -> str:
    from polygraphy.json import to_json

    return str(to_json([_in_numpy_types(feed) for feed in feeds]))


def _in_numpy_types(tensors: Tensors) -> dict[str, Array]:
    """`numpy.save` forgets what BF16 is, and would pickle strings."""

    def plain(value: Array) -> Array:
        if value.dtype.kind == "O":
            return value.astype(str)
        return value if value.dtype.type.__module__ == "numpy" else value.astype(np.float32)

    return {name: plain(np.asarray(value)) for name, value in tensors.items()}
