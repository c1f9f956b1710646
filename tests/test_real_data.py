"""Pictures, text, sound and iterables as inputs."""

import json
import tracemalloc

import numpy as np
import onnx
import pytest
import soundfile
from PIL import Image
from support import by_rule, text_model

import trtlab

pytestmark = pytest.mark.usefixtures("no_gpu")
RED = (255, 0, 0)


def passing(kind="float[batch,3,8,8]"):
    return text_model(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}")


def picture(path, colour=RED, size=(16, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    return path


def pixels(tmp_path, preprocess, kind="float[1,3,8,8]"):
    return trtlab.load(passing(kind), inputs=picture(tmp_path / "a.png"), preprocess=preprocess).inputs["x"]


@pytest.mark.parametrize(
    ("preprocess", "channels"),
    [
        ("raw", [255, 0, 0]),
        ("unit,order=bgr", [0, 0, 1]),
        ("inception", [1, -1, -1]),
        ("imagenet", [0.515 / 0.229, -0.456 / 0.224, -0.406 / 0.225]),
        ("caffe", [-103.939, -116.779, 131.32]),
        ("scale=1/255,mean=0.5,0.25,0,std=0.5", [1, -0.5, 0]),
        (["unit", "mean=1:0:0"], [0, 0, 0]),
        ({"scale": 2, "mean": [10, 0, 0]}, [500, 0, 0]),
    ],
)
def test_a_recipe_gives_its_numbers(preprocess, channels, tmp_path):
    np.testing.assert_allclose(pixels(tmp_path, preprocess)[0, :, 4, 4], channels, atol=1e-4)


@pytest.mark.parametrize(
    ("fit", "rows"), [("letterbox", [7, 7, 0, 0, 0, 0, 7, 7]), ("corner", [0, 0, 0, 0, 7, 7, 7, 7]), ("crop", [0] * 8)]
)
def test_a_wide_picture_is_fitted(fit, rows, tmp_path):
    assert pixels(tmp_path, f"raw,fit={fit},fill=7")[0, 1, :, 0].tolist() == rows


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("uint8[1,8,6,3]", (1, 8, 6, 3)),
        ("float[2,1,8,8]", (2, 1, 8, 8)),
        ("float[3,h,w]", (3, 10, 12)),
        ("float16[n,3,h,w]", (1, 3, 10, 12)),
    ],
)
def test_the_input_decides_the_layout(kind, shape, tmp_path):
    assert pixels(tmp_path, "raw,size=10x12", kind).shape == shape


