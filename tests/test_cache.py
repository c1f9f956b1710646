"""The cache and the user's files, under a second process, a kill and a full disk."""

import subprocess
import sys

import pytest

import trtlab
from trtlab._runtime import cache

WRITER = """import sys
from trtlab._runtime.cache import TrialCache
cache = TrialCache()
for n in range(int(sys.argv[2])):
    cache.put(f"{sys.argv[1]} {n}", str(n) * 5000)
    if n == 50:
        print(flush=True)
"""


def writer(name, count):
    return subprocess.Popen([sys.executable, "-c", WRITER, name, str(count)], stdout=subprocess.PIPE)


def test_two_processes_write_at_once():
    cache.TrialCache().close()
    assert [process.wait() for process in [writer("a", 200), writer("b", 200)]] == [0, 0]
    trials = cache.TrialCache()
    assert all(trials.get(f"{name} {n}") == str(n) * 5000 for name in "ab" for n in range(200))


def test_a_kill_in_mid_write_leaves_only_whole_entries():
    with writer("a", 10**9) as process:
        process.stdout.readline()
        process.kill()
    trials = cache.TrialCache()
    assert all(trials.get(f"a {n}") in (str(n) * 5000, *[None] * (n > 50)) for n in range(2000))
    trials.put("next", "pass")
    assert trials.get("next") == "pass"


def test_the_oldest_entries_go_at_the_cap(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 200_000)
    trials = cache.TrialCache()
    for n in range(500):
        trials.put(str(n), "x" * 4000)
    assert (trials.get("0"), trials.get("499")) == (None, "x" * 4000)
    assert cache.cache_file().stat().st_size < 230_000


def test_a_disk_that_takes_no_more_loses_nothing(tmp_path):
    resource = pytest.importorskip("resource")
    trials = cache.TrialCache()
    trials.put("before", "pass")
    trials.close()
    (tmp_path / "out.onnx").write_bytes(b"yesterday's result")
    command = [sys.executable, "-B", "-m", "trtlab", "reduce", trtlab.example("detector"), "-o", tmp_path / "out.onnx"]
    # A write past this limit fails as one on a full disk does.
    run = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
    )
    assert run.returncode == 1 and "could not be written" in run.stderr and "Traceback" not in run.stderr
    assert (tmp_path / "out.onnx").read_bytes() == b"yesterday's result"
    assert {file.name for file in tmp_path.iterdir()} == {"out.onnx", "trtlab-home"}
    assert cache.TrialCache().get("before") == "pass"
