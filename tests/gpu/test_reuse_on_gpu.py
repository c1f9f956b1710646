import pytest
from support import load_case
from test_reuse import HEALTHY

import trtlab
from trtlab._runtime import file_store
from trtlab._runtime.process import Worker

pytestmark = pytest.mark.gpu


@pytest.fixture
def builds(monkeypatch):
    """The optimization level and the timing cache of each build that is asked of TensorRT from here on."""
    seen, call = [], Worker.call

    def noting(worker, name, *positional, **arguments):
        if name == "build" and arguments["settings"] is not None:
            seen.append((arguments["settings"]["options"]["optimization_level"], arguments["timings"]))
        return call(worker, name, *positional, **arguments)

    monkeypatch.setattr(Worker, "call", noting)
    return seen


def test_one_engine_is_diagnosed_timed_and_written(any_library, builds, tmp_path):
    case = trtlab.load(HEALTHY, **any_library)
    assert not trtlab.diagnose(case).not_run
    assert trtlab.profile(case, runs=20).total_ms > 0
    built = trtlab.build(case, tmp_path / "m.engine")
    assert built.ok and built.cached and built.check.runs and len(builds) == 1


def test_a_second_build_gets_the_timings_of_the_first_and_is_right(trt86, builds):
    case = trtlab.load(HEALTHY, **trt86 | {"optimization_level": 1})
    for each in (case, case.replace(timeout=999), case.replace(no_cache=True)):
        assert not (result := trtlab.diagnose(each)).errors and not result.not_run, result
    first, second, third = (timings for _, timings in builds)
    assert (first, third) == (b"", None) and len(second) > 1000
    assert len(file_store.files("timings")) == 1


def test_a_reduction_searches_at_level_0_and_verifies_cold_at_the_level_given(trt86, builds):
    result = trtlab.reduce(load_case("scatternd-add", **trt86 | {"optimization_level": 1}))
    assert result.verified and "ScatterND" in result.case.model.op_types and len(result.nodes) <= 2, result
    assert result.case.settings.optimization_level == 1
    assert builds[-1] == (1, None) and any(level == 0 for level, _ in builds)
