import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from make_data import encoder, resnet18

import trtlab

pytestmark = pytest.mark.gpu
MODELS = {"resnet18": resnet18, "encoder": lambda: encoder(loud_layer=None, width=256)}


def check(result):
    assert result.attributed > 0.9, result
    assert 0 < result.latency.median_ms <= result.latency.p90_ms <= result.latency.p99_ms
    assert result.latency.upload_ms > 0 and result.latency.throughput > 0
    assert any(layer.flops and layer.bytes for layer in result.layers)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_profiled(name, gpu, tmp_path):
    result = trtlab.profile(trtlab.load(MODELS[name](), precision="fp16", **gpu), sweep="batch")
    check(result)
    assert result.scaling.sizes == (1, 2, 3, 4)
    assert trtlab.profile(load=result.save(tmp_path / "profile.json")).layers == result.layers


def test_a_model_is_profiled_by_8_6(trt86):
    check(trtlab.profile(trtlab.load(resnet18(), shapes="images:1x3x224x224", precision="fp16", **trt86)))


def test_an_engine_file_is_profiled(rtx16, tmp_path):
    onnx.save(resnet18(), tmp_path / "model.onnx")
    script = Path(__file__).parents[2] / "benchmarks" / "bare_latency.py"
    bare = json.loads(
        subprocess.check_output(
            [sys.executable, script, tmp_path / "model.onnx", tmp_path / "model.plan", "images:2x3x224x224"]
        )
    )
    result = trtlab.profile(tmp_path / "model.onnx", engine=tmp_path / "model.plan")
    check(result)
    assert len(result.layers) <= bare["layers"]
