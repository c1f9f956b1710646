"""No output destroys a file that was read, and nothing of an earlier run passes for new."""

import ast
import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ROOT, text_model

import trtlab
from trtlab._graph import saving

pytestmark = pytest.mark.usefixtures("no_gpu")

SCALED = "g (float[2,4] x) => (float[2,4] y) { [scale] a = Mul(x, w) [last] y = Relu(a) }"
FAULTY = "g (float[2,4] x) => (float[2,4] y) { a = Mul(x, w) b = Relu(a) y = custom.Unknown(b) }"


def save(text, name, location):
    """With one external tensor that is small enough to be read in at loading."""
    model = text_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, "f"), "w"))
    onnx.save(model, name, save_as_external_data=True, location=location, size_threshold=0)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    save(SCALED, "m.onnx", "m.data")
    save(FAULTY, "bad.onnx", "bad.data")
    for name in ("a.npz", "voc.inputs.npz"):
        np.savez(name, x=np.full((2, 4), 3, "f"))
    Path("cfg.txt").write_text("trtexec --onnx=m.onnx --loadInputs=x:x.bin")
    np.ones(8, "f").tofile("x.bin")
    Path("set").mkdir()
    Path("set/input_0.pb").write_bytes(onnx.numpy_helper.from_array(np.ones((2, 4), "f"), "x").SerializeToString())
    survey = {"format_version": 1, "library": "tensorrt", "version": "10.3.0", "gpu": None, "facts": {}}
    Path("survey.json").write_text(json.dumps(survey))
    Path("plugin.py").write_text("# It registers nothing.")
    Path("exports").mkdir()
    shutil.copy(trtlab.example("resnet18-fp16.profile.json"), "exports/p.json")


def contents():
    return {str(file): file.read_bytes() for file in Path().rglob("*") if file.is_file()}


def names(pattern):
    return sorted(file.name for file in Path().glob(pattern))


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("reduce bad.onnx --inputs voc.inputs.npz -o voc.onnx", "voc.inputs.npz"),
        ("precision m.onnx --inputs voc.inputs.npz -o voc.onnx", "voc.inputs.npz"),
        ("diagnose m.onnx --junit m.data", "m.data"),
        ("diagnose . --junit bad.data", "bad.data"),
        ("diagnose cfg.txt --junit x.bin", "x.bin"),
        ("diagnose missing.onnx --inputs a.npz --junit a.npz", "a.npz"),
        ("extract m.onnx --around last --inputs a.npz -o a.npz", "a.npz"),
        ("extract m.onnx --around last --inputs set -o set/input_0.pb", "input_0.pb"),
        ("fix cfg.txt -o cfg.txt", "cfg.txt"),
        ("fix cfg.txt -o x.bin", "x.bin"),
        ("fix m.onnx -o m.data", "m.data"),
        ("fix m.onnx -o new/../m.onnx", "m.onnx"),
        ("fix m.onnx -o m", "m.onnx"),
        ("fix m.onnx --release survey.json -o survey.json", "survey.json"),
        ("fix m.onnx --plugins plugin.py -o plugin.py", "plugin.py"),
        ("report bad.onnx -o bad.data", "bad.data"),
        ("profile --load exports -o exports/p.json", "p.json"),
        ("profile m.onnx --load exports -o m.data", "m.data"),
        ("profile --engine x.bin -o x.bin", "x.bin"),
    ],
)
def test_a_file_that_is_read_is_never_written(cli, call, named):
    before = contents()
    run = cli(*call.split())
    assert run.status == 2 and named in run.err and "never changes" in run.err
    assert contents() == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_nor_under_another_name(link):
    link("m.data", "other.onnx")
    with pytest.raises(trtlab.InputError, match="never changes"):
        trtlab.load("m.onnx").save("other.onnx")


def test_a_case_protects_the_files_of_those_that_it_came_from(monkeypatch):
    before, work = contents(), Path.cwd()
    small = trtlab.reduce(trtlab.load("bad.onnx").replace(inputs="a.npz")).case.replace(shapes=None, inputs=None)
    monkeypatch.chdir("set")
    for name in ("bad.onnx", "bad.data", "a.npz"):
        for write in (small.save, lambda path: trtlab.fix(small, path), lambda path: trtlab.report(small, path)):
            with pytest.raises(trtlab.InputError, match="never changes"):
                write(work / name)
    monkeypatch.chdir(work)
    assert contents() == before


