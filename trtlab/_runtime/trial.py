"""The one primitive: try a case on its target, and get an outcome."""

import re
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes

from trtlab._base import progress
from trtlab._base.errors import InputError, TrtlabError
from trtlab._case.case import Case
from trtlab._graph import weights
from trtlab._graph.model import Model
from trtlab._graph.weights import Array
from trtlab._runtime import capabilities, pool, remote
from trtlab._runtime.cache import can_be_kept, content_of, is_of_the_moment
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.file_store import StoredFile
from trtlab._runtime.outcome import (
    Complaint,
    Interrupted,
    Outcome,
    Status,
    logged_errors,
    logged_warnings,
    refusal_complaints,
)
from trtlab._runtime.process import Died, Refused, TimedOut, Transcript, Worker, describe_exit
from trtlab._runtime.timing_cache import TimingCache
from trtlab._runtime.worker.wire import Opaque
from trtlab._settings.flags import pinned_nodes, weak_flags

#: After these, every later CUDA call in the process fails too.
_CUDA_ERROR = re.compile(r"cuda ?(error|runtime|driver)|illegal (memory|address)|out of memory", re.IGNORECASE)
_built_in_this_block: ContextVar[set[str] | None] = ContextVar("built_in_this_block", default=None)


@contextmanager
def sharing_builds() -> Iterator[None]:
    """An engine that is built in this block serves the rest of it, even for a case that goes without the cache."""
    outer = _built_in_this_block.get()
    token = _built_in_this_block.set(set() if outer is None else outer)
    try:
        yield
    finally:
        _built_in_this_block.reset(token)


def attempt(case: Case, through: str = "run", fresh: bool = False) -> Outcome:
    """Take the case through "parse", "build" or "run", stopping at the first failure. It is always built anew."""
    with session(case, fresh, is_apart=True) as engine:
        built = engine.parse() if through == "parse" else engine.build()
        if through != "run" or not built.passed:
            return built
        return built.followed_by(engine.run(case.inputs))


def target_of(case: Case, builds: bool = True) -> TargetInfo:
    return capabilities.describe(case.target, case.settings.plugins, builds)


def require_target(case: Case, builds: bool = True) -> TargetInfo:
    info = target_of(case, builds)
    if problem := info.cannot_build or info.lacks(case.precision):
        raise TrtlabError(str(problem))
    return info


@contextmanager
def session(case: Case, fresh: bool = False, is_apart: bool = False) -> Iterator["Session"]:
    """One engine, for as many runs as are wanted. ``fresh`` gives it a new process, and nothing from the cache."""
    with pool.lease(case.target, case.settings.plugins, fresh) as worker:
        engine = Session(case.uncached() if fresh else case, worker, is_apart or fresh)
        try:
            yield engine
        finally:
            engine.release()


class EngineFailed(TrtlabError):
    """An investigation needs a working engine, and there is none."""


def tell_of_cached_error(case: Case) -> None:
    """For an investigation whose result has no place to say so."""
    progress.notify(f"The builder's error on {case.model.name} is from the cache. --no-cache builds it again.")


def expect_pass(outcome: Outcome, result: Any = None) -> Any:
    if not outcome.passed:
        raise EngineFailed(
            f"The {outcome.stage} stage failed (`trtlab diagnose` says more): {outcome.complaints[0].text}"
        )
    return result


