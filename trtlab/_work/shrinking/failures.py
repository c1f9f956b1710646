"""What a reduction must keep: a test that says whether a case still fails in the same way."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trtlab._base.errors import InputError
from trtlab._base.files import scratch_folder
from trtlab._base.wording import command_line
from trtlab._case.case import Case
from trtlab._formats.sidecar import inputs_path
from trtlab._knowledge.blame import match_complaint
from trtlab._knowledge.releases.matching import matches
from trtlab._runtime import pool
from trtlab._runtime.cache import case_key
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.outcome import Complaint, Outcome
from trtlab._runtime.shell import run_shell
from trtlab._runtime.trial import attempt

Verdict = Literal["same", "pass", "other"]
_CANNOT_RUN = (126, 127, 9009)


class Failure:
    #: The nodes that the error names, where the search starts.
    suspects: tuple[str, ...] = ()
    #: Whether trials may run side by side without changing each other's verdict.
    parallel = False
    #: Whether the verdict depends on the input data.
    runs = True
    #: Whether a trial takes milliseconds.
    quick = False
    #: The library that a trial builds an engine with, if trtlab itself makes such a build.
    builder: TargetInfo | None = None

    def judge(self, case: Case, fresh: bool = False) -> Verdict:
        raise NotImplementedError

    def key(self, case: Case) -> str | None:
        """Equal for cases that must get the same verdict. None where verdicts are not to be cached."""
        return None


@dataclass
class LibraryFailure(Failure):
    """An error, a crash or a hang of TensorRT, or its warning that the engine must fail."""

    target: TargetInfo
    complaint: Complaint
    stage: str

    def __post_init__(self) -> None:
        self.suspects = self.complaint.nodes
        self.runs = self.stage == "run"
        self.crashes = self.complaint.is_fatal
        self.builder = None if self.stage == "parse" else self.target
        self.quick = self.stage == "parse" and not self.crashes
        # Trials side by side would slow each other into a time-out, or exhaust the memory together.
        self.parallel = not match_complaint(self.complaint, self.target.library).rule.exhausts

    def found_in(self, outcome: Outcome) -> Complaint | None:
        candidates = [*outcome.complaints]
        # A cut can make a profile inconsistent by itself, so a warning counts only about the same node.
        candidates += (warning for warning in outcome.foretold if warning.nodes == self.complaint.nodes)
        return next((found for found in candidates if found.signature == self.complaint.signature), None)

    def judge(self, case: Case, fresh: bool = False) -> Verdict:
        if self.crashes:
            # Each failing trial costs a worker, and TensorRT 8.6 takes 12 s to start one.
            pool.warm(case.target, case.settings.plugins, count=min(4, (os.cpu_count() or 1) // 2))
        outcome = attempt(case, self.stage, fresh)
        clean = outcome.passed and (self.runs or not outcome.foretold)
        return "same" if self.found_in(outcome) else "pass" if clean else "other"

    def key(self, case: Case) -> str:
        return f"{self.complaint.signature} {case_key(case, self.target, self.runs)}"


@dataclass
class FunctionFailure(Failure):
    """The user's function, which takes a case and returns true while it fails."""

    function: Callable[[Case], object]

    def judge(self, case: Case, fresh: bool = False) -> Verdict:
        return "same" if self.function(case) else "pass"


@dataclass
class CommandFailure(Failure):
    """The user's shell command, which exits with anything but 0 while the model fails."""

    command: str

    def judge(self, case: Case, fresh: bool = False) -> Verdict:
        with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
            path = case.save(Path(folder) / "candidate.onnx")
            quoted = command_line([str(path)])
            line = self.command.replace("{}", quoted) if "{}" in self.command else f"{self.command} {quoted}"
            environment = {**os.environ, "TRTLAB_MODEL": str(path), "TRTLAB_INPUTS": str(inputs_path(path))}
            status = run_shell(line, environment, case.settings.timeout)
        if status in _CANNOT_RUN:
            raise InputError(f"The check command could not be started (exit status {status}): {self.command}")
        return "other" if status is None else "same" if status else "pass"


@dataclass
class PredictedFailure(Failure):
    """A form of node that the catalog says a release refuses or gets wrong. No library is asked."""

    fact: str
    runs = False
    quick = True

    def judge(self, case: Case, fresh: bool = False) -> Verdict:
        return "same" if any(form.fact.id == self.fact for form in matches(case.model)) else "pass"
