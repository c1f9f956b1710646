"""Running a user's own command, so that it leaves nothing behind."""

import subprocess
import time
from collections.abc import Mapping

from trtlab._base import progress
from trtlab._runtime.process import OWN_GROUP, kill_group


def run_shell(line: str, environment: Mapping[str, str], timeout: float) -> int | None:
    """The exit status, or None if the time ran out."""
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(line, shell=True, env=environment, stdin=quiet, stdout=quiet, stderr=quiet, **OWN_GROUP)
    deadline = time.monotonic() + timeout
    try:
        while time.monotonic() < deadline:
            try:
                return process.wait(0.05)
            except subprocess.TimeoutExpired:
                progress.check_cancelled()
        return None
    finally:
        kill_group(process)
        process.wait()
