"""Explicit INT8 and FP8, and calibration caches."""

import struct

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from support import FROM_A_GPU, ROOT, by_rule, text_model

import trtlab
from trtlab._knowledge.quantization.layers import weighted_layers
from trtlab._knowledge.quantization.qdq import ActivationRange, QdqWriter
from trtlab._runtime.reference import run_reference
from trtlab._work.quantize.on_gpu import no_gain

pytestmark = pytest.mark.usefixtures("no_gpu")
CLASSIFIER = trtlab.example("classifier")


def samples(shape, count=8, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=shape).astype(np.float32) for _ in range(count)]


def three_layers(middle="m = Relu(a)", opset=17, **factors):
    """``factors`` scales the columns of a weight."""
    model = text_model(
        f"""g (float[n,32] x) => (float[n,32] features) {{
        [first] a = MatMul(x, w1) {middle} [second] b = MatMul(m, w2) r = Relu(b) [third] features = Gemm<transB=1>(r, w3, bias) }}""",
        opset,
    )
    values = dict(zip(("w1", "w2", "w3"), samples((32, 32), 3, seed=1), strict=True)) | {
        "bias": np.ones(32, np.float32)
    }
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float32(value * factors.get(name, 1)), name) for name, value in values.items()
    )
    return model


def quantized(model, count=8, **options):
    return trtlab.quantize(model, inputs=samples((1, 32), count), **options)


def source_op(model, node, position):
    maker = model.graph.maker.get(model.graph.by_name[node].input[position])
    return maker and maker.op_type


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")
    return trtlab.quantize(
        CLASSIFIER, folder / "q.onnx", inputs=samples((1, 3, 32, 32)), min_agreement=0, simulate=True
    )


def test_the_form_is_the_one_that_tensorrt_fuses(resnet):
    model = trtlab.load(resnet.path).model
    onnx.checker.check_model(resnet.path, full_check=True)
    assert resnet.ok and resnet.builds and resnet.quantized_share == pytest.approx(1)
    for node in model.graph.nodes:
        if node.op_type == "QuantizeLinear":
            scale, zero = map(model.constant, node.input[1:])
            assert zero.dtype == np.int8 and not zero.any() and (scale > 0).all()
            assert scale.ndim == (node.input[0] in model.graph.constants)
        if node.op_type == "Conv":
            assert [source_op(model, node.name, at) for at in range(3)] == [
                "DequantizeLinear",
                "DequantizeLinear",
                None,
            ]
    adds = [node for node in model.graph.nodes if node.op_type == "Add" and "head" not in node.name]
    assert adds and all(
        {source_op(model, add.name, at) for at in (0, 1)} == {"Conv", "DequantizeLinear"} for add in adds
    )


def test_the_result_shows_itself_and_says_that_it_is_simulated(resnet):
    data = resnet.to_dict()
    assert (
        data["simulated"]
        and data["calibrated_on"] == data["score"]["samples"] == 4
        and list(data["metrics"]) == ["top1"]
    )
    assert "simulated" in str(resnet) and "<img" in resnet._repr_html_() and "few-samples" in by_rule(resnet)
    assert (
        list(resnet.to_frame()["node"]) == [row["node"] for row in data["sensitivity"]] and resnet.plot("curve").lines
    )


@pytest.mark.parametrize("to", ["int8", "fp8"])
def test_the_simulation_is_of_the_model_that_is_written(to):
    case = trtlab.load(three_layers(opset=19))
    layers = weighted_layers(case, to)
    ranges = {layer.data: ActivationRange(20, np.linspace(0.5, 2, 32, dtype=np.float32)) for layer in layers}
    writer, feed = QdqWriter(case.model, layers, ranges, to), {"x": samples((4, 32))[0]}
    written, folded = (
        run_reference(writer.model(["first", "third"], each), feed)["features"] for each in (False, True)
    )
    np.testing.assert_allclose(written, folded, atol=1e-3)
    assert np.abs(written - run_reference(case.model, feed)["features"]).max() > 1e-3


