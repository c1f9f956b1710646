"""``trtlab.build``: write the engine, and a script that runs it."""

import contextlib
import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from trtlab._base import progress
from trtlab._base.errors import InputError
from trtlab._base.files import PathLike, expanded
from trtlab._base.writing import checked_output, writing
from trtlab._case.case import Case
from trtlab._case.loading import CaseLike, as_case
from trtlab._case.saving import parts_of
from trtlab._formats.stored import npz_bytes
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.findings import Finding, Result, merged
from trtlab._runtime import pool
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.reference import ReferenceFailed
from trtlab._runtime.trial import expect_pass, require_target, session, sharing_builds
from trtlab._work.build.chaining import Chain
from trtlab._work.build.files import BuildFiles
from trtlab._work.build.script import script_text, unusable_types, write_script
from trtlab._work.compare.backends import Reference
from trtlab._work.diagnose.diagnose import diagnose
from trtlab._work.fix.agreement import Values
from trtlab._work.fix.on_gpu import EngineCheck, check_engine, joined
from trtlab._work.fix.repair import Repair


@dataclass(frozen=True, repr=False, eq=False)
class Build(Result):
    """The result of ``trtlab.build``: the engine's file, or why there is none.

    Attributes:
        target: The library that built it.
        findings: The diagnosis's. With an error, nothing was written.
        cases: The models, in the order in which their engines run.
        engines: The files that were written, one for each model.
        script: The Python file that runs them without trtlab. None if nothing was written.
        inputs: An ``.npz`` file of example inputs for that script. None if nothing was written.
        check: How the engines compared with ONNX Runtime, as ``relative_error`` and ``runs``; and for a split,
            ``chained_error``. None if none was run.
        cached: Whether a verdict or an engine is from an earlier command on the same case.
    """

    cases: tuple[Case, ...]
    engines: tuple[Path, ...] = ()
    script: Path | None = None
    inputs: Path | None = None
    check: EngineCheck | None = None
    cached: bool = False

    @property
    def good_for(self) -> str:
        """The library and the GPU with which the engines can be loaded."""
        assert self.target
        facts = self.target.facts
        if self.target.library == "tensorrt_rtx":  # It compiles the kernels when the engine is loaded.
            return f"{self.target.name}, on the GPUs that it supports"
        gpu = f"{facts.get('gpu')} (compute capability {facts.get('compute_capability')})"
        return f"{self.target.name} on {facts.get('system')}, with {gpu}"

    def _equivalents(self) -> dict[str, str]:
        return self._tools_for(self.cases[0]).building() if len(self.cases) == 1 else {}

    def details(self) -> dict[str, Any]:
        """The keys that ``to_dict()`` has besides the schema, the target and the findings."""
        return {
            "engines": [str(path) for path in self.engines],
            "script": self.script and str(self.script),
            "inputs": self.inputs and str(self.inputs),
            "cached": self.cached,
            "good_for": self.good_for if self.engines else None,
            "on_gpu": self.check
            and {key: getattr(self.check, key) for key in ("relative_error", "runs", "chained_error")},
        }


