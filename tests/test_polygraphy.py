"""Polygraphy's comparison functions, files and tools."""

import base64
import json
import os
import pickle
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from polygraphy.comparator import CosineSimilarityCompareFunc, RunResults, SimpleCompareFunc
from support import CASES, FROM_A_GPU, by_rule, load_case, text_model

import trtlab

pytestmark = pytest.mark.usefixtures("no_gpu")
CHAIN = "g (float[2,16] x) => (float[2,16] y) { [first] a = Sin(x) [second] b = Exp(a) [third] y = Tanh(b) }"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("POLYGRAPHY_USE_TENSORRT_RTX", "1")
    onnx.save(text_model(CHAIN), "m.onnx")


def polygraphy(line):
    return subprocess.run(shlex.split(line), capture_output=True, text=True, check=False)


def save(tensors, runner="trt-runner-N0", **others):
    results = RunResults()
    for name, own in {runner: tensors, **others}.items():
        results.add([own], runner_name=name)
    results.save("outputs.json")


def faulty():
    """What an engine would give whose second node is 30% off."""
    x = trtlab.load("m.onnx").inputs["x"]
    b = np.float32(0.7) * np.exp(np.sin(x))
    return {"x": x}, {"a": np.sin(x), "b": b, "y": np.tanh(b)}


def test_its_verdict_stands_beside_ours_and_its_metrics_equal_ours():
    case = trtlab.load(trtlab.example("classifier"), precision="fp16")
    result = trtlab.compare(case, compare_func=[SimpleCompareFunc(), CosineSimilarityCompareFunc()])
    assert result.ok and not any(row.polygraphy for row in result.tensors) and "Polygraphy" in str(result)
    for row in result.tensors:
        assert row.polygraphy_metrics["max_absdiff"] == pytest.approx(row.max_abs_error, rel=1e-5)
        assert row.polygraphy_metrics["cosine_similarity"] == pytest.approx(row.cosine, abs=1e-5)
    loose = trtlab.compare(case, compare_func="simple,atol=0.1,rtol=0.1")
    assert all(row.polygraphy for row in loose.tensors)
    assert loose.equivalents["polygraphy"].endswith("--compare simple --atol 0.1 --rtol 0.1")


@pytest.mark.parametrize(
    ("given", "words"),
    [("exact", "no comparison function"), ("l2,atol=1", "takes no 'atol'"), ("atol=big", "a number")],
)
def test_a_wrong_function_is_refused(given, words):
    with pytest.raises(trtlab.InputError, match=words):
        trtlab.compare("m.onnx", compare_func=given)


def test_polygraphy_loads_what_we_write_and_we_what_it_writes(cli):
    cli("compare", "m.onnx", "--save-outputs", "ours.json")
    line = (
        "polygraphy run m.onnx --onnxrt --onnx-outputs mark all --load-inputs ours.inputs.json --load-outputs ours.json"
    )
    run = polygraphy(f"{line} --save-outputs outputs --save-inputs inputs")
    assert run.returncode == 0 and "PASSED" in run.stdout, run.stdout
    back = cli("compare", "m.onnx", "--outputs", "outputs", "--json")
    assert back.status == 0 and back.json["simulated"] and len(back.json["tensors"]) == 3


def test_a_saved_wrong_kernel_is_blamed_with_no_gpu():
    feed, tensors = faulty()
    save(tensors)
    result = trtlab.compare(trtlab.load("m.onnx", inputs=feed), outputs="outputs.json")
    assert (result.culprit, result.errors[0].rule, result.errors[0].evidence) == ("second", "wrong-kernel", "observed")
    assert "saved-outputs" in by_rule(result) and np.array_equal(result.values("b")[0], tensors["b"])
    assert "<img" in result._repr_html_()


def test_a_saved_overflow_is_blamed_and_its_precision_noticed():
    encoder = trtlab.example("encoder")
    trtlab.compare(trtlab.load(encoder, precision="fp16"), save_outputs="saved.json")
    result = trtlab.compare(encoder, outputs="saved.json")
    assert (result.culprit, result.errors[0].rule, result.case.precision) == ("/layer.1/norm/Pow", "overflow", "fp16")


