import pytest
from support import blamed, load_case

import trtlab

pytestmark = pytest.mark.gpu


def test_a_run_time_failure_reduces(gpu, tmp_path):
    result = trtlab.reduce(load_case("reshape-batch-at-max", **gpu), tmp_path / "small.onnx")
    assert (result.nodes, result.triggers) == (("/model.5/Reshape",), ("only above `batch` 1",)), result
    assert trtlab.diagnose(tmp_path / "small.onnx").stage == "run"


def test_the_segfault_of_8_6_reduces(trt86, tmp_path):
    result = trtlab.reduce(load_case("gridsample-5d", **trt86), tmp_path / "small.onnx")
    assert (result.nodes, result.verified, result.findings[0].rule) == (("/model.3/GridSample",), True, "crash"), result
    assert trtlab.load(tmp_path / "small.onnx").target == result.case.target


def test_a_wrong_result_reduces(rtx16):
    result = trtlab.reduce(load_case("gridsample-5d", **rtx16))
    assert result.verified and len(result.nodes) <= 3 and "/model.3/GridSample" in result.nodes, result


def test_diagnose_names_the_node_behind_a_crash(rtx16):
    assert blamed(trtlab.diagnose(load_case("roialign-without-driver", **rtx16))) == {"/model.3/RoiAlign"}
