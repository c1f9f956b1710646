import re

import pytest
from refresh_notebooks import execute
from support import ROOT

import trtlab
from trtlab._base.shipped import copy_notebooks

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def check_run(path, folder):
    outputs = [output for cell in execute(path, folder).cells for output in cell.get("outputs", ())]
    assert any("text/html" in output.get("data", {}) for output in outputs)
    assert [output["text"] for output in outputs if output.get("name") == "stderr"] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_from_top_to_bottom(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    check_run(path, tmp_path)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_with_small_outputs_and_no_local_path(path):
    text = path.read_text(encoding="utf-8")
    assert "text/html" in text and len(text) < 400_000
    assert not re.search(r"(?<![\w+/])/(?:home|root|tmp|work|Users)/|[A-Z]:\\\\", text)


def test_copying_the_notebooks_keeps_the_users_edits(tmp_path):
    first = copy_notebooks(tmp_path)[0]
    first.write_text("mine")
    assert len(copy_notebooks(tmp_path)) == len(NOTEBOOKS)
    assert first.read_text() == "mine"


@pytest.mark.parametrize(
    ("exercise", "answer", "words"),
    [
        ("profile", [(1, 3, 32, 32), (4, 3, 32, 32), (8, 3, 32, 32)], "outside"),
        ("profile", 7, "Not yet"),
        ("stage", "parse", "Extract"),
        ("precision", [], "/layer.1/norm/Pow"),
    ],
)
def test_a_wrong_answer_gets_a_hint(exercise, answer, words, capsys):
    assert not trtlab.check_answer(exercise, answer)
    assert words in capsys.readouterr().out