def build(case: CaseLike | Repair | Sequence[CaseLike], output: PathLike) -> Build:
    """Build the engine with all its profiles, check it where it can run, and write it with a script that runs it.

    Args:
        case: A case or a model. Or the parts of a split: the ``Repair``, a list, or the name that ``fix`` was given.
        output: The engine's file. For several parts, OUT.engine becomes OUT.1.engine, OUT.2.engine and so on.

    Returns:
        A ``Build``. If the model fails, it holds the diagnosis, and no file is written.
    """
    given = _cases(case)
    sources = {file for each in given for file in each.files}
    if not isinstance(output, str | os.PathLike):
        raise InputError('Name the file to write, as in build(case, "model.engine").')
    path = checked_output(output, sources)
    engines, script, inputs = files = BuildFiles.named(path, len(given))
    for file in (*engines, script, inputs):
        checked_output(file, sources)
    with progress.shown(), sharing_builds():
        target = require_target(given[0], builds=False)
        if not target.cannot_run:
            pool.warm(pool.REFERENCE)
        # Whatever release the user deploys on, this library is the one that must take the model.
        diagnoses = [diagnose(each.with_options(release=None)) for each in given]
        cases = tuple(diagnosis.case for diagnosis in diagnoses)
        fails = any(each.errors for each in diagnoses)
        elsewhere = () if fails else (found for each in given for found in _other_release(each, target))
        findings = merged(
            [*(found for each in diagnoses for found in each.findings), *elsewhere, *unusable_types(cases)]
        )
        chain = Chain(cases, _first_inputs(cases)) if len(cases) > 1 and not target.cannot_run and not fails else None
        built = [] if fails else [_built(each, target, chain) for each in cases]
    cached = any(each.cached or each.cached_build for each in diagnoses)
    cached &= not built or any(each.is_cached for each in built)
    check = replace(joined([each.check for each in built]), chained_error=chain.error if chain else None)
    if check.problem:
        findings = merged([rule("engine-fails-its-check").finding("observed", check.problem), *findings])
    with writing(sources) as writer:
        writer.name_stale(path, script, *path.parent.glob(f"{glob.escape(path.stem)}.[0-9]{path.suffix}"))
        if not built or check.problem:
            return Build(target, findings, cases, cached=cached)
        for file, each in zip(engines, built, strict=True):
            writer.write(file, each.serialized)
        host_code = case.host_code if isinstance(case, Repair) else ""
        write_script(writer, script, script_text(cases, files, target.library, host_code))
        writer.write(inputs, npz_bytes(_first_inputs(cases)))
    return Build(target, findings, cases, tuple(engines), script, inputs, check if check.runs else None, cached)


def model_files(path: PathLike) -> list[PathLike]:
    """A model's own file, or the parts that a split wrote in its place."""
    file = expanded(path)
    parts: list[PathLike] = [*parts_of(file)] if os.path.isdir(file.parent) and not os.path.exists(file) else []
    return parts or [path]


def _cases(source: CaseLike | Repair | Sequence[CaseLike]) -> list[Case]:
    if isinstance(source, Repair):
        return list(source.cases)
    if isinstance(source, str | os.PathLike):
        return [as_case(file) for file in model_files(source)]
    if not isinstance(source, list | tuple):
        return [as_case(source)]  # type: ignore[arg-type]
    if not source:
        raise InputError("There is no model to build.")
    return [as_case(each) for each in source]


def _other_release(case: Case, target: TargetInfo) -> Iterator[Finding]:
    if case.deployed not in (None, target.release):
        yield rule("engine-for-another-release").finding("predicted", library=str(case.deployed))
        # They do not stop this library from building, but the user will meet them next.
        predicted = (error for error in diagnose(case).errors if error.evidence == "predicted")
        yield from (error.changed(severity="warning") for error in predicted)


class _BuiltEngine(NamedTuple):
    serialized: bytes
    check: EngineCheck
    is_cached: bool


def _built(case: Case, target: TargetInfo, chain: Chain | None) -> _BuiltEngine:
    """The engine, and how that very engine did. It is the diagnosed one, unless the cache had no room for that."""
    progress.report(f"Building {case.model.name}")
    with session(case) as engine:
        expect_pass(outcome := engine.build())
        check = EngineCheck() if target.cannot_run else check_engine(case, engine, list(_flows(case)), target)
        if chain and not check.problem and (problem := chain.add(case, engine)):
            check = EngineCheck(problem=problem)
        return _BuiltEngine(b"" if check.problem else engine.serialized(), check, outcome.is_cached)


def _flows(case: Case) -> Iterator[Values]:
    """For each profile, inputs and ONNX Runtime's outputs."""
    for feed in (case.in_profile(at).inputs for at in range(len(case.space.profiles))):
        with contextlib.suppress(ReferenceFailed):
            yield {**feed, **Reference(case, [feed]).values(list(case.model.graph.outputs))}


def _first_inputs(cases: Sequence[Case]) -> Values:
    """The inputs that no earlier part gives."""
    made = {name for case in cases[:-1] for name in case.model.graph.outputs}
    return {name: value for case in reversed(cases) for name, value in case.inputs.items() if name not in made}
