import os
import sys

import pytest
from support import load_case
from test_report import repro

import trtlab

pytestmark = pytest.mark.gpu


def test_the_matrix_shows_wrong_numbers_beside_a_crash(rtx16, trt86):
    result = trtlab.matrix(load_case("gridsample-5d", optimization_level=0), [rtx16["target"], trt86["target"]])
    assert [(row["parse"], row["accuracy"]) for row in result.rows()] == [
        ("crashed", "not run"),
        ("passed", "failed"),
    ], result


@pytest.mark.parametrize(("name", "words"), [("unet-odd-size", "concatenation"), ("gridsample-5d", "relative error")])
@pytest.mark.parametrize("anonymize", [False, True])
def test_a_run_time_and_an_accuracy_failure_replay(name, words, anonymize, rtx16, tmp_path):
    trtlab.report(load_case(name, **rtx16), tmp_path / "bug.zip", anonymize=anonymize)
    assert trtlab.replay(tmp_path / "bug.zip").reproduced
    run = repro(tmp_path / "bug.zip", sys.executable)
    assert run.returncode == 1 and words in run.stdout, run.stdout[-1500:]


def test_the_script_keeps_the_same_layers_in_fp32(trt86, tmp_path):
    case = load_case("scatternd-add", precision="fp16", keep_fp32=["/model.4/MatMul"], **trt86)
    trtlab.report(case, tmp_path / "bug.zip", reduce=False)
    run = repro(tmp_path / "bug.zip", os.environ["TRT86_PYTHON"])
    assert run.returncode == 1 and "relative error" in run.stdout, run.stdout[-1500:]
