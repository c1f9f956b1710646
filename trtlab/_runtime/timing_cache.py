"""TensorRT's timing cache, which spares a build the timing of layers that an earlier build has timed already."""

import threading

from trtlab._case.case import Case
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.file_store import StoredFile

#: It is sent to the worker for every build, so one that has grown past this is begun anew.
_MAX_BYTES = 64 << 20
#: Trials run side by side, and one that read in the middle of another's write would find no timings.
_lock = threading.Lock()


class TimingCache:
    """All models share one. Timings taken with a low optimization level or a small workspace suit no other build."""

    def __init__(self, case: Case, target: TargetInfo) -> None:
        self._stored = StoredFile("timings", str(case.target), target.to_dict(), case.settings.to_dict("build"))

    def read(self) -> bytes:
        with _lock:
            content, _ = self._stored.recall() or (None, {})
        return content or b""

    def write(self, content: bytes) -> None:
        with _lock:
            if len(content) > _MAX_BYTES:
                self._stored.forget()
            else:
                self._stored.keep_bytes(content, {})
