"""One worker process, seen from trtlab: start it, ask it things, and notice when it dies or hangs."""

import contextlib
import functools
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from trtlab._base import progress
from trtlab._runtime.worker import wire

#: The working folder is taken off the path first, since a user's own `onnx.py` or `json.py` may lie in it.
LAUNCH = "import sys;sys.path[:]=filter(None,sys.path);exec(eval(sys.stdin.buffer.readline()))"
_POLL_SECONDS = 0.05
_MAX_LOG_LINES = 20_000
#: A child is put in a group of its own, so that Ctrl-C reaches only us and we decide what becomes of it.
OWN_GROUP: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    OWN_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}


class LogLine(NamedTuple):
    #: "error" or "warning" from TensorRT's logger; "native" for what was printed past it.
    level: str
    text: str


@dataclass
class Transcript:
    """What a worker has said so far. It outlives a crash."""

    stage: str = "parse"
    log: list[LogLine] = field(default_factory=list)
    network: dict[str, Any] = field(default_factory=dict)

    def add(self, line: LogLine) -> None:
        if len(self.log) >= _MAX_LOG_LINES:
            del self.log[_MAX_LOG_LINES // 2]
        self.log.append(line)


class Refused(Exception):
    """The library answered with an error."""

    def __init__(self, message: str, details: dict[str, Any]) -> None:
        super().__init__(message)
        self.details = details


class Died(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(describe_exit(status))
        self.status = status


class TimedOut(Exception):
    pass


def describe_exit(status: int) -> str:
    windows = {0xC0000005: "an access violation", 0xC0000409: "an abort", 0xC00000FD: "a stack overflow"}
    if status in windows:
        return f"The process was ended by {windows[status]}."
    if status >= 0:
        return f"The process exited with status {status}."
    name = next((known.name for known in signal.Signals if known == -status), "an unknown signal")
    return f"The process was killed by {name} (signal {-status})."


def kill_group(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            if process.poll() is None:
                subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True, check=False)
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


@functools.cache
def _preamble() -> bytes:
    sources = {file.stem: file.read_text(encoding="utf-8") for file in (Path(__file__).parent / "worker").glob("*.py")}
    return f"{sources.pop('bootstrap')!a}\n{json.dumps(sources)}\n".encode()


@functools.cache
def _launcher() -> "queue.Queue[tuple[Callable[[], Any], Future[Any]]]":
    """Linux kills a worker when the *thread* that started it ends, so one that never ends starts them all."""
    jobs: queue.Queue[tuple[Callable[[], Any], Future[Any]]] = queue.Queue()

    def launch() -> None:
        while True:
            start, result = jobs.get()
            try:
                result.set_result(start())
            except OSError as error:
                result.set_exception(error)

    threading.Thread(target=launch, name="trtlab-launcher", daemon=True).start()
    return jobs


def library_variables() -> dict[str, str]:
    """The variables that can change what TensorRT or CUDA does. A process keeps those that it was started with."""
    return {
        name: value for name, value in os.environ.items() if name.startswith(("TRT_", "NVIDIA_", "CUDA_", "__LUNOWUD"))
    }


class Worker:
    def __init__(self, command: Sequence[str]) -> None:
        self.variables = library_variables()
        pipe = subprocess.PIPE
        started: Future[subprocess.Popen[bytes]] = Future()
        _launcher().put((lambda: subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, **OWN_GROUP), started))
        self._process = started.result()
        self._events: queue.Queue[dict[str, Any]] = queue.Queue()
        self._requests: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self._stopped = False
        self.used = self.has_builder = False
        #: The data files that a remote worker already has.
        self.sent: set[object] = set()
        self.facts: dict[str, Any] = {}
        pumps = ((self._talk, self._process.stdin), (self._read_output, self._process.stderr))
        self._greeted = threading.Event()
        for pump, stream in (*pumps, (self._read_replies, self._process.stdout)):
            threading.Thread(target=pump, args=(stream,), name="trtlab-pipe", daemon=True).start()

    @property
    def alive(self) -> bool:
        return not self._stopped and self._process.poll() is None

    def call(self, name: str, transcript: Transcript, deadline: float, /, **arguments: Any) -> Any:
        """Make one request. After anything but an answer, the worker is stopped."""
        self._requests.put({"call": name, "arguments": arguments})
        try:
            reply = self._await_reply(transcript, deadline)
        except BaseException:
            self.stop()
            raise
        if "failure" in reply:
            raise Refused(reply["failure"], reply["details"])
        return reply["result"]

    def _await_reply(self, transcript: Transcript, deadline: float) -> dict[str, Any]:
        """Wait for the reply and for the end of what the worker printed, and note all else in the transcript."""
        reply, output_ended = None, False
        closed_pipes: set[str] = set()
        while reply is None or not output_ended:
            event = self._next_event(deadline)
            if "closed" in event:
                closed_pipes.add(event["closed"])
                if len(closed_pipes) == 2:
                    raise Died(self._exit_status())
            elif "log" in event:
                transcript.add(LogLine(event["level"], event["log"]))
            elif "stage" in event:
                transcript.stage = event["stage"]
            elif "network" in event:
                transcript.network = event["network"]
            elif "output_ended" in event:
                output_ended = True
            else:
                reply = event
        return reply

    def _next_event(self, deadline: float) -> dict[str, Any]:
        """Wait for an event. It waits in short steps, so that a cancel, the deadline or a death is noticed."""
        while True:
            progress.check_cancelled()
            if time.monotonic() > deadline:
                raise TimedOut
            try:
                return self._events.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                # A child of the dead worker may still hold its pipes open.
                if self._process.poll() is not None:
                    kill_group(self._process)
                if self._stopped:
                    raise Died(self._exit_status()) from None

    def _exit_status(self) -> int:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(5)
        kill_group(self._process)
        return self._process.wait()

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._requests.put(None)
            kill_group(self._process)
            self._process.wait()

    def _talk(self, stream: IO[bytes]) -> None:
        # Writing has its own thread, so that a worker that has stopped reading cannot outlast the time limit.
        with contextlib.suppress(OSError), stream:
            stream.write(_preamble())
            stream.flush()
            # Until the greeting, the worker reads through a buffer that it then gives up.
            self._greeted.wait()
            while (request := self._requests.get()) is not None:
                wire.send(stream, request)
                del request

    def _read_replies(self, stream: IO[bytes]) -> None:
        with contextlib.suppress(EOFError, OSError), stream:
            for line in stream:
                if line == wire.GREETING[1:]:
                    self._greeted.set()
                    while True:
                        self._events.put(wire.receive(stream))
        self._greeted.set()
        self._events.put({"closed": "replies"})

    def _read_output(self, stream: IO[bytes]) -> None:
        with stream:
            for line in stream:
                text, ended, _ = line.decode(errors="replace").partition(wire.END_OF_OUTPUT)
                if text.strip():
                    self._events.put({"log": text.rstrip(), "level": "native"})
                if ended:
                    self._events.put({"output_ended": True})
        self._events.put({"closed": "output"})
