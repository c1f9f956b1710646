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
