"""The scripts that ``build`` writes, run where trtlab cannot be imported."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import DECODE, PREFILL, decoder, load_case, piper_feed, real_model

import trtlab
from trtlab._runtime.metrics import difference
from trtlab._runtime.reference import run_reference
from trtlab._work.compare.tolerance import TOLERANCES

pytestmark = pytest.mark.gpu
WITHOUT_TRTLAB = "import runpy, sys; sys.modules.update(trtlab=None, polygraphy=None); del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"


def script_errors(built, original, feed, folder):
    np.savez(folder / "in.npz", **feed)
    python = built.cases[0].target.python or sys.executable
    command = [python, "-c", WITHOUT_TRTLAB, built.script, folder / "in.npz", folder / "out.npz"]
    run = subprocess.run(list(map(os.fspath, command)), capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    got, want = np.load(folder / "out.npz"), run_reference(original.model, feed)
    assert list(got) == list(want)
    return [difference(got[name], want[name]) for name in want]


def assert_script_matches(built, original, feed, folder):
    errors = script_errors(built, original, feed, folder)
    assert all(error.within(TOLERANCES["tf32"]) for error in errors), errors


def test_a_decoder_runs_in_both_its_profiles(any_library, tmp_path):
    case = trtlab.load(decoder(), profile=[PREFILL, DECODE], **any_library)
    built = trtlab.build(case, tmp_path / "m.engine")
    assert built.ok and built.check.runs == 2, built
    for profile in (0, 1):
        assert_script_matches(built, case, case.in_profile(profile).inputs, tmp_path)


def test_a_detector_with_nms_runs_on_a_blank_frame_too(trt86, tmp_path):
    case = load_case("detector-nms-no-detections", **trt86)
    built = trtlab.build(case, tmp_path / "m.engine")
    assert built.ok, built
    for feed in (case.inputs, {name: np.zeros_like(value) for name, value in case.inputs.items()}):
        assert_script_matches(built, case, feed, tmp_path)


def test_an_input_that_decides_a_shape_is_taken(any_library, tmp_path):
    case = load_case("profile-shape-input-values", shape_values="length:4:12:24", **any_library)
    built = trtlab.build(case, tmp_path / "m.engine")
    assert built.ok, built
    assert_script_matches(built, case, case.inputs, tmp_path)


def test_a_split_is_chained(gpu, tmp_path):
    case = trtlab.load(trtlab.example("speech"), **gpu)
    built = trtlab.build(trtlab.fix(case, allow="split"), tmp_path / "m.engine")
    assert len(built.engines) == 2 and built.check.chained_error < TOLERANCES["tf32"], built
    assert_script_matches(built, case, case.inputs, tmp_path)


@pytest.mark.real
def test_pipers_two_engines_are_chained(gpu, tmp_path):
    ranges = {"input": ((1, 1), (1, 23), (1, 64))}
    case = trtlab.load(real_model("piper"), inputs=piper_feed(23), profile=ranges, **gpu)
    built = trtlab.build(trtlab.fix(case, allow="split"), tmp_path / "piper.engine")
    assert len(built.engines) == 2, built
    print(built)
    assert built.check.relative_error < TOLERANCES["tf32"]
    # The vocoder enlarges the rounding of the first engine. `build` must say by how much, and the script add nothing.
    (error,) = script_errors(built, case, piper_feed(23), tmp_path)
    assert error.same_shape and error.relative_error == pytest.approx(built.check.chained_error, rel=0.2)