def test_a_picture_as_a_camera_or_a_scanner_saves_it(tmp_path):
    upright = Image.fromarray(np.arange(64, dtype=np.uint8).reshape(8, 8) * 4)
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90).save(tmp_path / "turned.PNG", exif=exif)
    Image.fromarray(np.asarray(upright).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    upright.convert("RGBA").save(tmp_path / "alpha.png")
    (tmp_path / "._alpha.png").write_bytes(b"resource fork")
    (tmp_path / "labels.txt").write_text("cat")
    picture(tmp_path / ".ipynb_checkpoints" / "old.png")
    case = trtlab.load(passing(), inputs=tmp_path, preprocess="raw")
    assert [sample.label for sample in case.stream] == ["alpha.png", "deep.png", "turned.PNG"]
    assert all(np.array_equal(sample["x"][0, 0], upright) for sample in case.samples)


def test_a_guess_is_said_and_a_config_beside_the_model_is_found(tmp_path):
    onnx.save(passing("float[1,3,h,w]"), tmp_path / "m.onnx")
    assert "preprocessing-guessed" in by_rule(
        trtlab.diagnose(trtlab.load(tmp_path / "m.onnx", inputs=picture(tmp_path / "a.jpg")))
    )
    config = {
        "image_mean": [1, 0, 0],
        "image_std": [1, 1, 1],
        "size": {"shortest_edge": 12},
        "do_center_crop": True,
        "crop_size": 6,
    }
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    case = trtlab.load(tmp_path / "m.onnx", inputs=picture(tmp_path / "a.png"))
    assert case.shapes["x"] == (1, 3, 6, 6) and not case.inputs["x"].any() and not case.settings.remarks
    assert "crop=0.5" in str(case) and "data:image/jpeg" in case._repr_html_()


def test_a_deepstream_config_states_the_preprocessing(tmp_path):
    onnx.save(passing(), tmp_path / "m.onnx")
    keys = "onnx-file=m.onnx\nnet-scale-factor=0.5\noffsets=2;4;55\nmodel-color-format=1\nmaintain-aspect-ratio=1\nnetwork-type=100"
    (tmp_path / "config.txt").write_text(f"[property]\n{keys}\n")
    value = trtlab.load(tmp_path / "config.txt", inputs=picture(tmp_path / "a.png")).inputs["x"]
    assert value[0, :, 0, 0].tolist() == [-1, -2, 100] and value[0, 2, 7, 0] == -27.5


@pytest.mark.parametrize(
    ("preprocess", "words"),
    [
        ("imagnet", "or one of these recipes"),
        ("colour=red", "no key 'colour'"),
        ("std=0", "std cannot be"),
        ("scale=1/0", "zero"),
        ("mean=1:2", "3 channels"),
        ("size=99999", "size cannot be"),
    ],
)
def test_a_wrong_recipe_is_refused(preprocess, words, tmp_path):
    with pytest.raises(trtlab.InputError, match=words):
        pixels(tmp_path, preprocess)


def test_a_broken_picture_is_named_and_an_unused_recipe_too(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(picture(tmp_path / "a.jpg").read_bytes()[:200])
    with pytest.raises(trtlab.InputError, match=r"cut\.jpg cannot be read as a picture"):
        trtlab.load(passing(), inputs=tmp_path)
    assert "setting-ignored" in by_rule(trtlab.diagnose(trtlab.load(passing(), preprocess="yolo")))


def test_two_inputs_take_their_own_pictures_and_a_third_one_value(tmp_path):
    model = text_model(
        "g (float[1,3,8,8] a, float[1,3,8,8] b, float[1] k) => (float[1,3,8,8] y) { s = Add(a, b) y = Mul(s, k) }"
    )
    for name in ("1.png", "2.png"):
        picture(tmp_path / "left" / name), picture(tmp_path / "right" / name, (0, 9, 0))
    case = trtlab.load(model, inputs=[f"a:{tmp_path}/left,b:{tmp_path}/right", {"k": [2.0]}], preprocess="raw")
    assert [(s["a"].max(), s["b"].max(), s["k"].item()) for s in case.samples] == [(255, 9, 2)] * 2
    with pytest.raises(trtlab.InputError, match="NAME:PATH"):
        trtlab.load(model, inputs=tmp_path / "left")


def tokenizer_in(folder):
    vocabulary = {"[UNK]": 0, "a": 1, "b": 2, "é": 3}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"}
    whole = dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"])
    whole |= {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(whole))
    return folder / "tokenizer.json"


def reading(length="n"):
    return text_model(
        f"g (int64[b,{length}] input_ids, int64[b,{length}] attention_mask) => (int64[b,{length}] y) {{ y = Mul(input_ids, attention_mask) }}"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_of_text_are_tokenized(encoding, tmp_path):
    (tmp_path / "lines.txt").write_bytes(("a é\r\n\r\n" + "b " * 300).encode(encoding))
    case = trtlab.load(reading(), inputs=tmp_path / "lines.txt", preprocess=tokenizer_in(tmp_path))
    assert case.inputs["input_ids"].tolist() == [[1, 3]] and case.samples[1]["input_ids"].shape == (1, 128)
    assert case.profile["input_ids"].max[1] >= 128 and "a é" in case._repr_html_()


def test_text_is_padded_to_a_fixed_length_and_needs_a_tokenizer(tmp_path):
    case = trtlab.load(reading(4), inputs=iter(["b a"]), preprocess={"tokenizer": tokenizer_in(tmp_path)})
    assert {name: value.tolist() for name, value in case.inputs.items()} == {
        "input_ids": [[2, 1, 0, 0]],
        "attention_mask": [[1, 1, 0, 0]],
    }
    with pytest.raises(trtlab.InputError, match="needs a tokenizer"):
        trtlab.load(reading(), inputs=iter(["b a"]))


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_sound_is_mixed_down_and_resampled(subtype, tmp_path):
    tone = 0.5 * np.sin(2 * np.pi * 1000 * np.arange(44100) / 44100)
    soundfile.write(tmp_path / "a.wav", np.stack([tone, tone], 1), 44100, subtype)
    wave = trtlab.load(passing("float[1,n]"), inputs=tmp_path / "a.wav").inputs["x"][0]
    assert len(wave) == 16000 and np.abs(np.fft.rfft(wave)).argmax() == 1000
    mel = trtlab.load(passing("float[1,80,3000]"), inputs=tmp_path, preprocess="whisper").inputs["x"][0]
    assert mel[:, 50].argmax() == 26 and mel[:, 200:].std() < 1e-6


def test_a_generator_is_read_once_and_only_as_far_as_needed():
    taken = []

    def endless():
        while True:
            taken.append(len(taken))
            yield np.full((3, 8, 8), taken[-1], np.float32), "a label"

    case = trtlab.load(passing(), inputs=endless()).replace(max_shapes="x:2x3x8x8", precision="fp16")
    assert len(taken) == 4 and case.inputs["x"].shape == (1, 3, 8, 8)
    assert trtlab.compare(case, samples=9).samples_run == len(taken) == 9


def test_a_data_loader_script_is_run_and_its_failure_named(tmp_path):
    script = tmp_path / "loader.py"
    script.write_text(
        "import numpy\ndef load_data():\n    yield {'x': numpy.ones((2, 3, 8, 8), 'f')}\ndef bad():\n    yield 1 / 0\n"
    )
    assert trtlab.load(passing(), inputs=script).inputs["x"].sum() == 384
    for function, words in (("bad", "ZeroDivisionError"), ("absent", "no function absent")):
        with pytest.raises(trtlab.InputError, match=words):
            trtlab.load(passing(), inputs=f"{script}:{function}")


def test_a_fault_on_a_late_sample_is_found_and_tuned_away():
    model = text_model("g (float[1,4] x) => (float[1,4] y) { [square] s = Mul(x, x) y = Sqrt(s) }")
    case = trtlab.load(
        model, inputs=(np.full((1, 4), 400 if at == 30 else 1, np.float32) for at in range(40)), precision="fp16"
    )
    result = trtlab.compare(case)
    assert result.culprit == "square" and "On sample 30" in result.errors[0].message
    assert "square" in trtlab.tune_precision(case).kept_fp32


def test_memory_does_not_grow_with_the_samples():
    def peak(count):
        data = (np.full((1, 3, 128, 128), at, np.float32) for at in range(count))
        tracemalloc.start()
        trtlab.compare(trtlab.load(passing("float[1,3,128,128]"), inputs=data, precision="fp16"))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(5)
    assert peak(100) < 1.2 * peak(10)


def test_keys_amend_the_config_beside_the_model_and_a_mean_under_1_is_for_scaled_pixels(tmp_path):
    onnx.save(reading(), tmp_path / "m.onnx")
    tokenizer_in(tmp_path)
    assert trtlab.load(tmp_path / "m.onnx", inputs=["a b a", "b b"], preprocess="length=2").shapes["input_ids"] == (
        1,
        2,
    )
    assert pixels(tmp_path, "mean=0.5,std=0.5").max() == 1


def test_what_data_sets_and_globs_give_is_taken(tmp_path):
    item = np.ones((3, 8, 8), np.float32)
    picture(tmp_path / "a.png")
    for inputs in ([item, item], iter([{"x": item[None], "labels": 3}]), tmp_path.glob("*.png")):
        assert trtlab.load(passing(), inputs=inputs).replace(max_shapes="x:2x3x8x8").inputs["x"].max() == 1


@pytest.mark.parametrize("least", [None, 0, 3])
def test_a_cache_is_masked_out_and_keeps_its_range(least, tmp_path):
    model = text_model(
        """g (int64[1,n] input_ids, float[1,total] attention_mask, float[1,p,1] past_key) => (float[1,total,1] y) <int64[1] last = {2}> {
        f = Cast<to=1>(input_ids) u = Unsqueeze(f, last) all = Concat<axis=1>(past_key, u) m = Unsqueeze(attention_mask, last) y = Mul(all, m) }"""
    )
    profile = None if least is None else {"past_key": [(1, least, 1), (1, 8, 1), (1, 64, 1)]}
    case = trtlab.load(model, inputs=["a b"], preprocess={"tokenizer": tokenizer_in(tmp_path)}, profile=profile)
    assert (
        case.inputs["attention_mask"].tolist() == [[0] * (least or 0) + [1, 1]]
        and case.profile["past_key"].max[1] >= 64
    )