def test_the_workbench_does_not_repair_a_fragment_over_its_original():
    shutil.copy(trtlab.example("detector"), "mine.onnx")
    bench = trtlab.Workbench("mine.onnx")
    bench.begin("reduction").wait()
    bench.panels["reduction"].next_steps.children[0].click()
    bench.panels["diagnosis"].wait()
    bench.run("repair")
    saving = bench.panels["repair"].saving
    saving.path.inputs[0].value = "mine.onnx"
    saving.save(may_replace=True)
    assert "never changes" in saving.path.problem
    assert Path("mine.onnx").read_bytes() == trtlab.example("detector").read_bytes()


def test_results_that_save_themselves_protect_their_sources():
    trtlab.diagnose_many("m.onnx")
    batch, profile = trtlab.diagnose_many("m.onnx"), trtlab.profile("m.onnx", load="exports")
    assert batch.models[0].resumed
    replayed = trtlab.replay(trtlab.report("bad.onnx", "bug.zip").path).case
    writes = [(batch.save_junit, "m.data"), (profile.save, "m.data"), (profile.save, "exports/p.json")]
    for write, name in [*writes, (replayed.save, "bug.zip")]:
        with pytest.raises(trtlab.InputError, match="never changes"):
            write(name)


@pytest.mark.parametrize(
    "call", ["fix m.onnx -o", "report bad.onnx -o", "survey -o", "diagnose m.onnx --junit", "profile --load exports -o"]
)
@pytest.mark.parametrize(("output", "why"), [("newdir/", "folder"), ("m.data/x", "folder"), ("x" * 300, "too long")])
def test_an_output_that_is_no_file_is_refused(cli, call, output, why):
    before = names("*")
    run = cli(*call.split(), output)
    assert run.status == 2 and why in run.err and names("*") == before


@pytest.mark.skipif(os.name == "nt", reason="Pipes and modes are POSIX's.")
def test_a_pipe_stays_a_pipe_and_a_private_file_stays_private():
    os.mkfifo("pipe")
    with pytest.raises(trtlab.InputError, match="pipe"):
        trtlab.load("m.onnx").save("pipe")
    Path("out.onnx").touch(0o600)
    assert trtlab.load("m.onnx").save("out.onnx").stat().st_mode & 0o777 == 0o600


def test_replacing_is_said(cli):
    call = ("extract", "m.onnx", "--around", "last", "-o", "out.onnx", "--json")
    assert "Replaced" not in cli(*call).err
    again = cli(*call)
    assert "Replaced: out.onnx, out.trtlab.json, out.inputs.npz" in again.err and again.json["output"] == "out.onnx"


def test_a_split_and_a_single_model_remove_each_other(cli):
    split = ("fix", trtlab.example("speech"), "-o", "out.onnx", "--allow", "split")
    cli("fix", "m.onnx", "-o", "out.onnx")
    cli("fix", "m.onnx", "-o", "out.7.onnx")
    run = cli(*split)
    assert names("out*.onnx") == ["out.1.onnx", "out.2.onnx", "out.7.onnx"] and not names("out.[ti]*")
    assert "earlier run: out.onnx" in run.err and "not written now: out.7.onnx" in run.err
    assert "not written now: out.2.onnx" in cli("fix", "out.1.onnx", "-o", "out.onnx").err
    run = cli("fix", "m.onnx", "-o", "out.onnx")
    assert names("out*.onnx") == ["out.7.onnx", "out.onnx"] and not names("out.[12].*") and "out.2.onnx" in run.err


def test_a_run_that_writes_nothing_names_the_earlier_model(cli):
    Path("out.onnx").write_text("old")
    assert "not written now: out.onnx" in cli("fix", "bad.onnx", "-o", "out.onnx").err
    assert Path("out.onnx").read_text() == "old"


def test_earlier_external_data_is_named_and_kept(capsys, monkeypatch):
    onnx.save(onnx.load(trtlab.example("classifier")), "big.onnx", save_as_external_data=True, location="big.bin")
    with monkeypatch.context() as patch:
        patch.setattr(saving, "EMBED_LIMIT", 0)
        trtlab.load("big.onnx").save("out.onnx")
    assert trtlab.load("out.onnx").to_onnx() == trtlab.load("big.onnx").to_onnx()
    trtlab.load("m.onnx").save("out.onnx")
    assert "not written now: out.onnx.data" in capsys.readouterr().err and Path("out.onnx.data").exists()


def test_a_plain_report_removes_the_names_of_an_anonymized_one(cli):
    assert cli("report", "bad.onnx", "-o", "bug.zip", "--anonymize").status == 0
    assert names("bug*") == ["bug.names.json", "bug.zip"]
    assert "bug.names.json" in cli("report", "bad.onnx", "-o", "bug.zip").err
    assert names("*bug*") == ["bug.zip"]


def rewrite_keeping_the_date(file):
    before = os.stat(file)
    Path(file).write_bytes(Path(file).read_bytes())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps no date of the last change.")