def test_the_sensitive_layer_is_ranked_first_and_alone_stays_in_float():
    """The second layer's input has a large offset, which uses up its steps and which its weights cancel."""
    model = three_layers("m = Add(a, offset)")
    weight = numpy_helper.to_array(model.graph.initializer[1])
    model.graph.initializer[1].CopyFrom(numpy_helper.from_array(weight - weight.mean(axis=0), "w2"))
    model.graph.initializer.append(numpy_helper.from_array(np.float32(500), "offset"))
    result = quantized(model, 80, min_agreement=0.99)
    assert result.ok and result.kept_float == (result.sensitivity[0].node,) == ("second",)
    assert result.curve[0].agreement < 0.99 <= result.curve[1].agreement == result.metrics["cosine"]
    assert source_op(result.case.model, "second", 0) == "Add"


def test_a_loud_channel_is_moved_into_the_weights():
    loud = np.where(np.arange(32) == 5, 500, 1)
    result = quantized(three_layers("m = Identity(a)", w1=loud, w2=1 / loud[:, None]), 40)
    assert result.metrics["cosine"] > 0.995 and not result.kept_float and "m/Div" in result.case.model.graph.by_name


def test_a_target_that_cannot_be_met_is_an_error():
    result = quantized(three_layers(), min_agreement=1)
    assert not result.ok and result.errors[0].rule == "agreement-below-target" and len(result.kept_float) == 2


@pytest.mark.parametrize(
    ("middle", "rule"), [("m = Sub(a, a)", "calibration-all-zeros"), ("m = Log(a)", "calibration-not-finite")]
)
def test_a_tensor_that_breaks_calibration_is_named(middle, rule):
    result = quantized(three_layers(middle))
    assert "m" in by_rule(result)[rule].tensors and "second" in result.kept_float


def test_an_outlier_is_named_with_its_sample():
    data = samples((1, 3, 32, 32))
    data[2][0, 0, 0, 0] = 500
    finding = by_rule(trtlab.quantize(CLASSIFIER, inputs=data, min_agreement=0))["calibration-outliers"]
    assert "images" in finding.tensors and "sample 2" in finding.message


@pytest.mark.parametrize(("to", "code"), [("int8", TensorProto.INT8), ("fp8", TensorProto.FLOAT8E4M3FN)])
def test_the_rest_is_in_fp16_with_no_cast_between_a_pair_and_its_layer(to, code):
    result = quantized(three_layers(), 40, to=to, precision="fp16")
    model = result.case.model
    assert result.builds and result.metrics["cosine"] > 0.99 and model.quick_types["b"].element == TensorProto.FLOAT16
    assert {source_op(model, name, at) for name in ("first", "second", "third") for at in (0, 1)} == {
        "DequantizeLinear"
    }
    assert {
        model.quick_types[node.output[0]].element for node in model.graph.nodes if node.op_type == "QuantizeLinear"
    } == {code}
    assert model.constant("first/weight/scale").shape == {"int8": (32,), "fp8": ()}[to]


def test_the_release_is_respected():
    result = quantized(three_layers("m = Gelu(a)", opset=20), release="8.6", precision="fp16")
    assert (
        result.ok
        and result.case.model.opset <= 17
        and {"repaired-for-release", "rest-by-flag"} <= by_rule(result).keys()
    )
    assert "--fp16 --int8" in result.case.to_trtexec()
    with pytest.raises(trtlab.InputError, match="has no FP8"):
        quantized(three_layers(), release="8.6", to="fp8")
    with pytest.raises(trtlab.InputError, match="have no FP8"):
        quantized(three_layers(), release="jetpack-6.2", to="fp8")
    assert quantized(three_layers(opset=11)).case.model.opset == 13


def test_one_large_batch_is_taken_row_by_row():
    for inputs in (samples((10, 32))[0], iter(samples((10, 32), 1))):
        assert trtlab.quantize(three_layers(), inputs=inputs).calibrated_on == 5


def test_what_cannot_be_quantized_is_refused_and_nothing_written(resnet, cli, tmp_path):
    for model, words in ((CLASSIFIER, "needs real data"), (resnet.path, "quantized already")):
        run = cli("quantize", model, "-o", tmp_path / "q.onnx")
        assert run.status == 2 and words in run.err
    bare = trtlab.quantize(
        text_model("g (float[1,32] x) => (float[1,32] y) { y = Relu(x) }"), tmp_path / "q.onnx", inputs=samples((1, 32))
    )
    assert bare.errors[0].rule == "nothing-quantized" and not list(tmp_path.iterdir())


