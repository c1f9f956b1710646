import numpy as np
import pytest
from random_models import MAKERS
from support import load_case
from test_fix import COSTLY, EXACT, UNPROVED

import trtlab

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", [*EXACT, *COSTLY, *UNPROVED, "qdq-uint8"])
def test_a_repaired_case_runs_and_matches(name, gpu):
    result = trtlab.fix(load_case(name, **gpu), allow="all")
    # Full TensorRT takes some of these as they are.
    assert result.ok and (result.engines.runs if result.applied else result.target.library == "tensorrt"), result
    print(name, [change.rewrite for change in result.applied], result.engines)


@pytest.mark.parametrize("name", MAKERS)
def test_each_exact_rewrite_is_right_on_an_engine(name, gpu):
    model, feed = MAKERS[name](np.random.default_rng(1))
    result = trtlab.fix(trtlab.load(model, inputs=feed, **gpu))
    assert result.ok and (result.engines.runs if result.applied else True), result


@pytest.mark.parametrize("name", ["scatternd-add", "resize-antialias", "if-squeeze-rank", "speech-constant-speed"])
def test_faults_of_the_classic_library_are_repaired(name, trt86):
    result = trtlab.fix(load_case(name, **trt86), allow="all")
    assert result.ok and result.applied and result.engines.runs, result
