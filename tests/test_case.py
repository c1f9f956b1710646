import numpy as np
import onnx
import pytest
from polygraphy.json import save_json
from support import CASES, LABELS, text_model

import trtlab
from trtlab._runtime.reference import run_reference

COLONS = 'g (float[n,3] "input:0", float[n,m] "a:b:1") => (float[n,3] y) { y = Relu("input:0") }'
TWO = "g (float[n,3] x, int64[n] k) => (float[n,3] y) { y = Relu(x) }"
FEED = {"x": np.arange(6, dtype=np.float32).reshape(2, 3), "k": np.array([7, 8])}


@pytest.mark.parametrize(
    "shapes",
    [
        "input:0:2x3,a:b:1:2x5",
        "'input:0':2x3,'a:b:1':2x5",
        "input:0:[2,3] a:b:1:[2, 5]",
        " input:0 : 2X3 , a:b:1:2 x 5 ",
        ["input:0:2x3", "a*:2x5"],
        {"input:0": (2, 3), "a:b:1": "2x5"},
        "a:b:1:2x5",
    ],
)
def test_every_spelling_gives_the_same_shapes(shapes):
    case = trtlab.load(text_model(COLONS), shapes=shapes)
    assert case.shapes == {"input:0": (2, 3), "a:b:1": (2, 5)}
    assert case.profile["input:0"] == ((2, 3),) * 3


def test_dynamic_axes_stay_dynamic_when_no_shape_is_given():
    case = trtlab.load(CASES / "unet-odd-size" / "model.onnx")
    assert case.profile["images"] == ((1, 3, 128, 128), (1, 3, 256, 256), (1, 3, 512, 512))
    assert "chosen by trtlab" in str(case)


def test_an_axis_that_meets_a_weight_takes_its_size():
    model = text_model("g (float[n,d] x) => (float[n,1] y) <float[3,1] w = {1,2,3}> { y = MatMul(x, w) }")
    assert trtlab.load(model).profile["x"] == ((1, 3), (1, 3), (4, 3))


def test_a_decoders_mask_is_as_long_as_its_past_and_present():
    model = text_model('g (float[1,past_length] p, int64[1,"past_length + 1"] mask) => (float[1,n] y) { y = Relu(p) }')
    assert trtlab.load(model, shapes="p:1x7").shapes["mask"] == (1, 8)


@pytest.mark.parametrize(
    "arguments",
    [
        {"shape_values": "length:4:12:24"},
        {"shape_values": {"length": (4, 12, 24)}},
        {"shape_values": {"length": ([4], [12], [24])}},
        {"min_shapes": "length:4", "opt_shapes": "length:12", "max_shapes": "length:[24]"},
    ],
)
def test_values_of_a_shape_input(arguments):
    case = trtlab.load(CASES / "profile-shape-input-values" / "model.onnx", **arguments)
    assert case.to_dict()["shape_values"] == {"length": [[4], [12], [24]]}
    assert case.inputs["length"].tolist() == [12]


def write_inputs(kind, folder):
    if kind == "npz":
        np.savez(folder / "in.npz", **FEED)
        return folder / "in.npz"
    if kind == "polygraphy":
        save_json([FEED], str(folder / "in.json"))
        return folder / "in.json"
    if kind == "test_data_set":
        (folder / "test_data_set_0").mkdir()
        for at, array in enumerate(FEED.values()):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / "test_data_set_0" / f"input_{at}.pb")
        return folder
    for name, array in FEED.items():
        np.save(folder / f"{name}.npy", array)
        array.tofile(folder / f"{name} raw.bin")
    raw = f"x:{folder / 'x raw.bin'},k:{folder / 'k raw.bin'}"
    return {
        "npy": [folder / "x.npy", folder / "k.npy"],
        "bin": raw,
        "dict": FEED,
        "lists": {n: a.tolist() for n, a in FEED.items()},
    }[kind]


@pytest.mark.parametrize("kind", ["dict", "lists", "npz", "npy", "polygraphy", "test_data_set", "bin"])
def test_every_source_gives_the_same_inputs(kind, tmp_path):
    case = trtlab.load(text_model(TWO), inputs=write_inputs(kind, tmp_path))
    for name, array in FEED.items():
        np.testing.assert_array_equal(case.inputs[name], array, strict=True)
    assert case.profile["x"].min < case.profile["x"].max


def test_generated_inputs_are_valid_for_their_use():
    model = text_model(
        """g (int64[1,t] a, int64[1,t] b, int64[1] c) => (float[1,t] y, float[1,t] m, bool[t] live)
        <float[5] table = {1,2,3,4,5}, float one = {1}, int64 zero = {0}, int64 step = {1}> {
        y = Gather(table, a)
        f = Cast <to = 1> (b)
        m = Sub(one, f)
        s = Shape(a)
        n = Gather(s, step)
        r = Range(zero, n, step)
        live = Less(r, c) }"""
    )
    inputs = trtlab.load(model, shapes="a:1x200").inputs
    assert set(inputs["a"].flat) == {0, 1, 2, 3, 4}
    assert set(inputs["b"].flat) == {1}
    assert inputs["c"].tolist() == [200]


def test_generated_inputs_follow_the_seed():
    first, again, other = (trtlab.load(trtlab.example("classifier"), seed=seed).inputs["images"] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize("name", [name for name, label in LABELS.items() if label["onnxruntime"] == "runs"])
def test_onnx_runtime_takes_the_generated_inputs(name):
    case = trtlab.load(CASES / name / "model.onnx")
    assert run_reference(case.model, case.inputs).keys() == case.model.graph.outputs.keys()


def test_replace_keeps_the_other_settings():
    case = trtlab.load(trtlab.example("classifier"), shapes="images:2x3x32x32", timeout=5).replace(precision="FP16")
    assert (case.precision, case.shapes["images"][0], case.options.timeout) == ("fp16", 2, 5)
    with pytest.raises(trtlab.InputError, match="no setting colour"):
        case.replace(colour="red")


def test_large_weights_are_held_by_reference_and_come_back_whole():
    model = text_model("g (float[1,2000] x) => (float[1,1000] y) { y = MatMul(x, w) }")
    weight = np.random.default_rng(0).random((2000, 1000), dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    case = trtlab.load(model)
    assert len(case.model.serialized) < 1000
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(case.to_onnx().graph.initializer[0]), weight)
    np.testing.assert_allclose(run_reference(case.model, case.inputs)["y"], case.inputs["x"] @ weight, rtol=1e-4)
    assert model.graph.initializer[0].raw_data
