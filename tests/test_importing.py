import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trtlab

CONFIG = """[property]
gpu-id=0
onnx-file=my model.onnx
#network-mode=1
batch-size=4
network-mode=2
infer-dims=3;64;96

[class-attrs-all]
topk=100
"""
YAML = "property:\n  onnx-file: my model.onnx\n  batch-size: 4\n  network-mode: 2\n  infer-dims: 3;64;96\n"


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("c.txt", CONFIG, "utf-8"),
        ("c.txt", CONFIG.replace("=", " = ").replace("\n", "\r\n"), "utf-16"),
        ("c.yml", YAML, "utf-8-sig"),
    ],
)
def test_a_deepstream_config_is_a_case(name, text, encoding, tmp_path):
    model = trtlab.load(trtlab.example("pose")).to_onnx()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    (tmp_path / "my model.onnx").write_bytes(model.SerializeToString())
    (tmp_path / name).write_bytes(text.encode(encoding))
    case = trtlab.load(tmp_path / name)
    assert (case.precision, case.profile) == ("fp16", {"images": ((1, 3, 64, 96), (4, 3, 64, 96), (4, 3, 64, 96))})


@pytest.mark.parametrize(
    "line",
    [
        "trtexec --onnx='my model.onnx' --fp16 --shapes=images:2x3x32x32 --memPoolSize=workspace:512 --verbose.",
        "&&&& FAILED TensorRT.trtexec [TensorRT v8602] # /usr/src/tensorrt/bin/trtexec --onnx=\u201cmy model.onnx\u201d \\\r\n \u2013fp16 --optShapes='images':2x3x32x32 --workspace=512",
    ],
)
def test_a_trtexec_command_is_a_case(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(trtlab.example("classifier"), "my model.onnx")
    case = trtlab.load(line)
    assert (case.precision, case.shapes["images"][0], case.options.workspace_bytes, case.options.tf32) == (
        "fp16",
        2,
        512 << 20,
        True,
    )


def test_a_case_comes_back_from_its_own_trtexec_command(cli):
    case = trtlab.load(
        trtlab.example("encoder"),
        precision="fp16",
        keep_fp32=["/layer.1/norm/Pow"],
        workspace="1G",
        optimization_level=1,
    )
    again = trtlab.load(case.to_trtexec())
    assert (again.to_dict(), again.options, again.keep_fp32) == (case.to_dict(), case.options, case.keep_fp32)
    assert cli("show", case.to_trtexec(), "--json").json["trtexec"] == case.to_trtexec()


def test_polygraphy_takes_the_command(tmp_path):
    words = shlex.split(
        trtlab.load(trtlab.example("encoder"), precision="fp16", workspace="1G", optimization_level=1).to_polygraphy()
    )
    subprocess.run(
        [Path(sys.executable).with_name("polygraphy"), *words[1:], "--gen-script", tmp_path / "run.py"], check=True
    )
    assert "max=[4, 64]" in (tmp_path / "run.py").read_text()


@pytest.mark.parametrize(
    ("text", "words"),
    [("[property]\nbatch-size=1", "no onnx-file"), ("[property]\nonnx-file=m.onnx\nbatch-size=many", "whole number")],
)
def test_a_bad_config_says_why(text, words, tmp_path):
    (tmp_path / "c.txt").write_text(text)
    with pytest.raises(trtlab.InputError, match=words):
        trtlab.load(tmp_path / "c.txt")
