import importlib

from trtlab._base import progress


def test_importing_ipykernel_does_not_put_progress_on_standard_output(capsys):
    importlib.import_module("ipykernel.zmqshell")
    with progress.shown():
        progress.report("Checking the model")
    assert capsys.readouterr().out == ""
