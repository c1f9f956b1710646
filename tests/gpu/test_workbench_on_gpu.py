import pytest

import trtlab

pytestmark = pytest.mark.gpu


def test_the_tabs_that_need_a_gpu_give_observed_results(gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bench = trtlab.Workbench(trtlab.load(trtlab.example("classifier"), **gpu))
    results = {tab: bench.run(tab) for tab in ("diagnosis", "shapes", "layers", "engine", "timing")}
    assert all(result.ok and "Done" in bench.panels[tab].status.value for tab, result in results.items()), results
    assert not results["diagnosis"].not_run and not results["layers"].simulated
    assert {point.evidence for point in results["shapes"].points} == {"observed"}
    assert results["engine"].check.runs and results["timing"].total_ms > 0