@pytest.mark.parametrize(
    ("name", "node", "rule"),
    [("fp16-layernorm-pow", "/model.4/Pow", "overflow"), ("gridsample-5d", "/model.3/GridSample", "wrong-kernel")],
)
def test_what_polygraphy_saved_on_a_gpu_is_blamed_on_the_right_node(name, node, rule, cli):
    """tests/gpu/test_saved_outputs_on_gpu.py made the files, with TensorRT-RTX 1.6.1 on an H100."""
    run = cli("compare", CASES / name / "model.onnx", "--outputs", FROM_A_GPU / name / "outputs.json", "--json")
    (error,) = (finding for finding in run.json["findings"] if finding["severity"] == "error")
    assert (run.status, error["nodes"], error["rule"], error["evidence"]) == (1, [node], rule, "observed")


@pytest.mark.parametrize(("wrong", "blamed"), [(np.negative, "sin"), (np.diff, "flat")])
def test_a_reshape_is_blamed_only_for_a_wrong_shape(wrong, blamed):
    model = text_model(
        "g (float[2,16] x) => (float[1,32] y) { [sin] a = Sin(x) b = Identity(a) [flat] y = Flatten<axis=0>(b) }"
    )
    feed = trtlab.load(model).inputs
    save({"a": (a := np.sin(feed["x"])), "b": a, "y": wrong(a.reshape(1, 32))})
    assert trtlab.compare(trtlab.load(model, inputs=feed), outputs="outputs.json").culprit == blamed


def test_an_infinite_product_is_not_blamed_on_a_value_that_rounded_to_zero():
    model = text_model("g (float[4,4] x) => (float[4,4] y) { [relu] a = Relu(x) [product] y = MatMul(a, a) }")
    x = np.random.default_rng(0).random((4, 4), np.float32)
    x[0, 0] = 1e-9
    a = x.astype(np.float16)
    save({"a": a, "y": np.where(np.eye(4), np.inf, a @ a)})
    (error,) = trtlab.compare(trtlab.load(model, inputs={"x": x}, precision="fp16"), outputs="outputs.json").errors
    assert (error.rule, error.nodes) == ("overflow", ("product",))


def test_saved_outputs_are_found_in_their_folder_and_reported_from_their_machine(cli):
    run = cli("compare", CASES / "gridsample-5d" / "model.onnx", "--outputs", FROM_A_GPU / "gridsample-5d")
    assert "goes wrong at /model.3/GridSample" in run.out and "--target TARGET" in " ".join(run.out.split())
    assert "saved-from-another-run" not in run.out


def test_a_file_that_does_not_fit_the_inputs_or_the_precision_is_doubted():
    feed, tensors = faulty()
    save(tensors)
    other = trtlab.compare(trtlab.load("m.onnx", inputs={"x": -feed["x"]}), outputs="outputs.json")
    assert "Other inputs" in by_rule(other)["saved-from-another-run"].message
    case = trtlab.load(CASES / "fp16-layernorm-pow" / "model.onnx", precision="fp32")
    wide = trtlab.compare(case, outputs=FROM_A_GPU / "fp16-layernorm-pow")
    assert "given as fp32" in by_rule(wide)["saved-from-another-run"].message


def test_trtexecs_export_names_no_single_node_and_says_how_to_get_one():
    feed, tensors = faulty()
    values = ", ".join(["-nan", "inf", *(f"{value:g}" for value in tensors["y"].reshape(-1)[2:])])
    Path("out.json").write_text(
        f'[\n  {{ "name" : "y"\n  , "dimensions" : "2x16"\n  , "values" : [ {values} ]\n  }}\n]\n', "utf-16"
    )
    feed["x"].tofile("x.bin")
    (error,) = trtlab.compare(trtlab.load("m.onnx", inputs="x:x.bin"), outputs="out.json").errors
    assert (error.rule, error.nodes) == ("wrong-between", ("first", "second", "third"))
    assert "--trt-outputs mark all" in error.message and "1 NaN and 1 Inf" in error.message