@pytest.mark.parametrize(
    ("model", "settings", "file"),
    [
        ("m.onnx", {}, "m.data"),
        ("cfg.txt", {}, "x.bin"),
        ("cfg.txt", {}, "m.data"),
        ("m.onnx", {"inputs": "set"}, "set/input_0.pb"),
        ("m.onnx", {"release": "survey.json"}, "survey.json"),
    ],
)
def test_a_verdict_is_not_resumed_after_any_file_that_was_read_has_changed(model, settings, file):
    def verdict():
        return trtlab.diagnose_many(model, **settings).models[0]

    assert verdict().status == "passed" and verdict().resumed
    rewrite_keeping_the_date(file)
    assert not verdict().resumed
    os.remove(file)
    if not settings:
        assert verdict().status != "passed"


def test_nor_after_a_link_has_turned_or_a_sidecar_has_come():
    shutil.copy("m.data", "other.data")
    os.rename("m.data", "real.data")
    os.symlink("real.data", "m.data")
    trtlab.diagnose_many("m.onnx")
    os.remove("m.data")
    os.symlink("other.data", "m.data")
    assert not trtlab.diagnose_many("m.onnx").models[0].resumed
    trtlab.load("m.onnx").save("saved.onnx")
    os.rename("saved.trtlab.json", "m.trtlab.json")
    assert not trtlab.diagnose_many("m.onnx").models[0].resumed


def test_numpy_files_that_lie_or_are_empty_are_refused(cli):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (1 << 20, 1 << 20)})
    Path("huge.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    np.savez("empty.npz")
    Path("zero.npz").touch()
    Path("empty.json").write_text("{}")
    for file in ("huge.npy", "huge.npz", "empty.npz", "zero.npz", "empty.json"):
        run = cli("show", "m.onnx", "--inputs", file)
        assert run.status == 2 and file in run.err
        assert ("claims 4,398,046,511,104 bytes" if "huge" in file else "is empty") in run.err


#: These write only into the scratch folder, or into a partial file that the writer gave them.
MAY_WRITE = {
    "file_store.py",
    "writing.py",
    "leftovers.py",
    "weights.py",
    "saving.py",
    "bundle.py",
    "report.py",
    "simulated.py",
    "trial.py",
    "outputs.py",
}


def writes(call):
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    modes = [argument.value for argument in call.args if isinstance(argument, ast.Constant)]
    return name in ("write_text", "write_bytes", "copyfile", "tofile") or (name == "open" and {"wb", "ab"} & {*modes})


def test_no_other_module_writes_a_file():
    files = [file for file in (ROOT / "trtlab").rglob("*.py") if file.parent.name not in ("worker", "templates")]
    trees = {file: ast.parse(file.read_text(encoding="utf-8")) for file in files}
    calls = ((file, node) for file, tree in trees.items() for node in ast.walk(tree) if isinstance(node, ast.Call))
    found = {file.name for file, call in calls if writes(call)}
    assert "writing.py" in found and found <= MAY_WRITE


def test_a_later_command_does_not_write_a_fragment_over_its_original(cli):
    assert cli("extract", "m.onnx", "--to", "a", "-o", "part.onnx").status == 0
    before = Path("m.onnx").read_bytes()
    refused = cli("fix", "part.onnx", "-o", "m.onnx")
    assert (refused.status, Path("m.onnx").read_bytes()) == (2, before) and "never changes" in refused.err
    assert str(Path.cwd()) not in Path("part.trtlab.json").read_text()


def test_names_that_differ_after_a_dot_share_no_files(cli):
    for precision in ("fp16", "bf16"):
        trtlab.load("m.onnx", precision=precision).save(f"mix.{precision}")
    assert [trtlab.load(f"mix.{name}").precision for name in ("fp16", "bf16")] == ["fp16", "bf16"]
    cli("report", "bad.onnx", "-o", "bug-10.3", "--anonymize")
    cli("report", "bad.onnx", "-o", "bug-10.16")
    assert [path.name for path in Path().glob("*.names.json")] == ["bug-10.3.names.json"]


def test_a_sidecar_is_found_through_a_link_and_under_its_released_name():
    trtlab.load("m.onnx", precision="fp16").save("saved.onnx")
    Path("link.onnx").symlink_to("saved.onnx")
    assert trtlab.load("link.onnx").precision == "fp16"
    assert trtlab.load(Path("saved.onnx").rename("saved.model")).precision == "fp16"


def test_replacing_a_link_is_said(cli):
    Path("other").write_text("kept")
    Path("out.onnx").symlink_to("other")
    assert "Replaced the link" in cli("extract", "m.onnx", "--to", "a", "-o", "out.onnx").err
    assert Path("other").read_text() == "kept"
