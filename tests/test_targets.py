import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from support import CASES, text_model
from test_worker import HANG, PLUGIN, SEGFAULT, troubled

import trtlab
from trtlab._runtime import pool
from trtlab._runtime.trial import attempt

SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH')}{os.pathsep}/usr/sbin")


def test_the_matrix_names_the_first_release_that_differs(cli, older_python, no_gpu, tmp_path):
    home = Path(os.environ["TRTLAB_HOME"], "config")
    home.mkdir(parents=True)
    (home / "targets.toml").write_text(f"Older = 'rtx@{older_python}'\r\n", encoding="utf-16")
    run = cli("diagnose", CASES / "qdq-uint8" / "model.onnx", "--target", "rtx", "--target", "older", "--json")
    assert [(row["target"][:18], row["build"]) for row in run.json["matrix"]] == [
        ("TensorRT-RTX 1.6.1", "failed"),
        ("TensorRT-RTX 1.7.1", "passed"),
    ]
    assert run.json["first_difference"]["version"].startswith("1.7.1")
    assert "older" in trtlab.Workbench(trtlab.example("classifier")).controls.target.buttons


def test_precisions_make_rows_too(no_gpu):
    result = trtlab.matrix(trtlab.example("classifier"), precisions=["fp32", "fp16"])
    assert (list(result.to_frame()["precision"]), result.ok, "No release" in str(result)) == (
        ["fp32", "fp16"],
        True,
        True,
    )


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """A real sshd on loopback, with keys of its own."""
    if not SSHD:
        pytest.skip("There is no sshd.")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    settings = [
        "ListenAddress=127.0.0.1",
        f"AuthorizedKeysFile={tmp_path}/user.pub",
        "StrictModes=no",
        "PidFile=none",
        "UsePAM=yes",
        "PasswordAuthentication=no",
    ]
    server = psutil.Popen(
        [SSHD, "-D", "-f", os.devnull, "-p", str(port), "-h", tmp_path / "host", *(f"-o{s}" for s in settings)]
    )
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    monkeypatch.setenv(
        "TRTLAB_SSH",
        shlex.join(["ssh", "-F", os.devnull, "-i", f"{tmp_path}/user", f"-oUserKnownHostsFile={tmp_path}/known"]),
    )
    for _ in range(100):
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                break
        time.sleep(0.05)
    yield f"rtx@ssh://127.0.0.1:{port}{sys.executable}", server
    pool.stop_workers()
    server.kill()


def test_a_remote_target_gets_its_weights_over_the_connection(remote):
    model = text_model("g (float[1,2000] x) => (float[1,1000] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((2000, 1000), np.float32), "w"))
    result = trtlab.diagnose(trtlab.load(model, target=remote[0]))
    assert result.stages[2].status == "passed", result
    assert [file.stat().st_size for file in Path(result.target.facts["data_folder"]).rglob("*") if file.is_file()] == [
        8_000_000
    ]


def test_a_remote_crash_is_a_crash_and_a_lost_connection_is_not(remote):
    target, server = remote
    assert "SIGSEGV" in attempt(trtlab.load(troubled(SEGFAULT), target=target, plugins=PLUGIN)).complaints[0].text
    case = trtlab.load(troubled(HANG), target=target, plugins=PLUGIN, timeout=60)
    assert attempt(case.with_model(trtlab.load(troubled()).model), "parse").status == "failed"
    threading.Timer(
        1.5, lambda: [child.kill() for child in server.children(recursive=True) if "sshd" in child.name()]
    ).start()
    result = trtlab.diagnose(case)
    assert (result.stage, [error.rule for error in result.errors]) == (None, ["connection-lost"])


def test_a_host_that_reads_as_an_option_is_refused():
    with pytest.raises(trtlab.InputError, match="malformed"):
        trtlab.doctor("ssh://-oProxyCommand=x/python")
