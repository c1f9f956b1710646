import subprocess
import sys

import trtlab


def test_the_public_names():
    assert " ".join(trtlab.__all__) == (
        "Batch Case Comparison Diagnosis Explanation Extraction Finding InputError Matrix Profile Reduction Repair Replay Report ShapeReport TrtlabError Tuning "
        "Workbench check_answer compare diagnose diagnose_many doctor example explain extract fix load matrix profile reduce replay report sweep_shapes tune_precision"
    )
    assert all(getattr(trtlab, name).__name__ == name for name in trtlab.__all__)


def test_importing_loads_nothing_heavy():
    script = "import sys, trtlab; print(*{'numpy', 'onnx', 'matplotlib', 'ipywidgets'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
