import os
import re

import numpy as np
import onnxruntime
import pytest
from make_data import vocoder
from support import by_rule, piper_feed, real_model
from test_fix import run_files

import trtlab

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("no_gpu")]


def nodes_of(case, *ops):
    return {name for name, node in case.model.graph.by_name.items() if node.op_type in ops}


def test_minilm_builds():
    assert trtlab.diagnose(real_model("minilm")).ok


def test_quantized_minilm_lists_every_blocker():
    result = trtlab.diagnose(real_model("minilm-quantized"))
    assert {error.rule: set(error.nodes) for error in result.errors} == {
        "nonzero-zero-point": nodes_of(result.case, "DequantizeLinear"),
        "dynamic-quantization": nodes_of(result.case, "DynamicQuantizeLinear", "MatMulInteger"),
    }
    assert len(by_rule(result)["dynamic-quantization"].nodes) == 60


def test_piper_lists_its_nonzero_nodes_and_the_fault_behind_them():
    result = trtlab.diagnose(real_model("piper"))
    assert [error.rule for error in result.errors] == ["rtx-lacks-nonzero", "float-input-as-shape"]
    assert set(result.errors[0].nodes) == nodes_of(result.case, "NonZero")
    assert len(result.errors[0].nodes) == 21
    assert "/Range" in result.errors[1].nodes


@pytest.mark.parametrize(("finding", "most"), [(None, 2), ("float-input-as-shape", 16)])
def test_piper_reduces(finding, most):
    result = trtlab.reduce(real_model("piper"), finding=finding)
    assert len(result.nodes) <= most and result.verified


@pytest.mark.parametrize("blocks", [50, 500])
def test_the_bias_fault_is_found_in_a_large_network(blocks):
    result = trtlab.reduce(vocoder(blocks, faulty_block=blocks * 3 // 5))
    assert [name.rpartition("/")[2] for name in result.nodes] == ["Conv", "Shape", "ConstantOfShape", "Add"]


def test_minilm_is_right_in_fp16():
    assert trtlab.compare(trtlab.load(real_model("minilm"), precision="fp16")).ok


def test_the_t5_encoder_overflows_in_a_layer_norm_and_is_repaired():
    if "T5_ENCODER" not in os.environ:
        pytest.skip("Set T5_ENCODER to the file that tools/export_t5.py writes; that needs PyTorch.")
    case = trtlab.load(os.environ["T5_ENCODER"], precision="fp16")
    assert re.fullmatch(r"/encoder/block\.1/.*layer_norm/Pow", trtlab.compare(case).culprit)
    tuning = trtlab.tune_precision(case)
    assert tuning.variants[-1].cosine >= 0.999
    assert len(tuning.kept_fp32) < 0.15 * case.model.node_count


def test_pipers_path_to_range_is_shown_and_minilm_has_no_shape_fault():
    paths = trtlab.sweep_shapes(real_model("piper")).paths
    assert any(path.source == "scales" and path.nodes[-1] == "/Range" for path in paths)
    assert any("Exp" in path.ops and path.nodes[-1] == "/Range" for path in paths)
    assert trtlab.sweep_shapes(real_model("minilm")).ok


def test_pipers_anonymized_report_is_small_and_holds_nothing_of_it(tmp_path):
    from test_report import leaks

    case = trtlab.load(real_model("piper"))
    assert trtlab.report(case, tmp_path / "bug.zip", anonymize=True).path.stat().st_size < 200_000
    assert leaks(case, tmp_path / "bug.zip") == []


def test_quantized_minilm_builds_with_its_error_shown():
    result = trtlab.fix(real_model("minilm-quantized"), allow="dequantize")
    assert result.ok and [change.rewrite for change in result.applied] == ["fold-dequantize", "dequantize"]
    assert f"{result.applied[1].match.relative_error:.2g}" in str(result)


def test_piper_becomes_two_engines_that_match_it(tmp_path):
    result = trtlab.fix(real_model("piper"), tmp_path / "piper.onnx", allow="split")
    assert result.ok and [change.rewrite for change in result.applied] == ["dense-masks", "split", "drop-added-zeros"]
    original = onnxruntime.InferenceSession(real_model("piper"))
    for length in (5, 23, 64):
        feed = piper_feed(length)
        want, got = original.run(None, feed)[0], run_files(result, feed)["output"]
        assert got.shape == want.shape and np.linalg.norm(got - want) < 1e-4 * np.linalg.norm(want)
