"""A search builds at optimization level 0 where that shows the failure, and its result holds at the case's own level."""

import contextlib

import pytest
from support import text_model

import trtlab
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.cutter import Cutter
from trtlab._settings.target import Target
from trtlab._work.shrinking.failures import Failure
from trtlab._work.shrinking.search import locate, search
from trtlab._work.shrinking.trials import Budget, Trials

CHAIN = """m (float[3] x) => (float[3] y) {
    [abs] a = Abs(x) [exp] b = Exp(a) [neg] c = Neg(b) [sin] d = Sin(c) [cos] e = Cos(d) [tanh] y = Tanh(e) }"""


class NeedsNodes(Failure):
    """Which nodes it needs depends on the optimization level."""

    def __init__(self, at_level_0, otherwise, library="tensorrt", version="8.6.1"):
        self.builder = TargetInfo(Target(), {"library": library, "version": version})
        self.needs = {0: at_level_0, None: otherwise}
        self.trials = []

    def judge(self, case, fresh=False):
        level = case.settings.optimization_level
        self.trials.append((level, case.model.node_count, case.settings.no_cache, fresh))
        return "same" if case.model.graph.by_name.keys() >= set(self.needs[level].split()) else "pass"


def searched(failure, budget=None):
    with contextlib.closing(Trials(failure, budget or Budget())) as trials:
        return search(Cutter(trtlab.load(text_model(CHAIN))), trials)


@pytest.mark.parametrize("at_level_0", ["sin", "exp", "neg sin cos", "absent"])
def test_the_result_is_that_of_the_cases_own_level(at_level_0):
    found = searched(NeedsNodes(at_level_0, "sin"))
    assert list(found.best.model.graph.by_name) == ["sin"]
    assert found.verified and found.minimal and not found.flaky and found.best.settings.optimization_level is None
    cutter = Cutter(trtlab.load(text_model(CHAIN)))
    assert locate(cutter, NeedsNodes(at_level_0, "sin"), Budget(), None) == ("sin",)


def test_only_the_result_is_built_at_the_cases_own_level_and_its_last_check_has_no_cache():
    searched(failure := NeedsNodes("sin", "sin"))
    assert {nodes for level, nodes, *_ in failure.trials if level is None} == {1}
    assert failure.trials[-1] == (None, 1, True, True)


@pytest.mark.parametrize(("library", "version"), [("tensorrt", "8.5.3"), ("tensorrt_rtx", "1.7.1")])
def test_a_library_that_gains_nothing_by_it_is_not_asked_for_level_0(library, version):
    searched(failure := NeedsNodes("sin", "sin", library, version))
    assert {level for level, *_ in failure.trials} == {None}


@pytest.mark.parametrize("trials", range(1, 7))
@pytest.mark.parametrize("at_level_0", ["sin", "abs"])
def test_a_search_that_is_stopped_gives_what_fails_at_the_cases_own_level(at_level_0, trials):
    found = searched(NeedsNodes(at_level_0, "sin"), Budget(trials=trials))
    assert "sin" in found.best.model.graph.by_name and found.verified and not found.flaky
