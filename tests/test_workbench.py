import onnx
from support import text_model

import trtlab

HOSTILE = "<img src=x onerror=alert(1)>"


def type_in(field, *texts):
    for control, text in zip(field.inputs, texts, strict=False):
        control.value = text


def test_picking_a_model_shapes_and_precision_and_pressing_the_button():
    bench = trtlab.Workbench()
    bench.panels["diagnosis"].start_button.click()
    assert "Choose a model" in bench.panels["diagnosis"].status.value
    type_in(bench.controls.model, "example: encoder")
    assert list(bench.controls.axes) == ["batch", "sequence"]
    type_in(bench.controls.axes["sequence"], "4", "8", "32")
    bench.controls.precision.buttons["bf16"].click()
    bench.panels["diagnosis"].start_button.click()
    result = bench.panels["diagnosis"].wait()
    assert result.case.precision == "bf16"
    assert result.case.profile["attention_mask"] == result.case.profile["input_ids"] == ((1, 4), (1, 8), (4, 32))
    scope = {"trtlab": trtlab}
    exec(bench.panels["diagnosis"].code, scope)
    assert scope["result"].to_dict() == result.to_dict()


def test_a_wrong_value_is_flagged_beside_its_field_and_a_changed_one_makes_the_result_stale():
    bench = trtlab.Workbench(trtlab.example("classifier"))
    bench.run()
    assert not bench.panels["diagnosis"].stale
    type_in(bench.controls.axes["batch"], "9")
    type_in(bench.controls.settings["workspace"], "plenty")
    assert "min <= opt" in bench.controls.axes["batch"].problem
    assert "malformed" in bench.controls.settings["workspace"].problem
    assert bench.panels["diagnosis"].stale
    type_in(bench.controls.axes["batch"], "1")
    type_in(bench.controls.settings["workspace"], "")
    assert not bench.panels["diagnosis"].stale


def test_a_library_that_cannot_run_here_is_disabled_with_the_reason(no_gpu):
    bench = trtlab.Workbench(trtlab.example("classifier"))
    bench.controls.probe.join()
    buttons = bench.controls.target.buttons
    assert (buttons["tensorrt"].disabled, buttons["tensorrt_rtx"].disabled) == (True, False)
    assert "tensorrt" in buttons["tensorrt"].tooltip


def test_a_name_stays_text(tmp_path):
    model = text_model("g (float[3,3] x) => (float y) { y = Det(x) }")
    model.graph.node[0].name = HOSTILE + "\x1b[2J"
    onnx.save(model, tmp_path / "model.onnx")
    result = trtlab.diagnose(tmp_path / "model.onnx")
    assert "&lt;img src=x" in result._repr_html_()
    assert HOSTILE not in result._repr_html_()
    assert HOSTILE in str(result) and "\x1b" not in str(result)