class Session:
    def __init__(self, case: Case, worker: Worker, is_apart: bool) -> None:
        """A session that ``is_apart`` takes no engine from the cache, and keeps none."""
        self._case, self._is_apart = case, is_apart
        self._worker = worker
        self._handle: int | None = None
        self._size = 0
        target = self._target = TargetInfo(case.target, worker.facts)
        self._weak = target.types_weakly(case)
        if self._weak and case.settings.strongly_typed:
            raise InputError(f"{target.name} has no strong typing, which came with TensorRT 10.")

    @property
    def usable(self) -> bool:
        return self._handle is not None and self._worker.alive

    def beside(self, case: Case) -> "Session":
        """Another engine in the same process. It lasts until that process ends."""
        return Session(case.uncached(), self._worker, is_apart=True)

    def parse(self) -> Outcome:
        return self._build(self.model, None)

    def parsed_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape that the parser gives each tensor, as far as it gets. Empty if it crashes."""
        self._start_builder()
        shapes = self.ask("parsed_shapes", "parse", **self._source(self.model))[1] or {}
        return {name: tuple(shape) for name, shape in shapes.items()}

    def build(self, model: Model | None = None, unfused_debug: bool = False) -> Outcome:
        """``model`` stands in for the case's own, and must have its precision already.

        The build of the case's own model is taken from the cache and kept there.
        """
        case = self._case
        request = {
            "profiles": [{"shapes": dict(each.ranges), "values": dict(each.values)} for each in case.space.profiles],
            "options": case.settings.to_dict("build"),
            "precision_flags": weak_flags(case) if self._weak else [],
            "fp32_nodes": pinned_nodes(case) if self._weak else [],
            "unfused_debug": unfused_debug,
        }
        if model or self._is_apart or not can_be_kept(case):
            return self._build(model or self.model, request)
        stored = self._place_of(request)
        may_recall = not case.settings.no_cache or stored.key in (_built_in_this_block.get() or ())
        return (self._recalled(stored) if may_recall else None) or self._built_and_kept(stored, request)

    def _place_of(self, request: dict[str, Any]) -> StoredFile:
        case, library = self._case, [str(self._case.target), self._target.to_dict(), self._weak]
        return StoredFile(
            "engine", content_of(self.model), content_of(case.model), request, library, case.settings.timeout
        )

    def _recalled(self, stored: StoredFile) -> Outcome | None:
        if (found := stored.recall()) is None:
            return None
        self.release()
        serialized, record = found
        if serialized is not None:
            held, result = self.ask("hold", "build", serialized=serialized)
            if not held.passed:
                return held
            self._handle = result["handle"]
        return Outcome.from_record(record)

    def _built_and_kept(self, stored: StoredFile, request: dict[str, Any]) -> Outcome:
        stored.forget()
        built = self._build(self.model, request)
        said = "\n".join([built.log_text, *(complaint.text for complaint in built.complaints)])
        if built.passed:
            # A diagnosis goes on without the ranges that TensorRT had no use for, and it is the same engine.
            used = _without_unused_values(request, built.network["shape_inputs"])
            for place in [stored] if used == request else [stored, self._place_of(used)]:
                place.forget()
                place.keep(self._size, self._save, built.to_record())
                if (keys := _built_in_this_block.get()) is not None:
                    keys.add(place.key)
        elif (built.status, built.stage) == ("failed", "build") and not is_of_the_moment(said):
            stored.keep_failure(built.to_record())
        return built

    def _save(self, path: Path) -> None:
        if self._case.target.host:
            path.write_bytes(self.serialized())
        else:
            expect_pass(self.ask("save", "build", handle=self._handle, path=str(path))[0])

    @property
    def model(self) -> Model:
        """What the library is given: weak typing takes the precision from flags, strong typing from the graph."""
        return self._case.model if self._weak else self._case.typed_model

    def _build(self, model: Model, settings: dict[str, Any] | None) -> Outcome:
        self.release()
        self._start_builder()
        cache = None if settings is None else self._timing_cache()
        timings = cache.read() if cache else None
        outcome, result = self.ask("build", "parse", **self._source(model), settings=settings, timings=timings)
        self._handle, self._size = (result["handle"], result["size"]) if outcome.passed else (None, 0)
        if cache and outcome.passed and result["timings"]:
            cache.write(result["timings"])
        return outcome

    def _start_builder(self) -> None:
        target = self._case.target
        try:
            pool.start_builder(self._worker, target, self._case.settings.plugins)
        except pool.Unavailable as error:
            raise TrtlabError(
                str(capabilities.build_obstacle(target, str(error), error.problem, error.facts))
            ) from None

    def _timing_cache(self) -> TimingCache | None:
        """TensorRT-RTX times no layers while it builds, so it has no use for one."""
        case = self._case
        is_wanted = self._target.library == "tensorrt" and can_be_kept(case) and not case.settings.no_cache
        return TimingCache(case, self._target) if is_wanted else None

    def _source(self, model: Model) -> dict[str, Any]:
        root = self._send_weights(model) if self._case.target.host else str(weights.data_root())
        return {"model": model.serialized, "data_root": root, "strongly_typed": not self._weak}

    def _send_weights(self, model: Model) -> str:
        """With no shared disk, each file goes over once for each worker. Returns the folder that they are in there."""
        for file in (
            file for file in model.data_files if file.is_file() and remote.stamp(file) not in self._worker.sent
        ):
            location = file.relative_to(weights.data_root()).as_posix()
            with file.open("rb") as data:
                while chunk := data.read(remote.CHUNK_BYTES):
                    expect_pass(
                        self.ask("store", "parse", location=location, data=chunk, first=data.tell() == len(chunk))[0]
                    )
            self._worker.sent.add(remote.stamp(file))
        return f"{self._worker.facts['data_folder']}/"

    def run(self, feed: Mapping[str, Array], unfused_debug: bool = False, profile: int | None = None) -> Outcome:
        """``profile`` is the position of the one to run in. By default it is the one that suits the feed."""
        profile = self._profile_for(feed) if profile is None else profile
        outcome, result = self.ask(
            "run", "run", handle=self._handle, feed=dict(feed), profile=profile, unfused_debug=unfused_debug
        )
        return replace(outcome, outputs={name: _as_array(value) for name, value in (result or {}).items()})

    def _profile_for(self, feed: Mapping[str, Array]) -> int:
        case = self._case
        return case.space.profile_for({name: value.shape for name, value in feed.items()}, case.values_of(feed))

    def load(self, serialized: bytes) -> dict[str, Any]:
        loaded = expect_pass(*self.ask("load", "run", serialized=serialized))
        self._handle = loaded["handle"]
        return dict(loaded["inputs"])

    def serialized(self) -> bytes:
        return bytes(expect_pass(*self.ask("serialized", "build", handle=self._handle)))

    def count_layers(self) -> int | None:
        count: int | None = self.ask("count_layers", "run", handle=self._handle)[1]
        return count

    def time(
        self, feed: Mapping[str, Array], runs: int, seconds: float, warm_up: float = 0.5, layers: bool = False
    ) -> dict[str, Any]:
        limits = {"warm_up": warm_up, "runs": runs, "seconds": seconds, "layers": layers}
        outcome, times = self.ask(
            "time", "run", handle=self._handle, feed=dict(feed), profile=self._profile_for(feed), **limits
        )
        return dict(expect_pass(outcome, times))

    def release(self) -> None:
        if self.usable:
            self.ask("release", "run", handle=self._handle)
        self._handle = None

    def ask(self, call: str, stage: str, **arguments: Any) -> tuple[Outcome, Any]:
        transcript, started = Transcript(stage), time.monotonic()
        model, timeout = self._case.model, self._case.settings.timeout

        def outcome(status: Status, *complaints: Complaint) -> Outcome:
            log, seconds = tuple(transcript.log), time.monotonic() - started
            warnings = logged_warnings(log, model.graph) if any(line.level == "warning" for line in log) else ((), ())
            return Outcome(status, transcript.stage, complaints, log, {}, transcript.network, seconds, *warnings)

        try:
            result = self._worker.call(call, transcript, started + timeout, **arguments)
        except Refused as refusal:
            complaints = refusal_complaints(
                str(refusal), refusal.details, transcript.log, transcript.stage, model.graph
            )
            if self._worker.facts["gpu"] and any(_CUDA_ERROR.search(complaint.text) for complaint in complaints):
                self._worker.stop()
            return outcome("failed", *complaints), None
        except Died as death:
            said, target = logged_errors(transcript.log, native=True)[-5:], self._case.target
            status = remote.worker_status(target, death.status, " ".join(said[-1:])) if target.host else death.status
            return outcome(
                "crashed", Complaint.of_process("\n".join([describe_exit(status), *said]), transcript.stage, "crashed")
            ), None
        except TimedOut:
            text = f"The {transcript.stage} stage did not finish within the time limit of {timeout:g} s."
            return outcome("timeout", Complaint.of_process(text, transcript.stage, "timeout")), None
        except KeyboardInterrupt:
            raise Interrupted(outcome("interrupted")) from None
        return outcome("passed"), result


def _without_unused_values(request: dict[str, Any], shape_inputs: Collection[str]) -> dict[str, Any]:
    profiles = [
        {**each, "values": {name: span for name, span in each["values"].items() if name in shape_inputs}}
        for each in request["profiles"]
    ]
    return {**request, "profiles": profiles}


def _as_array(value: Array | Opaque) -> Array:
    array: Array = value.bits.view(getattr(ml_dtypes, value.dtype)) if isinstance(value, Opaque) else value
    return array