def test_outputs_need_the_inputs_that_they_were_made_from():
    _, tensors = faulty()
    save(tensors, **{"onnxrt-runner-N0": {"y": -tensors["y"]}})
    with pytest.raises(trtlab.InputError, match="--save-inputs inputs"):
        trtlab.compare("m.onnx", outputs="outputs.json")
    with pytest.raises(trtlab.InputError, match="from other inputs"):
        trtlab.compare(trtlab.load("m.onnx", inputs=faulty()[0]), outputs="outputs.json")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def with_value(value):
    return json.dumps({"lst": [["trt", [{"outputs": {"y": {"values": value}}}]]], "polygraphy_class": "RunResults"})


def pickled_array():
    np.save("trap.npy", np.array([Trap()], object))
    return {"array": base64.b64encode(Path("trap.npy").read_bytes()).decode(), "polygraphy_class": "ndarray"}


@pytest.mark.parametrize(
    "content",
    [
        lambda: with_value(pickled_array()),
        lambda: with_value({"tensor": base64.b64encode(pickle.dumps(Trap())).decode(), "polygraphy_class": "Tensor"}),
        lambda: with_value({"array": 7, "polygraphy_class": "ndarray"}),
        lambda: with_value("text"),
        lambda: with_value(1)[:-9],
        lambda: '[{"name": "y", "dimensions": "9x9", "values": [1]}]',
        lambda: '{"lst": []}',
        lambda: "[" * 100_000,
        lambda: "",
    ],
)
def test_a_strangers_file_runs_no_code_and_a_malformed_one_is_named(content):
    Path("bad.json").write_text(content())
    with pytest.raises(trtlab.InputError, match=r"bad\.json"):
        trtlab.compare("m.onnx", outputs="bad.json")
    assert not Path("sprung").exists()


@pytest.mark.parametrize("name", ["topk-k-5000", "resize-antialias", "if-squeeze-dynamic-axis"])
def test_polygraphy_reduces_to_the_same_failure(name):
    case = load_case(name)
    result = trtlab.reduce(case, "small.onnx", method="polygraphy")
    assert (
        result.verified
        and len(result.case.model.graph.nodes) <= 4
        and "debug reduce" in result.to_dict()["commands"][-1]
    )
    assert trtlab.diagnose("small.onnx").errors[0].rule == trtlab.diagnose(case).errors[0].rule
    assert name != "if-squeeze-dynamic-axis" or "does not survive" in by_rule(result)["polygraphy-hindered"].message


def test_where_polygraphy_cannot_reduce_it_is_said_why():
    result = trtlab.reduce(load_case("external-data-missing"), method="polygraphy")
    assert "model.onnx.data" in by_rule(result)["polygraphy-cannot-reduce"].message


def test_polygraphy_extracts_the_same_part(cli):
    encoder = trtlab.example("encoder")
    own, theirs = (trtlab.extract(encoder, prefix="/layer.1/", method=method) for method in ("trtlab", "polygraphy"))
    assert theirs.case.profile == own.case.profile and theirs.case.model.graph.outputs == own.case.model.graph.outputs
    assert all(np.array_equal(value, theirs.case.inputs[name]) for name, value in own.case.inputs.items())
    assert (
        "surgeon extract" in str(theirs)
        and cli("extract", encoder, "-o", "p.onnx", "--to", "x", "--method", "gs").status == 2
    )


@pytest.mark.real
def test_each_equivalent_that_needs_no_gpu_runs():
    for name in ("detector", "classifier"):
        shutil.copy(trtlab.example(name), ".")
    results = {
        "diagnose": trtlab.diagnose("classifier.onnx"),
        "build": trtlab.build("classifier.onnx", "built.engine"),
        "fix": trtlab.fix("detector.onnx", "fixed.onnx"),
        "quantize": trtlab.quantize("classifier.onnx", "int8.onnx", inputs=np.float32(np.random.rand(4, 3, 32, 32))),
        "extract": trtlab.extract("classifier.onnx", prefix="/head/"),
        "reduce": trtlab.reduce(load_case("topk-k-5000").save("topk.onnx")),
    }
    for name, result in results.items():
        run = polygraphy(result.to_dict()["equivalents"]["polygraphy"])
        assert run.returncode == 0 and "The same with Polygraphy" in result._repr_html_(), (
            name,
            run.stdout,
            run.stderr,
        )
    assert "TopK" in [node.op_type for node in onnx.load("reduced.onnx").graph.node[-1:]]
    assert len(onnx.load("part.onnx").graph.node) == results["extract"].case.model.node_count


