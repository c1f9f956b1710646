import numpy as np
import pytest
import random_detector_models  # noqa: F401 (it adds its makers)
import random_fusion_models  # noqa: F401 (it adds its makers)
import random_release_models  # noqa: F401 (it adds its makers)
from random_models import MAKERS
from support import LABELS, load_case
from test_fix import COSTLY, EXACT, UNPROVED
from test_rewrite_properties import KEEPING_NAMES

import trtlab
from trtlab._knowledge.rewrites.catalog import rewrites

pytestmark = pytest.mark.gpu

#: TensorRT-RTX takes none of these as it is: each fails to parse, to build or to run, or gets a warning.
REWRITE_ON_RTX = EXACT | COSTLY | UNPROVED | {"qdq-uint8": "symmetric-quantization"}
#: TensorRT-RTX has no INT8 convolution on some GPUs, and there these are computed in float after all.
MAY_END_IN_FLOAT = ("qdq-asymmetric", "qdq-uint8")
#: A maker names the node to rewrite "it". Here the MaxPool that gives it its indices needs the same rewrite.
NODES_TO_REWRITE = {"windows-by-slices:unpooling": ["node_of_p", "it"]}


def needs_library(library, settings):
    target = trtlab.doctor(settings["target"]).target
    if target.library != library:
        pytest.skip(f"It checks what {library} does, and this is {target.name}.")


def assert_engines_ran(repair):
    assert repair.ok, repair
    assert repair.engines is not None and repair.engines.runs > 0, repair


def assert_runs_and_matches(case):
    diagnosis = trtlab.diagnose(case)
    statuses = {stage.name: stage.status for stage in diagnosis.stages}
    assert (statuses["run"], statuses["accuracy"]) == ("passed", "passed"), diagnosis


@pytest.mark.parametrize("name", REWRITE_ON_RTX)
def test_rtx_runs_a_case_after_its_rewrite(name, gpu):
    needs_library("tensorrt_rtx", gpu)
    repair = trtlab.fix(load_case(name, **gpu), allow="all")
    applied = [change.rewrite for change in repair.applied]
    assert applied == [REWRITE_ON_RTX[name]] or (name in MAY_END_IN_FLOAT and "dequantize" in applied), repair
    assert_engines_ran(repair)


@pytest.mark.parametrize("name", REWRITE_ON_RTX)
def test_full_tensorrt_runs_a_case_as_it_is_or_after_a_rewrite(name, gpu):
    """Which cases it takes as they are depends on the release, so its own diagnosis decides what to expect."""
    needs_library("tensorrt", gpu)
    case = load_case(name, **gpu)
    diagnosis = trtlab.diagnose(case)
    repair = trtlab.fix(case, allow="all")
    takes_it_as_it_is = diagnosis.ok and not diagnosis.repairs
    if takes_it_as_it_is:
        assert repair.ok and repair.applied == (), repair
        assert "run" not in diagnosis.not_run, diagnosis
    else:
        assert repair.applied, repair
        assert_engines_ran(repair)


def test_8_6_takes_nonzero_as_it_is(trt86):
    name = "nonzero-mask-select"
    assert LABELS[name]["observed"]["trt-8.6.0-h200"]["fails_at"] is None
    repair = trtlab.fix(load_case(name, **trt86), allow="all")
    assert repair.ok and repair.applied == (), repair
    assert_runs_and_matches(repair.case)


def rewritten(maker, seed, settings):
    """A maker's model after its rewrite. `fix` would leave the model alone wherever the library takes it."""
    model, feed = MAKERS[maker](np.random.default_rng(seed))
    rewrite = rewrites()[maker.partition(":")[0]]
    nodes = NODES_TO_REWRITE.get(maker, ["it"])
    proposal = next(rewrite.propose(trtlab.load(model, inputs=feed, release=MAKERS[maker].release, **settings), nodes))
    (case,) = proposal.cases
    assert case.model.graph.by_name.keys().isdisjoint(nodes) or maker.startswith(KEEPING_NAMES)
    return case.replace(release=None)  # The library at hand is to judge it.


# With seed 1 NonZero selects nothing, and any engine matches an empty output. So it gets a second seed.
@pytest.mark.parametrize(("maker", "seed"), [*((maker, 1) for maker in MAKERS), ("nonzero-by-count:nonzero", 0)])
def test_each_exact_rewrite_is_right_on_an_engine(maker, seed, gpu):
    case = rewritten(maker, seed, gpu)
    # The work in this maker's branch is what TensorRT-RTX lacks, and so needs rewrites of its own.
    assert_runs_and_matches(trtlab.fix(case, allow="all").case if maker.startswith("drop-empty-guard") else case)


@pytest.mark.parametrize("name", ["scatternd-add", "resize-antialias", "if-squeeze-rank", "speech-constant-speed"])
def test_faults_of_the_classic_library_are_repaired(name, trt86):
    result = trtlab.fix(load_case(name, **trt86), allow="all")
    assert result.applied, result
    assert_engines_ran(result)
