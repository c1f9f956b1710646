"""Timing a command, with the peak memory of its whole process tree."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tools")]
TRTLAB = [sys.executable, "-m", "trtlab"]
POLYGRAPHY = [str(Path(sys.executable).with_name("polygraphy"))]


@dataclass
class Run:
    seconds: float
    peak_mib: float
    status: int
    output: str


def measure(command, folder=None, limit=900, memory=True, **variables):
    """Each run has a cold cache of its own. Watching the memory takes a share of the cores, so it can be left out."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as output:
        environment = {**os.environ, "TRTLAB_HOME": home, "POLYGRAPHY_USE_TENSORRT_RTX": "1", **variables}
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(
            list(map(str, command)), cwd=folder or home, env=environment, stdout=output, stderr=subprocess.DEVNULL
        )
        if not memory:
            process.wait()
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in tree))
                if time.perf_counter() - started > limit:
                    for member in tree:
                        member.kill()
            time.sleep(0.03)
        seconds = time.perf_counter() - started
        output.seek(0)
        return Run(seconds, peak / 2**20, process.returncode, output.read())


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
