"""wheel|git PYTHON, or conda VERSION: install the last commit afresh, and use it outside the checkout.

It runs `trtlab demo`, `trtlab lab` and the first notebook; then removes TensorRT, and runs what needs none.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent.resolve()
sys.path.insert(0, str(ROOT / "tests"))
from browser import jupyter  # noqa: E402


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, f"{command}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
    return done.stdout


def install(method, python, folder):
    source, environment = folder / "source", folder / "environment"
    run("git", "clone", ROOT, source)
    if method == "conda":
        file = source / "environment.yml"
        file.write_text(file.read_text().replace("python=3.12", f"python={python}"))
        tool = ["micromamba"] if shutil.which("micromamba") else ["conda", "env"]
        run(*tool, "create", "--yes", "--prefix", environment, "--file", file, cwd=source)
    else:
        run(python, "-m", "venv", environment)
    programs = environment / ("Scripts" if os.name == "nt" else "bin")
    pip = [programs / "python", "-m", "pip"]
    if method == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, source)
        run(*pip, "install", *folder.glob("trtlab-*.whl"))
    elif method == "git":
        run(*pip, "install", f"git+{source.as_uri()}")
    source.rename(folder / "gone")
    return programs


def use(programs, folder):
    os.chdir(folder)
    python, trtlab = programs / "python", programs / "trtlab"

    def example(name):
        return run(python, "-c", f"import trtlab; print(trtlab.example({name!r}))").strip()

    assert "fails to parse" in run(trtlab, "demo")
    assert "builds after 3 changes" in run(trtlab, "fix", example("detector"), "-o", "fixed.onnx")
    with jupyter(folder, python):
        notebook = next(folder.rglob("01-start-here.ipynb"))
    run(
        programs / "jupyter",
        "execute",
        notebook,
        env={**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
    )
    installed = run(python, "-m", "pip", "list", "--format=freeze").split()
    run(python, "-m", "pip", "uninstall", "--yes", *(name.split("==")[0] for name in installed if "tensorrt" in name))
    assert "No TensorRT" in run(trtlab, "doctor")
    assert "out-of-memory" in run(trtlab, "explain", "[E] Error Code 2: OutOfMemory (no further information)")
    assert "empty-tensor-reshape" in run(trtlab, "shapes", example("segmenter"), status=1)
    assert "norm/Pow" in run(trtlab, "compare", example("encoder"), "--precision", "fp16", status=1)
    assert "Conv" in run(trtlab, "profile", "--load", example("resnet18-fp16.profile.json"))
    return run(python, "--version").strip()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        away = Path(name, "away from it")
        away.mkdir()
        print(f"{sys.argv[1]}: works on {use(install(*sys.argv[1:], Path(name)), away)}")
        os.chdir(ROOT)
