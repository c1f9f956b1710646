"""``trtlab.profile``: measure an engine, or load what was measured elsewhere."""

import os
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from typing_extensions import Unpack

from trtlab._base import progress
from trtlab._base.errors import InputError, TrtlabError
from trtlab._base.files import PathLike, existing_file, expanded
from trtlab._base.sources import recording_sources
from trtlab._base.wording import listing
from trtlab._case.case import Case
from trtlab._case.loading import CaseLike, as_case
from trtlab._formats import trtexec_exports
from trtlab._formats.commands import command_notes, trtexec_command
from trtlab._formats.equivalents import TIMING_EXPORTS
from trtlab._formats.timing_records import Readings, Scaling
from trtlab._graph.axes import axis_sizes
from trtlab._graph.loading import ENGINE_MAGICS
from trtlab._graph.model import Model
from trtlab._graph.weights import Array
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.deployment import caveats
from trtlab._knowledge.findings import Finding
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.trial import Session, expect_pass, require_target, session, target_of
from trtlab._settings.settings import SettingArguments, Settings, check_keywords, shows_settings
from trtlab._settings.spelling import ShapesLike, parse_shapes
from trtlab._work.profile.advice import advise
from trtlab._work.profile.attribution import attribute
from trtlab._work.profile.profile import Profile

_SWEEP_POINTS = 6


@shows_settings
def profile(
    case: CaseLike | None = None,
    *,
    load: PathLike | Sequence[PathLike] | None = None,
    engine: PathLike | None = None,
    sweep: str | None = None,
    runs: int = 500,
    seconds: float = 3.0,
    **settings: Unpack[SettingArguments],
) -> Profile:
    """Say which ONNX nodes an engine's time goes to.

    Args:
        case: The case to build and measure on a GPU. Beside ``load`` or ``engine``, only its node names are used.
        load: Files to read instead, with no GPU: trtexec's exports or log, a saved profile, or a folder of them.
        engine: A ready engine file to measure. Loading one runs its code, so name only one that you trust.
        sweep: A dynamic axis along which to measure the latency too.
        runs: How many runs to time, unless they take longer than ``seconds``.
        settings: For an engine file: ``shapes``, ``target``, ``plugins`` and ``timeout``, as for ``load``.

    Returns:
        A ``Profile``, with each layer's time and nodes.

    Raises:
        TrtlabError: If there is no GPU to measure on. The message gives the commands to run on a machine with one.
    """
    if runs < 1 or not seconds > 0:
        raise InputError("The number of runs and the seconds must be above 0.")
    if load and engine:
        raise InputError("Give files to load or an engine to measure, not both.")
    check_keywords(settings)
    with recording_sources() as sources, progress.shown():
        known = None if case is None else as_case(case)
        if known and not engine:
            known = known.replace(**settings)
        if load:
            result = _load([load] if isinstance(load, str | os.PathLike) else load, known)
        elif engine:
            result = _measure_file(existing_file(engine, "a TensorRT engine"), known, settings, runs, seconds)
        elif known:
            result = _measure(known, sweep, runs, seconds)
        else:
            raise TrtlabError(
                _elsewhere(
                    "There is nothing to profile", "trtexec --onnx=MODEL.onnx " + " ".join(TIMING_EXPORTS), "MODEL.onnx"
                )
            )
    return replace(result, _sources=frozenset({*sources, *(known.files if known else ())}))


def _elsewhere(reason: str, trtexec: str, model: str) -> str:
    return (
        f"{reason}. On the target machine run\n    trtlab profile {model} -o profile.json\nor\n    {trtexec}\n"
        f"and here run\n    trtlab profile {model} --load profile.json   (and --load for each other file)"
    )


def _finish(
    readings: Readings, name: str, case: Case | None, target: TargetInfo | None, scaling: Scaling | None = None
) -> Profile:
    # Only a measurement is known to have run at the case's shapes.
    sizes = axis_sizes(case.model, case.shapes) if case and target else {}
    layers = attribute(readings, case.model if case else None, sizes)
    findings = [*advise(layers, readings.latency), *(caveats(case, target) if case and target else ())]
    if (
        case
        and not any(layer.nodes for layer in layers)
        and any(layer.nodes for layer in attribute(readings, None, {}))
    ):
        findings.insert(0, rule("other-model").finding("predicted", f"No layer names a node of {case.model.name}."))
    return Profile(
        target, tuple(findings), name, str(target or readings.hardware), tuple(layers), readings.latency, scaling, case
    )


def _load(paths: Sequence[PathLike], case: Case | None) -> Profile:
    parts = {str(file): part for path in paths for file, part in _read(expanded(path)).items()}
    first = Path(next(iter(parts)))
    for source, part in parts.items():
        if isinstance(part, dict):
            if len(parts) > 1:
                raise InputError(
                    f"{source} is a timing that trtlab saved, so load it alone. To compare engines, use --versus."
                )
            return _reopened(part, source, case)
    readings = {source: part for source, part in parts.items() if isinstance(part, Readings)}
    return _finish(trtexec_exports.combine(readings), first.absolute().parent.name or first.name, case, None)


def _read(path: Path) -> dict[Path, Readings | dict[str, Any]]:
    """One file, or those of a folder that are exports."""
    if not path.is_dir():
        return {path: trtexec_exports.read_file(existing_file(path, "a profile"))}
    parts, others = {}, []
    for file in sorted(file for file in path.iterdir() if file.suffix.lower() in (".json", ".log") and file.is_file()):
        try:
            parts[file] = trtexec_exports.read_file(file)
        except trtexec_exports.NotAnExport:
            others.append(file.name)
    if not parts:
        raise InputError(f"The folder {path} holds no saved profile, and no export or log of trtexec with times.")
    if others:
        progress.notify(f"Left out, as they hold no times or layers: {listing(others)}")
    return parts


