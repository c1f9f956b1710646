"""What needs no TensorRT works on a target that has none."""

import pytest

import trtlab


@pytest.fixture
def load():
    if not trtlab.doctor("tensorrt").target.cannot_build:
        pytest.skip("It needs a machine on which full TensorRT cannot be used.")
    return lambda name, **settings: trtlab.load(trtlab.example(name), target="tensorrt", **settings)


def test_shapes_are_swept_and_rounding_is_simulated(load):
    assert trtlab.sweep_shapes(load("segmenter")).errors[0].rule == "empty-tensor-reshape"
    assert trtlab.compare(load("encoder", precision="fp16")).culprit == "/layer.1/norm/Pow"


def test_no_verdict_and_no_repair_is_claimed(load):
    assert trtlab.diagnose(load("detector")).errors[0].rule == "no-tensorrt"
    assert trtlab.diagnose_many([trtlab.example("detector")], target="tensorrt").models[0].status == "error"
    with pytest.raises(trtlab.TrtlabError, match="tensorrt"):
        trtlab.fix(load("detector"))