@pytest.fixture
def cached(tmp_path):
    scales = {"x": 0.03, "m": 0.2, "gone:0": 1, "(Unnamed Layer* 3) [Constant]_output": 0}
    lines = [f"{name}: {struct.unpack('>I', struct.pack('>f', scale))[0]:x}" for name, scale in scales.items()]
    (tmp_path / "c.cache").write_bytes("\r\n".join(["TRT-8600-EntropyCalibration2", *lines, ""]).encode())
    onnx.save(three_layers(), tmp_path / "m.onnx")
    return tmp_path / "m.onnx", tmp_path / "c.cache"


def test_a_cache_gives_its_scales_and_what_it_does_not_match(cached, cli, tmp_path):
    run = cli("quantize", cached[0], "--calibration-cache", cached[1], "-o", tmp_path / "q.onnx", "--json")
    found = {finding["rule"]: finding["tensors"] for finding in run.json["findings"]}
    assert run.status == 0 and run.json["kept_float"] == ["third"] and found["cache-lacks-tensors"] == ["r"]
    assert "gone:0" in found["cache-names-unknown"] and "cache-not-applied" not in found
    model = trtlab.load(tmp_path / "q.onnx").model
    assert [model.constant(f"{name}/scale") for name in "xm"] == pytest.approx([0.03, 0.2])


def test_the_cache_that_8_6_wrote_gives_every_layer_its_scale():
    """tests/gpu/test_quantize_on_gpu.py made it, with TensorRT 8.6.0 on an H100."""
    cache = FROM_A_GPU / "classifier-8.6.0.cache"
    result = trtlab.quantize(CLASSIFIER, inputs=samples((1, 3, 32, 32)), calibration_cache=cache)
    assert result.ok and result.kept_float == () and "cache-lacks-tensors" not in by_rule(result)
    assert result.case.model.constant("images/scale").tobytes() == bytes.fromhex("3d031b47")[::-1]


@pytest.mark.parametrize(
    "source",
    [
        "trtexec --onnx={0} --int8 --fp16 --calib={1}",
        "polygraphy convert {0} --int8 --calibration-cache {1} -o e",
        "nvinfer",
    ],
)
def test_an_implicit_build_is_compared(source, cached, tmp_path):
    (tmp_path / "c.txt").write_text("[property]\nonnx-file=m.onnx\nnetwork-mode=1\nint8-calib-file=c.cache\n")
    case = trtlab.load(tmp_path / "c.txt" if source == "nvinfer" else source.format(*cached))
    result = trtlab.compare(case)
    assert "cache-as-qdq" in by_rule(result) and 0.9 < result.metrics["cosine"] < 1
    assert f"--int8 --calib={cached[1]}" in case.to_trtexec() and "cache-not-applied" in str(case)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no calibration cache"),
        ("TRT-8600-MinMaxCalibration\n", "no scales"),
        ("TRT-8600-X\nx 3c", "Line 2"),
        ("TRT-8600-X\nother: 3c010a14", "another model"),
    ],
)
def test_a_bad_cache_is_refused(text, words, cached):
    cached[1].write_text(text)
    with pytest.raises(trtlab.InputError, match=words):
        trtlab.quantize(cached[0], calibration_cache=cached[1])


def test_no_gain_is_told_with_where_the_time_goes():
    slow, fast = (trtlab.profile(load=ROOT / "data" / f"resnet18-{name}.profile.json") for name in ("fp32", "fp16"))
    (finding,) = no_gain(slow, fast)
    assert "% in FP32" in finding.message and not list(no_gain(fast, slow))


def test_the_workbench_quantizes_for_int8(tmp_path):
    np.save(tmp_path / "x.npy", samples((8, 32))[0])
    onnx.save(three_layers(), tmp_path / "m.onnx")
    bench = trtlab.Workbench(
        trtlab.load(tmp_path / "m.onnx", inputs=tmp_path / "x.npy", precision="int8"), tab="precision"
    )
    result, panel, scope = bench.run("precision"), bench.panels["precision"], {"trtlab": trtlab}
    exec(panel.code, scope)
    assert panel.start_button.description == "Quantize" and scope["result"].metrics == result.metrics
