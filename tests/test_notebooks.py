import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT

from trtlab._base.shipped import copy_notebooks

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def execute(path, folder):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    return notebook


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_from_top_to_bottom(path, tmp_path):
    outputs = [output for cell in execute(path, tmp_path).cells for output in cell.get("outputs", ())]
    assert any("text/html" in output.get("data", {}) for output in outputs)
    assert [output["text"] for output in outputs if output.get("name") == "stderr"] == []


def test_copying_the_notebooks_keeps_the_users_edits(tmp_path):
    first = copy_notebooks(tmp_path)[0]
    first.write_text("mine")
    assert len(copy_notebooks(tmp_path)) == len(NOTEBOOKS)
    assert first.read_text() == "mine"
