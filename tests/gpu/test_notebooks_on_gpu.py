import pytest
from test_notebooks import NOTEBOOKS, check_run

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_with_a_gpu(path, gpu, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    check_run(path, tmp_path)
