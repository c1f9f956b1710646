"""Warm workers, kept between trials."""

import atexit
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from trtlab._base import progress
from trtlab._base.errors import InputError, TrtlabError
from trtlab._case.target import Target
from trtlab._runtime.process import LAUNCH, Died, Refused, TimedOut, Transcript, Worker

REFERENCE = Target("onnxruntime")
_START_SECONDS = 180
_Key = tuple[Target, tuple[str, ...]]
_idle: dict[_Key, list[Worker]] = defaultdict(list)
_warming: dict[_Key, threading.Thread] = {}
_lock = threading.Lock()


class Unavailable(TrtlabError):
    """The target's library cannot be started."""

    def __init__(self, message: str, problem: str, facts: dict[str, Any]) -> None:
        super().__init__(message)
        self.problem = problem
        self.facts = facts


@contextmanager
def lease(target: Target, plugins: tuple[str, ...] = (), fresh: bool = False) -> Iterator[Worker]:
    """A worker for this block alone. Plugins cannot be unloaded, so each set of them has its own workers."""
    key = (target, plugins)
    while (starting := _warming.get(key)) and starting.is_alive():
        progress.check_cancelled()
        starting.join(0.05)
    with _lock:
        _warming.pop(key, None)
        _idle[key] = [worker for worker in _idle[key] if worker.alive]
        idle = _idle[key].pop() if _idle[key] and not fresh else None
    worker = idle or _start(target, plugins)
    try:
        yield worker
    finally:
        if fresh:
            worker.stop()
        elif worker.alive:
            with _lock:
                _idle[key].append(worker)


def warm(target: Target, plugins: tuple[str, ...] = ()) -> None:
    """Start a worker in the background, so that it is ready by the time the model has been read."""
    key = (target, plugins)

    def start() -> None:
        # The next lease starts its own, and so meets the same error where it can be reported.
        with suppress(TrtlabError):
            worker = _start(target, plugins)
            with _lock:
                _idle[key].append(worker)

    with _lock:
        if not _idle[key] and key not in _warming:
            _warming[key] = threading.Thread(target=start, name="trtlab-warm-up", daemon=True)
            _warming[key].start()


def _start(target: Target, plugins: tuple[str, ...]) -> Worker:
    python = target.python or sys.executable
    transcript = Transcript()
    try:
        worker = Worker([python, "-c", LAUNCH])
    except OSError as error:
        raise Unavailable(f"{python} cannot be started: {error.strerror}", "no-python", {}) from None
    deadline = time.monotonic() + _START_SECONDS
    try:
        worker.facts = worker.call(
            "start", transcript, deadline, library=target.library, device=target.device, plugins=plugins
        )
        if target != REFERENCE:
            worker.call("warm_up", transcript, deadline)
    except Refused as refusal:
        worker.stop()
        problem = refusal.details.get("problem", "broken-library")
        if problem == "plugin":
            raise InputError(str(refusal)) from None
        said = "".join(f" ({line.text})" for line in transcript.log[:1])
        raise Unavailable(f"{refusal}{said}", problem, refusal.details.get("facts", worker.facts)) from None
    except (Died, TimedOut) as error:
        said = transcript.log[-1].text if transcript.log else str(error) or "It did not answer."
        problem = "no-polygraphy" if "No module named 'numpy'" in said else "broken-library"
        loading = " with these plugins" if plugins else ""
        raise Unavailable(f"The worker under {python} did not start{loading}: {said}", problem, {}) from None
    return worker


@atexit.register
def stop_workers() -> None:
    """Stop the idle workers, which frees their GPU memory."""
    with _lock:
        workers = [worker for group in _idle.values() for worker in group]
        _idle.clear()
    for worker in workers:
        worker.stop()