def _reopened(content: dict[str, Any], source: str, case: Case | None) -> Profile:
    from trtlab._formats.saved_profile import open_profile

    stored = open_profile(content, source)
    findings = tuple(advise(stored.layers, stored.latency))
    return Profile(None, findings, stored.name, stored.hardware, stored.layers, stored.latency, stored.scaling, case)


def _readings(engine: Session, feed: Mapping[str, Array], runs: int, seconds: float) -> Readings:
    progress.report("Timing")
    found = engine.time(feed, runs, seconds, layers=True)
    others = {key: found[key] for key in ("throughput", "upload_ms", "download_ms")}
    latency = trtexec_exports.latency_of(
        found["latency_ms"], enqueue_ms=statistics.median(found["enqueue_ms"]), **others
    )
    information = trtexec_exports.layer_information(trtexec_exports.parse_json(found["information"]) or [])
    return Readings(trtexec_exports.from_calls(found["calls"]), information, latency)


def _measure(case: Case, sweep: str | None, runs: int, seconds: float) -> Profile:
    axes = case.space.free_axes()
    if sweep in case.space.relations:
        raise InputError(
            f"The axis {sweep!r} is computed from other axes ({case.space.relations[sweep]}). Sweep one of those."
        )
    if sweep is not None and sweep not in axes:
        raise InputError(f"The model has no dynamic axis {sweep!r}. It has: {listing(axes) or 'none'}.")
    if obstacle := target_of(case, builds=False).cannot_run:
        trtexec = trtexec_command(case, extra=TIMING_EXPORTS, release=case.deployed)
        command = f"{trtexec}\n{command_notes(case, case.deployed)}".strip()
        raise TrtlabError(_elsewhere(f"{obstacle.reason}, so nothing can be timed here", command, case.model.name))
    target = require_target(case, builds=False)
    with session(case) as engine:
        progress.report(f"Building with {target.name}")
        expect_pass(engine.build())
        readings = _readings(engine, case.inputs, runs, seconds)

        def median_ms(point: Case) -> float:
            return float(statistics.median(engine.time(point.inputs, runs // 5 + 1, seconds / 3)["latency_ms"]))

        scaling = None if sweep is None else _scaling(case, sweep, median_ms)
        notes = _other_profiles(case, median_ms)
    result = _finish(readings, f"{case.model.name} ({case.precision})", case, target, scaling)
    return replace(result, findings=(*result.findings, *notes))


def _scaling(case: Case, axis: str, median_ms: Callable[[Case], float]) -> Scaling:
    """In the case's own profile; or, where the axis is fixed there, in the first in which it varies."""
    parts = case.each_profile()
    varying = (part for part in (parts[case.own_profile], *parts) if part.space.free_axes()[axis].varies)
    part = next(varying, parts[case.own_profile])
    times = {}
    for size in part.space.free_axes()[axis].spread(_SWEEP_POINTS):
        shapes = part.space.resized(part.shapes, {axis: size})
        if part.space.first.holds(shapes):
            progress.report(f"Timing at {axis} {size}")
            times[size] = median_ms(part.at(shapes))
    return Scaling(axis, tuple(times), tuple(times.values()))


def _other_profiles(case: Case, median_ms: Callable[[Case], float]) -> list[Finding]:
    if not case.space.has_several:
        return []
    lines = [f"The layers were timed in profile {case.own_profile + 1}."]
    for at in range(len(case.space.profiles)):
        progress.report(f"Timing profile {at + 1}")
        point = case.in_profile(at)
        sizes = listing(f"{axis} {size}" for axis, size in axis_sizes(point.model, point.shapes).items())
        lines.append(f"Profile {at + 1}, at {sizes}: {median_ms(point):.4g} ms.")
    return [rule("several-profiles").finding("observed", "\n".join(lines))]


def _measure_file(path: Path, case: Case | None, settings: Mapping[str, Any], runs: int, seconds: float) -> Profile:
    serialized = path.read_bytes()
    if not serialized.startswith(ENGINE_MAGICS):
        raise InputError(f"{path} is not a serialized TensorRT engine.")
    shapes: ShapesLike = settings.get("shapes")
    where: dict[str, Any] = {key: settings[key] for key in ("target", "plugins", "timeout") if key in settings}
    library = "rtx" if serialized.startswith(b"vtrt") else "tensorrt"
    holder = Case.of(Model(onnx.ModelProto(), path.name), Settings().updated({"target": library, **where}))
    if obstacle := target_of(holder, builds=False).cannot_run:
        command = f"trtexec --loadEngine={path.name} {' '.join(TIMING_EXPORTS)}"
        raise TrtlabError(
            _elsewhere(f"{obstacle.reason}, so nothing can be timed here", command, f"--engine {path.name}")
        )
    with session(holder) as engine:
        inputs = engine.load(serialized)
        stated, random = next(iter(parse_shapes(shapes, inputs)), {}), np.random.default_rng(0)
        feed = {}
        for name, described in inputs.items():
            shape = stated.get(name, described["shape"])
            # Zeros are valid as indices, whatever table they index.
            values = random.random(shape, np.float32) if described["float"] else np.zeros(shape, np.int64)
            if len(described.get("values", values.flat)) != values.size:
                raise InputError(f"TensorRT 8 does not tell which values {name} may have. Profile the ONNX model.")
            feed[name] = np.reshape(described["values"], shape) if "values" in described else np.asarray(values)
        readings = _readings(engine, feed, runs, seconds)
    target = target_of(holder, builds=False)
    return replace(_finish(readings, path.name, case, None), target=target, hardware=str(target))
