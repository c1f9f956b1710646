"""``build`` with no GPU. The engines and their scripts are run in tests/gpu."""

import ast
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from support import DECODE, PREFILL, blamed, by_rule, decoder, shape_flags, text_model

import trtlab
from trtlab._graph.loading import ENGINE_MAGICS

pytestmark = pytest.mark.usefixtures("no_gpu")


def names_of(script):
    """The functions of a script that need no TensorRT, which must never be imported into this process."""
    body = ast.parse(script.read_text()).body
    functions = ast.Module([node for node in body if isinstance(node, ast.FunctionDef)], [])
    names = {"np": np, "zipfile": zipfile, "Any": object}
    exec(compile(functions, script.name, "exec"), names)
    return names


def test_an_engine_is_written_with_its_script_and_inputs(cli, tmp_path):
    (tmp_path / "m.onnx").write_bytes(decoder().SerializeToString())
    run = cli("build", tmp_path / "m.onnx", *shape_flags(PREFILL, DECODE), "-o", tmp_path / "it's.engine", "--json")
    assert (run.status, run.json["engines"], run.json["on_gpu"]) == (0, [str(tmp_path / "it's.engine")], None)
    assert (tmp_path / "it's.engine").read_bytes().startswith(ENGINE_MAGICS) and "TensorRT-RTX" in run.json["good_for"]
    assert list(np.load(run.json["inputs"])) == ["x", "cache", "mask"]

    script = subprocess.run([sys.executable, run.json["script"], "in.npz", "out.npz"], capture_output=True, text=True)
    assert script.returncode == 1 and script.stderr.startswith("This needs an NVIDIA GPU")
    assert "trtlab" not in (tmp_path / "run_it's.py").read_text()


def test_a_model_that_fails_gets_its_diagnosis_and_no_file(tmp_path):
    result = trtlab.build(trtlab.example("detector"), tmp_path / "out" / "m.engine")
    assert "topk-limit" in by_rule(result) and not result.ok and not (tmp_path / "out").exists()
    assert "No engine was written" in str(result)


def test_the_parts_of_a_split_are_found_and_chained(tmp_path):
    repair = trtlab.fix(trtlab.example("speech"), tmp_path / "s.onnx", allow="split")
    result = trtlab.build(tmp_path / "s.onnx", tmp_path / "s.engine")
    assert [path.name for path in result.engines] == ["s.1.engine", "s.2.engine"]

    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx

    infer, inputs = names_of(result.script)["infer"], dict(np.load(result.inputs))
    first, second = (OnnxrtRunner(SessionFromOnnx(str(path))) for path in repair.paths)
    with first, second, OnnxrtRunner(SessionFromOnnx(str(repair.original.path))) as whole:
        got, want = infer(first, second, inputs), whole.infer(inputs)
    assert got.keys() == want.keys() and all(np.allclose(got[name], want[name], atol=1e-5) for name in want)


def test_an_engine_for_another_release_is_said_to_be(tmp_path):
    result = trtlab.build(trtlab.load(trtlab.example("classifier"), release="8.6"), tmp_path / "m.engine")
    assert result.engines and "will not load on TensorRT 8.6" in str(result) and "Not run" in str(result)


def test_what_is_predicted_to_fail_on_the_other_release_is_a_warning(tmp_path):
    model = text_model("g (float[4] x) => (float[4] y) { [gelu] y = Gelu(x) }", 20)
    result = trtlab.build(trtlab.load(model, release="8.6"), tmp_path / "m.engine")
    assert result.engines and "gelu" in blamed(result, "warning")


def test_the_model_is_not_replaced(tmp_path):
    path = trtlab.load(trtlab.example("classifier")).save(tmp_path / "m.onnx")
    with pytest.raises(trtlab.InputError, match="never changes"):
        trtlab.build(path, path)


def test_the_workbench_builds(tmp_path):
    bench = trtlab.Workbench(trtlab.example("classifier"), tab="engine")
    (engine,) = bench.run("engine").engines
    bench.panels["engine"].saving.path.inputs[0].value = str(tmp_path / "m.engine")
    bench.panels["engine"].saving.save()
    assert (tmp_path / "m.engine").read_bytes() == engine.read_bytes()


def test_an_edited_script_is_kept(tmp_path):
    script = trtlab.build(trtlab.example("classifier"), tmp_path / "m.engine").script
    script.write_text("# mine")
    for _ in range(2):
        trtlab.build(trtlab.example("classifier"), tmp_path / "m.engine")
    assert [path.read_text() for path in tmp_path.glob("run_m.py.*")] == ["# mine"] and "Runner" in script.read_text()

    helpers = names_of(script)
    for given, dtype in [(2**32 + 5, "int32"), (0.7, "uint8")]:
        with pytest.raises(RuntimeError, match="do not fit"):
            helpers["converted"]("x", np.array([given]), np.dtype(dtype))
    assert helpers["converted"]("x", np.array(5), np.dtype("int32")).shape == ()
    helpers["save"](tmp_path / "out.npz", {"file": np.ones(1), "a/b": np.zeros(())})
    assert list(np.load(tmp_path / "out.npz")) == ["file", "a/b"]


@pytest.mark.parametrize("output", [None, "other.onnx"])
def test_an_output_that_cannot_be_an_engine_is_refused(output):
    with pytest.raises(trtlab.InputError, match="Name the"):
        trtlab.build(trtlab.example("classifier"), output)


def test_a_type_that_the_script_lacks_is_named(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (bfloat16[2] x) => (float[2] y) { y = Cast<to=1>(x) }'
    )
    result = trtlab.build(model, tmp_path / "m.engine")
    assert result.engines and by_rule(result)["script-lacks-type"].tensors == ("x",)
