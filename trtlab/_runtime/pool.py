"""Warm workers, kept between trials."""

import atexit
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from trtlab._base import progress
from trtlab._base.errors import InputError, TrtlabError
from trtlab._runtime import remote
from trtlab._runtime.process import LAUNCH, Died, Refused, TimedOut, Transcript, Worker, library_variables
from trtlab._settings.target import Target

REFERENCE = Target("onnxruntime")
_START_SECONDS = 180
_Key = tuple[Target, tuple[str, ...]]
_idle: dict[_Key, list[Worker]] = defaultdict(list)
_warming: dict[_Key, int] = defaultdict(int)
_changed = threading.Condition()


class Unavailable(TrtlabError):
    """The target's library cannot be started."""

    def __init__(self, message: str, problem: str, facts: dict[str, Any]) -> None:
        super().__init__(message)
        self.problem = problem
        self.facts = facts


@contextmanager
def lease(target: Target, plugins: tuple[str, ...] = (), fresh: bool = False) -> Iterator[Worker]:
    """A worker for this block alone. Plugins cannot be unloaded, so each set of them has its own workers.

    A ``fresh`` one has never been leased before, and never will be again.
    """
    key = (target, plugins)
    worker = _take(key, fresh) or _start(target, plugins)
    worker.used = True
    try:
        yield worker
    finally:
        if fresh:
            worker.stop()
        elif worker.alive:
            with _changed:
                _idle[key].append(worker)


def _take(key: _Key, fresh: bool) -> Worker | None:
    """An idle worker, waiting for one if one is being started."""
    variables = library_variables()
    with _changed:
        while True:
            for outdated in (worker for worker in _idle[key] if worker.variables != variables):
                outdated.stop()
            _idle[key] = [worker for worker in _idle[key] if worker.alive]
            if suitable := [worker for worker in _idle[key] if not (fresh and worker.used)]:
                _idle[key].remove(suitable[-1])
                return suitable[-1]
            if not _warming[key]:
                return None
            _changed.wait(0.05)
            progress.check_cancelled()


def warm(target: Target, plugins: tuple[str, ...] = (), count: int = 1, builds: bool = True) -> None:
    """Start workers in the background until there are ``count``, so that they are ready when they are needed."""
    key = (target, plugins)

    def start() -> None:
        worker = None
        # The next lease starts its own, and so meets the same error where it can be reported.
        try:
            with suppress(TrtlabError):
                worker = _start(target, plugins)
                if builds and target != REFERENCE:
                    start_builder(worker, target, plugins)
        finally:
            with _changed:
                _idle[key][:0] = [worker] if worker else []
                _warming[key] -= 1
                _changed.notify_all()

    with _changed:
        while len(_idle[key]) + _warming[key] < count:
            _warming[key] += 1
            threading.Thread(target=start, name="trtlab-warm-up", daemon=True).start()


def _start(target: Target, plugins: tuple[str, ...]) -> Worker:
    python = target.interpreter
    try:
        worker = Worker(remote.ssh_command(target) if target.host else [python, "-c", LAUNCH])
    except OSError as error:
        raise Unavailable(
            f"{'ssh' if target.host else python} cannot be started: {error.strerror}", "no-python", {}
        ) from None
    arguments = {"library": target.library, "device": target.device, "plugins": plugins}
    worker.facts = _starting_call(worker, target, plugins, "start", arguments)
    return worker


def start_builder(worker: Worker, target: Target, plugins: tuple[str, ...]) -> None:
    """Full TensorRT takes up to 12 s to make its first builder. An engine from the cache needs none."""
    if not worker.has_builder:
        _starting_call(worker, target, plugins, "warm_up", {})
        worker.has_builder = True


def _starting_call(
    worker: Worker, target: Target, plugins: tuple[str, ...], call: str, arguments: dict[str, Any]
) -> Any:
    transcript, python = Transcript(), target.interpreter
    try:
        return worker.call(call, transcript, time.monotonic() + _START_SECONDS, **arguments)
    except Refused as refusal:
        worker.stop()
        problem = refusal.details.get("problem", "broken-library")
        if problem == "plugin":
            raise InputError(str(refusal)) from None
        said = "".join(f" ({line.text})" for line in transcript.log[:1])
        raise Unavailable(f"{refusal}{said}", problem, refusal.details.get("facts", worker.facts)) from None
    except (Died, TimedOut) as error:
        said = transcript.log[-1].text if transcript.log else str(error) or "It did not answer."
        if target.host and isinstance(error, Died) and error.status == remote.SSH_FAILED:
            raise Unavailable(f"No connection to {target.host}: {said}", "connection", {}) from None
        problem = "no-polygraphy" if "No module named 'numpy'" in said else "broken-library"
        loading = " with these plugins" if plugins else ""
        raise Unavailable(f"The worker under {python} did not start{loading}: {said}", problem, {}) from None


@atexit.register
def stop_workers() -> None:
    """Stop the idle workers, which frees their GPU memory."""
    with _changed:
        workers = [worker for group in _idle.values() for worker in group]
        _idle.clear()
    for worker in workers:
        worker.stop()
