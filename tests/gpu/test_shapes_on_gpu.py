import pytest
from support import load_case

import trtlab

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["detector-empty-rows-wildcard", "unet-odd-size", "reshape-batch-at-max"])
def test_a_witness_fails_on_the_engine(name, any_library):
    real, simulated = (
        trtlab.sweep_shapes(load_case(name, **any_library), several_engines=False, simulate=flag)
        for flag in (False, True)
    )
    assert [(e.rule, e.nodes, e.evidence) for e in real.errors] == [
        (e.rule, e.nodes, "observed") for e in simulated.errors
    ], real


@pytest.mark.parametrize("name", ["detector-threshold-no-detections", "detector-nms-no-detections", "segmenter"])
def test_a_frame_with_no_detections_is_tried(name, any_library):
    case = trtlab.load(trtlab.example(name), **any_library) if name == "segmenter" else load_case(name, **any_library)
    result = trtlab.sweep_shapes(case)
    print("agreement", name, result.target, [(f.rule, f.severity, f.evidence) for f in result.findings])
    assert any(point.data for point in result.points), result


def test_several_engines_run_in_one_process(gpu):
    result = trtlab.sweep_shapes(load_case("pose-output-outgrows-buffer", **gpu))
    assert result.ok and result.several_engines and {point.evidence for point in result.points} == {"observed"}, result