def test_the_equivalents_that_need_a_gpu_are_valid_and_suit_the_release():
    case = trtlab.load(shutil.copy(trtlab.example("encoder"), "."), precision="fp16", release="8.6")
    line = trtlab.compare(case, compare_func="l2,l2_threshold=2").equivalents["polygraphy"]
    assert "--fp16" in line and polygraphy(f"{line} --gen-script run.py").returncode == 0
    search = trtlab.tune_precision(case).equivalents["polygraphy"]
    assert "debug precision" in search and "Unrecognized" not in polygraphy(search).stdout
    assert "--fp16" not in trtlab.diagnose(case.replace(release="11.0")).equivalents["trtexec"]


def test_the_workbench_offers_the_method_and_the_function():
    bench = trtlab.Workbench(trtlab.load("m.onnx", precision="fp16"))
    bench.panels["layers"].compare_func.inputs[0].value = "psnr"
    bench.panels["reduction"].method.inputs[0].value = "polygraphy"
    assert bench.run("layers").tensors[0].polygraphy_metrics["psnr"] > 30
    assert bench.panels["reduction"].form.read() == {"method": "polygraphy"}


def judged(text, tensors, **options):
    """``tensors`` gives what was saved, from the input."""
    case = trtlab.load(text_model(text))
    case = case.replace(inputs=case.inputs)
    save(tensors(case.inputs["x"]))
    return trtlab.compare(case, outputs="outputs.json", **options)


def test_a_fault_in_a_tensor_that_was_not_saved_is_not_laid_on_the_next_node():
    text = "g (float[4,4] x) => (float[4,4] y) { [turn] t = Transpose(x) [grow] y = Exp(t) }"
    (error,) = judged(text, lambda x: {"y": np.exp(x)}).errors
    assert (error.rule, error.nodes) == ("wrong-between", ("turn", "grow"))


def test_one_wrong_output_of_a_split_is_a_wrong_kernel():
    text = "g (float[8] x) => (float[4] y) { [halve] a, b = Split<num_outputs=2>(x) y = Add(a, b) }"
    result = judged(text, lambda x: {"a": 5 * x[:4], "b": x[4:], "y": 5 * x[:4] + x[4:]})
    assert (result.culprit, result.errors[0].rule) == ("halve", "wrong-kernel")


def test_a_choice_whose_input_was_not_saved_is_neither_passed_nor_blamed():
    text = "g (float[8] x) => (int64[1] y, bool[8] z) { e = Exp(x) [pick] y = ArgMax(e) z = Less(x, x) }"
    result = judged(text, lambda x: {"y": x.argmin(keepdims=True)})
    assert not result.ok and not result.errors and by_rule(result)["tie-not-ruled-out"].nodes == ("pick",)
    assert by_rule(result)["saved-in-part"].tensors == ("z",)
    assert judged(text, lambda x: {"y": x.argmax(keepdims=True), "z": x < x}, compare_func="l2").ok


def test_a_second_run_on_the_same_input_counts_and_other_inputs_beside_are_noticed():
    feed, wrong = faulty()
    right = {"a": wrong["a"], "b": np.exp(wrong["a"]), "y": np.tanh(np.exp(wrong["a"]))}
    case, results = trtlab.load("m.onnx", inputs=[feed, feed]), RunResults()
    results.add([right, wrong], runner_name="trt")
    results.save("outputs.json")
    assert trtlab.compare(case, outputs="outputs.json").sample == 1
    Path("inputs.json").write_text(json.dumps({"x": (feed["x"] + 1).tolist()}))
    with pytest.raises(trtlab.InputError, match="other inputs than those given"):
        trtlab.compare(case, outputs="outputs.json")
